"""The seven trials and the isolation audit: tests of a real cache that were run beforehand."""

import pandas as pd

from prefixlab.base.units import number, percent, plural, when
from prefixlab.measure.trial_results import Trial
from prefixlab.report.blocks import (
    Columns,
    Html,
    bullets,
    download,
    figure,
    missing,
    notes,
    say,
    table,
    to_csv,
)
from prefixlab.report.figures.timing import distributions
from prefixlab.report.study import Study

TOLERANCE = 0.1  # between the expected and the observed share of hits
_UNFINISHED = "The run was interrupted, so some of its requests are missing."


def reuse(study: Study) -> Html:
    if (run := study.trials) is None:
        return missing(
            "No trials were supplied, so the hit rates in this report have not been tested on a server.",
            "Run them on prefixlab's engine, or with --endpoint on the server that you would use.",
            "prefixlab trials --out trials.json\nprefixlab report RUN/params.yaml --set trials=trials.json",
        )
    cases = _with_case(run.summary(by_class=False))
    gaps = (cases["observed_hit_share"] - cases["expected_hit_share"]).abs()
    surprises, agrees = list(cases["case"][gaps > TOLERANCE]), run.rows["agrees"].dropna()
    remarks = {
        f"Off by more than {percent(TOLERANCE)}": surprises,
        "Neither counts nor times showed whether these hit": list(cases["case"][gaps.isna()]),
        "Not run": [trial for trial in Trial if trial not in set(cases["trial"])],
    }
    columns: Columns = {
        "case": "Trial",
        "requests": "Requests",
        "expected_hit_share": "Hits expected",
        "observed_hit_share": "Hits observed",
        "read_share": "Input read",
        "ttft_p50_ms": "First token p50",
        "ttft_p95_ms": "First token p95",
    }
    summary = say(
        f"The target was {run.model} on {run.target}, on {run.date[:10]}:",
        f"{plural(len(run.rows), 'request')}, of which {number(cases['failures'].sum())} failed.",
        when(len(agrees), f"A repeated prompt got its cold answer {agrees.sum()} times in {len(agrees)}."),
        when(not run.complete, _UNFINISHED),
        lead=f"Hits were as expected in {gaps.count() - len(surprises)} of {plural(gaps.count(), 'case')}.",
        evidence="measured",
    )
    return (
        summary
        + bullets(f"{remark}: {'; '.join(names)}." for remark, names in remarks.items() if names)
        + table(cases, columns, "trials", "Expected beside observed.", "measured")
        + notes(run.notes)
    )


def by_class(study: Study) -> Html:
    """The first four trials, which every task goes through."""
    if (run := study.trials) is None:
        return Html()
    basic, classes = list(Trial)[:4], run.summary()
    samples = run.rows.loc[run.rows["trial"].isin(basic), ["trial", "task_class", "ttft_ms"]].dropna()
    if samples.empty:
        return Html()
    columns = {
        "trial": "Trial",
        "task_class": "Class",
        "observed_hit_share": "Hits",
        "ttft_p50_ms": "First token p50",
        "ttft_p95_ms": "First token p95",
        "e2e_p50_ms": "Total p50",
        "e2e_p95_ms": "Total p95",
        "success_share": "Tasks right",
    } | ({"cost_usd": "Cost"} if classes["cost_usd"].any() else {})
    drawing = distributions(samples, "trial", "ttft_ms", "Time to first token", hue="task_class")
    every_trial = download(
        "tables/all-trials-by-class.csv", to_csv(classes), "All trials by task class (CSV)", lead_in=""
    )
    return (
        figure(drawing, samples, "trial-times", "Each request's time to its first token.", "measured")
        + table(
            classes[classes["trial"].isin(basic)], columns, "trials-by-class", "By task class.", "measured"
        )
        + every_trial
    )


def isolation(study: Study) -> Html:
    if (audit := study.audit) is None:
        return missing(
            "No audit was supplied, so nothing in this run shows that tenants are isolated.",
            "Run it on prefixlab's engine, or with --endpoint and two of your own keys on your deployment.",
            "prefixlab audit --out audit.json\nprefixlab report RUN/params.yaml --set audit=audit.json",
        )
    columns: Columns = {
        "group": "Prefix first sent by",
        "samples": "Samples",
        "p50_ms": "Median",
        "miss_p50_ms": "Median of a miss",
        "ks_distance": "Effect size",
        "p_value": "p-value",
        "read_share": "Input read",
    }
    finding, *reasons = audit.sentences()
    samples = audit.samples[["group", "time_ms"]].dropna().sort_values("group", kind="stable")
    spread = Html()
    if len(samples):
        drawing = distributions(samples, "group", "time_ms", "Time to first token")
        spread = figure(drawing, samples, "audit-times", "Every timed request of the audit.", "measured")
    caption = "One-sided Kolmogorov-Smirnov tests against the misses. An effect size of 1 means no overlap."
    return (
        say(
            *reasons,
            f"The target was {audit.model} on {audit.target}, on {audit.date[:10]}.",
            when(not audit.complete, _UNFINISHED),
            lead=finding,
            evidence="measured",
        )
        + spread
        + table(audit.tests(), columns, "audit", caption, "measured")
        + say(audit.eviction_conclusion, lead="Eviction.", evidence="measured")
        + notes(audit.notes)
    )


def _with_case(summary: pd.DataFrame) -> pd.DataFrame:
    names = summary["trial"] + ": " + summary["variant"].fillna("")
    return summary.assign(case=names.str.removesuffix(": "))
