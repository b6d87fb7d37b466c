"""How many GPUs the traffic needs, and how far that estimate can be trusted."""

import pandas as pd

from prefixlab.base.units import compact, duration, number, or_dash, percent, plural, usd, when
from prefixlab.report.blocks import Columns, Html, missing, notes, say, table
from prefixlab.report.sections.mechanism import described
from prefixlab.report.study import Study

LATENCIES = {
    "ttft_p50_ms": "First token p50",
    "ttft_p95_ms": "First token p95",
    "e2e_p50_ms": "Total p50",
    "e2e_p95_ms": "Total p95",
}
NOTHING_FITS = missing(
    "No request fits on the measured server, so own GPUs are not an option.",
    "Measure a server whose model has a longer context.",
    "prefixlab measure --endpoint URL --out server.json\nprefixlab report --measurement server.json",
)


def basis(study: Study) -> Html:
    served, price, assumed = study.serving_measurement, study.decision.gpu_price, study.assumptions
    on_cpu = study.params.measurement is None or study.measurement.device.gpus == 0
    return say(
        "The CPU times of the mechanism chapter play no part in it." if on_cpu else "",
        "For another model or GPU, measure its server with prefixlab measure --endpoint.",
        lead=f"Self-hosting is priced on {described(served)}.",
        evidence=served.evidence,
    ) + say(
        f"One {price.name} costs {usd(price.usd_per_hour)} an hour",
        f"({', '.join(map(str, filter(None, [price.source, price.date])))}),",
        f"and is paid for {number(assumed.paid_hours)} hours a month, busy or idle.",
        evidence="quoted" if price.date else "assumed",
    )


def sizing(study: Study) -> Html:
    decision, assumed = study.decision, study.assumptions
    if decision.sizing.empty:
        return NOTHING_FITS
    data = decision.sizing.assign(cache=decision.sizing["caching"].map({True: "on", False: "off"}))
    cached, uncached = (
        "no number of GPUs" if pd.isna(gpus) else plural(gpus, "GPU") for gpus in data["gpus"]
    )
    lead = f"With the prefix cache, {cached} can meet the targets. Without it, {uncached} can."
    if not decision.evidence.latency_verdict:
        lead = f"No verdict on latency. By extrapolation: {cached} with the cache, {uncached} without."
    shown: Columns = {
        "gpus": ("GPUs", lambda gpus: "none suffice" if pd.isna(gpus) else number(gpus)),
        **(LATENCIES if decision.evidence.latency_verdict else {}),
        "hit_rate": ("Input read", percent),
        "busy_share": "Time busy",
    }
    columns: Columns = {"cache": "Cache", **shown, "users_per_gpu": ("Users a GPU", or_dash(number))}
    result = say(
        f"The targets are {duration(assumed.ttft_p95_s)} to the first token and",
        f"{duration(assumed.e2e_p95_s)} for the whole reply, at p95. Over all paid hours, the traffic uses",
        f"{percent(decision.utilisation)} of what the GPUs with the cache could serve.",
        lead=lead,
        evidence="modelled",
    )
    caption = "In working hours, at the planned number of users."
    if data["users_per_gpu"].iloc[1] > data["users_per_gpu"].iloc[0]:
        caption += " The larger fleet serves more users a GPU, since it absorbs bursts better."
    result += table(data, columns, "sizing", caption, "modelled")
    if len(decision.routing):
        caption = "The same GPUs behind a router that follows prefixes, and behind one that takes turns."
        columns = {"routing": "Router", **shown}
        result += table(decision.routing, columns, "routing", caption, "modelled")
    return result


def trust(study: Study) -> Html:
    evidence, context = study.decision.evidence, study.serving_measurement.model.max_context_tokens
    checks, errors = evidence.load_checks, evidence.load_checks["error"].abs()
    lead, by_load = "The model's queueing is unchecked on this server.", Html()
    if len(checks):
        wide = checks.pivot_table(index="load", columns="metric", values="error", sort=False).reset_index()
        errors_by_metric = {name.removesuffix("_ms"): (title, _signed) for name, title in LATENCIES.items()}
        caption = "Predicted against measured latency. A minus means that the prediction was too fast."
        by_load = table(wide, {"load": "Load", **errors_by_metric}, "load-checks", caption, "measured")
        lead = (
            f"On {plural(len(wide), 'measured load')} that it was not fitted to, the model is off by "
            f"{percent(errors.median())} at the median and {percent(errors.max())} at worst."
        )
    fit = say(
        "On single steps, each left out of the fit in turn, it is off by",
        f"{percent(evidence.fit_error_median)} at the median and {percent(evidence.fit_error_max)} at worst.",
        "Before they are held against the targets, first-token times are raised by",
        f"{percent(evidence.ttft_bias - 1)} and total times by {percent(evidence.e2e_bias - 1)}.",
        lead=lead,
        evidence="measured",
    )
    reach = say(
        f"{percent(evidence.outside_range_share)} of the requests are longer, or run in a larger batch, than",
        f"any that was measured. {percent(evidence.too_long_share)} are too long for the model or its memory",
        when(context, f"(its context is {compact(context)} tokens)"),
        "and stay on an API bill.",
        evidence="modelled",
    )
    return fit + by_load + reach


def headroom(study: Study) -> Html:
    data = study.decision.headroom
    if data.empty:
        return missing(
            "This run has no Measurement of prefixlab's engine on a GPU, so it claims no headroom.",
            "Make one on the same card and model as the server.",
            f"prefixlab measure --model {study.serving_measurement.model.name} --out engine.json\n"
            "prefixlab report RUN/params.yaml --measurement engine.json",
        )
    columns: Columns = {
        "engine": "Engine",
        "model": "Model",
        "device": "Device",
        "served_share": "Requests that fit",
        "users_per_gpu": "Users a GPU",
    }
    caption = "Within the same latency targets. Compare the rows only if their model and device are the same."
    return table(data, columns, "headroom", caption, "modelled")


def _signed(error: float) -> str:
    return f"{error:+.1%}".replace("-", "−")


def caveats(study: Study) -> Html:
    return notes([] if study.serving_measurement is study.measurement else study.serving_measurement.notes)
