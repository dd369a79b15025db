"""From scores to predictions that carry the users' own ids and values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from leakgauge.attributes.methods import METHODS, Scores, top_places
from leakgauge.attributes.split import Training
from leakgauge.graph import dense
from leakgauge.graph.dense import Dense
from leakgauge.graph.engines import BOUND
from leakgauge.graph.grid import Grid
from leakgauge.runs.storage import Location

SCHEMA = (
    "method string, user string, value string, score double, rank int, "
    "is_target boolean, has_evidence boolean, saturated boolean"
)


@dataclass(frozen=True)
class _Ranker:
    methods: tuple[str, ...]
    values: list[str]
    shares: list[float]
    k: int
    clipped: bool

    def __call__(
        self, users: pa.StructArray, signals: Mapping[str, Scores]
    ) -> Iterator[pa.RecordBatch]:
        count = len(users)
        rows = {**signals, "shares": np.tile(self.shares, (count, 1))}
        repeated = np.repeat(np.arange(count), self.k)
        shared = users.take(repeated)
        ranks = np.tile(np.arange(1, self.k + 1, dtype=np.int32), count)
        for name in self.methods:
            method = METHODS[name]
            residuals = method.residual(rows)
            places = top_places(residuals, self.k)
            scores = method.score(np.take_along_axis(residuals, places, axis=1).astype(float))
            informed = np.zeros(count, bool)
            for signal in method.signals:
                informed |= rows[signal].any(axis=1)
            saturated = np.zeros(count, bool)
            if self.clipped and name in ("social", "attriinfer"):
                saturated = np.abs(residuals).min(axis=1) >= BOUND
            columns = [
                pa.repeat(name, len(repeated)),
                shared.field("user"),
                pa.array(self.values).take(places.ravel()),
                scores.ravel(),
                ranks,
                shared.field("is_target"),
                informed[repeated],
                saturated[repeated],
            ]
            yield pa.record_batch(columns, [part.split()[0] for part in SCHEMA.split(",")])


def save_predictions(
    wanted: DataFrame,
    training: Training,
    signals: Mapping[str, Dense],
    grid: Grid,
    methods: tuple[str, ...],
    k: int,
    clipped: bool,
    location: Location,
) -> None:
    """Write each method's k best values for each wanted user."""
    rank = _Ranker(methods, training.values, training.shares, k, clipped)
    dense.export(wanted.where("id is not null"), signals, grid, rank, SCHEMA, location)

    names = list(signals)

    def rank_strangers(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            nothing = np.zeros((batch.num_rows, grid.width), np.float32)
            yield from rank(batch.to_struct_array(), dict.fromkeys(names, nothing))

    strangers = wanted.where("id is null")
    if not strangers.isEmpty():
        strangers.mapInArrow(rank_strangers, SCHEMA).write.parquet(location.uri, mode="append")
