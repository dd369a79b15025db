"""Making a table that can be released: audit it, recode its keys, write it, and audit that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_type

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import parts_for
from leakgauge.levels import Judged
from leakgauge.microdata.anonymize import caveats
from leakgauge.microdata.anonymize.changes import KeyChange, describe_changes
from leakgauge.microdata.anonymize.coding import Target, build_hierarchies, number_keys
from leakgauge.microdata.anonymize.global_recoding import (
    Chosen,
    check_combinations,
    recode_globally,
)
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles
from leakgauge.microdata.anonymize.kept import KeptColumn, describe_kept
from leakgauge.microdata.anonymize.local.blocks import check_rows, recode_locally
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.anonymize.writing import shuffle, write_rows
from leakgauge.microdata.cells import TidyTable, tidy_tables
from leakgauge.microdata.reidentify.audit import Reidentification, measure
from leakgauge.microdata.settings import ReidentifySettings, column_name, names_of
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import open_frame
from leakgauge.tables.schema import ReadOptions
from leakgauge.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class Anonymization(Judged):
    """The risk is that of the written table. Figures are None if nothing could be recoded."""

    k: int
    l: int | None  # noqa: E741
    recoding: str
    rows: int
    rules: dict[str, bool]  # the parts of the target, and whether each is met
    obstacles: list[str]  # why they are not
    before: Reidentification
    after: Reidentification | None = None
    information_loss: float | None = None
    suppressed_cells: int | None = None  # in the rows that stay
    dropped_rows: int | None = None
    changes: list[KeyChange] = field(default_factory=list)
    global_levels: Chosen | None = None
    kept_columns: list[KeptColumn] = field(default_factory=list)

    @property
    def is_met(self) -> bool:
        return all(self.rules.values())


def anonymize(
    table: Table,
    files: HierarchyFiles,
    settings: AnonymizeSettings,
    out: Location,
    workspace: Workspace,
) -> Anonymization:
    """Write the recoded table as `out`, unless the target cannot be met."""
    codes = names_of([key for key, file in files.by_key.items() if file.holds_codes])
    engine, (cells,) = tidy_tables([table], workspace, codes=codes)
    with engine.stage("build hierarchies") as stage:
        hierarchies = build_hierarchies(stage, cells, files, settings)
    if settings.recoding == "global":
        check_combinations(list(hierarchies.values()))
    else:
        check_rows(cells.rows)
    before = _audit_input(engine, cells, settings)
    with engine.stage("check target") as stage:
        obstacles = caveats.obstacles(stage, cells, before.people, settings)
    found = Anonymization(
        risk=None,
        trusted=before.trusted,
        warnings=[
            *before.doubts,
            *caveats.of_input(table, files, list(hierarchies.values())),
            *cells.saved.notes,
        ],
        k=settings.k,
        l=settings.l,
        recoding=settings.recoding,
        rows=cells.rows,
        rules=dict.fromkeys(obstacles, False),
        obstacles=list(obstacles.values()),
        before=before,
    )
    if obstacles:
        return found

    secrets = dict.fromkeys(names_of(settings.sensitive), settings.l) if settings.l else {}
    person = column_name(settings.id) if settings.id and before.people < cells.rows else None
    target, parts = Target(hierarchies, settings.k, secrets, person), parts_for(cells.rows)
    kept = {own.copy: own.heading for own in table.columns if own.copy}
    with engine.stage("recode") as stage:
        rows, chosen = number_keys(stage, cells, target, list(kept)), None
        if settings.recoding == "global":
            recoded, chosen = recode_globally(stage, rows, before.classes, target, parts)
        else:
            recoded = recode_locally(stage, rows, cells.rows, target, settings.seed)
    with engine.stage("describe changes") as stage:
        changes = describe_changes(stage, recoded, hierarchies, settings.k)
    first = changes[0]
    written = first.exact_cells + first.generalised_cells + first.suppressed_cells
    if not written:
        reason = "The table is recoded in blocks, and none has enough different secrets."
        return replace(found, rules={f"--l {settings.l}": False}, obstacles=[reason])

    with engine.stage("describe kept columns") as stage:
        others = describe_kept(stage, recoded, hierarchies, kept, before.people, parts)
    with engine.stage("write table") as stage:
        shuffled, columns = shuffle(stage, recoded, parts), _written_columns(table, cells, target)
        write_rows(stage, shuffled, hierarchies, columns, out)
        if person:  # the written file cannot show whose rows they are
            columns[person] = pa.field(_heading_of(table, person), pa.string())
            write_rows(stage, shuffled, hierarchies, columns, workspace / "with-ids")
    read_back = partial(_audit_written, table, codes)
    after = read_back(out, settings.after(), workspace.part("after"))
    rules = _rules(after, settings)
    if person:
        own = workspace.part("after, with ids")
        after = read_back(workspace / "with-ids", settings.after(with_id=True), own)
        rules = {rule: is_met and rules[rule] for rule, is_met in _rules(after, settings).items()}
    if after.rows != written:
        raise RuntimeError(f"{written:,} rows were written, but {after.rows:,} were read back")
    if not all(rules.values()):
        out.delete()

    dropped = cells.rows - written
    warnings = [
        *found.warnings,
        *caveats.of_output(others, dropped, chosen, settings),
        *after.warnings,
    ]
    return replace(
        found,
        warnings=list(dict.fromkeys(warnings)),
        risk=after.risk,
        trusted=before.trusted and after.trusted,
        rules=rules,
        obstacles=[] if all(rules.values()) else list(caveats.shortfalls(after, settings)),
        after=after,
        information_loss=sum(own.information_loss for own in changes) / len(changes),
        suppressed_cells=sum(own.suppressed_cells for own in changes),
        dropped_rows=dropped,
        changes=changes,
        global_levels=chosen,
        kept_columns=others,
    )


def _audit_input(engine: Engine, cells: TidyTable, settings: AnonymizeSettings) -> Reidentification:
    engine = replace(engine, workspace=engine.workspace.part("before"))
    names = [column.name for column in settings.before().schemas[0].columns]
    with engine.stage("select columns") as stage:
        audited = replace(cells, batches=stage.map(lambda own: own.select(names), cells.batches))
    return measure(engine, [audited], settings.before(), ranks_keys=False)


def _audit_written(
    source: Table,
    codes: list[str],
    location: Location,
    settings: ReidentifySettings,
    workspace: Workspace,
) -> Reidentification:
    """As `reidentify` would, from nothing but the files."""
    schema = settings.schemas[0]
    columns = {own.label: _heading_of(source, own.name) for own in schema.columns}
    options = ReadOptions(columns, decimal=source.options.decimal, missing=source.options.missing)
    table = open_frame(location.read_table(), schema, options)
    table = replace(table, notes=())  # the kept columns have their own warnings
    return measure(*tidy_tables([table], workspace, codes=codes), settings, ranks_keys=False)


def _heading_of(table: Table, name: str) -> str:
    return next(column.heading for column in table.columns if column.role == name)


def _written_columns(table: Table, cells: TidyTable, target: Target) -> dict[str, pa.Field]:
    """In the input's order. Keys become text, and the others keep their types."""
    types, columns = cells.saved.frame.schema, {}
    for own in table.columns:
        if own.copy:
            columns[own.copy] = pa.field(own.heading, to_arrow_type(types[own.copy].dataType))
        elif own.role and own.role in target.hierarchies:
            columns[own.role] = pa.field(own.heading, pa.string())
    return columns


def _rules(after: Reidentification, settings: AnonymizeSettings) -> dict[str, bool]:
    rules = after.meets("--k", settings.k)
    if settings.l:
        least = min(own.distinct_l for own in after.sensitive.values())
        rules[f"--l {settings.l}"] = least >= settings.l
    return rules
