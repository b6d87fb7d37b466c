"""The whole decision, in one call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import pandas as pd

from prefixlab.economics.decision import sensitivity, thresholds
from prefixlab.economics.decision.apis import Apis
from prefixlab.economics.decision.assumptions import MONTH_HOURS, SELF_HOSTED, Assumptions
from prefixlab.economics.decision.gpu_prices import GpuPrice, deployable, purchase_price, rent_price
from prefixlab.economics.decision.hosting import Deployment
from prefixlab.economics.decision.ledger import Ledger, Option
from prefixlab.economics.decision.options import OptionBuilder
from prefixlab.economics.decision.quality import Quality
from prefixlab.economics.decision.scaling import Scaling, in_working_time, scale_to_month
from prefixlab.economics.decision.verdict import Verdict, contenders, reach_verdict
from prefixlab.economics.policies import Comparison
from prefixlab.economics.serving.arrivals import serving_table, with_known_reuse
from prefixlab.economics.serving.server import OUR_ENGINE
from prefixlab.economics.serving.steady_load import HOUR_S
from prefixlab.economics.serving.trust import Trust
from prefixlab.records.measurement import Measurement
from prefixlab.records.prices import Prices
from prefixlab.records.workload import Workload


@dataclass(frozen=True, eq=False)
class Decision:
    """Money is USD a month. The tables about GPUs are empty if no request fits on them."""

    verdict: Verdict
    scaling: Scaling
    options: pd.DataFrame
    flips: pd.DataFrame
    break_evens: pd.DataFrame
    cheapest_map: pd.DataFrame
    tornado: pd.DataFrame
    tornado_pair: tuple[str, str] | None  # the options whose gap it shows: own GPUs, API
    utilisation: float  # of the dedicated GPUs, over all paid hours
    hit_rate: float  # on them
    sizing: pd.DataFrame
    routing: pd.DataFrame
    headroom: pd.DataFrame
    evidence: Trust
    gpu_price: GpuPrice
    comparisons: dict[str, Comparison]  # each API's cache policies, for the log
    policies: dict[str, str]  # the one that each API should use at the planned load
    assumptions: Assumptions  # resolved
    notes: list[str]


def decide(
    workload: Workload,
    prices: Prices,
    assumptions: Assumptions | None = None,
    measurement: Measurement | None = None,
    engine_measurement: Measurement | None = None,
) -> Decision:
    """Price every way to serve `workload` for a month. `prices` must hold `assumptions.api_models(...)`.

    Self-hosting is priced on `measurement` if that is of a server on GPUs, or else on the bundled vLLM one.
    A GPU Measurement of prefixlab's own engine, given as either argument, appears only as headroom.
    """
    served = deployable(measurement)
    assumed = (assumptions or Assumptions()).resolved(workload, served)
    workload = with_known_reuse(workload)
    requests, duration_s = in_working_time(serving_table(workload), assumed)
    scaling = scale_to_month(requests, duration_s, assumed)

    def deploy(rows: pd.DataFrame, on: Measurement = served) -> Deployment:
        return Deployment(on, rows, duration_s, scaling, assumed)

    apis, deployment = Apis(workload, prices, assumed), deploy(requests)
    quality = Quality(requests, assumed, assumed.frontier_apis or [], served.model.name)
    offered_tokens = prices[apis.open_model].context_tokens if apis.open_model else None
    open_model_tokens = min(deployment.server.max_request_tokens, offered_tokens or math.inf)
    builder = OptionBuilder(
        requests, assumed, apis, quality, deployment, deploy, open_model_tokens, scaling.load, []
    )
    options = builder.api_options() + builder.hosted_options()

    rated = not any(math.isnan(option.failed_tasks) for option in options)
    ledger = Ledger(assumed, scaling, _gpu_price(served, assumed), counts_repairs=rated)
    offers, flips = thresholds.best_offers(ledger, options), thresholds.flips(ledger, options)

    dedicated = next((option for option in options if option.kind == "dedicated"), None)
    tornado, pair, break_evens = pd.DataFrame(), None, []
    if dedicated:
        leader, rival = contenders(ledger, options)
        pair = (leader, rival or offers[0]) if leader.hosting else (rival or dedicated, leader)
        tornado = sensitivity.tornado(ledger, *pair)
        break_evens = thresholds.break_evens(ledger, dedicated, offers, builder)
    ours = engine_measurement or measurement
    notes = [*deployment.server.notes, *deployment.evidence.notes(), *apis.notes, *builder.notes]

    return Decision(
        verdict=reach_verdict(
            ledger, options, apis.comparisons[apis.reference], flips, break_evens, tornado, pair
        ),
        scaling=scaling,
        options=pd.DataFrame(_option_row(ledger, option) for option in options),
        flips=_table(thresholds.Flip, flips),
        break_evens=_table(thresholds.BreakEven, break_evens),
        cheapest_map=_maps(ledger, dedicated, builder) if dedicated else pd.DataFrame(),
        tornado=tornado,
        tornado_pair=(pair[0].name, pair[1].name) if pair else None,
        utilisation=ledger.utilisation(dedicated) if dedicated else math.nan,
        hit_rate=deployment.sizing.attempt.summary["hit_rate"] if dedicated else math.nan,
        sizing=deployment.sizing_table() if dedicated else pd.DataFrame(),
        routing=deployment.routing_table() if dedicated else pd.DataFrame(),
        headroom=_headroom([deployment, deploy(requests, ours)] if ours and _is_headroom(ours) else []),
        evidence=deployment.evidence,
        gpu_price=ledger.gpu_price,
        comparisons=apis.comparisons,
        policies={name: apis.best(name, scaling.load)[0] for name in apis.comparisons},
        assumptions=assumed,
        notes=_notes(workload, measurement, served, ledger) + notes,
    )


def _gpu_price(served: Measurement, assumed: Assumptions) -> GpuPrice:
    if assumed.ownership == "rent":
        return rent_price(served.device.name, assumed.gpu_usd_per_hour or math.nan)
    life_hours = assumed.gpu_life_years * 12 * MONTH_HOURS
    return purchase_price(served.device.name, assumed.gpu_purchase_usd or math.nan, life_hours)


def _option_row(ledger: Ledger, option: Option) -> dict[str, object]:
    """The three cost views. Repair labour is in the total only, so that a failure is not charged twice."""
    month, scaling = ledger.month(option), ledger.scaling
    success_rate = ledger.success_rate(option)
    low_usd, high_usd = sensitivity.cost_range(ledger, option)
    usd_per_task = month["serving_usd"] / scaling.tasks_per_month
    return {
        "option": option.name,
        **{name: getattr(option, name) for name in ("kind", "model", "policy", "eligible", "remark")},
        **month,
        "low_usd": low_usd,
        "high_usd": high_usd,
        "success_rate": success_rate,
        "success_origin": option.success_origin,
        "usd_per_mtok": month["serving_usd"] / (scaling.tokens_per_month / 1e6),
        "usd_per_task": usd_per_task,
        "usd_per_successful_task": usd_per_task / success_rate if success_rate else math.inf,
    }


def _table(record: type, rows: Sequence[object]) -> pd.DataFrame:
    """Dataclasses as rows, with each Option as its name."""
    values = [[getattr(value, "name", value) for value in vars(row).values()] for row in rows]
    return pd.DataFrame(values, columns=[field.name for field in fields(record)])


def _maps(ledger: Ledger, dedicated: Option, builder: OptionBuilder) -> pd.DataFrame:
    """One map against the same model's API, and one against the reference."""
    apis, deployment, maps = builder.apis, builder.deployment, []
    for name in filter(None, [apis.open_model, apis.reference]):
        extra_failures = 0.0
        if ledger.counts_repairs and name != apis.open_model:
            at_home, at_api = (
                builder.quality.failures(model, deployment.requests)[0] for model in (SELF_HOSTED, name)
            )
            extra_failures = at_home - at_api
        rival = sensitivity.Rival(
            name=builder.title(name),
            uncached=apis.uncached(name, deployment.fits),
            rates=apis.rates(name),
            repairs_saved_usd=extra_failures * ledger.assumptions.repair_usd_per_task,
        )
        maps.append(sensitivity.cheapest_map(ledger, dedicated, deployment, rival))
    return pd.concat(maps, ignore_index=True)


def _is_headroom(measurement: Measurement) -> bool:
    return measurement.engine.name == OUR_ENGINE and bool(measurement.device.gpus)


def _headroom(deployments: list[Deployment]) -> pd.DataFrame:
    rows = [
        (
            each.measurement.engine.name,
            each.measurement.device.name,
            each.measurement.model.name,
            each.fits.mean(),
            each.users_per_gpu(),
        )
        for each in deployments
    ]
    return pd.DataFrame(rows, columns=["engine", "device", "model", "served_share", "users_per_gpu"])


def _notes(workload: Workload, given: Measurement | None, served: Measurement, ledger: Ledger) -> list[str]:
    scaling = ledger.scaling
    notes = [
        f"A month is {scaling.factor:,.1f} times the log: {scaling.users:,g} × "
        f"{scaling.working_hours_per_month:g} against {scaling.logged_users:,g} × "
        f"{scaling.logged_hours:,.2f}, in users × working hours.",
        "API costs are list-price equivalents. API latency and rate limits are not modelled.",
    ]
    span_hours = (workload.requests["time_s"].max() - workload.requests["time_s"].min()) / HOUR_S
    if span_hours < 1 and workload.format != "preset":
        notes.append(
            "The log is shorter than an hour. If that time was not typical, the month is not either."
        )
    if span_hours > 48 and workload.format != "preset":
        notes.append(
            f"The log spans {span_hours / 24:,.0f} days. At that calendar pace a month has "
            f"{min(scaling.logged_hours / span_hours, 1) * MONTH_HOURS:,.0f} working hours."
        )
    if given is not served:
        why = "CPU times never price a GPU. " if given and given.device.gpus == 0 else ""
        notes.append(
            f"{why}Self-hosting is priced on the bundled Measurement of {served.model.name} on vLLM and one "
            "H100. To price another model or GPU, measure its server with `prefixlab measure --endpoint`."
        )
    return notes
