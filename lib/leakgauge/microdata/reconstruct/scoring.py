"""From the attacks' guesses to each level's risk, and to the findings of `reconstruct`.

The audited people are the very ones whose statistics will be published, and not a sample. So the
intervals are over the trials, and not over people.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Reals
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.sweep import ReleaseKind, SecretFindings, grouped, short_list, with_views
from leakgauge.levels import Level
from leakgauge.microdata import misreads
from leakgauge.microdata.crosstabs.attacks import ValueGuesses
from leakgauge.microdata.groupings import Partition
from leakgauge.microdata.predicates import PredicateCounts
from leakgauge.microdata.reconstruct.known_patterns import KnownPattern
from leakgauge.microdata.reconstruct.query_attacks import BitGuesses
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import TalliedAttack, assess
from leakgauge.risk.tally import Tally, TrueValues, tally_scores
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate, share_over_trials, wilson

COMPARED_DEFENSES = ("round", "noise", "subsample")  # those that `CommonLevels` is about


@dataclass(frozen=True)
class AttackScore:
    """One attack at one level."""

    accuracy: Estimate
    rare_recall: Estimate  # the share that it gets right of the rows without the commonest value
    risk: Estimate | None  # in the view `average`


@dataclass(frozen=True)
class BaselineScore:
    """The same two shares for a guess that needs no release."""

    accuracy: Estimate
    rare_recall: Estimate


@dataclass(frozen=True)
class Protection:
    """A defense's most accurate level that stops the attack, and stronger ones that do not."""

    spec: str | None
    rmse: float | None
    leaks_again: list[str]


@dataclass(frozen=True)
class CommonLevels:
    """The lowest RMSE at which rounding, noise and subsampling all stop the attack."""

    rmse: float
    specs: list[str]  # the level of each that comes nearest to that RMSE


@dataclass(frozen=True)
class SingleTarget:
    """The results of the attack that needs the public columns of only one person."""

    prime: int
    queries: int
    accuracy: dict[str, Estimate]  # of each form
    colliding: Estimate  # the share of people who have the same hash as another


@dataclass(frozen=True)
class TableSize:
    name: str
    cells: int
    smallest_cell: int  # the number of people in it


@dataclass(frozen=True, kw_only=True)
class Reconstruction(SecretFindings):
    """The findings of `reconstruct`. The fields are the keys of its summary."""

    rows: int
    rare_rows: int  # those without the commonest value
    values: list[str]  # of the secret
    baseline: str
    baselines: dict[str, BaselineScore]
    # The risk of the pattern alone in each view; empty if no pattern was found.
    pattern_risks: dict[str, float | None]
    pattern: str | None  # in words, if it alone gives a risk that matters
    margin: float  # the risk within which a level stops the attack
    protection: dict[str, Protection]
    common: CommonLevels | None

    queries: int  # the number of published counts
    own_queries: bool = True  # the user listed the queries or tables
    queries_limited: bool = True
    predicates: PredicateCounts | None = None  # with --predicates
    single_target: SingleTarget | None = None  # with random queries on a small table
    tables: Sequence[TableSize] = ()  # with --crosstab, margins included
    crosstabs: Sequence[Sequence[str]] = ()  # the columns of those that are not margins
    classes: int | None = None  # with --crosstab
    unlisted_columns: Sequence[str] = ()  # whose values a release with noise must find by threshold


def score(
    truth: TrueValues,
    guessed: Mapping[str, Sequence[BitGuesses | ValueGuesses]],
    rmse: float,
    certain: Counts,
    value_sets: Sequence[Partition] = (),
    names: Sequence[str] = (),
) -> Record:
    """A trial's record, with a row for each attack, from its guesses in each draw of the noise.

    `certain` has, for each value, how many of its holders are disclosed for certain. The guesses
    are also scored on each of the `value_sets`, which are described by the values' `names`.
    """
    rows = []
    for attack, draws in guessed.items():
        shares = np.mean([_shares_right(truth, draw.guesses) for draw in draws], axis=0)
        tally = Tally.mean_of([tally_scores(draw.chances, truth, draw.guesses) for draw in draws])
        row = {
            "attack": attack,
            "rmse": rmse,
            **dict(zip(("accuracy", "rare_recall", "common_recall"), shares.tolist(), strict=True)),
            "converged": all(draw.converged for draw in draws),
            "certain": int(certain.sum()),
            "certain_rare": int(certain.sum() - certain[truth.totals.argmax()]),
            "tally": tally.to_record(),
            "sets": [
                _tally_sets([draw.chances for draw in draws], truth, sets, names)
                for sets in value_sets
            ],
        }
        rows.append(row)
    return {"rows": rows}


def _tally_sets(
    draws: Sequence[Reals], truth: TrueValues, sets: Partition, names: Sequence[str]
) -> Record:
    """The views `value` and `surest`, for a secret that is only which set a value lies in."""
    members = np.eye(sets.count)[sets.groups]
    held = truth.counts @ members
    judged = [at for at in range(sets.count == 2, sets.count) if held[:, at].sum() >= LEAST_PEOPLE]
    coarse = TrueValues(
        held, judged or [0], None if truth.pattern is None else truth.pattern @ members
    )
    tally = Tally.mean_of([tally_scores(chances @ members, coarse) for chances in draws])
    return {
        "names": [sets.describe(at, names) for at in coarse.judged],
        "tally": Tally(flags=tally.flags, guesses=tally.guesses).to_record(),
    }


def _tallied_sets(attack: str, trials: Sequence[Sequence[Record]]) -> Iterator[TalliedAttack]:
    """Each trial has what `_tally_sets` gave for each partition."""
    for of_sets in zip(*trials, strict=True):
        tally = Tally.of_trials([Tally.from_record(each["tally"]) for each in of_sets])
        yield TalliedAttack(attack, tally, of_sets[0]["names"], views_of_sets=("value", "surest"))


def _shares_right(truth: TrueValues, guesses: NDArray[Any]) -> tuple[float, float, float]:
    """Of everyone, of those without the commonest value, and of those with it."""
    totals, guesses = truth.totals, guesses.astype(np.intp)
    right = np.bincount(guesses, truth.counts[np.arange(len(guesses)), guesses], len(totals))
    common, people = totals.argmax(), totals.sum()
    return (
        float(right.sum() / people),
        float((right.sum() - right[common]) / max(people - totals[common], 1e-9)),
        float(right[common] / totals[common]),
    )


class SecretRelease(ReleaseKind):
    """What queries and tables share: counts of a table's secret, and how its guesses are judged.

    A level gets these further figures: those of `with_views`, `certain_rare`, an `AttackScore` for
    each of its `attacks`, the most accurate as `strongest_attack`, and whether it `stops_attack`.
    """

    defenses: Sequence[Defense]  # to begin with
    input_digest = ""  # by which the ledger knows the table, if a release is to be written

    def __init__(
        self,
        table: SecretTable,
        settings: ReconstructSettings,
        reference: SecretTable | None,
        caveats: Iterable[Caveat],
    ) -> None:
        self.table, self.settings, self.reference = table, settings, reference
        self.people, self.first_trials = int(table.people.sum()), settings.trials
        self.rare_people = self.people - int(table.totals.max())
        self._names = table.names
        # What is known before any attack. With a doubt here, no level is said to stop the attack.
        self.caveats = [*caveats, *misreads.secret_value_caveats(table.values, self._names)]
        if "bayes" not in settings.attacks:
            weak = "The strongest attack was not run, so no level can pass. Add bayes to --attacks."
            self.caveats.append(doubt(weak))

    @abstractmethod
    def learn_pattern(self) -> KnownPattern | None:
        """How the secret goes with the public columns, if it does."""

    @cached_property
    def pattern(self) -> KnownPattern | None:
        return self.learn_pattern()

    @property
    def known_pattern(self) -> KnownPattern | None:
        """The pattern, if it is the baseline."""
        return self.pattern if self.settings.baseline == "pattern" else None

    @property
    def truth(self) -> TrueValues:
        pattern = self.known_pattern
        return pattern.true_values(self.table) if pattern else self.table.true_values()

    def beyond_pattern(self) -> Self:
        """The same release, as --baseline pattern would audit it."""
        other = copy(self)
        other.settings = replace(self.settings, baseline="pattern")
        return other

    @abstractmethod
    def finish(self, levels: list[Level], workspace: Workspace) -> tuple[list[Level], Record]:
        """Do what is left after the sweep. Returns the levels, and the kind's own findings."""

    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        all_rows = [row for record in records for row in record["rows"]]
        by_attack = grouped(all_rows, lambda row: row["attack"])
        tallied = [
            self._tallied(name, Tally.of_trials([Tally.from_record(row["tally"]) for row in rows]))
            for name, rows in by_attack.items()
        ]
        # With two values, the rarer one stands for both.
        is_binary = len(self._names) == 2
        values = tallied[0].values if is_binary else self._names
        protected = [values[0 if is_binary else column] for column in self.table.protected]
        of_sets = (
            each
            for name, rows in by_attack.items()
            for each in _tallied_sets(name, [row["sets"] for row in rows])
        )
        assessment = assess([*of_sets, *tallied], self.settings.views, protected)
        level = with_views(level, assessment, values)
        if assessment.unjudged_protected:
            too_few = (
                "So few people have a value that --protect asks about that these trials cannot "
                "judge it, so no level can pass. Raise --trials."
            )
            level = level.adding(doubt(too_few))

        attacks = {each.name: self._attack_score(each, by_attack[each.name]) for each in tallied}
        # Without a gate the original experiment's question is asked, which is about the risk alone.
        gated = replace(level, breaks_rule=level.breaks_rule and self.settings.has_gate)
        return level.adding(
            certain_rare=max(all_rows, key=lambda row: row["certain"])["certain_rare"],
            attacks=attacks,
            strongest_attack=max(reversed(attacks), key=lambda n: attacks[n].accuracy.estimate),
            stops_attack=gated.adding(*self.caveats).verdict(self.settings.threshold) == "pass",
        )

    def _tallied(self, attack: str, tally: Tally) -> TalliedAttack:
        return TalliedAttack(attack, tally, [self._names[column] for column in self.truth.judged])

    def _attack_score(self, tallied: TalliedAttack, rows: Sequence[Record]) -> AttackScore:
        accuracy, rare_recall = (
            share_over_trials([round(row[share] * people, 6) for row in rows], people)
            for share, people in [("accuracy", self.people), ("rare_recall", self.rare_people)]
        )
        return AttackScore(accuracy, rare_recall, assess([tallied], ["average"]).risk)

    def baselines(self, pattern: KnownPattern | None) -> dict[str, BaselineScore]:
        """How well the secret can be guessed without any release."""
        commonest = np.full(len(self.truth.counts), self.table.totals.argmax())
        baselines = {"commoner value": self.baseline_score(self.truth, commonest)}
        if pattern:
            truth, guesses = pattern.true_values(self.table), pattern.chances.argmax(axis=1)
            baselines["pattern"] = self.baseline_score(truth, guesses)
        return baselines

    def baseline_score(self, truth: TrueValues, guesses: NDArray[Any]) -> BaselineScore:
        accuracy, rare_recall, _ = _shares_right(truth, guesses)
        return BaselineScore(wilson(accuracy, self.people), wilson(rare_recall, self.rare_people))

    def pattern_risks(self, pattern: KnownPattern) -> dict[str, float | None]:
        """In each view, the risk of knowing only the pattern, against guessing without it."""
        truth = replace(pattern.true_values(self.table), pattern=None)
        sets = [
            _tally_sets([pattern.chances], truth, each, self._names)
            for each in self.table.value_sets
        ]
        tallied = self._tallied("pattern", tally_scores(pattern.chances, truth))
        risks = assess([*_tallied_sets("pattern", [sets]), tallied], self.settings.views).risks
        return {view: risk.estimate if risk else None for view, risk in risks.items()}


def advise(levels: Sequence[Level]) -> tuple[dict[str, Protection], CommonLevels | None]:
    """Each defense's most accurate level that stops the attack, and any `CommonLevels`.

    Rounding is not monotone: a coarse level can leak where a finer one does not. So nothing is
    inferred about levels in between, and only levels that were run are advised.
    """
    protections, stopping = {}, {}
    for kind, of_kind in grouped(levels, lambda level: level.defense).items():
        stopping[kind] = sorted((level for level in of_kind if level.stops_attack), key=_rmse)
        if not stopping[kind]:
            protections[kind] = Protection(None, None, [])
            continue
        best = stopping[kind][0]
        # A smaller sample, or a smaller ε, is the stronger defense, although its number is lower.
        sign = -1 if MECHANISMS[kind].samples_rows or MECHANISMS[kind].is_private else 1
        leaking = [
            level.spec
            for level in sorted(of_kind, key=lambda level: level.level)
            if sign * level.level > sign * best.level
            if not level.stops_attack and level.risk and level.risk.low > 0
        ]
        protections[kind] = Protection(best.spec, best.cost, leaking)
    if not all(stopping.get(kind) for kind in COMPARED_DEFENSES):
        return protections, None
    rmse = max(_rmse(stopping[kind][0]) for kind in COMPARED_DEFENSES)
    nearest = [
        min(stopping[kind], key=lambda level: abs(_rmse(level) - rmse)).spec
        for kind in COMPARED_DEFENSES
    ]
    return protections, CommonLevels(rmse, nearest)


def _rmse(level: Level) -> float:
    return level.cost or 0.0


def leaks_again(protections: Mapping[str, Protection]) -> Iterator[Caveat]:
    for advice in protections.values():
        if advice.leaks_again:
            yield warning(
                f"{advice.spec} stops the attack, but it succeeds again at "
                f"{counted(len(advice.leaks_again), 'stronger level')}: "
                f"{short_list(advice.leaks_again)}. Do not assume that a stronger level is safer."
            )
