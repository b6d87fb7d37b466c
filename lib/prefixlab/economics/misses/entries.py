"""What a provider would hold of each prompt, and what it would have held but for expiry.

The replays bill traffic under breakpoints of their own choosing. A diagnosis needs the ones that were
sent, each with its own lifetime, and must tell an entry that has expired from one never written.
"""

import math
from typing import NamedTuple

from prefixlab.contracts import Contract, Lifetime
from prefixlab.workload.prompts.prompt import Prompt
from prefixlab.workload.prompts.tree import TextNode

_LONG_LIFETIMES = ("1h", "12h", "24h")


class Lookup(NamedTuple):
    """Offsets are in tokens from the start of the prompt."""

    read: int
    stored: int  # what would be read if nothing ever expired
    written_to: int
    lifetime: Lifetime  # the longest that the request asks for
    by_markers: bool  # false if any shared prefix is an entry, or the log cannot show its markers
    surplus_markers: list[int]  # blocks whose markers were too many to count
    rejected: bool = False


class Entries:
    """A cold cache, to which requests come one after another."""

    def __init__(self, ttl_s: float | None) -> None:
        self._fixed_lifetime = (
            None if ttl_s is None else Lifetime(seconds=None if math.isinf(ttl_s) else ttl_s)
        )
        self._expiry_s: dict[TextNode, float] = {}

    def visit(self, prompt: Prompt, ends: list[TextNode], contract: Contract) -> Lookup:
        """Read what there is of this prompt, then store it."""
        breakpoints = prompt.breakpoints()
        lifetime = self._lifetime(contract, *breakpoints.values())
        by_markers = contract.max_breakpoints > 0 and prompt.shows_markers
        surplus = list(breakpoints)[: -contract.max_breakpoints] if by_markers else []
        if surplus and contract.name == "anthropic":  # it rejects the request; OpenAI keeps the latest four
            return Lookup(0, 0, 0, lifetime, by_markers, surplus, rejected=True)

        if by_markers:
            sought = _within_lookback(prompt, ends, contract)
            kept = {index: label for index, label in breakpoints.items() if index not in surplus}
            to_store = {ends[index]: self._lifetime(contract, label) for index, label in kept.items()}
        else:
            sought = list(ends[-1].to_root())
            to_store = dict.fromkeys(sought, lifetime)
        to_store = {node: life for node, life in to_store.items() if node.tokens >= contract.minimum_tokens}

        # Without times every comparison is with NaN, so nothing expires.
        found = [node for node in sought if node in self._expiry_s]
        alive = [node for node in found if not prompt.time_s > self._expiry_s[node]]
        if alive:
            to_store.setdefault(alive[0], lifetime)
        self._store(to_store, set(alive), prompt.time_s)
        read, stored = (nodes[0].tokens if nodes else 0 for nodes in (alive, found))
        written_to = max((node.tokens for node in to_store), default=0)
        return Lookup(read, stored, written_to, lifetime, by_markers, surplus)

    def _lifetime(self, contract: Contract, *labels: str) -> Lifetime:
        is_long = any(label in _LONG_LIFETIMES for label in labels)
        return self._fixed_lifetime or contract.lifetimes[-1 if is_long else 0]

    def _store(self, lifetimes: dict[TextNode, Lifetime], alive: set[TextNode], now_s: float) -> None:
        for node, lifetime in lifetimes.items():
            is_renewal = node in alive and lifetime.renewed_for_s is not None
            seconds = lifetime.renewed_for_s if is_renewal else lifetime.seconds
            expiry_s = math.inf if seconds is None else now_s + seconds
            self._expiry_s[node] = max(expiry_s, self._expiry_s.get(node, 0))


def _within_lookback(prompt: Prompt, ends: list[TextNode], contract: Contract) -> list[TextNode]:
    """The block ends at which the prompt's markers look for an entry, last first."""
    breakpoints = prompt.breakpoints()
    sought: list[TextNode] = []
    positions_left = 0.0
    for index in reversed(range(len(ends))):
        if index in breakpoints:
            positions_left = contract.lookback_positions or math.inf
        elif prompt.blocks[index].ends_message:
            positions_left -= 1
        if positions_left > 0:
            sought.append(ends[index])
    return sought
