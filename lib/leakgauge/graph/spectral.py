"""The spectral radius of the adjacency matrix, by Lanczos' method on the shared product.

Unlike power iteration it does not oscillate on bipartite graphs, and it needs far fewer products.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from leakgauge.graph import dense
from leakgauge.graph.dense import Floats
from leakgauge.graph.grid import Capacity, plan_grid
from leakgauge.graph.product import Piece, Sums, multiply
from leakgauge.graph.tiles import cut_tiles, open_tiles
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

TOLERANCE = 1e-3  # of the residual, relative to the radius; the radius itself is far closer
MAX_STEPS = 40


def spectral_radius(
    tiles: Location, users: int, entries: int, chunk_rows: int, workspace: Workspace
) -> float:
    """The largest eigenvalue, approached from below."""
    if not entries:
        return 0.0
    # The recurrence mixes the state's two columns, so they must stay in one slice.
    grid = plan_grid(users, 2, entries, chunk_rows, Capacity.of(workspace.spark), fixed_slices=1)
    scratch = workspace / "lanczos"
    cut_tiles(tiles, grid, scratch / "tiles")
    matrix = open_tiles(tiles, grid, scratch / "tiles")
    start = np.array([1, 0], np.float32)
    state = dense.from_chunks(
        lambda chunk: np.tile(start, (len(grid.chunk_range(chunk)), 1)), grid, scratch / "0"
    )
    diagonal: list[float] = []
    beside: list[float] = []
    alpha, beta = 0.0, float(np.sqrt(users))
    for step in range(1, MAX_STEPS + 1):
        state, sums = multiply(
            matrix, state, partial(_advance, alpha, beta), scratch / str(step % 2)
        )
        (ww, wv), (_, vv) = sums
        alpha = wv / vv
        beta = float(np.sqrt(max(0.0, ww - alpha * wv)))
        diagonal.append(alpha)
        roots, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
        workspace.progress.advance(f"step {step}, about {roots[-1]:.4g}")
        if beta * abs(vectors[-1, -1]) <= TOLERANCE * roots[-1]:
            break
        beside.append(beta)
    scratch.delete()
    return float(roots[-1])


def _advance(alpha: float, beta: float, piece: Piece) -> tuple[Floats, Sums]:
    """From columns (w, v), the next vector v' = (w - alpha v) / beta and w' = M v' - beta v."""
    mix = np.array([1.0, -alpha]) / beta
    following = piece.operand @ mix
    state = np.column_stack([piece.product @ mix - beta * piece.operand[:, 1], following])
    stored = state.astype(np.float32)
    return stored, stored.T.astype(np.float64) @ stored
