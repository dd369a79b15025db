"""The audit of published counts: attack each release, and score that against the truth if given."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from typing import Self

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Flags, Reals
from leakgauge.caveats import Caveat, doubt, is_trusted, note, warning
from leakgauge.counts.defenses import Defense, defenses_for, parse_defenses
from leakgauge.counts.publishing import (
    Publication,
    digest_of,
    digest_of_frame,
    digest_of_rows,
    drawn_one_by_one,
    with_counts,
)
from leakgauge.counts.recover.attacks import attack
from leakgauge.counts.recover.hiding import articles_to_hide
from leakgauge.counts.recover.log import read_log
from leakgauge.counts.recover.page import Recovery, page
from leakgauge.counts.recover.relations import Relations, find_relations
from leakgauge.counts.recover.releases import (
    CHECK_INPUTS,
    TrueCounts,
    check_description,
    given_release,
    send_bits,
)
from leakgauge.counts.recover.scoring import save_estimates, score
from leakgauge.counts.settings import MAX_TASK_PUSHES, RecoverSettings
from leakgauge.counts.sweep import ReleaseKind, Sweep, Trial, with_views, worst_views
from leakgauge.counts.theory import predict_threshold
from leakgauge.engines.choice import fits_one_task
from leakgauge.engines.engine import Engine, Pieces, SavedTable
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.levels import Level
from leakgauge.outcome import Outcome, Run
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import Assessment, TalliedAttack, assess
from leakgauge.risk.tally import Tally
from leakgauge.runs.ledger import open_ledger
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted
from leakgauge.statistics import wilson
from leakgauge.tables.table import caveats_of, save_together

BATCH_GUESSES = 4_000_000  # users times releases that are attacked together, unless cores idle

# For deciding on further trials:
TARGET_DEVIATION = 0.02  # of a level's risk, once it is averaged over its trials
LEAST_TRIALS, MOST_TRIALS = 5, 30  # of a level that needs more than one
MOST_DECODED_PUSHES = 200_000_000  # over all levels and trials, though `LEAST_TRIALS` always run
CLEAR_LEAK = 0.5  # a lower bound in the view `average` that no draw of the noise explains

# For the caveats:
FEW_RARE_USERS = 30  # with fewer users who have the rarer bit, the intervals are wide
CHANCE_WRONG_BITS = 30  # that `bayes` may get wrong beyond twice what it expects
MOST_UNMATCHED_SHARE = 0.05  # of the scored users, that the pushes and the truth may both lack


def run(settings: RecoverSettings, run: Run) -> Outcome:
    ledger = open_ledger(run.workspace.spark, settings.ledger) if settings.write_release else None
    tables = save_together(list(run.open_tables().values()), run.workspace)
    found = recover(tables, settings, run.result, run.workspace, ledger)
    return Outcome(found, page(found, settings), rules=found.rules(settings), needs_proof=False)


def recover(
    tables: Sequence[SavedTable],
    settings: RecoverSettings,
    out: Location,
    workspace: Workspace,
    ledger: Location | None = None,
) -> Recovery:
    """Attack the given counts or, without any, those that the truth gives under each defense."""
    estimates = None if settings.summary_only else out / "estimates"
    kind = ArticleCounts(tables, settings, workspace, estimates)
    sweep, shape, totals = Sweep(kind, settings, workspace), kind.log.shape, kind.totals
    levels = sweep.search_and_run(kind.defenses)
    caveats = [
        *caveats_of(*tables),
        *kind.caveats,
        *doubts(totals, settings, levels[0] if kind.given else None),
        *other_caveats(totals),
    ]
    if ledger and is_trusted(caveats):
        levels = [sweep.as_drawn(level, ledger) for level in levels]
    rate = min(levels, key=lambda level: level.cost or 0).estimated_rate  # of the least defended
    # Noise that is larger than an audience leaves nothing of its count.
    has_pattern, audience = (
        any(each.audiences_differ for each in levels),
        shape.article_degrees.mean,
    )
    concluded = sweep.conclude(
        levels, caveats, out, ledger, lambda level: has_pattern and (level.cost or 0) > audience
    )
    return Recovery(
        **concluded,
        **worst_views(concluded["levels"]),
        rare_value=_rare_value(next(iter(sweep.records.values()))[0]),
        decoder=settings.decoder,
        scored=kind.users.scored > 0,
        counts=totals,
        threshold=predict_threshold(shape.user_degrees, shape.article_degrees, rate),
        blocks=shape.blocks,
    )


class ArticleCounts(ReleaseKind):
    """The counts of a push log, as they were given or as the truth gives them."""

    first_trials = 1
    if_unconverged = "Raise --max-sweeps, and check how the counts were made."

    def __init__(
        self,
        tables: Sequence[SavedTable],
        settings: RecoverSettings,
        workspace: Workspace,
        estimates: Location | None = None,
    ) -> None:
        self._tables, self._settings, self._estimates = tables, settings, estimates
        rows = {table.name: table.count for table in tables}
        self._engine = _choose_engine(rows, settings, workspace)
        self.caveats: list[Caveat] = []
        self._hidden: dict[Defense, Flags] = {}
        self._written: tuple[Defense, Reals] | None = None  # attacked in place of simulated counts
        with self._engine.stage("number the users and articles") as engine:
            self.log, self.users = log, users = read_log(engine, tables, settings)
            self.people = log.shape.users
            self.sensitivity = int(log.shape.user_degrees.degrees.max())
            self.given, self.simulates = None, "counts" not in rows
            if "counts" in rows:
                self.defenses = defenses_for([settings.released_with], self.people, False)
                defense = self.calibrated(self.defenses[0], settings.delta_for(self.people))
                self.given = given_release(engine, log, defense, settings.seed)
                if users.scored:
                    self.caveats += check_description(engine, log, users, self.given)
            else:
                self.defenses = defenses_for(settings.defense or ["none"], self.people)

    @cached_property
    def _true_counts(self) -> TrueCounts:
        with self._engine.stage("count the reads") as engine:
            return TrueCounts.of(engine, self.log, self.users, self.defenses, self._settings.seed)

    @cached_property
    def _relations(self) -> Relations | None:
        if self._settings.decoder != "bayes":  # any other decoder runs alone
            return None
        with self._engine.stage("find related audiences") as engine:
            return find_relations(engine, self.log)

    def _hidden_counts(self, defense: Defense) -> Flags:
        if defense not in self._hidden:
            with self._engine.stage(f"choose what suppress {defense.level:g} hides") as engine:
                bits = send_bits(engine, self.users)
                self._hidden[defense] = articles_to_hide(engine, self.log, bits, defense.level)
        return self._hidden[defense]

    @property
    def totals(self) -> dict[str, int]:
        """`Recovery.counts`."""
        found = self.users.totals
        names = ["users", "articles", "pushes", "repeated_pushes", "articles_without_count"]
        totals = {name: found[name] for name in names}
        if self.users.scored:
            totals["users_without_pushes"] = found["users_without_pushes"]
            totals["scored_users"] = self.users.scored
            totals["users_with_rare_value"] = min(found["ones"], found["zeros"])
        return totals

    def run_trials(
        self, trials: Sequence[Trial], workspace: Workspace, part: int | None
    ) -> list[Record]:
        log, settings = self.log, self._settings
        is_first = part == 0
        if not is_first and log.shape.blocks > 1 and log.shape.pushes <= MAX_TASK_PUSHES:
            # Further trials are many, so each takes one task, whatever --engine is.
            in_one_block = ArticleCounts(self._tables, replace(settings, engine="auto"), workspace)
            in_one_block._hidden, in_one_block._written = self._hidden, self._written
            return in_one_block.run_trials(trials, workspace, part)
        source, relations = self.given or self._true_counts, self._relations
        suppressing = [trial.defense for trial in trials if trial.defense.kind == "suppress"]
        hidden = {} if self.given else {each: self._hidden_counts(each) for each in suppressing}
        location = self._estimates if is_first else None
        records, kept = [], []
        own_engine = self._engine if is_first else replace(self._engine, workspace=workspace)
        with own_engine.stage("decode the counts") as engine:
            together = max(engine.blocks(len(trials)), BATCH_GUESSES // self.people)
            together = together if log.shape.blocks == 1 else 1
            for start in range(0, len(trials), together):
                batch = [
                    (trial.defense, trial.number) for trial in trials[start : start + together]
                ]
                releases = (
                    source.publish(engine, batch, hidden, self._written)
                    if isinstance(source, TrueCounts)
                    else source
                )
                guesses, statuses = attack(engine, log, releases, relations, settings)
                scored, estimates = score(
                    engine, log, self.users, releases, guesses, statuses, settings.decoder
                )
                engine.drop(releases.counts, guesses, *([] if location else [estimates]))
                records += scored
                kept.append(estimates)
        if location:
            with self._engine.stage("save estimates") as engine:
                save_estimates(engine, log, kept, location)
                engine.drop(*kept)
        return records

    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        return judge_trials(level, records, self._settings)

    def further_trials(
        self,
        levels: Mapping[Defense, Level],
        records: Mapping[Defense, Sequence[Record]],
        round_number: int,
    ) -> list[Trial]:
        """Draw a level's noise again if one draw could look safe by chance.

        If a few audiences decide the result, noise makes the attack right or wrong about each of
        them as a whole. One draw of the noise can then look much safer than the next. A level that
        those draws leave undecided gets as many as it can.
        """
        noisy = [defense for defense in levels if defense.draws_noise]
        if self.given or round_number > 2 or not noisy:
            return []
        affordable = min(MOST_TRIALS, MOST_DECODED_PUSHES // (self.log.shape.pushes * len(noisy)))
        if round_number == 2:
            limit = EXAMPLE_LIMIT if self._settings.max_risk is None else self._settings.max_risk
            return [
                Trial(defense, number)
                for defense in noisy
                if not self._settings.trials and len(records[defense]) > 1
                if (risk := levels[defense].risk) and risk.low <= limit < risk.high
                for number in range(len(records[defense]), affordable)
            ]
        trials = self._settings.trials or 1
        # With --trials 1 the data decides too, as one trial would not show how the risk varies.
        if trials == 1 and (deviation := self._true_counts.risk_deviation):
            decoder = self._settings.decoder
            risks = {each: _assess(records[each], decoder, ["average"]).risk for each in noisy}
            noisy = [each for each, risk in risks.items() if risk and risk.low < CLEAR_LEAK]
            needed = ceil((deviation / TARGET_DEVIATION) ** 2)
            trials = max(LEAST_TRIALS, min(needed, affordable))
        return [Trial(defense, number) for number in range(1, trials) for defense in noisy]

    def publication(self, defense: Defense) -> Publication:
        """The input is the truth, so that counts over other audiences add to its ε."""
        (truth,) = (table.frame for table in self._tables if table.name == "truth")
        counts, digest = self._named_counts
        draw = partial(self._drawn, counts, defense)
        return Publication(digest_of_frame(truth.distinct()), digest, draw)

    def as_written(self, release: pa.Table, defense: Defense) -> Self:
        """A release lists the articles in the order of their ids."""
        other = copy(self)
        other._written = defense, release["count"].to_numpy()
        return other

    @cached_property
    def _named_counts(self) -> tuple[Pieces[pa.Table], str]:
        """The exact counts stay on the engine, where their digest is taken too."""
        true_counts = self._true_counts
        with self._engine.stage("name the counts") as engine:
            counts = true_counts.by_name(engine, self.log)
            return counts, digest_of(engine.ask(digest_of_rows, counts))

    def _drawn(self, counts: Pieces[pa.Table], defense: Defense) -> Iterator[pa.Table]:
        """The counts come to the driver a group at a time."""
        with self._engine.stage(f"draw the counts under {defense}".replace(":", " ")) as engine:
            groups = (replace(counts, keys=[key]) for key in counts.keys)
            parts = (engine.ask(lambda part: part, group)[0] for group in groups)
            if defense.kind != "suppress":
                yield from drawn_one_by_one(parts, defense, self.people)
                return
            is_hidden = self._hidden_counts(defense)
            for part in parts:
                yield with_counts(part, np.where(is_hidden[: len(part)], np.nan, part["count"]))
                is_hidden = is_hidden[len(part) :]


def _choose_engine(rows: dict[str, int], settings: RecoverSettings, workspace: Workspace) -> Engine:
    """Many releases go to Spark's tasks even with --engine task, which only rules out blocks."""
    levels = max(1, len(parse_defenses(settings.defense)) + len(settings.searched))
    guesses = rows.get("truth", 0) * levels * (settings.trials or 1)
    fits = rows["pushes"] <= MAX_TASK_PUSHES and fits_one_task(sum(rows.values()), guesses)
    return (TaskEngine if fits and not settings.wants_blocks else TiledEngine)(workspace)


def judge_trials(level: Level, records: Sequence[Record], settings: RecoverSettings) -> Level:
    """The level with the risks that its trials show, over all attacks.

    Its other figures are the decoder's, in the first trial. Without the truth, the risks and
    accuracies are what the decoder itself expects.
    """
    first, rare_value = records[0], _rare_value(records[0])
    assessment = _assess(records, settings.decoder, settings.views, bool(settings.protect))
    rare, common = sorted([first["ones"], first["zeros"]])
    # The baseline always guesses the commoner bit, so it is wrong about exactly the rare users.
    outcomes = Tally.from_record(first["tallies"][settings.decoder]).outcomes
    rare_missed, common_missed, rare_found, _ = outcomes.ravel().tolist()
    scored, (row,) = round(rare + common), first["rows"]
    most_certain = max((record["certain_by_bit"] for record in records), key=sum)
    copied = "wrong_bits", "expected_errors", "estimated_rate", "audiences_differ", "sweeps"
    return with_views(level, assessment, [rare_value]).adding(
        certain_rare=most_certain[int(rare_value)],
        accuracy=wilson(max(0.0, 1 - (rare_missed + common_missed) / scored), scored),
        baseline=wilson(min(1.0, common / scored), scored),
        rare_recall=wilson(min(1.0, rare_found / rare), rare) if rare else None,
        **{name: row[name] for name in copied},
        sweep_seconds=first["sweep_seconds"],
    )


def _rare_value(record: Record) -> str:
    return "1" if record["ones"] <= record["zeros"] else "0"


def _assess(
    records: Sequence[Record], decoder: str, views: Collection[str], is_protected: bool = False
) -> Assessment:
    """The decoder comes last, so that it wins a tie.

    A trial in which the audiences looked alike has no tally for `bayes-alike`, because `bayes` was
    then the same attack. The decoder's tally stands in for it.
    """
    per_trial, values = [record["tallies"] for record in records], [_rare_value(records[0])]
    others = sorted({name for tallies in per_trial for name in tallies} - {decoder})
    attacks = []
    for name in [*others, decoder]:
        trials = [Tally.from_record(tallies.get(name, tallies[decoder])) for tallies in per_trial]
        attacks.append(TalliedAttack(name, Tally.of_trials(trials), values))
    return assess(attacks, views, values if is_protected else (), counts_people_once=True)


def doubts(
    totals: Mapping[str, int], settings: RecoverSettings, given: Level | None
) -> Iterator[Caveat]:
    """Reasons why a low risk would mean nothing. `given` is the level of any given counts."""
    if settings.decoder != "bayes":
        yield doubt(
            f"Only a weaker attack ({settings.decoder}) was run, so the real risk may be higher "
            "and the audit cannot pass. Run it with --decoder bayes, the strongest attack, which "
            "also works on counts that have a defense."
        )
    if settings.hides_counts and (uncounted := totals["articles_without_count"]):
        yield doubt(
            f"The counts have no row for {counted(uncounted, 'article')}, so the audit cannot "
            "pass. A suppressed count tells an attacker that it is small: give each such article a "
            "row with an empty count. Remove articles that were never published from the pushes."
        )
    if given and given.is_slight:
        yield doubt(
            "So little noise leaves most counts as they are, and hides nobody whom the exact "
            "counts disclose. The audit cannot pass. Leave out --counts and --released-with to "
            "audit the exact counts."
        )
    if "scored_users" not in totals:
        yield doubt(
            "The attack's guesses could not be checked, because the users' true values were not "
            "given. The figures are the attack's own expectation, so the audit can fail but "
            "cannot pass. Give the true values with --truth."
        )
        return
    scored, rare = totals["scored_users"], totals["users_with_rare_value"]
    if not rare:
        yield doubt(
            "All scored users have the same value, so guessing is always right and no risk can be "
            "measured. The audit cannot pass. Check the values in --truth."
        )
    elif settings.protect and rare < LEAST_PEOPLE:
        yield doubt(
            f"Fewer than {LEAST_PEOPLE} users have the rarer value, which is too few to measure "
            "its risk. --protect asks for that, so the audit cannot pass. Audit more users."
        )
    is_overconfident = given and given.wrong_bits > 2 * given.expected_errors + CHANCE_WRONG_BITS
    if settings.decoder == "bayes" and is_overconfident:
        yield doubt(
            "The attack is wrong far more often than it expects to be, which suggests that the "
            f"inputs do not belong together. The audit cannot pass. {CHECK_INPUTS}"
        )
    unmatched = min(totals["users"] - scored, totals["users_without_pushes"])
    if unmatched > MOST_UNMATCHED_SHARE * scored:
        yield doubt(
            "The pushes and the truth each have many users that the other lacks, so the risk may "
            "be measured on the wrong people, and the audit cannot pass. Check that both tables "
            "write user ids in the same way, or keep only the pushes' users in the truth."
        )


def other_caveats(totals: Mapping[str, int]) -> Iterator[Caveat]:
    """What a reader should know, though it does not stop a pass."""
    if 0 < (rare := totals.get("users_with_rare_value", 0)) < FEW_RARE_USERS:
        yield warning(
            f"The rarer value belongs to only {counted(rare, 'user')}, so its risk is measured "
            "only roughly, and the intervals are wide."
        )
    if unscored := totals["users"] - totals.get("scored_users", totals["users"]):
        yield warning(
            f"The truth has no value for {counted(unscored, 'user')} of the pushes, so the risk "
            "does not cover them. Add them to --truth to have them scored."
        )
    if uncounted := totals["articles_without_count"]:
        yield warning(
            f"The counts have no row for {counted(uncounted, 'article')} of the pushes. The audit "
            "assumes that such counts are not published; if they are, the real risk may be higher."
        )
    if absent := totals.get("users_without_pushes"):
        yield note(
            f"No published count includes {counted(absent, 'user')} of the truth. Such users are "
            "left out of the risk, which they would only make look lower."
        )
