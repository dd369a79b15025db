"""Counting each method's scores against the hidden labels, for the views `value` and `surest`.

Those views of the risk need *lifts*: a user's probability of a value, less the value's share. Most
methods give no probabilities, so their scores are first calibrated, each half of the scored users
on the other half.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.numbers import Scale
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import LabelSplit, has_label
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import GraphAttacker
from leakgauge.attributes.scoring.tally import add_tallies
from leakgauge.graph.chunks import Dense, Flags, Floats
from leakgauge.risk.calibration import Calibration, calibrate_halves
from leakgauge.risk.counting import Separation, count_lifts
from leakgauge.runs.hashing import seeded_draws

# Scores are calibrated on the driver, on a sample where these limits would be passed.
MAX_CALIBRATION_CELLS = 2_000_000  # scored users times values, for each method
MAX_CALIBRATION_USERS = 100_000

# Two more attacks, by the names that a report gives them. Each has one score for each user.
BY_ESTIMATE = "stacked's estimate"  # of a number
BY_DIRECTION = "the order of the edges' ends"


def separate(
    attacker: GraphAttacker,
    signals: Mapping[str, Any],
    split: LabelSplit,
    first_shares: Dense | None,
) -> dict[str, Separation]:
    """How well each attack sets users apart. A number's values are the two sides of each cut."""
    settings, scale, values = attacker.settings, split.training.scale, len(split.training.values)
    methods = [name for name in settings.method_names if name != "random"]
    matrices = {
        signal: signals[signal].scores for name in methods for signal in METHODS[name].signals
    }
    # The estimate tells more than the bands' probabilities only if trees have corrected it. They
    # may have done so in another fold, and its count must cover everyone.
    if scale and "stacked" in methods and (settings.folds or signals["stacked"].figures.trees):
        matrices[BY_ESTIMATE] = signals["stacked"].ranks
    if first_shares:
        matrices[BY_DIRECTION] = first_shares
    names, seed = list(matrices), settings.seed
    shares = _both_sides(np.array(split.training.shares), scale)
    most = min(MAX_CALIBRATION_USERS, MAX_CALIBRATION_CELLS // values)
    sampled_share = most / max(1, split.counts["scored_users"])
    # A calibrated method's signal already holds lifts.
    already_calibrated = [name for name in methods if METHODS[name].is_calibrated]

    def gather(share: float, truth: Flags, roles: Roles, *pieces: Floats) -> list[Any]:
        """For a share of the scored users: their half, their truth, and each attack's scores."""
        draws = seeded_draws(seed, "calibration", np.array(roles.span, np.int32))
        # A draw's first binary digit chooses the half, and the others whether a user is sampled.
        kept = np.flatnonzero(has_label(truth) & (2 * draws % 1 < share))
        rows = {name: piece[kept] for name, piece in zip(names, pieces, strict=True)}
        scores = {name: _contrast(name, rows, scale) for name in methods}
        width = len(scale.cuts) if scale else values
        for name in (name for name in (BY_ESTIMATE, BY_DIRECTION) if name in rows):
            scores[name] = np.repeat(rows[name].reshape(-1, 1), width, axis=1)
        return [draws[kept] < 0.5, truth[kept] @ scale.is_above if scale else truth[kept], scores]

    def sample(*inputs: Any) -> list[Any]:
        halves, truth, scores = gather(sampled_share, *inputs)
        return [
            halves,
            truth,
            {name: score for name, score in scores.items() if name not in already_calibrated},
        ]

    def count(*inputs: Any) -> dict[str, Separation]:
        halves, truth, scores = gather(1, *inputs)
        lifts = {
            name: score if name in already_calibrated else calibrations[name].lifts(score, halves)
            for name, score in scores.items()
        }
        if scale:
            truth = np.hstack([truth, ~truth])
            lifts = {name: np.hstack([lift, -lift]) for name, lift in lifts.items()}
        return {
            name: replace(
                count_lifts(lift, truth, shares), is_cross_calibrated=name not in already_calibrated
            )
            for name, lift in lifts.items()
        }

    inputs = split.truth, split.roles, *matrices.values()
    halves, truth, scores = attacker.engine.reduce(sample, _join_samples, *inputs)
    calibrations: dict[str, Calibration] = {
        name: calibrate_halves(score, truth, halves) for name, score in scores.items()
    }
    return attacker.engine.reduce(count, add_tallies, *inputs)


def _both_sides(shares: NDArray[np.float64], scale: Scale | None) -> NDArray[np.float64]:
    return np.append(shares @ scale.is_above, shares @ ~scale.is_above) if scale else shares


def _contrast(method: str, rows: Mapping[str, Any], scale: Scale | None) -> NDArray[Any]:
    """A calibrated method's lifts, or else each value's score less the mean of the others'.

    Having many friends lowers all of a user's residuals, so only their differences tell anything.
    """
    residuals = METHODS[method].raw_scores({**rows, "shares": np.zeros(1, np.float32)})
    if METHODS[method].is_calibrated:
        return np.asarray(residuals @ scale.is_above if scale else residuals)
    if scale:
        above, below = (side / side.sum(axis=0) for side in (scale.is_above, ~scale.is_above))
        return np.asarray(residuals @ (above - below), np.float32)
    return np.asarray(residuals - residuals.mean(axis=1, keepdims=True))


def _join_samples(first: list[Any], second: list[Any]) -> list[Any]:
    halves, truth = (np.concatenate(pair) for pair in zip(first[:2], second[:2], strict=True))
    return [
        halves,
        truth,
        {name: np.vstack([first[2][name], second[2][name]]) for name in first[2]},
    ]
