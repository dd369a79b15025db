"""The sweep of levels and trials that `recover`, `reconstruct` and `membership` all run.

A job describes its counts as a `ReleaseKind`, which can publish them under a defense, attack what
was published, and judge how well that went. The sweep does all the rest:

    sweep = Sweep(kind, settings, workspace)
    levels = sweep.search_and_run(defenses)
    findings = JobFindings(**sweep.conclude(levels, caveats, out), ...)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from math import ceil
from statistics import fmean
from typing import Any, Self, TypeVar

import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from leakgauge.caveats import Caveat, doubt, note, warning
from leakgauge.counts.defenses import Defense
from leakgauge.counts.publishing import Publication, Published, digest_of, write_release
from leakgauge.counts.search import search
from leakgauge.counts.settings import SweepSettings
from leakgauge.levels import Findings, Level, deciding, passing, riskiest
from leakgauge.outcome import RELEASE
from leakgauge.risk.assessment import Assessment, Group
from leakgauge.runs.spark import run_tasks, task_slots
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate, strongest_known

LEVELS_PER_BATCH = 100  # the most that a task attacks in one go
MOST_NAMED_LEVELS = 8  # in one sentence

Member = TypeVar("Member")

UNCONVERGED = (
    "An attack did not converge: it was stopped while its guesses were still changing. The real "
    "risk may be higher than reported, so the level cannot pass."
)
UNMEASURED = "No risk could be measured, so the level cannot pass."
FAILED_DRAW = warning(
    "The sample that was drawn for publication gives away more than the simulated ones did. It was "
    "not written, and the level's figures are that sample's."
)
USE_RULE = "the rule that a release be of use"
DROWNED = (
    "The search passes only with {0}, which drowns how the secret differs between groups, and so "
    "leaves counts of no use. To write them anyway, give --defense {0}."
)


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
    simulates = True  # whether it can publish under any defense, and is not given its counts
    if_unconverged = ""  # what the user can do about an attack that did not converge

    def calibrated(self, defense: Defense, delta: float) -> Defense:
        """The defense with the noise, and any guarantee, that it has on these counts."""
        return defense.calibrated(self.sensitivity, delta)

    @abstractmethod
    def run_trials(
        self, trials: Sequence[Trial], workspace: Workspace, part: int | None
    ) -> list[Record]:
        """Publish, attack and tally the trials. The sweep saves the result as a stage.

        Each trial gets a record of plain JSON, whose `rows` go into the table `trials`, less any
        lists and dicts in them. The sweep reads these columns, and `judge` all else:

        - `rmse`: the error of the counts, or None if they were given and not simulated.
        - `certain`: the people who are disclosed for certain, if that is looked for.
        - `converged`: whether the row's attack did, if it is one that iterates.

        Where a trial's rows differ in the first two, the last row counts. A record may also have
        `narrowed`: the further people whose secret is proved to be one of a few like values.

        The `workspace` is this call's own. `part` counts the calls from 0, and so can number the
        files of a table of estimates. It is None if no estimates are wanted.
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

    def publication(self, defense: Defense) -> Publication:
        """The counts that --write-release writes under a calibrated defense."""
        raise NotImplementedError

    def as_written(self, release: pa.Table, defense: Defense) -> Self:
        """The same release, whose level `released` has these counts of a subsample."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SweepFindings(Findings):
    """What every sweep finds. `Sweep.conclude` gives these fields.

    Its risk, like its other figures, is that of the levels that decide the verdict.
    """

    certain: int | None  # the most people whom any one level discloses for certain
    release: Published | None  # what --write-release wrote
    useless_level: str | None = None  # which a search found to pass, but which was not written

    def rules(self, settings: SweepSettings) -> dict[str, bool]:
        """The gates on a useless release, and on people who are disclosed for certain."""
        rules = {USE_RULE: False} if self.useless_level else {}
        if self.certain is not None and settings.has_gate:
            is_met = not any(level.breaks_rule for level in deciding(self.levels))
            rules[f"--max-certain {settings.max_certain}"] = is_met
        return rules


class Sweep:
    """Runs the levels and trials of one kind of release, and keeps the trials' records."""

    def __init__(self, kind: ReleaseKind, settings: SweepSettings, workspace: Workspace) -> None:
        self._kind, self._settings, self._workspace = kind, settings, workspace
        self._records: dict[Defense, dict[int, Record]] = defaultdict(dict)  # by trial number
        self._parts = count()
        self._searched: set[Defense] = set()  # the levels that only a search asked for

    @property
    def records(self) -> dict[Defense, list[Record]]:
        """Each level's records so far, with its first trial's first."""
        return {defense: list(trials.values()) for defense, trials in self._records.items()}

    def search_and_run(self, defenses: Sequence[Defense]) -> list[Level]:
        """Judge these levels, and the one that each search finds. Its other tries come last."""
        chosen, limit = list(defenses), self._settings.max_risk or 0
        tried: list[Level] = []
        for kind in self._settings.searched:
            found, levels = search(kind, self._kind.people, limit, self.try_level)
            chosen, tried = [*chosen, found], [*tried, *levels]
        self._searched = set(map(Defense.of, tried)) - set(defenses)
        tried = [replace(each, decides=False) for each in tried if Defense.of(each) not in chosen]
        return [*self.run(list(dict.fromkeys(chosen))), *sorted(tried, key=Level.cost_order)]

    def try_level(self, defense: Defense) -> Level:
        """Judge one level, without writing its estimates."""
        return self.run([defense], self._workspace.part(f"try {defense}".replace(":", " ")))[0]

    def run(self, defenses: Sequence[Defense], apart: Workspace | None = None) -> list[Level]:
        """Judge these levels, and after them any that the kind adds.

        Levels that are run in a workspace `apart` get no estimates.
        """
        kind, round_number = self._kind, 0
        levels: dict[Defense, Level] = {}
        for defense in defenses:
            self._records.pop(defense, None)
        trials = [Trial(each, number) for each in defenses for number in range(kind.first_trials)]
        while trials:
            name = f"run further trials in round {round_number}" if round_number else "run trials"
            trials = [replace(trial, defense=self._calibrated(trial.defense)) for trial in trials]
            by_defense = grouped(trials, lambda trial: trial.defense)
            stages = {name: trials}
            if kind.has_stage_per_level and not apart:
                stages = {f"{name} of {each}": its for each, its in by_defense.items()}
            for stage, its_trials in stages.items():
                records = self._run_stage(stage.replace(":", " "), its_trials, apart)
                for trial, record in zip(its_trials, records, strict=True):
                    of_level = self._records[trial.defense]
                    of_level[trial.number] = of_level.get(trial.number, {}) | record
            so_far, round_number = self.records, round_number + 1
            levels |= {each: self._judged(each, so_far[each]) for each in by_defense}
            trials = kind.further_trials(levels, so_far, round_number)
        return list(levels.values())

    def as_drawn(self, level: Level, ledger: Location) -> Level:
        """A subsample that would be written, judged also by the very counts that would be.

        Which rows are drawn decides whom the counts disclose. The ledger keeps the draw, so any
        release is this one, and running the job again does not try another.
        """
        kind, limit, defense = self._kind, self._settings.max_risk or 0, Defense.of(level)
        if defense.adds_noise or not defense.draws_noise or level.verdict(limit) != "pass":
            return level
        apart = self._workspace.part(f"as drawn under {defense}".replace(":", " "))
        wanted = kind.publication(defense)
        # It is not published yet, so the ledger must not count it among the input's releases.
        draft = replace(wanted, input_digest=digest_of(["draft", wanted.counts_digest, level.spec]))
        written = write_release(draft, defense, ledger, apart / "draft", passes=lambda _: True)
        if "refusal" in written:
            return level.adding(doubt(written["refusal"]))
        release = pa.concat_tables((apart / "draft" / RELEASE).read_batches())
        sweep = Sweep(kind.as_written(release, defense), self._settings, apart)
        drawn = sweep.try_level(Defense("released"))
        # One draw has a wide interval, so the simulated ones must show that the risk is low.
        if not drawn.trusted or drawn.verdict(limit) == "fail":
            failed = replace(level, risk=drawn.risk, breaks_rule=drawn.breaks_rule)
            return failed.adding(FAILED_DRAW, *drawn.caveats, **drawn.figures)
        if drawn.nearly_certain <= level.nearly_certain:
            return level
        copied = drawn.figures.keys() & {"certain", "certain_rare", "nearly_certain", "at_fault"}
        return level.adding(**{name: drawn.figures[name] for name in copied})

    def conclude(
        self,
        levels: Sequence[Level],
        caveats: Iterable[Caveat],
        out: Location,
        ledger: Location | None = None,
        is_useless: Callable[[Level], bool] = lambda _: False,
    ) -> dict[str, Any]:
        """Write the table `trials` into `out`, and give `SweepFindings` its fields.

        `caveats` are about the whole audit, so a doubt among them keeps every level from passing.
        With a `ledger`, the most accurate level that passes is written too, and it alone decides
        the verdict. A level that `is_useless` is written only if the user named it.
        """
        of_audit, release, useless = list(caveats), None, None
        doubts = [caveat for caveat in of_audit if caveat.severity == "doubt"]
        if ledger and not doubts:
            passed = passing(levels, self._settings.max_risk or 0)
            unwanted = [
                each.spec
                for each in passed
                if Defense.of(each) in self._searched and is_useless(each)
            ]
            wanted = [each for each in passed if each.spec not in unwanted]
            levels, release = self._publish_first(wanted, levels, ledger, out)
            if unwanted and not release:
                useless = unwanted[0]
                of_audit.append(warning(DROWNED.format(useless)))
        of_levels = list(_caveats_of_levels(levels))
        levels = [level.adding(*doubts) for level in levels]
        (out / "trials").write_rows(self._trials_table(levels))
        certain = [level.certain for level in deciding(levels) if level.certain is not None]
        return {
            "risk": strongest_known([level.risk for level in deciding(levels)]),
            "caveats": [*of_audit, *of_levels, *(release.caveats() if release else ())],
            "levels": levels,
            "certain": max(certain, default=None),
            "release": release,
            "useless_level": useless,
        }

    def _calibrated(self, defense: Defense) -> Defense:
        return self._kind.calibrated(defense, self._settings.delta_for(self._kind.people))

    def _run_stage(
        self, name: str, trials: Sequence[Trial], apart: Workspace | None
    ) -> list[Record]:
        workspace, part = apart or self._workspace, None if apart else next(self._parts)
        run = partial(self._kind.run_trials, trials, workspace.part(name), part)
        return list(workspace.stage(name, lambda: {"records": run()})["records"])

    def _judged(self, defense: Defense, records: Sequence[Record]) -> Level:
        level = _unjudged_level(self._kind, defense, records)
        if level.certain is not None:
            nearly = max(map(_nearly_certain, records))
            if defense.is_slight and self._kind.simulates:
                nearly = self._certain_without_noise
            is_broken = nearly > self._settings.max_certain
            level = replace(level, breaks_rule=is_broken).adding(nearly_certain=nearly)
        level = self._kind.judge(level, records)
        return level if level.risk else level.adding(doubt(UNMEASURED))

    @cached_property
    def _certain_without_noise(self) -> int:
        apart = self._workspace.part("without noise")
        (record,) = self._run_stage("find who is certain", [Trial(Defense())], apart)
        return _nearly_certain(record)

    def _trials_table(self, levels: Sequence[Level]) -> pd.DataFrame:
        return pd.DataFrame(
            {"defense": level.defense, "level": level.level, "trial": number}
            | {column: cell for column, cell in row.items() if not isinstance(cell, list | dict)}
            for level in levels
            for number, record in self._records[Defense.of(level)].items()
            for row in record["rows"]
        )

    def _publish_first(
        self, wanted: Sequence[Level], levels: Sequence[Level], ledger: Location, out: Location
    ) -> tuple[Sequence[Level], Published | None]:
        """Write the first wanted level that is not refused. Those before it get a doubt."""
        judged = {Defense.of(level): level for level in levels}
        together = Sweep(self._kind, self._settings, self._workspace.part("with earlier releases"))

        def passes(defense: Defense) -> bool:
            if defense not in judged:
                judged[defense] = together.try_level(defense)
            return judged[defense].verdict(self._settings.max_risk or 0) == "pass"

        def write(defense: Defense) -> Record:
            return write_release(self._kind.publication(defense), defense, ledger, out, passes)

        for tries, level in enumerate(wanted):
            stage = f"write the release, try {tries + 1}" if tries else "write the release"
            written = self._workspace.stage(
                stage, partial(write, self._calibrated(Defense.of(level)))
            )
            if "refusal" not in written:
                levels = [replace(each, decides=each is level) for each in levels]
                return levels, Published.of(level, written)
            doubted = level.adding(doubt(written["refusal"]))
            levels = [doubted if each is level else each for each in levels]
        return levels, None


def _nearly_certain(record: Record) -> int:
    return int(record["rows"][-1]["certain"] + record.get("narrowed", 0))


def _unjudged_level(kind: ReleaseKind, defense: Defense, records: Sequence[Record]) -> Level:
    """The level that these trials of a calibrated defense give, still without its risk."""
    last_rows = [record["rows"][-1] for record in records]
    errors, certain = (
        [row[key] for row in last_rows if row.get(key) is not None] for key in ("rmse", "certain")
    )
    converged = all(row.get("converged", True) for record in records for row in record["rows"])
    return Level(
        defense=defense.kind,
        level=defense.level,
        cost=fmean(errors) if errors else None,
        risk=None,
        caveats=[] if converged else [doubt(f"{UNCONVERGED} {kind.if_unconverged}".strip())],
        figures={
            **defense.guarantee_fields,
            "trials": len(records),
            "converged": converged,
            "is_slight": defense.is_slight,
            "certain": max(certain, default=None),
        },
    )


def _caveats_of_levels(levels: Sequence[Level]) -> Iterator[Caveat]:
    """Each of the levels' caveats once. One that only some of them have names those.

    One that is only about levels which do not decide the verdict becomes a note.
    """
    decisive = {level.spec for level in deciding(levels)}
    specs: dict[Caveat, list[str]] = defaultdict(list)
    for level in levels:
        for caveat in dict.fromkeys(level.caveats):
            specs[caveat].append(level.spec)
    for caveat, named in specs.items():
        which = "" if len(named) == len(levels) else f" This applies to: {short_list(named)}."
        text = caveat.text + which
        yield replace(caveat, text=text) if decisive.intersection(named) else note(text)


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
    levels = deciding(levels)
    views = levels[0].risks
    return {
        "risks": {view: strongest_known([each.risks[view] for each in levels]) for view in views},
        "headline": riskiest(levels).headline,
    }
