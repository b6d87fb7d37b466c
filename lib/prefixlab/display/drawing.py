"""The pieces from which objects draw themselves in a notebook.

Text takes the page's own colour and fills are translucent, so one drawing suits light and dark themes.
Styles are inline, since a notebook that is not trusted loses its style sheets.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import TypeVar

# Okabe and Ito's colours, as in the figures.
CACHED, COMPUTED, GENERATED = "rgba(0,140,220,.32)", "rgba(230,159,0,.38)", "rgba(0,158,115,.34)"
FAINT, LINE = "rgba(128,128,128,.16)", "rgba(128,128,128,.55)"
INDENTED = f"margin-left:.6em;padding-left:1em;border-left:2px solid {LINE}"
MOST_BRANCHES = 14
MOST_FORKS = 5  # below one branch

T = TypeVar("T")


def text(value: object, most_characters: int = 60) -> str:
    """Anyone's text as HTML, with its middle left out if it is long."""
    whole, half = str(value), most_characters // 2
    shown = whole if len(whole) <= most_characters else f"{whole[:half]}…{whole[-half:]}"
    return escape(shown.encode(errors="replace").decode())


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def soft(html: str) -> str:
    return f'<span style="opacity:.75;font-size:.9em">{html}</span>'


def filled(html: str, colour: str, style: str = "") -> str:
    return f'<span style="background:{colour};border-radius:3px;padding:1px 3px;{style}">{html}</span>'


def bar(parts: Mapping[str, tuple[float, str]]) -> str:
    """Parts of a whole, from their captions to their sizes and colours, above a legend."""
    total = sum(size for size, _ in parts.values())
    shown = {caption: part for caption, part in parts.items() if part[0] > 0}
    fills = "".join(
        f'<div style="width:{100 * size / total:.2f}%;background:{colour}"></div>'
        for size, colour in shown.values()
    )
    legend = " ".join(
        filled(soft(escape(caption)), colour, "white-space:nowrap") for caption, (_, colour) in shown.items()
    )
    return f'<div style="display:flex;height:10px;margin:4px 0">{fills}</div>{legend}'


def card(title: str, facts: Iterable[str], *sections: str) -> str:
    """`title` and `facts` are HTML. The classes keep Jupyter from reading dollar amounts as formulas."""
    rows = [f"<strong>{title}</strong> {soft(' · '.join(facts))}", *filter(None, sections)]
    body = "".join(f'<div style="margin:6px 0">{row}</div>' for row in rows)
    style = f"max-width:52em;padding:4px 12px;border:1px solid {LINE};border-radius:6px;line-height:1.6"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style};overflow-wrap:anywhere">{body}</div>'


def tree(
    roots: Sequence[T],
    below: Callable[[T], Sequence[T]],
    weight: Callable[[T], float],
    draw: Callable[[T], str],
) -> str:
    """An outline of the heaviest branches, with a count of those left out at each fork."""
    chosen: set[T] = set()
    frontier = heapq.nlargest(MOST_FORKS, roots, key=weight)
    while frontier and len(chosen) < MOST_BRANCHES:
        frontier.remove(heaviest := max(frontier, key=weight))
        chosen.add(heaviest)
        frontier += heapq.nlargest(MOST_FORKS, below(heaviest), key=weight)

    def outline(siblings: Sequence[T], style: str = INDENTED) -> str:
        rows = [draw(branch) + outline(below(branch)) for branch in siblings if branch in chosen]
        if hidden := len(siblings) - len(rows):
            rows.append(soft(f"… {hidden:,} more {'branch' if hidden == 1 else 'branches'}"))
        lines = "".join(f'<div style="margin-top:4px">{row}</div>' for row in rows)
        return f'<div style="{style}">{lines}</div>' if rows else ""

    return outline(roots, style="")
