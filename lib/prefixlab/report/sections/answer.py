"""The first screen."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import pandas as pd

from prefixlab.base.units import compact, duration, listing, number, percent, plural, usd, usd_range, when
from prefixlab.economics.decision.assumptions import SELF_HOSTED
from prefixlab.economics.misses.diagnosis import FIXES
from prefixlab.report.blocks import Html, bullets, captioned, grid, join, plain, rows_of, say
from prefixlab.report.sections.providers import policy_advice
from prefixlab.report.study import Study
from prefixlab.workload.inferred import has_inferred_tree

STALE_AFTER_DAYS = 90
MOST_ITEMS = 3  # in each list: the chapters have the rest


def recommendation(study: Study) -> Html:
    verdict, served = study.decision.verdict, study.serving_measurement
    source = "generated" if study.traffic else f"from {study.workload.name}"
    byline = say(
        f"{plural(study.workload.request_count, 'request')} {source} · prices as of {study.prices.as_of} ·",
        f"open model: {served.model.name} on {served.device.name}",
    )
    box = say(lead=verdict.headline, evidence="modelled") + bullets(verdict.reasons[:MOST_ITEMS])
    warnings = join(say(warning).inside("div", "warning") for warning in _warnings(study))
    return byline.inside("div", "byline") + box.inside("div", "verdict") + warnings


def scale(study: Study) -> Html:
    scaling, traffic = study.decision.scaling, study.traffic
    users = plural(scaling.users, "user")
    counted = f"{number(scaling.logged_hours)} h of work by {plural(scaling.logged_users, 'user')}"
    undeclared = study.assumptions.users is None and scaling.logged_users == 1
    detail = ""
    if traffic:
        detail = (
            f"Requests have a {number(traffic.prefix_tokens)}-token prefix, and average "
            f"{number(traffic.suffix_tokens)} tokens of suffix and {number(traffic.output_tokens)} of output."
        )
    elif study.usage and (billed_usd := study.usage.totals["cost_usd"]):
        detail = f"Billed as the log was, that comes to {usd(billed_usd * scaling.factor)}."
    return say(
        f"The {'generated traffic' if traffic else 'whole log'} counts as {counted}, so a month is",
        f"{number(scaling.factor)} times as much: {compact(scaling.requests_per_month)} requests and",
        f"{compact(scaling.tokens_per_month)} tokens.",
        detail,
        when(undeclared, "For more users, set users and logged_users."),
        lead=f"{users}, {number(scaling.working_hours_per_month)} working hours a month.",
        evidence="assumed",
    )


def options(study: Study) -> Html:
    decision = study.decision
    table = decision.options.sort_values(["eligible", "compared_usd"], ascending=[False, True], kind="stable")
    rated = table["total_usd"].notna().all()
    caption = "List prices, idle GPU hours and operations. " + (
        "Repairs are the labour spent on failed tasks."
        if rated
        else "Quality is unknown, so repairs are left out."
    )
    amounts = {"serving_usd": "Serving", "repair_usd": "Repairs"} if rated else {}
    headings = [("Option", ""), ("Model and terms", "")]
    headings += [(heading, "number detail") for heading in amounts.values()]
    headings += [("A month", "number"), ("Range", "number detail"), ("", "bar")]

    rows = []
    for row in rows_of(table):
        chosen = when(
            decision.verdict.outcome == "winner" and row.option == decision.verdict.option, "chosen"
        )
        width = row.compared_usd / (table["compared_usd"].max() or 1)
        rows.append(
            plain(row.option).inside("td", chosen)
            + plain(_terms(row, study)).inside("td", "aside")
            + join(plain(usd(getattr(row, name))).inside("td", "number detail aside") for name in amounts)
            + plain(usd(row.compared_usd)).inside("strong").inside("td", "number")
            + plain(usd_range(row.low_usd, row.high_usd)).inside("td", "number detail aside")
            + Html(f'<span style="width: {width:.1%}"></span>').inside("td", f"bar {chosen}")
        )
    header = join(plain(heading).inside("th", css_class) for heading, css_class in headings)
    return captioned(grid(header, rows, "options"), table, "options", caption, "modelled")


def what_next(study: Study) -> Html:
    changes = study.decision.verdict.would_change[:MOST_ITEMS] or ["No single assumption, within its range."]
    fixes = list(_fixes(study))[:MOST_ITEMS]
    columns = {"What would change the answer": changes, "What to fix first": fixes}
    return join(
        (plain(heading).inside("h3") + bullets(items)).inside("div") for heading, items in columns.items()
    ).inside("div", "columns")


def stale_prices(study: Study) -> dict[str, date]:
    """What is too old on the day of writing. It stays out of the results, which must not change with time."""
    dates = {"API rates": study.prices.as_of, "GPU rent": study.decision.gpu_price.date}
    dates["cache rules"] = min(model.contracts[0].date for model in study.prices.models.values())
    today = max(date.today(), study.prices.as_of)
    return {name: day for name, day in dates.items() if day and (today - day).days > STALE_AFTER_DAYS}


def _warnings(study: Study) -> Iterator[str]:
    requests, params = study.workload.requests, study.params
    if stale := [f"{name} ({day})" for name, day in stale_prices(study).items()]:
        yield f"Older than {STALE_AFTER_DAYS} days: {listing(stale)}. Check them before you decide."
    if not study.decision.evidence.latency_verdict:
        yield "Most requests lie outside the measured range, so there is no verdict on the GPUs' latency."
    if (hours := study.decision.scaling.logged_hours) < 1 and not study.traffic:
        yield f"A month is scaled up from only {duration(3600 * hours)} of traffic, which may not be typical."
    gaps = []
    if requests["time_s"].isna().all():
        gaps.append(f"no times (assumed_requests_per_hour is {number(params.assumed_requests_per_hour)})")
    if share := requests["output_tokens"].isna().mean():
        assumed = f"assumed_output_tokens is {params.assumed_output_tokens:,}"
        gaps.append(f"no output length for {percent(share)} of its requests ({assumed})")
    if gaps:
        yield f"The log has {listing(gaps)}. Every cost rests on that."
    if study.workload.tree is None and not has_inferred_tree(study.replayed):
        yield study.replayed.notes[-1]  # that nothing shows a shared prefix


def _terms(row: Any, study: Study) -> str:
    if row.kind == "hybrid":
        terms = [row.policy, "by assumed task classes" if study.traffic else "the rest on the API"]
    elif row.model == SELF_HOSTED:
        gpus = f"{percent(row.gpus)} of a GPU" if row.gpus < 1 else plural(row.gpus, "GPU")
        provider = f"at {(study.assumptions.open_model_api or '').partition(':')[0]}"
        too_long_share = study.decision.evidence.too_long_share
        terms = ["open model", gpus] if row.gpus else [provider, row.policy]
        terms.append(when(too_long_share, f"{percent(too_long_share)} too long for it"))
    else:
        terms = ["frontier", when(row.kind == "api cached", row.policy)]
    if not row.eligible:
        terms.append("misses the latency targets" if "latency" in row.remark else "if a pool existed")
    return ", ".join(filter(None, terms))


def _fixes(study: Study) -> Iterator[str]:
    """The prompts' own faults, the most expensive first, and then the cache's settings."""
    if study.diagnosis:
        faults = study.diagnosis.fixes.query("cause != 'expired'")  # the choice of policy settles expiry
        for row in rows_of(faults):
            lost = f"{compact(row.lost_tokens)} tokens in the log"
            if pd.notna(row.lost_usd):
                lost = f"{usd(row.lost_usd * study.decision.scaling.factor)} a month"
            yield f"{row.fix} The miss costs {lost}{when(row.path, f', in the field {row.path}')}."
        if faults.empty:
            yield "Nothing in the prompts: they have no avoidable miss."
    elif study.traffic and study.traffic.starts_with_clock:
        yield f"Every prompt starts with a clock, so none can hit. {FIXES['volatile_timestamp']}"
    yield " ".join(policy_advice(study, study.reference_api))
    if not study.diagnosis:
        yield "To find what breaks the prefixes of real prompts, run this report on their request bodies."
