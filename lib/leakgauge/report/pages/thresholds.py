"""The report of `thresholds`: where the recovery of users' values stops working."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from leakgauge.counts.thresholds.simulation import Curve, Thresholds
from leakgauge.report.page import Line, Lines, Page, Section, TextTable
from leakgauge.report.phrases import terms
from leakgauge.report.phrases.basics import number
from leakgauge.sentences import counted

TITLES = {
    "capacity": "Designs that need the fewest articles, at a rate of 0.1",
    "capacity-transition": "Designs that need the fewest articles (N = 30), at each rate",
    "regular": "Designs with k articles for every user, at a rate of 0.1",
    "regular-transition": "Designs with 3 articles for every user, at each rate",
    "chosen": "The chosen designs",
}
AXES = {"beta": "β, articles per user", "rate": "rate, share of users interested"}
MOST_PRINTED_POINTS = 30


def page(found: Thresholds) -> Page:
    curves = sorted(
        found.curves, key=lambda curve: (list(TITLES).index(curve.experiment), curve.decoder)
    )
    charts = [
        _chart(list(alike)) for _, alike in groupby(curves, attrgetter("experiment", "decoder"))
    ]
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
    header = ["experiment", "design", "decoder", "threshold in", "theory", "nearly exact", "exact"]
    tables = [TextTable("Thresholds", header, thresholds, printed=True)]
    if len(points) <= MOST_PRINTED_POINTS:
        header = ["design", "decoder", "β", "rate", "mean errors", "trials without an error"]
        tables.append(TextTable("Each point", header, points, printed=True))
    defense = "exact counts" if found.defense == "none" else f"counts under {found.defense}"
    sentences = [
        "A design says which articles go to which users. β is the number of articles divided by "
        "the number of users, and the rate is the share of users whose value is 1. Recovery gets "
        "harder with fewer articles, and with a rate nearer to a half.",
        "A measured threshold is the hardest point up to which 9 trials in 10 have no error "
        "(exact), or at most one error for every 1,000 users (nearly exact).",
        "Each decoder is an attack on the counts: "
        + terms.explain_attacks((curve.decoder for curve in curves), terms.COUNT_ATTACKS),
        "The theory, called density evolution, predicts how far plain deduction gets on exact "
        "counts of a large design that is not coupled. At a rate r of 0.1 it allows no design a β "
        "below √(r(1 - r)) = 0.3. A decoder that weighs probabilities can do with less.",
    ]
    return Page(
        title=f"Recovery from {defense}, on generated designs of {counted(found.users, 'user')}, "
        f"with {counted(found.trials, 'trial')} at each point",
        main=Section("Where recovery stops working", sentences, charts, tables),
    )


def _chart(curves: Sequence[Curve]) -> Lines:
    lines = []
    for colour, curve in enumerate(curves):
        x = [getattr(point, curve.axis) for point in curve.points]
        lines.append(Line(curve.design, x, [point.error for point in curve.points], colour=colour))
        label = "theory" if curve is curves[-1] else ""
        lines.append(Line(label, x, [point.theory for point in curve.points], True, colour))
    first = curves[0]
    errors = "share unresolved" if first.decoder == "bounds" else "share of values wrong"
    return Lines(
        f"{TITLES[first.experiment]}, decoded by “{first.decoder}”", AXES[first.axis], errors, lines
    )
