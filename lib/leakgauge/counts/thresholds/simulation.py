"""Decoding simulated releases on random designs, to compare with density evolution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd

from leakgauge.counts.decoding.bounds import UNRESOLVED
from leakgauge.counts.decoding.decoders import decode, simulate
from leakgauge.counts.defenses import defenses_for
from leakgauge.counts.designs.degrees import Degrees, optimal_beta
from leakgauge.counts.designs.drawing import draw_design
from leakgauge.counts.settings import DesignSettings, Series, ThresholdSettings
from leakgauge.counts.thresholds import evolution
from leakgauge.runs.spark import run_tasks
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate, share_over_trials, wilson

LEAST_SUCCESS_SHARE = 0.9  # of the trials, for a point to be within a measured threshold
NEARLY_EXACT_ERROR = 1e-3  # the share of users that a nearly exact trial may miss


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


def sweep_thresholds(
    settings: ThresholdSettings, trials: Location, workspace: Workspace
) -> Thresholds:
    """Run every trial as part of a Spark task, and save a row for each."""
    all_series = settings.series()
    defenses_for([settings.defense], settings.users)  # refuses a bad level before any task starts
    items = [
        (series.experiment, series.label, design, rate, trial)
        for series in all_series
        for design, rate in series.points
        for trial in range(settings.trials)
    ]

    def run() -> Record:
        answers = run_tasks(workspace.spark, partial(_run_trial, settings), items)
        return {"rows": [row for answer in answers for row in answer]}

    rows = pd.DataFrame(workspace.stage("run trials", run)["rows"])
    trials.write_rows(rows)
    curves = [curve for series in all_series for curve in _curves(series, rows, settings)]
    return Thresholds(
        settings.users, settings.trials, settings.defense, int((~rows.converged).sum()), curves
    )


def _run_trial(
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


def _curves(series: Series, rows: pd.DataFrame, settings: ThresholdSettings) -> Iterator[Curve]:
    """A curve for each decoder, from the trials' rows."""
    first, rate = series.points[0]
    degrees = first.degrees

    def article_degrees(beta: float) -> Degrees:
        return Degrees.around(max(1.0, degrees.mean / beta))

    if series.axis == "beta":
        theory, optimum = evolution.threshold_beta(degrees, rate), optimal_beta(rate)
    else:
        theory = evolution.threshold_rate(degrees, article_degrees(first.articles / first.users))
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
                evolution.unresolved_share(degrees, article_degrees(beta), rate),
            )
            for (beta, rate), errors in by_point.errors
        ]
        yield Curve(
            series.experiment,
            series.label,
            decoder,
            series.axis,
            theory,
            optimum,
            _measured_threshold(points, series.axis, _is_exact),
            _measured_threshold(points, series.axis, _is_nearly_exact),
            points,
        )


def _measured_threshold(
    points: list[Point], axis: str, succeeds: Callable[[Point], bool]
) -> float | None:
    """A higher beta is easier to decode, and so is a lower rate. None if the easiest fails."""
    easiest_first = points[::-1] if axis == "beta" else points
    reached = [getattr(point, axis) for point in takewhile(succeeds, easiest_first)]
    return reached[-1] if reached else None


def _is_exact(point: Point) -> bool:
    return point.exact_trials.estimate >= LEAST_SUCCESS_SHARE


def _is_nearly_exact(point: Point) -> bool:
    return point.nearly_exact_trials >= LEAST_SUCCESS_SHARE
