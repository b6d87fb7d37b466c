"""Everything in the decision that is neither measured nor quoted."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from prefixlab.base.errors import InputError
from prefixlab.base.schema import Frozen
from prefixlab.economics.bills import price_names
from prefixlab.economics.decision.gpu_prices import deployable, listed_gpu
from prefixlab.records.measurement import Measurement
from prefixlab.records.workload import Workload

MONTH_HOURS = 730
SELF_HOSTED = "self-hosted"  # the open model, wherever it runs
FRONTIER = "frontier"  # in success rates: every frontier API that is not named
AS_LOGGED = "as logged"  # an API: each request on the model that the log names
DEFAULT_APIS = ["claude-sonnet-5-6", "gpt-6.2-sol"]
OPEN_MODEL_APIS = {
    r"llama-?3\.1-8b": "openrouter:meta-llama/llama-3.1-8b-instruct",
    r"qwen3-8b": "openrouter:qwen/qwen3-8b",
}


def _respelled(name: str) -> str:
    """Our own names in any letter case and with any separator. A model's name stays as it is."""
    ours = {re.sub(r"\W", "", each): each for each in (SELF_HOSTED, FRONTIER, AS_LOGGED)}
    return ours.get(re.sub(r"[\W_]", "", name.lower()), name.strip())


Name = Annotated[str, AfterValidator(_respelled)]
Rate = Annotated[float, Field(gt=0, le=1)]


def _field(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default=default, description=description, **bounds)


class Assumptions(Frozen):
    # From the log to a month
    users: float | None = _field(None, "Users to provide for; by default, those in the log", gt=0, le=1e9)
    logged_users: float = _field(1, "Users whose traffic the log or preset holds", gt=0, le=1e9)
    working_hours_per_month: float = _field(
        176, "Hours a month in which each user works at the log's pace; 730 is always", gt=0, le=MONTH_HOURS
    )
    logged_hours: float | None = _field(
        None, "Working hours of each user that the log covers; by default, its span without breaks", gt=0
    )
    requests_per_task: float | None = _field(
        None, "Requests that make one task; by default, the log's tasks or else its conversations", ge=1
    )

    # What else is on offer
    frontier_apis: list[Name] | None = _field(
        None,
        f"API models to compare, or '{AS_LOGGED}'. The first also takes what is not self-hosted",
        min_length=1,
        max_length=12,
    )
    open_model_api: str | None = _field(
        "auto", "The self-hosted model as an API, written provider:model; null leaves it out"
    )
    token_ratio: float = _field(1, "A frontier API's tokens for each token in the log", ge=0.1, le=10)
    seat_usd_per_month: float | None = _field(
        None, "A flat price for the first frontier API, in USD per user and month", ge=0
    )
    hybrid_local_classes: list[str] | None = _field(
        None,
        "Task classes that a hybrid self-hosts; by default, those where that is cheaper",
    )

    # Quality
    success_rates: dict[Name, Rate] = _field(
        {}, f"Share of tasks that need no repair, for '{SELF_HOSTED}', '{FRONTIER}' or an API by its name"
    )
    class_success_rates: dict[str, dict[Name, Rate]] = _field({}, "The same for each task class")
    success_margin: float = _field(0.03, "How far a success rate may be off, as a share of tasks", ge=0, le=1)
    repair_minutes: float = _field(5, "Minutes that a person spends on a failed task", ge=0, le=1e5)
    wage_usd_per_hour: float = _field(
        80, "USD per hour of repair and operations, with overheads", ge=0, le=1e5
    )

    # Own GPUs
    ownership: Literal["rent", "buy"] = _field("rent", "Whether GPUs are rented, power included, or bought")
    gpu_usd_per_hour: float | None = _field(
        None, "Rent in USD per GPU-hour; by default, a listed price", gt=0
    )
    rented_hours_per_month: float = _field(
        MONTH_HOURS, "Hours a month for which rented GPUs are paid, busy or idle", gt=0, le=MONTH_HOURS
    )
    gpu_purchase_usd: float | None = _field(None, "USD to buy one GPU with its share of a server", gt=0)
    gpu_life_years: float = _field(3, "Years over which a purchase is written off", gt=0, le=30)
    gpu_watts: float | None = _field(
        None, "Watts of a bought GPU and its share of a server at full load", gt=0
    )
    idle_power_share: float = _field(0.3, "Share of those watts that is drawn when idle", ge=0, le=1)
    power_usd_per_kwh: float = _field(0.25, "USD per kWh at the server, with cooling and rack space", ge=0)
    spare_replicas: int = _field(0, "Replicas kept beyond the need, against failures", ge=0, le=1000)
    operations_hours_per_month: float = _field(
        20, "Hours a month that people spend running the service", ge=0
    )
    pool_available: bool = _field(False, "Whether a shared pool already serves this model")
    pool_utilisation: float = _field(
        0.6, "Share of the pool's capacity in use; its users pay for the rest", gt=0, le=1
    )
    pool_operations_share: float = _field(
        0.25, "Share of the operations hours paid as a pool user", ge=0, le=1
    )

    # Latency
    ttft_p95_s: float = _field(5, "Target for the first token, in seconds at the 95th percentile", gt=0)
    e2e_p95_s: float = _field(60, "Target for the whole reply, in seconds at the 95th percentile", gt=0)
    routing: Literal["prefix", "round-robin"] = _field("prefix", "How requests are spread over replicas")
    cache_tokens: int | None = _field(
        None, "KV capacity of one replica in tokens; by default, as measured", gt=0
    )

    @model_validator(mode="after")
    def _check_hours(self) -> Self:
        if self.ownership == "rent" and self.rented_hours_per_month < self.working_hours_per_month:
            raise ValueError("rented_hours_per_month must be at least working_hours_per_month")
        return self

    @property
    def paid_hours(self) -> float:
        return self.rented_hours_per_month if self.ownership == "rent" else MONTH_HOURS

    @property
    def repair_usd_per_task(self) -> float:
        return self.repair_minutes / 60 * self.wage_usd_per_hour

    def resolved(self, workload: Workload, measurement: Measurement | None = None) -> Self:
        """With the APIs and the GPU's prices filled in, so that a rerun does not depend on their defaults."""
        measurement = deployable(measurement)
        listed = listed_gpu(measurement.device.name)
        filled: dict[str, Any] = {}
        if self.ownership == "rent":
            defaults = {"gpu_usd_per_hour": listed["rents"][0]["usd_per_hour"] if listed else None}
        else:
            defaults = {"gpu_purchase_usd": listed.get("purchase_usd"), "gpu_watts": listed.get("watts")}
        for name, default in defaults.items():
            filled[name] = getattr(self, name) or default
            if filled[name] is None:
                raise InputError(f"No price is listed for the GPU {measurement.device.name!r}. Set {name}.")

        if self.frontier_apis is None:
            filled["frontier_apis"] = self._default_apis(workload)
        if self.open_model_api == "auto":
            model = measurement.model.name.lower()
            offers = (api for pattern, api in OPEN_MODEL_APIS.items() if re.search(pattern, model))
            filled["open_model_api"] = next(offers, None)
        return self.model_copy(update=filled)

    def api_models(self, workload: Workload, measurement: Measurement | None = None) -> list[str]:
        """What the Prices must hold beside the logged models: `resolve_logged_prices(workload, also=...)`."""
        resolved = self.resolved(workload, measurement)
        names = [*(resolved.frontier_apis or []), resolved.open_model_api]
        return [name for name in dict.fromkeys(names) if name and name != AS_LOGGED]

    def _default_apis(self, workload: Workload) -> list[str]:
        """The logged models and DEFAULT_APIS. Once quality is given, only those whose quality is known."""
        logged = [AS_LOGGED] if price_names(workload.requests).notna().all() else []
        rated = [name for rates in (self.success_rates, *self.class_success_rates.values()) for name in rates]
        named = [name for name in rated if name not in (SELF_HOSTED, FRONTIER)]
        measured = logged if workload.requests["success"].notna().any() else []
        if SELF_HOSTED in rated and FRONTIER not in rated and measured + named:
            return list(dict.fromkeys(measured + named))
        return list(dict.fromkeys(logged + named + DEFAULT_APIS))
