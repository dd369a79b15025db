"""Charts as SVG images, all in one style."""

from __future__ import annotations

import base64
import io
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from leakgauge.report.page import Bars, Lines

COLOURS = ["#0b62a4", "#c8551b", "#1b8a5a", "#8a4fa3", "#a88400", "#b03060"]
GREY = "#8a9099"
STYLE: Any = {
    "text.parse_math": False,  # a user's $x^$ is text
    "svg.hashsalt": "leakgauge",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "legend.frameon": False,
}


def image_uri(chart: Bars | Lines) -> str:
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(5.6, 3.3), layout="constrained")
        if isinstance(chart, Bars):
            _draw_bars(figure.subplots(), chart)
        else:
            _draw_lines(figure.subplots(), chart)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _draw_bars(axes: Axes, chart: Bars) -> None:
    bars = list(chart.bars.values())
    axes.barh(
        list(chart.bars),
        [bar.estimate for bar in bars],
        xerr=[[bar.estimate - bar.low for bar in bars], [bar.high - bar.estimate for bar in bars]],
        color=[GREY if name == chart.baseline else COLOURS[0] for name in chart.bars],
        height=0.6,
        capsize=3,
    )
    axes.axvline(chart.bars[chart.baseline].estimate, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(0, 1), xlabel=chart.axis)
    axes.invert_yaxis()


def _draw_lines(axes: Axes, chart: Lines) -> None:
    for line in chart.lines:
        style = (
            {"linestyle": "--", "color": GREY} if line.dashed else {"marker": "o", "markersize": 3}
        )
        axes.plot(line.x, line.y, label=line.label, **style)
    if chart.log_y:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")  # the usual labels are mathematical text
        axes.yaxis.set_minor_formatter("")
    if all(isinstance(x, int) for line in chart.lines for x in line.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=chart.x_axis, ylabel=chart.y_axis)
    axes.legend()
