"""Which is cheapest for this traffic: no cache, a short or a long TTL, or requests that keep it warm?"""

from dataclasses import dataclass, replace

import pandas as pd

from prefixlab.economics.bills import COST_PARTS
from prefixlab.economics.policies.billing import ModelTraffic, PricedReplay, join, split_by_model
from prefixlab.economics.policies.placement import Placement
from prefixlab.economics.policies.replay import Policy
from prefixlab.records.prices import Prices
from prefixlab.records.workload import Workload

NO_CACHE, SHORT_TTL, LONG_TTL, MOVED = "no cache", "short TTL", "long TTL", "moved breakpoints"
MOST_PINGS = 50  # where reads are nearly free
LEVEL = 0.01  # bills this close are called level
# These are code to write and to keep running, not a setting, so they must save this share to be chosen.
NEEDS_MACHINERY, MACHINERY_MARGIN = ["keep-warm", "pre-warm", "explicit cache"], 0.05


@dataclass(frozen=True, eq=False)
class Comparison:
    """`table` has a row for each policy. `low_usd` and `high_usd` span the contract's assumptions."""

    table: pd.DataFrame
    replays: dict[str, PricedReplay]
    asked: PricedReplay  # under the policy that was asked for; by default, the short TTL
    notes: list[str]

    @property
    def costs(self) -> pd.Series:
        """USD by policy, the simplest first."""
        return self.table.set_index("policy")["cost_usd"]

    @property
    def cheapest(self) -> str:
        """The policy with the lowest bill, by however little."""
        return str(self.costs.round(9).idxmin())

    @property
    def best(self) -> str:
        """The policy to use."""
        return best_policy(self.costs)


def best_policy(costs: pd.Series) -> str:
    """The simplest of the policies that are level with the cheapest. `costs` has the simplest first."""
    settings = costs.drop(NEEDS_MACHINERY, errors="ignore")
    machinery_pays = costs.min() < (1 - MACHINERY_MARGIN) * settings.min()
    contenders = costs if machinery_pays else settings
    return str(contenders.index[contenders <= (1 + LEVEL) * contenders.min()][0])


def price_policy(
    workload: Workload,
    prices: Prices,
    model: str | None = None,
    policy: Policy | None = None,
    *,
    token_ratio: float = 1.0,
) -> PricedReplay:
    """Replay and bill `workload` as `model`, or each request as its logged model.

    `token_ratio` is the number of the model's tokens for each token in the Workload.
    """
    traffic, notes = split_by_model(workload, prices, model, token_ratio)
    return join([each.cheapest([policy or Policy()])[1] for each in traffic], workload, notes)


def compare_policies(
    workload: Workload,
    prices: Prices,
    model: str | None = None,
    *,
    token_ratio: float = 1.0,
    asked: Policy | None = None,
) -> Comparison:
    """Every policy that the contracts offer, each with its cheapest placement.

    `asked` is priced too, and its placement, contract and capacity then hold for all the others.
    In a log of several models, one that lacks a policy stays on its short TTL.
    """
    traffic, notes = split_by_model(workload, prices, model, token_ratio)
    asked = asked or Policy()
    base = replace(asked, lifetime="short", keep_warm_pings=0, prewarm=False)
    by_model = [_price_offers(each, base, notes) for each in traffic]

    replays, ranges = {}, {}
    for name in dict.fromkeys(name for offers in by_model for name in offers):
        parts = [offers.get(name, offers[SHORT_TTL]) for offers in by_model]
        replays[name] = join([replay for replay, _ in parts], workload, notes)
        ranges[name] = sum(min(costs) for _, costs in parts), sum(max(costs) for _, costs in parts)
    replays = {NO_CACHE: _without_cache(replays[SHORT_TTL])} | replays
    ranges[NO_CACHE] = (replays[NO_CACHE].cost_usd,) * 2

    table = pd.DataFrame(_row(name, replay, *ranges[name]) for name, replay in replays.items())
    answer = replays[SHORT_TTL]
    if asked != base:
        answer = join([each.cheapest([asked])[1] for each in traffic], workload, notes)
    all_notes = dict.fromkeys(note for replay in (answer, *replays.values()) for note in replay.notes)
    return Comparison(table, replays, answer, list(all_notes))


def _price_offers(
    traffic: ModelTraffic, base: Policy, notes: list[str]
) -> dict[str, tuple[PricedReplay, list[float]]]:
    """For each policy on offer, its replay, and its costs over the range of the assumptions."""
    priced = {}
    chosen: dict[str, Policy] = {}
    for name, variants in _offers(traffic, base).items():
        if name != SHORT_TTL and (missing := traffic.missing_rate(variants[0])):
            notes.append(f"No {missing} rate is known for {traffic.model.name}, so its {name} is left out.")
            continue
        if name in ("keep-warm", "pre-warm"):  # only the placements that won under a plain TTL are tried
            plain = (chosen[each] for each in (SHORT_TTL, LONG_TTL, MOVED) if each in chosen)
            winners = dict.fromkeys(policy.placement for policy in plain)
            variants = [replace(policy, placement=winner) for policy in variants for winner in winners]
        chosen[name], replay = traffic.cheapest(variants)
        priced[name] = replay, [replay.cost_usd, *traffic.cost_range(chosen[name])]
    return priced


def _offers(traffic: ModelTraffic, base: Policy) -> dict[str, list[Policy]]:
    """Policies by name, simplest first, each with the variants to try."""
    contract, rates = traffic.contract(base), traffic.model.rates()
    offers = {}
    free_to_place = contract.max_breakpoints and not contract.stored_objects and base.placement is None
    if free_to_place:
        offers["automatic breakpoint"] = [replace(base, placement="end")]
    offers[SHORT_TTL] = [base]
    if free_to_place and any(traffic.trace.logged_breakpoints):
        long = replace(base, lifetime="long")
        plain = [base] if traffic.missing_rate(long) else [base, long]
        placements: tuple[Placement, ...] = "shared+end", "shared"
        offers[MOVED] = [replace(policy, placement=each) for policy in plain for each in placements]
    if len(contract.lifetimes) > 1:
        offers[LONG_TTL] = [replace(base, lifetime="long")]
    if contract.prewarm:
        # After this many pings, a new write would have cost no more. Most idle prefixes never return,
        # so giving up early is tried too.
        premium = rates.cache_write - rates.cache_read
        break_even = int(premium / rates.cache_read) if rates.cache_read else MOST_PINGS
        counts = {2, max(1, min(break_even, MOST_PINGS))}
        offers["keep-warm"] = [replace(base, keep_warm_pings=pings) for pings in sorted(counts)]
        offers["pre-warm"] = [replace(base, prewarm=True)]
    for other in traffic.model.contracts[1:]:
        if other.stored_objects:
            offers["explicit cache"] = [replace(base, contract=other.name)]
    return offers


def _without_cache(replay: PricedReplay) -> PricedReplay:
    table = replay.requests.copy()
    of_the_cache = [name for name in table.columns if name.startswith(("cache_", "storage_", "upkeep_"))]
    table[of_the_cache] *= 0  # unknown stays unknown
    table["cost_usd"] = table["no_cache_usd"]
    table["uncached_input_usd"] = table["no_cache_usd"] - table["output_usd"]
    return PricedReplay(table, "", [])


def _row(name: str, replay: PricedReplay, low_usd: float, high_usd: float) -> dict[str, object]:
    requests = replay.requests
    return {
        "policy": name,
        "detail": replay.detail,
        "cost_usd": replay.cost_usd,
        "low_usd": low_usd,
        "high_usd": high_usd,
        "saved_share": 1 - replay.cost_usd / (replay.no_cache_usd or float("nan")),
        "cache_read_tokens": requests["cache_read_tokens"].sum(),
        "cache_write_tokens": requests["cache_write_tokens"].sum() + requests["upkeep_write_tokens"].sum(),
        **{part: requests[part].sum() for part in [*COST_PARTS, "upkeep_usd"]},
    }
