"""The attacks on answers about a table.

They see the public columns, the release and what the baseline knows: the commoner value, and under
--baseline pattern each row's chance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, States
from leakgauge.counts.decoding.certainty import prove
from leakgauge.counts.decoding.decoders import Decoded, Release, decode, least_squares
from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.counts.designs.design import Design
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.patterns import Learner, Pattern, is_notable, kept_in_range, rate_variances

Bits = NDArray[np.bool_]

LEAST_RATE = 0.02  # taken for the rarer value where noise hides it


@dataclass(frozen=True, eq=False)
class Guessed:
    chances: Reals  # of a one, not always calibrated
    guesses: Bits
    converged: bool = True


@dataclass(frozen=True, eq=False)
class Attacker:
    """Whoever can ask queries can learn which rows a fixed sample holds, so they are told."""

    release: Release
    sample: Bits
    groupings: Groupings
    commoner: bool
    known: Reals | None  # each row's chance of a one, if the pattern is known beforehand
    seed: int

    def attack(self, name: str) -> Guessed:
        if name == "least-squares":
            fitted = least_squares(self.release)
            return Guessed(fitted.clip(0, 1), fitted > 0.5)
        if name == "pattern":
            return self.by_pattern(self.release.published)
        if name == "box":
            return self._of_all_rows(self._decode(name))
        found = self._bayes() if name == "bayes" else self._of_all_rows(self._alike)
        is_certain, is_one = self.states != UNRESOLVED, self.states == ONE
        chances, guesses = (
            np.where(is_certain, is_one, own) for own in (found.chances, found.guesses)
        )
        return Guessed(chances, guesses, found.converged)

    @cached_property
    def states(self) -> States:
        """What is certain."""
        states = np.zeros(len(self.sample), np.int8)
        states[self.sample] = prove(self._seen.design, self._seen.evidence)
        return states

    def by_pattern(self, published: Reals) -> Guessed:
        """The simple attack: one rate for all who look alike. `published` may be another draw."""
        rates = self._rates(published)[1]
        return Guessed(rates, rates > 0.5)

    @cached_property
    def _seen(self) -> Release:
        return self._within_sample(self.release.published)

    def _within_sample(self, published: Reals) -> Release:
        if self.sample.all():
            return replace(self.release, published=published)
        design = Design.of(self.release.design.matrix[:, self.sample])
        return Release(design, np.rint(published * self.sample.mean()), Defense())

    def _decode(self, name: str, priors: Reals | None = None) -> Decoded:
        return decode(name, self._seen, self.seed, priors=priors)

    @cached_property
    def _alike(self) -> Decoded:
        return self._decode("bayes")

    def _bayes(self) -> Guessed:
        """From each row's own prior, unless people look alike or the answers leave no doubt."""
        rates = self.known
        if self._alike.is_nearly_solved and self.sample.all():
            return self._of_all_rows(self._alike)
        if rates is None:
            pattern, rates = self._rates(self.release.published)
            if not is_notable(pattern.likely_lifts, self._rate):
                return self._of_all_rows(self._alike)
            rates = rates.mean() + pattern.chance * (rates - rates.mean())
            rates = kept_in_range(rates, self._rate)
        priors = (logit(rates) - logit(rates.mean()))[self.sample]
        found = self._alike if self._alike.is_nearly_solved else self._decode("bayes", priors)
        return self._of_all_rows(found, rates)

    def _of_all_rows(self, found: Decoded, rates: Reals | None = None) -> Guessed:
        """Rows outside a fixed sample keep their rates, or else get the commoner value."""
        chances = np.full(len(self.sample), found.course.rate) if rates is None else rates.copy()
        guesses = np.full(len(self.sample), self.commoner) if rates is None else rates > 0.5
        chances[self.sample], guesses[self.sample] = found.probabilities, found.guesses
        return Guessed(chances, guesses, found.course.converged)

    @property
    def _rate(self) -> float:
        return float(np.clip(self._seen.rate, LEAST_RATE, 1 - LEAST_RATE))

    @cached_property
    def _model(self) -> tuple[Learner, Reals]:
        """The learner, and the information on the rows that the answers hold.

        Along each of the design's eigenvectors they show the rows' rates, blurred by the rows' own
        bits and by the defense.
        """
        values, vectors = self._seen.design.spectrum
        noise = self._seen.evidence.variance.mean()
        roots = np.zeros((len(self.sample), len(values)))
        roots[self.sample] = vectors / np.sqrt(self._rate * (1 - self._rate) + noise / values)
        information = roots @ roots.T
        return Learner(self.groupings, information, rate_variances(self._rate)), information

    def _rates(self, published: Reals) -> tuple[Pattern, Reals]:
        (learner, information), seen = self._model, self._seen
        if published is not self.release.published:
            seen = self._within_sample(published)
        fitted = np.zeros(len(self.sample))
        fitted[self.sample] = self._seen.design.solve(seen.evidence.mean)
        scores = information @ fitted
        pattern = learner.fit(scores)
        return pattern, pattern.lifts + learner.common_rate(scores, pattern.lifts)
