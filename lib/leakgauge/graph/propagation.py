"""AttriInfer's propagation along friendships, and repeating any such step until it settles.

Equation numbers are those of the AttriInfer paper (Jia, Wang, Zhang and Gong, WWW 2017). A *state*
is a matrix of users by values. It holds *residuals*, which are probabilities less 0.5.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Dense, Floats
from leakgauge.graph.network import Links
from leakgauge.graph.product import multiply

RESIDUAL_BOUND = 0.5  # clipping keeps a residual within plus or minus this
LARGEST_NORM = 1e25  # past this, one more step could overflow a 32-bit float

# Computes the next state from a state. Each chunk's answer is its `change_and_norm`.
Step = Callable[[Dense], Dense]


@dataclass(frozen=True)
class HomophilyRule:
    """How strongly friends are taken to be alike, and whether residuals are clipped at each step.

    `homophily` is the paper's ŵ: the chance that two friends have the same value, less 0.5.
    """

    homophily: float
    clipped: bool


@dataclass(frozen=True)
class StoppingRule:
    tolerance: float = 1e-3
    max_steps: int = 50
    early: bool = True  # if False, all the steps are run, as in the paper's printed version


@dataclass(frozen=True)
class PropagationTrace:
    """Each step's largest relative error among the values, and its time."""

    errors: list[float]
    step_seconds: list[float]
    converged: bool


def equation_8(
    rule: HomophilyRule, friends_sum: Floats, prior: Floats, before: Floats
) -> PieceAndAnswer[Floats]:
    """p(t) = q + 2 w M p(t-1), where `friends_sum` is M p(t-1) and the prior is q."""
    state = friends_sum
    state *= np.float32(2 * rule.homophily)
    state += prior
    if rule.clipped:
        np.clip(state, -RESIDUAL_BOUND, RESIDUAL_BOUND, out=state)
    return PieceAndAnswer(state, change_and_norm(state, before))


def change_and_norm(state: Floats, before: Floats) -> NDArray[np.float64]:
    """Two rows: the L1 norm of each value's change, and that of its new state."""
    ones, scratch = np.ones(len(state), np.float32), state - before
    change = ones @ np.abs(scratch, out=scratch)
    return np.array([change, ones @ np.abs(state, out=scratch)], np.float64)


def product_step(
    engine: Engine, links: Links, prior: Dense, rule: HomophilyRule, width: int
) -> Step:
    """Equation 8 as a step of the shared sparse product, for a state of `width` values."""
    finish, chunking = partial(equation_8, rule), links.shape.chunking
    return lambda state: multiply(
        engine, links.friends, [state], finish, prior, state, chunking=chunking, width=width
    )


def propagate(
    engine: Engine, step: Step, start: Dense, stopping: StoppingRule
) -> tuple[Dense, PropagationTrace]:
    """Repeat a step from `start`, and return the last state.

    A step's error is |p(t) - p(t-1)| / |p(t)| in the L1 norm, for the value where that is largest.
    """
    state, errors, seconds = start, [], []
    for number in range(1, stopping.max_steps + 1):
        before, state = state, step(state)
        if before is not start:
            engine.drop(before)
        change, norm = sums = np.sum(state.answers, axis=0)
        if not np.isfinite(sums).all():
            raise InputError(f"the scores overflowed at step {number}; lower --homophily")
        errors.append(float(np.max(change / np.where(norm > 0, norm, 1.0))))
        seconds.append(round(state.seconds, 6))
        engine.show_progress(f"step {number}, error {errors[-1]:.2g}")
        if (stopping.early and errors[-1] < stopping.tolerance) or norm.max() > LARGEST_NORM:
            break
    return state, PropagationTrace(errors, seconds, errors[-1] < stopping.tolerance)
