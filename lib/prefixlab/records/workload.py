"""Traffic as counts and shared structure. It never holds prompt text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from prefixlab.base.tables import table_to_json, typed_table
from prefixlab.records.prefix_tree import NO_NODE, PrefixTree
from prefixlab.records.saved import open_record, save_record

REQUEST_COLUMNS = {
    "time_s": "float64",  # arrival: Unix time if the Workload has a wall clock, else from the start
    "provider": "string",
    "model": "string",
    "tenant": "string",
    "conversation": "string",  # a sub-agent is a conversation of its own
    "parent_conversation": "string",  # the one that started this sub-agent
    "input_tokens": "Int64",  # the whole prompt: uncached + read + written
    "output_tokens": "Int64",  # reasoning included
    "task": "string",
    "task_class": "string",
    "success": "boolean",
    "side_call": "boolean",  # true for a call billed inside another request, such as a compaction
    # Where the prompt lies in the prefix tree.
    "node": "Int64",  # the last node of its path; tokens past that node's end are shared with no one
    "breakpoints": "object",  # the cache markers that the client sent, as a list of token offsets
    # What the provider or server reported. Replays return their own tables and never write here.
    "cache_read_tokens": "Int64",
    "cache_write_tokens": "Int64",  # of every lifetime
    "cache_write_1h_tokens": "Int64",  # a part of cache_write_tokens
    "cache_write_12h_tokens": "Int64",  # likewise
    "service_tier": "string",  # batch, flex, priority or fast; unknown if standard
    "inference_geo": "string",  # unknown if the request could run anywhere
    "reported_cost_usd": "float64",
    "reported_miss_reason": "string",
    "ttft_ms": "float64",
    "e2e_ms": "float64",
}


@dataclass(eq=False)
class Workload:
    """One row for each request, in order of arrival, and the tree of their prefixes where it is known."""

    requests: pd.DataFrame  # any of REQUEST_COLUMNS; the others are added as unknown
    tree: PrefixTree | None = None
    name: str = "workload"  # for people to read; never a full path
    format: str = "table"  # the reader or preset that made it
    wall_clock: bool = False
    notes: list[str] = field(default_factory=list)  # what a reader of the results must be told

    def __post_init__(self) -> None:
        requests = typed_table(self.requests, REQUEST_COLUMNS)
        self.requests = requests.sort_values("time_s", kind="stable", ignore_index=True)

    def __len__(self) -> int:
        return len(self.requests)

    def __repr__(self) -> str:
        return f"<Workload {self.name!r}: {self.request_count:,} requests, format {self.format}>"

    def _repr_html_(self) -> str:
        from prefixlab.records.workload_card import workload_html

        return workload_html(self)

    @property
    def request_count(self) -> int:
        """The requests that clients sent: every row but the side calls."""
        return len(self) - int(self.requests["side_call"].sum())

    def save(self, path: str | Path) -> None:
        tree = None if self.tree is None else vars(self.tree)
        save_record(path, "Workload", vars(self) | {"requests": table_to_json(self.requests), "tree": tree})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with open_record(path, "Workload") as fields:
            if tree := fields["tree"]:
                fields["tree"] = PrefixTree(
                    parent=np.array(tree["parent"], dtype=np.int64),
                    tokens=np.array(tree["tokens"], dtype=np.int64),
                    ends_message=np.array(tree["ends_message"], dtype=np.bool_),
                    block_tokens=tree["block_tokens"],
                )
            workload = cls(pd.DataFrame(fields.pop("requests")), **fields)
            if workload.tree is not None and not _fits(workload.tree, workload.requests["node"]):
                raise ValueError("its prefix tree is broken")
            return workload


def _fits(tree: PrefixTree, nodes: pd.Series) -> bool:
    return bool(
        tree.parent.shape == tree.tokens.shape == tree.ends_message.shape
        and ((tree.parent >= NO_NODE) & (tree.parent < np.arange(len(tree))) & (tree.tokens >= 0)).all()
        and nodes.dropna().between(NO_NODE, len(tree) - 1).all()
    )
