"""Price every request on its own, since its size and its hour decide its rates."""

import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefixlab.base.spelling import write_name
from prefixlab.records.prices import ModelPrices, Prices, RatePeriod
from prefixlab.records.workload import write_columns

Floats = NDArray[np.float64]

COST_PARTS = ["uncached_input_usd", "cache_read_usd", "cache_write_usd", "storage_usd", "output_usd"]
DAY_S = 86_400


def price_names(requests: pd.DataFrame) -> "pd.Series[str]":
    """Each request's key in `Prices.models`: `provider:model`, or the model alone."""
    model = requests["model"].astype("string")
    if "provider" not in requests:
        return model
    return (requests["provider"].astype("string") + ":" + model).fillna(model)


def bill(
    requests: pd.DataFrame,
    prices: Prices,
    *,
    model: str | None = None,
    wall_clock: bool = False,
    at_logged_dates: bool = False,
) -> pd.DataFrame:
    """USD for each request: `COST_PARTS`, their sum `cost_usd`, and `no_cache_usd`. NaN is unknown.

    `requests` has a Workload's columns, and `storage_token_hours` where storage is rented. Each pays as
    `model`, or else as its own. Rates are those of `prices.as_of`, or with `at_logged_dates` those of the
    request's day. Peak hours need `wall_clock`; without it they count by their share of the week.
    """

    def counts(column: str) -> Floats:
        if column not in requests:
            return np.full(len(requests), np.nan)
        return requests[column].to_numpy(dtype=np.float64, na_value=np.nan)

    prompt, read, written = counts("input_tokens"), counts("cache_read_tokens"), counts("cache_write_tokens")
    unix_s = counts("time_s") if wall_clock else np.full(len(requests), np.nan)
    # A service tier or region was bought for the logged model, and says nothing about another.
    logged = (requests if model is None else requests[[]]).reindex(columns=["service_tier", "inference_geo"])
    long_writes = {
        write_name(ttl_s): np.nan_to_num(counts(column)) for ttl_s, column in write_columns(requests).items()
    }
    names = [
        "input",
        "output",
        "cache_read",
        "cache_write",
        "storage_per_hour",
        "per_request_usd",
        *long_writes,
    ]
    table = np.full((len(names), len(requests)), np.nan)
    for priced, rows in _rows_by_model(requests, prices, model):
        table[:, rows] = _rates(priced, names, prompt[rows], unix_s[rows], at_logged_dates, logged.iloc[rows])
    rate = dict(zip(names, table, strict=True))

    def usd(tokens: Floats, rate_name: str) -> Floats:
        """No tokens cost nothing, even at a rate that is not sold; but an unknown model stays unknown."""
        return np.where(tokens == 0, 0 * rate["input"], tokens * rate[rate_name] / 1e6)

    # A missing count does not matter where those tokens cost the same as any other input.
    read = np.where(np.isnan(read) & (rate["cache_read"] == rate["input"]), 0, read)
    written = np.where(np.isnan(written) & (rate["cache_write"] == rate["input"]), 0, written)
    writes = {"cache_write": written - sum(long_writes.values()), **long_writes}
    costs = {
        "uncached_input_usd": usd(prompt - read - written, "input") + rate["per_request_usd"],
        "cache_read_usd": usd(read, "cache_read"),
        "cache_write_usd": np.sum([usd(tokens, name) for name, tokens in writes.items()], axis=0),
        "storage_usd": usd(np.nan_to_num(counts("storage_token_hours")), "storage_per_hour"),
        "output_usd": usd(counts("output_tokens"), "output"),
    }
    costs["cost_usd"] = np.sum(list(costs.values()), axis=0)
    costs["no_cache_usd"] = usd(prompt, "input") + rate["per_request_usd"] + costs["output_usd"]
    return pd.DataFrame(costs, index=requests.index)


def _rows_by_model(
    requests: pd.DataFrame, prices: Prices, model: str | None
) -> list[tuple[ModelPrices, NDArray[np.intp]]]:
    if model is not None:
        return [(prices[model], np.arange(len(requests)))]
    names = price_names(requests)
    groups = names.groupby(names).indices
    return [
        (prices[str(name)], np.asarray(rows)) for name, rows in groups.items() if name not in prices.unknown
    ]


def _rates(
    model: ModelPrices,
    names: list[str],
    prompt_tokens: Floats,
    unix_s: Floats,
    at_logged_dates: bool,
    logged: pd.DataFrame,
) -> Floats:
    """[names, requests]. `logged` holds each request's `service_tier` and `inference_geo`."""
    dated_s = unix_s if at_logged_dates else np.full(len(unix_s), np.nan)
    off_peak = rates = _tier_rates(model.periods[0], names, prompt_tokens)
    for period in model.periods[1:]:
        start = datetime.datetime.combine(
            period.from_date or datetime.date.min, datetime.time(), datetime.UTC
        )
        applies = ~(dated_s < start.timestamp())  # an undated request pays the latest rates
        if period.service_tier is not None:
            applies &= logged["service_tier"].isin([period.service_tier]).to_numpy()
        if not applies.any():
            continue
        listed = _tier_rates(period, names, prompt_tokens)
        if period.utc_hours is None:
            off_peak = np.where(applies, listed, off_peak)
            rates = np.where(applies, listed, rates)
        else:
            rates = rates + applies * _peak_weight(period, unix_s) * (listed - off_peak)

    for region, factor in model.region_factors.items():
        rates[:, logged["inference_geo"].isin([region]).to_numpy()] *= factor
    sold = [period.service_tier for period in model.periods if period.service_tier]
    rates[:, (logged["service_tier"].notna() & ~logged["service_tier"].isin(sold)).to_numpy()] = np.nan
    return rates


def _tier_rates(period: RatePeriod, names: list[str], prompt_tokens: Floats) -> Floats:
    table = np.array([list(map(tier.by_name().get, names)) for tier in period.tiers], dtype=np.float64).T
    thresholds = [tier.above_input_tokens for tier in period.tiers[1:]]
    return table[:, np.searchsorted(thresholds, prompt_tokens, side="left")]


def _peak_weight(period: RatePeriod, unix_s: Floats) -> Floats:
    """1 inside the peak hours and 0 outside; their share of the week where the time is unknown."""
    assert period.utc_hours is not None
    start, end = period.utc_hours
    length = (end - start) % 24
    inside = (unix_s / 3600 - start) % 24 < length
    share = length / 24
    if period.weekdays_only:
        inside &= (unix_s // DAY_S + 3) % 7 < 5  # 1 January 1970 was a Thursday
        share *= 5 / 7
    return np.where(np.isnan(unix_s), share, inside)
