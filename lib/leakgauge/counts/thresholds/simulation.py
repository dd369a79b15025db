"""Simulated recovery on random designs, beside density evolution."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd

from leakgauge.counts.decoding.decoders import decode, simulate
from leakgauge.counts.defenses.defense import defenses_for
from leakgauge.counts.designs.degrees import Degrees, optimal_beta
from leakgauge.counts.designs.drawing import draw_design
from leakgauge.counts.settings import DesignSettings, Sweep, ThresholdSettings
from leakgauge.counts.thresholds import evolution
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks.mapping import run_tasks
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate, share_over_trials, wilson

RELIABLE = 0.9  # of the trials
NEARLY_ALL = 1e-3  # of the users may be in error


@dataclass(frozen=True)
class Point:
    """`error` is the share of users left unresolved by `bounds`, or wrong under another decoder."""

    beta: float
    rate: float
    error: Estimate
    exact_trials: Estimate
    nearly_exact_trials: float
    theory: float  # the share that density evolution leaves unresolved, uncoupled and undefended


@dataclass(frozen=True)
class Curve:
    """Thresholds lie along the axis. A measured one holds for 9 trials in 10, there and beyond."""

    experiment: str
    design: str
    decoder: str
    axis: str
    theory_threshold: float
    optimum: float | None
    exact_threshold: float | None
    nearly_exact_threshold: float | None
    points: list[Point]


@dataclass(frozen=True)
class Thresholds:
    users: int
    trials: int
    defense: str
    unconverged_trials: int
    curves: list[Curve]


def sweep_thresholds(
    settings: ThresholdSettings, trials: Location, workspace: Workspace
) -> Thresholds:
    """Run every trial as part of a Spark task, and save a row for each."""
    sweeps = settings.sweeps()
    defenses_for([settings.defense], settings.users)
    items = [
        (sweep.experiment, sweep.label, design, rate, trial)
        for sweep in sweeps
        for design, rate in sweep.points
        for trial in range(settings.trials)
    ]

    def run() -> Record:
        answers = run_tasks(workspace.spark, partial(_trial, settings), items)
        return {"rows": [row for answer in answers for row in answer]}

    rows = pd.DataFrame(workspace.stage("run trials", run)["rows"])
    trials.write_rows(rows)
    curves = [curve for sweep in sweeps for curve in _curves(sweep, rows, settings)]
    return Thresholds(
        settings.users, settings.trials, settings.defense, int((~rows.converged).sum()), curves
    )


def _trial(
    settings: ThresholdSettings, item: tuple[str, str, DesignSettings, float, int]
) -> list[Record]:
    experiment, label, shape, rate, trial = item
    users, ones = settings.users, round(rate * settings.users)
    random = np.random.default_rng([settings.seed, trial, shape.articles, ones])
    design, bits = draw_design(shape, random), random.permutation(users) < ones
    release = simulate(design, bits, defenses_for([settings.defense], users)[0], random)[0]
    rows = []
    for decoder in dict.fromkeys(settings.decoders):
        found = decode(decoder, release, trial)
        wrong, unresolved = int((found.guesses != bits).sum()), int((found.states == 0).sum())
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
                "converged": found.course.converged,
            }
        )
    return rows


def _curves(sweep: Sweep, rows: pd.DataFrame, settings: ThresholdSettings) -> Iterator[Curve]:
    first, rate = sweep.points[0]
    degrees = first.degrees

    def articles(beta: float) -> Degrees:
        return Degrees.around(max(1.0, degrees.mean / beta))

    if sweep.axis == "beta":
        theory, optimum = evolution.threshold_beta(degrees, rate), optimal_beta(rate)
    else:
        theory = evolution.threshold_rate(degrees, articles(first.articles / first.users))
        optimum = None
    own = rows[(rows.experiment == sweep.experiment) & (rows.design == sweep.label)]
    for decoder in dict.fromkeys(settings.decoders):
        points = [
            Point(
                float(beta),
                float(rate),
                share_over_trials(errors, settings.users),
                wilson(float((errors == 0).mean()), len(errors)),
                float((errors <= NEARLY_ALL * settings.users).mean()),
                evolution.unresolved_share(degrees, articles(beta), rate),
            )
            for (beta, rate), errors in own[own.decoder == decoder].groupby(["beta", "rate"]).errors
        ]
        easiest_first = points[::-1] if sweep.axis == "beta" else points
        reached = [
            [getattr(point, sweep.axis) for point in takewhile(is_met, easiest_first)]
            for is_met in (_is_exact, _is_nearly_exact)
        ]
        exact, nearly = (places[-1] if places else None for places in reached)
        yield Curve(
            sweep.experiment,
            sweep.label,
            decoder,
            sweep.axis,
            theory,
            optimum,
            exact,
            nearly,
            points,
        )


def _is_exact(point: Point) -> bool:
    return point.exact_trials.estimate >= RELIABLE


def _is_nearly_exact(point: Point) -> bool:
    return point.nearly_exact_trials >= RELIABLE
