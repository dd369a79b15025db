"""Equation 8, and iterating any such step to the stopping rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakgauge.engines.engine import Answered, Engine
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Dense, Floats
from leakgauge.graph.network import Links
from leakgauge.graph.product import multiply

BOUND = 0.5  # of a clipped residual
LARGEST_NORM = 1e25  # past this, one more step could overflow a 32-bit float

# From a state to the next, whose answers are each chunk's `change_and_norm`.
Step = Callable[[Dense], Dense]


@dataclass(frozen=True)
class Rule:
    """The residual homophily strength, and whether residuals are clipped at each step."""

    homophily: float
    clipped: bool


@dataclass(frozen=True)
class Stopping:
    tolerance: float = 1e-3
    max_steps: int = 50
    early: bool = True  # False runs all the steps, as the paper's printed version does


@dataclass(frozen=True)
class Trace:
    """Each step's largest relative error among the values, and its time."""

    errors: list[float]
    step_seconds: list[float]
    converged: bool


def equation_8(rule: Rule, friends_sum: Floats, prior: Floats, before: Floats) -> Answered[Floats]:
    """p(t) = q + 2 w M p(t-1), on residuals."""
    state = friends_sum
    state *= np.float32(2 * rule.homophily)
    state += prior
    if rule.clipped:
        np.clip(state, -BOUND, BOUND, out=state)
    return Answered(state, change_and_norm(state, before))


def change_and_norm(state: Floats, before: Floats) -> NDArray[np.float64]:
    """Two rows: each value's change in L1, and its L1 norm."""
    ones, scratch = np.ones(len(state), np.float32), state - before
    change = ones @ np.abs(scratch, out=scratch)
    return np.array([change, ones @ np.abs(state, out=scratch)], np.float64)


def product_step(engine: Engine, links: Links, prior: Dense, rule: Rule, width: int) -> Step:
    finish, cut = partial(equation_8, rule), links.shape.cut
    return lambda state: multiply(
        engine, links.friends, [state], finish, prior, state, cut=cut, width=width
    )


def propagate(engine: Engine, step: Step, start: Dense, stopping: Stopping) -> tuple[Dense, Trace]:
    """The last state. The rule is |p(t) - p(t-1)| / |p(t)| in L1, for the value furthest off."""
    state, errors, seconds = start, [], []
    for number in range(1, stopping.max_steps + 1):
        before, state = state, step(state)
        if before is not start:
            engine.drop(before)
        change, norm = sums = np.sum(state.answers, axis=0)
        if not np.isfinite(sums).all():
            raise InputError(f"the residuals overflowed at step {number}; lower --homophily")
        errors.append(float(np.max(change / np.where(norm > 0, norm, 1.0))))
        seconds.append(round(state.seconds, 6))
        engine.tell(f"step {number}, error {errors[-1]:.2g}")
        if (stopping.early and errors[-1] < stopping.tolerance) or norm.max() > LARGEST_NORM:
            break
    return state, Trace(errors, seconds, errors[-1] < stopping.tolerance)
