"""Where each request stores cache entries: at the client's breakpoints, or where the provider chooses."""

from itertools import pairwise
from typing import Literal

import numpy as np

from prefixlab.contracts import Contract
from prefixlab.economics.policies.trace import Rank, Trace
from prefixlab.workload.ideal import ages_s
from prefixlab.workload.paths import IntArray

Placement = Literal["logged", "end", "shared", "shared+end"]

WIDELY_SHARED = 0.01  # of all requests: such a prefix is there by design, and marked from its first use
PLACEMENTS: dict[Placement, str] = {
    "logged": "breakpoints as logged",
    "end": "one breakpoint at the end",
    "shared": "breakpoints after shared prefixes",
    "shared+end": "breakpoints after shared prefixes and at the end",
}


def entry_offsets(
    trace: Trace, contract: Contract, placement: Placement | None, ttl_s: float
) -> list[list[int]]:
    """For each request, the prefix lengths that it stores or renews, shortest first."""
    everyone = np.arange(len(trace.paths))
    # Of all the entries that a request could renew, only those that a later request will look for matter.
    previous, wanted = trace.reuse.previous, trace.reuse.end
    entries: list[tuple[IntArray, IntArray]] = []  # requests, and their offsets

    if step := contract.interval_tokens:
        entries += [(previous, wanted // step * step), (everyone, trace.tokens // step * step)]
    if contract.stores_prompt_end or placement in ("end", "shared+end"):
        entries.append((everyone, trace.prompt_ends))
    if contract.stores_common_prefix:
        expired = ages_s(trace.workload, trace.reuse) > ttl_s
        entries.append((everyone, trace.reuse.longest(trace.reuse.end, ~expired)))

    if placement in ("logged", "end") and contract.stores_first_message:
        entries.append((everyone, trace.best_fork("first", contract.minimum_tokens)))
    if placement == "logged":
        counts = list(map(len, trace.logged_breakpoints))
        logged = np.fromiter((offset for each in trace.logged_breakpoints for offset in each), np.int64)
        entries.append((np.repeat(everyone, counts), logged))
    elif placement == "shared+end":
        entries.append((previous, wanted))
    elif placement == "shared":
        last = _last_shared(trace, contract)
        entries += [(everyone, last), (previous, np.minimum(wanted, last[previous]))]

    offsets = _by_request(entries, trace.tokens, max(contract.minimum_tokens, 1))
    if not (limit := contract.max_breakpoints):
        return offsets
    # With too many, keep the longest, and the shortest, which is the most widely shared.
    return [each if len(each) <= limit else (each[:1] + each[1 - limit :])[-limit:] for each in offsets]


def _last_shared(trace: Trace, contract: Contract) -> IntArray:
    """[requests]: how far a client without foresight would pay to store each prompt."""
    rank: Rank = "most saved" if contract.max_breakpoints == 1 else "last"
    designed = trace.best_fork(rank, contract.minimum_tokens, WIDELY_SHARED * len(trace.paths))
    sent_before = trace.reuse.longest(trace.reuse.end, trace.reuse.end > 0)
    return np.minimum(trace.best_fork(rank, contract.minimum_tokens), np.maximum(designed, sent_before))


def _by_request(
    entries: list[tuple[IntArray, IntArray]], tokens: IntArray, minimum_tokens: int
) -> list[list[int]]:
    """The distinct offsets of each request that reach the minimum, in order."""
    if not entries:
        return [[] for _ in tokens]
    requests, offsets = (np.concatenate(column) for column in zip(*entries, strict=True))
    offsets = np.minimum(offsets, tokens[requests])
    span = int(tokens.max(initial=0)) + 1
    requests, offsets = np.divmod(np.unique((requests * span + offsets)[offsets >= minimum_tokens]), span)
    flat, bounds = offsets.tolist(), np.searchsorted(requests, np.arange(len(tokens) + 1)).tolist()
    return [flat[start:end] for start, end in pairwise(bounds)]
