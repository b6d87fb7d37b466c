"""The findings in plain words."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from prefixlab.economics.decision.assumptions import AS_LOGGED, SELF_HOSTED
from prefixlab.economics.decision.ledger import Ledger, Option
from prefixlab.economics.decision.thresholds import BreakEven, Flip
from prefixlab.economics.policies import Comparison
from prefixlab.economics.policies.compare import LEVEL, LONG_TTL, NO_CACHE, SHORT_TTL

PHRASES = {
    "dedicated": "dedicated GPUs",
    "pool": "a share of the GPU pool",
    "seat": "flat-price seats",
    "hybrid": "a hybrid of own GPUs and the API",
}


def phrase(option: Option) -> str:
    """An option's name inside a sentence."""
    if option.kind in PHRASES:
        return PHRASES[option.kind]
    if option.model == SELF_HOSTED:
        return "the open model's API"
    return f"{_api(option)} {'with' if option.kind == 'api cached' else 'without'} caching"


def costs(ledger: Ledger, first: Option, second: Option | None) -> str:
    basis = "With repairs" if ledger.counts_repairs else "Before repairs"
    against = f", against {_priced(ledger, second)}" if second else ""
    return f"{basis}, a month costs {_priced(ledger, first)}{against}."


def same_model(ledger: Ledger, api: Option) -> str:
    """Follows the cost of own GPUs."""
    rest = ", over-long requests included" if api.frontier_tasks else ""
    return f"The GPUs' model costs {usd(ledger.compared_usd(api))} as an API{rest}."


def caching(ledger: Ledger, uncached: Option, cached: Option) -> str:
    before, after = (ledger.month(option)["api_usd"] for option in (uncached, cached))
    change = f"from {usd(before)} to {usd(after)} a month"
    if math.isclose(before, after, rel_tol=LEVEL):
        return f"Caching leaves the bill for {_api(cached)} at about {usd(before)} a month."
    if after > before:
        return f"Caching loses money on {_api(cached)}: at best the bill rises {change}."
    return (
        f"Caching ({cached.policy}) cuts the bill for {_api(cached)} by {1 - after / before:.0%}, {change}."
    )


def long_ttl(comparison: Comparison, chosen: str) -> str:
    """Is it worth its dearer writes? `chosen` is the policy priced. Empty if the question is moot."""
    bills = comparison.costs
    if LONG_TTL not in bills or chosen == NO_CACHE:
        return ""
    long, short = (comparison.replays[policy].detail.partition(",")[0] for policy in (LONG_TTL, SHORT_TTL))
    change = bills[LONG_TTL] / bills[SHORT_TTL] - 1
    amount = f"{number(100 * abs(change), digits=2)}% {'more' if change > 0 else 'less'} than"
    cost = f"costs {amount if abs(change) > LEVEL else 'about the same as'} {short}"
    if any(f"too short to judge a TTL of {long}" in note for note in comparison.notes):
        return f"A TTL of {long} {cost} here, but the traffic is too short to settle that."
    if change >= -LEVEL:
        return f"A TTL of {long} is not worth it: it {cost}."
    if chosen == LONG_TTL:
        return f"A TTL of {long} is worth it: it {cost}."
    if chosen == SHORT_TTL:
        return f"A TTL of {long} {cost} at the log's pace, but this many users keep prefixes warm without it."
    return f"A TTL of {long} {cost}."


def cheaper_api(ledger: Ledger, other: Option, reference: Option) -> str:
    saving = usd(ledger.compared_usd(reference) - ledger.compared_usd(other))
    return f"Moving to {_api(other)} saves {saving} a month, if it does your tasks as well in as many tokens."


def fleet(ledger: Ledger, dedicated: Option) -> str:
    gpus, used = ledger.month(dedicated)["gpus"], number(100 * ledger.utilisation(dedicated), digits=2)
    count = "one dedicated GPU" if gpus == 1 else f"{gpus:,.0f} dedicated GPUs"
    return f"The traffic takes {count}, and uses {used}% of the paid capacity. {dedicated.remark}".strip()


def flip(ledger: Ledger, point: Flip) -> str:
    choice = f"Choosing {phrase(point.option)} over {phrase(point.api)}"
    task_requests = round(ledger.scaling.requests_per_month / ledger.scaling.tasks_per_month)
    task = f"to repair a task of {task_requests:,} requests" if task_requests > 1 else "a repair"
    repair = f"at {usd(ledger.assumptions.repair_usd_per_task)} {task}"
    share = abs(point.flip_points) / 100
    more = f"another {share:.0%} of the tasks"
    if 0 < share < 0.1:
        more = f"one more task in {number(1 / share, digits=2)}"
    if point.saving_usd <= 0:
        dearer = f"{choice} costs {usd(-point.saving_usd)} a month more; {repair}"
        if share >= 1 or point.flip_success_rate > 1 >= point.api_success_rate:
            return f"{dearer}, no success rate makes up for that."
        return f"{dearer}, the open model would have to get {more} right."
    if ledger.compared_usd(point.option) > ledger.compared_usd(point.api):  # repairs have eaten the saving
        needed = f"A success rate of {point.flip_success_rate:.1%} on the open model"
        return f"{needed} would put {phrase(point.option)} ahead of {phrase(point.api)}, {repair}."
    saves = f"{choice} saves {usd(point.saving_usd)} a month before repairs; {repair}"
    if point.flip_success_rate == 0:
        return f"{saves}, that holds at any success rate, so check what a failed task costs."
    known = not math.isnan(point.api_success_rate)
    api_rate = f"against {point.api_success_rate:.1%}" if known else "if that API never fails"
    rate = f"{point.flip_success_rate:.{2 if share < 0.002 else 1}%}"
    return f"{saves}, that is lost if it fails {more} ({rate} success, {api_rate})."


def break_even(ledger: Ledger, point: BreakEven) -> str:
    api = phrase(point.api)
    if not ledger.counts_repairs and point.api.model != SELF_HOSTED:
        api += ", at equal quality,"
    if math.isinf(point.users) and math.isinf(point.utilisation):
        return f"Dedicated GPUs cost more than {api} at any volume."
    if math.isinf(point.users):
        used = f"{point.utilisation:.0%} utilisation"
        return f"Dedicated GPUs undercut {api} from {used}, which takes longer working hours."
    volume = f"{number(point.users)} users, against the {number(ledger.scaling.users)} planned"
    if ledger.assumptions.users is None:
        times = point.users / ledger.scaling.users
        amount = f"{number(times, digits=2)} times" if times >= 1 else f"{number(100 * times, digits=2)}% of"
        volume = f"{amount} this traffic"
    return (
        f"Dedicated GPUs undercut {api} from {number(point.requests_per_month)} requests a month: {volume}."
    )


def swing(row: Mapping[Hashable, Any], own: Option, api: Option) -> str:
    """For a row of the tornado that flips."""
    value = row["low"] if row["gap_low_usd"] * row["gap_base_usd"] < 0 else row["high"]
    winner, loser = (api, own) if row["gap_base_usd"] < 0 else (own, api)
    change = f"{row['label']} at {number(value)} instead of {number(row['base'])}"
    if row["assumption"] == "frontier_success":
        change = f"A frontier success rate {number(abs(value))} points {'higher' if value > 0 else 'lower'}"
    return f"{change} would put {phrase(winner)} ahead of {phrase(loser)}."


def usd(amount: float) -> str:
    return f"${amount:,.0f}" if amount >= 100 else f"${amount:,.2f}"


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, and never with an exponent."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.9f}".rstrip("0").rstrip(".")


def _priced(ledger: Ledger, option: Option) -> str:
    """With own GPUs, the parts too, since the card is seldom all of it."""
    total = f"{usd(ledger.compared_usd(option))} on {phrase(option)}"
    if not option.hosting:
        return total
    month = ledger.month(option)
    parts = {
        "hardware": month["hardware_used_usd"] + month["hardware_idle_usd"],
        "power": month["power_usd"],
        "operations": month["operations_usd"],
        "the API" if option.kind == "hybrid" else "over-long requests left on the API": month["api_usd"],
        "repairs": month["repair_usd"] if ledger.counts_repairs else 0,
    }
    return f"{total} ({', '.join(f'{usd(amount)} for {name}' for name, amount in parts.items() if amount)})"


def _api(option: Option) -> str:
    return "the logged API" if option.model == AS_LOGGED else option.model
