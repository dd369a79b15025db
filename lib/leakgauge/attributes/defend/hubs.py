"""Finding some of a graph's users in another version of it, without ids or items' names.

A *hub* is a user who has many friends or items in common with other hubs, and is told by how many
with each. The pattern of those numbers outlasts the change of many rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.linalg import matrix_rank
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Ids
from leakgauge.attributes.defend.marks import Hashes
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Chunking, Entries, find_sorted

HUBS = 128
# The matching can settle on wrong pairs, so it starts several times. These are the weights that
# the hubs' numbers of links have at each start, and in the later rounds.
FIRST_WEIGHTS, LATER_WEIGHT = (1, 8, 64), 0.5
# The share of the pairs that each round builds on. Some hubs of one graph are none in the other.
ANCHORS = [1.0] * 8 + [0.75] * 12
MIN_ANCHORS_MET = 32  # a hub that shares links with fewer anchors resembles strangers by chance
MIN_RANK = 64  # a simpler pattern, as from a few dozen items, recurs among strangers
CLEAR_LEAD = 2  # a match is clear if the squared distance to the next best is so many times its own

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Hubs:
    users: list[int]  # their marks
    shared: list[list[int]]  # for each two, the ends that both have; for one, all that it has

    @classmethod
    def of(
        cls,
        engine: Engine,
        marks: Pieces[Hashes],
        scores: Pieces[Counts],
        links: Pieces[Entries],
        ends: Chunking,
    ) -> Hubs:
        """The users with the highest scores above 0. `ends` splits their friends, or the items."""

        def highest(*parts: Hashes) -> Hashes:
            rows = np.concatenate(parts)
            return rows[np.lexsort(rows.T)[-HUBS:]]

        def candidates(own: Hashes, score: Counts) -> Hashes:
            return highest(np.column_stack([own, score.astype(np.uint64)])[score > 0])

        users = np.sort(engine.reduce(candidates, highest, marks, scores)[:, 0])

        def send_links(own: Hashes, entries: Entries) -> Iterator[tuple[int, pa.Table]]:
            hubs = np.flatnonzero(np.isin(own, users))
            theirs = entries[find_sorted(hubs, entries.rows)[1]]
            rows = {"hub": np.searchsorted(users, own[theirs.rows]), "end": theirs.columns}
            return ends.scatter(theirs.columns, pa.table(rows))

        def count_shared(chunk: int, mail: list[pa.Table]) -> NDArray[np.int64]:
            span = ends.span(chunk)
            has = np.zeros((len(users), len(span)), np.float32)
            for rows in mail:
                has[rows["hub"].to_numpy(), rows["end"].to_numpy() - span.start] = 1
            return (has @ has.T).astype(np.int64)

        sent = engine.send(send_links, marks, links)
        return cls(users.tolist(), engine.reduce(count_shared, np.add, ends.chunks, sent).tolist())

    def matches(self, other: Hubs) -> list[tuple[int, int]]:
        """The marks of our hubs and of the other graph's that are clearly the same user."""
        if any(not each.users or matrix_rank(each.shared) < MIN_RANK for each in (self, other)):
            return []
        (our_sizes, ours), (their_sizes, theirs) = self._pattern(), other._pattern()
        if not (ours.any() and theirs.any()):
            return []
        size_gaps = np.subtract.outer(our_sizes, their_sizes) ** 2
        ours, theirs = ours / ours.mean(), theirs / theirs.mean()
        size_gaps *= ours.var()  # in the units of the other distances
        shares = np.linspace(0, 1, HUBS)
        spreads = _distances(*(np.quantile(each, shares, axis=1).T for each in (ours, theirs)))
        starts = (spreads + weight * size_gaps for weight in FIRST_WEIGHTS)
        pairs = max((_clear_pairs(ours, theirs, start, size_gaps) for start in starts), key=len)
        return [(self.users[first], other.users[second]) for first, second in pairs]

    def _pattern(self) -> tuple[Matrix, Matrix]:
        """The logarithms of the hubs' relative sizes, and how alike each two hubs are."""
        shared = np.array(self.shared, float)
        sizes = shared.diagonal().copy()
        np.fill_diagonal(shared, 0)
        likeness = np.sqrt(shared / np.sqrt(np.outer(sizes, sizes)))  # the root evens the noise
        # A cell that stood out on the diagonal would make any two anchors confirm each other.
        np.fill_diagonal(likeness, likeness.max(axis=1))
        return np.log(sizes / sizes.mean()), likeness


def _clear_pairs(ours: Matrix, theirs: Matrix, costs: Matrix, size_gaps: Matrix) -> Ids:
    """Pair the hubs, take the surest pairs as anchors, and pair again by the likeness to those."""
    from scipy.optimize import linear_sum_assignment

    for share in ANCHORS:
        first, second = linear_sum_assignment(costs)
        rivals = np.partition(costs[first], 2)[:, 2]
        surest = np.argsort(costs[first, second] / rivals.clip(1e-9))[: int(share * len(first))]
        to_ours, to_theirs = ours[:, first[surest]], theirs[:, second[surest]]
        distances = _distances(to_ours, to_theirs)
        costs = distances + LATER_WEIGHT * size_gaps
    nearest, ordered = distances.argmin(axis=1), np.sort(distances)
    is_clear = CLEAR_LEAD * ordered[:, 0] < ordered[:, 1]
    is_clear &= distances.argmin(axis=0)[nearest] == np.arange(len(ours))
    is_clear &= np.count_nonzero(to_ours, axis=1) >= MIN_ANCHORS_MET
    return np.column_stack([np.flatnonzero(is_clear), nearest[is_clear]])


def _distances(first: Matrix, second: Matrix) -> Matrix:
    """The mean squared difference between each row of the first and each of the second."""
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(first, second, "sqeuclidean") / first.shape[1])
