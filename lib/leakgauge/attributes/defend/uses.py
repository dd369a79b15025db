"""Three things that people do with a graph: recommend, find communities, and count triangles.

Each is done by a library in one task, on a sample if the graph is large.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Counts, Floats, Ids, Reals
from leakgauge.engines.engine import Engine, Pieces, numbers
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import Entries, find_sorted, lowest_rows, row_batches
from leakgauge.graph.communities import MAX_EDGES, louvain_runs
from leakgauge.graph.network import Links
from leakgauge.graph.product import row_means
from leakgauge.graph.rows import Rows

# The recommender learns from the rows of so many random users that it has about this many.
MAX_LEARNED_ROWS = 2_000_000
TESTED_USERS, HELD_OUT_SHARE = 2_500, 0.2
RECOMMENDED_ITEMS, RECOMMENDATIONS = 5_000, 10
RANKS = (8, 16, 32, 64)  # of which the best is taken, for the original as for a release
# Past `MAX_EDGES`, communities are found among so many users who lie close together.
REGION_USERS, REGION_STEPS = 50_000, 10
RUNS = 4  # of Louvain's method on each graph


@dataclass(frozen=True)
class Recall:
    """The share of the held-out real rows that are among their user's recommendations."""

    by_model: float
    by_popularity: float
    held_out: int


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


@dataclass(frozen=True)
class Uses:
    """Measures the original once, and any release against it."""

    engine: Engine  # whose pieces outlive a level
    links: Links
    rows: Mapping[str, Rows]
    seed: int

    @property
    def recommended(self) -> str:
        """The table of which rows are recommended. Without behaviors, friends are."""
        return "behaviors" if self.links.shape.behaviors else "edges"

    @cached_property
    def recall(self) -> Recall | None:
        if self.recommended not in self.rows:
            return None
        with self.engine.stage("recommend") as stage:
            return self.recall_from(stage, self.rows[self.recommended])

    def recall_from(self, engine: Engine, rows: Rows) -> Recall | None:
        """Learn from these rows, but for the held-out ones, wherever a remedy has put those."""
        real, learned = self._real_rows.whole(), engine.map(self._sampler, rows).whole()
        return engine.ask(partial(_recall, self.seed), numbers(1), real, learned)[0]

    @property
    def _sampler(self) -> partial[Counts]:
        shape, is_edges = self.links.shape, self.recommended == "edges"
        share = min(1, MAX_LEARNED_ROWS / (2 * shape.edges if is_edges else shape.behaviors))
        return partial(_sample_rows, self.seed, is_edges, share, TESTED_USERS / shape.linked_users)

    @cached_property
    def _real_rows(self) -> Pieces[Counts]:
        with self.engine.stage("hold out rows") as stage:
            return stage.map(self._sampler, self.rows[self.recommended])

    @cached_property
    def circles(self) -> Circles | None:
        """Those of the original, by a second run of Louvain's method."""
        if not self.links.shape.edges:
            return None
        with self.engine.stage("find communities again") as stage:
            return self.circles_in(stage, self.links.friends)

    def circles_in(self, engine: Engine, friends: Pieces[Entries]) -> Circles:
        (users, communities), seed = self._communities, self.seed

        def compare(_: int, users: Ids, communities: Counts, parts: list[Any]) -> Circles:
            return _circles(_adjacency(parts, len(users)), communities, seed + 2)

        parts = engine.map(_among, friends, users.shared()).whole()
        return engine.ask(compare, numbers(1), users.shared(), communities, parts)[0]

    @cached_property
    def _communities(self) -> tuple[Pieces[Ids], Pieces[Counts]]:
        """One piece each: the sampled users and their communities. `blend` finds its own."""
        friends, seed = self.links.friends, self.seed

        def find(users: Ids, parts: list[Any]) -> Counts:
            return louvain_runs(_adjacency(parts, len(users)), seed + 1, RUNS)

        with self.engine.stage("find communities") as stage:
            users = _sample_region(stage, self.links, seed)
            return users, stage.map(find, users, stage.map(_among, friends, users.shared()).whole())


def _sample_rows(seed: int, is_edges: bool, share: float, tested: float, rows: pa.Table) -> Counts:
    """Rows of a user, an item, and whether the link is held out: 1, or 2 if from this user."""
    ids, others, links = (rows[name].to_numpy() for name in ("id", "other", "link"))
    owners = [links >> 32, links & 0xFFFFFFFF][: 1 + is_edges]
    is_tested = np.any([seeded_draws(seed, "use", each) < min(share, tested) for each in owners], 0)
    is_held = is_tested & (seeded_draws(seed, "held out", links) < HELD_OUT_SHARE)
    if is_edges:
        ids, others, is_held = np.append(ids, others), np.append(others, ids), np.tile(is_held, 2)
    draws = seeded_draws(seed, "use", ids)
    return np.column_stack([ids, others, is_held * (1 + (draws < tested))])[draws < share]


def _recall(seed: int, _: int, real: list[Counts], learned: list[Counts]) -> Recall | None:
    """The recommender is a truncated SVD (PureSVD), which is asked with users' real other rows."""
    from scipy import sparse
    from sklearn.utils.extmath import randomized_svd

    rows, released = np.vstack(real), np.vstack(learned)
    known, hidden, released = (
        rows[rows[:, 2] == 0],
        rows[rows[:, 2] == 2],
        released[released[:, 2] == 0],
    )
    counted, counts = np.unique(known[:, 1], return_counts=True)
    items = np.sort(counted[np.argsort(-counts, kind="stable")[:RECOMMENDED_ITEMS]])
    if len(items) <= 2 * RECOMMENDATIONS or not len(hidden):
        return None

    def matrix(pairs: Counts, users: Counts) -> Any:
        (row, has_user), (column, has_item) = map(find_sorted, (users, items), pairs.T[:2])
        cells = row[has_user & has_item], column[has_user & has_item]
        ones = sparse.csr_array((np.ones(len(cells[0])), cells), (max(1, len(users)), len(items)))
        return (ones > 0).astype(np.float32)

    tested = np.unique(hidden[:, 0])
    asked, wanted = matrix(known, tested), matrix(hidden, tested)
    training = matrix(released, np.unique(released[:, 0]))
    factors = randomized_svd(
        training, min(RANKS[-1], len(items)), n_iter=4, random_state=seed % 2**32
    )[2]
    popularity = matrix(known, np.unique(known[:, 0])).sum(axis=0)

    hits = np.zeros(1 + len(RANKS))
    for part in row_batches(len(tested), len(items)):
        is_known, is_wanted = (each[part].toarray() > 0 for each in (asked, wanted))
        tastes = asked[part] @ factors.T
        for at, scores in enumerate([popularity, *(tastes[:, :n] @ factors[:n] for n in RANKS)]):
            best = np.argpartition(np.where(is_known, np.inf, -scores), RECOMMENDATIONS, axis=1)
            hits[at] += np.take_along_axis(is_wanted, best[:, :RECOMMENDATIONS], axis=1).sum()
    held_out = len(np.unique(hidden, axis=0))
    return Recall(float(hits[1:].max() / held_out), float(hits[0] / held_out), held_out)


def _sample_region(engine: Engine, links: Links, seed: int) -> Pieces[Ids]:
    """All users with friends, or else those with whom a random number is lowest once it has spread.

    Random users would have hardly any friendships among them.
    """
    shape, friends = links.shape, links.friends
    is_large = shape.edges > MAX_EDGES
    most = min(REGION_USERS, int(MAX_EDGES / shape.average_degree)) if is_large else shape.users

    def start(own: Entries) -> Floats:
        return seeded_draws(seed, "region", np.array(own.span))[:, None].astype(np.float32)

    def lowest(own: Entries, heights: Floats) -> Reals:
        return lowest_rows(most, np.column_stack([own.span, heights])[own.row_counts() > 0])

    def join(_: int, parts: list[Any]) -> Ids:
        return np.sort(lowest_rows(most, *parts)[:, 0]).astype(np.int32)

    heights = engine.map(start, friends)
    for _ in range(REGION_STEPS * is_large):
        heights = row_means(engine, friends, heights, shape.chunking, 1)
    return engine.map(join, numbers(1), engine.map(lowest, friends, heights).whole())


def _among(friends: Entries, users: Ids) -> Ids:
    """The two ends of the friendships among these users, as positions among them."""
    (rows, has_own), (columns, has_other) = (
        find_sorted(users, end) for end in (friends.ids, friends.columns)
    )
    return np.array([rows, columns], np.int32)[:, has_own & has_other]


def _adjacency(parts: list[Ids], users: int) -> Any:
    from scipy import sparse

    rows, columns = np.hstack(parts)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (users, users))


def _circles(adjacency: Any, original: Counts, seed: int) -> Circles:
    from sklearn.metrics import normalized_mutual_info_score as agreement

    pairs, random = (
        list(product(original, louvain_runs(adjacency, seed, RUNS))),
        np.random.default_rng(seed),
    )
    agreed = np.mean([agreement(before, now) for before, now in pairs])
    chance = agreement(pairs[0][0], random.permutation(pairs[0][1]))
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
