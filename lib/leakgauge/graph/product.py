"""The sparse product that every linear method shares, as a join and an aggregate.

For each cell of the grid, Spark joins the block's tiles to the slice's chunks, and a worker sums
the joined rows with the compiled kernel. Both sides are read straight into the cell's task, so a
product has no shuffle, and a lost executor loses only the cells that it was computing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Observation
from pyspark.sql import functions as F

from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.grid import Grid
from leakgauge.graph.tiles import Tiles
from leakgauge.runs import blobs
from leakgauge.runs.storage import Location

Sums = NDArray[np.float64]

# Every projection would copy every cell twice, so both inputs are read in the joined rows' shape,
# with nulls for the columns that they lack. A side row is known by its null in the first place.
# The bytes are read as strings, which Spark never decodes here: it hands a string on by reference,
# but copies a binary cell each time that it is touched.
_CELLS = "rows string, columns string, weights string"
_OPERAND = "slice int, chunk int, data string, absent int"
_SIDE = f"absent int, chunk int, data string, slice int, tile int, {_CELLS}"


@dataclass(frozen=True)
class Piece:
    """One chunk of users, by one slice of values, of all that a product has at hand."""

    product: Floats  # may be overwritten
    operand: Floats  # the same rows of the matrix that was multiplied; empty unless it is square
    side: Floats  # the same rows of the side matrix; empty without one


# Turns a piece into the output's rows, and into figures (any number by values) to sum over users.
Finish = Callable[[Piece], tuple[Floats, Sums]]


def no_sums(output: Floats) -> tuple[Floats, Sums]:
    return output, np.empty((0, output.shape[1]))


def multiply(
    tiles: Tiles,
    operand: Dense,
    finish: Finish,
    location: Location,
    side: Dense | None = None,
) -> tuple[Dense, Sums]:
    """Save finish(tiles x operand), with the side matrix's rows if there is one.

    A side matrix has the operand's slices, though they may be narrower.
    """
    grid = (
        replace(operand.grid, rows=side.grid.rows, blocks=side.grid.blocks)
        if side
        else operand.grid
    )
    operand_rows = operand.location.read_table(_OPERAND)
    side_rows = side.location.read_table(_SIDE) if side else None
    cells = []
    for block in range(grid.blocks):
        own = grid.block_chunks(block)
        is_own = F.col("chunk").between(own.start, own.stop - 1)
        block_tiles = (
            tiles[block].read_table(f"chunk int, {_CELLS}").withColumnRenamed("chunk", "tile")
        )
        for index in range(grid.slices):
            in_slice = F.col("slice") == index
            chunks = operand_rows.where(in_slice).coalesce(1)
            rows = chunks.join(
                block_tiles.coalesce(1).hint("shuffle_hash"), F.expr("chunk = tile"), "left"
            )
            if side_rows is not None:
                rows = rows.union(side_rows.where(in_slice & is_own))
            aggregate = partial(_sum_cell, grid, operand.grid, block, index, bool(side), finish)
            cells.append(rows.coalesce(1).mapInArrow(aggregate, f"{dense.SCHEMA}, sums binary"))

    # The sums ride on each cell's last row, and reach the driver with the write.
    totals = Observation()
    output = reduce(lambda left, right: left.union(right), cells)
    last_rows = F.when(
        F.length("sums") > 0, F.struct("slice", "chunk", F.hex("sums").alias("sums"))
    )
    output = output.observe(totals, F.to_json(F.collect_list(last_rows)).alias("cells"))
    with blobs.one_row_at_a_time(location.spark):
        location.write_table(output, **blobs.PARQUET_OPTIONS)
    return Dense(location, grid), _add_up(totals.get["cells"], grid)


def _add_up(reported: str, grid: Grid) -> Sums:
    cells = {(cell["slice"], cell["chunk"]): cell["sums"] for cell in json.loads(reported)}
    by_slice: list[list[Sums]] = [[] for _ in range(grid.slices)]
    for (index, _), sums in sorted(cells.items()):
        by_slice[index].append(
            np.frombuffer(bytes.fromhex(sums)).reshape(-1, grid.slice_width(index))
        )
    if not cells:
        return np.empty((0, grid.width))
    return np.hstack([np.sum(parts, axis=0) for parts in by_slice])


_ROOMS: dict[str, Floats] = {}


def _room(name: str, rows: int, width: int) -> Floats:
    """An array of any content, which a worker keeps for its next task: fresh pages cost seconds.

    Spark gives a worker one task at a time, and ends it after a minute without one.
    """
    if name not in _ROOMS or _ROOMS[name].size < rows * width:
        _ROOMS.pop(name, None)
        _ROOMS[name] = np.empty(rows * width, np.float32)
    return _ROOMS[name][: rows * width].reshape(rows, width)


def _sum_cell(
    grid: Grid,
    operand_grid: Grid,
    block: int,
    index: int,
    has_side: bool,
    finish: Finish,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    from leakgauge.graph.kernel import add_tile

    rows, own, width = grid.block_range(block), grid.block_chunks(block), grid.slice_width(index)
    square = operand_grid == grid

    def span(chunk: int) -> slice:
        own_rows = grid.chunk_range(chunk)
        return slice(own_rows.start - rows.start, own_rows.stop - rows.start)

    total = _room("total", len(rows), width)
    operand = _room("operand", len(rows) if square else 0, width)
    total.fill(0)

    def summed() -> Iterator[tuple[int, Floats]]:
        """Each own chunk's side rows, once the sum is whole.

        The joined rows are one partition, so a side row after any of them comes after all of them.
        """
        early = {} if has_side else dict.fromkeys(own, total[:0])
        seen = set()
        for row in blobs.rows_of(batches):
            chunk = row["chunk"].as_py()
            data = blobs.unpack(row["data"], np.float32)
            if row["slice"].is_valid:
                data = data.reshape(-1, width)
                seen.add(chunk)
                if square and chunk in own:
                    operand[span(chunk)] = data
                add_tile(
                    total,
                    rows.start,
                    blobs.unpack(row["rows"], np.int32),
                    blobs.unpack(row["columns"], np.uint16),
                    blobs.unpack(row["weights"], np.float32),
                    data,
                )
            elif seen:
                yield chunk, data.reshape(len(grid.chunk_range(chunk)), -1)
            else:
                early[chunk] = data.reshape(len(grid.chunk_range(chunk)), -1)
        if len(seen) < operand_grid.chunks:
            raise RuntimeError("chunks of a saved matrix are missing")
        yield from early.items()

    figures: dict[int, Sums] = {}
    for chunk, side in summed():
        output, figures[chunk] = finish(Piece(total[span(chunk)], operand[span(chunk)], side))
        is_last = len(figures) == len(own)
        sums = (
            np.array([figures[at] for at in own], float).sum(axis=0) if is_last else blobs.NO_BYTES
        )
        yield blobs.pack(slice=index, chunk=chunk, data=output, sums=sums)
    if len(figures) < len(own):
        raise RuntimeError("chunks of a saved matrix are missing")
