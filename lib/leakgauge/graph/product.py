"""The product of a sparse matrix and a dense one, which every linear method shares.

A task computes a block of chunks. It is given the whole dense matrix, and reads it one band of rows
after another. So it holds only its own sums, and a matrix that is mapped from files need not fit in
memory. The spectral radius is found by repeating that product.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Floats
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Chunking, Dense, Entries, chunk_starts

BAND_BYTES = 1 << 30
SCIPY_BAND_BYTES = 128 << 20  # SciPy needs a copy of the band in one piece
# A smaller dense matrix goes through SciPy: compiling the kernel would take longer than it saves.
MIN_KERNEL_CELLS = 8_000_000

VectorPair = NDArray[np.floating]  # two columns, with a row for each user of a chunk

# Of the eigenvector's residual, relative to the radius. Each step is a pass over the graph, so a
# large one gets the looser of these, and 32-bit floats.
LANCZOS_TOLERANCE, LOOSE_TOLERANCE = 1e-4, 1e-2
MANY_USERS = 1_000_000
MIN_LOOSE_STEPS = 8  # so that a small, dense part of the graph has had time to show
MAX_LANCZOS_STEPS = 40


def multiply(
    engine: Engine,
    matrix: Pieces[Entries],
    operands: Sequence[Pieces[Any]],
    finish: Callable[..., Any],
    *extras: Pieces[Any],
    chunking: Chunking,
    width: int,
) -> Pieces[Any]:
    """Multiply `matrix` by the dense `operands`, which stand one below the other.

    Each chunk's new piece is `finish(product, *extras)`, from its rows of the product and its
    pieces of the `extras`. `finish` may overwrite the product.
    """
    wholes = [operand.whole() for operand in operands]
    work = partial(_multiply_block, finish, len(operands))
    return engine.map_blocks(
        work, matrix, *wholes, *extras, key_bytes=4 * chunking.chunk_rows * width
    )


def _multiply_block(
    finish: Callable[..., Any], operands: int, block: Sequence[Entries], *inputs: Sequence[Any]
) -> Iterator[Any]:
    dense = [chunk for operand in inputs[:operands] for chunk in operand]
    starts, width, dtype = chunk_starts(dense), dense[0].shape[1], dense[0].dtype
    is_compiled = starts[-1] * width >= MIN_KERNEL_CELLS
    add, band_bytes = (_by_kernel, BAND_BYTES) if is_compiled else (_by_scipy, SCIPY_BAND_BYTES)
    bands = np.flatnonzero(np.diff(starts[:-1] * width * dtype.itemsize // band_bytes)) + 1
    totals = [np.zeros((len(entries.span), width), dtype) for entries in block]
    for first, last in zip([0, *bands], [*bands, len(dense)], strict=True):
        limits = starts[[first, last]].astype(np.int32)
        within = [entries[slice(*np.searchsorted(entries.columns, limits))] for entries in block]
        add(totals, within, dense[first:last], int(starts[first]))
    for extras in zip(block, *inputs[operands:], strict=True):
        yield finish(totals.pop(0), *extras[1:])


def multiply_chunk(entries: Entries, dense: Floats) -> Floats:
    """One chunk's rows of the product with a dense matrix that the task already holds."""
    total = np.zeros((len(entries.span), dense.shape[1]), dense.dtype)
    add = _by_kernel if dense.size >= MIN_KERNEL_CELLS else _by_scipy
    add([total], [entries], [dense], 0)
    return total


def _by_scipy(
    totals: Sequence[Floats], block: Sequence[Entries], band: Sequence[Floats], first_row: int
) -> None:
    joined = band[0] if len(band) == 1 else np.concatenate(band)
    for total, entries in zip(totals, block, strict=True):
        shifted = replace(entries, columns=entries.columns - np.int32(first_row))
        total += shifted.matrix(len(joined)) @ joined


def _by_kernel(
    totals: Sequence[Floats], block: Sequence[Entries], band: Sequence[Floats], first_row: int
) -> None:
    from leakgauge.graph.kernel import add_products

    add_products(totals, block, band, first_row)


def mean_over_entries(product: Floats, entries: Entries) -> Floats:
    """A `finish` that turns each row's sum into a mean."""
    product /= np.maximum(entries.row_counts(), 1).astype(np.float32)[:, None]
    return product


def row_means(
    engine: Engine, matrix: Pieces[Entries], state: Dense, chunking: Chunking, width: int
) -> Dense:
    """For each row of `matrix`, the mean of the state over its entries, such as over friends."""
    return multiply(
        engine, matrix, [state], mean_over_entries, matrix, chunking=chunking, width=width
    )


def spectral_radius(engine: Engine, friends: Pieces[Entries], chunking: Chunking) -> float:
    """The adjacency matrix's largest eigenvalue, by Lanczos' method from the users' degrees.

    Unlike power iteration it does not oscillate on bipartite graphs, and needs far fewer products.
    It approaches from below, so its bound on the error is added: Theorem 2's limit then holds.
    """
    is_large = chunking.rows >= MANY_USERS
    kind = np.float32 if is_large else np.float64
    state = engine.map(
        lambda own: _with_products(np.outer(own.row_counts(), [1, 0]), kind), friends
    )
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    alpha, beta = 0.0, float(np.sqrt(np.sum(state.answers, axis=0)[0, 0]))
    for step in range(1, MAX_LANCZOS_STEPS + 1):
        before, advance = state, partial(_lanczos_step, alpha, beta)
        state = multiply(engine, friends, [before], advance, before, chunking=chunking, width=4)
        engine.drop(before)
        (ww, wv), (_, vv) = np.sum(state.answers, axis=0)
        alpha = wv / vv
        beta = float(np.sqrt(max(0.0, ww - alpha * wv)))
        diagonal.append(alpha)
        eigenvalues, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(off_diagonal, -1))
        engine.show_progress(f"step {step}, about {eigenvalues[-1]:.4g}")
        tolerance = LOOSE_TOLERANCE if is_large and step >= MIN_LOOSE_STEPS else LANCZOS_TOLERANCE
        if (error := beta * abs(vectors[-1, -1])) <= tolerance * eigenvalues[-1]:
            break
        off_diagonal.append(beta)
    engine.drop(state)
    return float(f"{eigenvalues[-1] + error:.7g}")  # the last digits would differ between machines


def _lanczos_step(
    alpha: float, beta: float, product: VectorPair, before: VectorPair
) -> PieceAndAnswer[VectorPair]:
    """One step on the adjacency matrix M, from the columns (w, v) and their `product` with M.

    The next columns are w' = M v' - beta v and v' = (w - alpha v) / beta. The answer is their inner
    products, from which the driver gets the next alpha and beta.
    """
    coefficients = np.array([1.0, -alpha]) / beta
    columns = product @ coefficients - beta * before[:, 1], before @ coefficients
    return _with_products(np.column_stack(columns), before.dtype)


def _with_products(columns: NDArray[Any], kind: Any) -> PieceAndAnswer[VectorPair]:
    return PieceAndAnswer(columns.astype(kind), np.matmul(columns.T, columns, dtype=float))
