"""From an attack's scores to accusations, to each level's rates, and to the findings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.caveats import Caveat, note, warning
from leakgauge.counts.sweep import ReleaseKind, SweepFindings, Trial, attack_in_tasks, short_list
from leakgauge.levels import Level
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.predicates import PredicateCounts
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate, change, over_trials, share_over_trials, strongest, wilson

AIMED_ATTACKS = ("inner-product", "likelihood-ratio")  # which aim at the rate that --fpr gives
ROC_POINTS = 25


@dataclass(frozen=True, eq=False)
class Population:
    """Everyone, in classes of people who share their public columns.

    The attacks see only the `people` of each class, and how many members there are in all.
    """

    public: pd.DataFrame  # a row for each class
    numbers: frozenset[str]  # the columns that hold numbers
    members: Counts
    others: Counts

    @property
    def people(self) -> Counts:
        return self.members + self.others

    @property
    def look_alikes(self) -> int:
        """The non-members who share all their public columns with a member."""
        return int(self.others @ (self.members > 0))


@dataclass(frozen=True)
class AttackRates:
    """One attack's true- and false-positive rates at one number of queries.

    For the calibrated rates, the threshold is set on half of the non-members, and the false
    positives are counted on the other half.
    """

    attack: str
    queries: int
    tpr: Estimate
    fpr: Estimate
    calibrated_tpr: Estimate
    calibrated_fpr: Estimate
    breaks_nominal_fpr: bool  # it clearly accuses more non-members than --fpr allows
    risk: Estimate


@dataclass(frozen=True, kw_only=True)
class Membership(SweepFindings):
    """The findings of `membership`. The fields are the keys of its summary."""

    members: int
    non_members: int
    look_alikes: int
    nominal_fpr: float
    roc_fprs: list[float]
    own_queries: bool
    queries_limited: bool
    predicates: PredicateCounts | None


def thresholds_for(scores: Reals, weights: Counts, rates: Sequence[float]) -> Reals:
    """For each rate, the lowest score that at most that share of the weight lies above."""
    order = np.argsort(-scores)
    places = np.searchsorted(np.cumsum(weights[order]), np.multiply(rates, weights.sum()), "right")
    return np.asarray(np.append(scores[order], -np.inf)[places])


def roc_rates(others: int) -> list[float]:
    """The false-positive rates at which the ROC curve is given, for so many non-members."""
    return [float(rate) for rate in np.geomspace(1 / others, 1, ROC_POINTS)]


@dataclass(frozen=True, eq=False)
class AccusationScorer:
    """Counts the members and non-members whom an attack's scores accuse, in one trial.

    A measured threshold is set on a random half of the non-members, and its false positives are
    counted on the other half. Each array has a number of people for each class.
    """

    members: Counts
    others: Counts
    threshold_half: Counts
    fpr: float

    def rates(self, scores: Reals, threshold: float | None) -> Record:
        """The rates of accusing above `threshold`, or above the measured one if that is None.

        The keys that start with `calibrated_` are always for the measured threshold.
        """
        measured = thresholds_for(scores, self.threshold_half, [self.fpr])[0]
        calibrated = self._rates(scores > measured, self.others - self.threshold_half)
        rates = calibrated if threshold is None else self._rates(scores > threshold, self.others)
        return rates | {f"calibrated_{key}": calibrated[key] for key in calibrated}

    def roc(self, scores: Reals) -> list[float]:
        """The true-positive rate at each of the `roc_rates`."""
        limits = thresholds_for(scores, self.others, roc_rates(int(self.others.sum())))
        return [float(self.members @ (scores > limit) / self.members.sum()) for limit in limits]

    def _rates(self, is_accused: Flags, others: Counts) -> dict[str, float]:
        return {
            "tpr": float(self.members @ is_accused / self.members.sum()),
            "fpr": float(others @ is_accused / others.sum()),
            "non_members": int(others.sum()),
        }


class MemberRelease(ReleaseKind):
    """What both kinds share: counts of the members, and how accusations are judged.

    A level gets these further figures: the `rates` of each attack and number of queries, the
    `even_odds_risk` of an attacker who accuses whoever is likelier in than out, and as `roc` each
    attack's true-positive rates at `roc_fprs`, with the largest number of queries.

    The whole object is sent to the tasks.
    """

    def __init__(self, population: Population, settings: MembershipSettings) -> None:
        self.members, self.others, self.settings = population.members, population.others, settings
        self.people, self.first_trials = int(self.members.sum()), settings.trials
        self.fpr = settings.fpr or 1 / (10 * self.people)

    @abstractmethod
    def shared_work(self, trial: Trial) -> Hashable:
        """Trials for which this is equal are attacked together."""

    @abstractmethod
    def attack(self, trials: Sequence[Trial]) -> list[Record]:
        """In a task: the records of trials that share their work."""

    def run_trials(
        self, trials: Sequence[Trial], workspace: Workspace, part: int | None
    ) -> list[Record]:
        return attack_in_tasks(workspace.spark, self.attack, trials, self.shared_work)

    def scorer(self, trial: Trial) -> AccusationScorer:
        random = np.random.default_rng([self.settings.seed, trial.number, 1])
        half = random.multivariate_hypergeometric(self.others, int(self.others.sum()) // 2)
        return AccusationScorer(self.members, self.others, half, self.fpr)

    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        rows = pd.DataFrame([row for record in records for row in record["rows"]])
        rates = [
            self._attack_rates(attack, int(queries), trials)
            for (attack, queries), trials in rows.groupby(["attack", "queries"])
        ]
        rates.sort(key=lambda each: each.attack not in AIMED_ATTACKS)
        risks = [each.risk for each in rates]
        risk = replace(strongest(risks), low=max(each.low for each in risks))
        curves = rows.dropna(subset="roc").groupby("attack").roc
        return replace(level, risk=risk).adding(
            rates=rates,
            even_odds_risk=[each.risk for each in rates if each.attack == "even-odds"][-1],
            roc={str(attack): np.mean(list(roc), axis=0).tolist() for attack, roc in curves},
        )

    def _attack_rates(self, attack: str, queries: int, trials: pd.DataFrame) -> AttackRates:
        shares = {}
        for prefix in ("", "calibrated_"):
            for rate, people in [("tpr", self.people), ("fpr", trials[f"{prefix}non_members"])]:
                hits = np.round(trials[prefix + rate] * people, 6)
                shares[prefix + rate] = share_over_trials(hits, people)
        breaks = attack in AIMED_ATTACKS and shares["fpr"].low > self.fpr
        risk = _rate_gap(trials, self.people)
        return AttackRates(attack, queries, **shares, breaks_nominal_fpr=breaks, risk=risk)


def _rate_gap(trials: pd.DataFrame, members: int) -> Estimate:
    """The true-positive rate minus the false-positive rate, with its interval.

    The two can rise and fall together, so the interval uses their difference in each trial.
    """
    accused = np.average(trials.fpr, weights=trials.non_members)
    pooled = change(
        wilson(float(trials.tpr.mean()), members * len(trials)),
        wilson(float(accused), float(trials.non_members.sum())),
    )
    gap = over_trials(pooled, trials.tpr - trials.fpr)
    return Estimate(*(min(1.0, max(0.0, end)) for end in (gap.estimate, gap.low, gap.high)))


def caveats_of_rates(
    levels: Sequence[Level], population: Population, nominal_fpr: float
) -> Iterator[Caveat]:
    non_members = int(population.others.sum())
    if non_members // 2 * nominal_fpr < 1:
        yield warning(
            f"The population's {non_members:,} non-members are too few to tune an attack so that "
            f"it wrongly accuses only a share of {nominal_fpr:.2g} of them. The attacks that aim "
            "at that rate may look weaker than they are. Give a larger population, or raise --fpr."
        )
    if near_chance := [level.spec for level in levels if level.risk and level.risk.low == 0]:
        yield note(
            f"No attack clearly beats chance under {short_list(near_chance)}. One still may if you "
            "publish more counts than were tried here."
        )
    too_high = [
        (rate, level) for level in levels for rate in level.rates if rate.breaks_nominal_fpr
    ]
    if too_high:
        rate, level = max(too_high, key=lambda pair: pair[0].fpr.estimate)
        yield note(
            f"In {counted(len(too_high), 'setting')}, an attack wrongly accused more non-members "
            f"than the share of {nominal_fpr:.2g} that it aimed at: up to "
            f"{rate.fpr.estimate / nominal_fpr:.1f} times as many, under {level.spec} with "
            f"{counted(rate.queries, 'query', 'queries')}. The risk uses the measured share. "
            "Non-members who have all the same public columns as a member look like one, and the "
            f"population has {population.look_alikes:,} of them."
        )
