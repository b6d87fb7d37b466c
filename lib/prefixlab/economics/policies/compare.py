"""Which is cheapest for this traffic: no cache, a short or a long TTL, or requests that keep it warm?"""

from dataclasses import dataclass, replace

import pandas as pd

from prefixlab.base.tables import table_of
from prefixlab.economics.bills import COST_PARTS
from prefixlab.economics.policies.billing import ModelTraffic, PricedReplay, join, split_by_model
from prefixlab.economics.policies.policy import Placement, Policy, PolicyName
from prefixlab.records.prices import Prices
from prefixlab.records.workload import Workload

MOST_PINGS = 50  # where reads are nearly free
LEVEL = 0.01  # bills this close are called level
# These are code to write and to keep running, not a setting, so they must save this share to be chosen.
NEEDS_MACHINERY = [PolicyName.KEEP_WARM, PolicyName.PRE_WARM, PolicyName.EXPLICIT]
MACHINERY_MARGIN = 0.05

# For each policy on offer, its replay, and its costs over the range of the contract's assumptions.
_PricedOffers = dict[PolicyName, tuple[PricedReplay, list[float]]]


@dataclass(frozen=True)
class PolicyRow:
    policy: str  # a PolicyName
    detail: str
    cost_usd: float
    low_usd: float  # with every rule that the provider does not state at its kindest
    high_usd: float
    saved_share: float
    cache_read_tokens: int
    cache_write_tokens: int
    # The parts of `cost_usd`.
    uncached_input_usd: float
    cache_read_usd: float
    cache_write_usd: float
    storage_usd: float
    output_usd: float
    upkeep_usd: float


@dataclass(frozen=True, eq=False)
class Comparison:
    table: pd.DataFrame  # a PolicyRow for each policy
    replays: dict[PolicyName, PricedReplay]
    asked: PricedReplay  # under the policy that was asked for; by default, as the log shows
    span_s: float  # of the traffic
    notes: list[str]

    @property
    def costs(self) -> pd.Series:
        """USD by policy, the simplest first."""
        return self.table.set_index("policy")["cost_usd"]

    @property
    def cheapest(self) -> PolicyName:
        """The policy with the lowest bill, by however little."""
        return PolicyName(str(self.costs.round(9).idxmin()))

    @property
    def best(self) -> PolicyName:
        """The policy to use."""
        return best_policy(self.costs)


def best_policy(costs: pd.Series) -> PolicyName:
    """The simplest of the policies that are level with the cheapest. `costs` has the simplest first."""
    settings = costs.drop(NEEDS_MACHINERY, errors="ignore")
    machinery_pays = costs.min() < (1 - MACHINERY_MARGIN) * settings.min()
    contenders = costs if machinery_pays else settings
    return PolicyName(contenders.index[contenders <= (1 + LEVEL) * contenders.min()][0])


def price_policy(
    workload: Workload,
    prices: Prices,
    model: str | None = None,
    policy: Policy | None = None,
    *,
    token_ratio: float = 1.0,
) -> PricedReplay:
    """Each request's reads, writes and bill under one `policy`, as `model` or else as its logged model.

    `token_ratio` is the number of the model's tokens for each token in the Workload.

    >>> workload, prices = pl.generate_workload("fixed"), pl.resolve_prices(["claude-sonnet-5"])
    >>> pl.price_policy(workload, prices, "claude-sonnet-5", pl.Policy("long")).ttls_s
    [3600.0]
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
    """The bill under every policy on offer, and which is best. The arguments are those of `price_policy`.

    `asked` is priced too, and its placement, contract and capacity then hold for all the others.
    In a log of several models, one that lacks a policy stays on its short TTL.

    >>> workload, prices = pl.generate_workload("hostile"), pl.resolve_prices(["claude-sonnet-5"])
    >>> print(pl.compare_policies(workload, prices, "claude-sonnet-5").best)
    no cache
    """
    traffic, notes = split_by_model(workload, prices, model, token_ratio)
    asked = asked or Policy()
    base = replace(asked, lifetime="short", keep_warm_pings=0, prewarm=False)
    by_model = [_price_offers(each, base, notes) for each in traffic]

    uncached = _without_cache(join([offers[PolicyName.SHORT_TTL][0] for offers in by_model], workload, notes))
    replays = {PolicyName.NO_CACHE: uncached}
    rows = [_row(PolicyName.NO_CACHE, uncached, uncached.cost_usd, uncached.cost_usd)]
    is_mixed = len({ttl_s for each in traffic for ttl_s in each.trace.asked_ttls_s}) > 1
    for name in PolicyName:
        if any(name in offers for offers in by_model) and (is_mixed or name != PolicyName.AS_SENT):
            chosen = (offers.get(name, offers[PolicyName.SHORT_TTL]) for offers in by_model)
            parts, ranges = zip(*chosen, strict=True)
            replays[name] = join(list(parts), workload, notes)
            rows.append(_row(name, replays[name], sum(map(min, ranges)), sum(map(max, ranges))))

    answers = [_as_asked(each, offers, asked, base) for each, offers in zip(traffic, by_model, strict=True)]
    answer = join(answers, workload, notes)
    all_notes = dict.fromkeys(note for replay in (answer, *replays.values()) for note in replay.notes)
    return Comparison(table_of(PolicyRow, rows), replays, answer, workload.span_s, list(all_notes))


def _as_asked(traffic: ModelTraffic, offers: _PricedOffers, asked: Policy, base: Policy) -> PricedReplay:
    """The replay under `asked`. It is taken from `offers` where one of them comes to the same."""
    if asked.lifetime == "logged" and traffic.missing_rate(asked):  # a note says so
        return offers[PolicyName.SHORT_TTL][0]
    if asked == replace(base, lifetime="logged") and PolicyName.AS_SENT in offers:
        return offers[PolicyName.AS_SENT][0]
    is_plain = (
        replace(asked, lifetime="short") == base
        and traffic.lifetimes(asked) == traffic.lifetimes(base)
        and traffic.placements(asked) == traffic.placements(base)
    )
    return offers[PolicyName.SHORT_TTL][0] if is_plain else traffic.cheapest([asked])[1]


def _price_offers(traffic: ModelTraffic, base: Policy, notes: list[str]) -> _PricedOffers:
    priced = {}
    winners: dict[Placement | None, None] = {}  # of the placements, under a plain TTL
    for name, variants in _offers(traffic, base).items():
        payable = [policy for policy in variants if not traffic.missing_rate(policy)]
        if name != PolicyName.SHORT_TTL and not payable:
            missing = traffic.missing_rate(variants[0])
            notes.append(f"No {missing} rate is known for {traffic.model.name}, so its {name} is left out.")
            continue
        if name in (PolicyName.KEEP_WARM, PolicyName.PRE_WARM):
            payable = [replace(policy, placement=winner) for policy in payable for winner in winners]
        chosen, replay = traffic.cheapest(payable or variants)
        priced[name] = replay, [replay.cost_usd, *traffic.cost_range(chosen)]
        if name in (PolicyName.SHORT_TTL, PolicyName.LONG_TTL, PolicyName.MOVED):
            winners[chosen.placement] = None
    return priced


def _offers(traffic: ModelTraffic, base: Policy) -> dict[PolicyName, list[Policy]]:
    """The policies that the contracts allow, each with the variants to try."""
    contract, rates = traffic.contract(base), traffic.model.rates()
    offers = {PolicyName.SHORT_TTL: [base]}
    if traffic.lifetimes(as_sent := replace(base, lifetime="logged")) != traffic.lifetimes(base):
        offers[PolicyName.AS_SENT] = [as_sent]
    longer = [replace(base, lifetime=each.ttl_s) for each in contract.lifetimes[1:-1]]
    if len(contract.lifetimes) > 1:
        offers[PolicyName.LONG_TTL] = longer = [*longer, replace(base, lifetime="long")]
    if contract.max_breakpoints and not contract.stored_objects and base.placement is None:
        offers[PolicyName.AUTOMATIC] = [replace(base, placement="end")]
        if any(traffic.trace.markers):
            placements: tuple[Placement, ...] = "shared+end", "shared"
            offers[PolicyName.MOVED] = [
                replace(plain, placement=each) for plain in (base, *longer) for each in placements
            ]
    if contract.prewarm:
        # After this many pings, a new write would have cost no more. Most idle prefixes never return,
        # so giving up early is tried too.
        premium = rates.cache_write - rates.cache_read
        break_even = int(premium / rates.cache_read) if rates.cache_read else MOST_PINGS
        counts = {2, max(1, min(break_even, MOST_PINGS))}
        offers[PolicyName.KEEP_WARM] = [replace(base, keep_warm_pings=pings) for pings in sorted(counts)]
        offers[PolicyName.PRE_WARM] = [replace(base, prewarm=True)]
    for other in traffic.model.contracts[1:]:
        if other.stored_objects:
            offers[PolicyName.EXPLICIT] = [replace(base, contract=other.name)]
    return offers


def _without_cache(replay: PricedReplay) -> PricedReplay:
    table = replay.requests.copy()
    of_the_cache = [name for name in table.columns if name.startswith(("cache_", "storage_", "upkeep_"))]
    table[of_the_cache] *= 0  # unknown stays unknown
    table["cost_usd"] = table["no_cache_usd"]
    table["uncached_input_usd"] = table["no_cache_usd"] - table["output_usd"]
    return PricedReplay(table, [], "", [])


def _row(name: PolicyName, replay: PricedReplay, low_usd: float, high_usd: float) -> PolicyRow:
    requests = replay.requests
    return PolicyRow(
        name.value,
        replay.detail,
        replay.cost_usd,
        low_usd,
        high_usd,
        saved_share=1 - replay.cost_usd / (replay.no_cache_usd or float("nan")),
        cache_read_tokens=requests["cache_read_tokens"].sum(),
        cache_write_tokens=requests["cache_write_tokens"].sum() + requests["upkeep_write_tokens"].sum(),
        **{part: requests[part].sum() for part in [*COST_PARTS, "upkeep_usd"]},
    )
