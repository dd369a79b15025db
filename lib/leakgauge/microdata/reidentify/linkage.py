"""Latanya Sweeney's linkage attack: matching a list of known people to the table by the keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.engines.tables import Tables, by_keys, inner_join, join, summed, with_size
from leakgauge.microdata.cells import TidyTable, output_cells, output_heading
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.runs.storage import Location

OUR_COLUMNS = ("match", "table_rows", "auxiliary_rows")


@dataclass(frozen=True)
class Linkage:
    """What became of the auxiliary table's people.

    A match is unique if each table has just one row with those keys.
    """

    people: int
    unique_matches: int
    ambiguous_matches: int
    unmatched: int
    secrets_disclosed: dict[str, int]  # matched people whose rows all show one secret
    journalist_risk: float | None  # the highest chance that a row is matched to the right person
    marketer_risk: float  # the mean of that chance over the table's rows


def link(
    engine: Engine,
    table: TidyTable,
    classes: Sequence[Tables],
    auxiliary: TidyTable,
    settings: ReidentifySettings,
    parts: int,
) -> tuple[Linkage, Tables]:
    """Match the auxiliary table to the classes. Returns the figures, and the classes that match.

    The first of `classes` has each class's size. One more follows for each sensitive column, with
    the class's secret if it has only one.
    """
    keys = column_names(settings.keys)
    secrets = distinct_headings(settings.sensitive)

    def send(people: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([with_size(people.select(keys))], keys, "size"), keys, parts)

    def match(
        sizes: pa.Table, known: list[pa.Table], *only_secrets: pa.Table
    ) -> PieceAndAnswer[pa.Table]:
        matched = summed([sizes.slice(0, 0), *known], keys, "size")
        matched = matched.rename_columns([*keys, "auxiliary_rows"])
        matched = inner_join(matched, sizes.rename_columns([*keys, "table_rows"]), keys)
        for index, only_secret in enumerate(only_secrets):
            matched = inner_join(
                matched, only_secret.rename_columns([*keys, f"secret{index}"]), keys
            )
        people = matched["auxiliary_rows"].to_numpy()
        rows = matched["table_rows"].to_numpy()
        chances = 1 / np.maximum(people, rows)
        disclosed = (
            people[np.asarray(matched[f"secret{index}"].is_valid())]
            for index in range(len(only_secrets))
        )
        counts = [int(np.sum(addends)) for addends in (chances == 1, people, *disclosed)]
        return PieceAndAnswer(
            matched, (float(chances.max(initial=0)), float(rows @ chances), *counts)
        )

    known = engine.send(send, auxiliary.batches)
    matched = engine.map(match, classes[0], known, *classes[1:])
    highest, *sums = zip(*matched.answers, strict=True)
    expected, unique, matched_people, *disclosed = map(sum, sums)
    linkage = Linkage(
        auxiliary.rows,
        unique,
        matched_people - unique,
        auxiliary.rows - matched_people,
        dict(zip(secrets, disclosed, strict=True)),
        max(highest) or None,
        expected / table.rows,
    )
    return linkage, matched


def save_links(
    engine: Engine,
    auxiliary: TidyTable,
    matched: Tables,
    settings: ReidentifySettings,
    parts: int,
    location: Location,
) -> None:
    """Write a row for each person of the auxiliary table who matches, with any disclosed secret."""
    secrets = [f"disclosed_{heading}" for heading in distinct_headings(settings.sensitive)]
    headings = distinct_headings([settings.auxiliary_id, *settings.keys])
    our_columns = [*OUR_COLUMNS, *map(str.casefold, secrets)]
    schema = pa.schema(
        [
            *((output_heading(heading, our_columns), pa.string()) for heading in headings),
            *zip(OUR_COLUMNS, [pa.string(), pa.int64(), pa.int64()], strict=True),
            *((name, pa.string()) for name in secrets),
        ]
    )

    def rows(people: pa.Table) -> Iterator[pa.Table]:
        sizes = people["table_rows"], people["auxiliary_rows"]
        columns = [
            *(output_cells(people[column_name(heading)]) for heading in headings),
            np.where(np.maximum(*sizes) == 1, "unique", "ambiguous"),
            *sizes,
            *(people[f"secret{index}"] for index in range(len(secrets))),
        ]
        yield pa.table(columns, schema=schema)

    linked = join(engine, auxiliary.batches, matched, column_names(settings.keys), parts)
    engine.save(rows, linked, schema=schema, location=location)
