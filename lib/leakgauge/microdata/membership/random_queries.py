"""The answers to random queries about the members, as a kind of release, and the attacks on them.

People who share all their public columns meet the same predicates, so each class of them gets one
score. For each query, y is 1 if the class meets the predicate, and rho is the share of the
population who do. The attacks see only `AnswerStatistics`, and nothing of who is a member.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, sqrt

import numpy as np
from scipy.special import gammaln, logsumexp, ndtri, xlogy

from leakgauge.arrays import Counts, Reals
from leakgauge.counts.defenses import Defense
from leakgauge.counts.sweep import Trial
from leakgauge.microdata.groupings import Groupings, find_groupings
from leakgauge.microdata.membership.scoring import (
    AccusationScorer,
    MemberRelease,
    Population,
    thresholds_for,
)
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.patterns import (
    PATTERN_DRAWS,
    Pattern,
    PatternLearner,
    clipped_rates,
    rate_variances,
)
from leakgauge.microdata.predicates import hash_inputs, hash_predicates
from leakgauge.runs.workspace import Record

MAX_GROUPING_CELLS = 5_000
MAX_HELD_SUMS = 20_000_000  # classes times draws of the answers, which one task holds in memory
CELLS_PER_PASS = 1 << 20
# Null draws are simulated non-members, for --threshold resampling.
NULL_DRAWS_PER_FALSE_POSITIVE = 10
MAX_NULL_DRAWS = 200_000
SURE_PATTERN = 0.99  # a pattern that is likelier than this serves as a prior
MIN_GAIN = 0.5  # below it, the answers are taken to hardly follow the counts; see `_gain`
SOLVED_ERROR = 1 / 8  # a class's number of members that is known this closely is taken as proved


@dataclass(frozen=True, eq=False)
class AnswerStatistics:
    """All that the attacks need to know of the published answers."""

    excess: Reals  # d: each answer minus what a random sample of the population would give
    chances: Reals  # rho
    products: Reals  # <y - rho, d> for each class
    sums: Reals  # <y - rho, 1> for each class
    trends: Reals  # <y - rho, rho> for each class

    @property
    def standardised(self) -> Reals:
        """Each class's inner product, in standard deviations of a non-member's.

        That non-member is taken to meet each predicate independently.
        """
        variance = self.excess**2 @ (self.chances * (1 - self.chances))
        return np.asarray(self.products / max(sqrt(variance), 1e-9))


@dataclass(frozen=True, eq=False)
class ClassSignals:
    """What the answers say of each class: its statistic is about normal, with a variance of 1."""

    statistics: Reals
    shift: float  # by how much each member of a class raises its statistic
    members: int  # who can be in a count at all: under a fixed sample, only the sampled ones

    @classmethod
    def of(cls, answers: AnswerStatistics, members: int, defense: Defense) -> ClassSignals | None:
        """None if all the answers are the same number, or everybody is in one class.

        Under coarse rounding the answers hardly follow the counts. Their excess is then little more
        than the population's own shares with the sign reversed, and says nothing about the members.
        Accusations based on it would be right or wrong by chance, and by the same chance in every
        trial, so that part of the excess is taken out.
        """
        excess, products, chances = answers.excess, answers.products, answers.chances
        if np.ptp(excess + members * chances) < 1e-3 or len(products) == 1:
            return None
        if (gain := _gain(defense, members, float(chances.mean()))) < MIN_GAIN:
            unseen = (1 - gain) * members
            excess, products = excess + unseen * chances, products + unseen * answers.trends
        spread, centre = chances * (1 - chances), excess.mean()
        deviation = max(sqrt((excess - centre) ** 2 @ spread), 1e-9)
        return cls(
            (products - centre * answers.sums) / deviation,
            max(gain * spread.sum() / deviation, 1e-9),
            round(defense.level) if defense.is_fixed_sample else members,
        )

    def likelihood_ratios(self, people: Counts) -> Reals:
        """For a person of each class, the log of how much likelier the answers are with them in.

        Others of their class may be members too, which moves the answers in the same way. So both
        likelihoods are summed over the number of those others, which is about Poisson.
        """
        odds = np.empty(len(people))
        for size in np.unique(people):
            expected = (size - 1) * self.members / people.sum()
            z = self.statistics[people == size]
            reach = 8 * sqrt(expected) + 8 if size > 1 else 0
            others = np.arange(max(0, int(expected - reach)), ceil(expected + reach) + 1)[:, None]
            prior = xlogy(others, expected) - gammaln(others + 1)  # Poisson
            if_member, if_not_member = (
                np.logaddexp.reduce(prior - (z - self.shift * (others + one)) ** 2 / 2)
                for one in (1, 0)
            )
            odds[people == size] = if_member - if_not_member
        return odds

    def pattern(self, groupings: Groupings, people: Counts) -> Pattern:
        excess = self.statistics / self.shift
        return learn_pattern(groupings, people, self.members, excess, self.shift**-2)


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


@dataclass(frozen=True, eq=False)
class _Answers:
    """What was published under one defense, up to some number of queries."""

    defense: Defense
    queries: int
    rmse: float
    draws: list[AnswerStatistics]  # of the noise; all but the first serve only the patterns
    simulated: AnswerStatistics | None  # the first draw, for the null draws in place of the classes


class RandomQueries(MemberRelease):
    def __init__(self, population: Population, settings: MembershipSettings, levels: int) -> None:
        super().__init__(population, settings)
        self.sensitivity = max(settings.tried_queries)  # Queries that others choose may all move.
        public, people = population.public, population.people
        self._inputs = hash_inputs(public, settings)
        self._groupings = find_groupings(public, people, MAX_GROUPING_CELLS)
        # If the members truly follow a pattern, the attacks by pattern are averaged over draws.
        true_pattern = learn_pattern(self._groupings, people, self.people, self.members * 1.0, 0)
        affordable = min(PATTERN_DRAWS, ceil(MAX_HELD_SUMS / len(public) / max(1, levels)))
        self._draws = affordable if true_pattern.chance > SURE_PATTERN else 1

    def shared_work(self, trial: Trial) -> int:
        """The trials of one number have the same queries."""
        return trial.number

    def attack(self, trials: Sequence[Trial]) -> list[Record]:
        scorer, most_queries = self.scorer(trials[0]), max(self.settings.tried_queries)
        rows: dict[Defense, list[Record]] = {trial.defense: [] for trial in trials}
        for answers in self._publish(list(rows), trials[0].number):
            certain = self._certain(answers)
            for name, (scores, rates) in self._accuse(answers, scorer).items():
                row = {"attack": name, "queries": answers.queries, **rates, "rmse": answers.rmse}
                row["certain"] = certain
                if answers.queries == most_queries:
                    row["roc"] = scorer.roc(scores)
                rows[answers.defense].append(row)
        return [{"rows": its_rows} for its_rows in rows.values()]

    def _certain(self, answers: _Answers) -> int:
        """The members who look like no non-member, if the answers can be solved for the classes.

        The risk is an average, and so misses a few such members among many who are well hidden.
        Each class with members is taken to use up one answer, and the rest average the error away.
        """
        defense, chances = answers.defense, answers.draws[0].chances
        error = 2 * answers.rmse / _gain(defense, self.people, float(chances.mean()))
        is_solved = answers.queries - np.count_nonzero(self.members) > (error / SOLVED_ERROR) ** 2
        return int(self.members @ (self.others == 0)) if is_solved else 0

    def _accuse(
        self, answers: _Answers, scorer: AccusationScorer
    ) -> dict[str, tuple[Reals, Record]]:
        """Each attack's scores and rates."""
        people, members, defense = self.members + self.others, self.people, answers.defense
        nominal = None if self.settings.threshold == "measured" else -ndtri(self.fpr)
        if answers.simulated is not None:
            nulls = answers.simulated.standardised
            nominal = thresholds_for(nulls, np.ones(len(nulls), int), [self.fpr])[0]
        z, nothing = answers.draws[0].standardised, Pattern(np.zeros(len(people)), 0.0)
        signals = [ClassSignals.of(draw, members, defense) for draw in answers.draws]
        patterns = [each.pattern(self._groupings, people) if each else nothing for each in signals]
        odds = signals[0].likelihood_ratios(people) if signals[0] else nothing.lifts
        if signals[0] and patterns[0].chance > SURE_PATTERN:
            rate = signals[0].members / people.sum()
            odds = odds + np.log(clipped_rates(rate + patterns[0].lifts, rate) / rate)

        def by_pattern(threshold: Callable[[Reals], float]) -> tuple[Reals, Record]:
            each = [scorer.rates(pattern.lifts, threshold(pattern.lifts)) for pattern in patterns]
            shares = (key for key in each[0] if not key.endswith("non_members"))
            means = {key: float(np.mean([rates[key] for rates in each])) for key in shares}
            return patterns[0].lifts, each[0] | means

        share = members / people.sum()
        return {
            "inner-product": (z, scorer.rates(z, nominal)),
            "likelihood-ratio": (odds, scorer.rates(odds, None)),
            "even-odds": (odds, scorer.rates(odds, 0.0)),  # this threshold maximises tpr - fpr
            "pattern": by_pattern(lambda _: 0.0),
            "pattern-top": by_pattern(lambda lifts: thresholds_for(lifts, people, [share])[0]),
        }

    def _publish(self, defenses: Sequence[Defense], trial: int) -> Iterator[_Answers]:
        """Publish the answers under each defense, and sum up what the attacker sees of them.

        The queries are made a batch at a time, and each number of them extends the one before.
        """
        settings, members, classes = self.settings, self.people, len(self._inputs)
        hashing, resampling = (np.random.default_rng([settings.seed, trial, use]) for use in (2, 3))
        # A case is one draw of one defense. All the first draws come first.
        cases = [(defense, defense.random(settings.seed, trial)) for defense in defenses]
        cases += [
            (defense, defense.random(settings.seed, trial, draw))
            for defense in defenses
            if defense.draws_noise
            for draw in range(1, self._draws)
        ]
        member_classes = np.repeat(np.arange(classes), self.members)
        samples = [
            np.bincount(member_classes[defense.sample(members, random)], minlength=classes)
            for defense, random in cases
        ]
        # Times the predicates, these columns give rho, the exact counts, and each sample's counts.
        people = self.members + self.others
        weights = np.column_stack([people / people.sum(), self.members, *samples])
        weights, nulls = weights.astype(np.float32), 0
        if settings.threshold == "resampling":
            nulls = min(MAX_NULL_DRAWS, max(1_000, ceil(NULL_DRAWS_PER_FALSE_POSITIVE / self.fpr)))

        # A row for each class and simulated person. Its columns are the products of y with each
        # case's excess, with rho, and with 1.
        totals = np.zeros((classes + nulls, len(cases) + 2))
        excess, chances, errors = [], [], np.zeros(len(cases))
        step = max(1, CELLS_PER_PASS // (classes + nulls))
        for start, stop in pairwise([0, *sorted(set(settings.tried_queries))]):
            for first in range(start, stop, step):
                queries = min(step, stop - first)
                bits = hash_predicates(self._inputs, queries, settings.prime, hashing)
                rho, exact, *counted = (bits @ weights).T.astype(float)
                if settings.probabilities == "analytic":
                    rho = np.full(queries, settings.prime // 2 / settings.prime)
                published = np.column_stack(
                    [
                        defense.publish(np.rint(counts).astype(int), members, random)
                        for (defense, random), counts in zip(cases, counted, strict=True)
                    ]
                )
                errors += ((published - exact[:, None]) ** 2).sum(axis=0)
                excess.append(
                    np.column_stack([published - members * rho[:, None], rho, np.ones(queries)])
                )
                chances.append(np.clip(rho, 0, 1))
                totals[:classes] += bits.T @ excess[-1].astype(np.float32)
                simulated = resampling.random((queries, nulls), np.float32) < rho[:, None]
                totals[classes:] += simulated.T.astype(np.float32) @ excess[-1].astype(np.float32)
            d, rho = np.vstack(excess), np.concatenate(chances)
            of_classes, of_nulls = (
                [
                    AnswerStatistics(d[:, case], rho, sums[:, case], sums[:, -1], sums[:, -2])
                    for case in range(len(cases))
                ]
                for sums in np.split(totals - rho @ d, [classes])
            )
            for case, defense in enumerate(defenses):
                draws = [of_classes[at] for at, (other, _) in enumerate(cases) if other == defense]
                rmse = sqrt(errors[case] / stop)
                yield _Answers(defense, stop, rmse, draws, of_nulls[case] if nulls else None)
