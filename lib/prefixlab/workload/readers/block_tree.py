"""Turn prompts, given as sequences of block ids, into a path-compressed prefix tree.

Sorted, each prompt shares most with its neighbour, and the tree follows from the lengths that
neighbours share. So Python takes a few steps for each prompt and none for each block. Two blocks
are the same only if all before them are too, whether or not the trace's ids say so.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from prefixlab.records.prefix_tree import NO_NODE, PrefixTree

ID_BYTES = 8


class BlockTreeBuilder:
    def __init__(self) -> None:
        self._parent: list[int] = []
        self._end: list[int] = []  # in blocks from the start of the prompt
        self._node_of_row: dict[int, int] = {}

    def add_cache(self, prompts: Mapping[int, bytes]) -> None:
        """Add the prompts, by row, that share one cache. They share nothing with any others."""
        path: list[int] = []  # the nodes of the previous prompt
        previous = b""
        for row in sorted(prompts, key=prompts.__getitem__):
            prompt = prompts[row]
            shared = _shared_blocks(previous, prompt)
            self._cut(path, shared)
            if (blocks := len(prompt) // ID_BYTES) > shared:
                self._extend(path, blocks)
            if path:
                self._node_of_row[row] = path[-1]
            previous = prompt

    def finish(self, rows: int, block_tokens: int) -> tuple[PrefixTree, NDArray[np.float64]]:
        """The tree, and each row's node in it: NaN for a prompt without a full block."""
        # A cut makes a parent after its child, so number the nodes again by depth.
        order = np.argsort(self._end, kind="stable")
        renumbered = np.append(np.argsort(order), NO_NODE)  # index NO_NODE, the last, maps to itself
        parent = np.array(self._parent, dtype=np.int64)[order]
        end = np.array([*self._end, 0], dtype=np.int64)
        tree = PrefixTree(
            parent=renumbered[parent],
            tokens=(end[order] - end[parent]) * block_tokens,
            ends_message=np.zeros(len(order), dtype=np.bool_),
            block_tokens=block_tokens,
        )
        nodes = np.full(rows, np.nan)
        nodes[list(self._node_of_row)] = renumbered[list(self._node_of_row.values())]
        return tree, nodes

    def _cut(self, path: list[int], blocks: int) -> None:
        """Shorten `path` to end after exactly `blocks`, splitting the node that runs past them."""
        dropped = NO_NODE
        while path and self._end[path[-1]] > blocks:
            dropped = path.pop()
        if blocks > (self._end[path[-1]] if path else 0):
            self._extend(path, blocks)
            self._parent[dropped] = path[-1]

    def _extend(self, path: list[int], blocks: int) -> None:
        self._parent.append(path[-1] if path else NO_NODE)
        self._end.append(blocks)
        path.append(len(self._end) - 1)


def _shared_blocks(earlier: bytes, later: bytes) -> int:
    if later.startswith(earlier):
        return len(earlier) // ID_BYTES
    count = min(len(earlier), len(later)) // ID_BYTES
    return int((np.frombuffer(earlier, np.uint64, count) != np.frombuffer(later, np.uint64, count)).argmax())
