"""The sweep of levels and trials that `recover`, `reconstruct` and `membership` all run.

A job describes its counts as a `ReleaseKind`, which can publish them under a defense, attack what
was published, and judge how well that went. The sweep does all the rest:

    sweep = Sweep(kind, settings, workspace)
    levels = sweep.run(defenses)
    findings = JobFindings(**sweep.conclude(levels, caveats, out), ...)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import ceil
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.counts.defenses import Defense
from leakgauge.counts.settings import SweepSettings
from leakgauge.levels import Findings, Level, passing, riskiest, worst_risk
from leakgauge.outcome import RELEASE
from leakgauge.risk.assessment import Assessment, Group
from leakgauge.runs.spark import run_tasks, task_slots
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate, strongest_known
from leakgauge.tables.spreadsheets import write_csv

LEVELS_PER_BATCH = 100  # the most that a task attacks in one go
MOST_NAMED_LEVELS = 8  # in one sentence

Member = TypeVar("Member")

UNCONVERGED = (
    "An attack did not converge: it was stopped while its guesses were still changing. The real "
    "risk may be higher than reported, so the level cannot pass."
)
UNMEASURED = "No risk could be measured, so the level cannot pass."


@dataclass(frozen=True)
class Trial:
    """One release under a defense, and the attacks on it."""

    defense: Defense
    number: int = 0  # among the trials of its level; the seed and this decide all its randomness
    draws: int = 1  # of the defense's noise, over which its figures are averaged

    def release(self) -> tuple[Defense, int]:
        """Which numbers it publishes, if the queries are fixed. Without noise, all trials agree."""
        return self.defense, self.number if self.defense.draws_noise else 0


class ReleaseKind(ABC):
    """Some counts about people, and the attacks on them."""

    people: int  # in the data that is counted
    sensitivity: int  # the most counts that one person can change
    first_trials: int  # that each level gets before any is judged
    has_stage_per_level = False  # as it must if the driver could not hold all levels' estimates
    if_unconverged = ""  # what the user can do about an attack that did not converge

    @abstractmethod
    def run_trials(self, trials: Sequence[Trial], workspace: Workspace, part: int) -> list[Record]:
        """Publish, attack and tally the trials. The sweep saves the result as a stage.

        Each trial gets a record of plain JSON, whose `rows` go into the table `trials`, less any
        lists and dicts in them. The sweep reads these columns, and `judge` all else:

        - `rmse`: the error of the counts, or None if they were given and not simulated.
        - `certain`: the people who are disclosed for certain, if that is looked for.
        - `converged`: whether the row's attack did, if it is one that iterates.

        Where a trial's rows differ in the first two, the last row counts.

        The `workspace` is this call's own. `part` counts the calls from 0, and so can number the
        files of a table of estimates.
        """

    @abstractmethod
    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        """Give a level the risk that its trials show, and any further figures and caveats."""

    def further_trials(
        self,
        levels: Mapping[Defense, Level],
        records: Mapping[Defense, Sequence[Record]],
        round_number: int,
    ) -> list[Trial]:
        """What else to run, in a round that counts from 1. The sweep ends when there is nothing.

        These may be more trials of a level, or trials of new levels. If a trial is run again, the
        keys of its new record replace those of the old.
        """
        return []


@dataclass(frozen=True, kw_only=True)
class Published:
    """How the written release was made."""

    spec: str
    mechanism: str
    level: float
    counts: int  # how many were written
    hidden: int  # how many of those were left blank
    certain: int  # people whom the level discloses for certain
    epsilon: float | None
    delta: float | None
    sensitivity: int | None
    scale: float | None


@dataclass(frozen=True, kw_only=True)
class SweepFindings(Findings):
    """What every sweep finds. `Sweep.conclude` gives these fields."""

    certain: int | None  # the most people whom any one level discloses for certain
    release: Published | None  # what --write-release wrote


class Sweep:
    """Runs the levels and trials of one kind of release, and keeps the trials' records."""

    def __init__(self, kind: ReleaseKind, settings: SweepSettings, workspace: Workspace) -> None:
        self._kind, self._settings, self._workspace = kind, settings, workspace
        self._records: dict[Defense, dict[int, Record]] = defaultdict(dict)  # by trial number
        self._parts = count()

    @property
    def records(self) -> dict[Defense, list[Record]]:
        """Each level's records so far, with its first trial's first."""
        return {defense: list(trials.values()) for defense, trials in self._records.items()}

    def run(self, defenses: Sequence[Defense]) -> list[Level]:
        """Judge these levels, and after them any that the kind adds."""
        kind, round_number = self._kind, 0
        levels: dict[Defense, Level] = {}
        trials = [Trial(each, number) for each in defenses for number in range(kind.first_trials)]
        while trials:
            name = f"run further trials in round {round_number}" if round_number else "run trials"
            trials = [replace(trial, defense=self._calibrated(trial.defense)) for trial in trials]
            by_defense = grouped(trials, lambda trial: trial.defense)
            if kind.has_stage_per_level:
                for defense, its_trials in by_defense.items():
                    self._run_stage(f"{name} of {defense}".replace(":", " "), its_trials)
            else:
                self._run_stage(name, trials)
            records, round_number = self.records, round_number + 1
            levels |= {each: judge_level(kind, each, records[each]) for each in by_defense}
            trials = kind.further_trials(levels, records, round_number)
        return list(levels.values())

    def conclude(
        self,
        levels: Sequence[Level],
        caveats: Iterable[Caveat],
        out: Location,
        counts_to_publish: Callable[[], Iterable[pa.Table]] | None = None,
    ) -> dict[str, Any]:
        """Write the table `trials` and any release into `out`, and give `SweepFindings` its fields.

        `caveats` are about the whole audit, so a doubt among them keeps every level from passing.
        With --write-release, `counts_to_publish` gives the true counts in parts. Each part has
        columns that say what is counted, and then the column `count`.
        """
        of_audit, of_levels = list(caveats), list(_caveats_of_levels(levels))
        doubts = [caveat for caveat in of_audit if caveat.severity == "doubt"]
        levels = [level.adding(*doubts) for level in levels]
        (out / "trials").write_rows(self._trials_table(levels))
        release = self._publish(levels, counts_to_publish, out) if counts_to_publish else None
        certain = [level.certain for level in levels if level.certain is not None]
        return {
            "risk": worst_risk(levels),
            "caveats": [*of_audit, *of_levels, *_caveats_of_release(release)],
            "levels": levels,
            "certain": max(certain, default=None),
            "release": release,
        }

    def _calibrated(self, defense: Defense) -> Defense:
        return defense.calibrated(self._kind.sensitivity, self._settings.delta)

    def _run_stage(self, name: str, trials: Sequence[Trial]) -> None:
        run = partial(self._kind.run_trials, trials, self._workspace.part(name), next(self._parts))
        records = self._workspace.stage(name, lambda: {"records": run()})["records"]
        for trial, record in zip(trials, records, strict=True):
            of_level = self._records[trial.defense]
            of_level[trial.number] = of_level.get(trial.number, {}) | record

    def _trials_table(self, levels: Sequence[Level]) -> pd.DataFrame:
        return pd.DataFrame(
            {"defense": level.defense, "level": level.level, "trial": number}
            | {column: cell for column, cell in row.items() if not isinstance(cell, list | dict)}
            for level in levels
            for number, record in self._records[Defense.of(level)].items()
            for row in record["rows"]
        )

    def _publish(
        self, levels: Sequence[Level], counts: Callable[[], Iterable[pa.Table]], out: Location
    ) -> Published | None:
        """Write the most accurate level that passes, preferring those that leave nobody certain.

        The draw is a saved stage, so a resumed run keeps the same noise.
        """
        limit = self._settings.max_risk
        if limit is None or not (passed := passing(levels, limit)):
            return None
        level = min(passed, key=lambda each: bool(each.certain))
        drawn = self._workspace.stage("draw release", lambda: self._draw(level, counts(), out))
        write_csv(out / RELEASE, out / f"{RELEASE}.csv")
        return Published(
            spec=level.spec,
            mechanism=level.defense,
            level=level.level,
            **drawn,
            certain=level.certain,
            epsilon=level.epsilon,
            delta=level.delta,
            sensitivity=level.sensitivity,
            scale=level.scale,
        )

    def _draw(self, level: Level, parts: Iterable[pa.Table], out: Location) -> Record:
        defense = self._calibrated(Defense.of(level))
        mechanism = defense.mechanism(self._kind.people)
        number_type = pa.int64() if mechanism.has_whole_counts else pa.float64()
        counts = hidden = 0
        (out / RELEASE).delete()
        for number, part in enumerate(parts):
            drawn = mechanism.draw_for_publication(part["count"].to_numpy())
            column = pa.array(drawn, mask=np.isnan(drawn)).cast(number_type)
            table = part.drop_columns("count").append_column("count", column)
            (out / RELEASE).write_rows(table, number)
            counts, hidden = counts + len(column), hidden + column.null_count
        return {"counts": counts, "hidden": hidden}


def judge_level(kind: ReleaseKind, defense: Defense, records: Sequence[Record]) -> Level:
    """The level that these trials of a calibrated defense give."""
    last_rows = [record["rows"][-1] for record in records]
    errors, certain = (
        [row[key] for row in last_rows if row.get(key) is not None] for key in ("rmse", "certain")
    )
    converged = all(row.get("converged", True) for record in records for row in record["rows"])
    unjudged = Level(
        defense=defense.kind,
        level=defense.level,
        cost=fmean(errors) if errors else None,
        risk=None,
        caveats=[] if converged else [doubt(f"{UNCONVERGED} {kind.if_unconverged}".strip())],
        figures={
            **defense.guarantee_fields,
            "trials": len(records),
            "converged": converged,
            "certain": max(certain, default=None),
        },
    )
    level = kind.judge(unjudged, records)
    return level if level.risk else level.adding(doubt(UNMEASURED))


def _caveats_of_levels(levels: Sequence[Level]) -> Iterator[Caveat]:
    """Each of the levels' caveats once. One that only some of them have names those."""
    specs: dict[Caveat, list[str]] = defaultdict(list)
    for level in levels:
        for caveat in dict.fromkeys(level.caveats):
            specs[caveat].append(level.spec)
    for caveat, named in specs.items():
        which = "" if len(named) == len(levels) else f" This applies to: {short_list(named)}."
        yield replace(caveat, text=caveat.text + which)


def _caveats_of_release(release: Published | None) -> Iterator[Caveat]:
    if release and release.certain:
        yield warning(
            "The written release is within the risk limit, but it gives away the secret of "
            f"{counted(release.certain, 'person', 'people')} for certain. Before you publish it, "
            "see who is disclosed in the estimates table, or run again with added noise, such as "
            "--defense laplace:1."
        )


def short_list(specs: Sequence[str]) -> str:
    is_short = len(specs) <= MOST_NAMED_LEVELS
    return ", ".join(specs if is_short else [*specs[: MOST_NAMED_LEVELS - 1], "...", specs[-1]])


def attack_in_tasks(
    spark: SparkSession,
    attack: Callable[[Sequence[Trial]], list[Record]],
    trials: Sequence[Trial],
    shared_work: Callable[[Trial], Hashable],
) -> list[Record]:
    """Run trials that each fit one task, and return their records in the same order.

    `attack` is sent to the tasks, and is called with batches of trials that have the same
    `shared_work`, such as the same random queries. A batch is split between its levels if it is
    long, or if tasks would otherwise be idle.
    """
    groups = grouped(trials, shared_work).values()
    least_parts = ceil(task_slots(spark) / len(groups))
    batches = []
    for group in groups:
        by_level = list(grouped(group, lambda trial: trial.defense).values())
        parts = min(len(by_level), max(ceil(len(by_level) / LEVELS_PER_BATCH), least_parts))
        batches += [[t for level in by_level[part::parts] for t in level] for part in range(parts)]
    records: dict[Trial, Record] = {}
    for batch, answers in zip(batches, run_tasks(spark, attack, batches), strict=True):
        records.update(zip(batch, answers, strict=True))
    return [records[trial] for trial in trials]


def grouped(members: Iterable[Member], key: Callable[[Member], Any]) -> dict[Any, list[Member]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return dict(groups)


@dataclass(frozen=True, kw_only=True)
class SecretFindings(SweepFindings):
    """What `recover` and `reconstruct` find, whose attacks guess each person's secret."""

    risks: dict[str, Estimate | None]  # in each view, the worst of all levels; see `worst_views`
    headline: Group | None  # of the riskiest level
    rare_value: str  # the secret's rarest value


@dataclass(frozen=True)
class SecretsNotCovered:
    """What a pass says nothing about, because too few people were scored."""

    values: list[str]  # of the secret, that too few people hold
    least_surest_share: float | None  # the smallest group of the view `surest` that is covered


def with_views(level: Level, assessment: Assessment, values: Sequence[str]) -> Level:
    """The level with the risk to a secret in each view. `values` are those that could be judged."""
    return replace(level, risk=assessment.risk).adding(
        risks=assessment.risks,
        groups=assessment.groups,
        headline=assessment.headline,
        not_covered=SecretsNotCovered(
            [value for value in values if value not in assessment.covered_values],
            assessment.least_surest_share,
        ),
    )


def worst_views(levels: Sequence[Level]) -> dict[str, Any]:
    """The `risks` and `headline` of `SecretFindings`, from levels that `with_views` made."""
    views = levels[0].risks
    return {
        "risks": {view: strongest_known([each.risks[view] for each in levels]) for view in views},
        "headline": riskiest(levels).headline,
    }
