"""Fitting softmax models. SciPy's L-BFGS-B takes seconds a step on millions of weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import reduce
from math import isfinite

import numpy as np

from leakgauge.graph.chunks import Floats

MEMORY = 5
SHORT_ROW = 16
MAX_ITERATIONS = 300
TOLERANCE = 2e-5  # of the loss, gained in one iteration
PROMISE = 100  # times the tolerance, that the slope may foretell at a minimum

Loss = Callable[[Floats], tuple[float, Floats]]


def _shifted(logits: Floats) -> Floats:
    """Less each row's largest. NumPy is slow along short rows, so this goes down the columns."""
    if logits.shape[1] > SHORT_ROW:
        return np.asarray(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(logits - reduce(np.maximum, logits.T)[:, None])


def row_sums(matrix: Floats) -> Floats:
    return matrix @ np.ones((matrix.shape[1], 1), matrix.dtype)


def log_softmax(logits: Floats) -> Floats:
    shifted = _shifted(logits)
    shifted -= np.log(row_sums(np.exp(shifted)))
    return shifted


def log_loss(logits: Floats, shares: Floats) -> tuple[float, Floats]:
    """The sum of cross-entropies with each user's shares of the values, and its gradient."""
    logs = log_softmax(logits)
    return -float((shares * logs).sum(dtype=np.float64)), np.exp(logs) - shares


def descend(loss: Loss, start: Floats, curvature: Floats) -> tuple[Floats, bool]:
    """L-BFGS with a diagonal first guess of the curvature. Also tells whether it settled."""
    point, (value, slope) = start, loss(start)
    steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)
    scale, small_steps = 1.0, 0
    for _ in range(MAX_ITERATIONS):
        direction, pulls = -slope, []
        for move, change, fit in reversed(steps):
            pulls.append(float(np.vdot(move, direction)) / fit)
            direction -= pulls[-1] * change
        direction *= scale / curvature
        for (move, change, fit), pull in zip(steps, reversed(pulls), strict=True):
            direction += (pull - float(np.vdot(change, direction)) / fit) * move
        # A step that gains little may have been cut short, so it must also have promised little.
        enough = TOLERANCE * max(value, 1)
        is_near = isfinite(value) and abs(float(np.vdot(slope, direction))) <= PROMISE * enough
        for _ in range(20):
            new_value, new_slope = loss(point + direction)
            if new_value <= value + 1e-4 * float(np.vdot(slope, direction)):
                break
            direction *= np.float32(0.3)
        else:  # next to the minimum, rounding hides any gain; elsewhere the fit has failed
            return point, is_near
        change = new_slope - slope
        if (fit := float(np.vdot(direction, change))) > 1e-20:
            steps.append((direction, change, fit))
            scale = fit / float(np.vdot(change, change / curvature))
        small_steps = small_steps + 1 if is_near and value - new_value <= enough else 0
        point, value, slope = point + direction, new_value, new_slope
        if small_steps == 2:
            return point, True
    return point, False
