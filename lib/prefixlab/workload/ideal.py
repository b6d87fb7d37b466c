"""An ideal prefix cache: the most that a lifetime and a capacity allow, with no provider's rules.

It starts empty. A request hits up to its first miss, then stores its prompt, which the next request can
read at once. A lifetime is inclusive and renewed by use. Eviction is LRU, from a prompt's end.

Nothing is simulated. Each run of shared tokens has an age and a depth in the LRU stack, and it hits if
the lifetime covers the one and the capacity the other. So one pass answers for every setting.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefixlab.base.errors import InputError
from prefixlab.base.units import duration
from prefixlab.records.prefix_tree import IntArray, TreeOrigin
from prefixlab.records.workload import Workload
from prefixlab.workload.inferred import logged_lifetimes_s, with_prefix_tree
from prefixlab.workload.paths import Reuse, find_reuse, prompt_paths


@dataclass(frozen=True)
class IdealSummary:
    requests: int
    input_tokens: int
    cached_tokens: int
    notes: list[str]


def summarize_ideal(
    workload: Workload, *, ttl_s: float | None = None, capacity_tokens: int | None = None
) -> IdealSummary:
    """The totals of `replay_ideal`, with what their reader must be told."""
    workload = with_prefix_tree(workload)
    cached = replay_ideal(workload, ttl_s=ttl_s, capacity_tokens=capacity_tokens)
    notes = [*workload.notes, *short_trace_notes(workload, ttl_s)]
    if uncounted := cached.isna().sum():
        notes.append(f"{uncounted:,} requests have no input count, and are left out of the tokens.")
    input_tokens = int(workload.requests["input_tokens"].sum())
    return IdealSummary(workload.request_count, input_tokens, int(cached.sum()), notes)


def replay_ideal(
    workload: Workload, *, ttl_s: float | None = None, capacity_tokens: int | None = None
) -> "pd.Series[int]":
    """Each request's cached tokens, in a cache with this lifetime and capacity and no provider's rules.

    Without a capacity, a usage log keeps the reads that only traffic outside the log can explain.

    >>> pl.replay_ideal(pl.generate_workload("fixed"), ttl_s=300).head(3).tolist()
    [0, 20000, 20000]
    """
    if not (ttl_s is None or ttl_s >= 0) or not (capacity_tokens is None or capacity_tokens >= 0):
        raise InputError("The TTL and the capacity must be zero or more.")
    workload = with_prefix_tree(workload)
    reuse = find_reuse(prompt_paths(workload))
    alive = np.full(len(reuse.end), True) if ttl_s is None else _known_ages_s(workload, reuse) <= ttl_s
    cached = reuse.longest(reuse.end, alive)
    if capacity_tokens is None:
        cached = np.maximum(cached, warm_start_tokens(workload, reuse))
    else:
        cached = np.minimum(cached, resident_tokens(workload, reuse, capacity_tokens))
    known = workload.requests["input_tokens"].notna()
    return pd.Series(cached, dtype="Int64", name="cached_tokens").where(known)


def ttl_curve(workload: Workload) -> pd.DataFrame:
    """Cached tokens for every TTL: each row holds from its `ttl_s` until the next row's."""
    workload = with_prefix_tree(workload)
    reuse = find_reuse(prompt_paths(workload))
    warm = warm_start_tokens(workload, reuse)
    gained = np.maximum(reuse.end - np.maximum(reuse.start, warm[reuse.request]), 0)
    ttls_s, cached = _running_total(
        np.append(_known_ages_s(workload, reuse), 0), np.append(gained, warm.sum())
    )
    return _curve(workload, "ttl_s", ttls_s, cached)


def capacity_curve(workload: Workload) -> pd.DataFrame:
    """Cached tokens for every capacity. Between two rows the curve is a straight line."""
    workload = with_prefix_tree(workload)
    reuse = find_reuse(prompt_paths(workload))
    depths = _stack_depths(reuse)
    # A run gains one token for each token of capacity, from its depth until all of it fits.
    corners = np.concatenate([[0], depths, depths + reuse.end - reuse.start])
    capacities, slopes = _running_total(corners, np.repeat([0, 1, -1], [1, len(depths), len(depths)]))
    cached = np.append(0, np.cumsum(slopes[:-1] * np.diff(capacities)))
    return _curve(workload, "capacity_tokens", capacities, cached)


def is_too_short(span_s: float, ttl_s: float | None) -> bool:
    """Whether a trace ends before entries have had time to expire and be missed."""
    return ttl_s is not None and span_s < 2 * ttl_s < math.inf


def short_trace_notes(workload: Workload, ttl_s: float | None) -> list[str]:
    if not is_too_short(workload.span_s, ttl_s):
        return []
    return [
        f"The trace spans {duration(workload.span_s)}, too short to judge a TTL of {duration(ttl_s)}: "
        "it shows the first writes, but few of the later reads and expiries."
    ]


def warm_start_tokens(workload: Workload, reuse: Reuse) -> IntArray:
    """[requests]: reads in a usage log that only traffic outside the log can explain; 0 for the others."""
    if workload.tree_origin != TreeOrigin.INFERRED:
        return np.zeros(len(workload), dtype=np.int64)
    expired = ages_s(workload, reuse) > logged_lifetimes_s(workload)[reuse.request]
    reported = workload.requests["cache_read_tokens"].to_numpy(dtype=np.int64, na_value=0)
    return np.where(reported > reuse.longest(reuse.end, ~expired), reported, 0)


def resident_tokens(workload: Workload, reuse: Reuse, capacity_tokens: int) -> IntArray:
    """[requests]: how much of each prompt an LRU cache of this size holds when the request arrives."""
    assert workload.tree is not None
    whole_blocks = capacity_tokens - capacity_tokens % workload.tree.block_tokens
    room = min(whole_blocks, int(reuse.stored_tokens.sum())) - _stack_depths(reuse)
    return reuse.longest(np.minimum(reuse.end, reuse.start + room), room > 0)


def ages_s(workload: Workload, reuse: Reuse) -> NDArray[np.float64]:
    """[runs]: the time since the last use, in whole milliseconds, so that a gap equal to a TTL is equal."""
    times_ms = np.round(workload.requests["time_s"].to_numpy() * 1000)
    return (times_ms[reuse.request] - times_ms[reuse.previous]) / 1000


def _known_ages_s(workload: Workload, reuse: Reuse) -> NDArray[np.float64]:
    if untimed := workload.requests["time_s"].isna().sum():
        raise InputError(
            f"{untimed:,} of the {len(workload):,} requests in {workload.name} have no time, so a TTL cannot "
            "be applied. Add their times, or leave the TTL out."
        )
    return ages_s(workload, reuse)


def _stack_depths(reuse: Reuse) -> IntArray:
    """[runs]: the LRU stack distance of each run: the tokens that were used more recently than its first.

    Picture the cache as a stack with the newest request on top (Mattson et al., 1970). A request takes the
    tokens that it shares out of the older ones. With a letter for a token:

        after 0 = Sa    after 1 = Sbb    then 2 = Sa finds
        0: S a          1: S b b         S at depth 0, in request 1
                        0: a             a at depth 3, in request 0

    So a run's depth is all that the requests after its previous one stored, less what has since been taken
    from them. A Fenwick tree keeps those sums, so that the whole takes O(runs × log requests).
    """
    requests = len(reuse.stored_tokens)
    taken = [0] * (requests + 1)  # by the request that it was taken from, turned round to sum suffixes
    # Deepest run first: what a request takes from older ones then never counts against its other runs.
    order = np.lexsort((reuse.previous, reuse.request))
    lengths = (reuse.end - reuse.start)[order].tolist()
    taken_from_later = []
    for previous, tokens in zip(reuse.previous[order].tolist(), lengths, strict=True):
        total, index = 0, previous + 1
        while index < requests:
            total += taken[index]
            index += index & -index
        taken_from_later.append(total)
        while previous:
            taken[previous] += tokens
            previous &= previous - 1
    stored = np.cumsum(reuse.stored_tokens)
    depths = stored[reuse.request - 1] - stored[reuse.previous]
    depths[order] -= np.array(taken_from_later, dtype=np.int64)
    return depths


def _running_total(positions: np.ndarray, amounts: IntArray) -> tuple[np.ndarray, IntArray]:
    """The distinct positions in order, and the sum of the amounts at or before each."""
    totals = pd.Series(amounts).groupby(positions).sum().cumsum()
    return totals.index.to_numpy(), totals.to_numpy()


def _curve(workload: Workload, name: str, settings: np.ndarray, cached: IntArray) -> pd.DataFrame:
    share = cached / (workload.requests["input_tokens"].sum() or np.nan)
    return pd.DataFrame({name: settings, "cached_tokens": cached, "read_share_of_input": share})
