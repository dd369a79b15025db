"""Each method's scores against the hidden labels, for the risk's views `value` and `surest`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.numbers import Scale
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import Split, has_label
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import Attacker
from leakgauge.attributes.scoring.tally import add_tallies
from leakgauge.graph.chunks import Dense, Flags, Floats
from leakgauge.risk.calibration import Calibration, calibrate_halves
from leakgauge.risk.counting import Separation, count_lifts
from leakgauge.runs.hashing import chances

# Scores are calibrated on the driver, on a sample where these limits would be passed.
MAX_CALIBRATION_CELLS = 2_000_000  # scored users times values, for each method
MAX_CALIBRATION_USERS = 100_000

BY_ESTIMATE = "stacked's estimate"
BY_DIRECTION = "the order of the edges' ends"


def separate(
    attacker: Attacker, signals: Mapping[str, Any], split: Split, first_shares: Dense | None
) -> dict[str, Separation]:
    """By method. A number's values are here the two sides of each of its cuts."""
    settings, scale, values = attacker.settings, split.training.scale, len(split.training.values)
    methods = [name for name in settings.method_names if name != "random"]
    matrices = {own: signals[own].scores for name in methods for own in METHODS[name].signals}
    if scale and "stacked" in methods and signals["stacked"].figures.trees:  # which only it has
        matrices[BY_ESTIMATE] = signals["stacked"].ranks
    if first_shares:
        matrices[BY_DIRECTION] = first_shares
    names, seed = list(matrices), settings.seed
    shares = _both_sides(np.array(split.training.shares), scale)
    most = min(MAX_CALIBRATION_USERS, MAX_CALIBRATION_CELLS // values)
    sampled = most / max(1, split.counts["scored_users"])
    # The lifts of a calibrated method are its residuals as they are.
    ready = [name for name in methods if METHODS[name].is_calibrated]

    def gather(share: float, truth: Flags, roles: Roles, *pieces: Floats) -> list[Any]:
        """For a share of the scored users: their halves, their truth, and each attack's scores."""
        draws = chances(seed, "calibration", np.array(roles.span, np.int32))
        kept = np.flatnonzero(has_label(truth) & (2 * draws % 1 < share))
        rows = {name: piece[kept] for name, piece in zip(names, pieces, strict=True)}
        scores = {name: _contrast(name, rows, scale) for name in methods}
        width = len(scale.cuts) if scale else values
        for name in (name for name in (BY_ESTIMATE, BY_DIRECTION) if name in rows):
            scores[name] = np.repeat(rows[name].reshape(-1, 1), width, axis=1)
        return [draws[kept] < 0.5, truth[kept] @ scale.is_above if scale else truth[kept], scores]

    def sample(*inputs: Any) -> list[Any]:
        halves, truth, scores = gather(sampled, *inputs)
        return [halves, truth, {name: own for name, own in scores.items() if name not in ready}]

    def count(*inputs: Any) -> dict[str, Separation]:
        halves, truth, scores = gather(1, *inputs)
        lifts = {
            name: own if name in ready else calibrations[name].lifts(own, halves)
            for name, own in scores.items()
        }
        if scale:
            truth = np.hstack([truth, ~truth])
            lifts = {name: np.hstack([own, -own]) for name, own in lifts.items()}
        return {
            name: replace(count_lifts(own, truth, shares), is_crossed=name not in ready)
            for name, own in lifts.items()
        }

    inputs = split.truth, split.roles, *matrices.values()
    halves, truth, scores = attacker.engine.reduce(sample, _join, *inputs)
    calibrations: dict[str, Calibration] = {
        name: calibrate_halves(own, truth, halves) for name, own in scores.items()
    }
    return attacker.engine.reduce(count, add_tallies, *inputs)


def _both_sides(shares: NDArray[np.float64], scale: Scale | None) -> NDArray[np.float64]:
    return np.append(shares @ scale.is_above, shares @ ~scale.is_above) if scale else shares


def _contrast(method: str, rows: Mapping[str, Any], scale: Scale | None) -> NDArray[Any]:
    """A lift; or a value's score less the others', since many friends lower all residuals."""
    residuals = METHODS[method].residual({**rows, "shares": np.zeros(1, np.float32)})
    if METHODS[method].is_calibrated:
        return np.asarray(residuals @ scale.is_above if scale else residuals)
    if scale:
        above, below = (side / side.sum(axis=0) for side in (scale.is_above, ~scale.is_above))
        return np.asarray(residuals @ (above - below), np.float32)
    return np.asarray(residuals - residuals.mean(axis=1, keepdims=True))


def _join(first: list[Any], second: list[Any]) -> list[Any]:
    halves, truth = (np.concatenate(pair) for pair in zip(first[:2], second[:2], strict=True))
    return [
        halves,
        truth,
        {name: np.vstack([first[2][name], second[2][name]]) for name in first[2]},
    ]
