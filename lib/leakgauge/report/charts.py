"""Charts as SVG images, all in one style."""

from __future__ import annotations

import base64
import io
import warnings
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from leakgauge.report.page import Bars, Chart, Line, Lines, printable
from leakgauge.statistics import Estimate

COLOURS = [
    "#0b62a4",
    "#c8551b",
    "#1b8a5a",
    "#8a4fa3",
    "#a88400",
    "#b03060",
    "#2a9db0",
    "#4d4d4d",
    "#7a5230",
]
GREY = "#8a9099"
# Bars are light enough for their black whiskers to show.
GREY_BAR, BLUE_BAR, RED_BAR = "#b4b9c0", "#5b9bd0", "#e0776f"
LONGEST_LABEL = 34
STYLE: Any = {
    "text.parse_math": False,  # a user's $x^$ is text
    "svg.hashsalt": "leakgauge",
    "svg.fonttype": "none",  # the browser has fonts for every script
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9.5,
}


def image_uri(chart: Chart) -> str:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.6, 3.5), layout="constrained")
        FigureCanvasSVG(figure)
        if isinstance(chart, Bars):
            figure.set_figheight(max(2.1, 1 + 0.28 * len(chart.bars)))
            (_draw_pairs if chart.beside else _draw_bars)(figure.subplots(), chart)
        else:
            _draw_lines(figure, chart)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def alt_text(chart: Chart) -> str:
    """What a screen reader says in place of the image."""
    if isinstance(chart, Lines):
        return f"A chart of {chart.y_axis} against {chart.x_axis}."
    figures = [f"{_short(name)}: {_bar_figure(chart, bar)}" for name, bar in chart.bars.items()]
    return f"A bar chart of {chart.axis}. {'; '.join(figures)}."


def _short(label: str) -> str:
    return printable(label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…")


def _draw_bars(axes: Axes, chart: Bars) -> None:
    bars, places = list(chart.bars.values()), range(len(chart.bars))
    below = [bar.estimate - bar.low for bar in bars]
    above = [bar.high - bar.estimate for bar in bars]
    axes.barh(
        places,
        [bar.estimate for bar in bars],
        tick_label=[_short(name) for name in chart.bars],
        xerr=[below, above] if any(below + above) else None,
        color=[_bar_colour(chart, name) for name in chart.bars],
        height=0.6,
        error_kw={"capsize": 2, "linewidth": 1},
    )
    for place, bar in zip(places, bars, strict=True):
        label = _bar_figure(chart, bar)
        axes.text(1.03, place, label, transform=axes.get_yaxis_transform(), va="center")
    if chart.baseline is not None:
        axes.axvline(chart.bars[chart.baseline].estimate, color=GREY, linestyle="--", linewidth=1)
    if chart.limit is not None:
        axes.axvline(chart.limit, color="black", linestyle="--", linewidth=1)
        axes.text(chart.limit, 1.02, "limit", transform=axes.get_xaxis_transform(), ha="center")
    if not chart.is_risk:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    fills_scale = chart.is_risk or max(bar.high for bar in bars) > 0.5
    axes.set(xlim=(0, 1 if fills_scale else None), ylim=(len(bars) - 0.4, -0.6), xlabel=chart.axis)
    axes.locator_params(axis="x", nbins=5)


def _bar_colour(chart: Bars, name: str) -> str:
    if name == chart.baseline:
        return GREY_BAR
    is_above_limit = chart.limit is not None and chart.bars[name].estimate > chart.limit
    return RED_BAR if is_above_limit else BLUE_BAR


def _bar_figure(chart: Bars, bar: Estimate) -> str:
    return f"{bar.estimate:.2f}" if chart.is_risk else f"{bar.estimate:.1%}"


def _draw_pairs(axes: Axes, chart: Bars) -> None:
    places = range(len(chart.bars))
    grey, blue = list(chart.beside.values()), [bar.estimate for bar in chart.bars.values()]
    axes.barh(places, grey, height=-0.38, align="edge", color=GREY_BAR, label=chart.legend[0])
    axes.barh(places, blue, height=0.38, align="edge", color=BLUE_BAR, label=chart.legend[1])
    axes.set_yticks(places, [_short(name) for name in chart.bars])
    axes.set(xlabel=chart.axis, ylim=(len(places) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=5)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)


def _draw_lines(figure: Figure, chart: Lines) -> None:
    axes = figure.subplots()
    solid = [line for line in chart.lines if not line.dashed]
    right: Any = axes.twinx() if any(line.on_right for line in chart.lines) else None
    for line in chart.lines:
        number = line.colour if line.dashed or line.colour is not None else solid.index(line)
        colour = GREY if number is None else COLOURS[number % len(COLOURS)]
        _draw_line(right if line.on_right else axes, line, colour)
    scales = [
        (chart.log_x, axes.set_xscale, axes.xaxis),
        (chart.log_y, axes.set_yscale, axes.yaxis),
    ]
    if right is not None:
        right.set_ylabel(chart.right_axis)
        right.spines["right"].set_visible(True)
        scales.append((True, right.set_yscale, right.yaxis))
    for is_log, scale, axis in scales:
        if is_log and max(axis.get_data_interval()) > 0:
            scale("log", nonpositive="mask")
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
            axis.set_major_formatter("{x:g}")  # the usual labels are mathematical text
            axis.set_minor_formatter("")
    if not chart.log_x and all(isinstance(x, int) for line in chart.lines for x in line.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=chart.x_axis, ylabel=chart.y_axis)
    if chart.whole_scale:
        axes.set_ylim(-0.02, 1.02)
    if labels := [_short(line.label) for line in chart.lines if line.label]:
        columns = max(1, min(4, 62 // (6 + max(map(len, labels)))))
        figure.set_figheight(3.2 + 0.22 * -(-len(labels) // columns))
        figure.legend(loc="outside lower center", ncols=columns, columnspacing=1.2)


def _draw_line(axes: Axes, line: Line, colour: str) -> None:
    ends = [(y.estimate, y.low, y.high) if isinstance(y, Estimate) else (y, y, y) for y in line.y]
    middle, low, high = zip(*ends, strict=True) if ends else ((), (), ())
    has_dots = len(middle) == 1 if line.dashed else len(middle) <= 60 or not line.joined
    style = ":" if line.on_right else "-"
    axes.plot(
        line.x,
        middle,
        label=_short(line.label) or None,
        color=colour,
        linestyle="--" if line.dashed else style if line.joined else "",
        linewidth=1.1 if line.dashed else 1.5,
        marker="o" if has_dots else "",
        markersize=3,
    )
    if low != high and line.joined and len(middle) > 1:
        axes.fill_between(line.x, low, high, color=colour, alpha=0.15, linewidth=0)
    elif low != high:
        axes.vlines(line.x, low, high, color=colour, alpha=0.35, linewidth=1)
