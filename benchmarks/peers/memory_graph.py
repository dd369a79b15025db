"""A table of the engine as a SciPy matrix on the driver."""

from __future__ import annotations

from typing import Any

from scipy import sparse

from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Entries


def sparse_matrix(engine: Engine, chunks: Pieces[Entries], width: int) -> Any:
    parts = [entries.matrix(width).tocsr() for entries in engine.fetch(chunks)]
    return sparse.vstack(parts, "csr")
