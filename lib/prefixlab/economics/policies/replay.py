"""The one replay that interprets every provider's contract. It counts tokens and knows no prices.

A provider's cache is a set of entries, each a whole prefix. A request reads the longest entry that is
alive, visible and within reach, and writes from there to the last entry that it stores itself.
"""

import math
from bisect import bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefixlab.base.errors import InputError, suggest
from prefixlab.contracts import Contract, Lifetime
from prefixlab.economics.policies.placement import PLACEMENTS, Placement, entry_offsets
from prefixlab.economics.policies.trace import Trace
from prefixlab.workload.ideal import resident_tokens
from prefixlab.workload.paths import IntArray, PromptPath

PING_AT = 0.9  # of the lifetime: a keep-warm request leaves a margin for delays
NOBODY = -1


@dataclass(frozen=True)
class Policy:
    """What the client chooses."""

    lifetime: Literal["short", "long"] | float = "short"  # of those on offer, or seconds
    placement: Placement | None = None  # None: as logged, or else the cheaper of the `shared` kinds
    keep_warm_pings: int = 0  # the most requests sent only to renew an idle entry
    prewarm: bool = False  # before a burst, write its prefix with a request of its own
    contract: str | None = None  # one of the model's, by name; None: its first
    capacity_tokens: int | None = None

    def __post_init__(self) -> None:
        is_valid = self.lifetime in ("short", "long") if isinstance(self.lifetime, str) else self.lifetime > 0
        if not is_valid:
            raise InputError(f"The lifetime {self.lifetime!r} must be 'short', 'long' or seconds above zero.")
        if self.placement is not None and self.placement not in PLACEMENTS:
            raise InputError(
                f"There is no placement {self.placement!r}. {suggest(self.placement, PLACEMENTS)}"
            )
        if self.keep_warm_pings < 0 or (self.capacity_tokens or 0) < 0:
            raise InputError("The keep-warm pings and the capacity must be zero or more.")

    def lifetime_under(self, contract: Contract) -> Lifetime:
        """A number of seconds that is not on offer is priced as the shortest lifetime that covers it."""
        if isinstance(self.lifetime, str):
            return contract.lifetimes[0 if self.lifetime == "short" else -1]
        covering = (offer for offer in contract.lifetimes if (offer.seconds or math.inf) >= self.lifetime)
        return next(covering, contract.lifetimes[-1]).model_copy(update={"seconds": self.lifetime})


@dataclass(frozen=True, eq=False)
class Replay:
    """Each array has a value for each request."""

    read_tokens: IntArray
    stored_tokens: IntArray  # read or written
    pings: IntArray  # keep-warm requests after it, each reading `stored_tokens`
    prewarmed: NDArray[np.bool_]  # its read needed a pre-warm request, which costs one such read more


@dataclass(slots=True)
class _Entry:
    tokens: int
    visible_s: float
    expires_s: float
    conversation: int  # its writer's
    kept_warm_by: int = NOBODY


class _Cache:
    def __init__(self) -> None:
        self.entries: dict[tuple[int, int], _Entry] = {}  # by chain and offset
        self.offsets: dict[int, list[int]] = {}  # by chain, in order

    def alive_on(self, path: PromptPath, limit: int, now: float) -> Iterator[_Entry]:
        """The entries on `path` of up to `limit` tokens, longest first. Expired ones are dropped as met."""
        for chain, _, end in reversed(path):
            if offsets := self.offsets.get(chain):
                for index in reversed(range(bisect_right(offsets, min(end, limit)))):
                    entry = self.entries[chain, offsets[index]]
                    if entry.expires_s >= now:
                        yield entry
                    else:
                        del self.entries[chain, offsets.pop(index)]

    def store(self, path: PromptPath, new: _Entry, now: float) -> _Entry:
        """Add `new`, or let it prolong the entry that is there."""
        for chain, _, end in path:
            if new.tokens <= end:
                old = self.entries.get((chain, new.tokens))
                if old is None:
                    insort(self.offsets.setdefault(chain, []), new.tokens)
                elif old.expires_s >= now:
                    old.visible_s = min(old.visible_s, new.visible_s)
                    old.expires_s = max(old.expires_s, new.expires_s)
                    return old
                self.entries[chain, new.tokens] = new
                break
        return new  # past the path's end it is paid for, but no other request can find it


def replay_contract(trace: Trace, contract: Contract, policy: Policy) -> Replay:
    """`policy.placement` must be chosen if, and only if, the contract has breakpoints."""
    lifetime = policy.lifetime_under(contract)
    ttl_s = math.inf if lifetime.seconds is None else lifetime.seconds
    renewal_s = ttl_s if lifetime.renewed_for_s is None else min(lifetime.renewed_for_s, ttl_s)
    keep_warm = _KeepWarm(len(trace.paths), policy.keep_warm_pings, renewal_s)
    # A client that places breakpoints after shared prefixes places them within reach.
    lookback = contract.lookback_positions if policy.placement in ("logged", "end") else None
    times_s, visible_s = _times_s(trace, contract)
    conversations = pd.factorize(trace.workload.requests["conversation"])[0].tolist()
    can_start_warm = (trace.warm_tokens >= contract.minimum_tokens) & (not contract.stored_objects)
    warm_tokens = (trace.warm_tokens * can_start_warm).tolist()

    cache = _Cache()
    reads, stored = [0] * len(times_s), [0] * len(times_s)
    prewarmed = np.full(len(times_s), False)
    for request, offsets in enumerate(entry_offsets(trace, contract, policy.placement, ttl_s)):
        if not offsets:
            continue
        path, now, conversation = trace.paths[request], times_s[request], conversations[request]
        read, held_until_s = 0, now + ttl_s
        for entry in cache.alive_on(path, offsets[-1], now):
            if lookback is not None and not _in_reach(trace, request, entry.tokens, offsets, lookback):
                continue
            # A conversation's next turn has waited for the answer, whatever the log's clock says.
            visible = entry.visible_s <= now or entry.conversation == conversation != NOBODY
            if policy.prewarm and not visible:
                visible, prewarmed[request], entry.visible_s = True, True, now
            if visible:
                entry.expires_s = max(entry.expires_s, now + renewal_s)
                read, held_until_s = entry.tokens, min(entry.expires_s, held_until_s)
                keep_warm.release(entry, now)
                break
        if warm_tokens[request] > read:
            read = min(warm_tokens[request], offsets[-1])

        for offset in offsets:
            # Entries inside the part that was read are free, but last no longer than that part.
            since_s, until_s = (now, held_until_s) if offset <= read else (visible_s[request], now + ttl_s)
            entry = cache.store(path, _Entry(offset, since_s, until_s + keep_warm.added_s, conversation), now)
        if policy.keep_warm_pings:
            keep_warm.take_over(entry, request, now, (conversation, path[0][0] if path else NOBODY))
        reads[request], stored[request] = read, offsets[-1]

    read_tokens, stored_tokens = np.array(reads, dtype=np.int64), np.array(stored, dtype=np.int64)
    pings = keep_warm.pings(np.array(times_s)) * (stored_tokens > 0)
    return Replay(_trimmed(read_tokens, trace, contract, policy), stored_tokens, pings, prewarmed)


class _KeepWarm:
    """After each request its client pings its entries, until a later request takes over or it gives up."""

    def __init__(self, requests: int, most_pings: int, renewal_s: float) -> None:
        self.most_pings, self.renewal_s = most_pings, renewal_s
        self.added_s = most_pings * PING_AT * renewal_s if most_pings else 0.0
        self.released_s = [math.inf] * requests
        self.latest: dict[tuple[int, int], tuple[int, _Entry]] = {}  # by conversation and root

    def release(self, entry: _Entry, now: float) -> None:
        if entry.kept_warm_by != NOBODY:
            self.released_s[entry.kept_warm_by], entry.kept_warm_by = now, NOBODY

    def take_over(self, entry: _Entry, request: int, now: float, thread: tuple[int, int]) -> None:
        self.release(entry, now)
        entry.kept_warm_by = request
        if thread[0] != NOBODY:
            previous, abandoned = self.latest.get(thread, (request, None))
            if abandoned and abandoned.kept_warm_by == previous:
                self.release(abandoned, now)
                abandoned.expires_s = min(abandoned.expires_s, now + self.renewal_s)
            self.latest[thread] = request, entry

    def pings(self, times_s: np.ndarray) -> IntArray:
        if not self.added_s:
            return np.zeros(len(times_s), dtype=np.int64)
        # Past the trace's end, neither the pings nor the reads that they would buy are counted.
        idle_s = np.minimum(self.released_s, times_s.max()) - times_s
        return np.minimum(idle_s // (PING_AT * self.renewal_s), self.most_pings).astype(np.int64)


def _times_s(trace: Trace, contract: Contract) -> tuple[list[float], list[float]]:
    """When each request arrives, and when others can read what it writes."""
    requests = trace.workload.requests
    logged_s = requests["time_s"]
    # Requests with no time follow one another at once. Multiples of 2**-10 s add up without rounding.
    times_s = ((logged_s - logged_s.min()).ffill().fillna(0) * 1024).round() / 1024
    delays_s = (requests["ttft_ms"] / 1000).fillna(contract.visible_after_s).where(logged_s.notna(), 0)
    return times_s.tolist(), (times_s + delays_s * (contract.visible_after_s > 0)).tolist()


def _in_reach(trace: Trace, request: int, tokens: int, breakpoints: list[int], lookback: int) -> bool:
    nearest = next(offset for offset in breakpoints if offset >= tokens)
    return nearest == tokens or trace.messages_between(request, tokens, nearest) < lookback


def _trimmed(reads: IntArray, trace: Trace, contract: Contract, policy: Policy) -> IntArray:
    """The rules that only shorten a read, and leave the cache as it is."""
    if policy.capacity_tokens is not None:
        reads = np.minimum(reads, resident_tokens(trace.workload, trace.reuse, policy.capacity_tokens))
    if contract.recomputes_last_token:
        reads = np.minimum(reads, trace.tokens - 1)
    reads = reads - contract.holdback_tokens * (trace.tokens - reads < contract.holdback_tokens)
    if contract.interval_tokens and not (contract.stores_prompt_end or contract.max_breakpoints):
        reads = reads - reads % contract.interval_tokens
    return np.maximum(reads, 0)
