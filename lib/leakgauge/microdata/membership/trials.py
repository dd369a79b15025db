"""One trial of the membership attacks, on classes of people who share their public columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.membership.attacks import (
    Answers,
    Counts,
    counted_members,
    find_pattern,
    likelihood_ratio,
)
from leakgauge.microdata.patterns import kept_in_range
from leakgauge.microdata.predicates import hash_predicates
from leakgauge.microdata.settings import MembershipSettings
from leakgauge.runs.workspace import Record

CELLS_PER_PASS = 1 << 20
NULL_DRAWS_PER_FALSE_POSITIVE = 10
MAX_NULL_DRAWS = 200_000
ROC_POINTS = 25
SURE_PATTERN = 0.99  # the chance of a pattern, from which it serves as a prior


def thresholds_for(scores: Reals, weights: Counts, rates: Sequence[float]) -> Reals:
    """For each rate, the lowest score that at most that share of the weight lies above."""
    order = np.argsort(-scores)
    places = np.searchsorted(np.cumsum(weights[order]), np.multiply(rates, weights.sum()), "right")
    return np.asarray(np.append(scores[order], -np.inf)[places])


def roc_rates(others: int) -> list[float]:
    return [float(rate) for rate in np.geomspace(1 / others, 1, ROC_POINTS)]


@dataclass(frozen=True, eq=False)
class Accusing:
    """Scores classes in one trial. A measured threshold is set on the non-members in `setting`."""

    members: Counts
    others: Counts
    setting: Counts
    fpr: float

    @classmethod
    def in_trial(
        cls, members: Counts, others: Counts, fpr: float, seed: int, trial: int
    ) -> Accusing:
        random = np.random.default_rng([seed, trial, 1])
        half = random.multivariate_hypergeometric(others, int(others.sum()) // 2)
        return cls(members, others, half, fpr)

    def rates(self, scores: Reals, threshold: float | None) -> Record:
        """Of accusing above this threshold, or above the measured one."""
        measured = thresholds_for(scores, self.setting, [self.fpr])[0]
        fair = self._rates(scores > measured, self.others - self.setting)
        own = fair if threshold is None else self._rates(scores > threshold, self.others)
        return own | {f"calibrated_{key}": fair[key] for key in fair}

    def roc(self, scores: Reals) -> list[float]:
        limits = thresholds_for(scores, self.others, roc_rates(int(self.others.sum())))
        return [float(self.members @ (scores > limit) / self.members.sum()) for limit in limits]

    def _rates(self, is_accused: NDArray[np.bool_], others: Counts) -> dict[str, float]:
        return {
            "tpr": float(self.members @ is_accused / self.members.sum()),
            "fpr": float(others @ is_accused / others.sum()),
            "non_members": int(others.sum()),
        }


@dataclass(frozen=True, eq=False)
class Tracing:
    inputs: Reals  # to the hashes, a row for each class
    members: Counts  # in each class; only publishing and scoring see these two apart
    others: Counts
    defenses: Sequence[Defense]
    draws: int  # of the noise, that the attack by pattern is scored on
    groupings: Groupings
    fpr: float
    settings: MembershipSettings

    def __call__(self, trial: int) -> list[Record]:
        accusing = Accusing.in_trial(self.members, self.others, self.fpr, self.settings.seed, trial)
        rows = []
        for queries, defense, draws, null, rmse in self._publish(trial):
            found = self._attack(defense, draws, null, accusing)
            for name, (scores, rates) in found.items():
                row: Record = {"defense": defense.kind, "level": defense.level, "attack": name}
                row |= {"queries": queries, "trial": trial, **rates, "rmse": rmse}
                if queries == max(self.settings.queries):
                    row["roc"] = accusing.roc(scores)
                rows.append(row)
        return rows

    def _attack(
        self, defense: Defense, draws: Sequence[Answers], null: Answers | None, accusing: Accusing
    ) -> dict[str, tuple[Reals, Record]]:
        """Each attack's scores and rates."""
        people, members = self.members + self.others, int(self.members.sum())
        rates = accusing.rates
        nominal = None if self.settings.threshold == "measured" else -ndtri(self.fpr)
        if null is not None:
            nulls = null.standardised()
            nominal = thresholds_for(nulls, np.ones(len(nulls), int), [self.fpr])[0]
        z, odds = draws[0].standardised(), likelihood_ratio(draws[0], people, members, defense)
        patterns = [find_pattern(own, self.groupings, people, members, defense) for own in draws]
        if patterns[0].chance > SURE_PATTERN:
            rate = counted_members(defense, members) / people.sum()
            odds = odds + np.log(kept_in_range(rate + patterns[0].lifts, rate) / rate)

        def by_pattern(threshold: Callable[[Reals], float]) -> tuple[Reals, Record]:
            each = [rates(own.lifts, threshold(own.lifts)) for own in patterns]
            shares = (key for key in each[0] if not key.endswith("non_members"))
            means = {key: float(np.mean([own[key] for own in each])) for key in shares}
            return patterns[0].lifts, each[0] | means

        share = members / people.sum()
        return {
            "inner-product": (z, rates(z, nominal)),
            "likelihood-ratio": (odds, rates(odds, None)),
            "even-odds": (odds, rates(odds, 0.0)),  # where the two rates are furthest apart
            "pattern": by_pattern(lambda _: 0.0),
            "pattern-top": by_pattern(lambda lifts: thresholds_for(lifts, people, [share])[0]),
        }

    def _publish(
        self, trial: int
    ) -> Iterator[tuple[int, Defense, list[Answers], Answers | None, float]]:
        """At each number of queries and under each defense: the attacker's view of the classes in
        each draw, that of resampled people if wanted, and the answers' RMSE."""
        settings, classes, rows = self.settings, len(self.inputs), int(self.members.sum())
        cases = [(defense, 0) for defense in self.defenses]
        noisy = [defense for defense in self.defenses if defense.draws_noise(rows)]
        cases += [(defense, draw) for defense in noisy for draw in range(1, self.draws)]
        defenses = [defense for defense, _ in cases]
        members, people = int(self.members.sum()), self.members + self.others
        hashing, resampling = (np.random.default_rng([settings.seed, trial, use]) for use in (2, 3))
        draws = [own.random(settings.seed, trial, *[draw] * bool(draw)) for own, draw in cases]
        homes = np.repeat(np.arange(classes), self.members)
        samples = [
            np.bincount(homes[defense.sample(members, random)], minlength=classes)
            for defense, random in zip(defenses, draws, strict=True)
        ]
        weights = np.column_stack([people / people.sum(), self.members, *samples]).astype(
            np.float32
        )
        nulls = 0
        if settings.threshold == "resampling":
            nulls = min(MAX_NULL_DRAWS, max(1_000, ceil(NULL_DRAWS_PER_FALSE_POSITIVE / self.fpr)))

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
                        for defense, counts, random in zip(defenses, counted, draws, strict=True)
                    ]
                )
                errors += ((published - exact[:, None]) ** 2).sum(axis=0)
                excess.append(
                    np.column_stack([published - members * rho[:, None], rho, np.ones(len(rho))])
                )
                chances.append(np.clip(rho, 0, 1))
                totals[:classes] += bits.T @ excess[-1].astype(np.float32)
                fresh = resampling.random((len(rho), nulls), np.float32) < rho[:, None]
                totals[classes:] += fresh.T.astype(np.float32) @ excess[-1].astype(np.float32)
            d, rho = np.vstack(excess), np.concatenate(chances)
            products = totals - rho @ d
            real, fresh = np.split(products, [classes])
            for at, defense in enumerate(self.defenses):
                own = [place for place, other in enumerate(defenses) if other == defense]
                views = [
                    Answers(d[:, place], rho, real[:, place], real[:, -1], real[:, -2])
                    for place in own
                ]
                null = (
                    Answers(d[:, at], rho, fresh[:, at], fresh[:, -1], fresh[:, -2])
                    if nulls
                    else None
                )
                yield stop, defense, views, null, sqrt(errors[at] / stop)
