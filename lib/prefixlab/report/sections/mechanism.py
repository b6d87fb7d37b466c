"""What a cache hit saves on one measured model."""

import numpy as np
import pandas as pd

from prefixlab.base.units import ms, number, percent, plural, times, when
from prefixlab.measure import summary
from prefixlab.records.measurement import Measurement
from prefixlab.report.blocks import Columns, Html, figure, missing, notes, say, table
from prefixlab.report.figures import timing
from prefixlab.report.study import Study


def described(measurement: Measurement) -> str:
    """Such as: llama-3.1-8b (bfloat16, random weights) under vllm on 1 × NVIDIA H100, 2027-01-02."""
    model, device = measurement.model, measurement.device
    details = ", ".join(filter(None, [model.dtype, "random weights" if model.random_weights else None]))
    name = f"{model.name} ({details})" if details else model.name
    count = f"{device.gpus} × " if device.gpus else ""
    threads = f" with {plural(device.threads, 'thread')}" if device.threads and not device.gpus else ""
    return f"{name} under {measurement.engine.name} on {count}{device.name}{threads}, {measurement.date[:10]}"


def setting(study: Study) -> Html:
    measurement, served = study.measurement, study.serving_measurement
    return say(
        f"The times in this chapter are those of {described(measurement)}.",
        when(measurement.device.gpus == 0, "That is a CPU, so they show the mechanism and price nothing."),
        when(not measurement.complete, "The sweep was interrupted, so some points have few samples or none."),
        when(served is not measurement, f"Costs rest on {described(served)}."),
        evidence=study.measurement.evidence,
    )


def first_token(study: Study) -> Html:
    data = study.first_token_times
    near = _nearest(data.dropna(subset="speedup"), study)
    suffix = f"{number(near['suffix_tokens'])}-token suffix"
    columns: Columns = {
        "prefix_tokens": "Prefix tokens",
        "cold_p50_ms": "Cold p50",
        "cold_p95_ms": "Cold p95",
        "warm_p50_ms": "Warm p50",
        "warm_p95_ms": "Warm p95",
        "speedup": "Gain",
        "cold_samples": ("Cold samples", lambda count: number(count) if count else "interpolated"),
        "warm_samples": "Warm samples",
    }
    has_spread = (data["warm_samples"] > 1).any()
    if not has_spread:  # the 95th percentile of one number is that number
        columns = {key: column for key, column in columns.items() if "p95" not in key}
    caption = f"Median time to the first token, with a {suffix}. Both axes are logarithmic."
    if has_spread:
        caption += " The bands reach p95."
    if data["warm_floor_ms"].notna().any():
        caption += " A floor is the least time that the device's measured bandwidth and arithmetic allow."
    return (
        say(
            f"This traffic's median prompt has {number(study.workload.requests['input_tokens'].median())}",
            f"tokens, and the nearest measured prefix {number(near['prefix_tokens'])}. With that prefix",
            f"and a {suffix}, the first token takes",
            f"{ms(near['cold_p50_ms'])} cold and {ms(near['warm_p50_ms'])} warm.",
            _memory(near),
            lead=f"A hit brings the first token {times(near['speedup'])} sooner.",
            evidence=study.measurement.evidence,
        )
        + figure(
            timing.cold_against_warm(data), data, "cold-against-warm", caption, study.measurement.evidence
        )
        + table(data, columns, "cold-against-warm", "The same times.", study.measurement.evidence)
    )


def where_time_goes(study: Study) -> Html:
    output = max(1, round(study.replayed.requests["output_tokens"].mean()))
    split = summary.time_split(study.measurement, output).dropna(subset="cold_ms")
    if split.empty:
        return _NO_DECODE
    near = _nearest(split, study)
    caption = f"One request alone, with {plural(output, 'token')} of output at the measured time per token."
    return say(
        f"With {plural(output, 'token')} of output, the mean of this traffic, the prefix takes",
        f"{ms(near['prefix_ms'])}, the suffix {ms(near['suffix_ms'])} and decoding",
        f"{ms(near['decode_ms'])}, at {ms(near['decode_ms_per_token'])} a token.",
        lead=f"Over a whole request, that hit saves {percent(near['saved_share'])} of the time.",
        evidence="modelled",
    ) + figure(timing.time_split(split), split, "time-split", caption, "modelled")


def long_outputs(study: Study) -> Html:
    gains = summary.gain_by_output(study.measurement, [2**power for power in range(14)]).dropna()
    if gains.empty:
        return _NO_DECODE
    prefixes = gains["prefix_tokens"].unique()
    gains = gains[gains["prefix_tokens"].isin(prefixes[[0, len(prefixes) // 2, -1]])]
    small = 0.1
    limits = summary.output_that_erases_gain(study.measurement, small).dropna()
    first, last = limits.iloc[0], limits.iloc[-1]
    caption = "The share of a request's total time that a hit saves, at the measured time per token."
    return say(
        f"For the {number(first['prefix_tokens'])}-token prefix, it does so at",
        f"{plural(first['output_tokens'], 'token')}. A provider's discount on the input does not shrink",
        "like this, but it becomes a smaller share of the bill.",
        lead=f"On the {number(last['prefix_tokens'])}-token prefix, the saving falls to {percent(small)} at "
        f"{plural(last['output_tokens'], 'token')} of output.",
        evidence="modelled",
    ) + figure(timing.gain_by_output(gains), gains, "gain-by-output", caption, "modelled")


def fidelity(study: Study) -> Html:
    found = study.measurement.fidelity
    if not found:
        return missing(
            "Not checked: this Measurement has no logits.",
            "To compare cached logits with those of the unmodified model, measure with prefixlab's engine.",
            "prefixlab measure --out measurement.json",
        )
    return say(
        f"Cached logits differ from the unmodified model's by {found.rms_logit_error:.2g} (RMS).",
        f"That model differs from itself by {found.rounding_rms_error:.2g} when its sums run in another",
        f"order, and by {found.wrong_prefix_rms_error:.2g} when it is given the wrong prefix.",
        f"The top token agrees at {percent(found.top_token_agreement)} of",
        f"{plural(found.positions, 'position')}.",
        lead="Only by rounding." if found.verdict == "rounding" else "Yes. Do not trust these times.",
        evidence=study.measurement.evidence,
    )


def caveats(study: Study) -> Html:
    return notes(study.measurement.notes)


def _nearest(by_prefix: pd.DataFrame, study: Study) -> pd.Series:
    """The row whose prefix is nearest to this traffic's median prompt."""
    median = max(1, study.workload.requests["input_tokens"].median())
    return by_prefix.iloc[int(np.abs(np.log(by_prefix["prefix_tokens"].astype(float) / median)).argmin())]


def _memory(row: pd.Series) -> str:
    if pd.isna(row["kv_bytes"]):
        return ""
    size, unit = (1e9, "GB") if row["kv_bytes"] >= 1e9 else (1e6, "MB")
    return f"Keeping that prefix takes {number(row['kv_bytes'] / size)} {unit} of memory."


_NO_DECODE = missing(
    "This Measurement has no decode times.", "Let a sweep run to its end.", "prefixlab measure --out m.json"
)
