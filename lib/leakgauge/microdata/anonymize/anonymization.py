"""Making a table that can be released: audit it, recode its keys, write it, and audit that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_type

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import parts_for
from leakgauge.levels import AuditFindings
from leakgauge.microdata.anonymize import caveats
from leakgauge.microdata.anonymize.changes import KeyChange, describe_changes
from leakgauge.microdata.anonymize.coding import AnonymityTarget, build_hierarchies, encode_keys
from leakgauge.microdata.anonymize.global_recoding import (
    ChosenLevels,
    check_combinations,
    recode_globally,
)
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles
from leakgauge.microdata.anonymize.kept_columns import KeptColumn, describe_kept
from leakgauge.microdata.anonymize.local.blocks import check_rows, recode_locally
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.anonymize.writing import shuffle, write_rows
from leakgauge.microdata.cells import TidyTable, tidy_tables
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.misreads import key_spelling_notes
from leakgauge.microdata.reidentify.audit import measure
from leakgauge.microdata.reidentify.findings import Reidentification
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import open_frame
from leakgauge.tables.schema import ReadOptions
from leakgauge.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class Anonymization(AuditFindings):
    """The risk is that of the written table. Figures are None if nothing could be recoded."""

    k: int
    l: int | None  # noqa: E741
    recoding: str
    rows: int
    rules: dict[str, bool]  # the parts of the target, and whether each is met
    obstacles: list[str]  # why any is not met
    before: Reidentification
    after: Reidentification | None = None
    information_loss: float | None = None
    suppressed_cells: int | None = None  # in the rows that stay
    dropped_rows: int | None = None
    changes: list[KeyChange] = field(default_factory=list)
    global_levels: ChosenLevels | None = None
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
    codes = column_names([key for key, file in files.by_key.items() if file.holds_codes])
    engine, (tidy,) = tidy_tables([table], workspace, codes=codes)
    with engine.stage("list the coarser labels of each key") as stage:
        hierarchies = build_hierarchies(stage, tidy, files, settings)
    if settings.recoding == "global":
        check_combinations(list(hierarchies.values()))
    else:
        check_rows(tidy.rows)
    before = _audit_input(engine, tidy, settings)
    with engine.stage("check target") as stage:
        obstacles = caveats.obstacles(stage, tidy, before.people, settings)
        spellings = list(key_spelling_notes(stage, tidy, before.keys, parts_for(tidy.rows)))
    findings = Anonymization(
        risk=None,
        trusted=before.trusted,
        warnings=[
            *before.doubts,
            *caveats.input_warnings(table, files, list(hierarchies.values())),
            *spellings,
            *tidy.saved.other_warnings,
        ],
        k=settings.k,
        l=settings.l,
        recoding=settings.recoding,
        rows=tidy.rows,
        rules=dict.fromkeys(obstacles, False),
        obstacles=list(obstacles.values()),
        before=before,
    )
    if obstacles:
        return findings

    secrets = dict.fromkeys(column_names(settings.sensitive), settings.l) if settings.l else {}
    person = column_name(settings.id) if settings.id and before.people < tidy.rows else None
    target = AnonymityTarget(hierarchies, settings.k, secrets, person)
    parts = parts_for(tidy.rows)
    kept = {column.copy: column.heading for column in table.columns if column.copy}
    with engine.stage("generalise the keys") as stage:
        rows, chosen = encode_keys(stage, tidy, target, list(kept)), None
        if settings.recoding == "global":
            recoded, chosen = recode_globally(stage, rows, before.classes, target, parts)
        else:
            recoded = recode_locally(stage, rows, tidy.rows, target, settings.seed)
    with engine.stage("describe changes") as stage:
        changes = describe_changes(stage, recoded, hierarchies, settings.k)
    any_key = changes[0]
    written_rows = any_key.exact_cells + any_key.generalised_cells + any_key.suppressed_cells
    if not written_rows:
        reason = (
            "A table of this size is recoded in blocks of similar rows, and no block has enough "
            "different secrets. Lower --l."
        )
        return replace(findings, rules={f"--l {settings.l}": False}, obstacles=[reason])

    with engine.stage("describe kept columns") as stage:
        kept_columns = describe_kept(stage, recoded, hierarchies, kept, before.people, parts)
    with engine.stage("write table") as stage:
        shuffled = shuffle(stage, recoded, parts)
        columns = _written_columns(table, tidy, target)
        write_rows(stage, shuffled, hierarchies, columns, out)
        if person:  # the release has no ids, so a private copy with them lets us count people
            columns[person] = pa.field(_heading_of(table, person), pa.string())
            write_rows(stage, shuffled, hierarchies, columns, workspace / "with-ids")
    read_back = partial(_audit_written, table, codes)
    after = read_back(out, settings.after(), workspace.part("after"))
    rules = _rules(after, settings)
    if person:
        with_ids = workspace.part("after, with ids")
        after = read_back(workspace / "with-ids", settings.after(with_id=True), with_ids)
        rules = {rule: is_met and rules[rule] for rule, is_met in _rules(after, settings).items()}
    if after.rows != written_rows:
        raise RuntimeError(f"{written_rows:,} rows were written, but {after.rows:,} were read back")
    if not all(rules.values()):
        out.delete()

    dropped = tidy.rows - written_rows
    warnings = [
        *before.doubts,
        *after.doubts,
        *findings.warnings,
        *caveats.output_warnings(kept_columns, dropped, chosen, settings),
        *after.warnings,
    ]
    return replace(
        findings,
        warnings=list(dict.fromkeys(warnings)),
        risk=after.risk,
        trusted=before.trusted and after.trusted,
        rules=rules,
        obstacles=[] if all(rules.values()) else list(caveats.shortfalls(after, settings)),
        after=after,
        information_loss=sum(change.information_loss for change in changes) / len(changes),
        suppressed_cells=sum(change.suppressed_cells for change in changes),
        dropped_rows=dropped,
        changes=changes,
        global_levels=chosen,
        kept_columns=kept_columns,
    )


def _audit_input(engine: Engine, cells: TidyTable, settings: AnonymizeSettings) -> Reidentification:
    engine = replace(engine, workspace=engine.workspace.part("before"))
    names = [column.name for column in settings.before().schemas[0].columns]
    with engine.stage("select columns") as stage:
        audited = replace(
            cells, batches=stage.map(lambda batch: batch.select(names), cells.batches)
        )
    return measure(engine, [audited], settings.before(), ranks_keys=False)


def _audit_written(
    source: Table,
    codes: list[str],
    location: Location,
    settings: ReidentifySettings,
    workspace: Workspace,
) -> Reidentification:
    """Audit the written table as `reidentify` would, from nothing but its files."""
    schema = settings.schemas[0]
    columns = {column.label: _heading_of(source, column.name) for column in schema.columns}
    given = source.options
    options = ReadOptions(
        columns, decimal=given.decimal, missing=given.missing, missing_codes=given.missing_codes
    )
    table = open_frame(location.read_table(), schema, options)
    # The kept columns have their own warnings.
    table = replace(table, caveats=[each for each in table.caveats if each.severity == "doubt"])
    return measure(*tidy_tables([table], workspace, codes=codes), settings, ranks_keys=False)


def _heading_of(table: Table, name: str) -> str:
    return next(column.heading for column in table.columns if column.role == name)


def _written_columns(
    table: Table, cells: TidyTable, target: AnonymityTarget
) -> dict[str, pa.Field]:
    """The heading and type of each column to write, in the input's order.

    Keys become text, and the other columns keep their types.
    """
    types, columns = cells.saved.frame.schema, {}
    for column in table.columns:
        if column.copy:
            columns[column.copy] = pa.field(
                column.heading, to_arrow_type(types[column.copy].dataType)
            )
        elif column.role and column.role in target.hierarchies:
            columns[column.role] = pa.field(column.heading, pa.string())
    return columns


def _rules(after: Reidentification, settings: AnonymizeSettings) -> dict[str, bool]:
    rules = after.meets("--k", settings.k)
    if settings.l:
        least = min(diversity.distinct_l for diversity in after.sensitive.values())
        rules[f"--l {settings.l}"] = least >= settings.l
    return rules
