"""Tests of whether features tell more of the training users than a model knows of them.

A *miss* is a user's label less the probability that the model gave it without seeing that label. A
feature that goes with the misses would improve the model. The tests are lenient: whatever passes by
chance costs only time, since cross-validation then gives it no weight.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Floats, Integers, Reals
from leakgauge.graph.chunks import UserRows

CHANCE = 0.001  # that a useless form passes as a whole
# A bound on the chance that any token of a useless form passes. The true chance is about a tenth.
CHANCE_OF_ANY = 0.01
MAX_TRIED, MAX_SINGLES = 400, 40  # tokens of one form that tell something by themselves
RARE = 0.1  # the share of users below which a token is taken by itself even if its form is taken
MAX_CELLS = 4_000_000  # tokens times outcomes; past that, the commonest tokens are tested


@dataclass(frozen=True, eq=False)
class Misses(UserRows):
    """Users by *outcomes*: the values or, for a number, being above each cut."""

    misses: Floats  # each column adds up to 0
    variances: Floats

    @classmethod
    def of(cls, labels: Reals, chances: Reals, *controls: NDArray[Any]) -> Misses:
        """Each control puts the users into groups, between which no difference is to count."""
        misses = (labels - chances).astype(np.float32)
        variances = chances * (1 - chances) + 0.01 * labels.var(axis=0) + 1e-9
        # The model may be too sure of itself.
        variances *= np.maximum(1, (misses**2).sum(axis=0) / variances.sum(axis=0))
        for groups in (*controls, np.zeros(len(labels), int)):
            for group in np.unique(groups):
                misses[groups == group] -= misses[groups == group].mean(axis=0)
        return cls(misses, variances.astype(np.float32))

    def beyond(self, guesses: Reals) -> Misses:
        """The misses that are left once each outcome's have been regressed on these guesses."""
        guesses = guesses - guesses.mean(axis=0)
        slopes = (guesses * self.misses).sum(axis=0) / ((guesses**2).sum(axis=0) + 1e-20)
        return replace(self, misses=(self.misses - slopes * guesses).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Signs:
    """What some tokens tell. A *surprise* is the negative logarithm of a chance."""

    is_whole: bool  # they tell something all together
    singles: Integers  # those that tell something by themselves, and beyond each other
    sizes: Floats  # the usual entry of each of those
    strength: float  # about the surprise at all this; 0 if it could be chance
    left: Misses  # what they do not explain


def signs_of(features: Any, known: Misses) -> Signs:
    """Both many weak tokens and one rare strong one show. `features` is users by tokens."""
    users, outcomes = known.misses.shape
    holders = np.bincount(features.indices, minlength=features.shape[1])
    entries = features.data.astype(float)
    means = np.bincount(features.indices, entries, len(holders)) / users
    powers = np.bincount(features.indices, entries**2, len(holders))
    spreads = powers - users * means**2
    # What a token that all have alike seems to tell is rounding error.
    tested = np.flatnonzero((holders > 1) & (spreads > 1e-4 * powers))
    tested = np.sort(tested[np.argsort(-holders[tested], kind="stable")[: MAX_CELLS // outcomes]])
    features = features[:, tested] if len(tested) < len(holders) else features
    squares = features.power(2)
    means, powers, spreads = means[tested], powers[tested], spreads[tested]
    sizes = powers / abs(features).sum(axis=0)

    sums = features.T @ known.misses
    variances = (squares.T @ known.variances) * (spreads / powers)[:, None]
    surprises = surprise(sums, variances, sizes[:, None]).max(axis=1)
    least = least_surprise(sums.size)
    likely = np.argsort(-surprises, kind="stable")[: min(MAX_TRIED, (surprises > least).sum())]

    # Each user's misses as the others with the same tokens would predict them.
    weights = 1 / (spreads + sizes**2)
    effects = (sums * weights[:, None]).astype(np.float32)
    own = squares @ weights - 2 * (features @ (weights * means)) + weights @ means**2
    guesses = features @ effects - means @ effects - own[:, None] * known.misses
    is_whole, strength = _agreement(guesses, known) > 0, float(surprises[likely].max(initial=0))
    if is_whole:
        likely = likely[holders[tested[likely]] < RARE * users]
        explained = np.maximum((guesses * known.misses).sum(axis=0), 0) ** 2
        strength = max(
            strength, (explained / (guesses**2 * known.variances + 1e-20).sum(axis=0)).sum() / 2
        )

    singles: list[int] = []
    for token, column in zip(likely, features[:, likely].T.tocsr(), strict=True):
        column = column.toarray().reshape(-1, 1)
        if len(singles) == MAX_SINGLES:
            break
        if surprise(column.T @ known.misses, variances[token], sizes[token]).max() > least:
            singles.append(token)
            known = known.beyond(column)
    # Where they know nothing, guesses that leave each user out go against that user's own misses.
    left = known.beyond(guesses * ((guesses * known.misses).sum(axis=0) > 0)) if is_whole else known
    return Signs(is_whole, tested[singles], sizes[singles].astype(np.float32), strength, left)


def sign_of_ties(contrasts: Floats, known: Misses) -> float:
    """The surprise that some friends' outcomes tell of a user's in another way than the rest's do.

    `contrasts` is users by outcomes: how much more those friends have each than the rest.
    """
    sums = contrasts.T @ known.misses
    spread = np.maximum(contrasts.T**2 @ known.variances, contrasts.T**2 @ known.misses**2)
    # A friendship counts at both of its ends, which can double the variance.
    crossed = float((sums**2 / (4 * spread + 1e-20)).max())
    alike = max(_agreement(sign * contrasts, known) for sign in (1, -1))
    return max(alike, crossed if crossed > least_surprise(sums.size) else 0.0)


def _agreement(guesses: Reals, known: Misses) -> float:
    """The surprise at how well guesses from other users' misses fit: for one outcome, or for all.

    Each pair of users counts twice, once in the guess about each, and that doubles the variance.
    """
    products, expected = guesses * known.misses, (guesses**2 * known.variances).sum(axis=0)
    totals = np.append(products.sum(axis=0), products.sum())
    seen = np.append((products**2).sum(axis=0), (products.sum(axis=1) ** 2).sum())
    z = totals / np.sqrt(2 * np.maximum(seen, np.append(expected, expected.sum())) + 1e-20)
    normal = NormalDist()
    passes = z[-1] > -normal.inv_cdf(CHANCE) or z.max() > -normal.inv_cdf(CHANCE / len(z))
    return float(z.max() ** 2 / 2) if passes else 0.0


def surprise(sums: Reals, variances: Reals, sizes: Any) -> Reals:
    """At a sum of terms of this size, by Bennett's bound, which also holds for a rare outcome."""
    expected = variances / sizes**2 + 1e-12
    seen = np.abs(sums) / sizes
    return np.asarray((expected + seen) * np.log1p(seen / expected) - seen)


def least_surprise(tests: int) -> float:
    return float(np.log(max(tests, 1) / CHANCE_OF_ANY))
