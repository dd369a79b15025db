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
from matplotlib.ticker import LogLocator, MaxNLocator

from leakgauge.report.page import Bars, Line, Lines, printable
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
LONGEST_LABEL = 28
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


def image_uri(chart: Bars | Lines) -> str:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.6, 3.5), layout="constrained")
        FigureCanvasSVG(figure)
        if isinstance(chart, Bars):
            figure.set_figheight(max(2.2, 0.9 + 0.25 * len(chart.bars)))
            (_draw_pairs if chart.before else _draw_bars)(figure.subplots(), chart)
        else:
            _draw_lines(figure, chart)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _short(label: str) -> str:
    return printable(label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…")


def _draw_bars(axes: Axes, chart: Bars) -> None:
    bars = list(chart.bars.values())
    axes.barh(
        range(len(bars)),
        [bar.estimate for bar in bars],
        tick_label=[_short(name) for name in chart.bars],
        xerr=[[bar.estimate - bar.low for bar in bars], [bar.high - bar.estimate for bar in bars]],
        color=[GREY if name == chart.baseline else COLOURS[0] for name in chart.bars],
        height=0.6,
        error_kw={"capsize": 2, "linewidth": 1},
    )
    if chart.baseline is not None:
        axes.axvline(chart.bars[chart.baseline].estimate, color=GREY, linestyle="--", linewidth=1)
    widest = max(bar.high for bar in bars)
    axes.set(xlim=(0, 1 if chart.baseline or widest > 0.7 else None), xlabel=chart.axis)
    axes.set_ylim(len(bars) - 0.4, -0.6)


def _draw_pairs(axes: Axes, chart: Bars) -> None:
    places = range(len(chart.bars))
    before, after = list(chart.before.values()), [bar.estimate for bar in chart.bars.values()]
    axes.barh(places, before, height=-0.38, align="edge", color=GREY, label="before")
    axes.barh(places, after, height=0.38, align="edge", color=COLOURS[0], label="after")
    axes.set_yticks(places, [_short(name) for name in chart.bars])
    axes.set(xlabel=chart.axis, ylim=(len(places) - 0.4, -0.6))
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
