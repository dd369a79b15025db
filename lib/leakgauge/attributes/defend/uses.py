"""On arrays: what people do with a graph, which is to recommend and to find communities.

A *sample* has rows of a user, an item, and whether their link is held out: 1, or 2 if it is held
out from this user.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from leakgauge.arrays import Counts, Flags
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import find_sorted, row_batches
from leakgauge.graph.communities import louvain_runs

RECOMMENDED_ITEMS, RECOMMENDATIONS = 5_000, 10
RANKS = (8, 16, 32, 64)  # of which the best is taken, for the original as for a release
NEAREST_USERS = 200  # whose nearest items are looked for
RUNS = 4  # of Louvain's method on each graph


@dataclass(frozen=True)
class Recall:
    """The share of the held-out real rows that are among their user's recommendations."""

    by_model: float
    by_popularity: float
    held_out: int


def recall_of(real: Counts, released: Counts, seed: int) -> Recall | None:
    """A truncated SVD (PureSVD) learns from a release, and is asked with users' real other rows."""
    from sklearn.utils.extmath import randomized_svd

    known, hidden = real[real[:, 2] == 0], real[real[:, 2] == 2]
    items = _commonest_items(known)
    if len(items) <= 2 * RECOMMENDATIONS or not len(hidden):
        return None
    asked, wanted = (_matrix(each, items, np.unique(hidden[:, 0])) for each in (known, hidden))
    training, rank = _matrix(released[released[:, 2] == 0], items), min(RANKS[-1], len(items))
    factors = randomized_svd(training, rank, n_iter=4, random_state=seed % 2**32)[2]
    popularity = _matrix(known, items).sum(axis=0)

    hits = np.zeros(1 + len(RANKS))
    for part in row_batches(asked.shape[0], len(items)):
        is_known, is_wanted = (each[part].toarray() > 0 for each in (asked, wanted))
        tastes = asked[part] @ factors.T
        for at, scores in enumerate([popularity, *(tastes[:, :n] @ factors[:n] for n in RANKS)]):
            best = np.argpartition(np.where(is_known, np.inf, -scores), RECOMMENDATIONS, axis=1)
            hits[at] += np.take_along_axis(is_wanted, best[:, :RECOMMENDATIONS], axis=1).sum()
    held_out = len(np.unique(hidden, axis=0))
    return Recall(float(hits[1:].max() / held_out), float(hits[0] / held_out), held_out)


@dataclass(frozen=True, eq=False)
class NearestItems:
    """For some users, the popular items that a nearest-neighbour recommender would put first."""

    users: Counts
    items: Counts
    nearest: Flags  # users by items

    @classmethod
    def of(cls, real: Counts, seed: int) -> NearestItems:
        users, items = np.unique(real[:, 0]), _commonest_items(real)
        users = np.sort(users[np.argsort(seeded_draws(seed, "utility", users))[:NEAREST_USERS]])
        return cls(users, items, _nearest(real, users, items))

    def share_kept(self, released: Counts) -> float:
        still_near = self.nearest & _nearest(released, self.users, self.items)
        return float(still_near.sum() / max(1, self.nearest.sum()))


def _nearest(sample: Counts, users: Counts, items: Counts) -> Flags:
    """An item's score is the sum of its cosine similarities to the user's own items."""
    likes = _matrix(sample, items)
    scale = np.maximum(likes.sum(axis=0), 1).astype(float) ** -0.5
    queries = np.ascontiguousarray((_matrix(sample, items, users).toarray() * scale).T)
    parts = (likes[part] for part in row_batches(likes.shape[0], max(1, len(users))))
    scores = np.round(np.transpose(sum(part.T @ (part @ queries) for part in parts)) * scale, 6)
    is_near = np.zeros(scores.shape, bool)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :RECOMMENDATIONS]
    np.put_along_axis(is_near, best, True, axis=1)
    return np.asarray(is_near & (scores > 0))


def _commonest_items(sample: Counts) -> Counts:
    items, counts = np.unique(sample[:, 1], return_counts=True)
    return np.sort(items[np.argsort(-counts, kind="stable")[:RECOMMENDED_ITEMS]])


def _matrix(sample: Counts, items: Counts, users: Counts | None = None) -> Any:
    """Ones where these users, or else all of the sample's, have these items."""
    from scipy import sparse

    users = np.unique(sample[:, 0]) if users is None else users
    (row, has_user), (column, has_item) = map(find_sorted, (users, items), sample.T[:2])
    cells = row[has_user & has_item], column[has_user & has_item]
    ones = sparse.csr_array((np.ones(len(cells[0])), cells), (max(1, len(users)), len(items)))
    return (ones > 0).astype(np.float32)


@dataclass(frozen=True)
class Circles:
    """Each figure stands beside what a graph without any structure would have."""

    agreement: float  # of its communities with the original's, as NMI; a mean over runs
    chance_agreement: float
    clustering: float  # the share of the paths of two friendships that a third one closes
    chance_clustering: float

    @property
    def extra_clustering(self) -> float:
        return self.clustering - self.chance_clustering

    @property
    def is_clustered(self) -> bool:
        return self.extra_clustering > max(0.01, self.chance_clustering / 2)


def circles_of(adjacency: Any, original: Counts, seed: int) -> Circles:
    """`original` has the original's communities, as `louvain_runs` gives them."""
    from sklearn.metrics import normalized_mutual_info_score as agreement

    pairs = list(product(original, louvain_runs(adjacency, seed, RUNS)))
    agreed = np.mean([agreement(before, now) for before, now in pairs])
    chance = agreement(pairs[0][0], np.random.default_rng(seed).permutation(pairs[0][1]))
    degrees = np.diff(adjacency.indptr).astype(float)
    paths = degrees @ (degrees - 1)
    clustering = 6 * _count_triangles(adjacency) / paths if paths else 0.0
    by_chance = paths**2 / max(1, degrees.sum()) ** 3  # in a random graph with the same degrees
    return Circles(*map(float, (agreed, chance, clustering, by_chance)))


def _count_triangles(adjacency: Any) -> float:
    """By SciPy's product, as scikit-network's count takes time of the users times the edges.

    Each edge points to its end with more friends, so that a hub starts few paths.
    """
    from scipy import sparse

    order = np.argsort(np.diff(adjacency.indptr), kind="stable")
    upward = sparse.triu(adjacency[order][:, order], format="csr")
    parts = (upward[start : start + 1_000] for start in range(0, len(order), 1_000))
    return float(sum((part @ upward).multiply(part).sum() for part in parts))
