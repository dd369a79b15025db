"""Threshold sweeps in words, a table and charts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from leakgauge.counts.thresholds.simulation import Curve, Thresholds
from leakgauge.report.page import Line, Lines, Page, TextTable
from leakgauge.report.phrases.wording import number

TITLES = {
    "capacity": "Capacity-achieving designs at a rate of 0.1",
    "capacity-transition": "Phase transitions of capacity-achieving designs, N = 30",
    "regular": "k-regular designs at a rate of 0.1",
    "regular-transition": "Phase transitions of 3-regular designs",
    "chosen": "The chosen designs",
}
AXES = {"beta": "β, articles per user", "rate": "rate, share of users interested"}
MOST_PRINTED_POINTS = 30


def page(found: Thresholds) -> Page:
    curves = sorted(
        found.curves, key=lambda curve: (list(TITLES).index(curve.experiment), curve.decoder)
    )
    charts = [_chart(list(own)) for _, own in groupby(curves, lambda c: (c.experiment, c.decoder))]
    thresholds = [
        [
            curve.experiment,
            curve.design,
            curve.decoder,
            "β" if curve.axis == "beta" else "rate",
            f"{curve.theory_threshold:.4f}",
            number(curve.nearly_exact_threshold, ".4g"),
            number(curve.exact_threshold, ".4g"),
        ]
        for curve in curves
    ]
    points = [
        [
            curve.design,
            curve.decoder,
            f"{point.beta:g}",
            f"{point.rate:g}",
            f"{point.error.estimate * found.users:,.1f}",
            point.exact_trials.percent(0),
        ]
        for curve in curves
        for point in curve.points
    ]
    header = ["experiment", "design", "decoder", "in", "theory", "nearly exact", "exact"]
    tables = [TextTable("Thresholds", header, thresholds, printed=True)]
    if len(points) <= MOST_PRINTED_POINTS:
        header = ["design", "decoder", "β", "rate", "mean errors", "trials without an error"]
        tables.append(TextTable("Each point", header, points, printed=True))
    return Page(
        f"Recovery on generated designs of {found.users:,} users, {found.trials} trials a point, "
        f"under the defense {found.defense}",
        [
            "A measured threshold is the hardest point up to which 9 trials in 10 have no error "
            "(exact), or one in 1,000 users at most (nearly exact).",
            "Theory is density evolution for bounds, on exact counts and without coupling. At "
            "a rate r of 0.1 it allows no design a β below √(r(1 - r)) = 0.3; bayes is not held to "
            "that.",
        ],
        charts,
        tables,
    )


def _chart(curves: Sequence[Curve]) -> Lines:
    lines = []
    for colour, curve in enumerate(curves):
        x = [getattr(point, curve.axis) for point in curve.points]
        lines.append(Line(curve.design, x, [point.error for point in curve.points], colour=colour))
        label = "density evolution" if curve is curves[-1] else ""
        lines.append(Line(label, x, [point.theory for point in curve.points], True, colour))
    first = curves[0]
    errors = "share unresolved" if first.decoder == "bounds" else "share of bits wrong"
    return Lines(f"{TITLES[first.experiment]}: {first.decoder}", AXES[first.axis], errors, lines)
