"""The recommendation. A winner is named only where quality is known and the ranges are apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from prefixlab.economics.decision import sentences
from prefixlab.economics.decision.ledger import Ledger, Option
from prefixlab.economics.decision.sensitivity import cost_range
from prefixlab.economics.decision.thresholds import BreakEven, Flip, best_offers
from prefixlab.economics.policies import Comparison

Outcome = Literal["winner", "too close to call", "depends on quality"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    option: str | None  # the cheapest; None if that depends on quality
    rival: str | None  # the best on the other side of API against own GPUs
    headline: str
    reasons: list[str]
    would_change: list[str]


def contenders(ledger: Ledger, options: list[Option]) -> tuple[Option, Option | None]:
    """The cheapest option, and the cheapest across the divide between APIs and own GPUs.

    Without success rates only the open model's options are compared, if they lie on both sides.
    """
    ranked = ledger.ranked(options)
    if not ledger.counts_repairs:
        ranked = [option for option in ranked if option.kind != "hybrid"]
        same_model = [option for option in ranked if option.runs_open_model]
        if len({bool(option.hosting) for option in same_model}) == 2:
            ranked = same_model
    leader = ranked[0]
    across = [option for option in ranked if bool(option.hosting) != bool(leader.hosting)]
    return leader, min(across, key=lambda option: not _overlap(ledger, leader, option), default=None)


def reach_verdict(
    ledger: Ledger,
    options: list[Option],
    policies: Comparison,
    flips: list[Flip],
    break_evens: list[BreakEven],
    tornado: pd.DataFrame,
    tornado_pair: tuple[Option, Option] | None,
) -> Verdict:
    """The first two `options` are the reference API without and with its cache; `policies` are its own."""
    leader, rival = contenders(ledger, options)
    settled = ledger.counts_repairs or len({option.model for option in options}) == 1
    uncached, cached = options[:2]
    reference = min(uncached, cached, key=ledger.compared_usd)
    outcome, headline = _recommend(ledger, leader, rival, reference, settled)

    caching = (
        f"{sentences.caching(ledger, uncached, cached)} {sentences.long_ttl(policies, reference.policy)}"
    )
    if settled:
        reasons = [sentences.costs(ledger, leader, rival), caching.strip()]
        flips = [flip for flip in flips if flip.api in (leader, rival)]
        offers = ledger.ranked([*best_offers(ledger, options), *(each for each in options if each.hosting)])
        others = [option for option in offers if option not in (leader, rival)]
        if near := [sentences.phrase(option) for option in others if _overlap(ledger, leader, option)]:
            reasons.append(f"Also within the range of the cheapest: {'; '.join(near)}.")
    else:
        reasons = [_against_reference(ledger, reference, leader, rival), caching.strip()]
        reasons += [f"Which model depends on quality. {sentences.flip(ledger, flip)}" for flip in flips[:1]]
        flips = [flip for flip in flips[1:] if flip.api.model == reference.model]
    reasons += [sentences.fleet(ledger, option) for option in options if option.kind == "dedicated"]

    would_change: list[str] = []  # the most telling first: the first screen has room for few
    never: list[str] = []
    if tornado_pair and tornado_pair[0].eligible:
        swings = tornado[tornado["flips"]].to_dict("records")
        would_change += [sentences.swing(row, *tornado_pair) for row in swings]
        models = {option.model for option in (reference, leader, rival or leader)}
        for each in break_evens:
            if each.api.model in models:
                (never if math.isinf(each.users) else would_change).append(sentences.break_even(ledger, each))
    if not settled:
        would_change += _until_quality_is_known(ledger, options, reference)
    would_change += [sentences.flip(ledger, flip) for flip in flips] + never
    cheapest = leader.name if settled else None
    return Verdict(outcome, cheapest, rival.name if rival else None, headline, reasons, would_change)


def _until_quality_is_known(ledger: Ledger, options: list[Option], reference: Option) -> Iterator[str]:
    frontier = [option for option in options if option.kind.startswith("api") and not option.runs_open_model]
    cheapest = ledger.ranked(frontier)[0]
    if not _overlap(ledger, cheapest, reference):
        yield sentences.cheaper_api(ledger, cheapest, reference)
    unrated = dict.fromkeys(option.model for option in options if option.success_origin == "unknown")
    yield f"A winner needs success_rates, measured or assumed, for: {', '.join(unrated)}."


def _against_reference(ledger: Ledger, reference: Option, leader: Option, rival: Option | None) -> str:
    """The API that the user pays or plans for against own GPUs, and then the GPUs' model as an API."""
    own, api = (leader, rival) if leader.hosting else (rival, leader)
    if own and api and api.runs_open_model:
        return f"{sentences.costs(ledger, reference, own)} {sentences.same_model(ledger, api)}"
    if api is not reference and own:  # the headline rests on another API
        return sentences.costs(ledger, leader, rival)
    return sentences.costs(ledger, reference, own)


def _recommend(
    ledger: Ledger, leader: Option, rival: Option | None, reference: Option, settled: bool
) -> tuple[Outcome, str]:
    comparable = rival is not None and (settled or leader.model == rival.model)
    if rival and comparable and _overlap(ledger, leader, rival):
        return (
            "too close to call",
            f"Too close to call between {sentences.phrase(leader)} and {sentences.phrase(rival)}.",
        )
    if settled:
        verb = "Run the open model on" if leader.kind in ("dedicated", "pool") else "Use"
        return "winner", f"{verb} {sentences.phrase(leader)}."
    if leader.hosting:
        return "depends on quality", "Own GPUs pay only if the open model is good enough."
    if rival and comparable and ledger.compared_usd(rival) < ledger.compared_usd(reference):
        return "depends on quality", "Use an API: own GPUs look cheap only because they run another model."
    if comparable or rival is None:
        return "depends on quality", "Use an API, not GPUs of your own."
    if _overlap(ledger, leader, rival):
        return "depends on quality", "An API and own GPUs cost about the same, so quality decides."
    return "depends on quality", "Use an API, unless the open model does your tasks better."


def _overlap(ledger: Ledger, cheaper: Option, dearer: Option) -> bool:
    return cost_range(ledger, cheaper)[1] >= cost_range(ledger, dearer)[0]
