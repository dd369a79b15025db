"""Fitting softmax models. SciPy's L-BFGS-B takes seconds a step on millions of weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from leakgauge.graph.dense import Floats

MEMORY = 5
MAX_ITERATIONS = 300
TOLERANCE = 2e-5  # of the loss, gained in one iteration

Loss = Callable[[Floats], tuple[float, Floats]]


def log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def log_loss(logits: Floats, shares: Floats) -> tuple[float, Floats]:
    """The sum of cross-entropies with each user's shares of the values, and its gradient."""
    logs = log_softmax(logits)
    return -float((shares * logs).sum(dtype=np.float64)), np.exp(logs) - shares


def descend(loss: Loss, start: Floats, curvature: Floats) -> tuple[Floats, bool]:
    """L-BFGS with a diagonal first guess of the curvature. Also tells whether it settled."""
    point, (value, slope) = start, loss(start)
    steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)
    scale, calm = 1.0, 0
    for _ in range(MAX_ITERATIONS):
        direction, pulls = -slope, []
        for move, change, fit in reversed(steps):
            pulls.append(float(np.vdot(move, direction)) / fit)
            direction -= pulls[-1] * change
        direction *= scale / curvature
        for (move, change, fit), pull in zip(steps, reversed(pulls), strict=True):
            direction += (pull - float(np.vdot(change, direction)) / fit) * move
        for _ in range(20):
            new_value, new_slope = loss(point + direction)
            if new_value <= value + 1e-4 * float(np.vdot(slope, direction)):
                break
            direction *= np.float32(0.3)
        else:  # rounding has the last word
            return point, True
        change = new_slope - slope
        if (fit := float(np.vdot(direction, change))) > 1e-20:
            steps.append((direction, change, fit))
            scale = fit / float(np.vdot(change, change / curvature))
        calm = calm + 1 if value - new_value <= TOLERANCE * max(new_value, 1) else 0
        point, value, slope = point + direction, new_value, new_slope
        if calm == 2:
            return point, True
    return point, False
