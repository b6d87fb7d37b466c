"""The three cost views, the part that quality plays, and what would change the answer."""

import math

from prefixlab.base.tables import as_rows
from prefixlab.base.units import compact, listing, number, or_never, percent, plural, usd
from prefixlab.report.blocks import (
    Columns,
    Html,
    bullets,
    figure,
    heading,
    missing,
    notes,
    parts,
    say,
    table,
)
from prefixlab.report.figures import decision as figures
from prefixlab.report.sections.hosting import NOTHING_FITS
from prefixlab.report.study import Study
from prefixlab.report.style import wrapped


def views(study: Study) -> Html:
    decision, scaling = study.decision, study.decision.scaling
    options = drawn = decision.options.sort_values("compared_usd", kind="stable")
    caption = "Where each option's money goes."
    if options["total_usd"].isna().any():
        drawn = options.assign(repair_usd=math.nan)  # a part that only some options have would mislead
        caption += " Quality is unknown, so repairs are left out."
    columns: Columns = {
        "option": "Option",
        "usd_per_mtok": ("Per million tokens", usd),
        "usd_per_task": ("Per task", usd),
        "success_rate": ("Success rate", percent),
        "usd_per_successful_task": ("Per successful task", usd),
        "serving_usd": "A month, before repairs",
        "total_usd": "A month, in all",
    }
    size = plural(scaling.requests_per_month / scaling.tasks_per_month, "request")
    meaning = (
        f"{compact(scaling.tasks_per_month)} tasks a month, of {size} each. Only the last column has repairs."
    )
    return (
        bullets(decision.verdict.reasons)
        + figure(figures.monthly_costs(drawn), drawn, "monthly-costs", caption, "modelled")
        + table(options, columns, "cost-views", meaning, "modelled")
        + notes(f"{row['option']}: {row['remark']}" for row in as_rows(options) if row["remark"])
    )


def quality(study: Study) -> Html:
    decision, assumed = study.decision, study.assumptions
    origins = set(decision.options["success_origin"])
    result = say(
        f"A failed task costs {usd(assumed.repair_usd_per_task)}: {plural(assumed.repair_minutes, 'minute')}",
        f"of repair at {usd(assumed.wage_usd_per_hour)} an hour.",
        "The success rates above are assumptions, not results." if "assumed" in origins else "",
        "The success rates above come from the log." if origins == {"measured"} else "",
        evidence="assumed",
    )
    if len(decision.flips):
        columns: Columns = {
            "option": "The open model",
            "api": "Against",
            "saving_usd": "Saves a month, before repairs",
            "api_success_rate": ("That API's success rate", percent),
            "flip_success_rate": ("Rate needed to match it", _needed_rate),
        }
        caption = "Where an API's success rate is unknown, it is taken never to fail."
        result += table(decision.flips, columns, "quality-flips", caption, "modelled")
    if "unknown" in origins:
        result += missing(
            "Success rates are missing, so no winner is named across models.",
            "Run your own tasks on each model, and give the rates that you find in place of these examples.",
            "prefixlab report RUN/params.yaml \\\n"
            "  --set success_rates.frontier=0.9 --set success_rates.self-hosted=0.8",
        )
    return result


def break_evens(study: Study) -> Html:
    decision, scaling = study.decision, study.decision.scaling
    if decision.break_evens.empty:
        return NOTHING_FITS

    columns: Columns = {
        "api": "Dedicated GPUs undercut",
        "utilisation": ("From utilisation", or_never(percent)),
        "requests_per_month": ("From requests a month", or_never(compact)),
        "users": ("From users", or_never(number)),
    }
    caption = (
        f"The plan: {percent(decision.utilisation)} utilisation, {compact(scaling.requests_per_month)} "
        f"requests, {plural(scaling.users, 'user')}. "
        "The first column keeps the fleet as planned; the others resize it."
    )
    if decision.options["total_usd"].isna().any():
        caption += " Quality is taken to be equal."
    return table(decision.break_evens, columns, "gpu-break-even", caption, "modelled")


def maps(study: Study) -> Html:
    decision, result = study.decision, Html()
    caption = "The cheapest per token, if both sides had the same hit rate and the API cached every miss."
    for index, (api, grid) in enumerate(decision.cheapest_map.groupby("api", sort=False), start=1):
        drawing = figures.cheapest_map(grid, decision.hit_rate, decision.utilisation)
        result += heading(f"Dedicated GPUs against {api}")
        result += figure(drawing, grid, f"cheapest-map-{index}", caption, "modelled")
    return result


def tornado(study: Study) -> Html:
    swings, pair = study.decision.tornado, study.decision.tornado_pair
    if pair is None or swings.empty:
        return Html()
    gap_usd, flipping = swings["gap_base_usd"].iloc[0], list(swings.loc[swings["flips"], "label"])
    labels = [
        f"{wrapped(row['label'], 40)}\n{number(row['low'])} to {number(row['high'])}"
        for row in as_rows(swings)
    ]
    caption = f"{pair[0]} minus {pair[1]}, as each assumption alone moves over its range."
    return say(
        f"Each of these alone can reverse that: {listing(flipping)}."
        if flipping
        else "No assumption alone reverses that within its range.",
        lead=f"{pair[0]}: {usd(abs(gap_usd))} a month {'more' if gap_usd > 0 else 'less'} than {pair[1]}.",
        evidence="modelled",
    ) + figure(figures.tornado(swings, labels), swings, "tornado", caption, "modelled")


def case_study() -> Html:
    findings = say(
        "Peng, Lin and Lee (Inference Economics of Enterprise Coding Agents, arXiv 2607.13080, abstract)",
        "compared a frontier API with an open model on local GPUs. A 99.3% hit rate cut the API's cost by",
        "88.6%, to $0.57 per million tokens, against $2.83 on a share of local GPUs. Repairs were 74.9% of",
        "the local commits and 45.9% of the API's. With labour counted, the local total was 40.1% lower on",
        "shared GPUs and 43.8% higher on dedicated ones.",
        lead="A published case, in which sharing the GPUs decided the answer.",
        evidence="quoted",
    )
    limits = say(
        "It followed one developer on one codebase for two consecutive periods of 28 days, not randomised,",
        "at Taiwanese prices, and the model and the agent changed together. Its inputs were not available,",
        "so nothing here reproduces it. The scenario coding-agent-case has the same shape, with assumptions",
        "of its own.",
        lead="Its limits.",
    )
    return Html(parts.aside((findings + limits).html))


def _needed_rate(rate: float) -> str:
    return "over 100%" if rate > 1 else f"{rate:.2%}" if rate > 0.99 else percent(rate)
