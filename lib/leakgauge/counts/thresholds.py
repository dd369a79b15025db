"""The job `thresholds`: where recovery stops working on random designs, measured and in theory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, takewhile
from operator import attrgetter

import numpy as np
import pandas as pd

from leakgauge.caveats import warning
from leakgauge.counts.decoding import DECODERS
from leakgauge.counts.decoding.certainty import UNRESOLVED
from leakgauge.counts.decoding.decoders import decode
from leakgauge.counts.decoding.problem import simulate
from leakgauge.counts.defenses import defenses_for
from leakgauge.counts.design import draw_design
from leakgauge.counts.settings import DesignSettings, Series, ThresholdSettings
from leakgauge.counts.theory import (
    Degrees,
    optimal_beta,
    threshold_beta,
    threshold_rate,
    unresolved_share,
)
from leakgauge.outcome import Outcome, Run
from leakgauge.report import phrases
from leakgauge.report.page import Line, Lines, Page, Section, TextTable
from leakgauge.report.phrases import number
from leakgauge.runs.spark import run_tasks
from leakgauge.runs.workspace import Record
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate, share_over_trials, wilson

LEAST_SUCCESS_SHARE = 0.9  # of the trials, for a point to be within a measured threshold
NEARLY_EXACT_ERROR = 1e-3  # the share of users that a nearly exact trial may miss

TITLES = {
    "capacity": "Designs that need the fewest articles, at a rate of 0.1",
    "capacity-transition": "Designs that need the fewest articles (N = 30), at each rate",
    "regular": "Designs with k articles for every user, at a rate of 0.1",
    "regular-transition": "Designs with 3 articles for every user, at each rate",
    "chosen": "The chosen designs",
}
AXES = {"beta": "β, articles per user", "rate": "rate, share of users interested"}
MOST_PRINTED_POINTS = 30


@dataclass(frozen=True)
class Point:
    """The trials of one decoder at one beta and rate."""

    beta: float
    rate: float
    error: Estimate  # the share of users whom `bounds` leaves unresolved, or another gets wrong
    exact_trials: Estimate  # the share of trials without any error
    nearly_exact_trials: float
    theory: float  # the error of `bounds` by density evolution, without coupling or a defense


@dataclass(frozen=True)
class Curve:
    """One decoder on one series of designs and rates.

    Its thresholds are values of the `axis`, which is beta or the rate. A measured threshold is the
    hardest point at which 9 trials in 10 succeed, as they also do at all easier points.
    """

    experiment: str
    design: str
    decoder: str
    axis: str
    theory_threshold: float  # of `bounds`, by density evolution
    optimum: float | None  # the lowest beta that any degrees allow `bounds`
    exact_threshold: float | None
    nearly_exact_threshold: float | None
    points: list[Point]


@dataclass(frozen=True)
class Thresholds:
    """The findings of `thresholds`."""

    users: int
    trials: int
    defense: str
    unconverged_trials: int
    curves: list[Curve]


def run(settings: ThresholdSettings, run: Run) -> Outcome:
    """Run every trial as part of a Spark task, and save a row for each."""
    all_series = settings.series()
    defenses_for([settings.defense], settings.users)  # refuses a bad level before any task starts
    items = [
        (series.experiment, series.label, design, rate, trial)
        for series in all_series
        for design, rate in series.points
        for trial in range(settings.trials)
    ]

    def run_trials() -> Record:
        answers = run_tasks(run.workspace.spark, partial(run_trial, settings), items)
        return {"rows": [row for answer in answers for row in answer]}

    rows = pd.DataFrame(run.workspace.stage("run trials", run_trials)["rows"])
    (run.result / "trials").write_rows(rows)
    curves = [curve for series in all_series for curve in curves_of(series, rows, settings)]
    unconverged = int((~rows.converged).sum())
    found = Thresholds(settings.users, settings.trials, settings.defense, unconverged, curves)
    unsettled = warning(
        f"The decoder did not settle in {counted(unconverged, 'trial')}, so its last guesses were "
        "scored."
    )
    caveats = [unsettled] if unconverged else []
    return Outcome(found, page(found), caveats=caveats, is_generated=True)


def run_trial(
    settings: ThresholdSettings, item: tuple[str, str, DesignSettings, float, int]
) -> list[Record]:
    """Draw a design and its users' bits, and give a row for each decoder of their release."""
    experiment, label, shape, rate, trial = item
    users, ones = settings.users, round(rate * settings.users)
    random = np.random.default_rng([settings.seed, trial, shape.articles, ones])
    design, bits = draw_design(shape, random), random.permutation(users) < ones
    release = simulate(design, bits, defenses_for([settings.defense], users)[0], random)[0]
    rows = []
    for decoder in dict.fromkeys(settings.decoders):
        decoded = decode(decoder, release, trial)
        wrong = int((decoded.guesses != bits).sum())
        unresolved = int((decoded.states == UNRESOLVED).sum())
        rows.append(
            {
                "experiment": experiment,
                "design": label,
                "decoder": decoder,
                "beta": shape.articles / users,
                "rate": rate,
                "trial": trial,
                "errors": unresolved if decoder == "bounds" else wrong,
                "unresolved": unresolved,
                "wrong_bits": wrong,
                "converged": decoded.run_status.converged,
            }
        )
    return rows


def curves_of(series: Series, rows: pd.DataFrame, settings: ThresholdSettings) -> Iterator[Curve]:
    """A curve for each decoder, from the trials' rows."""
    first, rate = series.points[0]
    degrees = first.degrees

    def article_degrees(beta: float) -> Degrees:
        return Degrees.around(max(1.0, degrees.mean / beta))

    if series.axis == "beta":
        predicted, optimum = threshold_beta(degrees, rate), optimal_beta(rate)
    else:
        predicted = threshold_rate(degrees, article_degrees(first.articles / first.users))
        optimum = None
    in_series = rows[(rows.experiment == series.experiment) & (rows.design == series.label)]
    for decoder in dict.fromkeys(settings.decoders):
        by_point = in_series[in_series.decoder == decoder].groupby(["beta", "rate"])
        points = [
            Point(
                float(beta),
                float(rate),
                share_over_trials(errors, settings.users),
                wilson(float((errors == 0).mean()), len(errors)),
                float((errors <= NEARLY_EXACT_ERROR * settings.users).mean()),
                unresolved_share(degrees, article_degrees(beta), rate),
            )
            for (beta, rate), errors in by_point.errors
        ]
        yield Curve(
            series.experiment,
            series.label,
            decoder,
            series.axis,
            predicted,
            optimum,
            _measured_threshold(points, series.axis, lambda point: point.exact_trials.estimate),
            _measured_threshold(points, series.axis, lambda point: point.nearly_exact_trials),
            points,
        )


def _measured_threshold(
    points: list[Point], axis: str, successes: Callable[[Point], float]
) -> float | None:
    """A higher beta is easier to decode, and so is a lower rate. None if the easiest fails."""
    easiest_first = points[::-1] if axis == "beta" else points
    reached = list(takewhile(lambda point: successes(point) >= LEAST_SUCCESS_SHARE, easiest_first))
    return getattr(reached[-1], axis) if reached else None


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
        + phrases.explain_attacks((curve.decoder for curve in curves), DECODERS),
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
