"""The answers to queries about a small table, as a kind of release: random ones or the user's own.

Besides the levels that the user names, this may try a grid of its own, add levels where the attack
turns from success to failure, and vary the number of queries if nothing limits it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile, pairwise, takewhile
from math import sqrt
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.arrays import Flags, Reals
from leakgauge.caveats import Caveat, warning
from leakgauge.counts.decoding.certainty import UNRESOLVED, States, status_words
from leakgauge.counts.decoding.problem import Design, simulate
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.publishing import Publication, digest_of_parts, drawn_one_by_one, with_counts
from leakgauge.counts.suppression import counts_to_hide
from leakgauge.counts.sweep import Sweep, Trial, attack_in_tasks, grouped
from leakgauge.counts.unknown_defenses import KnownAnswers
from leakgauge.errors import InputError
from leakgauge.levels import Level
from leakgauge.microdata.cells import MISSING, TidyFrame, output_heading
from leakgauge.microdata.groupings import Groupings, find_groupings
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.predicates import Predicates, hash_inputs, hash_predicates, sql_predicates
from leakgauge.microdata.query_settings import (
    MAX_CLASSES,
    MAX_RECONSTRUCTION_QUERIES,
    unlimited_queries,
)
from leakgauge.microdata.reconstruct.known_patterns import (
    KnownPattern,
    guess_by_regression,
    pattern_of_people,
)
from leakgauge.microdata.reconstruct.persons import PERSON, Persons
from leakgauge.microdata.reconstruct.query_attacks import (
    MAX_SINGLE_TARGET_ROWS,
    BitGuesses,
    QueryAttacker,
    single_target_prime,
    single_target_trial,
)
from leakgauge.microdata.reconstruct.released import ReleasedCounts
from leakgauge.microdata.reconstruct.scoring import (
    BaselineScore,
    SecretRelease,
    SingleTarget,
    score,
)
from leakgauge.microdata.reconstruct.secrets import (
    SecretTable,
    collect_reference,
    collect_secrets,
)
from leakgauge.microdata.reconstruct.settings import MAX_RECONSTRUCTED_ROWS, ReconstructSettings
from leakgauge.microdata.reconstruct.written_tables import counts_as_written
from leakgauge.outcome import Run
from leakgauge.risk.tally import TrueValues
from leakgauge.runs.spark import run_tasks
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate, share_over_trials

MAX_GROUPING_CELLS = 300  # the time to fit a grouping grows with the cube of its cells
FEW_RARE_ROWS = 30
# The estimates come from the first of these that was run.
BY_STRENGTH = ("bayes", "bayes-alike", "box", "pattern", "least-squares")
ESTIMATE_COLUMNS = ("defense", "level", "probability", "status")

# The levels to try when the user names none.
SWEPT_DEFENSES = ("round", "noise", "subsample", "subsample-fixed")
FULL_GRID_ROWS = 200  # up to which every whole level is tried
COARSE_LEVELS = 10  # of each defense, for a larger table
REFINING_ROUNDS = 2
ADDED_LEVELS = 3  # for each defense, in each round
STEEP = 0.15  # a fall in accuracy between neighbouring levels, as a share of the whole fall

# The other numbers of queries to try when nothing limits them.
MULTIPLES, DIVISORS = (4, 16, 64), (4, 16)  # of the default number
MAX_VARIED_LEVELS = 12
VARIED_ATTACKS = ("pattern", "bayes")
FULL_LEAK = 0.9  # a risk past which more queries show nothing new


@dataclass(frozen=True, eq=False)
class QueryTrials:
    """Publishes the answers, attacks them and scores the guesses. It is sent to the tasks."""

    inputs: Reals  # each row's public columns, as the random hashes take them
    listed_queries: Design | None  # the user's own, which replace the hashes
    queries: int  # past the limit on different queries, they are repeated
    groupings: Groupings
    persons: Persons
    truth: TrueValues
    # In the true secrets; it sets how often the noise is drawn, and no attack sees it.
    has_pattern: bool
    settings: ReconstructSettings
    answers: KnownAnswers | None = None  # of --released

    def __call__(self, trials: Sequence[Trial]) -> list[Record]:
        """These trials have one number. They share its queries, so only their defenses differ."""
        random = np.random.default_rng([self.settings.seed, trials[0].number])
        different = min(self.queries, MAX_RECONSTRUCTION_QUERIES)
        design = self.listed_queries or Design.of(
            hash_predicates(self.inputs, different, self.settings.prime, random)
        )
        return [self._attack(design, trial) for trial in trials]

    def _attack(self, design: Design, trial: Trial) -> Record:
        settings, truth, defense = self.settings, self.truth, self.answers or trial.defense
        bits, commoner = truth.counts[:, 1] > 0, bool(truth.totals.argmax())
        exact, random = design.counts(bits), defense.random(settings.seed, trial.number)
        # Where queries are repeated, the mean of their answers has about normal noise.
        if self.queries > design.articles:
            variance = defense.mechanism(len(bits)).squared_errors(float(exact.mean()))[0]
            defense = Defense("noise", sqrt(variance * design.articles / self.queries))
        release, sample = simulate(design, bits, defense, random)
        known = None if truth.pattern is None else truth.pattern[:, 1]
        persons = self.persons if self.persons.keep_their_value(truth.counts) else None
        attacker = QueryAttacker(
            release, sample, self.groupings, commoner, known, trial.number, persons
        )

        guessed = {name: [attacker.attack(name)] for name in settings.attacks}
        if "pattern" in guessed and self.has_pattern and defense.draws_noise:
            redrawn = (defense.publish(exact, len(bits), random) for _ in range(1, PATTERN_DRAWS))
            guessed["pattern"] += map(attacker.by_pattern, redrawn)
        strongest = next(guessed[name][0] for name in BY_STRENGTH if name in guessed)
        if self.persons.rows_of_person.max() > 1:
            chances = np.column_stack([1 - strongest.chances, strongest.chances])
            linked = self.persons.linked(chances, truth.pattern)[:, 1]
            guessed = {"linked": [BitGuesses(linked, linked > 0.5)], **guessed}
        rmse = float(np.sqrt(np.mean((release.published - exact) ** 2)))
        certain = self.persons.count_once(truth.counts, attacker.states != UNRESOLVED)
        record = score(truth, guessed, rmse, certain)
        if trial.number == 0:
            record["estimates"] = strongest.chances.clip(0, 1), attacker.states
        return record


@dataclass(frozen=True)
class RiskAtQueries:
    """A level's risk at some number of queries."""

    queries: int
    risk: Estimate | None
    holds: bool  # whether the level stops the attack with that many


class QueryRelease(SecretRelease):
    """Its levels also have `growth` and `holds_up_to`, which are empty if queries are limited."""

    def __init__(
        self,
        table: SecretTable,
        settings: ReconstructSettings,
        reference: SecretTable | None = None,
        predicates: Predicates | None = None,
        caveats: Iterable[Caveat] = (),
        estimates: tuple[Location, pd.DataFrame] | None = None,
        answers: KnownAnswers | None = None,
    ) -> None:
        """`table` has the user's rows one by one. `estimates` has their place and first columns."""
        super().__init__(table, settings, reference, caveats)
        self._predicates, self._estimates = predicates, estimates
        named = [Defense("released")] if answers else defenses_for(settings.defense, self.people)
        is_named = bool(answers or settings.defense)
        self.defenses = named if is_named else default_levels(self.people)
        self._refines = not is_named if settings.refine is None else settings.refine
        listed = Design.of(predicates.holds) if predicates else None
        queries = listed.articles if listed else settings.queries or 2 * self.people
        self.sensitivity = queries  # Queries that others choose may all be about one person.
        if predicates:
            met = pd.DataFrame(predicates.holds.T).groupby(table.persons.units).any()
            self.sensitivity = int(met.sum(axis=1).max())
        self.trials = QueryTrials(
            hash_inputs(table.public, settings),
            listed,
            queries,
            find_groupings(table.public, table.people, MAX_GROUPING_CELLS),
            table.persons,
            self.truth,
            self.pattern is not None,
            settings,
            answers,
        )
        self.caveats += self._caveats_of_input()

    def learn_pattern(self) -> KnownPattern | None:
        return pattern_of_people(self.table, self.reference, self.settings.seed)

    def calibrated(self, defense: Defense, delta: float) -> Defense:
        return defense.calibrated(
            self.sensitivity, delta, int(self.table.persons.rows_of_person.max())
        )

    def beyond_pattern(self) -> Self:
        other = super().beyond_pattern()
        other.trials = replace(self.trials, truth=other.truth)
        return other

    @classmethod
    def read(
        cls,
        frames: Sequence[TidyFrame],
        settings: ReconstructSettings,
        run: Run,
        released: ReleasedCounts | None,
    ) -> SecretRelease:
        """`frames` are the table and any reference table."""
        if frames[0].rows > MAX_RECONSTRUCTED_ROWS:
            raise InputError(
                f"the table has {frames[0].rows:,} rows, and reconstruct's limit is "
                f"{MAX_RECONSTRUCTED_ROWS:,}. Audit the smallest group that one query can be "
                "confined to, such as a region; name your tables with --crosstab, which takes any "
                "number of rows; or give the counts to recover."
            )
        with_id = collect_secrets(
            frames[0], [*settings.known_columns, settings.id], settings
        ).by_person()
        table = replace(with_id, public=with_id.public[column_names(settings.known_columns)])
        if settings.id:
            ids = with_id.public[column_name(settings.id)]
            repeating = ids.where(ids.duplicated(keep=False), MISSING)
            table = replace(table, marks=repeating.to_frame(PERSON))
        predicates, reference, estimates = None, None, None
        if (lines := run.read_lines(settings.predicates)) is not None:
            predicates = sql_predicates(
                run.workspace.spark, table.public, settings.known_columns, table.numbers, lines
            )
        if frames[1:]:
            reference = collect_reference(frames[1], table, settings.secret, MAX_CLASSES)
        if run.per_person:
            shown = {
                output_heading(heading, ESTIMATE_COLUMNS): with_id.public[column_name(heading)]
                for heading in distinct_headings([settings.id, *settings.known_columns])
            }
            people = pd.DataFrame(shown, dtype="string")
            estimates = run.per_person / "estimates", people.mask(people == MISSING)
        caveats = [caveat for frame in frames for caveat in frame.caveats]
        answers, doubts = (
            released.answers(predicates.holds, table) if released and predicates else (None, [])
        )
        return cls(table, settings, reference, predicates, caveats + doubts, estimates, answers)

    def _caveats_of_input(self) -> Iterator[Caveat]:
        if self._predicates:
            yield from self._predicates.counts.caveats()
        if self.rare_people < FEW_RARE_ROWS:
            yield warning(
                f"The secret's rarer value is in only {self.rare_people} of the {self.people:,} "
                "rows, so the intervals are wide, and hold for this table only."
            )
        if look_alikes := self.table.public.duplicated(keep=False).sum():
            yield warning(
                f"{look_alikes:,} rows share all their public columns with another row, so no "
                "query can tell them apart. If queries can use further columns, add those to "
                "--public."
            )

    def run_trials(
        self, trials: Sequence[Trial], workspace: Workspace, part: int | None
    ) -> list[Record]:
        records = attack_in_tasks(workspace.spark, self.trials, trials, lambda trial: trial.number)
        estimates = {
            trial.defense: record.pop("estimates")
            for trial, record in zip(trials, records, strict=True)
            if "estimates" in record
        }
        if self._estimates and part is not None:
            location, people = self._estimates
            location.write_rows(_estimates_table(estimates, people), part)
        return records

    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        """As in tables, a further hidden count is taken to be off by half the level."""
        if level.defense == "suppress" and self._predicates:
            holds, bits = self._predicates.holds, self.table.holders[:, 1]
            is_hidden = counts_to_hide(holds, bits, self.table.people, level.level)
            further = np.mean(is_hidden & (holds @ bits >= level.level)) * (level.level / 2) ** 2
            level = replace(level, cost=sqrt((level.cost or 0) ** 2 + further))
        return super().judge(level, records)

    def further_trials(
        self,
        levels: Mapping[Defense, Level],
        records: Mapping[Defense, Sequence[Record]],
        round_number: int,
    ) -> list[Trial]:
        if not self._refines or round_number > REFINING_ROUNDS:
            return []
        added = transition_levels(list(levels.values()))
        return [Trial(defense, number) for defense in added for number in range(self.first_trials)]

    def finish(self, levels: list[Level], workspace: Workspace) -> tuple[list[Level], Record]:
        settings, queries, is_random = self.settings, self.trials.queries, not self._predicates
        levels = sorted(levels, key=lambda level: ([*MECHANISMS].index(level.defense), level.level))
        is_limited = bool(self._predicates or settings.queries or settings.as_published)
        curves = [[] for _ in levels] if is_limited else self._growth(levels, workspace)
        # These doubts come last, so that a level may still stop this attack, as the original
        # experiment asks.
        self.caveats += settings.weaknesses(self.defenses, has_random_queries=is_random)
        if not is_limited:
            self.caveats.append(unlimited_queries(queries))
        tries_single = (
            settings.single_target and is_random and self.people <= MAX_SINGLE_TARGET_ROWS
        )
        grown = [
            level.adding(growth=curve, holds_up_to=_holds_up_to(curve))
            for level, curve in zip(levels, curves, strict=True)
        ]
        return grown, {
            "queries": queries,
            "queries_limited": is_limited,
            "own_queries": not is_random,
            "predicates": self._predicates.counts if self._predicates else None,
            "single_target": self._single_target(workspace) if tries_single else None,
        }

    def _growth(self, levels: Sequence[Level], workspace: Workspace) -> list[list[RiskAtQueries]]:
        """Attack some levels again with more queries, and with fewer until they stop the attack."""
        default = self.trials.queries
        curves = {
            Defense.of(level): [RiskAtQueries(default, level.risk, level.stops_attack)]
            for level in levels
        }
        varied = [Defense.of(level) for level in _levels_to_vary(levels)]

        def ask(queries: int, defenses: Iterable[Defense]) -> None:
            sweep = Sweep(
                self._asking(queries), self.settings, workspace.part(f"{queries} queries")
            )
            for level in sweep.run(list(defenses)):
                point = RiskAtQueries(queries, level.risk, level.stops_attack)
                curves[Defense.of(level)].append(point)

        def is_rising(defense: Defense) -> bool:
            last = curves[defense][-1]
            return bool(last.risk and last.risk.estimate < FULL_LEAK)

        most_different = MAX_RECONSTRUCTION_QUERIES
        for queries in (default * times for times in MULTIPLES):
            rising = list(filter(is_rising, varied))
            if queries <= most_different:
                ask(queries, rising)
                continue
            # Repeating a query helps only against noise that is drawn anew.
            ask(queries, (each for each in rising if each.draws_noise))
            ask(most_different, (d for d in rising if curves[d][-1].queries < most_different))
        for queries in (default // times for times in DIVISORS if default >= times):
            ask(queries, (each for each in varied if not _holds_up_to(curves[each])))
        return [sorted(curve, key=lambda point: point.queries) for curve in curves.values()]

    def _asking(self, queries: int) -> QueryRelease:
        """The same release with another number of queries, under only the attacks that matter."""
        attacks = self.settings.attacks
        fewer = [name for name in attacks if name in VARIED_ATTACKS] or attacks
        other = copy(self)
        other._estimates, other._refines = None, False
        settings = replace(self.settings, attacks=fewer)
        other.trials = replace(self.trials, queries=queries, settings=settings)
        return other

    def _single_target(self, workspace: Workspace) -> SingleTarget:
        work = partial(single_target_trial, self.trials.inputs, self._bits, self.settings.seed)
        record = workspace.stage(
            "attack one person at a time",
            lambda: {"rows": run_tasks(workspace.spark, work, range(self.settings.trials))},
        )
        shares = {
            str(name): share_over_trials(hits, self.people)
            for name, hits in pd.DataFrame(record["rows"]).items()
        }
        prime, colliding = single_target_prime(self.people), shares.pop("colliding")
        return SingleTarget(prime, 2 * prime, shares, colliding)

    @property
    def _bits(self) -> Flags:
        return self.table.holders[:, 1] > 0

    def baselines(self, pattern: KnownPattern | None) -> dict[str, BaselineScore]:
        baselines = super().baselines(pattern)
        if self.reference:
            guesses = guess_by_regression(self.table, self.reference)
            baselines["public columns"] = self.baseline_score(self.truth, guesses)
        return baselines

    def _exact_answers(self) -> tuple[Flags, pa.Table]:
        """Each predicate's rows, and how many of them have the value that counts as 1."""
        assert self._predicates is not None, "only the user's own queries can be released"
        conditions, holds = self._predicates.conditions, self._predicates.holds
        secret = output_heading(self.settings.secret, ("predicate", "count"))
        counts, values = holds[:, self._bits].sum(axis=1), [self.table.names[1]] * len(conditions)
        return holds, pa.table({"predicate": conditions, secret: values, "count": counts})

    def publication(self, defense: Defense) -> Publication:
        (holds, exact), table = self._exact_answers(), self.table

        def draw() -> Iterable[pa.Table]:
            if defense.kind != "suppress":
                return drawn_one_by_one([exact], defense, self.people)
            hidden = counts_to_hide(holds, table.holders[:, 1], table.people, defense.level)
            return [with_counts(exact, np.where(hidden, np.nan, exact["count"]))]

        return Publication(self.input_digest, digest_of_parts([exact]), draw)

    def as_written(self, release: pa.Table, defense: Defense) -> Self:
        (holds, exact), other = self._exact_answers(), copy(self)
        evidence = defense.read(counts_as_written(exact, release), holds.sum(axis=1), self.people)
        other.trials = replace(self.trials, answers=KnownAnswers("released", evidence=evidence))
        return other


def _estimates_table(
    estimates: Mapping[Defense, tuple[Reals, States]], people: pd.DataFrame
) -> pd.DataFrame:
    """A row for each person and level, from each level's chances and states."""
    table = pd.concat([people] * len(estimates), ignore_index=True)
    table.insert(0, "defense", np.repeat([defense.kind for defense in estimates], len(people)))
    table.insert(1, "level", np.repeat([defense.level for defense in estimates], len(people)))
    chances, states = map(np.concatenate, zip(*estimates.values(), strict=True))
    return table.assign(probability=chances, status=status_words(chances, states).to_pylist())


def default_levels(rows: int) -> list[Defense]:
    """Every whole level up to the number of rows, or a coarser grid for a large table.

    Rounding is not monotone: a coarse level can leak where a finer one does not. So the levels are
    a grid, with some added afterwards, and are never found by bisection.
    """
    strengths = sample_sizes = np.arange(1, rows + 1)
    if rows > FULL_GRID_ROWS:
        strengths = np.unique(np.rint(np.geomspace(2, rows, COARSE_LEVELS)))
        shares = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
        sample_sizes = np.unique(np.rint(rows * shares))
    return [Defense()] + [
        Defense(kind, float(level))
        for kind in SWEPT_DEFENSES
        for level in (sample_sizes if MECHANISMS[kind].samples_rows else strengths)
    ]


def transition_levels(levels: Sequence[Level]) -> list[Defense]:
    """New levels halfway between neighbours where the verdict turns, or accuracy falls steeply."""
    added = []
    for kind, mechanism in MECHANISMS.items():
        by_level = sorted(
            (level for level in levels if level.defense == kind), key=lambda level: level.level
        )
        if len(by_level) < 2:
            continue
        accuracy = np.array(
            [[each.accuracy.estimate for each in level.attacks.values()] for level in by_level]
        )
        falls = np.abs(np.diff(accuracy, axis=0)) / np.maximum(np.ptp(accuracy, axis=0), 0.02)
        gaps = []
        for fall, (lower, upper) in zip(falls.max(axis=1), pairwise(by_level), strict=True):
            middle = round((lower.level + upper.level) / 2, 0 if mechanism.has_whole_levels else 3)
            verdict_turns = lower.stops_attack != upper.stops_attack
            if lower.level < middle < upper.level and (verdict_turns or fall > STEEP):
                gaps.append((fall + STEEP if verdict_turns else fall, middle))
        added += [Defense(kind, middle) for _, middle in sorted(gaps, reverse=True)[:ADDED_LEVELS]]
    return added


def _holds_up_to(curve: Sequence[RiskAtQueries]) -> int | None:
    """The most queries with which a level stops the attack, before it next fails to."""
    points = sorted(curve, key=lambda point: point.queries)
    from_first_holding = dropwhile(lambda point: not point.holds, points)
    holding = takewhile(lambda point: point.holds, from_first_holding)
    return max((point.queries for point in holding), default=None)


def _levels_to_vary(levels: Sequence[Level]) -> Sequence[Level]:
    """All the levels of a short sweep. Of a long one, a few of each defense's.

    They are spread over those that stop the attack, from the cheapest on. If none does, the
    costliest is taken.
    """
    if len(levels) <= MAX_VARIED_LEVELS:
        return levels
    by_defense = grouped(sorted(levels, key=Level.cost_order), lambda level: level.defense)
    chosen = []
    for of_defense in by_defense.values():
        holding = [level for level in of_defense if level.stops_attack] or of_defense[-1:]
        places = np.linspace(0, len(holding) - 1, MAX_VARIED_LEVELS // len(by_defense))
        chosen += [holding[index] for index in np.unique(places.round().astype(int))]
    return chosen
