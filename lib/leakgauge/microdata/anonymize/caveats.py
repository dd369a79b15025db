"""Why a target cannot be met, and what to know about a recoded table before releasing it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import count_by, parts_for
from leakgauge.microdata.anonymize.global_recoding import ChosenLevels
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles
from leakgauge.microdata.anonymize.kept_columns import KeptColumn
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import TidyTable, is_known
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.reidentify.findings import Reidentification, households_stand_out
from leakgauge.sentences import as_note, counted
from leakgauge.tables.schema import quoted
from leakgauge.tables.table import Table


def obstacles(
    engine: Engine, cells: TidyTable, people: int, settings: AnonymizeSettings
) -> dict[str, str]:
    """The reasons why even one class of the whole table would miss the target, by rule."""

    def values_of(heading: str) -> int:
        def count(counted_values: pa.Table) -> int:
            return int(is_known(counted_values[name]).sum())

        name = column_name(heading)
        return sum(
            engine.ask(count, count_by(engine, cells.batches, [name], parts_for(cells.rows)))
        )

    reasons = {}
    if settings.id and people < cells.rows:
        people = values_of(settings.id)
    if people < settings.k:
        reasons[f"--k {settings.k}"] = (
            f"At least {settings.k:,} people must share their keys, but the whole table has only "
            f"{people:,}."
        )
    for heading in distinct_headings(settings.sensitive):
        if settings.l and (values := values_of(heading)) < settings.l:
            reasons[f"--l {settings.l}"] = (
                f"People who share their keys must have {counted(settings.l, 'different value')} "
                f"of {heading!r} among them, but the whole table has only {values}. Lower --l, or "
                "move the column from --sensitive to --drop."
            )
    return reasons


def shortfalls(after: Reidentification, settings: AnonymizeSettings) -> Iterator[str]:
    """Why a table that was written and read back misses its target."""
    if after.household and households_stand_out(after, settings.k):
        yield (
            f"{settings.household!r} ties the members of each household together. Taken whole, "
            "some households then share their keys with too few others, and "
            f"{counted(after.household.unique, 'household')} with none. Add that column to --drop."
        )
    else:
        yield (
            "When the written table was checked, some keys were shared by too few people, or by "
            "people with too few different secrets."
        )


def input_warnings(
    table: Table, files: HierarchyFiles, hierarchies: Sequence[Hierarchy]
) -> Iterator[str]:
    if nameless := sum(column.is_nameless for column in table.columns):
        yield as_note(
            f"The written table leaves out {counted(nameless, 'column')} without a heading, since "
            "row numbers would give the input's order away. Give a column a heading to keep it."
        )
    for column in table.columns:
        if codes := table.options.missing_codes.get(column.role or ""):
            yield as_note(
                f"In {column.heading!r}, the codes {quoted(codes)} counted as no answer, as the "
                "file declares. The written table has them as ordinary values, so name them with "
                "--missing if you audit it again."
            )
    with_merged_numbers = [hierarchy for hierarchy in hierarchies if hierarchy.merged]
    for hierarchy in with_merged_numbers:
        yield as_note(
            f"In {hierarchy.heading!r}, equal numbers such as 3.0 and 3 were written in their "
            f"commonest form, which merged {counted(hierarchy.merged, 'spelling')}. If they are "
            "different codes, give the key a hierarchy with a line for each."
        )
    without_file = [
        hierarchy.heading for hierarchy in hierarchies if hierarchy.method != "hierarchy"
    ]
    if files.unused and without_file:
        yield as_note(
            f"--hierarchies has no file for {quoted(without_file)}, and did not use "
            f"{quoted(files.unused, most=5)}. If such a file is meant for one of those keys, name "
            "it after the key."
        )


def output_warnings(
    kept: Sequence[KeptColumn],
    dropped: int,
    chosen: ChosenLevels | None,
    settings: AnonymizeSettings,
) -> Iterator[str]:
    nearly_unique = [column for column in kept if column.is_nearly_unique]
    for column in nearly_unique:
        advice = "If an outsider could know it, or if it numbers the rows, add it to --drop."
        if column_name(column.column) in column_names(settings.sensitive):
            advice = "If an outsider could know it, round it first."
        yield (
            f"The kept column {column.column!r} is nearly unique, with "
            f"{counted(column.values, 'value')}. Whoever knows a person's value can find their "
            f"row, and the risk leaves that out. {advice}"
        )
    if dropped and not chosen:
        yield as_note(
            f"The written table lacks {counted(dropped, 'row')}. A large table is recoded in "
            "blocks of similar rows, and a block with too few different people or secrets is "
            "dropped. A lower --l would keep more."
        )
    if chosen and not chosen.is_optimal:
        yield as_note(
            f"The search for how far to generalise each key stopped after {chosen.counted:,} of "
            f"{chosen.combinations:,} combinations. The table meets its target, but another might "
            f"lose less information, though no less than {chosen.least_loss:.2%}."
        )
