"""The job `anonymize`: audit a table, recode its keys, write it, and audit what was written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql.pandas.types import to_arrow_type

from leakgauge.caveats import Caveat, note
from leakgauge.engines.engine import BATCH_ROWS, Engine, Pieces
from leakgauge.engines.tables import Tables, parts_for, scatter
from leakgauge.microdata.anonymize.findings import Anonymization, describe_changes, describe_kept
from leakgauge.microdata.anonymize.global_recoding import check_combinations, recode_globally
from leakgauge.microdata.anonymize.hierarchies import (
    Hierarchy,
    build_hierarchies,
    read_hierarchies,
)
from leakgauge.microdata.anonymize.local_recoding import (
    check_rows,
    dropped_block_caveats,
    recode_locally,
)
from leakgauge.microdata.anonymize.page import page
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.anonymize.target import (
    AnonymityTarget,
    find_obstacles,
    rules_met,
    shortfall,
)
from leakgauge.microdata.cells import TidyTable, output_cells, tidy_tables, with_cells
from leakgauge.microdata.headings import column_names, is_among
from leakgauge.microdata.misreads import spelling_caveats
from leakgauge.microdata.reidentify.audit import Reidentification, measure
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted, quoted
from leakgauge.tables.reader import open_frame
from leakgauge.tables.schema import ReadOptions
from leakgauge.tables.spreadsheets import write_csv
from leakgauge.tables.table import Table

MAX_CSV_ROWS = 20_000_000  # which the driver copies, a few at a time

_NO_CSV = note(f"No CSV file was written, as the table has over {MAX_CSV_ROWS:,} rows.")
_NO_DIVERSE_BLOCK = (
    "A table of this size is recoded in blocks of similar rows, and no block has enough different "
    "people or secrets. Lower --k or --l, or give --recoding global."
)


def run(settings: AnonymizeSettings, run: Run) -> Outcome:
    table, workspace = run.open_tables()["table"], run.workspace
    out = (run.per_person or workspace.root) / "table"
    found, written = anonymize(table, settings, out, workspace), []
    if found.is_met and run.per_person:
        written.append("table/")
        if found.rows <= MAX_CSV_ROWS:
            workspace.stage("write CSV", lambda: write_csv(out, run.result / "table.csv"))
            written.append("table.csv")
        else:
            found = replace(found, caveats=[*found.caveats, _NO_CSV])
    return Outcome(found, page(found, settings, written), rules=found.rules)


def anonymize(
    table: Table, settings: AnonymizeSettings, out: Location, workspace: Workspace
) -> Anonymization:
    """Write the recoded table as `out`, unless the target cannot be met."""
    folder = settings.paths().get("hierarchies")
    files, about_files = read_hierarchies(workspace.spark, folder, settings.keys, table.options)
    codes = column_names([key for key, file in files.items() if file.holds_codes])
    engine, (tidy,) = tidy_tables([table], workspace, codes=codes)
    parts = parts_for(tidy.rows)
    with engine.stage("list the coarser labels of each key") as stage:
        hierarchies, about_keys = build_hierarchies(stage, tidy, files, settings)
    if settings.recoding == "global":
        check_combinations(hierarchies.values())
    else:
        check_rows(tidy.rows)
    engine_before = replace(engine, workspace=workspace.part("before"))
    before = measure(engine_before, tidy, settings, parts)[0]
    target = AnonymityTarget.of(hierarchies, settings, ids_repeat=before.people < tidy.rows)
    with engine.stage("check target") as stage:
        obstacles = find_obstacles(stage, tidy, target, settings)
        about_keys += [*about_files, *spelling_caveats(stage, tidy, keys=before.keys)]
    # The input's warnings about who is exposed no longer hold of the written table. Its doubts do.
    caveats = [*_doubts(before.caveats), *_column_caveats(table), *about_keys, *tidy.caveats]
    unmet = Anonymization(
        risk=None,
        caveats=caveats,
        k=settings.k,
        l=settings.l,
        recoding=settings.recoding,
        rows=tidy.rows,
        rules=dict.fromkeys(obstacles, False),
        obstacles=list(obstacles.values()),
        before=before,
    )
    if obstacles:
        return unmet

    kept = {column.copy: column.heading for column in table.columns if column.copy}
    with engine.stage("generalise the keys") as stage:
        rows, chosen = target.encode(stage, tidy.batches, list(kept)), None
        if settings.recoding == "global":
            recoded, chosen = recode_globally(stage, rows, before.classes, target, parts)
        else:
            recoded = recode_locally(stage, rows, tidy.rows, target, settings.seed)
    with engine.stage("describe changes") as stage:
        changes = describe_changes(stage, recoded, hierarchies, settings.k)
    row_count = changes[0].cells
    if not row_count:
        rule = f"--l {settings.l}" if settings.l else f"--k {settings.k}"
        return replace(unmet, rules={rule: False}, obstacles=[_NO_DIVERSE_BLOCK])
    with engine.stage("describe kept columns") as stage:
        kept_columns = describe_kept(stage, recoded, hierarchies, kept, before.people, parts)

    with engine.stage("write table") as stage:
        shuffled, columns = shuffle(stage, recoded, parts), _written_columns(table, tidy, target)
        _write(stage, shuffled, hierarchies, columns, out)
        if target.person:  # the release has no ids, so a private copy with them counts the people
            columns[target.person] = pa.field(_heading_of(table, target.person), pa.string())
            _write(stage, shuffled, hierarchies, columns, workspace / "with-ids")
    audits = [
        _audit_written(table, codes, out, settings.of_written_table(), workspace.part("after"))
    ]
    if target.person:
        with_ids, part = settings.of_written_table(with_id=True), workspace.part("after, with ids")
        audits.append(_audit_written(table, codes, workspace / "with-ids", with_ids, part))
    after, rules = audits[-1], rules_met(audits, settings)
    if after.rows != row_count:
        raise RuntimeError(f"{row_count:,} rows were written, but {after.rows:,} were read back")
    if not all(rules.values()):
        out.delete()

    for column in kept_columns:
        caveats += column.caveats(is_sensitive=is_among(column.column, settings.sensitive))
    caveats += chosen.caveats() if chosen else dropped_block_caveats(tidy.rows - row_count)
    return replace(
        unmet,
        risk=after.risk,
        caveats=[*caveats, *after.caveats],
        rules=rules,
        obstacles=[] if all(rules.values()) else [shortfall(after, settings)],
        after=after,
        information_loss=sum(change.information_loss for change in changes) / len(changes),
        suppressed_cells=sum(change.suppressed_cells for change in changes),
        dropped_rows=tidy.rows - row_count,
        changes=changes,
        global_levels=chosen,
        kept_columns=kept_columns,
    )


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
                "file declares. The written table has them as ordinary values, so name them with "
                "--missing if you audit it again."
            )


def _heading_of(table: Table, name: str) -> str:
    return next(column.heading for column in table.columns if column.role == name)


def _written_columns(table: Table, tidy: TidyTable, target: AnonymityTarget) -> dict[str, pa.Field]:
    """The heading and type of each column to write, in the input's order.

    Keys become text, and the other columns keep their types.
    """
    types, columns = tidy.saved.frame.schema, {}
    for column in table.columns:
        if column.copy:
            kind = to_arrow_type(types[column.copy].dataType)
            columns[column.copy] = pa.field(column.heading, kind)
        elif column.role and column.role in target.hierarchies:
            columns[column.role] = pa.field(column.heading, pa.string())
    return columns


def shuffle(engine: Engine, rows: Tables, parts: int) -> Pieces[list[pa.Table]]:
    """Repeat each row as often as its `size` says, and send each copy to a random part."""

    def send(distinct_rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        ends, cells = distinct_rows["size"].to_numpy().cumsum(), distinct_rows.drop_columns("size")
        for start in range(0, ends[-1] if len(ends) else 0, BATCH_ROWS):
            places = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
            batch = cells.take(np.searchsorted(ends, places, side="right"))
            yield from scatter((_unseeded(len(batch)) % np.uint64(parts)).astype(np.intp), batch)

    return engine.send(send, rows)


def written_rows(
    hierarchies: Mapping[str, Hierarchy], columns: Mapping[str, pa.Field], mail: list[pa.Table]
) -> pa.Table:
    """One part's rows in a random order, each column under the heading and type in `columns`."""
    table, schema = pa.concat_tables(mail).select(list(columns)), pa.schema(columns.values())
    table = table.take(np.argsort(_unseeded(len(table))))
    labels = {name: output_cells(key.labels.take(table[name])) for name, key in hierarchies.items()}
    return with_cells(table, labels).rename_columns(schema.names).cast(schema)


def _write(
    engine: Engine,
    shuffled: Pieces[list[pa.Table]],
    hierarchies: Mapping[str, Hierarchy],
    columns: Mapping[str, pa.Field],
    location: Location,
) -> None:
    rows, schema = partial(written_rows, hierarchies, columns), pa.schema(columns.values())
    engine.save(lambda mail: [rows(mail)], shuffled, schema=schema, location=location)


def _unseeded(count: int) -> NDArray[np.uint64]:
    """Random numbers from the operating system.

    The seed is in the summary, so anyone could undo a shuffle that came from it.
    """
    return np.frombuffer(os.urandom(8 * count), np.uint64)


def _audit_written(
    source: Table, codes: list[str], location: Location, settings: KeySettings, workspace: Workspace
) -> Reidentification:
    """Audit the written table as `reidentify` would, from nothing but its files."""
    schema = settings.table_schema
    columns = {column.label: _heading_of(source, column.name) for column in schema.columns}
    given = source.options
    options = ReadOptions(
        columns, decimal=given.decimal, missing=given.missing, missing_codes=given.missing_codes
    )
    table = open_frame(location.read_table(), schema, options)
    engine, (tidy,) = tidy_tables([table], workspace, codes=codes)
    # The reader warns of the columns that it leaves out, but the kept ones have their own warnings.
    tidy = replace(tidy, caveats=_doubts(tidy.caveats))
    return measure(engine, tidy, settings, parts_for(tidy.rows))[0]
