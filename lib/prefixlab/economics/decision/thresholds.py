"""Where the answer turns: at which success rate, and at which volume."""

import math
from dataclasses import dataclass

import numpy as np

from prefixlab.economics.decision.assumptions import SELF_HOSTED
from prefixlab.economics.decision.ledger import Ledger, Option
from prefixlab.economics.decision.options import OptionBuilder

MOST_REPLICAS = 100_000  # a break-even beyond this is "never"


@dataclass(frozen=True)
class Flip:
    """The open model's success rate at which its extra repairs use up what `option` saves on `api`."""

    api: Option
    option: Option
    saving_usd: float  # a month, before repairs
    api_success_rate: float  # NaN if unknown
    flip_points: float  # of success that the open model may lose; negative: that it must gain
    flip_success_rate: float  # with the API's unknown, the rate that is enough even if it never fails


@dataclass(frozen=True)
class BreakEven:
    """The least traffic at which dedicated GPUs cost no more than `api`. Infinity means never."""

    api: Option
    utilisation: float  # of the fleet as planned
    requests_per_month: float  # with a fleet that shrinks or grows by whole replicas
    users: float  # likewise


def best_offers(ledger: Ledger, options: list[Option]) -> list[Option]:
    """Each API at its cheapest, and the seat, with the reference first."""
    best: dict[tuple[str, bool], Option] = {}
    for option in (option for option in options if not option.hosting):
        offer = option.model, option.kind == "seat"
        best[offer] = min(best.get(offer, option), option, key=ledger.compared_usd)
    return list(best.values())


def flips(ledger: Ledger, options: list[Option]) -> list[Flip]:
    """The cheapest open-model option against each frontier API, then dedicated GPUs against the first."""
    ways = [option for option in ledger.ranked(options) if option.runs_open_model]
    frontier = [api for api in best_offers(ledger, options) if api.model != SELF_HOSTED]
    pairs = [(way, api) for way in ways[:1] for api in frontier]
    pairs += [(way, frontier[0]) for way in ways[1:] if way.kind == "dedicated"]
    return [_flip(ledger, way, api) for way, api in pairs]


def break_evens(
    ledger: Ledger, dedicated: Option, offers: list[Option], builder: OptionBuilder
) -> list[BreakEven]:
    """A BreakEven for each offer. One far above the plan is found again, since more users hit more."""
    found = [_break_even(ledger, dedicated, api) for api in offers]
    far = [each.users for each in found if 2 * ledger.scaling.users < each.users < math.inf]
    if not far:
        return found
    in_a_crowd = best_offers(ledger, builder.api_options(crowd=min(far) / ledger.scaling.users))
    return [
        _break_even(ledger, dedicated, api) if first.users >= min(far) else first
        for first, api in zip(found, in_a_crowd, strict=True)
    ]


def _flip(ledger: Ledger, way: Option, api: Option) -> Flip:
    scaling = ledger.scaling
    saving_usd = ledger.month(api).serving_usd - ledger.month(way).serving_usd
    open_tasks = scaling.tasks_per_month - scaling.factor * way.tasks.on_frontier
    all_failing_usd = open_tasks * ledger.assumptions.repair_usd_per_task
    lead = saving_usd / all_failing_usd if all_failing_usd else math.copysign(math.inf, saving_usd)
    api_rate = ledger.success_rate(api)
    return Flip(api, way, saving_usd, api_rate, 100 * lead, max(np.nan_to_num(api_rate, nan=1) - lead, 0))


def _break_even(ledger: Ledger, dedicated: Option, api: Option) -> BreakEven:
    assert dedicated.hosting
    hosting, month, scaling = dedicated.hosting, ledger.month(dedicated), ledger.scaling
    standing_usd = ledger.standing_usd(month.gpus)
    # This saving grows with the traffic.
    saved_usd = ledger.compared_usd(api) - (ledger.compared_usd(dedicated) - standing_usd)
    if saved_usd <= 0:
        return BreakEven(api, math.inf, math.inf, math.inf)
    utilisation = ledger.utilisation(dedicated) * standing_usd / saved_usd

    # For each size of fleet, in multiples of the planned traffic: what it carries, and what pays for it.
    replicas = np.arange(1, MOST_REPLICAS + 1)
    carried = replicas / hosting.replicas * np.where(replicas < hosting.replicas, 1, hosting.headroom)
    replica_usd = ledger.standing_usd(hosting.gpus_per_replica) - ledger.standing_usd(0)
    needed = (standing_usd + (replicas - hosting.replicas) * replica_usd) / saved_usd
    demand = float(np.min(needed[needed <= carried], initial=math.inf))
    utilisation = utilisation if utilisation <= 1 else math.inf
    return BreakEven(api, utilisation, demand * scaling.requests_per_month, demand * scaling.users)
