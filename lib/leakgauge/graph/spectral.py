"""The spectral radius of the adjacency matrix, by Lanczos' method on the shared product.

Unlike power iteration it does not oscillate on bipartite graphs, and it needs far fewer products.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Chunking, Entries
from leakgauge.graph.product import multiply

VectorPair = NDArray[np.float64]  # two columns, with a row for each user of a chunk

# Of the eigenvector's residual, relative to the radius. The radius itself is far more exact.
TOLERANCE = 1e-3
MAX_STEPS = 40


def spectral_radius(engine: Engine, friends: Pieces[Entries], chunking: Chunking) -> float:
    """The largest eigenvalue, approached from below."""
    state = engine.map(lambda entries: np.tile([1.0, 0.0], (len(entries.span), 1)), friends)
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    alpha, beta = 0.0, float(np.sqrt(chunking.rows))
    for step in range(1, MAX_STEPS + 1):
        before, advance = state, partial(_lanczos_step, alpha, beta)
        state = multiply(engine, friends, [before], advance, before, chunking=chunking, width=4)
        engine.drop(before)
        (ww, wv), (_, vv) = np.sum(state.answers, axis=0)
        alpha = wv / vv
        beta = float(np.sqrt(max(0.0, ww - alpha * wv)))
        diagonal.append(alpha)
        eigenvalues, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(off_diagonal, -1))
        engine.show_progress(f"step {step}, about {eigenvalues[-1]:.4g}")
        if beta * abs(vectors[-1, -1]) <= TOLERANCE * eigenvalues[-1]:
            break
        off_diagonal.append(beta)
    engine.drop(state)
    return float(f"{eigenvalues[-1]:.9g}")  # the last digits would differ between machines


def _lanczos_step(
    alpha: float, beta: float, product: VectorPair, before: VectorPair
) -> PieceAndAnswer[VectorPair]:
    """One step on the adjacency matrix M, from the columns (w, v) and their `product` with M.

    The next columns are w' = M v' - beta v and v' = (w - alpha v) / beta. The answer is their inner
    products, from which the driver gets the next alpha and beta.
    """
    coefficients = np.array([1.0, -alpha]) / beta
    state = np.column_stack([product @ coefficients - beta * before[:, 1], before @ coefficients])
    return PieceAndAnswer(state, state.T @ state)
