"""The job `anonymize`: recode a table's keys, write it, and keep the files if they pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from leakgauge.caveats import Caveat, note
from leakgauge.engines.tables import parts_for
from leakgauge.microdata.anonymize.earlier import TABLE, UNAUDITED, EarlierTables
from leakgauge.microdata.anonymize.findings import (
    MIXED_UNASKED,
    Anonymization,
    describe_changes,
    describe_kept,
)
from leakgauge.microdata.anonymize.global_recoding import check_combinations, recode_globally
from leakgauge.microdata.anonymize.hierarchies import build_hierarchies
from leakgauge.microdata.anonymize.local_recoding import check_rows, recode_locally
from leakgauge.microdata.anonymize.page import page
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.anonymize.target import (
    AnonymityTarget,
    count_values,
    find_obstacles,
    rules_met,
    shortfalls,
    targets_to_try,
)
from leakgauge.microdata.anonymize.writing import open_written, shuffle, write_rows, written_columns
from leakgauge.microdata.misreads import spelling_caveats
from leakgauge.microdata.release.audit import audit
from leakgauge.microdata.release.inputs import Loader, Original, within
from leakgauge.microdata.release.published import Published, measured
from leakgauge.outcome import Outcome, Run
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.runs.ledger import open_ledger
from leakgauge.runs.storage import Location
from leakgauge.sentences import counted, quoted
from leakgauge.tables.spreadsheets import write_csv
from leakgauge.tables.table import Table

MAX_CSV_ROWS = 20_000_000  # which the driver copies, a few at a time

_NO_CSV = note(f"No CSV file was written, as the table has over {MAX_CSV_ROWS:,} rows.")


def run(settings: AnonymizeSettings, run: Run) -> Outcome:
    table, workspace = run.open_tables()["table"], run.workspace
    ledger = open_ledger(workspace.spark, settings.ledger) if run.per_person else None
    earlier = EarlierTables.of(workspace.spark, settings.compare)
    opened = {
        f"earlier table {number}": open_written(frame, table, settings)
        for number, frame in enumerate(earlier.frames, 1)
    }
    loader = Loader.of({"": table, **opened}, settings, workspace)
    original = Original.of(loader, *loader.load("", table))
    beside = [
        replace(_read_back(loader, name, each), is_earlier=True) for name, each in opened.items()
    ]
    found, location = anonymize(table, original, settings, beside, earlier.caveats)
    if location and ledger:
        with workspace.timed("look for other tables in the ledger"):
            if not earlier.admit(ledger, loader.engine, original.table, location.read_table()):
                found, location = replace(found, caveats=[*found.caveats, UNAUDITED]), None

    files = []
    if location and run.per_person:

        def keep() -> None:
            (run.result / TABLE).delete()
            location.copy_to(run.result / TABLE)

        workspace.stage("keep the table", keep)
        files.append(f"{TABLE}/")
        if found.rows <= MAX_CSV_ROWS:
            workspace.stage("write CSV", lambda: write_csv(location, run.result / f"{TABLE}.csv"))
            files.append(f"{TABLE}.csv")
        else:
            found = replace(found, caveats=[*found.caveats, _NO_CSV])
    found = replace(
        found, written=bool(files), earlier_tables=earlier.paths, audited_with=len(beside)
    )
    return Outcome(found, page(found, settings, location is not None, files), rules=found.rules)


def anonymize(
    table: Table,
    original: Original,
    settings: AnonymizeSettings,
    earlier: Sequence[Published],
    caveats: Sequence[Caveat],
) -> tuple[Anonymization, Location | None]:
    """The findings, and where the recoded table lies if it may be kept."""
    engine, tidy = original.loader.engine, original.table
    files = original.loader.hierarchies
    with engine.stage("list the coarser labels of each key") as stage:
        hierarchies, about_keys = build_hierarchies(stage, tidy, files, settings)
    if settings.recoding == "global":
        check_combinations(hierarchies.values())
    else:
        check_rows(tidy.rows)
    as_it_is = measured(within(engine, "before"), "--table", tidy, settings)
    assert as_it_is.figures is not None
    risk, _ = audit(within(engine, "before"), original, [as_it_is])
    before = as_it_is.figures.with_risk(risk)
    target = AnonymityTarget.of(hierarchies, settings, ids_repeat=before.people < tidy.rows)
    with engine.stage("check target") as stage:
        people = count_values(stage, tidy, target.person) if target.person else tidy.rows
        obstacles = find_obstacles(stage, tidy, people, settings)
        about_keys += [*original.loader.caveats, *spelling_caveats(stage, tidy, keys=before.keys)]
    # The input's warnings about who is exposed no longer hold of the written table. Its doubts do.
    caveats = [*caveats, *_doubts(before.caveats), *_column_caveats(table), *about_keys]
    found = unmet = Anonymization(
        risk=None,
        caveats=[*caveats, *tidy.caveats],
        k=settings.k,
        l=settings.l,
        recoding=settings.recoding,
        rows=tidy.rows,
        rules=dict.fromkeys(obstacles, False),
        obstacles=list(obstacles.values()),
        before=before,
    )
    if obstacles:
        return unmet, None

    attempt = _Attempt(table, original, settings, earlier, unmet)
    targets = targets_to_try(target, original, risk.secret_risk, people, settings)
    limit = EXAMPLE_LIMIT if settings.max_risk is None else settings.max_risk
    for number, each in enumerate(targets, 1):
        found, location = attempt.make(f"try {number}" if number > 1 else "", each)
        assert found.audit is not None
        secret_risk, leaks = found.audit.secret_risk, list(found.audit.without_limit(settings))
        is_leaking = bool(leaks) or settings.max_risk is not None
        if not (is_leaking and secret_risk and secret_risk.high > limit):
            break
    if settings.max_risk is None:
        mixed = [MIXED_UNASKED] if number > 1 else []
        found = replace(found, caveats=[*found.caveats, *leaks, *mixed])
    is_within = settings.max_risk is None or (found.risk and found.risk.high <= settings.max_risk)
    return found, location if found.is_met and is_within and found.trusted else None


@dataclass(frozen=True)
class _Attempt:
    """What stays the same while the table is recoded for one target after another."""

    table: Table
    original: Original
    settings: AnonymizeSettings
    earlier: Sequence[Published]
    unmet: Anonymization  # the findings about the input

    def make(self, name: str, target: AnonymityTarget) -> tuple[Anonymization, Location]:
        """Recode the table, write it into the work folder, and audit it from its files."""
        settings, hierarchies, tidy = self.settings, target.hierarchies, self.original.table
        engine, before = within(self.original.loader.engine, name), self.unmet.before
        out, parts = engine.workspace / TABLE, parts_for(tidy.rows)
        kept = {column.copy: column.heading for column in self.table.columns if column.copy}
        with engine.stage("generalise the keys") as stage:
            rows, chosen = target.encode(stage, tidy.batches, list(kept)), None
            if settings.recoding == "global":
                recoded, chosen = recode_globally(stage, rows, before.classes, target, parts)
            else:
                recoded = recode_locally(stage, rows, tidy.rows, target, settings.seed)
        with engine.stage("describe changes") as stage:
            changes = describe_changes(stage, recoded, hierarchies, settings.k)
            kept_columns = describe_kept(stage, recoded, hierarchies, kept, before.people, parts)
        with engine.stage("write table") as stage:
            shuffled = shuffle(stage, recoded, parts)
            columns, files = written_columns(self.table, tidy, hierarchies), {"after": out}
            write_rows(stage, shuffled, hierarchies, columns, out)
            # The release has no ids, so a private copy with them counts the people.
            if target.person:
                columns[target.person] = pa.field(tidy.headings[target.person], pa.string())
                files["after, with ids"] = with_ids = engine.workspace / "with-ids"
                write_rows(stage, shuffled, hierarchies, columns, with_ids)

        loader = replace(self.original.loader, engine=engine)
        written = [
            _read_back(loader, label, open_written(file.read_table(), self.table, settings))
            for label, file in files.items()
        ]
        figures = [each.figures for each in written if each.figures]
        after, row_count = figures[-1], changes[0].cells
        if after.rows != row_count:
            raise RuntimeError(f"{row_count:,} rows were written, but {after.rows:,} read back")
        published = [replace(written[0], name="the new table"), *self.earlier]
        risk, _ = audit(within(engine, "after"), self.original, published)
        rules, caveats = risk.gate(settings, "--k", settings.k)
        rules = rules_met(figures, settings, rules)
        caveats += chosen.caveats() if chosen else ()
        found = replace(
            self.unmet,
            risk=risk.risk,
            risks=risk.risks,
            headline=risk.headline,
            audit=risk,
            caveats=[*self.unmet.caveats, *caveats, *after.caveats],
            rules=rules,
            obstacles=list(shortfalls(after, risk, rules, settings)),
            after=replace(after.with_risk(risk), audit=None),
            information_loss=sum(change.information_loss for change in changes) / len(changes),
            suppressed_cells=sum(change.suppressed_cells for change in changes),
            dropped_rows=tidy.rows - row_count,
            changes=changes,
            global_levels=chosen,
            kept_columns=kept_columns,
        )
        return found, out


def _read_back(loader: Loader, name: str, written: Table) -> Published:
    (tidy,) = loader.load(name, written)
    tidy = replace(tidy, caveats=_doubts(tidy.caveats))
    return measured(within(loader.engine, name), name, tidy, loader.settings)


def _doubts(caveats: Sequence[Caveat]) -> tuple[Caveat, ...]:
    return tuple(caveat for caveat in caveats if caveat.severity == "doubt")


def _column_caveats(table: Table) -> Iterator[Caveat]:
    """How the written table's columns differ from the input's, apart from the recoding."""
    if nameless := sum(column.is_nameless for column in table.columns):
        yield note(
            f"The written table leaves out {counted(nameless, 'column')} without a heading, since "
            "row numbers would give the input's order away. Give a column a heading to keep it."
        )
    for column in table.columns:
        if codes := table.options.missing_codes.get(column.role or ""):
            yield note(
                f"In {column.heading!r}, the codes {quoted(codes)} counted as no answer, as the "
                "file says. The written table has them as ordinary values, so name them with "
                "--missing if you audit it again."
            )
