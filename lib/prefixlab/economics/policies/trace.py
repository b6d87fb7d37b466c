"""A Workload as the provider's cache sees it."""

from bisect import bisect_right
from functools import cached_property
from typing import Literal

import numpy as np

from prefixlab.contracts import contracts_for
from prefixlab.records.prefix_tree import NO_NODE
from prefixlab.records.workload import Workload
from prefixlab.workload.ideal import warm_start_tokens
from prefixlab.workload.paths import IntArray, find_reuse, node_paths, node_uses, request_nodes

Rank = Literal["first", "last", "most saved"]


class Trace:
    """What every replay of one Workload needs, worked out once. The Workload must have its tree."""

    def __init__(self, workload: Workload) -> None:
        assert workload.tree is not None
        self.workload, self.tree, self.nodes = workload, workload.tree, request_nodes(workload)
        self.uses = node_uses(self.tree, self.nodes)
        self.node_paths = node_paths(self.tree, self.uses)
        self.paths = [() if node == NO_NODE else self.node_paths[node] for node in self.nodes.tolist()]
        self.reuse = find_reuse(self.paths)
        self.warm_tokens = warm_start_tokens(workload, self.reuse)
        self.tokens = workload.requests["input_tokens"].to_numpy(dtype=np.int64, na_value=0)
        # A block trace cannot show whether a short last block recurs, so its prompts end before it.
        self.has_own_tail = self.tokens - self.reuse.stored_tokens >= self.tree.block_tokens
        self.prompt_ends = np.where(self.has_own_tail, self.tokens, self.reuse.stored_tokens)

    @cached_property
    def logged_breakpoints(self) -> list[list[int]]:
        """Each request's, in order. None at all if the logged models take no markers and were sent none."""
        requests = self.workload.requests
        logged = [sorted(each) if isinstance(each, list | tuple) else [] for each in requests["breakpoints"]]
        only_at_ends = all(
            each in ([], [end]) for each, end in zip(logged, self.tokens.tolist(), strict=True)
        )
        if any(logged) and only_at_ends:
            models = requests["model"].dropna().unique()
            if len(models) and not any(contracts_for(model)[0].max_breakpoints for model in models):
                return [[] for _ in logged]
        return logged

    @cached_property
    def _message_ends(self) -> dict[int, list[int]]:
        """By chain, in order."""
        ends: dict[int, list[int]] = {}
        for node in np.flatnonzero(self.tree.ends_message & (self.tree.tokens > 0)).tolist():
            chain, _, end = self.node_paths[node][-1]
            ends.setdefault(chain, []).append(end)
        return ends

    def messages_between(self, request: int, start: int, end: int) -> int:
        """How many of the request's messages end after `start`, up to and including `end`."""
        count = int(end > self.reuse.stored_tokens[request])
        for chain, _, piece_end in self.paths[request]:
            if start < piece_end and (ends := self._message_ends.get(chain)):
                count += bisect_right(ends, min(end, piece_end)) - bisect_right(ends, start)
        return count

    def best_fork(self, rank: Rank, minimum_tokens: int, minimum_uses: float = 0) -> IntArray:
        """[requests]: the offset of one point where the prompt parts from others; 0 if there is none.

        A conversation that only grows has no forks: its client cannot tell which turn will be the last.
        """
        uses, ends, parents = np.array(self.uses, dtype=np.int64), self.tree.end_offsets(), self.tree.parent

        def count(nodes: IntArray) -> IntArray:
            return np.bincount(nodes[nodes != NO_NODE], minlength=len(self.tree))

        ways_on = count(parents[uses > 0]) + count(self.nodes[self.has_own_tail])
        is_fork = (ways_on >= 2) | (count(self.nodes) >= 2)
        is_fork &= (ends >= max(minimum_tokens, 1)) & (uses >= minimum_uses)
        worth = {"first": 1 / np.maximum(ends, 1), "last": ends, "most saved": (uses - 1) * ends}[rank]

        best = [*zip((worth * is_fork).tolist(), (ends * is_fork).tolist(), strict=True), (0, 0)]
        for node, parent in enumerate(parents.tolist()):
            best[node] = max(best[node], best[parent])  # NO_NODE indexes the (0, 0) at the end
        return np.array([end for _, end in best], dtype=np.int64)[self.nodes]
