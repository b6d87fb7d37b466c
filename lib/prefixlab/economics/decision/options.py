"""The ways to serve the traffic: who gets which requests, and what follows for bills, GPUs and failures."""

import math
from dataclasses import replace
from typing import get_args

import pandas as pd

from prefixlab.economics.decision.apis import Apis
from prefixlab.economics.decision.assumptions import SELF_HOSTED
from prefixlab.economics.decision.hosting import Deployment
from prefixlab.economics.decision.ledger import Kind, Obstacle, Option, SuccessOrigin, Tasks
from prefixlab.economics.decision.quality import Quality
from prefixlab.economics.policies import PolicyName
from prefixlab.records.prices import Prices
from prefixlab.records.workload import Workload


class OptionBuilder:
    """Makes every Option. `deployment` must have been offered all of the requests."""

    def __init__(self, workload: Workload, prices: Prices, deployment: Deployment) -> None:
        self.deployment, self.requests = deployment, deployment.offered
        self.assumptions = assumed = deployment.assumptions
        self.load = deployment.scaling.load
        self.apis = Apis(workload, prices, assumed)
        open_model = deployment.measurement.model.name
        self.quality = Quality(self.requests, assumed, assumed.frontier_apis or [], open_model)
        offered_tokens = prices[self.apis.open_model].context_tokens if self.apis.open_model else None
        self._open_model_tokens = min(deployment.server.max_request_tokens, offered_tokens or math.inf)
        self.notes: list[str] = []

    def api_options(self, crowd: float = 1) -> list[Option]:
        """Every option without own GPUs, for `crowd` times the planned users, who keep prefixes warm."""
        load = crowd * self.load
        options = [option for name in self.apis.frontier for option in self._frontier(name, load)]
        if self.assumptions.seat_usd_per_month is not None:
            reference = self.apis.reference
            tasks = self._tasks(None, reference)
            options.append(Option("Flat price per seat", "seat", reference, tasks=tasks))
        return options + (self._open_model_api(self.apis.open_model, load) if self.apis.open_model else [])

    def hosted_options(self) -> list[Option]:
        if not self.deployment.fits.any():
            return []
        dedicated = self._hosted("Dedicated GPUs", "dedicated", self.deployment, pooled=False)
        pool = self._hosted("Share of a GPU pool", "pool", self.deployment, pooled=True)
        return [dedicated, pool, *self._hybrid()]

    def _frontier(self, name: str, load: float) -> list[Option]:
        """One API's options: its best cache policy, and no cache if it is the reference or caching loses."""
        title, tasks = self.assumptions.api_title(name), self._tasks(None, name)
        bill = self.apis.uncached(name)
        uncached = Option(f"{title}, no cache", "api uncached", name, PolicyName.NO_CACHE, bill, tasks=tasks)
        cached = Option(f"{title}, cached", "api cached", name, *self.apis.cached(name, load), tasks=tasks)
        shows_both = name == self.apis.reference or uncached.bill.usd < cached.bill.usd
        return [uncached, cached] if shows_both else [cached]

    def _open_model_api(self, name: str, load: float) -> list[Option]:
        fits = self.requests["tokens"] <= self._open_model_tokens
        if not fits.any():
            return []
        policy, bill = self.apis.best(name, load, fits)
        bill += self.apis.bill_for_rest(~fits, load)
        kind: Kind = "api uncached" if policy == PolicyName.NO_CACHE else "api cached"
        option = Option(self.assumptions.api_title(name), kind, SELF_HOSTED, policy, bill)
        return [replace(option, overflow_share=1 - fits.mean(), tasks=self._tasks(fits, self.apis.reference))]

    def _hosted(self, name: str, kind: Kind, deployment: Deployment, pooled: bool) -> Option:
        local = self.requests.index.to_series().isin(deployment.requests.index)
        obstacles = {
            Obstacle.LATENCY: deployment.hosting.latency_judged and not deployment.sizing.meets_targets,
            Obstacle.NO_POOL: pooled and not self.assumptions.pool_available,
        }
        return Option(
            name,
            kind,
            SELF_HOSTED,
            bill=self.apis.bill_for_rest(~local, self.load),
            hosting=deployment.hosting,
            pooled=pooled,
            overflow_share=1 - local.mean(),
            tasks=self._tasks(local, self.apis.reference),
            obstacles=tuple(obstacle for obstacle, applies in obstacles.items() if applies),
        )

    def _hybrid(self) -> list[Option]:
        classes = sorted(self.requests["task_class"].unique())
        chosen = self.assumptions.hybrid_local_classes or self._classes_worth_hosting(classes)
        local = self.requests["task_class"].isin(chosen) & self.deployment.fits
        if len(classes) < 2:
            self.notes.append("There is no hybrid, since the traffic has no task classes to route by.")
        elif not local.any() or len(set(chosen)) == len(classes):
            self.notes.append("There is no hybrid, since every task class belongs on the same side.")
        else:
            deployment = replace(self.deployment, offered=self.requests[local])
            option = self._hosted("Hybrid", "hybrid", deployment, pooled=self.assumptions.pool_available)
            return [replace(option, local_classes=tuple(chosen))]
        return []

    def _classes_worth_hosting(self, classes: list[str]) -> list[str]:
        """The classes whose API bill exceeds their extra repairs; if quality is unknown, the commonest."""
        reference, chosen = self.apis.reference, []
        for task_class in classes:
            rows = self.requests["task_class"] == task_class
            at_home, _ = self.quality.failures(SELF_HOSTED, self.requests[rows])
            at_api, _ = self.quality.failures(reference, self.requests[rows])
            if math.isnan(at_home - at_api):
                return [self.requests["task_class"].mode()[0]]
            _, bill = self.apis.best(reference, self.load, rows)
            if bill.usd > (at_home - at_api) * self.assumptions.repair_usd_per_task:
                chosen.append(task_class)
        return chosen

    def _tasks(self, open_rows: pd.Series | None, api: str) -> Tasks:
        """If `open_rows` go to the open model and the others to `api`."""
        is_open = pd.Series(False, index=self.requests.index) if open_rows is None else open_rows
        open_failed, open_origins = self.quality.failures(SELF_HOSTED, self.requests[is_open])
        api_failed, api_origins = self.quality.failures(api, self.requests[~is_open])
        weakest = min(open_origins | api_origins, key=get_args(SuccessOrigin).index)
        return Tasks(open_failed + api_failed, float(self.requests.loc[~is_open, "tasks"].sum()), weakest)
