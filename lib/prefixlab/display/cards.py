"""What the drawings of `templates/cards.html` leave out, so that any object gives a small one."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from markupsafe import Markup

from prefixlab.display import macros

MOST_BRANCHES = 14
MOST_FORKS = 5  # below one branch

T = TypeVar("T")

draw = macros("cards")


def shortened(value: object, most_characters: int = 60) -> str:
    """`value` as text for a card, with an ellipsis for its middle if it is long."""
    whole, half = str(value), most_characters // 2
    shown = whole if len(whole) <= most_characters else f"{whole[:half]}…{whole[-half:]}"
    return shown.encode(errors="replace").decode()


def shares(parts: Mapping[str, tuple[int, str]]) -> Markup:
    """A bar of the parts of a whole, from their names to their sizes and colours."""
    shown = [(name, size, colour) for name, (size, colour) in parts.items() if size > 0]
    legend = [(f"{size:,} {name}", colour) for name, size, colour in shown]
    return draw.bar([part[1:] for part in shown], legend)


def outline(
    roots: Sequence[T],
    below: Callable[[T], Sequence[T]],
    weight: Callable[[T], float],
    line: Callable[[T], str],
) -> Markup:
    """The heaviest branches of a tree, with a count of those left out at each fork."""
    chosen: set[T] = set()
    frontier = heapq.nlargest(MOST_FORKS, roots, key=weight)
    while frontier and len(chosen) < MOST_BRANCHES:
        frontier.remove(heaviest := max(frontier, key=weight))
        chosen.add(heaviest)
        frontier += heapq.nlargest(MOST_FORKS, below(heaviest), key=weight)

    def lines(siblings: Sequence[T]) -> list[tuple[str, Any]]:
        shown = [(line(branch), lines(below(branch))) for branch in siblings if branch in chosen]
        hidden = len(siblings) - len(shown)
        more = draw.soft(f"… {hidden:,} more {'branch' if hidden == 1 else 'branches'}")
        return [*shown, (more, [])] if hidden else shown

    return draw.outline(lines(roots))
