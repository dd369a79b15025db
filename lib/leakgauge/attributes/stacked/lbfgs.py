"""Minimising a smooth loss by L-BFGS. SciPy's takes seconds a step on millions of weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from math import isfinite

import numpy as np

from leakgauge.graph.chunks import Floats

MEMORY = 5  # past steps, from which the curvature is estimated
MAX_ITERATIONS = 300
MAX_BACKTRACKS = 20  # in one line search
# A step is small if it gains at most `TOLERANCE` of the loss, and the gradient promised at most
# `PROMISE_FACTOR` times that. A fit has converged after two small steps in a row.
TOLERANCE = 2e-5
PROMISE_FACTOR = 100

Loss = Callable[[Floats], tuple[float, Floats]]  # from a point to the loss and its gradient
PastStep = tuple[Floats, Floats, float]  # the move, the gradient's change, and their inner product


def minimize(loss: Loss, start: Floats, curvature: Floats) -> tuple[Floats, bool]:
    """The minimum, and whether the search converged. `curvature` guesses the Hessian's diagonal."""
    point, (value, gradient) = start, loss(start)
    history: deque[PastStep] = deque(maxlen=MEMORY)
    scale, small_steps = 1.0, 0
    for _ in range(MAX_ITERATIONS):
        move = _direction(gradient, history, scale / curvature)
        # A step that gains little may have been cut short, so it must also have promised little.
        small_gain, promised = TOLERANCE * max(value, 1), abs(float(np.vdot(gradient, move)))
        is_near = isfinite(value) and promised <= PROMISE_FACTOR * small_gain
        for _ in range(MAX_BACKTRACKS):
            new_value, new_gradient = loss(point + move)
            if new_value <= value + 1e-4 * float(np.vdot(gradient, move)):  # Armijo's condition
                break
            move *= np.float32(0.3)
        else:  # next to the minimum, rounding hides any gain; elsewhere the fit has failed
            return point, is_near
        change = new_gradient - gradient
        if (inner := float(np.vdot(move, change))) > 1e-20:
            history.append((move, change, inner))
            scale = inner / float(np.vdot(change, change / curvature))
        small_steps = small_steps + 1 if is_near and value - new_value <= small_gain else 0
        point, value, gradient = point + move, new_value, new_gradient
        if small_steps == 2:
            return point, True
    return point, False


def _direction(gradient: Floats, history: deque[PastStep], inverse_curvature: Floats) -> Floats:
    """The next move, by L-BFGS's two-loop recursion."""
    direction, weights = -gradient, []
    for move, change, inner in reversed(history):
        weights.append(float(np.vdot(move, direction)) / inner)
        direction -= weights[-1] * change
    direction *= inverse_curvature
    for (move, change, inner), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - float(np.vdot(change, direction)) / inner) * move
    return direction
