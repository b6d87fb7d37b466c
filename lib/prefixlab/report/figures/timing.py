"""Measured times. The tables are those of `prefixlab.measure.summary`, of Trials and of an Audit."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from prefixlab.base import units
from prefixlab.report import style
from prefixlab.report.figures.bars import stacked_bars
from prefixlab.report.style import label_axis, legend_above, new_figure, wrapped

STATES = {"cold": (style.ORANGE, "s"), "warm": (style.BLUE, "o")}
LINES = ["-", "--", ":", "-."]


def cold_against_warm(times: pd.DataFrame) -> Figure:
    """Medians, a band up to p95, and the hardware's floor where it is known."""
    figure, axes = new_figure(height=3.7)
    prefix = times["prefix_tokens"].astype(float)
    for state, (colour, marker) in STATES.items():
        median, floor = times[f"{state}_p50_ms"], times[f"{state}_floor_ms"]
        axes.plot(prefix, median, color=colour, marker=marker, label=state)
        axes.fill_between(prefix, median, times[f"{state}_p95_ms"], color=colour, alpha=0.2, linewidth=0)
        if floor.notna().any():
            axes.plot(prefix, floor, color=colour, linestyle=":", label=f"{state} floor")
    label_axis(axes.xaxis, "Prefix (tokens)", units.compact, log=True)
    label_axis(axes.yaxis, "Time to first token", units.ms, log=True)
    legend_above(figure, axes)
    return figure


def time_split(split: pd.DataFrame) -> Figure:
    parts = {
        "decode_ms": ("decode", style.GREY),
        "suffix_ms": ("suffix", style.BLUE),
        "prefix_ms": ("prefix: what a hit saves", style.ORANGE),
    }
    labels = split["prefix_tokens"].map("{:,}-token prefix".format)
    return stacked_bars(split, labels, parts, "Time for one cold request", units.ms)


def gain_by_output(gains: pd.DataFrame) -> Figure:
    """A line for each prefix length; four at most stay apart."""
    figure, axes = new_figure()
    for (prefix, rows), colour, line in zip(
        gains.groupby("prefix_tokens"), style.PALETTE, LINES, strict=False
    ):
        axes.plot(
            rows["output_tokens"], rows["saved_share"], line, color=colour, label=f"{prefix:,}-token prefix"
        )
    axes.set_ylim(0, 1)
    label_axis(axes.xaxis, "Output (tokens)", units.compact, log=True)
    label_axis(axes.yaxis, "Share of the time that a hit saves", units.percent)
    legend_above(figure, axes)
    return figure


def distributions(samples: pd.DataFrame, group: str, time: str, label: str, hue: str | None = None) -> Figure:
    """Every sample of each group, with a tick at the group's median."""
    samples = samples.astype({group: object, time: float}).dropna(subset=time)
    medians = samples.groupby(group, sort=False)[time].median()
    figure, axes = new_figure(height=1.2 + 0.4 * len(medians))
    # Spread by position, not at random, so that the figure is the same every time.
    height = pd.factorize(samples[group])[0] + (samples.groupby(group).cumcount() % 7 - 3) * 0.08
    sns.scatterplot(samples, x=time, y=height, hue=hue, style=hue, s=22, alpha=0.8, linewidth=0, ax=axes)
    axes.plot(medians, range(len(medians)), "|", color=style.INK, markersize=20, mew=2, label="median")
    axes.set_yticks(
        range(len(medians)), [wrapped(name, 34) for name in medians.index], size=10.5, linespacing=1
    )
    axes.set(ylabel="", xlim=(0, None), ylim=(len(medians) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)
    label_axis(axes.xaxis, label, units.ms)
    legend_above(figure, axes)
    return figure
