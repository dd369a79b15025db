"""What published answers say about who is a member. Nothing here knows who is.

People who share all their public columns meet the same predicates, so each class of them gets one
score. For each query, y is 1 if the class meets the predicate, and rho is the share of the
population who do.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.arrays import Counts, Reals
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.patterns import Pattern, PatternLearner, rate_variances

MIN_GAIN = 0.5  # below it, the answers are taken to hardly follow the counts; see `_gain`


@dataclass(frozen=True, eq=False)
class AnswerStatistics:
    """All that the attacks need to know of the published answers."""

    excess: Reals  # d: each answer minus what a random sample of the population would give
    chances: Reals  # rho
    products: Reals  # <y - rho, d> for each class
    sums: Reals  # <y - rho, 1> for each class
    trends: Reals  # <y - rho, rho> for each class

    def standardised(self, centred: bool = False) -> Reals:
        """Each class's inner product, in standard deviations of a non-member's.

        That non-member is taken to meet each predicate independently. With `centred`, the mean
        excess is taken out first.
        """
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
    """Learn how the share of members goes with the public columns.

    `excess` is how many more members each class seems to have than its share, and `variance` is
    that of its error.
    """
    rate = members / people.sum()
    weights = people / (variance + people * rate * (1 - rate))
    pattern = PatternLearner(groupings, weights * people, rate_variances(rate)).fit(
        weights * excess
    )
    return Pattern(
        np.round(pattern.lifts - people @ pattern.lifts / people.sum(), 12), pattern.chance
    )


def find_pattern(
    answers: AnswerStatistics, groupings: Groupings, people: Counts, members: int, defense: Defense
) -> Pattern:
    """The pattern in who is a member that these answers show."""
    if says_nothing(answers, members):
        return Pattern(np.zeros(len(people)), 0.0)
    answers, shift = _corrected_for_gain(answers, members, defense)
    excess = answers.standardised(centred=True) / shift
    return learn_pattern(groupings, people, counted_members(defense, members), excess, shift**-2)


def says_nothing(answers: AnswerStatistics, members: int) -> bool:
    """Whether all the answers are the same number, or everybody is in one class."""
    published = answers.excess + members * answers.chances
    return bool(np.ptp(published) < 1e-3 or len(answers.sums) == 1)


def counted_members(defense: Defense, members: int) -> int:
    """How many members can be in a count at all: under a fixed sample, only the sampled ones."""
    return round(defense.level) if defense.is_fixed_sample else members


def likelihood_ratio(
    answers: AnswerStatistics, people: Counts, members: int, defense: Defense
) -> Reals:
    """For a person of each class, the log of how much likelier the answers are with them in.

    Others of their class may be members too, which moves the answers in the same way. So both
    likelihoods are summed over the number of those others, which is about Poisson.
    """
    if says_nothing(answers, members):
        return np.zeros(len(people))
    counted = counted_members(defense, members)
    answers, shift = _corrected_for_gain(answers, members, defense)
    z, odds = answers.standardised(centred=True), np.empty(len(people))
    for size in np.unique(people):
        expected = (size - 1) * counted / people.sum()
        has_size = people == size
        reach = 8 * sqrt(expected) + 8 if size > 1 else 0
        others = np.arange(max(0, int(expected - reach)), ceil(expected + reach) + 1)[:, None]
        prior = xlogy(others, expected) - gammaln(others + 1)  # Poisson
        if_member, if_not_member = (
            np.logaddexp.reduce(prior - (z[has_size] - shift * (others + one)) ** 2 / 2)
            for one in (1, 0)
        )
        odds[has_size] = if_member - if_not_member
    return odds


def _corrected_for_gain(
    answers: AnswerStatistics, members: int, defense: Defense
) -> tuple[AnswerStatistics, float]:
    """The answers to judge by, and by how much one member raises their class's statistic.

    Under coarse rounding the answers hardly follow the counts. Their excess is then little more
    than the population's own shares with the sign reversed, and says nothing about the members.
    Accusations based on it would be right or wrong by chance, and by the same chance in every
    trial, so that part of the excess is taken out.
    """
    gain = _gain(defense, members, float(answers.chances.mean()))
    if gain < MIN_GAIN:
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
    # Each step of the published number is weighted by the binomial chance of the others' count.
    counts = np.arange(members)
    logs = xlogy(counts, chance) + xlogy(members - 1 - counts, 1 - chance)
    logs -= gammaln(counts + 1) + gammaln(members - counts)
    steps = np.diff(defense.publish(np.arange(members + 1), members, defense.random()))
    return max(1e-3, float(np.exp(logs - logsumexp(logs)) @ steps))
