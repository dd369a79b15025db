"""From the rows that fit each person to guesses about their secrets, which it is never given.

An attacker takes the share of each answer among the fitting rows. Its *lift* is by how much that
lies above the baseline.

A person's own row is among those that fit them, so even a secret that goes with nothing gets lifts.
In a small class that is a real disclosure. In a large one it is slight: one holder among 100 people
raises a chance from 0.5% to 1%. But the view `value` would count it in full, and no table with a
rare secret could pass. So in `value` and `surest`, a large class's lift counts only if chance does
not explain it. The view `average` counts every lift.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri, rel_entr

from leakgauge.arrays import Flags, Floats, Integers, Reals
from leakgauge.microdata.release.evidence import Evidence
from leakgauge.microdata.release.forest import learn_lifts
from leakgauge.microdata.release.questions import Secret, columns_of

SMALL_CLASS = 20  # people, among whom every lift counts
# The log-likelihood ratio from which chance does not explain a class's answers. It is about that
# of 3.5 standard errors.
MIN_SURPRISE = 6.0
# Nor does it explain any class, if their mean surprise is clearly above this. By chance it is 0.5.
MAX_MEAN_SURPRISE = 0.8
# A lift counts from this share of the answer's variance, such as from 7% to 8.3%. A release hardly
# shows a smaller one, and a guess that follows it is right or wrong about many people by luck.
MIN_LIFT = 0.2
MOSTLY_ALONE = 0.3  # of the people; where so many have one row, no learner can add to the risk
MAX_FALSE_LINKS = 0.01  # the chance that an attacker follows signs that go with nothing
MIN_CHANCE = 0.02  # no pattern makes an answer rarer than this share of its overall chance


def chances_with(secret: Secret, common: Reals, lifts: Reals) -> Reals:
    chances = np.maximum(common + lifts, MIN_CHANCE * common)
    return np.asarray(chances / secret.asked(chances))


def surprises(shares: Reals, expected: Reals, people: Reals) -> Reals:
    """The log-likelihood ratio of so many people's shares of an answer, against those expected."""
    shares, expected = shares.clip(0, 1), expected.clip(1e-9, 1 - 1e-9)
    return np.asarray(people * (rel_entr(shares, expected) + rel_entr(1 - shares, 1 - expected)))


def counts_in_views(
    shares: Reals, expected: Reals, people: Reals, picked_from: float | Reals
) -> Flags:
    """Whether a lift counts in the views `value` and `surest`, by its own class alone."""
    is_surprising = surprises(shares, expected, people) >= MIN_SURPRISE + picked_from
    return np.asarray((people <= SMALL_CLASS + 0.5) | is_surprising)


def is_shown(lifts: Reals, chances: Reals) -> Flags:
    return np.asarray(np.abs(lifts) >= MIN_LIFT * chances * (1 - chances))


@dataclass(frozen=True, eq=False)
class Shares:
    """What the rows that were found say of one secret. The matrices are rows by its columns."""

    secret: Secret
    shares: Reals
    people: Reals  # who answer the question, in effect; 0 where nothing was found
    classes: Integers  # each row's likeliest class, numbered from 0
    nearness: Reals  # of what was found for each row: 1 if it fits, and less the further it lies
    presence: Reals  # the rows that fit, for each person whom they fit

    @classmethod
    def of(cls, evidence: Evidence, secrets: Sequence[Secret]) -> Iterator[Shares]:
        classes = pd.factorize(evidence.top_class)[0]
        distances = np.where(evidence.weight > 0, evidence.distance, 0)
        nearness = 1 / (1 + distances / max(distances.mean(), 1e-9))
        for secret, columns in zip(secrets, columns_of(secrets), strict=True):
            sums = evidence.answers[:, columns]
            asked = secret.asked(sums)
            people = asked * (evidence.crowd / np.maximum(evidence.weight, 1e-300))[:, None]
            presence = evidence.weight.clip(max=2) * (nearness == 1)
            yield cls(secret, sums / np.maximum(asked, 1e-30), people, classes, nearness, presence)

    def lifts(self, baseline: Reals) -> tuple[Reals, Reals]:
        """All the lifts above what the baseline expects of each class, and those that count."""
        expected = baseline
        if baseline.ndim == 2:
            expected = pd.DataFrame(baseline).groupby(self.classes).transform("mean").to_numpy()
        lifts = np.round((self.shares - expected) * (self.people > 0), 6)
        counts = counts_in_views(self.shares, expected, self.people, self.secret.picked_from)

        firsts = np.unique(self.classes, return_index=True)[1]
        is_large = self.people[firsts] > SMALL_CLASS + 0.5
        large = is_large.sum(axis=0)
        total = (surprises(self.shares, expected, self.people)[firsts] * is_large).sum(axis=0)
        counts |= total > MAX_MEAN_SURPRISE * large + 3 * np.sqrt(large) + self.secret.picked_from
        return lifts, lifts * (counts & is_shown(lifts, expected)) * self.nearness[:, None]

    def pattern_lifts(self, places: Integers, weights: Reals, common: Reals, seed: int) -> Reals:
        """What the other classes teach about people with like `places` in the known columns."""
        if np.mean(np.isclose(self.people[:, 0], 1) & (self.nearness == 1)) >= MOSTLY_ALONE:
            return np.zeros(self.shares.shape)
        targets = self.shares.astype(np.float32)
        lifts = learn_lifts(places, targets, self.people > 0, weights, self.classes, seed)
        return np.asarray(lifts * is_shown(lifts, common))


def decoded_lifts(taught_signs: Reals, taught_answers: Floats, signs: Reals) -> Reals:
    """Lifts for the people with these `signs`, by an attacker who knows some others' answers.

    Those show how the release was made: which code was written for which value, or whose rows were
    picked. The lifts are weighted sums of the signs, and 0 where the others show no clear link.
    """
    means = taught_signs.mean(axis=0)
    taught, answers = taught_signs - means, taught_answers - taught_answers.mean(axis=0)
    products, agreement = taught.T @ taught, taught.T @ answers
    fit = np.linalg.inv(products + np.eye(len(means)))
    weights, freedom = fit @ agreement, max(1, np.trace(fit @ products))
    by_chance = chdtri(freedom, MAX_FALSE_LINKS) * answers.var(axis=0)
    return np.asarray((signs - means) @ weights * ((weights * agreement).sum(axis=0) > by_chance))
