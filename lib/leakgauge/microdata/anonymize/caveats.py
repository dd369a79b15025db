"""Why a target cannot be met, and what a recoded table's holder should know before releasing it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import count_by, parts_for
from leakgauge.microdata.anonymize.global_recoding import Chosen
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles
from leakgauge.microdata.anonymize.kept import KeptColumn
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import TidyTable, is_known
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.settings import column_name, distinct, names_of
from leakgauge.tables.schema import quoted
from leakgauge.tables.table import Table


def obstacles(
    engine: Engine, cells: TidyTable, people: int, settings: AnonymizeSettings
) -> dict[str, str]:
    """By the rule that it breaks, each reason why even the whole table would be no class."""

    def values_of(heading: str) -> int:
        def count(own: pa.Table) -> int:
            return int(is_known(own[name]).sum())

        name = column_name(heading)
        return sum(
            engine.ask(count, count_by(engine, cells.batches, [name], parts_for(cells.rows)))
        )

    found = {}
    if settings.id and people < cells.rows:
        people = values_of(settings.id)
    if people < settings.k:
        found[f"--k {settings.k}"] = (
            f"A class needs {settings.k:,} people, and the whole table has only {people:,}."
        )
    for heading in distinct(settings.sensitive):
        if settings.l and (values := values_of(heading)) < settings.l:
            found[f"--l {settings.l}"] = (
                f"A class needs {settings.l} different values of {heading!r}, and the whole table "
                f"has only {values}. Lower --l, or move it from --sensitive to --drop."
            )
    return found


def shortfalls(after: Reidentification, settings: AnonymizeSettings) -> Iterator[str]:
    """Why a table that was written and read back misses its target."""
    if after.household and after.household.fewest_alike < settings.k:
        yield (
            f"{settings.household!r} ties the members of each household together, and some "
            f"households then have fewer than {settings.k} like them; {after.household.unique:,} "
            "are unique. Add that column to --drop."
        )
    else:
        yield "Read back, the written table has a class that is too small or not diverse enough."


def of_input(
    table: Table, files: HierarchyFiles, hierarchies: Sequence[Hierarchy]
) -> Iterator[str]:
    if nameless := sum(column.is_nameless for column in table.columns):
        yield (
            f"Columns without a heading of their own were left out ({nameless:,}), since row "
            "numbers would give the input's order away. Give one a heading to keep it."
        )
    for own in (own for own in hierarchies if own.merged):
        yield (
            f"In {own.heading!r}, {own.merged:,} spellings were taken for the same number as "
            "another, as 3.0 is for 3, and written as the commonest. If they are different codes, "
            "give the key a hierarchy with a line for each."
        )
    without = [own.heading for own in hierarchies if own.method != "hierarchy"]
    if files.unused and without:
        yield (
            f"--hierarchies has no file for {quoted(without)}, and no key is named like "
            f"{quoted(files.unused, most=5)}. If one of those is for such a key, rename it."
        )


def of_output(
    kept: Sequence[KeptColumn], dropped: int, chosen: Chosen | None, settings: AnonymizeSettings
) -> Iterator[str]:
    for own in (own for own in kept if own.is_nearly_unique):
        advice = "If an outsider could know it, or if it numbers the rows, add it to --drop."
        if column_name(own.column) in names_of(settings.sensitive):
            advice = "If an outsider could know it, round it first."
        yield (
            f"The kept column {own.column!r} is nearly unique, with {own.values:,} values, so "
            f"whoever knows a person's value can find their row. {advice}"
        )
    if dropped and not chosen:
        yield (
            f"{dropped:,} rows were dropped, because their block of the table has too few "
            "different people or secrets. A lower --l would keep more."
        )
    if chosen and not chosen.is_optimal:
        yield (
            f"The search for levels stopped after {chosen.counted:,} of {chosen.combinations:,} "
            "combinations. The table meets its target, but other levels might lose less, though "
            f"no less than {chosen.least_loss:.4f}."
        )
