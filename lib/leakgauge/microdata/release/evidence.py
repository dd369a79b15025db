"""What a release shows of each scored person: the rows that fit what the attacker knows of them.

Tasks go through the released rows, and each holds all the scored people. Rows with the same labels
in the known columns are a *class*. A row counts for more the fewer people it fits, so a row of
nothing but `*` hides nobody who has a more exact row.

The tasks are given only what the attacker knows of the people, and never their secrets.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Floats, Integers, Reals
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.tables import by_hash, distinct_texts, parts_for, row_hashes, with_size
from leakgauge.microdata.cells import TidyTable
from leakgauge.microdata.release.labels import Values
from leakgauge.microdata.release.people import People, as_texts
from leakgauge.microdata.release.questions import Secret
from leakgauge.microdata.release.search import TOLERANCE, boxes_of, search
from leakgauge.microdata.sums import add_up

JOINED_AT_ONCE = 4_000_000  # pairs of a person and a row that fits them, in one task's memory


@dataclass(frozen=True, eq=False)
class Release:
    """A published table, and how to read each of the original's columns that it has."""

    table: TidyTable
    values: Mapping[str, Values]  # by name
    sample: People  # of its own rows


@dataclass(frozen=True, eq=False)
class Evidence:
    """Sums over the rows that were found for each scored row. Those of several parts add up."""

    distance: Reals  # to those rows; infinite if there are none
    weight: Reals
    squares: Reals  # of the weight of each person among them
    answers: Floats  # by the columns of all the secrets
    top: Reals  # the weight of the likeliest person's rows
    top_class: NDArray[np.uint64]  # a hash of the class that has them
    matched_rows: float = 0.0  # of the release, that fit anybody; an estimate unless all are scored

    def __add__(self, other: Evidence) -> Evidence:
        ours = self.distance <= other.distance + TOLERANCE
        theirs = other.distance <= self.distance + TOLERANCE
        tops = self.top * ours, other.top * theirs
        is_ours = (tops[0] > tops[1]) | ((tops[0] == tops[1]) & (self.top_class > other.top_class))
        return Evidence(
            np.minimum(self.distance, other.distance),
            self.weight * ours + other.weight * theirs,
            self.squares * ours + other.squares * theirs,
            self.answers * ours[:, None] + other.answers * theirs[:, None],
            np.maximum(*tops),
            np.where(is_ours, self.top_class, other.top_class),
            self.matched_rows + other.matched_rows,
        )

    @property
    def crowd(self) -> Reals:
        """Among how many equally likely people each person hides, in effect. It may be 0."""
        return np.asarray(self.weight**2 / np.maximum(self.squares, 1e-300))

    @property
    def top_chance(self) -> Reals:
        """The attacker's chance that the likeliest rows are the person's own."""
        return np.asarray(self.top / np.maximum(self.weight, 1e-300))


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What the attacker knows of the scored people, in the columns that one release has."""

    names: Sequence[str]
    values: Mapping[str, Values]  # of those columns, and of the release's secrets
    points: Reals  # rows by columns, as ranks
    owners: Integers
    stands_for: Reals
    twins: Reals | None  # of a sample: the people of the whole table who are known exactly alike

    def find(self, classes: pa.Table, is_nearest: bool) -> tuple[Any, Reals, Reals]:
        """A sparse matrix of the people by these classes, the distances, and each class's crowd.

        That is the number of people whom it fits, if it is not the nearest classes that are found.
        """
        values = [self.values[name] for name in self.names]
        texts, codes = zip(*(distinct_texts(classes[name]) for name in self.names), strict=True)
        labels = [column.read(own) for column, own in zip(values, texts, strict=True)]
        ends, found, distances = search(self.points, boxes_of(values, labels, codes), is_nearest)
        shape = len(self.points), len(classes)
        fits = sparse.csr_array((np.ones(len(found)), found, ends), shape)
        sizes, rows = classes["size"].to_numpy(), np.bincount(found, minlength=len(classes))
        if is_nearest:
            return fits, distances, np.maximum(sizes * (self.owners.max() + 1) / shape[0], 1)
        people = rows.astype(float)
        if self.owners.max() + 1 < shape[0]:
            of_people = sparse.csr_array((np.ones(shape[0]), (self.owners, np.arange(shape[0]))))
            people = np.bincount((of_people @ fits).indices, minlength=len(classes)).astype(float)
        if self.twins is not None:
            scored, fitting = np.maximum(people, 1), np.maximum(rows, 1)
            is_exact = np.all(
                [read.is_exact[own] for read, own in zip(labels, codes, strict=True)], 0
            )
            others = (scored - 1) * (self.stands_for @ fits) / fitting
            twins = self.twins @ fits / fitting
            wide = np.max([twins, 1 + others, sizes * scored / fitting], axis=0)
            people = np.where(is_exact, twins, wide)
        return fits, distances, np.maximum(people, 1)


def knowledge_of(
    engine: Engine,
    people: People,
    sources: Sequence[TidyTable],
    release: Release,
    known: Sequence[str],
) -> Knowledge:
    """`sources` are the tables that the people were drawn from."""
    names = [name for name in known if name in release.values]
    columns = [(release.values[name], people.rows[name]) for name in names]
    points = np.zeros((len(people), len(names)))
    for at, (values, cells) in enumerate(columns):
        points[:, at] = values.ranks(values.places(cells).astype(float))
    twins = None
    if names and not people.is_everyone:
        codes, hashes = pd.factorize(row_hashes(people.rows, names))

        def count(batch: pa.Table) -> Reals:
            at = pd.Index(hashes).get_indexer(row_hashes(as_texts(batch, names), names))
            return np.bincount(at[at >= 0], minlength=len(hashes)).astype(float)

        rows = sum(engine.reduce(count, np.add, source.batches) for source in sources)
        pairs = np.unique(np.column_stack([codes, people.owners]), axis=0)
        twins = (rows * np.bincount(pairs[:, 0]) / np.bincount(codes))[codes]
    return Knowledge(names, release.values, points, people.owners, people.stands_for, twins)


def gather(
    engine: Engine,
    release: Release,
    knowledge: Knowledge,
    secrets: Sequence[Secret],
    is_nearest: bool = False,
) -> Evidence:
    """The evidence of the rows that fit each person or, if `is_nearest`, that lie nearest."""
    names, parts = _columns_read(knowledge, secrets), parts_for(release.table.rows)
    mail = send_rows(engine, release.table, knowledge.names, names, parts)

    def of_part(received: list[pa.Table]) -> Evidence:
        rows = pa.concat_tables(received)
        classes, members = _classes_of(rows, knowledge.names)
        fits, distances, crowds = knowledge.find(classes, is_nearest)
        sizes = classes["size"].to_numpy()
        per_row = np.ones(len(sizes)) if is_nearest else 1 / crowds
        weights, people = sizes * per_row, np.minimum(sizes, crowds)
        is_found = np.bincount(fits.indices, minlength=len(sizes)) > 0
        answers = summed_answers(members[is_found], rows, knowledge.values, secrets)
        top, top_class = row_maxima(
            fits, (weights / people)[fits.indices], classes["hash"].to_numpy()
        )
        matched = sizes @ is_found
        if knowledge.twins is not None:
            matched = (knowledge.stands_for / np.bincount(knowledge.owners)[knowledge.owners]) @ (
                fits @ weights
            )
        return Evidence(
            distances,
            fits @ weights,
            fits @ (weights**2 / people),
            (fits[:, is_found] @ (answers * per_row[is_found, None])).astype(np.float32),
            top,
            top_class,
            float(matched),
        )

    evidence = engine.reduce(of_part, Evidence.__add__, mail)
    engine.drop(mail)
    return evidence


def gather_joined(
    engine: Engine,
    releases: Sequence[Release],
    knowledge: Sequence[Knowledge],
    secrets: Sequence[Secret],
    shared: Sequence[str],
) -> Evidence:
    """The evidence of several releases, joined on the `shared` columns.

    A person's row has the same shared cells in each release, and fits them in each. So of the rows
    with some such cells, only as many can be theirs as fit them in the release that has fewest.
    """
    parts = parts_for(sum(release.table.rows for release in releases))
    mail = [
        send_rows(engine, release.table, shared, _columns_read(known, secrets), parts)
        for release, known in zip(releases, knowledge, strict=True)
    ]
    width = sum(secret.holds.shape[1] for secret in secrets)
    nothing = _no_evidence(len(knowledge[0].points), width)

    def of_part(*received: list[pa.Table]) -> Evidence:
        if not all(received):
            return nothing
        tables = [pa.concat_tables(each) for each in received]
        hashes = pd.Index(reduce(np.intersect1d, (rows["hash"].to_numpy() for rows in tables)))
        if not len(hashes):
            return nothing
        sides, (answers, answering) = [], np.zeros((2, len(hashes), width))
        for rows, known in zip(tables, knowledge, strict=True):
            at = hashes.get_indexer(rows["hash"].to_numpy())
            rows, at = rows.filter(at >= 0), at[at >= 0]
            by_cells = sparse.csr_array((rows["size"].to_numpy(), (at, np.arange(len(at)))))
            answers += summed_answers(by_cells, rows, known.values, secrets)
            has_secret = [[each.is_in(known.values)] * each.holds.shape[1] for each in secrets]
            answering += np.outer(by_cells.sum(axis=1), np.concatenate([[], *has_secret]))
            if known.names:
                classes, members = _classes_of(rows, known.names)
                fits, _, crowds = known.find(classes, is_nearest=False)
                sides.append((fits, crowds, members @ (by_cells > 0).T))
        answers /= np.maximum(answering, 1)
        pieces = list(_joined_pieces(sides, answers, hashes.to_numpy()))
        arrays = (field.name for field in fields(Evidence) if field.name != "matched_rows")
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in pieces]) for name in arrays
        }
        return Evidence(**joined)

    evidence = engine.reduce(of_part, Evidence.__add__, *mail)
    engine.drop(*mail)
    return evidence


def _joined_pieces(
    sides: Sequence[tuple[Any, Reals, Any]], answers: Reals, hashes: NDArray[np.uint64]
) -> Iterator[Evidence]:
    """The evidence for some of the people at a time.

    For each release, `sides` has the people by its classes, each class's crowd, and its classes by
    the shared cells. `answers` and `hashes` are those of the shared cells.
    """
    pairs = sum(fits @ np.diff(by_cells.tocsr().indptr) for fits, _, by_cells in sides)
    batches = np.cumsum(pairs) // JOINED_AT_ONCE
    for people in np.split(np.arange(len(batches)), np.flatnonzero(np.diff(batches)) + 1):
        counts, per_row = [], []
        for fits, crowds, by_cells in sides:
            weights, squares = (
                fits[people] @ sparse.diags_array(crowds**-power) @ by_cells for power in (1.0, 2.0)
            )
            per_row.append(squares.multiply(weights.power(-1)))
            counts.append(weights.multiply(per_row[-1].power(-1)))
        each = reduce(lambda one, other: one.multiply(other), per_row).tocsr()
        weights = reduce(lambda one, other: one.minimum(other), counts).multiply(each).tocsr()
        total = weights.sum(axis=1)
        yield Evidence(
            np.where(total > 0, 0, np.inf),
            total,
            weights.multiply(each).sum(axis=1),
            (weights @ answers).astype(np.float32),
            *row_maxima(each, each.data, hashes),
        )


def send_rows(
    engine: Engine, table: TidyTable, by: Sequence[str], names: Sequence[str], parts: int
) -> Pieces[list[pa.Table]]:
    """Mail the distinct rows in those `names` that it has, by a `hash` of the columns `by`."""
    names = [name for name in dict.fromkeys(names) if name in table.headings]

    def send(batch: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        hashes = row_hashes(as_texts(batch, by), by) if by else np.zeros(len(batch), np.uint64)
        rows = pa.table({"hash": hashes, **{name: as_texts(batch, [name])[name] for name in names}})
        return by_hash(add_up(with_size(rows)), parts)

    return engine.send(send, table.batches)


def _columns_read(knowledge: Knowledge, secrets: Sequence[Secret]) -> list[str]:
    return [*knowledge.names, *(name for secret in secrets for name in secret.names)]


def _classes_of(rows: pa.Table, names: Sequence[str]) -> tuple[pa.Table, Any]:
    """The classes with their `hash` and `size`, and a sparse matrix of them by the rows' sizes."""
    hashes, firsts, codes = np.unique(row_hashes(rows, names), True, True)
    members = sparse.csr_array((rows["size"].to_numpy(), (codes, np.arange(len(rows)))))
    classes = rows.select(names).take(firsts).append_column("hash", pa.array(hashes))
    return classes.append_column("size", pa.array(members.sum(axis=1))), members


def summed_answers(
    groups: Any, rows: pa.Table, reading: Mapping[str, Values], secrets: Sequence[Secret]
) -> Reals:
    """The sums of the released answers, for a sparse matrix of some groups by the rows."""
    sums = [np.zeros((groups.shape[0], 0))]
    for secret in secrets:
        if secret.is_in(reading):
            answers, codes = secret.released_in(rows, reading)
            by_cell = sparse.csr_array(
                (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), len(answers))
            )
            sums.append(groups @ by_cell @ answers)
        else:
            sums.append(np.zeros((groups.shape[0], secret.holds.shape[1])))
    return np.hstack(sums)


def row_maxima(matrix: Any, entries: Reals, names: NDArray[Any]) -> tuple[Reals, NDArray[Any]]:
    """Each row's largest entry, and the name of its column. A tie goes to the larger name.

    `entries` take the place of the sparse matrix's own, and `names` are numbers from 0 up.
    """
    counts = np.diff(matrix.indptr)
    top, top_name = np.zeros(len(counts)), np.zeros(len(counts), names.dtype)
    if len(entries):
        starts = matrix.indptr[:-1][counts > 0]
        top[counts > 0] = np.maximum.reduceat(entries, starts)
        tied = names[matrix.indices] * (entries == np.repeat(top, counts))
        top_name[counts > 0] = np.maximum.reduceat(tied, starts)
    return top, top_name


def _no_evidence(people: int, columns: int) -> Evidence:
    zeros, answers = np.zeros(people), np.zeros((people, columns), np.float32)
    return Evidence(zeros + np.inf, zeros, zeros, answers, zeros, np.zeros(people, np.uint64))
