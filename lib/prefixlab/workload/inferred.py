"""A prefix tree for a usage log, which has token counts but shows no prompts.

What a request read, some earlier request wrote: the turn before it, a sub-agent's parent, or one that
left an entry of just that length. A short read after a pause longer than the lifetime is put down to
expiry, and the prefix is shared all the same. Any other short read means that the prompt changed, so it
stays a miss in every what-if. Three turns of one conversation, under a lifetime of five minutes:

    minute  prompt   read  written   is taken to share
         0  10,000      0   10,000   nothing
         9  12,000      0   12,000   10,000: it came late, and the prompt only grew
        10  13,000  4,000    9,000   4,000: it came in time, so the rest had changed
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefixlab.base.errors import InputError
from prefixlab.contracts import default_contract, long_lifetimes
from prefixlab.records.prefix_tree import NO_NODE, PrefixTree, TreeBuilder, TreeOrigin
from prefixlab.records.workload import Workload, write_column

INFERRED_NOTE = (
    "The log shows no prompts, so shared prefixes are inferred from its token counts and conversations. "
    "Sharing that the provider's cache never showed may be missing."
)
SHORTEST_LIFETIME_S = 300  # of any provider; used where the log does not show the lifetime that was bought
ROUNDING_TOKENS = 128  # OpenAI floors its reads to this
UNKNOWN = -1


class _Counts(NamedTuple):
    request: int
    time_s: float
    lifetime_s: float
    tokens: int
    read: int  # UNKNOWN if it was not reported
    stored: int  # read and written; the whole prompt if writes are not reported


@dataclass
class _Seen:
    """What is known of one model's cache for one tenant."""

    turns: dict[str, _Counts] = field(default_factory=dict)  # the latest, by conversation
    entries: dict[int, _Counts] = field(default_factory=dict)  # the latest to use an entry, by its length
    unrelated: _Counts | None = None  # the latest that continued no conversation
    unrelated_read: int = 0  # the latest read by such a prompt: probably a system prompt

    def remember(self, prompt: _Counts, conversation: str, related: bool) -> None:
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
        raise InputError(unknown_sharing(workload))
    tokens = requests["input_tokens"].to_numpy(dtype=np.int64, na_value=0).tolist()
    tree, nodes = _build_tree(tokens, _find_sources(workload))
    node = pd.Series(nodes, dtype="Int64").where(np.array(nodes) != NO_NODE)
    return replace(
        workload, requests=requests.assign(node=node), tree=tree, notes=[*workload.notes, INFERRED_NOTE]
    )


def unknown_sharing(workload: Workload) -> str:
    return (
        f"Nothing in {workload.name} shows which requests share a prefix. Give prompts, block hashes, "
        "reported cache reads or a conversation for each request."
    )


def logged_lifetimes_s(workload: Workload) -> NDArray[np.float64]:
    """[requests]: the lifetime that each conversation last paid for; NaN where the log does not show it."""
    requests = workload.requests
    seconds = pd.Series(np.nan, index=requests.index)
    for ttl_s, contract in long_lifetimes().items():
        # A log that has the count for a long lifetime shows the provider's short one too.
        if (count := requests.get(write_column(ttl_s))) is not None:
            wrote = count.notna() & (requests["cache_write_tokens"] > 0)
            seconds[seconds.isna() & wrote] = contract.lifetimes[0].ttl_s
            seconds[count > 0] = ttl_s
    return np.asarray(seconds.groupby(requests["conversation"].fillna("")).ffill(), dtype=np.float64)


def _caches_only_when_asked(requests: pd.DataFrame) -> pd.Series:
    """[requests]: by the contract of the model, or of a lifetime whose writes the log counts."""
    names = requests["provider"].fillna("") + ":" + requests["model"].fillna("")
    opt_in = [write_column(ttl_s) for ttl_s, contract in long_lifetimes().items() if contract.opt_in]
    by_name = names.isin([name for name in names.unique() if default_contract(name).opt_in])
    return by_name | requests.filter(items=opt_in).notna().any(axis=1)


def _find_sources(workload: Workload) -> list[tuple[int, int]]:
    """For each request, the earlier one whose prefix it has, and the length of that prefix."""
    requests = workload.requests
    read, written = requests["cache_read_tokens"], requests["cache_write_tokens"]
    tokens = requests["input_tokens"].fillna(0)
    # Some providers report zero writes however much they store.
    stored = (read + written).where(read + written > 0).fillna(tokens) if written.any() else tokens
    # A request that did not ask for the cache, and so neither read nor wrote, says nothing of its prefix.
    read = read.mask(_caches_only_when_asked(requests) & (read + written).isin([0]))
    lifetimes_s = np.nan_to_num(logged_lifetimes_s(workload), nan=SHORTEST_LIFETIME_S)
    columns = (requests.index, requests["time_s"], lifetimes_s, tokens, read.fillna(UNKNOWN), stored)
    prompts = map(_Counts, *(column.tolist() for column in columns))
    names = ("tenant", "model", "conversation", "parent_conversation")
    labels = (requests[name].fillna("").tolist() for name in names)

    seen_by: dict[tuple[str, str], _Seen] = defaultdict(_Seen)
    sources = []
    for prompt, tenant, model, conversation, parent in zip(prompts, *labels, strict=True):
        seen = seen_by[tenant, model]
        before = seen.turns.get(conversation) or seen.turns.get(parent)
        if prompt.read == UNKNOWN:
            # A prompt that grew extends the one before. What one that shrank has kept is not known.
            source, shared = before, before.tokens if before and before.tokens <= prompt.tokens else 0
        else:
            source, shared = _source_by_reads(prompt, before, seen, continues=conversation in seen.turns)
        sources.append((source.request, min(shared, source.tokens)) if source else (UNKNOWN, 0))
        if prompt.tokens:
            seen.remember(prompt, conversation, related=before is not None)
    return sources


def _source_by_reads(
    prompt: _Counts, before: _Counts | None, seen: _Seen, continues: bool
) -> tuple[_Counts | None, int]:
    """The earlier request that explains this one's counts, and how many tokens the two share.

    `before` is the conversation's last turn if this prompt `continues` it, or else the parent's.
    """

    def expired(source: _Counts, shared: int) -> bool:
        return prompt.read < shared <= prompt.tokens and prompt.time_s - source.time_s > source.lifetime_s

    def read_all_of(source: _Counts) -> bool:
        return source.stored - ROUNDING_TOKENS < prompt.read <= source.tokens

    # First, the prompts that share more than they read.
    if before and continues:
        lapsed = expired(before, before.stored)
        if (lapsed or read_all_of(before)) and prompt.stored > before.tokens:
            return before, before.tokens  # it stored past the earlier prompt, so it holds all of that
        if lapsed:
            return before, before.stored
    elif (twin := seen.entries.get(prompt.stored)) and expired(twin, prompt.stored):
        return twin, prompt.stored  # it wrote again just what had been there
    elif seen.unrelated and not (before or prompt.read) and expired(seen.unrelated, seen.unrelated_read):
        return seen.unrelated, seen.unrelated_read  # the usual system prompt, after a pause

    # The others share what they read, with the likeliest request to have written it.
    if before and prompt.read <= before.tokens:
        return before, prompt.read
    if (writer := seen.entries.get(prompt.read)) is None:
        return before or seen.unrelated, prompt.read
    read_whole_prompt = writer.tokens - ROUNDING_TOKENS < writer.stored == prompt.read
    if read_whole_prompt and prompt.stored > writer.tokens:
        return writer, writer.tokens  # a next turn, though the log does not name the conversation
    return writer, prompt.read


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

    tree = TreeBuilder()
    node_at: dict[tuple[int, int], int] = {}
    request_nodes = []
    for request, (source, offset) in enumerate(forks):
        node = node_at.get((source, offset), NO_NODE)
        for cut in sorted(cuts[request]):
            node = node_at[request, cut] = tree.add(node, cut - offset)
            offset = cut
        request_nodes.append(node)
    return tree.finish(TreeOrigin.INFERRED), request_nodes
