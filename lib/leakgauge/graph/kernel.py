"""The compiled inner loop of the sparse product. It is imported late, as numba loads slowly."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from leakgauge.arrays import Floats
from leakgauge.graph.chunks import Entries, chunk_starts

LOOKAHEAD = 16  # a row is prefetched so many entries before it is used
CACHE_LINE_BYTES = 64


def add_products(
    totals: Sequence[Floats], block: Sequence[Entries], band: Sequence[Floats], first_row: int
) -> None:
    """Add the product of each chunk's entries and the band to that chunk's total.

    The band is some chunks of the dense matrix, which hold its rows from `first_row` on.
    """
    like, starts = band[0], first_row + chunk_starts(band)
    # The loop checks no bounds, and damaged data must not make it read or write outside them.
    misfit = IndexError("the entries of a sparse product do not fit its shape")
    if like.dtype not in (np.float32, np.float64) or not all(
        _is_packed_like(array, like) for array in (*totals, *band)
    ):
        raise misfit
    # The address that row 0 of the whole matrix would have, if it lay in each chunk's memory.
    row_bytes, add = like.itemsize * like.shape[1], _compile(like.shape[1], like.itemsize)
    origins = np.array([chunk.ctypes.data for chunk in band]) - row_bytes * starts[:-1]
    ones = np.ones(max(map(len, block)), np.float32)
    for total, entries in zip(totals, block, strict=True):
        rows, columns = entries.rows, entries.columns
        weights = ones[: len(rows)] if entries.weights is None else entries.weights
        if not len(rows):
            continue
        if not (
            0 <= rows.min() <= rows.max() < len(total)
            and first_row <= columns[0] <= columns[-1] < starts[-1]
            and (columns[:-1] <= columns[1:]).all()
            and len(columns) == len(rows) == len(weights)
        ):
            raise misfit
        arrays = [array.view() for array in (rows, columns, weights)]
        for array in arrays:
            array.flags.writeable = False  # or numba would compile once for each mix of flags
        add(total.ctypes.data, *arrays, origins, starts[1:])


def _is_packed_like(array: Floats, total: Floats) -> bool:
    is_alike = array.dtype == total.dtype and array.shape[1] == total.shape[1]
    return is_alike and array.flags.c_contiguous


@cache
def _compile(width: int, float_bytes: int) -> Any:
    """The loop for dense rows of this width. Its `total` and `origins` are memory addresses."""

    def add(total: int, rows: Any, columns: Any, weights: Any, origins: Any, ends: Any) -> None:
        last, chunk, chunk_ahead = len(rows) - 1, 0, 0
        for entry in range(len(rows)):
            # Rows lie far apart, so the loop would wait on memory if it did not prefetch them.
            ahead = min(entry + LOOKAHEAD, last)
            while columns[ahead] >= ends[chunk_ahead]:
                chunk_ahead += 1
            prefetch_row(total + row_bytes * rows[ahead])
            prefetch_row(origins[chunk_ahead] + row_bytes * columns[ahead])
            while columns[entry] >= ends[chunk]:
                chunk += 1
            source = origins[chunk] + row_bytes * columns[entry]
            add_row(total + row_bytes * rows[entry], source, weights[entry])

    row_bytes = float_bytes * width
    prefetch_row, add_row = _row_operations(width, float_bytes)
    return numba.njit(add, nogil=True)


def _row_operations(width: int, float_bytes: int) -> tuple[Any, Any]:
    """`prefetch_row` and `add_row` as LLVM vector code. numba would add one float at a time."""
    number = ir.FloatType() if float_bytes == 4 else ir.DoubleType()
    int32, floats, per_line = ir.IntType(32), number.as_pointer(), CACHE_LINE_BYTES // float_bytes

    @intrinsic
    def prefetch_row(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            row = builder.inttoptr(arguments[0], floats)
            shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
            hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
            for offset in {*range(0, width, per_line), width - 1}:
                line = builder.bitcast(builder.gep(row, [int32(offset)]), cgutils.voidptr_t)
                builder.call(hint, [line, int32(0), int32(3), int32(1)])  # read, keep, data

        return numba.void(numba.int64), emit

    @intrinsic
    def add_row(typing: Any, target: Any, source: Any, weight: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            into, out_of = (builder.inttoptr(address, floats) for address in arguments[:2])
            scale = arguments[2] if float_bytes == 4 else builder.fpext(arguments[2], number)
            for offset in range(0, width, per_line):
                vector = ir.VectorType(number, min(per_line, width - offset))
                factor = vector(ir.Undefined)
                for lane in range(vector.count):
                    factor = builder.insert_element(factor, scale, int32(lane))
                sums, terms = (
                    builder.bitcast(builder.gep(row, [int32(offset)]), vector.as_pointer())
                    for row in (into, out_of)
                )
                added = builder.fmul(factor, builder.load(terms, align=1))
                builder.store(builder.fadd(builder.load(sums, align=4), added), sums, align=4)

        return numba.void(numba.int64, numba.int64, numba.float32), emit

    return prefetch_row, add_row
