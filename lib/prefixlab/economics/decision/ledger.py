"""The arithmetic of a month. Replays and simulations are done by now, so asking what-if costs nothing."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from prefixlab.economics.decision.assumptions import SELF_HOSTED, Assumptions
from prefixlab.economics.decision.gpu_prices import GpuPrice
from prefixlab.economics.decision.scaling import Scaling
from prefixlab.economics.policies import PolicyName

Kind = Literal["api uncached", "api cached", "dedicated", "pool", "seat", "hybrid"]
SuccessOrigin = Literal["unknown", "assumed", "measured"]


class Obstacle(StrEnum):
    """Why an option is shown but never recommended."""

    LATENCY = "latency"  # no number of GPUs meets the targets
    NO_POOL = "no pool"


@dataclass(frozen=True)
class ApiBill:
    """What an API charges for the log itself, at list prices and before scaling to a month."""

    input_usd: float = 0.0  # with cache reads, writes, storage and upkeep
    output_usd: float = 0.0
    less_usd: float = 0.0  # how far the provider's unstated rules could move it
    more_usd: float = 0.0

    @property
    def usd(self) -> float:
        return self.input_usd + self.output_usd

    def __add__(self, other: "ApiBill") -> "ApiBill":
        return ApiBill(*(vars(self)[name] + vars(other)[name] for name in vars(self)))


@dataclass(frozen=True)
class Hosting:
    """What the simulator found for the self-hosted part of the log."""

    replicas: int
    gpus_per_replica: int
    headroom: float  # how many times the planned load they carry within the targets
    full_hours: float  # the log's work, in hours of one replica at capacity
    output_share: float  # of that work: what grows with the length of replies
    latency_judged: bool  # false if most requests lie outside the measured range

    def replicas_for(self, demand: float) -> int:
        """The replicas that `demand` times the planned load needs. Fewer never get more load each."""
        if demand <= 1:
            return math.ceil(self.replicas * demand - 1e-9)
        return max(self.replicas, math.ceil(self.replicas * demand / self.headroom - 1e-9))


@dataclass(frozen=True)
class Tasks:
    """What becomes of the log's tasks."""

    failed: float = math.nan
    on_frontier: float = 0.0  # those that the open model does not get
    success_origin: SuccessOrigin = "unknown"


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    model: str
    policy: PolicyName | None = None  # of an API's cache
    bill: ApiBill = field(default_factory=ApiBill)
    hosting: Hosting | None = None
    pooled: bool = False
    local_classes: tuple[str, ...] = ()  # of a hybrid
    overflow_share: float = 0.0  # of requests: those that go to the reference API instead
    tasks: Tasks = field(default_factory=Tasks)
    obstacles: tuple[Obstacle, ...] = ()

    @property
    def eligible(self) -> bool:
        return not self.obstacles

    @property
    def runs_open_model(self) -> bool:
        """Whether the open model gets every request that fits it. Such options have equal quality."""
        return self.model == SELF_HOSTED and self.kind != "hybrid"


@dataclass(frozen=True)
class WhatIf:
    """Factors on the assumptions and on the evidence; the last is added to frontier success rates."""

    users: float = 1
    working_hours: float = 1
    output_length: float = 1
    api_prices: float = 1
    gpu_price: float = 1
    throughput: float = 1
    power: float = 1
    pool_utilisation: float = 1
    operations: float = 1
    repair: float = 1
    frontier_success: float = 0


@dataclass
class MonthCost:
    gpus: float = 0.0  # that are paid for
    api_usd: float = 0.0
    seats_usd: float = 0.0
    hardware_used_usd: float = 0.0
    hardware_idle_usd: float = 0.0
    power_usd: float = 0.0
    operations_usd: float = 0.0
    repair_usd: float = math.nan

    @property
    def hardware_usd(self) -> float:
        return self.hardware_used_usd + self.hardware_idle_usd

    @property
    def serving_usd(self) -> float:
        return self.api_usd + self.seats_usd + self.hardware_usd + self.power_usd + self.operations_usd


@dataclass(frozen=True)
class Ledger:
    assumptions: Assumptions
    scaling: Scaling
    gpu_price: GpuPrice
    counts_repairs: bool  # only if every option's success rate is known

    def month(self, option: Option, what_if: WhatIf = WhatIf()) -> MonthCost:
        assumed, bill, tasks, hosting = self.assumptions, option.bill, option.tasks, option.hosting
        factor = self.scaling.factor * what_if.users * what_if.working_hours
        month = self._hosting(hosting, option.pooled, factor, what_if) if hosting else MonthCost()
        listed_usd = bill.input_usd + what_if.output_length * bill.output_usd
        month.api_usd = factor * what_if.api_prices * listed_usd
        if option.kind == "seat":
            month.seats_usd = self.scaling.users * what_if.users * (assumed.seat_usd_per_month or 0)
        failed = max(tasks.failed - what_if.frontier_success * tasks.on_frontier, 0)  # keeps NaN
        month.repair_usd = factor * failed * assumed.repair_usd_per_task * what_if.repair
        return month

    def compared_usd(self, option: Option, what_if: WhatIf = WhatIf()) -> float:
        """The monthly cost that options are ranked by: with repairs only if every option's are known."""
        month = self.month(option, what_if)
        return month.serving_usd + month.repair_usd if self.counts_repairs else month.serving_usd

    def ranked(self, options: list[Option]) -> list[Option]:
        """The options that can be recommended, cheapest first."""
        return sorted((option for option in options if option.eligible), key=self.compared_usd)

    def success_rate(self, option: Option) -> float:
        return 1 - self.scaling.factor * option.tasks.failed / self.scaling.tasks_per_month

    def utilisation(self, option: Option) -> float:
        """The month's work over what the paid GPUs could do, within the targets, in all their paid hours."""
        month = self.month(option)
        return month.hardware_used_usd / month.hardware_usd

    def standing_usd(self, gpus: float) -> float:
        """What dedicated GPUs cost in a month with no traffic."""
        hardware_usd, idle_usd, _ = self._hourly_usd(WhatIf())
        operations_usd = self.assumptions.operations_hours_per_month * self.assumptions.wage_usd_per_hour
        return gpus * self.assumptions.paid_hours * (hardware_usd + idle_usd) + operations_usd

    def _hosting(self, hosting: Hosting, pooled: bool, factor: float, what_if: WhatIf) -> MonthCost:
        assumed = self.assumptions
        effort = (1 + hosting.output_share * (what_if.output_length - 1)) / what_if.throughput
        used_hours = factor * effort * hosting.full_hours * hosting.gpus_per_replica
        operations_usd = assumed.operations_hours_per_month * assumed.wage_usd_per_hour * what_if.operations
        if pooled:
            paid_hours = used_hours / min(assumed.pool_utilisation * what_if.pool_utilisation, 1)
            gpus = paid_hours / assumed.paid_hours
            operations_usd *= assumed.pool_operations_share
        else:
            replicas = hosting.replicas_for(what_if.users * effort) + assumed.spare_replicas
            gpus = replicas * hosting.gpus_per_replica
            paid_hours = max(gpus * assumed.paid_hours, used_hours)
        hardware_usd, idle_usd, busy_usd = self._hourly_usd(what_if)
        return MonthCost(
            gpus,
            hardware_used_usd=used_hours * hardware_usd,
            hardware_idle_usd=(paid_hours - used_hours) * hardware_usd,
            power_usd=used_hours * busy_usd + (paid_hours - used_hours) * idle_usd,
            operations_usd=operations_usd,
        )

    def _hourly_usd(self, what_if: WhatIf) -> tuple[float, float, float]:
        """An hour of one GPU: the hardware, its power when idle, and its power at full load."""
        assumed = self.assumptions
        kilowatts = (assumed.gpu_watts or 0) / 1000 if assumed.ownership == "buy" else 0
        busy_usd = kilowatts * assumed.power_usd_per_kwh * what_if.power
        return self.gpu_price.usd_per_hour * what_if.gpu_price, busy_usd * assumed.idle_power_share, busy_usd
