"""A stored graph as SciPy matrices on the driver, for single-machine peers. No job does this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import functions as F
from scipy import sparse

from leakgauge.attributes.split import Training
from leakgauge.graph.store import GraphStore


def adjacency(store: GraphStore) -> Any:
    edges: pd.DataFrame = store.table("edges").toPandas()
    users = store.shape.users
    upper = sparse.csr_array(
        (np.ones(len(edges), np.float32), (edges.src, edges.dst)), (users, users)
    )
    return (upper + upper.T).tocsr()


def row_means(matrix: Any) -> Any:
    """The matrix that takes a mean over each row's entries."""
    return sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-30)) @ matrix


@dataclass(frozen=True, eq=False)
class MemoryGraph:
    friends: Any
    behaviors: Any
    labels: NDArray[np.float64]  # users by values, for the training users

    @classmethod
    def of(cls, store: GraphStore, training: Training) -> MemoryGraph:
        shape = store.shape
        rated: pd.DataFrame = store.table("behaviors").toPandas()
        held: pd.DataFrame = training.labels.select(
            "id", F.explode("held").alias("place")
        ).toPandas()
        labels = np.zeros((shape.users, len(training.values)))
        labels[held.id, held.place] = 1
        places = rated.id.astype(int), rated["item"].astype(int)
        behaviors = sparse.csr_array(
            (rated.value.astype(float), places), (shape.users, shape.items)
        )
        return cls(adjacency(store), behaviors, labels)
