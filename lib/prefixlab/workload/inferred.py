"""A prefix tree for a usage log, which has token counts but shows no prompts.

What a request read, some earlier request wrote: the turn before it, a sub-agent's parent, or one that
left an entry of just that length. A short read after a pause longer than the lifetime is put down to
expiry, and the prefix is shared all the same. Any other short read means that the prompt changed, so it
stays a miss in every what-if.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefixlab.base.errors import InputError
from prefixlab.records.prefix_tree import NO_NODE, PrefixTree
from prefixlab.records.workload import Workload

INFERRED_NOTE = (
    "The log shows no prompts, so shared prefixes are inferred from its token counts and conversations. "
    "Sharing that the provider's cache never showed may be missing."
)
SHORTEST_LIFETIME_S = 300  # of any provider; used where the log does not show the lifetime that was bought
ROUNDING_TOKENS = 128  # OpenAI floors its reads to this
UNKNOWN = -1


class _Prompt(NamedTuple):
    request: int
    time_s: float
    lifetime_s: float
    tokens: int
    read: int  # UNKNOWN if it was not reported
    stored: int  # read and written; the whole prompt if writes are not reported


@dataclass
class _Cache:
    """What is known of one model's cache for one tenant."""

    turns: dict[str, _Prompt] = field(default_factory=dict)  # the latest, by conversation
    entries: dict[int, _Prompt] = field(default_factory=dict)  # the latest to use an entry, by its length
    unrelated: _Prompt | None = None  # the latest that continued no conversation
    unrelated_read: int = 0  # the latest read by such a prompt: probably a system prompt

    def remember(self, prompt: _Prompt, conversation: str, related: bool) -> None:
        if conversation:
            self.turns[conversation] = prompt
        self.entries[prompt.read] = self.entries[prompt.stored] = prompt
        if not related:
            self.unrelated = prompt
            self.unrelated_read = prompt.read if prompt.read > 0 else self.unrelated_read


def with_prefix_tree(workload: Workload) -> Workload:
    """`workload` if it has a tree, or else a copy with the tree that its counts imply."""
    if workload.tree is not None:
        return workload
    requests = workload.requests
    if requests["cache_read_tokens"].isna().all() and requests["conversation"].isna().all():
        raise InputError(
            f"Nothing in {workload.name} shows which requests share a prefix. Give prompts, block hashes, "
            "reported cache reads or a conversation for each request."
        )
    tokens = requests["input_tokens"].to_numpy(dtype=np.int64, na_value=0).tolist()
    tree, nodes = _build_tree(tokens, _find_sources(workload))
    node = pd.Series(nodes, dtype="Int64").where(np.array(nodes) != NO_NODE)
    return replace(
        workload, requests=requests.assign(node=node), tree=tree, notes=[*workload.notes, INFERRED_NOTE]
    )


def has_inferred_tree(workload: Workload) -> bool:
    return INFERRED_NOTE in workload.notes


def logged_lifetimes_s(workload: Workload) -> NDArray[np.float64]:
    """[requests]: the lifetime that each conversation last paid for; NaN where the log does not show it."""
    requests = workload.requests
    for_1h, for_12h = requests["cache_write_1h_tokens"], requests["cache_write_12h_tokens"]
    seconds = pd.Series(np.nan, index=requests.index)
    # A log that has the count for a long lifetime names the provider's short one too.
    for count, short_s, long_s in ((for_1h, 300, 3_600), (for_12h, 1_800, 43_200)):
        seconds[seconds.isna() & count.notna() & (requests["cache_write_tokens"] > 0)] = short_s
        seconds[count > 0] = long_s
    return np.asarray(seconds.groupby(requests["conversation"].fillna("")).ffill(), dtype=np.float64)


def _find_sources(workload: Workload) -> list[tuple[int, int]]:
    """For each request, the earlier one whose prefix it has, and the length of that prefix."""
    requests = workload.requests
    read, written = requests["cache_read_tokens"], requests["cache_write_tokens"]
    tokens = requests["input_tokens"].fillna(0)
    # Some providers report zero writes however much they store.
    stored = (read + written).where(read + written > 0).fillna(tokens) if written.any() else tokens
    # Anthropic caches only when asked, so a request with no read and no write says nothing of its prefix.
    is_anthropic = requests["provider"].isin(["anthropic"]) | requests["cache_write_1h_tokens"].notna()
    read = read.mask(is_anthropic & (read + written).isin([0]))
    lifetimes_s = np.nan_to_num(logged_lifetimes_s(workload), nan=SHORTEST_LIFETIME_S)
    columns = (requests.index, requests["time_s"], lifetimes_s, tokens, read.fillna(UNKNOWN), stored)
    prompts = map(_Prompt, *(column.tolist() for column in columns))
    names = ("tenant", "model", "conversation", "parent_conversation")
    labels = (requests[name].fillna("").tolist() for name in names)

    caches: dict[tuple[str, str], _Cache] = defaultdict(_Cache)
    sources = []
    for prompt, tenant, model, conversation, parent in zip(prompts, *labels, strict=True):
        cache = caches[tenant, model]
        before = cache.turns.get(conversation) or cache.turns.get(parent)
        if prompt.read == UNKNOWN:
            # A prompt that grew extends the one before. What one that shrank has kept is not known.
            source, shared = before, before.tokens if before and before.tokens <= prompt.tokens else 0
        else:
            source, shared = _source_by_reads(prompt, before, cache, continues=conversation in cache.turns)
        sources.append((source.request, min(shared, source.tokens)) if source else (UNKNOWN, 0))
        if prompt.tokens:
            cache.remember(prompt, conversation, related=before is not None)
    return sources


def _source_by_reads(
    prompt: _Prompt, before: _Prompt | None, cache: _Cache, continues: bool
) -> tuple[_Prompt | None, int]:
    def expired(source: _Prompt, shared: int) -> bool:
        return prompt.read < shared <= prompt.tokens and prompt.time_s - source.time_s > source.lifetime_s

    if before and continues:
        lapsed = expired(before, before.stored)
        read_all = before.stored - ROUNDING_TOKENS < prompt.read <= before.tokens
        if (lapsed or read_all) and prompt.stored > before.tokens:
            return before, before.tokens  # it stored past the earlier prompt, so it holds all of that
        if lapsed:
            return before, before.stored
    elif (twin := cache.entries.get(prompt.stored)) and expired(twin, prompt.stored):
        return twin, prompt.stored  # it wrote again just what had been there
    elif cache.unrelated and not (before or prompt.read) and expired(cache.unrelated, cache.unrelated_read):
        return cache.unrelated, cache.unrelated_read  # the usual system prompt, after a pause

    if before and prompt.read <= before.tokens:
        return before, prompt.read
    writer = cache.entries.get(prompt.read)
    stored_all = writer and writer.tokens - ROUNDING_TOKENS < writer.stored == prompt.read
    if writer and stored_all and prompt.stored > writer.tokens:
        return writer, writer.tokens  # a next turn, though the log does not name the conversation
    return writer or before or cache.unrelated, prompt.read


def _build_tree(tokens: list[int], sources: list[tuple[int, int]]) -> tuple[PrefixTree, list[int]]:
    """Each request adds a branch, from the end of its shared prefix to the end of its prompt."""
    forks: list[tuple[int, int]] = []  # the branch that each request leaves, and at which offset
    cuts: list[set[int]] = []
    for length, (source, shared) in zip(tokens, sources, strict=True):
        while shared and forks[source][1] >= shared:  # the source had these tokens from its own source
            source = forks[source][0]
        if shared:
            cuts[source].add(shared)
        forks.append((source, shared))
        cuts.append({length} if length > shared else set())

    parents: list[int] = []
    lengths: list[int] = []
    node_at: dict[tuple[int, int], int] = {}
    request_nodes = []
    for request, (source, offset) in enumerate(forks):
        node = node_at.get((source, offset), NO_NODE)
        for cut in sorted(cuts[request]):
            parents.append(node)
            lengths.append(cut - offset)
            node = node_at[request, cut] = len(parents) - 1
            offset = cut
        request_nodes.append(node)
    no_messages = np.zeros(len(parents), dtype=np.bool_)
    tree = PrefixTree(np.array(parents, dtype=np.int64), np.array(lengths, dtype=np.int64), no_messages)
    return tree, request_nodes
