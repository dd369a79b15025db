"""The engine for data that fits one task: pieces lie in a dict, in the driver's Python process.

Nothing is saved on the way, since starting again takes seconds.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self

import psutil
import pyarrow as pa
from threadpoolctl import threadpool_limits

from leakgauge.engines.engine import (
    BATCH_ROWS,
    DRIVER,
    Batch,
    BlockWork,
    Engine,
    Input,
    Pieces,
    PiecesByKey,
    SavedTable,
    split_evenly,
)
from leakgauge.runs.storage import Location

MAX_THREADS = 4  # each holds one piece's temporary arrays


class TaskEngine(Engine):
    def blocks(self, keys: int, key_bytes: int = 0) -> int:
        return min(keys, MAX_THREADS, psutil.cpu_count() or 1)

    @contextmanager
    def stage(self, name: str) -> Iterator[Self]:
        # As in Spark's workers: BLAS's own threads would compete, and change the order of sums.
        with threadpool_limits(1), super().stage(name) as engine:
            yield engine

    def run(self, work: BlockWork, inputs: Sequence[Input], key_bytes: int = 0) -> Pieces[Any]:
        started = time.perf_counter()
        wanted, stored = _open(inputs)
        threads = self.blocks(len(wanted))
        # Keys may differ much in their work, so a thread takes the next when it is free.
        blocks = split_evenly(wanted, threads if key_bytes else len(wanted))
        pieces: dict[int, list[Any]] = {}
        with ThreadPoolExecutor(max(1, threads)) as pool:
            for block in pool.map(lambda keys: list(work(keys, stored)), blocks):
                for key, piece in block:
                    pieces.setdefault(key, []).append(piece)
        answers = pieces.pop(DRIVER, [])
        return Pieces(sorted(pieces), "piece", pieces, answers, time.perf_counter() - started)

    def write(
        self, work: BlockWork, inputs: Sequence[Input], schema: pa.Schema, location: Location
    ) -> None:
        location.write_rows((table for _, table in work(*_open(inputs))), schema=schema)

    def drop(self, *unwanted: Pieces[Any]) -> None:
        for pieces in unwanted:
            pieces.stored.clear()


def _open(inputs: Sequence[Input]) -> tuple[Sequence[int], list[PiecesByKey]]:
    """The keys to run for, and each input's pieces."""
    opened = [given if isinstance(given, Pieces) else _read(given) for given in inputs]
    return opened[0].keys, [given.stored or {} for given in opened]


def _read(tables: Sequence[SavedTable]) -> Pieces[Batch]:
    def batches() -> Iterator[Batch]:
        for rows in tables:
            if rows.stored_as:
                table = pa.Table.from_batches(
                    each for at in rows.row_groups() for each in at.batches()
                )
            else:
                table = rows.location.read_arrow(rows.frame.columns)
            for start in range(0, len(table), BATCH_ROWS):
                yield Batch(rows.name, table.slice(start, BATCH_ROWS))

    stored = {key: [batch] for key, batch in enumerate(batches())}
    return Pieces(list(stored), "piece", stored)
