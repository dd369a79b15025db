"""Whom the attacker looks for, and what it knows of them. Both come from the original graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Ids, Integers, Reals
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.graph.chunks import Entries, UserRows, find_sorted, lowest_rows
from leakgauge.graph.finding.rows import ChunkRows, Field, pieces_of, searched_columns
from leakgauge.graph.network import Graph
from leakgauge.tables.features import Cells, ColumnFeatures


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of the users who have links in certain tables."""

    population: int
    ids: Ids
    lengths: Counts  # how many such links each has


@dataclass(frozen=True, eq=False)
class Clues(UserRows):
    """Known cells, sorted by their target and rank. A target is a number, and not a row's id."""

    targets: NDArray[np.intp]
    ranks: NDArray[np.intp]  # an attacker who knows N links of a table has the ranks below N
    fields: NDArray[np.intp]
    subjects: Ids
    texts: NDArray[np.uint64]  # hashed
    numbers: Reals  # NaN if the cell is no number and no time
    tolerances: Reals


@dataclass(frozen=True, eq=False)
class Knowledge:
    clues: Clues
    fields: Sequence[Field]
    readings: Sequence[ColumnFeatures]  # how each field's texts become numbers

    @property
    def tables(self) -> NDArray[np.str_]:
        """Each clue's table."""
        return np.array([field.table for field in self.fields])[self.clues.fields]


def sample_users(
    engine: Engine, graph: Graph, groups: Mapping[str, Sequence[str]], size: int, seed: int
) -> dict[str, Sample]:
    """A sample for each group of tables, so that users who are not in them dilute no figure."""
    columns = searched_columns(graph)

    def draw(*pieces: Any) -> list[tuple[int, Any]]:
        """For each group: its number of users, and the id, length and draw of the lowest."""
        rows = ChunkRows.of(columns, *pieces)
        ids = np.array(rows.span)
        draws = seeded_draws(seed, "target", ids)
        order, drawn = np.argsort(draws), []
        for tables in groups.values():
            users = np.column_stack([ids, rows.lengths(tables), draws])[order]
            users = users[users[:, 1] > 0]
            drawn.append((len(users), users[:size]))
        return drawn

    def combine(*parts: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
        pairs = zip(*parts, strict=True)
        return [(a + b, lowest_rows(size, ours, theirs)) for (a, ours), (b, theirs) in pairs]

    drawn = engine.reduce(draw, combine, *pieces_of(graph))
    return {
        name: Sample(population, users[:, 0].astype(np.int32), users[:, 1].astype(np.int64))
        for name, (population, users) in zip(groups, drawn, strict=True)
    }


def learn(
    engine: Engine, graph: Graph, fields: Sequence[Field], ids: Ids, most: int, seed: int
) -> Knowledge:
    """Up to `most` random links of each table for these ascending ids, with their cells.

    A user's position among the ids becomes their number as a target.
    """
    columns = searched_columns(graph)

    def known_cells(*pieces: Any) -> list[pa.Table]:
        rows = ChunkRows.of(columns, *pieces)
        targets, is_target = find_sorted(ids, np.array(rows.span))
        own = {table: links[is_target[links.rows]] for table, links in rows.links.items()}
        return [_draw_cells(rows, each, own[each.table], targets, most, seed) for each in fields]

    by_field = zip(*engine.ask(known_cells, *pieces_of(graph)), strict=True)
    parts, readings = [], []
    for index, known in enumerate(map(pa.concat_tables, by_field)):
        targets, ranks, subjects = (column.to_numpy() for column in known.columns[:3])
        cells, reading = Cells.of(len(ids), targets, known["text"]), ColumnFeatures()
        if len(known) and (column := fields[index].column) and column.holds != "direction":
            decimal = graph.decimal if column.holds == "further" else "point"
            reading = ColumnFeatures.of(cells, decimal, only=["whole"])
        texts, numbers = read(cells, reading)
        indexes, tolerances = np.full(len(known), index), np.full(len(known), _tolerance(numbers))
        parts.append(Clues(targets, ranks, indexes, subjects, texts, numbers, tolerances))
        readings.append(reading)
    clues = Clues.joined(*parts)
    return Knowledge(clues[np.lexsort([clues.ranks, clues.targets])], fields, readings)


def _draw_cells(
    rows: ChunkRows, field: Field, links: Entries, targets: Integers, most: int, seed: int
) -> pa.Table:
    """The known cells of one field. A link's repeats rank after all of the user's other links."""
    ranks = _ranks(links.rows, hash_of(seed, field.table, links.ids, links.columns))
    links, ranks = links[ranks < most], ranks[ranks < most]
    cells = rows.cells(field, links)
    assert cells.subjects is not None
    keys = Entries(rows.span, cells.owners, cells.subjects).cell_keys
    at = np.searchsorted(links.cell_keys, keys)  # each cell's link
    texts = cells.texts.take(cells.codes)
    hashes = hash_of(seed, links.ids[at], cells.subjects, texts)
    turns = _ranks(at, hash_of(hashes, _ranks(hashes, hashes)))  # equal cells are drawn apart
    ranks = ranks[at] + turns * links.row_counts()[cells.owners]
    known = [targets[cells.owners], ranks, cells.subjects, texts]
    return pa.table(known, ["target", "rank", "subject", "text"]).filter(ranks < most)


def read(cells: Cells, reading: ColumnFeatures) -> tuple[NDArray[np.uint64], Reals]:
    """A hash of each cell's text, and its number."""
    is_ordered = len(cells.texts) and reading.is_ordered
    numbers = reading.numbers(cells.texts) if is_ordered else np.full(len(cells.texts), np.nan)
    return hash_of(cells.texts)[cells.codes], numbers[cells.codes].astype(np.float64)


def _tolerance(numbers: Reals) -> float:
    """The width of the middle half of the distinct numbers, which no outlier can stretch."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    return float(np.ptp(np.quantile(distinct, [0.25, 0.75]))) if len(distinct) else 0.0


def _ranks(groups: NDArray[Any], keys: NDArray[Any]) -> NDArray[np.intp]:
    """Each entry's place within its group, in the order of the keys."""
    order, ranks = np.lexsort([keys, groups]), np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
