"""Fitting the two small models, each in one task on a bounded sample of the training users."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from leakgauge.attributes.stacked import FOLDS, HOPS, profiles
from leakgauge.attributes.stacked.combiner import Combiner, Evidence, fit_combiner
from leakgauge.attributes.stacked.content import Content, Examples, fit_content
from leakgauge.attributes.stacked.profiles import Profile, Profiles
from leakgauge.graph.dense import Dense, Floats
from leakgauge.runs import blobs
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

MAX_JUDGE_CELLS = 1_000_000  # users times values
MAX_JUDGES = 50_000
PIECE_BYTES = 8 << 20

Rows = Iterator[dict[str, pa.Scalar]]


def _fit_in_task(
    name: str, table: DataFrame, fit: Callable[[Rows], Any], workspace: Workspace
) -> dict[str, Any]:
    """The fields of the dataclass that `fit` makes of all the table's rows."""
    location = workspace / name.replace(" ", "-")

    def work(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        file = io.BytesIO()
        np.savez(file, **vars(fit(blobs.rows_of(batches))))
        content = np.frombuffer(file.getbuffer(), np.uint8)
        for start in range(0, len(content), PIECE_BYTES):
            yield blobs.pack(start=start, data=content[start : start + PIECE_BYTES])

    with blobs.one_row_at_a_time(workspace.spark):
        fitted = table.repartition(1).mapInArrow(work, "start int, data binary")
        workspace.stage(name, lambda: location.write_table(fitted, **blobs.PARQUET_OPTIONS))
        pieces = sorted(location.read_table("start int, data binary").collect())
    with np.load(io.BytesIO(b"".join(piece.data for piece in pieces))) as saved:
        return {field: array if array.ndim else array.item() for field, array in saved.items()}


def learn_content(stored: Profiles, workspace: Workspace) -> Content:
    shape = stored.shape

    def examples(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in blobs.rows_of(batches):
            yield profiles.pack(row["chunk"].as_py(), shape.unpack(row).examples)

    def fit(rows: Rows) -> Content:
        parts = {row["chunk"].as_py(): shape.unpack(row).matrix for row in rows}
        users = Profile(
            sparse.vstack([parts[chunk] for chunk in sorted(parts)], "csr"), shape.values
        )
        return fit_content(users.features, Examples(users.shares, users.folds, users.validates))

    table = stored.frame().mapInArrow(examples, profiles.SCHEMA)
    return Content(**_fit_in_task("fit content", table, fit, workspace))


@dataclass(frozen=True, eq=False)
class Judges:
    """The training users that the combiner learns from, in the order of their ids."""

    ids: NDArray[np.int64]
    degrees: NDArray[np.int64]
    folds: NDArray[np.int64]
    held: NDArray[np.bool_]

    @classmethod
    def of(cls, stored: Profiles) -> Judges:
        values = stored.shape.values
        chosen = stored.training().where("validates").orderBy("luck", "id")
        most = min(MAX_JUDGES, MAX_JUDGE_CELLS // values)
        rows = sorted(chosen.select("id", "degree", "fold", "held").head(most))
        held = np.zeros((len(rows), values), bool)
        for place, row in enumerate(rows):
            held[place, row.held] = True
        ids, degrees, folds = np.array([row[:3] for row in rows], np.int64).reshape(-1, 3).T
        return cls(ids, degrees, folds, held)

    def save_rows(self, states: Sequence[Dense], first_column: int, location: Location) -> None:
        """Keep the judges' rows of some views' states, which begin at a column among all views'."""
        grid, ids = states[0].grid, self.ids

        def pick(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for row in blobs.rows_of(batches):
                users, column = (
                    grid.chunk_range(row["chunk"].as_py()),
                    grid.slice_columns(row["slice"].as_py()).start,
                )
                first, last = np.searchsorted(ids, [users.start, users.stop])
                if last > first:
                    data = blobs.unpack(row["data"], np.float32).reshape(len(users), -1)
                    place = {
                        "first": int(first),
                        "last": int(last),
                        "column": first_column + column,
                    }
                    yield blobs.pack(
                        hop=row["hop"].as_py(), **place, data=data[ids[first:last] - users.start]
                    )

        tables = [state.frame().withColumn("hop", F.lit(hop)) for hop, state in enumerate(states)]
        for table in tables[1:]:
            tables[0] = tables[0].union(table)
        with blobs.one_row_at_a_time(location.spark):
            location.write_table(tables[0].mapInArrow(pick, _ROWS), **blobs.PARQUET_OPTIONS)


_ROWS = "hop int, first int, last int, column int, data binary"


def learn_combiner(
    judges: Judges, saved: Sequence[Location], base: Floats, workspace: Workspace
) -> Combiner:
    """Each judge's evidence comes from the view that hides their own fold."""
    count, width = len(judges.ids), 2 * len(base)

    def fit(rows: Rows) -> Combiner:
        states = np.zeros((HOPS + 1, count, (FOLDS + 1) * width), np.float32)
        for row in rows:
            hop, first, last, column = (
                row[name].as_py() for name in ("hop", "first", "last", "column")
            )
            data = blobs.unpack(row["data"], np.float32).reshape(last - first, -1)
            states[hop, first:last, column : column + data.shape[1]] = data
        own = states.reshape(HOPS + 1, count, FOLDS + 1, width)[:, np.arange(count), judges.folds]
        return fit_combiner(Evidence.of(judges.degrees, list(own)), judges.held, judges.folds, base)

    table = workspace.spark.read.schema(_ROWS).parquet(*(location.pattern for location in saved))
    return Combiner(**_fit_in_task("fit combiner", table, fit, workspace))
