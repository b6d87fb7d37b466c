"""Which prompts share which prefixes, as token counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NO_NODE = -1


@dataclass(frozen=True, eq=False)
class PrefixTree:
    """Runs of tokens. A prompt is the path from a root to its node, so equal prefixes share nodes.

    A parent always comes before its children. Different models and tenants have different roots.
    """

    parent: NDArray[np.int64]  # [nodes]; NO_NODE at a root
    tokens: NDArray[np.int64]  # [nodes]; the length of the run
    ends_message: NDArray[np.bool_]  # [nodes]; all false if the source does not show messages
    block_tokens: int = 1  # the source's resolution: every run is a multiple of it

    def __len__(self) -> int:
        return len(self.parent)

    def end_offsets(self) -> NDArray[np.int64]:
        """[nodes]: the number of tokens from the start of a prompt to the end of each node."""
        ends = self.tokens.tolist()
        for node, parent in enumerate(self.parent.tolist()):
            if parent != NO_NODE:
                ends[node] += ends[parent]
        return np.array(ends, dtype=np.int64)
