"""The GPUs that a part of the log needs, at the planned number of users."""

import math
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from prefixlab.economics.decision.assumptions import Assumptions
from prefixlab.economics.decision.ledger import Hosting
from prefixlab.economics.decision.scaling import Scaling
from prefixlab.economics.serving.fleet import SUMMARY_KEYS, run_table
from prefixlab.economics.serving.server import describe_server
from prefixlab.economics.serving.sizing import SIZING_COLUMNS, Sizing, Targets
from prefixlab.economics.serving.steady_load import HOUR_S, SteadyTraffic
from prefixlab.economics.serving.trust import Trust, assess_trust
from prefixlab.records.measurement import Measurement


@dataclass(eq=False)
class Deployment:
    """The measured server with those requests that it can hold. It cannot be sized if none `fits`."""

    measurement: Measurement
    offered: pd.DataFrame  # requests, in working time
    duration_s: float
    scaling: Scaling
    assumptions: Assumptions  # resolved

    def __post_init__(self) -> None:
        self.server = describe_server(self.measurement, self.assumptions.cache_tokens)
        self.fits = self.server.fits(self.offered)
        self.requests = self.offered[self.fits]
        self._sizings: dict[bool, Sizing] = {}

    @property
    def sizing(self) -> Sizing:
        return self.size(caching=True)

    def size(self, caching: bool) -> Sizing:
        if caching not in self._sizings:
            assumed = self.assumptions
            targets = Targets.allowing_for_bias(self.measurement, assumed.ttft_p95_s, assumed.e2e_p95_s)
            self._sizings[caching] = Sizing(
                self._traffic,
                self.server,
                self.scaling.load,
                targets,
                routing=assumed.routing,
                caching=caching,
            )
        return self._sizings[caching]

    @cached_property
    def hosting(self) -> Hosting:
        sizing, traffic = self.sizing, self._traffic
        sample_tokens = sum(each.input_tokens + each.output_tokens for each in traffic.arrivals)
        tokens_per_hour = sizing.load_per_replica * sample_tokens / (traffic.duration_ms / 1000 / HOUR_S)
        hit_rate = sizing.attempt.summary["hit_rate"]
        return Hosting(
            replicas=sizing.replicas,
            gpus_per_replica=self.server.gpus,
            headroom=max(1.0, sizing.replicas * sizing.load_per_replica / sizing.load),
            full_hours=float(self.requests["tokens"].sum()) / tokens_per_hour,
            output_share=1 - self.work_ms(hit_rate, output_factor=0) / self.work_ms(hit_rate),
            latency_judged=self.evidence.latency_verdict,
        )

    def work_ms(self, hit_rate: float, output_factor: float = 1) -> float:
        inputs, outputs = self.sizing.attempt.runs[["input_tokens", "output_tokens"]].to_numpy().T
        return self.server.steps.work_ms(inputs, outputs * output_factor, hit_rate)

    @cached_property
    def evidence(self) -> Trust:
        runs = self.sizing.attempt.runs if self.fits.any() else run_table([])
        return assess_trust(self.measurement, runs, too_long_share=float(1 - self.fits.mean()))

    def users_per_gpu(self, caching: bool = True) -> float:
        """How many users one GPU serves within the targets. NaN if no request fits, or no fleet can."""
        if not self.fits.any() or not (sizing := self.size(caching)).meets_targets:
            return math.nan
        return self.scaling.users * sizing.load_per_replica / sizing.load / self.server.gpus

    def sizing_table(self) -> pd.DataFrame:
        """The fewest GPUs and their latencies, with the cache and without. Empty if no request fits."""
        cases = (True, False) if self.fits.any() else ()
        rows = [self.size(each).row() | {"users_per_gpu": self.users_per_gpu(each)} for each in cases]
        return pd.DataFrame(rows, columns=[*SIZING_COLUMNS, "users_per_gpu"]).astype({"gpus": "Int64"})

    def routing_table(self) -> pd.DataFrame:
        """Both routers on the fleet that was chosen. Empty unless that has several replicas."""
        columns = ["routing", "gpus", *SUMMARY_KEYS]
        if not self.fits.any() or self.sizing.attempt.replicas == 1:
            return pd.DataFrame(columns=columns)
        sizing, rows = self.sizing, []
        for routing in ("prefix", "round-robin"):
            summary = sizing.attempt.summary if routing == sizing.routing else sizing.with_routing(routing)
            rows.append({"routing": routing, "gpus": sizing.replicas * self.server.gpus, **summary})
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def _traffic(self) -> SteadyTraffic:
        return SteadyTraffic(self.requests, self.duration_s)
