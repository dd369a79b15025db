"""One trial of the membership attacks, on classes of people who share their public columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, sqrt

import numpy as np
from scipy.special import ndtri

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.arrays import Counts, Reals
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.membership.accusations import AccusationScorer, thresholds_for
from leakgauge.microdata.membership.attacks import (
    AnswerStatistics,
    counted_members,
    find_pattern,
    likelihood_ratio,
)
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.patterns import clipped_rates
from leakgauge.microdata.predicates import hash_predicates
from leakgauge.runs.workspace import Record

CELLS_PER_PASS = 1 << 20
# Null draws are simulated non-members, for --threshold resampling.
NULL_DRAWS_PER_FALSE_POSITIVE = 10
MAX_NULL_DRAWS = 200_000
SURE_PATTERN = 0.99  # a pattern that is likelier than this serves as a prior


@dataclass(frozen=True, eq=False)
class RandomQueryTrials:
    """Runs one trial when called. It is sent to the Spark tasks."""

    inputs: Reals  # each class's public columns, as the random hashes take them
    members: Counts  # in each class; the attacks see only the sum of these and `others`
    others: Counts
    defenses: Sequence[Defense]
    draws: int  # of the noise, over which the attacks by pattern are averaged
    groupings: Groupings
    fpr: float
    settings: MembershipSettings

    def __call__(self, trial: int) -> list[Record]:
        scorer = AccusationScorer.in_trial(
            self.members, self.others, self.fpr, self.settings.seed, trial
        )
        rows = []
        for queries, defense, draws, null, rmse in self._publish(trial):
            by_attack = self._attack(defense, draws, null, scorer)
            for name, (scores, rates) in by_attack.items():
                row: Record = {"defense": defense.kind, "level": defense.level, "attack": name}
                row |= {"queries": queries, "trial": trial, **rates, "rmse": rmse}
                if queries == max(self.settings.queries):
                    row["roc"] = scorer.roc(scores)
                rows.append(row)
        return rows

    def _attack(
        self,
        defense: Defense,
        draws: Sequence[AnswerStatistics],
        null: AnswerStatistics | None,
        scorer: AccusationScorer,
    ) -> dict[str, tuple[Reals, Record]]:
        """Each attack's scores and rates."""
        people = self.members + self.others
        members = int(self.members.sum())
        rates = scorer.rates
        nominal = None if self.settings.threshold == "measured" else -ndtri(self.fpr)
        if null is not None:
            nulls = null.standardised()
            nominal = thresholds_for(nulls, np.ones(len(nulls), int), [self.fpr])[0]
        z = draws[0].standardised()
        odds = likelihood_ratio(draws[0], people, members, defense)
        patterns = [find_pattern(draw, self.groupings, people, members, defense) for draw in draws]
        if patterns[0].chance > SURE_PATTERN:
            rate = counted_members(defense, members) / people.sum()
            odds = odds + np.log(clipped_rates(rate + patterns[0].lifts, rate) / rate)

        def by_pattern(threshold: Callable[[Reals], float]) -> tuple[Reals, Record]:
            each = [rates(pattern.lifts, threshold(pattern.lifts)) for pattern in patterns]
            shares = (key for key in each[0] if not key.endswith("non_members"))
            means = {
                key: float(np.mean([draw_rates[key] for draw_rates in each])) for key in shares
            }
            return patterns[0].lifts, each[0] | means

        share = members / people.sum()
        return {
            "inner-product": (z, rates(z, nominal)),
            "likelihood-ratio": (odds, rates(odds, None)),
            "even-odds": (odds, rates(odds, 0.0)),  # this threshold maximises tpr - fpr
            "pattern": by_pattern(lambda _: 0.0),
            "pattern-top": by_pattern(lambda lifts: thresholds_for(lifts, people, [share])[0]),
        }

    def _publish(
        self, trial: int
    ) -> Iterator[tuple[int, Defense, list[AnswerStatistics], AnswerStatistics | None, float]]:
        """Publish the answers, and sum up what the attacker sees of them.

        For each number of queries and each defense, it yields those two, the statistics of each
        draw of the noise, those of simulated non-members if --threshold resampling needs them, and
        the answers' RMSE. The queries are made a batch at a time, and each number of them extends
        the one before.
        """
        settings = self.settings
        classes = len(self.inputs)
        rows = int(self.members.sum())
        cases = [(defense, 0) for defense in self.defenses]
        noisy = [defense for defense in self.defenses if defense.draws_noise(rows)]
        cases += [(defense, draw) for defense in noisy for draw in range(1, self.draws)]
        defenses = [defense for defense, _ in cases]
        members = int(self.members.sum())
        people = self.members + self.others
        hashing, resampling = (np.random.default_rng([settings.seed, trial, use]) for use in (2, 3))
        generators = [
            defense.random(settings.seed, trial, draw)
            if draw
            else defense.random(settings.seed, trial)
            for defense, draw in cases
        ]
        member_classes = np.repeat(np.arange(classes), self.members)
        samples = [
            np.bincount(member_classes[defense.sample(members, random)], minlength=classes)
            for defense, random in zip(defenses, generators, strict=True)
        ]
        # Times the predicates, these columns give rho, the exact counts, and each sample's counts.
        weights = np.column_stack([people / people.sum(), self.members, *samples]).astype(
            np.float32
        )
        nulls = 0
        if settings.threshold == "resampling":
            nulls = min(MAX_NULL_DRAWS, max(1_000, ceil(NULL_DRAWS_PER_FALSE_POSITIVE / self.fpr)))

        # A row for each class and simulated person. Its columns are the products of y with each
        # case's excess, with rho, and with 1.
        totals = np.zeros((classes + nulls, len(defenses) + 2))
        excess, chances, errors = [], [], np.zeros(len(defenses))
        step = max(1, CELLS_PER_PASS // (classes + nulls))
        for start, stop in pairwise([0, *sorted(set(settings.queries))]):
            for first in range(start, stop, step):
                bits = hash_predicates(
                    self.inputs, min(step, stop - first), settings.prime, hashing
                )
                rho, exact, *counted = (bits @ weights).T.astype(float)
                if settings.probabilities == "analytic":
                    rho = np.full(len(rho), settings.prime // 2 / settings.prime)
                published = np.column_stack(
                    [
                        defense.publish(np.rint(counts).astype(int), members, random)
                        for defense, counts, random in zip(
                            defenses, counted, generators, strict=True
                        )
                    ]
                )
                errors += ((published - exact[:, None]) ** 2).sum(axis=0)
                excess.append(
                    np.column_stack([published - members * rho[:, None], rho, np.ones(len(rho))])
                )
                chances.append(np.clip(rho, 0, 1))
                totals[:classes] += bits.T @ excess[-1].astype(np.float32)
                simulated = resampling.random((len(rho), nulls), np.float32) < rho[:, None]
                totals[classes:] += simulated.T.astype(np.float32) @ excess[-1].astype(np.float32)
            d, rho = np.vstack(excess), np.concatenate(chances)
            products = totals - rho @ d
            real, simulated = np.split(products, [classes])
            for index, defense in enumerate(self.defenses):
                places = [place for place, other in enumerate(defenses) if other == defense]
                statistics = [
                    AnswerStatistics(d[:, place], rho, real[:, place], real[:, -1], real[:, -2])
                    for place in places
                ]
                null = (
                    AnswerStatistics(
                        d[:, index], rho, simulated[:, index], simulated[:, -1], simulated[:, -2]
                    )
                    if nulls
                    else None
                )
                yield stop, defense, statistics, null, sqrt(errors[index] / stop)
