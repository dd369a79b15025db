"""A sparse matrix kept in Parquet as tiles: the entries that read one chunk of the state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.graph.grid import Grid
from leakgauge.runs import blobs
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import shuffles_for, sql_settings

# rows: int32, ascending. columns: uint16, from the chunk's start. weights: float32, or none.
SCHEMA = "chunk int, rows binary, columns binary, weights binary"
TILE_ENTRIES = 1 << 20  # a hub's entries are spread over several tiles of at most this many
TASK_ENTRIES = 4 << 20


Tiles = tuple[Location, ...]  # for each block of rows


def both_ways(edges: DataFrame) -> DataFrame:
    """The adjacency matrix's entries."""
    return edges.select("src", "dst").toDF("row", "column").union(edges.select("dst", "src"))


def tile_matrix(
    entries: DataFrame, count: int, columns: int, grid: Grid, location: Location
) -> Tiles:
    """Tiles for a product whose output is cut by the grid, from about `count` entries."""
    with shuffles_for(location.spark, count):
        build_tiles(entries, count, (grid.rows, columns), grid.chunk_rows, location / "whole")
    cut_tiles(location / "whole", grid, location / "cut")
    return open_tiles(location / "whole", grid, location / "cut")


def build_tiles(
    entries: DataFrame, count: int, shape: tuple[int, int], chunk_rows: int, location: Location
) -> None:
    """Save about `count` entries (`row`, `column` and perhaps `weight`) as one block of tiles."""
    weighted = "weight" in entries.columns

    def build(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        received = list(batches)
        if not received:
            return
        table = pa.Table.from_batches(received)
        chunks, columns = np.divmod(table["column"].to_numpy().astype(np.int64), chunk_rows)
        # One sortable number per entry: chunk (17 bits), row (31 bits), column (16 bits).
        keys = (chunks << 47 | table["row"].to_numpy().astype(np.int64) << 16 | columns).view("u8")
        weights = np.empty(0, np.float32)
        if weighted:
            order = np.argsort(keys)
            keys, weights = keys[order], table["weight"].to_numpy()[order].astype(np.float32)
        else:
            keys.sort()
        present, starts = np.unique(keys >> 47, return_index=True)
        for chunk, start, stop in zip(present, starts, [*starts[1:], len(keys)], strict=True):
            for first in range(start, stop, TILE_ENTRIES):
                tile = slice(first, min(first + TILE_ENTRIES, stop))
                yield blobs.pack(
                    chunk=int(chunk),
                    rows=(keys[tile] >> 16 & 0x7FFF_FFFF).astype(np.int32),
                    columns=keys[tile].astype(np.uint16),
                    weights=weights[tile],
                )

    # Where few chunks hold many entries, as items do, bands of rows keep the tasks small.
    bands = max(1, ceil(count / ceil(shape[1] / chunk_rows) / TILE_ENTRIES))
    spread = entries.repartition(
        1 + count // TASK_ENTRIES,
        F.floor(F.col("column") / chunk_rows),
        F.floor(F.col("row") / ceil(shape[0] / bands)),
    )
    with sql_settings(location.spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": "200000"}):
        location.write_table(spread.mapInArrow(build, SCHEMA), **blobs.PARQUET_OPTIONS)


def cut_tiles(whole: Location, grid: Grid, location: Location) -> None:
    """Split one block of tiles among the grid's blocks, for `open_tiles`."""
    if grid.blocks == 1:
        return
    bounds = [grid.block_range(block).start for block in range(grid.blocks)] + [grid.rows]

    def cut(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for tile in blobs.rows_of(batches):
            rows = blobs.unpack(tile["rows"], np.int32)
            ends = np.searchsorted(rows, bounds)
            for block in np.flatnonzero(np.diff(ends)):
                part = slice(ends[block], ends[block + 1])
                yield blobs.pack(
                    chunk=tile["chunk"].as_py(),
                    rows=rows[part],
                    columns=blobs.unpack(tile["columns"], np.uint16)[part],
                    weights=blobs.unpack(tile["weights"], np.float32)[part],
                    block=int(block),
                )

    pieces = whole.read_table(SCHEMA).mapInArrow(cut, f"{SCHEMA}, block int")
    with blobs.one_row_at_a_time(whole.spark):
        writer = pieces.write.options(**blobs.PARQUET_OPTIONS).partitionBy("block")
        writer.parquet(location.uri, mode="overwrite")
    for block in range(grid.blocks):
        (location / f"block={block}").make_folder()  # a block may have no entries


def open_tiles(whole: Location, grid: Grid, cut: Location) -> Tiles:
    if grid.blocks == 1:
        return (whole,)
    return tuple(cut / f"block={block}" for block in range(grid.blocks))
