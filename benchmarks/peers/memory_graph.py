"""A graph as SciPy matrices on the driver, for single-machine peers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.attributes.methods.signals import GraphAttacker
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Entries


def dense_matrix(engine: Engine, chunks: Pieces[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(engine.fetch(chunks))


def sparse_matrix(engine: Engine, chunks: Pieces[Entries], width: int) -> Any:
    parts = [entries.matrix(width).tocsr() for entries in engine.fetch(chunks)]
    return sparse.vstack(parts, "csr")


def row_means(matrix: Any) -> Any:
    """The matrix that takes a mean over each row's entries."""
    return sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-30)) @ matrix


@dataclass(frozen=True, eq=False)
class MemoryGraph:
    friends: Any
    behaviors: Any
    labels: NDArray[np.float64]  # users by values, for the training users

    @classmethod
    def of(cls, attacker: GraphAttacker) -> MemoryGraph:
        engine, links = attacker.engine, attacker.links
        return cls(
            sparse_matrix(engine, links.friends, links.shape.users),
            sparse_matrix(engine, links.behaviors, links.shape.items).astype(float),
            dense_matrix(engine, attacker.training.has_value).astype(float),
        )
