"""The decoders, for a problem that fits one task. They see the release, and never the true bits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from leakgauge.counts.decoding import sampling
from leakgauge.counts.decoding.audiences import RateSpread
from leakgauge.counts.decoding.beliefs import propagate_beliefs
from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, States, tighten
from leakgauge.counts.decoding.certainty import prove
from leakgauge.counts.decoding.expectation import propagate_expectations
from leakgauge.counts.decoding.iteration import RunStatus, expected_errors
from leakgauge.counts.defenses import Defense, base_rate
from leakgauge.counts.designs.design import Design
from leakgauge.counts.mechanisms import CountEvidence, Reals
from leakgauge.counts.settings import MAX_SWEEPS

BOX_ITERATIONS_PER_SWEEP = 10  # that `box` may take for each sweep that --max-sweeps allows


@dataclass(frozen=True, eq=False)
class Release:
    """All that an attacker knows: who is in which count, the published numbers, and the defense."""

    design: Design
    published: Reals
    defense: Defense

    @cached_property
    def evidence(self) -> CountEvidence:
        return self.defense.read(self.published, self.design.sizes, self.design.users)

    @property
    def rate(self) -> float:
        """A first estimate of the rate: the sum of the counts over the number of pushes."""
        return base_rate(self.evidence.mean.sum(), len(self.design.members))


@dataclass(frozen=True, eq=False)
class Decoded:
    """What a decoder found out about each user."""

    probabilities: Reals  # that the bit is 1
    states: States  # what is certain
    run_status: RunStatus

    @property
    def guesses(self) -> NDArray[np.bool_]:
        """Each user's likelier bit. With nothing to go on, that is the commoner bit."""
        is_tied = self.probabilities == 0.5
        return np.where(is_tied, self.run_status.rate > 0.5, self.probabilities > 0.5)

    @property
    def is_nearly_solved(self) -> bool:
        errors = expected_errors(self.probabilities)
        return self.run_status.is_nearly_solved(errors, len(self.probabilities))


@dataclass(frozen=True, eq=False)
class _DecoderInput:
    """The arguments of `decode`, in the one form that every decoder takes."""

    design: Design
    evidence: CountEvidence
    counts: Reals  # as published; for a fixed sample, scaled back to the counts within it
    rate: float
    max_sweeps: int
    seed: int
    spread: RateSpread | None
    priors: Reals | None


def _bounds(given: _DecoderInput) -> tuple[Reals, RunStatus]:
    """`decode` has found the certain bits already, and `bounds` guesses nothing about the rest."""
    return np.full(given.design.users, 0.5), RunStatus(given.rate, sweeps=1, converged=True)


def _box(given: _DecoderInput) -> tuple[Reals, RunStatus]:
    """Least squares with every bit between 0 and 1."""
    design = given.design
    matrix = design.array if design.is_small_and_dense else design.matrix

    def loss_and_gradient(bits: Reals) -> tuple[float, Reals]:
        residual = matrix @ bits - given.counts
        return float(residual @ residual) / 2, matrix.T @ residual

    limit = BOX_ITERATIONS_PER_SWEEP * given.max_sweeps
    fit = minimize(
        loss_and_gradient,
        np.full(design.users, given.rate),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0, 1),
        options={"maxiter": limit, "maxfun": 5 * limit, "ftol": 1e-9, "gtol": 1e-4, "maxcor": 5},
    )
    hit_limit = fit.status == 1
    return fit.x, RunStatus(given.rate, fit.nit, converged=not hit_limit)


def _bayes(given: _DecoderInput) -> tuple[Reals, RunStatus]:
    """Each bit's posterior probability, by the method that suits the design."""
    design, evidence, priors = given.design, given.evidence, given.priors
    if not design.is_small_and_dense:
        return propagate_beliefs(design, evidence, given.max_sweeps, given.spread, priors)
    if not evidence.variance.any() and len(design.spectrum[0]) == design.users:
        # Exact counts and a design of full rank leave only one solution.
        bits = design.solve(evidence.mean) > 0.5
        contradictions = int((design.counts(bits) != evidence.low).sum())
        status = RunStatus(float(bits.mean()), 1, not contradictions, contradictions)
        return bits.astype(float), status
    if given.spread:
        evidence = evidence.with_extra_weights(given.spread.extra_weights(evidence, design.sizes))
    probabilities, sweeps, converged = propagate_expectations(design, evidence, priors)
    if design.users * design.articles <= sampling.MAX_CELLS:
        random = np.random.default_rng(given.seed)
        sampled = sampling.sample_bits(design, evidence, probabilities, random, priors)
        if sampled is not None:
            probabilities, converged = sampled, True
    return probabilities, RunStatus(base_rate(probabilities.sum(), design.users), sweeps, converged)


DECODERS: dict[str, Callable[[_DecoderInput], tuple[Reals, RunStatus]]] = {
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
    spread: RateSpread | None = None,
    priors: Reals | None = None,
) -> Decoded:
    """Find the certain bits with `bounds`, and run the named decoder for the rest.

    `bayes` gives all users one prior, unless it gets the `spread` of the audiences' rates, or
    `priors`, which are log-odds to add for each user. Under a fixed sample, the result is about
    whether a user both has the bit 1 and is in the sample.
    """
    design, evidence, rate = release.design, release.evidence, release.rate
    states = np.zeros(design.users, np.int8)
    if contradictions := tighten(design, evidence, states):
        status = RunStatus(rate, sweeps=1, converged=False, contradictions=contradictions)
        return Decoded(np.full(design.users, 0.5), np.zeros_like(states), status)
    if (states != UNRESOLVED).all():
        bits = (states == ONE).astype(float)
        return Decoded(bits, states, RunStatus(float(bits.mean()), sweeps=1, converged=True))
    counts = evidence.mean if release.defense.is_fixed_sample else release.published
    given = _DecoderInput(design, evidence, counts, rate, max_sweeps, seed, spread, priors)
    probabilities, status = DECODERS[name](given)
    if name == "bayes" and design.is_small_and_dense and status.converged:
        states = prove(design, evidence)
    return Decoded(np.where(states == UNRESOLVED, probabilities, states == ONE), states, status)


def least_squares(release: Release) -> Reals:
    """Plain regression of the counts on the design: the attack of Harvard's CS208, Homework 1."""
    return release.design.solve(release.published)


def simulate(
    design: Design, bits: NDArray[np.bool_], defense: Defense, random: np.random.Generator
) -> tuple[Release, NDArray[np.bool_]]:
    """The release that these bits give under a defense, and which users were counted in it."""
    sample = defense.sample(design.users, random)
    published = defense.publish(design.counts(bits & sample), design.users, random)
    return Release(design, published, defense), sample
