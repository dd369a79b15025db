"""Communities of friends, by Louvain's method as scikit-network has it. It runs in one task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.arrays import Counts
from leakgauge.engines.engine import Engine, Pieces, numbers
from leakgauge.graph.chunks import Chunking, Entries, chunk_starts

MAX_EDGES = 2_000_000  # that one task takes
# Runs of the method differ, so there are several, but on no more than so many edges in all.
EDGES_OF_RUNS = 1_000_000


def adjacency_of(friends: Sequence[Entries], users: int) -> Any:
    """All chunks of friends as one SciPy array."""
    from scipy import sparse

    return sparse.vstack([chunk.matrix(users) for chunk in friends], "csr")


def louvain_runs(adjacency: Any, seed: int, most: int) -> Counts:
    """Runs by users: their community. Whoever has no friend is alone."""
    from scipy import sparse
    from sknetwork.clustering import Louvain

    if not adjacency.nnz:
        return np.arange(adjacency.shape[0])[None]
    adjacency = sparse.csr_matrix(adjacency)
    runs = np.clip(2 * EDGES_OF_RUNS // adjacency.nnz, 1, most)
    options = {"shuffle_nodes": True, "return_probs": False, "return_aggregate": False}
    seeds = np.random.default_rng(seed).integers(2**32, size=runs).tolist()
    found = [Louvain(random_state=each, **options).fit_predict(adjacency) for each in seeds]
    return np.array(found, np.int64)


def find_communities(
    engine: Engine, friends: Pieces[Entries], chunking: Chunking, seed: int, runs: int
) -> Pieces[Counts]:
    """Users by runs: their community, or -1 if they have no friend."""

    def find(_: int, chunks: list[Entries]) -> Iterator[tuple[int, Counts]]:
        adjacency = adjacency_of(chunks, chunking.rows)
        linked = np.flatnonzero(np.diff(adjacency.indptr))
        found = louvain_runs(adjacency[linked][:, linked], seed, runs)
        communities = np.full((chunking.rows, len(found)), -1)
        communities[linked] = found.T
        return enumerate(np.split(communities, chunk_starts([each.span for each in chunks])[1:-1]))

    mail: Any = engine.send(find, numbers(1), friends.whole())
    communities: Pieces[Counts] = replace(mail, passed_as="piece")  # each chunk gets one piece
    return communities
