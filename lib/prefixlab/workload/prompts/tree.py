"""A radix tree over the text of prompts, and the Workload that is left of it once the text is dropped."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from prefixlab.base.tokens import BYTES_PER_TOKEN, byte_length, tokens_in_bytes
from prefixlab.records.prefix_tree import NO_NODE, PrefixTree, TreeBuilder, TreeOrigin
from prefixlab.records.workload import Workload
from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.files.times import is_wall_clock
from prefixlab.workload.prompts.formats import read_prompts, recognise_prompt_format
from prefixlab.workload.prompts.prompt import FLAT, FRAMING_BYTES, Block, Prompt, common_prefix_length


@dataclass(slots=True, eq=False)
class TextNode:
    """A run of text that every prompt passing through it has in the same place."""

    parent: "TextNode | None"
    end: int  # bytes from the start of the prompt
    text: str = ""
    # Under its first character, a child that holds text. Under a tuple, one that matches only whole.
    children: dict[Any, "TextNode"] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return tokens_in_bytes(self.end)

    def to_root(self) -> Iterator["TextNode"]:
        node: TextNode | None = self
        while node is not None:
            yield node
            node = node.parent


def grow_tree(prompts: list[Prompt]) -> list[list[TextNode]]:
    """For each prompt, the node at which each of its blocks ends."""
    roots: dict[str | None, TextNode] = {}
    known: dict[tuple[TextNode, str, str], TextNode] = {}  # a block seen here before needs no comparing
    block_ends = []
    for prompt in prompts:
        node = roots.setdefault(prompt.tenant, TextNode(None, 0))
        ends = []
        for block in prompt.blocks:
            key = (node, block.role, block.text)
            if key not in known:
                known[key] = _follow_block(node, block)
            node = known[key]
            ends.append(node)
        block_ends.append(ends)
    return block_ends


def _follow_block(node: TextNode, block: Block) -> TextNode:
    if block.opaque:
        return _follow_whole(node, (block.role, block.text), block.size)
    node = _follow_text(_follow_whole(node, (block.role,), 0), block.text)
    # A flat prompt has no closing frame, so the next one can continue it.
    return node if block.role == FLAT else _follow_whole(node, (), FRAMING_BYTES)


def _follow_whole(node: TextNode, key: tuple[str, ...], size: int) -> TextNode:
    return node.children.setdefault(key, TextNode(node, node.end + size))


def _follow_text(node: TextNode, text: str) -> TextNode:
    position = 0
    while position < len(text):
        child = node.children.get(text[position])
        if child is None:
            child = _attach(node, text[position:])
        elif not text.startswith(child.text, position):
            child = _split(node, child, common_prefix_length(child.text, text[position:]))
        node, position = child, position + len(child.text)
    return node


def _attach(parent: TextNode, text: str) -> TextNode:
    child = parent.children[text[0]] = TextNode(parent, parent.end + byte_length(text), text)
    return child


def _split(parent: TextNode, child: TextNode, length: int) -> TextNode:
    """Cut `child` after `length` characters, and return the first part. Prompts still end at `child`."""
    start = _attach(parent, child.text[:length])
    child.parent, child.text = start, child.text[length:]
    start.children[child.text[0]] = child
    return start


def workload_from_prompt_records(
    records: Iterable[LogRecord], *, name: str, format: str | None = None
) -> Workload:
    """Request bodies, transcripts or flat prompts as a Workload, which holds none of their text."""
    formats: set[str | None] = set()

    def noting_formats() -> Iterator[LogRecord]:
        for record in records:
            formats.add(format or recognise_prompt_format(record.value))
            yield record

    prompts = read_prompts(noting_formats(), format)
    return replace(to_workload(prompts, grow_tree(prompts)), name=name, format=min(map(str, formats)))


def to_workload(prompts: list[Prompt], block_ends: list[list[TextNode]]) -> Workload:
    """A row for each request. A Prompt's earlier turns come just before its own row, in `arrival_order`."""
    tree, number_of = _count_tokens(prompts, block_ends)
    conversations = _conversations(prompts, block_ends)
    requests = pd.DataFrame(
        {
            "time_s": prompt.time_s,
            "model": prompt.model,
            "tenant": prompt.tenant,
            "project": prompt.project,
            "conversation": conversation,
            "task": conversation,
            "success": prompt.success,
            "input_tokens": ends[last_block].tokens,
            "output_tokens": output_tokens,
            "node": number_of[ends[last_block]] if ends[last_block].tokens else None,
            **_marker_cells(prompt, ends),
        }
        for prompt, ends, conversation in zip(prompts, block_ends, conversations, strict=True)
        for last_block, output_tokens in (*prompt.earlier_turns, (-1, prompt.output_tokens))
    )
    wall_clock = is_wall_clock(requests["time_s"])
    return Workload(requests, tree, wall_clock=wall_clock, notes=_reading_notes(prompts))


def _marker_cells(prompt: Prompt, ends: list[TextNode]) -> dict[str, list[float] | None]:
    if not prompt.shows_markers:
        return {"breakpoints": None, "breakpoint_ttls_s": None}
    ttls_s = prompt.breakpoints()
    return {"breakpoints": [ends[index].tokens for index in ttls_s], "breakpoint_ttls_s": [*ttls_s.values()]}


def _reading_notes(prompts: list[Prompt]) -> list[str]:
    estimate = f"Tokens are estimated at one for every {BYTES_PER_TOKEN} bytes, which can be a third off."
    return [estimate, *dict.fromkeys(note for prompt in prompts for note in prompt.notes)]


def arrival_order(prompts: list[Prompt]) -> list[int]:
    """Indices in the order of a Workload's rows: by time, and those without one last."""
    return np.argsort([prompt.time_s for prompt in prompts], kind="stable").tolist()


def _conversations(prompts: list[Prompt], block_ends: list[list[TextNode]]) -> list[str]:
    """Each prompt's conversation: as named, or else that of the earlier prompt which it extends."""
    names = [""] * len(prompts)
    waiting_at: dict[TextNode, str] = {}
    for index in arrival_order(prompts):
        end = block_ends[index][-1]
        name = prompts[index].conversation
        if name is None:
            extended = next((node for node in end.to_root() if node in waiting_at and node is not end), None)
            name = f"conversation-{index}" if extended is None else waiting_at.pop(extended)
        names[index] = waiting_at[end] = name
    return names


def _count_tokens(
    prompts: list[Prompt], block_ends: list[list[TextNode]]
) -> tuple[PrefixTree, dict[TextNode, int]]:
    """The tree in tokens, and each node's number in it. Only nodes that mean something are kept."""
    message_ends = {
        end
        for prompt, ends in zip(prompts, block_ends, strict=True)
        for block, end in zip(prompt.blocks, ends, strict=True)
        if block.ends_message
    }
    block_end_set = {end for ends in block_ends for end in ends}
    tree = TreeBuilder()
    number_of: dict[TextNode, int] = {}
    roots = dict.fromkeys(ends[0] for ends in block_ends)
    unvisited = [(root, NO_NODE, 0) for root in roots]  # with the last node kept above it, and its end
    while unvisited:
        node, number, start = unvisited.pop()
        if node in block_end_set or len(node.children) > 1:
            number, start = tree.add(number, node.tokens - start, node in message_ends), node.tokens
        number_of[node] = number
        unvisited += [(child, number, start) for child in node.children.values()]
    return tree.finish(TreeOrigin.OBSERVED), number_of
