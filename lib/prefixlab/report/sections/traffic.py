"""The traffic, and how much of it a cache can serve."""

import numpy as np
import pandas as pd

from prefixlab.base import units
from prefixlab.base.units import compact, duration, number, or_dash, percent, plural, usd, when
from prefixlab.records.prefix_tree import TreeOrigin
from prefixlab.report.blocks import (
    Columns,
    Evidence,
    Html,
    figure,
    missing,
    notes,
    say,
    table,
)
from prefixlab.report.figures import traffic as figures
from prefixlab.report.study import AS_REPORTED, CEILING, Study
from prefixlab.workload.ideal import short_trace_notes

TIME_BINS = 48


def size(study: Study) -> Html:
    requests, traffic = study.workload.requests, study.traffic
    tokens = requests[["input_tokens", "output_tokens"]].astype(float)
    median, total = tokens.median(), tokens.sum(min_count=1)
    conversations, span_s = requests["conversation"].nunique(), study.workload.span_s
    source = f"They come from {study.workload.name}, read as {study.workload.format}."
    if traffic:
        source = (
            f"They are generated from the {traffic.preset} preset: a {number(traffic.prefix_tokens)}-token "
            f"prefix, suffixes of {number(traffic.suffix_tokens)} tokens on average, and "
            f"{number(traffic.requests_per_hour)} requests an hour for "
            f"{number(traffic.hours_per_day)} h a day. A log of the real service would replace these numbers."
        )
    return say(
        source,
        f"The median request has {number(median['input_tokens'])} tokens in and",
        f"{number(median['output_tokens'])} out. In all there are {compact(total['input_tokens'])} in and",
        f"{compact(total['output_tokens'])} out.",
        lead=plural(study.workload.request_count, "request")
        + (f" in {plural(conversations, 'conversation')}" if 0 < conversations < len(requests) else "")
        + (f" over {duration(span_s)}." if span_s > 0 else "."),
        evidence=_evidence(study),
    ) + notes([] if traffic else study.replayed.notes)


def lengths(study: Study) -> Html:
    tokens = study.replayed.requests[["input_tokens", "output_tokens"]].astype(float)
    if (tokens.nunique() == 1).all():
        return Html()
    quantiles = tokens.quantile(np.linspace(0, 1, 101)).rename_axis("share").reset_index()
    caption = "The share of requests with at most this many tokens."
    return figure(figures.lengths(quantiles), quantiles, "lengths", caption, _evidence(study))


def arrivals(study: Study) -> Html:
    if not study.workload.span_s > 0 or (study.traffic and study.traffic.arrivals == "even"):
        return Html()
    times_s = study.workload.requests["time_s"].dropna()
    counts, edges_s = np.histogram(times_s - times_s.min(), TIME_BINS)
    rates = pd.DataFrame({"start_s": edges_s[:-1], "end_s": edges_s[1:]})
    rates["requests_per_hour"] = counts * 3600 / edges_s[1]
    caption = f"Arrivals, averaged over {duration(edges_s[1])} at a time."
    return figure(figures.arrivals(rates), rates, "arrivals", caption, _evidence(study))


def hit_rates(study: Study) -> Html:
    of_input = study.hit_rates.set_index("cache")["reads_per_input_token"]
    columns: Columns = {
        "cache": "Cache",
        "hits_per_request": ("Requests with a read", or_dash(percent)),
        "reads_per_eligible_token": ("Read ÷ eligible prefix", or_dash(percent)),
        "reads_per_input_token": ("Read ÷ all input", or_dash(percent)),
        "reads_per_written_token": ("Read ÷ written", or_dash(number)),
        "saving_per_uncached_usd": ("Cost saved", or_dash(percent)),
    }
    caption = (
        "Each API is replayed under its best policy. An eligible prefix is one that an earlier request "
        "had sent. A dash: there is no count or price to divide by."
    )
    evidence: list[Evidence] = ["measured", "modelled"] if study.usage else ["modelled"]
    return say(
        when(study.workload.tree, "No cache can do better with these prompts."),
        when(study.usage, f"The provider reported reading {percent(of_input.get(AS_REPORTED))}."),
        lead=f"{percent(of_input[CEILING])} of all input tokens repeat an earlier prefix.",
        evidence="modelled",
    ) + table(study.hit_rates, columns, "hit-rates", caption, *evidence)


def by_ttl(study: Study) -> Html:
    curve = study.ttl_curve
    share = curve.set_index("ttl_s")["read_share_of_input"]
    caption = "An ideal cache whose reads renew an entry, with no minimum length and no breakpoints."
    return say(
        f"Within one hour it is {percent(share[3600])}, and within a day {percent(share.iloc[-1])}.",
        *short_trace_notes(study.replayed, 3600),
        lead=f"{percent(share[300])} of the input comes back within five minutes.",
        evidence="modelled",
    ) + figure(figures.hit_rate_by_ttl(curve), curve, "hit-rate-by-ttl", caption, "modelled")


def by_capacity(study: Study) -> Html:
    curve, capacity = study.capacity_curve, study.gpu_cache_tokens
    tokens, share = curve["capacity_tokens"], curve["read_share_of_input"]
    enough = tokens[share >= 0.95 * share.max()].iloc[0]
    held = ""
    if capacity:
        held = (
            f"One replica holds {compact(capacity)} tokens, which would read "
            f"{percent(np.interp(capacity, tokens, share))} of the input if running requests took no room."
        )
    lead = f"Room for about {compact(float(f'{enough:.2g}'))} tokens gives 95% of the possible reads."
    drawing = figures.hit_rate_curve(
        curve, "Capacity (tokens)", compact, {"one replica": capacity} if capacity else {}
    )
    caption = "An ideal cache that evicts what was used longest ago, for the traffic before any scaling."
    return say(
        held, lead=lead if share.any() else "No capacity helps, since nothing repeats.", evidence="modelled"
    ) + figure(drawing, curve, "hit-rate-by-capacity", caption, "modelled")


def misses(study: Study) -> Html:
    reasons = study.usage.miss_reasons if study.usage else {}
    counted = [f"{reason} ({number(count)})" for reason, count in reasons.items()]
    reported = (
        say(f"The provider's own reasons: {units.listing(counted)}.", evidence="measured")
        if counted
        else Html()
    )
    if (diagnosis := study.diagnosis) is None:
        return reported + missing(
            "This traffic has no prompt text, so its misses cannot be traced to a place in the prompt.",
            "Give the request bodies as they were sent. The report keeps none of their text.",
            "prefixlab report --workload request-bodies.jsonl",
        )
    lead = f"{number(len(diagnosis.misses))} of {plural(diagnosis.requests, 'request')} missed avoidably."
    found = say(lead=lead, evidence="modelled")
    if len(diagnosis.misses):
        fixes = diagnosis.fixes
        fixes["lost_usd_per_month"] = fixes["lost_usd"] * study.decision.scaling.factor
        columns: Columns = {
            "cause": "Cause",
            "path": "Where",
            "fix": "Fix",
            "requests": "Requests",
            "lost_usd_per_month": ("Lost a month", usd),
        }
        found += table(fixes, columns, "fixes", "Causes, the most expensive first.", "modelled")
    return reported + found + notes(diagnosis.notes)


def _evidence(study: Study) -> Evidence:
    return "assumed" if study.workload.tree_origin == TreeOrigin.GENERATED else "measured"
