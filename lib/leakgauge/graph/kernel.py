"""The compiled loop of the sparse product. Only workers import it, as numba loads slowly."""

from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

LOOKAHEAD = 16  # entries between asking for a row of the sum and using it
FLOATS_PER_CACHE_LINE = 16


def add_tile(
    total: NDArray[Any],
    first_row: int,
    rows: NDArray[Any],
    columns: NDArray[Any],
    weights: NDArray[Any],
    chunk: NDArray[Any],
) -> None:
    """For each entry e: total[rows[e] - first_row] += weights[e] * chunk[columns[e]].

    An empty `weights` stands for ones.
    """
    if not len(rows):
        return
    # The loop checks no bounds, and a damaged store must not make it write outside the sum.
    in_range = first_row <= rows.min() <= rows.max() < first_row + len(total)
    if not (
        in_range
        and len(columns) == len(rows)
        and len(weights) in (0, len(rows))
        and columns.max() < len(chunk)
    ):
        raise IndexError("a tile does not fit the graph's shape; ingest the graph again")
    _compile(total.shape[1])(
        total.reshape(-1), first_row, rows, columns, weights, chunk.reshape(-1)
    )


@cache
def _compile(width: int) -> Any:
    def add(total: Any, first_row: int, rows: Any, columns: Any, weights: Any, chunk: Any) -> None:
        last = len(rows) - 1
        for entry in range(len(rows)):
            # Rows lie far apart, so the loop waits on memory unless it asks ahead.
            ahead = min(entry + LOOKAHEAD, last)
            prefetch_row(total, (rows[ahead] - first_row) * width)
            prefetch_row(chunk, columns[ahead] * width)
            weight = weights[entry] if len(weights) else numba.float32(1)
            add_row(total, (rows[entry] - first_row) * width, chunk, columns[entry] * width, weight)

    prefetch_row, add_row = _row_operations(width)
    return numba.njit(add, nogil=True)


def _row_operations(width: int) -> tuple[Any, Any]:
    """Whole-row operations in LLVM's own terms: numba would add the floats one at a time."""
    int32 = ir.IntType(32)

    def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
        return builder.gep(context.make_array(kind)(context, builder, array).data, [index])

    @intrinsic
    def prefetch_row(typing: Any, array: Any, start: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            row = address(context, builder, array, *arguments)
            shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
            hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
            for offset in {*range(0, width, FLOATS_PER_CACHE_LINE), width - 1}:
                line = builder.bitcast(builder.gep(row, [int32(offset)]), cgutils.voidptr_t)
                builder.call(hint, [line, int32(0), int32(3), int32(1)])  # read, keep, data

        return numba.void(array, numba.int64), emit

    @intrinsic
    def add_row(typing: Any, total: Any, target: Any, chunk: Any, source: Any, weight: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            into = address(context, builder, total, *arguments[:2])
            out_of = address(context, builder, chunk, *arguments[2:4])
            for offset in range(0, width, FLOATS_PER_CACHE_LINE):
                vector = ir.VectorType(ir.FloatType(), min(FLOATS_PER_CACHE_LINE, width - offset))
                factor = vector(ir.Undefined)
                for lane in range(vector.count):
                    factor = builder.insert_element(factor, arguments[4], int32(lane))
                sums, terms = (
                    builder.bitcast(builder.gep(row, [int32(offset)]), vector.as_pointer())
                    for row in (into, out_of)
                )
                added = builder.fmul(factor, builder.load(terms, align=1))
                builder.store(builder.fadd(builder.load(sums, align=4), added), sums, align=4)

        return numba.void(total, numba.int64, chunk, numba.int64, numba.float32), emit

    return prefetch_row, add_row
