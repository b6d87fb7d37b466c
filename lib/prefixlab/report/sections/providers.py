"""What each API would bill, under each cache policy that it offers."""

from collections.abc import Iterator

import pandas as pd

from prefixlab.base import units
from prefixlab.base.units import duration, number, or_never, percent, times, usd
from prefixlab.economics.break_even import break_even_table
from prefixlab.economics.decision.sentences import long_ttl
from prefixlab.economics.decision.verdict import judge_long_ttl
from prefixlab.economics.policies import PolicyName
from prefixlab.economics.policies.compare import LEVEL
from prefixlab.report.blocks import (
    Columns,
    Html,
    bullets,
    figure,
    heading,
    notes,
    say,
    table,
)
from prefixlab.report.figures.bars import stacked_bars
from prefixlab.report.study import Study
from prefixlab.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY

BILL_PARTS = {
    "uncached_input_usd": ("uncached input", ORANGE),
    "cache_write_usd": ("cache writes", GREEN),
    "cache_read_usd": ("cache reads", BLUE),
    "storage_usd": ("storage", SKY),
    "upkeep_usd": ("keeping warm", PURPLE),
    "output_usd": ("output", GREY),
}


def policy_advice(study: Study, api: str) -> Iterator[str]:
    """The policy that the options are priced with, and what the others would change."""
    title, comparison = study.assumptions.api_title(api), study.decision.comparisons[api]
    costs, policy, cheapest = comparison.costs, study.decision.policies[api], comparison.cheapest
    if policy == PolicyName.NO_CACHE:
        yield f"{title}: leave the cache off, since no policy saves enough to be worth it."
        return
    yield f"{title}: use {policy} ({comparison.replays[policy].detail})."
    if policy != comparison.best:
        yield f"This many users keep prefixes warm; at the log's own pace, {comparison.best} would be best."
    elif costs[cheapest] < (1 - LEVEL) * costs[policy]:
        saving = percent(1 - costs[cheapest] / costs[policy])
        yield f"With {cheapest} the bill is {saving} lower, too little to pay for building it."
    if PolicyName.AUTOMATIC in costs and costs[PolicyName.AUTOMATIC] > 1.1 * costs[policy]:
        ratio = times(costs[PolicyName.AUTOMATIC] / costs[policy])
        yield f"With one breakpoint at the end of each prompt, the bill is {ratio} as high."


def _advice_with_ttl(study: Study, api: str) -> str:
    comparison = study.decision.comparisons[api]
    finding = judge_long_ttl(comparison, study.decision.policies[api])
    return " ".join([*policy_advice(study, api), *([long_ttl(comparison, finding)] if finding else [])])


def bills(study: Study) -> Html:
    data, decision = study.bills, study.decision
    best = {(study.assumptions.api_title(api), each.best) for api, each in decision.comparisons.items()}
    is_best = pd.Series([pair in best for pair in zip(data["api"], data["policy"], strict=True)])
    drawn = data[is_best | (data["policy"] == PolicyName.NO_CACHE)]
    drawing = stacked_bars(drawn, drawn["api"] + ": " + drawn["policy"], BILL_PARTS, "Bill a month", usd)
    caption = "Each API without a cache and with its best policy, at list prices."
    if decision.evidence.too_long_share and study.assumptions.open_model_api:
        caption += " Unlike on the first page, the open model is billed even for requests too long for it."
    if decision.scaling.load > 1:
        caption += (
            " Hits are the log's own. More users keep a prefix warmer, which the first page allows for."
        )
    advice = bullets(_advice_with_ttl(study, api) for api in decision.comparisons)
    return advice + figure(drawing, drawn, "bills", caption, "modelled")


def policies(study: Study) -> Html:
    data = study.bills
    spans = [
        "" if usd(low) == usd(high) else f"{usd(low)}–{usd(high)}"
        for low, high in zip(data["low_usd"], data["high_usd"], strict=True)
    ]
    columns: Columns = {
        "api": "API",
        "policy": "Policy",
        "cost_usd": "A month",
        "range": ("Range", str),
        "saved_share": "Saved",
        "detail": "Lifetime and breakpoints",
    }
    caption = "Every policy on offer. A range spans the rules that the provider does not state."
    assumed = (note for each in study.decision.comparisons.values() for note in each.notes)
    return table(data.assign(range=spans), columns, "policies", caption, "modelled") + notes(
        note for note in assumed if note not in study.replayed.notes
    )


def as_billed(study: Study) -> Html:
    """Only for a log that reports its reads."""
    if not study.usage or not study.usage.totals["cost_usd"] or not study.usage.totals["no_cache_usd"]:
        return Html()
    billed, uncached = study.usage.totals["cost_usd"], study.usage.totals["no_cache_usd"]
    columns: Columns = {
        "model": "Model",
        "requests": "Requests",
        "cache_read_tokens": ("Read", units.compact),
        "cache_write_tokens": ("Written", units.compact),
        "output_tokens": ("Output", units.compact),
        "cost_usd": "Billed",
        "no_cache_usd": "Without a cache",
    }
    caption = "The log itself, not a month: reported tokens at the list prices of each request's day."
    return (
        heading("What the log was billed")
        + say(
            f"Scaled like the bills above, that is {usd(billed * study.decision.scaling.factor)} a month.",
            lead=f"The logged requests cost {usd(billed)}, against {usd(uncached)} without a cache.",
            evidence="measured",
        )
        + table(study.usage.by_model, columns, "usage", caption, "measured", "quoted")
    )


def break_even(study: Study) -> Html:
    columns: Columns = {
        "model": "Model",
        "ttl_s": ("Lifetime", lambda seconds: "no limit" if pd.isna(seconds) else duration(seconds)),
        "write_multiple": "Write W/U",
        "read_multiple": "Read R/U",
        "break_even_uses": ("Break-even N", or_never(number)),
        "first_saving_use": ("Saves from use", lambda use: "never" if pd.isna(use) else number(use)),
    }
    caption = "For the prefix alone. A use counts only if it comes before the entry expires."
    return table(break_even_table(study.prices), columns, "break-even", caption, "quoted")


def rates(study: Study) -> Html:
    data = study.prices.table()
    columns: Columns = {
        "model": "Model",
        "input": "Input",
        "cache_write": "Write",
        "cache_read": "Read",
        "output": "Output",
        "minimum_tokens": "Shortest prefix",
        "source": "Source",
    }
    caption = f"USD per million tokens on {study.prices.as_of}, before size tiers and peak hours."
    return table(data, columns, "rates", caption, "quoted") + notes(
        f"Cache rules {row.contract}, as of {row.contract_date}: {row.contract_source}"
        for row in data.itertuples()
    )
