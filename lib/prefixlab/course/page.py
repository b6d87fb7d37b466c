"""What a lesson shows, in the report's style. Every number is marked with its kind of evidence."""

import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure

from prefixlab.base import units
from prefixlab.base.errors import InputError
from prefixlab.base.units import Format
from prefixlab.report import blocks
from prefixlab.report.blocks import Evidence, Html
from prefixlab.report.style import PALETTE, label_axis, legend_above, new_figure

_STYLE = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
# A column's name says how to write it.
_FORMAT_BY_ENDING: dict[str, Format] = {
    "_ms": units.ms,
    "_s": units.duration,
    "_usd": units.usd,
    "share": units.percent,
    "utilisation": units.percent,
    "speedup": units.times,
    "_ratio": units.times,
    "p_value": "{:.1g}".format,
}


def say(sentence: str, evidence: Evidence, *more_evidence: Evidence) -> None:
    _show((blocks.plain(sentence) + blocks.mark(evidence, *more_evidence)).inside("p"))


def reveal(guess: Any, actual: float, what: str, written: Format, evidence: Evidence) -> None:
    """A result, and how near the learner's prediction came."""
    result = blocks.plain(f"{what}: {written(actual)}.").inside("strong") + blocks.mark(evidence)
    _show((result + blocks.plain(" " + judge(guess, actual, written))).inside("p", "reveal"))


def judge(guess: Any, actual: float, written: Format) -> str:
    if guess is ...:
        return "You made no prediction."
    if not isinstance(guess, Real) or math.isnan(guess):
        raise InputError(
            f"A prediction is a number, such as 12 or 0.5, not {guess!r}. Change it and run both cells."
        )
    predicted = float(guess)
    if abs(predicted - actual) <= 0.1 * abs(actual):
        return f"You predicted {written(predicted)}: close."
    direction = "too high" if predicted > actual else "too low"
    ratio = max(predicted / actual, actual / predicted) if predicted * actual > 0 else None
    return f"You predicted {written(predicted)}: {f'{units.times(ratio)} ' if ratio else ''}{direction}."


def table(rows: Any, caption: str, evidence: Evidence, *more_evidence: Evidence) -> None:
    """`rows` is a DataFrame or a list of dicts."""
    data = pd.DataFrame(rows)
    columns = {name: (_heading(name), _format_of(data[name])) for name in data.columns}
    _show(blocks.table(data, columns, "lesson", caption, evidence, *more_evidence))


def figure(drawing: Figure, data: pd.DataFrame, caption: str, evidence: Evidence, *more: Evidence) -> None:
    _show(blocks.figure(drawing, data, "lesson", caption, evidence, *more))


def lines(
    data: pd.DataFrame, x: str, y: str, by: str, labels: Mapping[str, str], model: str | None = None
) -> Figure:
    """`y` against a logarithmic `x`, a line for each value of `by`, with the column `model` dotted."""
    drawing, axes = new_figure(height=3.7)
    for (name, rows), colour, marker in zip(data.groupby(by, sort=False), PALETTE, "os^Dv", strict=False):
        axes.plot(rows[x].astype(float), rows[y], color=colour, marker=marker, label=name)
        if model:
            axes.plot(rows[x].astype(float), rows[model], ":", color=colour)
    is_share = _format_of(data[y]) is units.percent
    label_axis(axes.xaxis, labels[x], units.compact, log=True)
    label_axis(axes.yaxis, labels[y], _format_of(data[y]), log=not is_share)
    if is_share:
        axes.set_ylim(bottom=0)
    legend_above(drawing, axes)
    return drawing


def _heading(column: str) -> str:
    name = column.removesuffix("_ms").removesuffix("_s").removesuffix("_usd").replace("_", " ")
    return name[0].upper() + name[1:]


def _format_of(column: pd.Series) -> Format:
    plain = units.number if column.dtype.kind in "iuf" else units.text
    return next((form for end, form in _FORMAT_BY_ENDING.items() if str(column.name).endswith(end)), plain)


def _show(block: Html) -> None:
    # The last two classes stop Jupyter from reading the text between two dollar amounts as a formula.
    body = block.inside("div", "prefixlab-lesson tex2jax_ignore mathjax_ignore").html
    display(HTML(f"<style>{_STYLE}</style>{body}"))
