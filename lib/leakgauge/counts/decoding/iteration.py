"""Iteration control for belief propagation: damping, the estimated rate, and when to stop.

A sweep renews every message once. The loop in one task (`beliefs.py`) and the loop on Spark
(`recover/sweeps.py`) follow the same `Schedule`, and every decoder ends with a `RunStatus`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from leakgauge.counts.defenses import base_rate
from leakgauge.counts.mechanisms import Reals

TOLERANCE = 1e-3  # the change in a sweep that counts as none, as a share of the expected errors
FULL_STEP_SWEEPS = 100  # a run that takes longer is probably oscillating, so its steps are halved
RATE_SWEEPS = 30  # after these the rate is fixed, since under heavy noise it would drift for ever
NEARLY_SOLVED = 0.02  # expected errors, as a share of the users who have the rarer bit


@dataclass(frozen=True)
class RunStatus:
    """How a decoder's run ended."""

    rate: float  # the share of users whose bit is 1, as the decoder estimates it
    sweeps: int
    converged: bool
    contradictions: int = 0  # counts that cannot be right, given what the others prove
    audiences_differ: bool = False  # in their rates, and the decoder made use of that

    def is_nearly_solved(self, expected_errors: float, users: int) -> bool:
        """Whether the decoder expects so few errors that no better prior could help it."""
        few_errors = NEARLY_SOLVED * users_with_rarer_bit(users, self.rate)
        return self.converged and bool(expected_errors <= few_errors)


@dataclass(frozen=True)
class Schedule:
    """What belief propagation does in each sweep. Sweeps are numbered from 1."""

    users: int
    full_step: float = 1.0  # the step size until `FULL_STEP_SWEEPS`; 1 means no damping
    warm_up_sweeps: int = 0  # first sweeps whose probabilities do not reflect any message yet

    def step_size(self, sweep: int) -> float:
        """What share of the way each message moves from its old value to its new one."""
        return self.full_step if sweep <= FULL_STEP_SWEEPS else self.full_step / 2

    def updates_rate(self, sweep: int) -> bool:
        """Whether the rate is estimated again from this sweep's probabilities."""
        return self.warm_up_sweeps < sweep <= RATE_SWEEPS

    def has_converged(self, sweep: int, change: float, expected_errors: float, rate: float) -> bool:
        """Whether the probabilities' total change is small beside the errors that they predict.

        The change is divided by the step size, so that damping cannot pass for convergence. A
        hundredth of the users with the rarer bit are added to the errors, so that a run which
        expects no errors can stop too.
        """
        if sweep <= self.warm_up_sweeps:
            return False
        errors = expected_errors + 0.01 * users_with_rarer_bit(self.users, rate)
        return change / self.step_size(sweep) <= TOLERANCE * errors


def users_with_rarer_bit(users: int, rate: float) -> float:
    return users * min(rate, 1 - rate)


def expected_errors(probabilities: Reals) -> float:
    """How many guesses will be wrong, if these probabilities of a 1 are calibrated."""
    return float(np.minimum(probabilities, 1 - probabilities).sum())


def next_rate(probabilities: Reals, priors: Reals | None, rate: float) -> float:
    """One step of expectation maximisation for the rate.

    Without `priors`, that is the mean probability. With them, each user's prior log-odds are those
    of the rate plus their entry in `priors`, and the rate moves so that the mean prior approaches
    the mean probability.
    """
    mean_posterior = base_rate(probabilities.sum(), len(probabilities))
    if priors is None:
        return mean_posterior
    mean_prior = base_rate(expit(logit(rate) + priors).sum(), len(probabilities))
    return float(expit(logit(rate) + logit(mean_posterior) - logit(mean_prior)))
