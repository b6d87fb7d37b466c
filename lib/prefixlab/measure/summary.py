"""Tables that answer questions about a Measurement. They read samples and never measure."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.measure.floor import floor_ms
from prefixlab.records.measurement import Measurement

STEP_SHAPE = ["requests", "context_tokens", "shared_tokens", "prefixes", "cached_tokens", "new_tokens"]


def percentiles(samples: pd.DataFrame, by: list[str], column: str) -> pd.DataFrame:
    """The columns `by`, then p50_ms, p95_ms and the number of samples behind them."""
    times = samples.dropna(subset=column).groupby(by)[column]
    columns = {"p50_ms": times.median(), "p95_ms": times.quantile(0.95), "samples": times.count()}
    return pd.DataFrame(columns).reset_index()


def first_token_times(measurement: Measurement) -> pd.DataFrame:
    """Time to first token by prefix, suffix and state (cold or warm), beside the hardware floor."""
    table = percentiles(_lone_requests(measurement), ["prefix_tokens", "suffix_tokens", "state"], "ttft_ms")
    cached = table["prefix_tokens"].where(table["state"] == "warm", 0)
    new = table["prefix_tokens"] + table["suffix_tokens"] - cached
    table["floor_ms"] = [floor_ms(measurement, *tokens) for tokens in zip(cached, new, strict=True)]
    return table


def cold_against_warm(measurement: Measurement, suffix_tokens: int | None = None) -> pd.DataFrame:
    """One row for each prefix length, at the measured suffix nearest to `suffix_tokens`.

    The default is the suffix measured most often. Where no cold request had exactly that length,
    `cold_samples` is 0 and the median is interpolated between those that had others.
    """
    times = first_token_times(measurement)
    cold, warm = times[times["state"] == "cold"], times[times["state"] == "warm"]
    if cold.empty or warm.empty:
        raise InputError("This Measurement lacks cold or warm requests. See its notes, and measure again.")
    counts = times[times["prefix_tokens"] > 0].groupby("suffix_tokens")["samples"].sum()
    wanted = suffix_tokens or counts.index[int(counts.argmax())]
    suffix = min(warm["suffix_tokens"], key=lambda measured: abs(measured - wanted))

    def columns_of(state: pd.DataFrame, prefix: str) -> pd.DataFrame:
        return state.drop(columns="state").set_index(["prefix_tokens", "suffix_tokens"]).add_prefix(prefix)

    warm = warm[warm["suffix_tokens"] == suffix]
    table = columns_of(warm, "warm_").join(columns_of(cold, "cold_")).reset_index()
    lengths = table["prefix_tokens"] + suffix
    cold_by_length = cold.groupby(cold["prefix_tokens"] + cold["suffix_tokens"])["p50_ms"].median()
    between = np.interp(lengths, cold_by_length.index, cold_by_length, left=np.nan, right=np.nan)
    table["cold_p50_ms"] = table["cold_p50_ms"].fillna(pd.Series(between))
    table["cold_samples"] = table["cold_samples"].fillna(0).astype(int)
    table["cold_floor_ms"] = [floor_ms(measurement, new_tokens=length) for length in lengths]
    table["speedup"] = table["cold_p50_ms"] / table["warm_p50_ms"]
    table["kv_bytes"] = table["prefix_tokens"] * (measurement.model.kv_bytes_per_token or np.nan)
    return table


def step_times(measurement: Measurement) -> pd.DataFrame:
    """Decode and mixed steps by batch size, context and sharing, beside the hardware floor."""
    steps = measurement.samples[measurement.samples["kind"] != "request"]
    steps = steps.fillna(dict.fromkeys(STEP_SHAPE, 0)).astype(dict.fromkeys(STEP_SHAPE, int))
    table = percentiles(steps, ["kind", *STEP_SHAPE], "step_ms")
    table["floor_ms"] = [floor_ms(measurement, **table.loc[row, STEP_SHAPE].to_dict()) for row in table.index]
    table["tokens_per_s"] = 1000 * table["requests"] / table["p50_ms"]
    return table


def time_split(
    measurement: Measurement, output_tokens: int = 128, suffix_tokens: int | None = None
) -> pd.DataFrame:
    """Where a lone request's time goes, for each prefix length. A hit saves `prefix_ms` and nothing else."""
    times = cold_against_warm(measurement, suffix_tokens)
    table = times[["prefix_tokens", "suffix_tokens"]].assign(
        output_tokens=output_tokens,
        prefix_ms=(times["cold_p50_ms"] - times["warm_p50_ms"]).clip(lower=0),
        suffix_ms=times["warm_p50_ms"],
        decode_ms_per_token=_decode_ms_per_token(measurement, times["prefix_tokens"]),
    )
    # The prefill yields the first token.
    table["decode_ms"] = table["decode_ms_per_token"] * (output_tokens - 1)
    table["warm_ms"] = table["suffix_ms"] + table["decode_ms"]
    table["cold_ms"] = table["prefix_ms"] + table["warm_ms"]
    table["speedup"] = table["cold_ms"] / table["warm_ms"]
    table["saved_share"] = table["prefix_ms"] / table["cold_ms"]
    return table


def gain_by_output(
    measurement: Measurement, output_tokens: Iterable[int] = (1, 4, 16, 64, 256, 1024, 4096)
) -> pd.DataFrame:
    """`time_split` for each output length, at the measured time per token."""
    return pd.concat([time_split(measurement, length) for length in output_tokens], ignore_index=True)


def output_that_erases_gain(measurement: Measurement, saved_share: float = 0.1) -> pd.DataFrame:
    """For each prefix, the output length from which a hit saves at most `saved_share` of the total time."""
    if not 0 < saved_share < 1:
        raise InputError(f"saved_share must lie between 0 and 1, not {saved_share}.")
    split = time_split(measurement, output_tokens=1)
    decode_ms = (split["prefix_ms"] / saved_share - split["cold_ms"]).clip(lower=0)
    lengths = 1 + np.ceil(decode_ms / split["decode_ms_per_token"])
    return split[["prefix_tokens"]].assign(output_tokens=lengths).astype({"output_tokens": "Int64"})


def _lone_requests(measurement: Measurement) -> pd.DataFrame:
    requests = measurement.samples[measurement.samples["kind"] == "request"]
    prefix = requests["prefix_tokens"].fillna(requests["cached_tokens"])
    suffix = requests["suffix_tokens"].fillna(requests["cached_tokens"] + requests["new_tokens"] - prefix)
    return requests.assign(
        prefix_tokens=prefix.astype(int),
        suffix_tokens=suffix.astype(int),
        state=np.where(requests["cached_tokens"].astype(int) > 0, "warm", "cold"),
    )


def _decode_ms_per_token(measurement: Measurement, context_tokens: pd.Series) -> np.ndarray:
    """A lone request's median time per token, interpolated between the measured contexts."""
    samples = measurement.samples.dropna(subset="step_ms")
    lone = samples[(samples["kind"] != "mixed") & (samples["requests"].fillna(1) == 1)]
    if lone.empty:
        return np.full(len(context_tokens), np.nan)
    context = lone["prefix_tokens"].fillna(lone["context_tokens"]).astype(int)
    medians = lone.groupby(context)["step_ms"].median()
    return np.interp(context_tokens, medians.index, medians)
