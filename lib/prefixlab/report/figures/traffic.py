"""The shape of a Workload, and how much of it a cache could hold."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from prefixlab.base import units
from prefixlab.base.units import Format
from prefixlab.report.style import BLUE, GREY, INK, ORANGE, label_axis, legend_above, new_figure


def lengths(quantiles: pd.DataFrame) -> Figure:
    """Columns: share, input_tokens, output_tokens."""
    figure, axes = new_figure(height=2.9)
    for name, colour, line in (("input", BLUE, "-"), ("output", ORANGE, "--")):
        tokens = quantiles[f"{name}_tokens"].clip(lower=1)  # a logarithmic axis has no zero
        axes.plot(tokens, quantiles["share"], line, color=colour, linewidth=2, label=name)
    axes.set_ylim(0, 1)
    label_axis(axes.xaxis, "Tokens in a request", units.compact, log=True)
    label_axis(axes.yaxis, "Requests this short", units.percent)
    legend_above(figure, axes)
    return figure


def arrivals(rates: pd.DataFrame) -> Figure:
    """Columns: start_s, end_s, requests_per_hour."""
    figure, axes = new_figure(height=2.5)
    span_s = rates["end_s"].iloc[-1]
    unit, unit_s = ("Days", 86_400) if span_s > 2e5 else ("Hours", 3600) if span_s > 7200 else ("Minutes", 60)
    axes.stairs(rates["requests_per_hour"], [0, *rates["end_s"] / unit_s], fill=True, color=BLUE, linewidth=0)
    axes.margins(x=0)
    label_axis(axes.xaxis, f"{unit} from the first request", units.number)
    label_axis(axes.yaxis, "Requests an hour", units.compact)
    return figure


def hit_rate_curve(curve: pd.DataFrame, label: str, ticks: Format, marks: dict[str, float]) -> Figure:
    """`read_share_of_input` against the curve's first column, with a named line at each of `marks`."""
    figure, axes = new_figure(height=2.9)
    sns.lineplot(curve, x=curve.columns[0], y="read_share_of_input", color=BLUE, linewidth=2, ax=axes)
    for name, place in marks.items():
        axes.axvline(place, color=GREY, linestyle="--", linewidth=1)
        axes.text(place, 1.02, name, transform=axes.get_xaxis_transform(), ha="center", size=10.5, color=INK)
    axes.set_ylim(0, 1.02)
    label_axis(axes.xaxis, label, ticks, log=True)
    label_axis(axes.yaxis, "Input read from the cache", units.percent)
    return figure


def hit_rate_by_ttl(curve: pd.DataFrame) -> Figure:
    figure = hit_rate_curve(curve, "TTL", units.duration, {"5 minutes": 300, "1 hour": 3600})
    figure.axes[0].set_xticks([1, 10, 60, 300, 3600, 21_600, 86_400])
    return figure
