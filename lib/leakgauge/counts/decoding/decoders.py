"""The decoders, for a problem that fits one task. They see the release, and never the true bits.

A decoder is a function of a `Release`, which returns each user's probability of a 1, and how its
run ended. It has a case in `decode`, and its name in `DECODERS`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from leakgauge.arrays import Flags, Reals
from leakgauge.counts.decoding import MAX_ITERATIONS
from leakgauge.counts.decoding.beliefs import propagate_beliefs
from leakgauge.counts.decoding.certainty import ONE, UNRESOLVED, States, prove, tighten
from leakgauge.counts.decoding.dense import MAX_SAMPLED_CELLS, propagate_expectations, sample_bits
from leakgauge.counts.decoding.problem import (
    MAX_DENSE_USERS,
    Release,
    RunStatus,
    expected_errors,
    is_small,
)
from leakgauge.counts.defenses import base_rate

BOX_STEPS_PER_ITERATION = 10  # that `box` may take for each iteration that --max-sweeps allows


@dataclass(frozen=True, eq=False)
class Decoded:
    """What a decoder found out about each user."""

    probabilities: Reals  # that the bit is 1
    states: States  # what is certain
    run_status: RunStatus

    @property
    def guesses(self) -> Flags:
        """Each user's likelier bit. With nothing to go on, that is the commoner bit."""
        is_tied = self.probabilities == 0.5
        return np.where(is_tied, self.run_status.rate > 0.5, self.probabilities > 0.5)

    @property
    def is_nearly_solved(self) -> bool:
        errors = expected_errors(self.probabilities)
        return self.run_status.is_nearly_solved(errors, len(self.probabilities))


def decode(
    name: str,
    release: Release,
    seed: int = 0,
    max_iterations: int = MAX_ITERATIONS,
    *,
    priors: Reals | None = None,
    rate: float | None = None,
) -> Decoded:
    """Find the certain bits with `bounds`, and run the named decoder for the rest.

    `bayes` gives all users one prior, unless it gets `priors`, which are log-odds to add for each
    user. It estimates the `rate` unless it gets that. Under a fixed sample, the result is about
    whether a user both has the bit 1 and is in the sample.
    """
    design, evidence = release.design, release.evidence
    states = np.zeros(design.users, np.int8)
    if contradictions := tighten(design, evidence.low, evidence.high, states):
        status = RunStatus(release.rate, 1, converged=False, contradictions=contradictions)
        return Decoded(np.full(design.users, 0.5), np.zeros_like(states), status)
    if (states != UNRESOLVED).all():
        bits = (states == ONE).astype(float)
        return Decoded(bits, states, RunStatus(float(bits.mean()), 1, converged=True))
    if name == "bayes":
        probabilities, status = find_posterior(release, seed, max_iterations, priors, rate)
        if design.is_small_and_dense and not status.contradictions:
            states = prove(design, evidence)
    elif name == "box":
        probabilities, status = fit_in_box(release, max_iterations)
    else:  # `bounds` guesses nothing about the rest
        probabilities, status = np.full(design.users, 0.5), RunStatus(release.rate, 1, True)
    return Decoded(np.where(states == UNRESOLVED, probabilities, states == ONE), states, status)


def fit_in_box(release: Release, max_iterations: int) -> tuple[Reals, RunStatus]:
    """Least squares with every bit between 0 and 1."""
    design = release.design
    fits_array = is_small(design.users, design.articles) and design.is_small_and_dense
    matrix = design.array if fits_array else design.matrix
    # A fixed sample's counts are scaled back to those within it.
    counts = release.evidence.mean if release.defense.is_fixed_sample else release.published

    def loss_and_gradient(bits: Reals) -> tuple[float, Reals]:
        residual = matrix @ bits - counts
        return float(residual @ residual) / 2, matrix.T @ residual

    limit = BOX_STEPS_PER_ITERATION * max_iterations
    fit = minimize(
        loss_and_gradient,
        np.full(design.users, release.rate),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0, 1),
        options={"maxiter": limit, "maxfun": 5 * limit, "ftol": 1e-9, "gtol": 1e-4, "maxcor": 5},
    )
    hit_limit = fit.status == 1
    return fit.x, RunStatus(release.rate, fit.nit, converged=not hit_limit)


def find_posterior(
    release: Release, seed: int, max_iterations: int, priors: Reals | None, rate: float | None
) -> tuple[Reals, RunStatus]:
    """Each bit's posterior probability, by the method that suits the design."""
    design, evidence = release.design, release.evidence
    if not design.is_small_and_dense:
        return propagate_beliefs(design, evidence, max_iterations, priors, rate)
    twins = design.twins
    are_twins_alike = priors is None or len(twins.sizes) == design.users
    is_exact = not evidence.variance.any()
    if are_twins_alike and is_exact and len(twins.spectrum[0]) == len(twins.sizes):
        # Exact counts and a design of full rank leave only one number of ones for each group.
        ones = np.rint(twins.shares(evidence.mean).clip(0, 1) * twins.sizes)
        contradictions = int((twins.merged.matrix @ ones != evidence.low).sum())
        status = RunStatus(float(ones.sum()) / design.users, 1, not contradictions, contradictions)
        return (ones / twins.sizes)[twins.of_user], status
    probabilities, rounds, converged = propagate_expectations(design, evidence, priors, rate)
    if design.users <= MAX_DENSE_USERS and design.users * design.articles <= MAX_SAMPLED_CELLS:
        sampled = sample_bits(design, evidence, probabilities, np.random.default_rng(seed), priors)
        if sampled is not None:
            probabilities, converged = sampled, True
    return probabilities, RunStatus(base_rate(probabilities.sum(), design.users), rounds, converged)


def least_squares(release: Release) -> Reals:
    """Plain regression of the counts on the design: the attack of Harvard's CS208, Homework 1."""
    return release.design.solve(release.published)
