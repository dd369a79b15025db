"""What published answers say of who is a member. Nothing here knows who is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp, xlogy

from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.patterns import Learner, Pattern, rate_variances

Counts = NDArray[np.int64]

LEAST_GAIN = 0.5  # of a count, that its answer is taken to follow


@dataclass(frozen=True, eq=False)
class Answers:
    """What an attacker makes of m published answers: all that either statistic needs."""

    excess: Reals  # d: each answer less what the population would give
    chances: Reals  # rho
    products: Reals  # <y - rho, d> for each class
    sums: Reals  # <y - rho, 1> for each class
    trends: Reals  # <y - rho, rho> for each class

    def standardised(self, centred: bool = False) -> Reals:
        """The inner product over its deviation for a person of independent bits."""
        centre = self.excess.mean() if centred else 0.0
        variance = (self.excess - centre) ** 2 @ (self.chances * (1 - self.chances))
        return np.asarray((self.products - centre * self.sums) / max(sqrt(variance), 1e-9))

    def shift(self, gain: float) -> float:
        """By how much one member of a class raises its centred statistic."""
        spread = self.chances * (1 - self.chances)
        variance = (self.excess - self.excess.mean()) ** 2 @ spread
        return float(gain * spread.sum() / max(sqrt(variance), 1e-9))


def learn_pattern(
    groupings: Groupings, people: Counts, members: int, excess: Reals, variance: float
) -> Pattern:
    """How the share of members goes with the public columns, from each class's excess of members,
    which is seen with this variance."""
    rate = members / people.sum()
    weights = people / (variance + people * rate * (1 - rate))
    pattern = Learner(groupings, weights * people, rate_variances(rate)).fit(weights * excess)
    return Pattern(
        np.round(pattern.lifts - people @ pattern.lifts / people.sum(), 12), pattern.chance
    )


def find_pattern(
    answers: Answers, groupings: Groupings, people: Counts, members: int, defense: Defense
) -> Pattern:
    if says_nothing(answers, members):
        return Pattern(np.zeros(len(people)), 0.0)
    answers, shift = _as_seen(answers, members, defense)
    seen = answers.standardised(centred=True) / shift
    return learn_pattern(groupings, people, counted_members(defense, members), seen, shift**-2)


def says_nothing(answers: Answers, members: int) -> bool:
    """Whether all the answers are the same number, or all people give the same ones."""
    published = answers.excess + members * answers.chances
    return bool(np.ptp(published) < 1e-3 or len(answers.sums) == 1)


def counted_members(defense: Defense, members: int) -> int:
    """Those who can be in a count at all."""
    return round(defense.level) if defense.is_fixed_sample else members


def likelihood_ratio(answers: Answers, people: Counts, members: int, defense: Defense) -> Reals:
    """The log-odds that a person of each class is a member, as their look-alikes may be."""
    if says_nothing(answers, members):
        return np.zeros(len(people))
    seen = counted_members(defense, members)
    answers, shift = _as_seen(answers, members, defense)
    z, odds = answers.standardised(centred=True), np.empty(len(people))
    for size in np.unique(people):
        expected, own = (size - 1) * seen / people.sum(), people == size
        reach = 8 * sqrt(expected) + 8 * (size > 1)
        others = np.arange(max(0, int(expected - reach)), ceil(expected + reach) + 1)[:, None]
        prior = xlogy(others, expected) - gammaln(others + 1)  # Poisson
        within, without = (
            np.logaddexp.reduce(prior - (z[own] - shift * (others + one)) ** 2 / 2)
            for one in (1, 0)
        )
        odds[own] = within - without
    return odds


def _as_seen(answers: Answers, members: int, defense: Defense) -> tuple[Answers, float]:
    """The answers to judge by, and by how much one member raises a class's statistic.

    Answers that hardly follow the counts would have an excess that is just the population's own,
    reversed. Accusing by that is right or wrong by luck, and by the same luck in every trial.
    """
    gain = _gain(defense, members, float(answers.chances.mean()))
    if gain < LEAST_GAIN:
        unseen = (1 - gain) * members
        excess = answers.excess + unseen * answers.chances
        answers = replace(
            answers, excess=excess, products=answers.products + unseen * answers.trends
        )
    return answers, max(answers.shift(gain), 1e-9)


def _gain(defense: Defense, members: int, chance: float) -> float:
    """By how much one more member in a count raises what is published, on average."""
    if defense.is_fixed_sample:
        return members / defense.level
    if not defense.mechanism(members).is_deterministic:
        return 1.0
    counts = np.arange(members)
    logs = xlogy(counts, chance) + xlogy(members - 1 - counts, 1 - chance)
    logs -= gammaln(counts + 1) + gammaln(members - counts)
    steps = np.diff(defense.publish(np.arange(members + 1), members, defense.random()))
    return max(1e-3, float(np.exp(logs - logsumexp(logs)) @ steps))
