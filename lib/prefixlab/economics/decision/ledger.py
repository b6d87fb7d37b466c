"""The arithmetic of a month. Replays and simulations are done by now, so asking what-if costs nothing."""

import math
from dataclasses import dataclass, field
from typing import Literal

from prefixlab.economics.decision.assumptions import SELF_HOSTED, Assumptions
from prefixlab.economics.decision.gpu_prices import GpuPrice
from prefixlab.economics.decision.scaling import Scaling

Kind = Literal["api uncached", "api cached", "dedicated", "pool", "seat", "hybrid"]
SERVING_PARTS = [
    "api_usd",
    "seats_usd",
    "hardware_used_usd",
    "hardware_idle_usd",
    "power_usd",
    "operations_usd",
]


@dataclass(frozen=True)
class ApiBill:
    """For the log, at list prices."""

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

    def replicas_for(self, demand: float) -> int:
        """For `demand` times the planned load. A smaller fleet is given no more load per replica."""
        if demand <= 1:
            return math.ceil(self.replicas * demand - 1e-9)
        return max(self.replicas, math.ceil(self.replicas * demand / self.headroom - 1e-9))


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    model: str
    policy: str = ""
    bill: ApiBill = field(default_factory=ApiBill)
    hosting: Hosting | None = None
    pooled: bool = False
    failed_tasks: float = math.nan  # in the log
    frontier_tasks: float = 0.0  # in the log: those that the open model does not get
    success_origin: str = "unknown"
    eligible: bool = True
    remark: str = ""

    @property
    def runs_open_model(self) -> bool:
        """For every request that fits it, so that such options are equally good."""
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


@dataclass(frozen=True)
class Ledger:
    assumptions: Assumptions
    scaling: Scaling
    gpu_price: GpuPrice
    counts_repairs: bool  # only if every option's success rate is known

    def month(self, option: Option, what_if: WhatIf = WhatIf()) -> dict[str, float]:
        """SERVING_PARTS, `repair_usd`, the sums, and the `gpus` that are paid for."""
        assumed, bill = self.assumptions, option.bill
        factor = self.scaling.factor * what_if.users * what_if.working_hours
        parts = dict.fromkeys(["gpus", *SERVING_PARTS], 0.0)
        parts["api_usd"] = (
            factor * what_if.api_prices * (bill.input_usd + what_if.output_length * bill.output_usd)
        )
        if option.kind == "seat":
            parts["seats_usd"] = self.scaling.users * what_if.users * (assumed.seat_usd_per_month or 0)
        if option.hosting:
            parts |= self._hosting(option.hosting, option.pooled, factor, what_if)

        failed = max(option.failed_tasks - what_if.frontier_success * option.frontier_tasks, 0)  # keeps NaN
        repair_usd = factor * failed * assumed.repair_usd_per_task * what_if.repair
        serving_usd = sum(parts[name] for name in SERVING_PARTS)
        return parts | {
            "repair_usd": repair_usd,
            "serving_usd": serving_usd,
            "total_usd": serving_usd + repair_usd,
            "compared_usd": serving_usd + repair_usd if self.counts_repairs else serving_usd,
        }

    def compared_usd(self, option: Option, what_if: WhatIf = WhatIf()) -> float:
        return self.month(option, what_if)["compared_usd"]

    def ranked(self, options: list[Option]) -> list[Option]:
        """Those that can be recommended, cheapest first."""
        return sorted((option for option in options if option.eligible), key=self.compared_usd)

    def success_rate(self, option: Option) -> float:
        return 1 - self.scaling.factor * option.failed_tasks / self.scaling.tasks_per_month

    def utilisation(self, option: Option) -> float:
        """The month's work over what the paid GPUs could do, within the targets, in all their paid hours."""
        month = self.month(option)
        return month["hardware_used_usd"] / (month["hardware_used_usd"] + month["hardware_idle_usd"])

    def standing_usd(self, gpus: float) -> float:
        """What dedicated GPUs cost in a month with no traffic."""
        hardware_usd, idle_usd, _ = self._hourly_usd(WhatIf())
        operations_usd = self.assumptions.operations_hours_per_month * self.assumptions.wage_usd_per_hour
        return gpus * self.assumptions.paid_hours * (hardware_usd + idle_usd) + operations_usd

    def _hosting(self, hosting: Hosting, pooled: bool, factor: float, what_if: WhatIf) -> dict[str, float]:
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
        return {
            "gpus": gpus,
            "hardware_used_usd": used_hours * hardware_usd,
            "hardware_idle_usd": (paid_hours - used_hours) * hardware_usd,
            "power_usd": used_hours * busy_usd + (paid_hours - used_hours) * idle_usd,
            "operations_usd": operations_usd,
        }

    def _hourly_usd(self, what_if: WhatIf) -> tuple[float, float, float]:
        """An hour of one GPU: the hardware, its power when idle, and its power at full load."""
        assumed = self.assumptions
        kilowatts = (assumed.gpu_watts or 0) / 1000 if assumed.ownership == "buy" else 0
        busy_usd = kilowatts * assumed.power_usd_per_kwh * what_if.power
        return self.gpu_price.usd_per_hour * what_if.gpu_price, busy_usd * assumed.idle_power_share, busy_usd
