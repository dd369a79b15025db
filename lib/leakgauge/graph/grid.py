"""How a product is cut into tasks: blocks of users by slices of values, sized to memory."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.runs.storage import is_local_master, jvm_of
from leakgauge.runs.workspace import Workspace

CHUNK_ROWS = 16_384  # a chunk of 25 values is 1.6 MB, which stays in cache while its tile is summed
WIDEST_SLICE = 128  # so that no row passes 8 MB
TASK_MEMORY_SETTING = "spark.leakgauge.taskMemory"

RESERVED_MEBIBYTES = 300  # of a heap, by Spark itself
FLOAT_BYTES = 4
ENTRY_BYTES = 6
TILE_COST = 3  # a byte of tile is hashed, joined and then summed at random, and not just moved
HELD_ARRAYS = 2  # a task holds its part of the sum and of the previous state
TASK_OVERHEAD_BYTES = 8 << 20  # starting a task costs about as much as moving this much


@dataclass(frozen=True)
class Grid:
    """The cut of a matrix of `rows` users by `width` values. A task computes one cell of it."""

    rows: int
    width: int
    chunk_rows: int = CHUNK_ROWS
    blocks: int = 1
    slices: int = 1

    @property
    def chunks(self) -> int:
        return ceil(self.rows / self.chunk_rows)

    def chunk_range(self, chunk: int) -> range:
        """The rows of a chunk."""
        return range(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.rows))

    def block_chunks(self, block: int) -> range:
        return _part(self.chunks, self.blocks, block)

    def block_range(self, block: int) -> range:
        """The rows of a block."""
        chunks = self.block_chunks(block)
        return range(chunks.start * self.chunk_rows, min(chunks.stop * self.chunk_rows, self.rows))

    def slice_columns(self, index: int) -> slice:
        columns = _part(self.width, self.slices, index)
        return slice(columns.start, columns.stop)

    def slice_width(self, index: int) -> int:
        return len(_part(self.width, self.slices, index))


def _part(count: int, parts: int, index: int) -> range:
    return range(count * index // parts, count * (index + 1) // parts)


@dataclass(frozen=True)
class Capacity:
    """How many tasks run at once, and the bytes that each may hold."""

    slots: int
    task_bytes: int

    @classmethod
    def of(cls, spark: SparkSession) -> Capacity:
        """By default a task's arrays may take as much as Spark lets a task have of the heap."""
        context = spark.sparkContext
        settings = context.getConf()
        slots = context.defaultParallelism
        if is_local_master(context.master):
            heap, cores = settings.get("spark.driver.memory", "1g"), slots
        else:
            heap = settings.get("spark.executor.memory", "1g")
            cores = int(settings.get("spark.executor.cores", "0")) or _cores_per_executor(spark)
        in_mebibytes = jvm_of(spark).org.apache.spark.util.Utils.memoryStringToMb
        if chosen := spark.conf.get(TASK_MEMORY_SETTING, None):
            return cls(slots, in_mebibytes(chosen) << 20)
        return cls(slots, int(0.6 * ((in_mebibytes(heap) - RESERVED_MEBIBYTES) << 20) / cores))


def _cores_per_executor(spark: SparkSession) -> int:
    context = spark.sparkContext
    executors = context._jsc.sc().getExecutorMemoryStatus().size() - 1  # the driver is listed too
    return ceil(context.defaultParallelism / max(1, int(executors)))


def plan_grid(
    rows: int,
    width: int,
    entries: int,
    chunk_rows: int,
    capacity: Capacity,
    fixed_slices: int | None = None,
) -> Grid:
    """The fastest cut whose cells fit in a task.

    Every block reads the whole state and every slice reads all the tiles, so the cost of a
    cell is the bytes that it moves.
    """
    chunks = ceil(rows / chunk_rows)
    choices = []
    for slices in [fixed_slices] if fixed_slices else range(ceil(width / WIDEST_SLICE), width + 1):
        row_bytes = ceil(width / slices) * FLOAT_BYTES
        for blocks in _block_counts(chunks):
            block_rows = min(rows, ceil(chunks / blocks) * chunk_rows)
            tile_bytes = entries * ENTRY_BYTES / blocks
            # The arrays live in the Python worker; the tiles in the heap, as the join's table.
            if max(HELD_ARRAYS * block_rows * row_bytes, 3 * tile_bytes) > capacity.task_bytes:
                continue
            moved = (
                (rows + 3 * block_rows) * row_bytes + TILE_COST * tile_bytes + TASK_OVERHEAD_BYTES
            )
            waves = ceil(blocks * slices / capacity.slots)
            planning = blocks * slices * TASK_OVERHEAD_BYTES
            choices.append((waves * moved + planning, blocks, slices))
    if not choices:
        raise InputError(
            f"a task may hold {capacity.task_bytes >> 20} MB, too little for one chunk of this "
            f"graph; raise the executors' memory or {TASK_MEMORY_SETTING}"
        )
    _, blocks, slices = min(choices)
    return Grid(rows, width, chunk_rows, blocks, slices)


def _block_counts(chunks: int) -> list[int]:
    """Every count up to 32, then steps of a tenth."""
    counts = [1]
    while counts[-1] < chunks:
        counts.append(min(chunks, counts[-1] + 1 if counts[-1] < 32 else counts[-1] * 11 // 10))
    return counts


def saved_grid(
    name: str, rows: int, width: int, entries: int, chunk_rows: int, workspace: Workspace
) -> Grid:
    """Saved matrices are cut into slices, so a resumed run keeps those and fits the blocks anew."""
    marker = workspace / f"{name}-grid.json"
    slices = (marker.read_json() or {}).get("slices")
    grid = plan_grid(rows, width, entries, chunk_rows, Capacity.of(workspace.spark), slices)
    if slices is None:
        workspace.record(marker, {"slices": grid.slices})
    return grid
