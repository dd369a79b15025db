"""Sweeney's attack: matching a list of known people to the table by the keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Answered, Engine
from leakgauge.engines.tables import Tables, by_keys, inner_join, join, summed, with_size
from leakgauge.microdata.cells import TidyTable, shown_cells, shown_heading
from leakgauge.microdata.settings import ReidentifySettings, column_name, distinct, names_of
from leakgauge.runs.storage import Location

OUR_COLUMNS = ("match", "table_rows", "auxiliary_rows")


@dataclass(frozen=True)
class Linkage:
    """Counts of the auxiliary's people. A match is unique if both sides have one such row."""

    people: int
    unique_matches: int
    ambiguous_matches: int
    unmatched: int
    secrets_disclosed: dict[str, int]  # matched people whose rows all show one secret
    journalist_risk: float | None  # the highest chance, and the mean, that a row is matched rightly
    marketer_risk: float


def link(
    engine: Engine,
    table: TidyTable,
    classes: Sequence[Tables],
    auxiliary: TidyTable,
    settings: ReidentifySettings,
    parts: int,
) -> tuple[Linkage, Tables]:
    """Also gives the classes that match.

    `classes` has the table's classes with their people, and then with any one value of each secret.
    """
    keys, secrets = names_of(settings.keys), distinct(settings.sensitive)

    def send(people: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([with_size(people.select(keys))], keys, "size"), keys, parts)

    def match(sizes: pa.Table, known: list[pa.Table], *only: pa.Table) -> Answered[pa.Table]:
        matched = summed([sizes.slice(0, 0), *known], keys, "size")
        matched = matched.rename_columns([*keys, "auxiliary_rows"])
        matched = inner_join(matched, sizes.rename_columns([*keys, "table_rows"]), keys)
        for at, own in enumerate(only):
            matched = inner_join(matched, own.rename_columns([*keys, f"secret{at}"]), keys)
        people, rows = matched["auxiliary_rows"].to_numpy(), matched["table_rows"].to_numpy()
        chances = 1 / np.maximum(people, rows)
        disclosed = (
            people[np.asarray(matched[f"secret{at}"].is_valid())] for at in range(len(only))
        )
        counts = [int(np.sum(own)) for own in (chances == 1, people, *disclosed)]
        return Answered(matched, (float(chances.max(initial=0)), float(rows @ chances), *counts))

    known = engine.send(send, auxiliary.batches)
    matched = engine.map(match, classes[0], known, *classes[1:])
    highest, *sums = zip(*matched.answers, strict=True)
    expected, unique, found, *disclosed = map(sum, sums)
    linkage = Linkage(
        auxiliary.rows,
        unique,
        found - unique,
        auxiliary.rows - found,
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
    secrets = [f"disclosed_{heading}" for heading in distinct(settings.sensitive)]
    given = distinct([settings.auxiliary_id, *settings.keys])
    ours = [*OUR_COLUMNS, *map(str.casefold, secrets)]
    schema = pa.schema(
        [
            *((shown_heading(heading, ours), pa.string()) for heading in given),
            *zip(OUR_COLUMNS, [pa.string(), pa.int64(), pa.int64()], strict=True),
            *((name, pa.string()) for name in secrets),
        ]
    )

    def rows(people: pa.Table) -> Iterator[pa.Table]:
        sizes = people["table_rows"], people["auxiliary_rows"]
        columns = [
            *(shown_cells(people[column_name(heading)]) for heading in given),
            np.where(np.maximum(*sizes) == 1, "unique", "ambiguous"),
            *sizes,
            *(people[f"secret{at}"] for at in range(len(secrets))),
        ]
        yield pa.table(columns, schema=schema)

    linked = join(engine, auxiliary.batches, matched, names_of(settings.keys), parts)
    engine.save(rows, linked, schema=schema, location=location)
