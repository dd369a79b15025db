"""The spectral radius of the adjacency matrix, by Lanczos' method on the shared product.

Unlike power iteration it does not oscillate on bipartite graphs, and it needs far fewer products.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.graph.chunks import Cut, Entries
from leakgauge.graph.product import multiply

Columns = NDArray[np.float64]

TOLERANCE = 1e-3  # of the residual, relative to the radius; the radius itself is far closer
MAX_STEPS = 40


def spectral_radius(engine: Engine, friends: Pieces[Entries], cut: Cut) -> float:
    """The largest eigenvalue, approached from below."""
    state = engine.map(lambda own: np.tile([1.0, 0.0], (len(own.span), 1)), friends)
    diagonal: list[float] = []
    beside: list[float] = []
    alpha, beta = 0.0, float(np.sqrt(cut.rows))
    for step in range(1, MAX_STEPS + 1):
        before, advance = state, partial(_advance, alpha, beta)
        state = multiply(engine, friends, [before], advance, before, cut=cut, width=4)
        engine.drop(before)
        (ww, wv), (_, vv) = np.sum(state.answers, axis=0)
        alpha = wv / vv
        beta = float(np.sqrt(max(0.0, ww - alpha * wv)))
        diagonal.append(alpha)
        roots, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
        engine.tell(f"step {step}, about {roots[-1]:.4g}")
        if beta * abs(vectors[-1, -1]) <= TOLERANCE * roots[-1]:
            break
        beside.append(beta)
    engine.drop(state)
    return float(f"{roots[-1]:.9g}")  # the last digits would differ between machines


def _advance(alpha: float, beta: float, product: Columns, before: Columns) -> Answered[Columns]:
    """From columns (w, v), the next vector v' = (w - alpha v) / beta and w' = M v' - beta v."""
    mix = np.array([1.0, -alpha]) / beta
    state = np.column_stack([product @ mix - beta * before[:, 1], before @ mix])
    return Answered(state, state.T @ state)
