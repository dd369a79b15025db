"""The decoders, for a problem that fits one task. Each sees the design and the release alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from leakgauge.counts.decoding import sampling
from leakgauge.counts.decoding.audiences import Spread
from leakgauge.counts.decoding.beliefs import is_nearly_solved, propagate_beliefs
from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, States, tighten
from leakgauge.counts.decoding.certainty import prove
from leakgauge.counts.decoding.expectation import propagate_expectations
from leakgauge.counts.defenses.defense import Defense, base_rate
from leakgauge.counts.defenses.mechanisms import CountEvidence, Reals
from leakgauge.counts.designs.design import Design
from leakgauge.counts.settings import MAX_SWEEPS

BOX_ITERATIONS_PER_SWEEP = 10


@dataclass(frozen=True, eq=False)
class Release:
    design: Design
    published: Reals
    defense: Defense

    @cached_property
    def evidence(self) -> CountEvidence:
        return self.defense.read(self.published, self.design.sizes, self.design.users)

    @property
    def rate(self) -> float:
        """The share of ones among the pushes."""
        return base_rate(self.evidence.mean.sum(), len(self.design.members))


@dataclass(frozen=True)
class Course:
    """How a decoder's run went."""

    rate: float  # the share of ones, as estimated from the counts
    sweeps: int
    converged: bool
    contradictions: int = 0
    audiences_differ: bool = False  # and the decoder made use of that


@dataclass(frozen=True, eq=False)
class Decoded:
    probabilities: Reals
    states: States  # what is certain
    course: Course

    @property
    def guesses(self) -> NDArray[np.bool_]:
        """An attacker with nothing to go on guesses the commoner value."""
        is_open = self.probabilities == 0.5
        return np.where(is_open, self.course.rate > 0.5, self.probabilities > 0.5)

    @property
    def is_nearly_solved(self) -> bool:
        chances, rate = self.probabilities, self.course.rate
        errors = np.minimum(chances, 1 - chances).sum()
        return self.course.converged and is_nearly_solved(
            errors, len(chances) * min(rate, 1 - rate)
        )


@dataclass(frozen=True, eq=False)
class _Problem:
    design: Design
    evidence: CountEvidence
    counts: Reals  # as published, less any scaling of a fixed sample
    rate: float
    max_sweeps: int
    seed: int
    spread: Spread | None
    priors: Reals | None


def _bounds(problem: _Problem) -> tuple[Reals, Course]:
    return np.full(problem.design.users, 0.5), Course(problem.rate, 1, True)


def _box(problem: _Problem) -> tuple[Reals, Course]:
    """Least squares with every bit between 0 and 1."""
    design = problem.design
    matrix = design.array if design.is_small_and_dense else design.matrix

    def loss(bits: Reals) -> tuple[float, Reals]:
        residual = matrix @ bits - problem.counts
        return float(residual @ residual) / 2, matrix.T @ residual

    most = BOX_ITERATIONS_PER_SWEEP * problem.max_sweeps
    found = minimize(
        loss,
        np.full(design.users, problem.rate),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0, 1),
        options={"maxiter": most, "maxfun": 5 * most, "ftol": 1e-9, "gtol": 1e-4, "maxcor": 5},
    )
    return found.x, Course(problem.rate, found.nit, found.status != 1)


def _bayes(problem: _Problem) -> tuple[Reals, Course]:
    """Each bit's posterior, by the method that suits the design."""
    design, evidence, priors = problem.design, problem.evidence, problem.priors
    if not design.is_small_and_dense:
        chances, rate, sweeps, settled = propagate_beliefs(
            design, evidence, problem.max_sweeps, problem.spread, priors
        )
        return chances, Course(rate, sweeps, settled)
    if not evidence.variance.any() and len(design.spectrum[0]) == design.users:
        bits = design.solve(evidence.mean) > 0.5  # the one solution
        wrong = int((design.counts(bits) != evidence.low).sum())
        return bits.astype(float), Course(float(bits.mean()), 1, not wrong, wrong)
    if problem.spread:
        evidence = evidence.pulled(problem.spread.pulls(evidence, design.sizes))
    chances, sweeps, settled = propagate_expectations(design, evidence, priors)
    if design.users * design.articles <= sampling.MAX_CELLS:
        random = np.random.default_rng(problem.seed)
        if (sampled := sampling.sample_bits(design, evidence, chances, random, priors)) is not None:
            chances, settled = sampled, True
    return chances, Course(base_rate(chances.sum(), design.users), sweeps, settled)


DECODERS: dict[str, Callable[[_Problem], tuple[Reals, Course]]] = {
    "bounds": _bounds,
    "box": _box,
    "bayes": _bayes,
}


def decode(
    name: str,
    release: Release,
    seed: int = 0,
    max_sweeps: int = MAX_SWEEPS,
    *,
    spread: Spread | None = None,
    priors: Reals | None = None,
) -> Decoded:
    """Run `bounds`, whose certain answers stand, and then the named decoder for the rest.

    For a fixed subsample, a one means a user whose bit is 1 and who is in the sample. `bayes` takes
    users to be alike, unless it is given the audiences' spread, or log-odds for each user.
    """
    design, evidence, rate = release.design, release.evidence, release.rate
    states = np.zeros(design.users, np.int8)
    contradictions = tighten(design, evidence, states)
    if contradictions:
        course = Course(rate, 1, False, contradictions)
        return Decoded(np.full(design.users, 0.5), np.zeros_like(states), course)
    if states.all():
        chances = (states == ONE).astype(float)
        return Decoded(chances, states, Course(float(chances.mean()), 1, True))
    counts = evidence.mean if release.defense.is_fixed_sample else release.published
    problem = _Problem(design, evidence, counts, rate, max_sweeps, seed, spread, priors)
    chances, course = DECODERS[name](problem)
    if name == "bayes" and design.is_small_and_dense and course.converged:
        states = prove(design, evidence)
    return Decoded(np.where(states == UNRESOLVED, chances, states == ONE), states, course)


def least_squares(release: Release) -> Reals:
    """The homework's regression."""
    return release.design.solve(release.published)


def simulate(
    design: Design, bits: NDArray[np.bool_], defense: Defense, random: np.random.Generator
) -> tuple[Release, NDArray[np.bool_]]:
    """What a holder of these bits would publish, and the users that it was taken over."""
    sample = defense.sample(design.users, random)
    published = defense.publish(design.counts(bits & sample), design.users, random)
    return Release(design, published, defense), sample
