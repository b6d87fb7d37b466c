"""Numbers as a reader wants them: with a unit, and with no more digits than they deserve."""

import math
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

Format = Callable[[Any], str]


def _or_unknown(format_known: Format) -> Format:
    @wraps(format_known)
    def format_any(value: Any) -> str:
        return "unknown" if pd.isna(value) else format_known(value)

    return format_any


@_or_unknown
def text(value: object) -> str:
    return str(value)


@_or_unknown
def number(value: float) -> str:
    """Whole numbers from 100 up, and three significant digits below."""
    if math.isinf(value):
        return "unlimited"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(float(value), precision=3, fractional=False, trim="-")


@_or_unknown
def compact(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return number(value / size) + suffix
    return number(value)


@_or_unknown
def usd(value: float) -> str:
    sign, size = "−" if value < 0 else "", abs(value)
    if size >= 100 or size == round(size):
        return f"{sign}${size:,.0f}"
    decimals = max(2, 1 - math.floor(math.log10(size)))  # cents, or two significant digits below that
    return f"{sign}${size:.{decimals}f}"


@_or_unknown
def percent(share: float) -> str:
    """Shares near the ends keep a decimal, since 99.6% is not everything and 0.4% is not nothing."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    near_an_end = 0 < abs(share) < 0.1 or 0.95 < share < 1
    return f"{share:,.{int(near_an_end)}%}".replace(".0%", "%").replace("-", "−")


@_or_unknown
def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


@_or_unknown
def duration(seconds: float) -> str:
    if math.isinf(seconds):
        return "for ever"
    if seconds < 1:
        return f"{number(seconds * 1000)} ms"
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= (2 * size if unit == "days" else size):
            return f"{number(round(seconds / size, 1))} {unit}"
    return f"{number(seconds)} s"


@_or_unknown
def ms(milliseconds: float) -> str:
    return duration(milliseconds / 1000)


def usd_range(low: float, high: float) -> str:
    return "–".join(f"${compact(amount)}" if low >= 10_000 else usd(amount) for amount in (low, high))


def or_dash(format_: Format) -> Format:
    """For a value that is missing because it does not apply."""
    return lambda value: "–" if pd.isna(value) else format_(value)


def or_never(format_: Format) -> Format:
    """For a threshold."""
    return lambda value: "never" if math.isinf(value) else format_(value)


def plural(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def when(condition: object, sentence: str) -> str:
    return sentence if condition else ""
