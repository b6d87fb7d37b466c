"""The ways to serve the traffic: who gets which requests, and what follows for bills, GPUs and failures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from prefixlab.economics.decision.apis import Apis
from prefixlab.economics.decision.assumptions import AS_LOGGED, SELF_HOSTED, Assumptions
from prefixlab.economics.decision.hosting import Deployment
from prefixlab.economics.decision.ledger import ApiBill, Kind, Option
from prefixlab.economics.decision.quality import Quality
from prefixlab.economics.policies.compare import NO_CACHE


@dataclass(frozen=True, eq=False)
class OptionBuilder:
    requests: pd.DataFrame  # in working time
    assumptions: Assumptions
    apis: Apis
    quality: Quality
    deployment: Deployment  # of every request that fits
    deploy: Callable[[pd.DataFrame], Deployment]
    open_model_tokens: float  # the longest request that the open model's API takes
    load: float  # the rate in working hours, as a multiple of the log's
    notes: list[str]

    def api_options(self) -> list[Option]:
        """The first two are the reference API without and with its cache."""
        options = [option for name in self.apis.frontier for option in self._frontier(name)]
        if self.assumptions.seat_usd_per_month is not None:
            seat = replace(options[0], name="Flat price per seat", kind="seat", policy="", bill=ApiBill())
            options.append(replace(seat, remark="Usage limits of the plan are not modelled."))
        return options + (self._open_model_api(self.apis.open_model) if self.apis.open_model else [])

    def hosted_options(self) -> list[Option]:
        if not self.deployment.fits.any():
            return []
        dedicated = self._hosted("Dedicated GPUs", "dedicated", self.deployment, pooled=False)
        pool = self._hosted("Share of a GPU pool", "pool", self.deployment, pooled=True)
        return [dedicated, pool, *self._hybrid()]

    def title(self, api: str) -> str:
        return {AS_LOGGED: "API as logged", self.apis.open_model: "Open model's API"}.get(api, api)

    def _frontier(self, name: str) -> list[Option]:
        """With its best cache policy; and without one for the reference, or where caching loses money."""
        outcomes = self._outcomes(pd.Series(False, index=self.requests.index), name)
        uncached = self._api(name, NO_CACHE, self.apis.uncached(name), outcomes)
        cached = self._api(name, *self.apis.cached(name, self.load), outcomes)
        shows_both = name == self.apis.reference or uncached.bill.usd < cached.bill.usd
        return [uncached, cached] if shows_both else [cached]

    def _open_model_api(self, name: str) -> list[Option]:
        fits = self.requests["tokens"] <= self.open_model_tokens
        if not fits.any():
            return []
        policy, bill = self.apis.best(name, self.load, fits)
        bill += self.apis.bill_for_rest(~fits, self.load)
        option = self._api(name, policy, bill, self._outcomes(fits, self.apis.reference))
        remark = f"{name}. {self._rest_remark(fits)}".strip()
        return [replace(option, name=self.title(name), model=SELF_HOSTED, remark=remark)]

    def _api(self, name: str, policy: str, bill: ApiBill, outcomes: dict[str, Any]) -> Option:
        if policy == NO_CACHE:
            return Option(f"{self.title(name)}, no cache", "api uncached", name, policy, bill, **outcomes)
        return Option(f"{self.title(name)}, cached", "api cached", name, policy, bill, **outcomes)

    def _hosted(self, name: str, kind: Kind, deployment: Deployment, pooled: bool) -> Option:
        local = self.requests.index.to_series().isin(deployment.requests.index)
        judged = deployment.evidence.latency_verdict
        obstacles = {
            "No number of GPUs meets the latency targets.": judged and not deployment.sizing.meets_targets,
            "Only if a pool exists: set pool_available.": pooled and not self.assumptions.pool_available,
        }
        remarks = [*(remark for remark, applies in obstacles.items() if applies), self._rest_remark(local)]
        if not judged:
            remarks.append("Most requests lie outside the measured range: there is no verdict on latency.")
        return Option(
            name,
            kind,
            SELF_HOSTED,
            policy="prefix cache",
            bill=self.apis.bill_for_rest(~local, self.load),
            hosting=deployment.hosting,
            pooled=pooled,
            eligible=not any(obstacles.values()),
            remark=" ".join(remarks).strip(),
            **self._outcomes(local, self.apis.reference),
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
            deployment = self.deploy(self.requests[local])
            option = self._hosted("Hybrid", "hybrid", deployment, pooled=self.assumptions.pool_available)
            place = "in the pool" if option.pooled else "on dedicated GPUs"
            return [replace(option, policy=f"{', '.join(chosen)} {place}")]
        return []

    def _classes_worth_hosting(self, classes: list[str]) -> list[str]:
        """Those whose API bill exceeds their extra repairs. With quality unknown: the commonest."""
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

    def _outcomes(self, open_rows: pd.Series, api: str) -> dict[str, Any]:
        """An Option's fields about success, if `open_rows` go to the open model and the others to `api`."""
        open_failed, open_origins = self.quality.failures(SELF_HOSTED, self.requests[open_rows])
        api_failed, api_origins = self.quality.failures(api, self.requests[~open_rows])
        origins = open_origins | api_origins
        return {
            "failed_tasks": open_failed + api_failed,
            "frontier_tasks": float(self.requests.loc[~open_rows, "tasks"].sum()),
            "success_origin": next(each for each in ("unknown", "assumed", "measured") if each in origins),
        }

    def _rest_remark(self, taken: pd.Series) -> str:
        rest = 1 - taken.mean()
        return f"{rest:.1%} of requests go to {self.title(self.apis.reference)}." if rest else ""
