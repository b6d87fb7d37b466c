"""Where the tokens of prompt modules go, and which of them must be computed. No tensors here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from prefixlab.base.errors import InputError
from prefixlab.engine.requests import require_count


@dataclass(frozen=True)
class Slot:
    """A parameter of a module: room for an argument of at most this many tokens."""

    name: str
    tokens: int

    def __post_init__(self) -> None:
        require_count("A slot's length", self.tokens)


class Piece(NamedTuple):
    """Neighbouring tokens on their way into a prompt."""

    module: str | None  # None for the text that ends the prompt
    token_ids: list[int]
    position: int  # in the schema
    is_stored: bool


class Span(NamedTuple):
    """Where a piece went, and how it got its keys."""

    name: str | None  # of its module
    start: int  # among the prompt's tokens
    position: int  # its first position id
    tokens: int
    source: Literal["stored", "moved", "computed"]


@dataclass(frozen=True)
class Module:
    name: str
    group: str  # its union's name, or else its own
    position: int
    parts: list[list[int] | Slot]  # never two lists in a row

    @property
    def slots(self) -> list[Slot]:
        return [part for part in self.parts if isinstance(part, Slot)]

    @property
    def positions(self) -> range:
        return range(self.position, self.position + sum(map(_length, self.parts)))

    def with_placeholders(self, placeholder: int) -> list[int]:
        runs = ([placeholder] * part.tokens if isinstance(part, Slot) else part for part in self.parts)
        return [token for run in runs for token in run]

    def pieces(self, arguments: dict[str, list[int]]) -> Iterator[Piece]:
        """An argument takes the first positions of its slot. The placeholders' keys are never used."""
        position = self.position
        for part in self.parts:
            if not isinstance(part, Slot):
                yield Piece(self.name, part, position, is_stored=True)
            elif len(argument := arguments[part.name]) > part.tokens:
                raise InputError(
                    f"The argument '{part.name}' has {len(argument)} tokens, and its slot in '{self.name}' "
                    f"holds {part.tokens}. Shorten it, or widen the slot."
                )
            elif argument:
                yield Piece(self.name, argument, position, is_stored=False)
            position += _length(part)


def recompute_starts(pieces: Sequence[Piece], share: float, exact_position: int | None) -> Iterator[Piece]:
    """EPIC's rule: give up the start of every stored piece, unless it both led its module and leads now."""
    for place, piece in enumerate(pieces):
        if not piece.is_stored or (place == 0 and piece.position == exact_position):
            yield piece
            continue
        count = math.ceil(round(share * len(piece.token_ids), 6))  # 0.1 * 30 is a hair above 3
        if start := piece.token_ids[:count]:
            yield piece._replace(token_ids=start, is_stored=False)
        if rest := piece.token_ids[count:]:
            yield piece._replace(token_ids=rest, position=piece.position + count)


def place(pieces: Sequence[Piece], close_gaps: bool) -> Iterator[Span]:
    start = 0
    for name, token_ids, schema_position, is_stored in pieces:
        position = start if close_gaps else schema_position
        span = Span(name, start, position, len(token_ids), "computed")
        if is_stored:
            span = span._replace(source="stored" if position == schema_position else "moved")
        yield span
        start += len(token_ids)


def _length(part: list[int] | Slot) -> int:
    return part.tokens if isinstance(part, Slot) else len(part)
