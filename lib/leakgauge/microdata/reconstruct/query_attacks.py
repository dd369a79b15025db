"""The attacks on the answers to queries about a table.

They never see the secrets. They get the public columns, the release, and what the baseline knows:
which value is commoner and, under --baseline pattern, each row's chance by the pattern.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse
from scipy.linalg import lstsq
from scipy.special import logit

from leakgauge.arrays import Flags, Reals
from leakgauge.counts.decoding.certainty import ONE, UNRESOLVED, ZERO, States, prove
from leakgauge.counts.decoding.decoders import Decoded, decode, least_squares
from leakgauge.counts.decoding.problem import Design, Release
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.patterns import (
    Pattern,
    PatternLearner,
    clipped_rates,
    is_strong_pattern,
    rate_variances,
)
from leakgauge.microdata.query_settings import is_prime
from leakgauge.microdata.reconstruct.persons import Persons

MIN_RATE = 0.02  # the rarer value's share is taken to be at least this, since noise can hide it

MAX_SINGLE_TARGET_ROWS = 300  # its regression has five unknowns for each row
SINGLE_TARGET_FORMS = ("as-written", "with-offset")


@dataclass(frozen=True, eq=False)
class BitGuesses:
    """What one attack makes of each row's secret."""

    chances: Reals  # that the secret is 1; not every attack's are calibrated
    guesses: Flags
    converged: bool = True


@dataclass(frozen=True, eq=False)
class QueryAttacker:
    """All that the attacker knows of one release, and the attacks on it.

    Under subsample-fixed they are told which rows are in the sample, since anyone who can ask
    queries could find that out.
    """

    release: Release
    sample: Flags  # the rows that the answers count
    groupings: Groupings
    commoner: bool  # the secret's commoner value
    known_pattern: Reals | None  # each row's chance of a one, if the pattern is known beforehand
    seed: int
    persons: Persons | None  # if some have several rows, which are known to share a value

    def attack(self, name: str) -> BitGuesses:
        if name == "least-squares":
            fitted = least_squares(self.release)
            return BitGuesses(fitted.clip(0, 1), fitted > 0.5)
        if name == "pattern":
            return self.by_pattern(self.release.published)
        if name == "box":
            return self._for_all_rows(self._decode(name))
        guessed = self._bayes() if name == "bayes" else self._for_all_rows(self._decoded_alike)
        is_certain, is_one = self.states != UNRESOLVED, self.states == ONE
        chances, guesses = (
            np.where(is_certain, is_one, unproved)
            for unproved in (guessed.chances, guessed.guesses)
        )
        return BitGuesses(chances, guesses, guessed.converged)

    @cached_property
    def states(self) -> States:
        """For each row, whether the answers prove it to be 0 or 1, or leave it unresolved."""
        states = np.zeros(len(self.sample), np.int8)
        states[self.sample] = prove(self._sample_release.design, self._sample_release.evidence)
        return self._carried(states, self.persons) if self.persons else states

    def _carried(self, states: States, persons: Persons) -> States:
        """Take turns to prove more of whole persons, and of the rows that are then left."""
        evidence, sizes = self._sample_release.evidence, self._sample_release.design.sizes
        counted = self.release.design.matrix @ sparse.diags_array(self.sample * 1.0)
        low = np.column_stack([sizes - evidence.high, evidence.low])
        high = np.column_stack([sizes - evidence.low, evidence.high])
        while True:
            possible = np.column_stack([states != ONE, states != ZERO])
            narrowed = persons.narrowed(counted, low, high, possible)
            if (narrowed == possible).all():
                return states
            states = np.select([~narrowed[:, 1], ~narrowed[:, 0]], [ZERO, ONE]).astype(np.int8)
            if (is_left := self.sample & (states == UNRESOLVED)).any():
                ones = counted @ (states == ONE)
                limits = CountEvidence.between(evidence.low - ones, evidence.high - ones)
                states[is_left] = prove(Design.of(self.release.design.matrix[:, is_left]), limits)

    def by_pattern(self, published: Reals) -> BitGuesses:
        """Give all who look alike one rate. `published` may be another draw of the noise."""
        rates = self._rates(published)[1]
        return BitGuesses(rates, rates > 0.5)

    @cached_property
    def _sample_release(self) -> Release:
        return self._within_sample(self.release.published)

    def _within_sample(self, published: Reals) -> Release:
        """The release as one about the sampled rows alone. A fixed sample's counts are exact."""
        if self.sample.all():
            return replace(self.release, published=published)
        design = Design.of(self.release.design.matrix[:, self.sample])
        return Release(design, np.rint(published * self.sample.mean()), Defense())

    def _decode(self, name: str, priors: Reals | None = None) -> Decoded:
        return decode(name, self._sample_release, self.seed, priors=priors)

    @cached_property
    def _decoded_alike(self) -> Decoded:
        """Belief propagation that starts from the same prior for every row."""
        return self._decode("bayes")

    def _bayes(self) -> BitGuesses:
        """Belief propagation that starts from each row's rate by the pattern.

        That is skipped if there is no strong pattern, or if the answers leave no doubt without one.
        """
        rates = self.known_pattern
        if self._decoded_alike.is_nearly_solved and self.sample.all():
            return self._for_all_rows(self._decoded_alike)
        if rates is None:
            pattern, rates = self._rates(self.release.published)
            if not is_strong_pattern(pattern.expected_lifts, self._rate):
                return self._for_all_rows(self._decoded_alike)
            rates = rates.mean() + pattern.chance * (rates - rates.mean())
            rates = clipped_rates(rates, self._rate)
        priors = (logit(rates) - logit(rates.mean()))[self.sample]
        decoded = (
            self._decoded_alike
            if self._decoded_alike.is_nearly_solved
            else self._decode("bayes", priors)
        )
        return self._for_all_rows(decoded, rates)

    def _for_all_rows(self, decoded: Decoded, rates: Reals | None = None) -> BitGuesses:
        """Extend a decoding of the sampled rows to the whole table.

        Rows outside a fixed sample get their `rates`, or without those the commoner value.
        """
        chances = (
            np.full(len(self.sample), decoded.run_status.rate) if rates is None else rates.copy()
        )
        guesses = np.full(len(self.sample), self.commoner) if rates is None else rates > 0.5
        chances[self.sample], guesses[self.sample] = decoded.probabilities, decoded.guesses
        return BitGuesses(chances, guesses, decoded.run_status.converged)

    @property
    def _rate(self) -> float:
        return float(np.clip(self._sample_release.rate, MIN_RATE, 1 - MIN_RATE))

    @cached_property
    def _model(self) -> tuple[PatternLearner, Reals]:
        """The learner of patterns, and its matrix of the information that the answers hold.

        Along each eigenvector of the queries' design, the answers show the rows' rates with two
        errors: each row's bit differs from its rate by chance, and the defense adds noise.
        """
        values, vectors = self._sample_release.design.spectrum
        noise = self._sample_release.evidence.variance.mean()
        roots = np.zeros((len(self.sample), len(values)))
        roots[self.sample] = vectors / np.sqrt(self._rate * (1 - self._rate) + noise / values)
        information = roots @ roots.T
        return PatternLearner(self.groupings, information, rate_variances(self._rate)), information

    def _rates(self, published: Reals) -> tuple[Pattern, Reals]:
        """The pattern that these answers show, and each row's rate by it."""
        (learner, information), release = self._model, self._sample_release
        if published is not self.release.published:
            release = self._within_sample(published)
        fitted = np.zeros(len(self.sample))
        fitted[self.sample] = self._sample_release.design.solve(release.evidence.mean)
        scores = information @ fitted
        pattern = learner.fit(scores)
        return pattern, pattern.lifts + learner.common_rate(scores, pattern.lifts)


def single_target_prime(rows: int) -> int:
    return next(filter(is_prime, count(5 * rows)))


def single_target_trial(inputs: Reals, bits: Flags, seed: int, trial: int) -> dict[str, int]:
    """Try on everyone an attack that needs the public columns of only its one target.

    Everyone is hashed to a number below a prime P, and 2P exact queries depend on that hash alone.
    A regression then finds how many people with each hash have the secret. It is the bonus question
    of Harvard's CS208, Homework 1 (2019), run both as written there and with a random offset.

    Returns how many people each form gets right, and how many have the same hash as another.
    """
    random = np.random.default_rng([seed, trial, len(SINGLE_TARGET_FORMS)])
    prime = single_target_prime(len(bits))
    hashes = (inputs @ random.integers(prime, size=inputs.shape[1])).astype(np.int64) % prime
    factors, offsets = random.integers(prime, size=(2, 2 * prime, 1))
    counts = {"colliding": int((np.bincount(hashes)[hashes] > 1).sum())}
    # Without an offset, exactly one of h and -h is in each query, which halves the system's rank.
    for form, offset in zip(SINGLE_TARGET_FORMS, (0, offsets), strict=True):
        queries = ((factors * np.arange(prime) + offset) % prime % 2).astype(float)
        ones = lstsq(queries, queries[:, hashes] @ bits, cond=1e-9, lapack_driver="gelsy")[0]
        counts[form] = int(((ones[hashes] > 0.5) == bits).sum())
    return counts
