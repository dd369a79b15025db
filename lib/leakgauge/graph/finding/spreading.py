"""Matching a whole graph of friendships in one task, and telling which friends could be matched.

`spread` is the attack of Narayanan and Shmatikov (2009). The attacker has a graph with names, and
knows the rows of a few users, the *seeds*. A low figure from it proves little, since in a sparse
graph the seeds may spread nowhere. So lookup.py also searches by friends whose rows are taken to
be known, and `_look_alikes` says for which friends that is a fair assumption.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy import sparse

from leakgauge.arrays import Counts, Flags, Ids, Reals
from leakgauge.compiling import compiled
from leakgauge.engines.engine import Engine, numbers
from leakgauge.engines.hashing import hash_numbers, hash_of, seeded_draws
from leakgauge.graph.chunks import Entries
from leakgauge.graph.communities import adjacency_of
from leakgauge.graph.finding.rows import ChunkRows, fields_of, pieces_of, searched_columns
from leakgauge.graph.network import Graph

USERS_PER_SEED = 45  # which is 50 seeds in a college of 2,200
KNOWN_FRIENDSHIPS = 0.5
MAX_ROUNDS = 30
LOOK_ALIKE_STEPS = 3  # how far around two users the graph must be the same
REACHED_AT_ONCE = 2_000  # users whose friends of friends are listed together
# What fits one task: users and ends of friendships, and paths of two friendships.
MAX_ENTRIES = 2_000_000
MAX_PATHS = 200_000_000


@dataclass(frozen=True, eq=False)
class Matching:
    seeds: int
    # For each target:
    is_seed: Flags
    known: Counts  # friendships
    best_rows: Counts
    found: Reals
    # For each friend who was asked about, with the links' cells and without them:
    look_alikes: tuple[Counts, Counts]


@compiled
def _score(common: Any, degree: Any, expected_degree: Any) -> Any:
    """A pair's matched friends in common, over the root of the larger degree.

    The paper takes the row's degree alone, which matches hubs to rows with a single friend.
    """
    return common / np.sqrt(np.maximum(degree, expected_degree))


@compiled
def _best_matches(ours: Any, theirs: Any, partners: Counts, ratio: float) -> Any:
    """For each of our users: one best of their users, its score, and how many have that score.

    Each graph is the `indptr` and `indices` of its adjacency matrix. Theirs has `ratio` times as
    many friendships.
    """
    our_starts, our_friends = ours
    their_starts, their_friends = theirs
    size = len(partners)
    best, top, ties = np.full(size, -1), np.zeros(size), np.zeros(size, np.int64)
    common, scored = np.zeros(size, np.int32), np.empty(size, np.int32)
    for user in range(size):
        count, expected = 0, ratio * (our_starts[user + 1] - our_starts[user])
        for friend in our_friends[our_starts[user] : our_starts[user + 1]]:
            partner = partners[friend]
            if partner >= 0:
                for row in their_friends[their_starts[partner] : their_starts[partner + 1]]:
                    if not common[row]:
                        scored[count] = row
                        count += 1
                    common[row] += 1
        for at in range(count):
            candidate = scored[at]
            degree = their_starts[candidate + 1] - their_starts[candidate]
            score = _score(common[candidate], degree, expected)
            common[candidate] = 0
            if score > top[user]:
                best[user], top[user], ties[user] = candidate, score, 0
            if score == top[user]:
                ties[user] += 1
    return best, top, ties


def _matches(ours: Any, theirs: Any, partners: Counts) -> Any:
    arrays = ((graph.indptr, graph.indices) for graph in (ours, theirs))
    return _best_matches(*arrays, partners, theirs.nnz / max(1, ours.nnz))


def spread(named: Any, released: Any, seeds: Counts) -> Counts:
    """The row that is matched to each named user, or -1. `seeds` has the same for the start.

    Each round matches anew the pairs who are each other's one best match, so early errors heal.
    """
    users, rows = np.arange(len(seeds)), seeds
    is_free = (seeds < 0), ~np.isin(users, seeds)
    for _ in range(MAX_ROUNDS):
        owners = np.full(len(seeds), -1)
        owners[rows[rows >= 0]] = users[rows >= 0]
        best, _, ties = _matches(named, released, rows)
        back, _, back_ties = _matches(released, named, owners)
        is_mutual = (ties == 1) & (back_ties[best] == 1) & (back[best] == users)
        before, rows = rows, np.where(is_mutual & is_free[0] & is_free[1][best], best, seeds)
        if np.array_equal(before, rows):
            break
    return rows


def _judge(named: Any, released: Any, rows: Counts) -> tuple[Counts, Reals]:
    """Each user's number of best rows, and the chance that a guess among those is their own."""
    _, top, ties = _matches(named, released, rows)
    matched = np.flatnonzero(rows >= 0)
    pairs = sparse.csr_array((np.ones(len(matched)), (matched, rows[matched])), named.shape)
    common = (named @ pairs).multiply(released).sum(axis=1)
    expected = released.nnz / max(1, named.nnz) * np.diff(named.indptr)
    is_best = (common > 0) & (_score(common, np.diff(released.indptr), expected) == top)
    return ties, is_best / np.maximum(ties, 1)


def _colours(friends: Any, *marks: Any) -> list[Any]:
    """For each kind of users' marks, a hash of those and of the graph around each user.

    This is colour refinement. That cannot see cycles, so it starts from the number of users within
    two steps.
    """
    friends, parts = friends.astype(np.uint64), range(0, friends.shape[0], REACHED_AT_ONCE)
    rows = (friends[start : start + REACHED_AT_ONCE] for start in parts)
    reach = np.concatenate([np.diff((part @ friends + part).indptr) for part in rows])
    colours = [hash_of(reach, each) for each in marks]
    for _ in range(LOOK_ALIKE_STEPS):
        colours = [hash_of(each, friends @ hash_numbers(each)) for each in colours]
    return colours


def _look_alikes(colours: Any) -> Counts:
    """How many users have each one's colour. Without seeds, they cannot be told apart locally."""
    _, kinds, sizes = np.unique(colours, return_inverse=True, return_counts=True)
    return sizes[kinds]


def match_whole_graph(
    engine: Engine,
    original: Graph,
    released: Graph,
    targets: Ids,
    friends: Ids,
    seed: int,
) -> Matching | None:
    """Spread from seeds and judge the `targets`, and count the `friends`' look-alikes.

    Returns None if the graph is too large for one task.
    """
    both, size = (original.links.friends, released.links.friends), original.links.shape.users
    if size + 2 * max(graph.links.shape.edges for graph in (original, released)) > MAX_ENTRIES:
        return None
    paths = engine.ask(lambda *chunks: [np.sum(each.row_counts() ** 2) for each in chunks], *both)
    if np.sum(paths, axis=0).max() > MAX_PATHS:
        return None
    columns, is_changed = searched_columns(released), released is not original

    def mark(*pieces: Any) -> Any:
        """Two hashes of each user's rows: with their cells and without. Friends have no names."""
        rows = ChunkRows.of(columns, *pieces)
        marks = np.zeros((2, len(rows.span)), np.uint64)
        for index, field in enumerate(fields_of(columns)):
            cells = rows.cells(field, rows.links[field.table])
            subjects: Any = 0 if field.table == "edges" else cells.subjects
            hashes = hash_of(index, subjects, hash_of(cells.texts)[cells.codes])
            for sums in marks[: 1 if field.column else 2]:
                np.add.at(sums, cells.owners, hashes)
        return marks

    def match(_: int, before: list[Entries], after: list[Entries], marks: list[Any]) -> Matching:
        named = adjacency_of([_known(each, seed) for each in before], size)
        graph = adjacency_of(after, size)
        linked = np.flatnonzero(np.concatenate([each.row_counts() for each in before]))
        chosen = linked[np.argsort(hash_of(seed, "seed", linked))]
        chosen = chosen[: ceil(len(linked) / USERS_PER_SEED)]
        seeds = np.full(size, -1)
        seeds[chosen] = chosen
        ties, found = _judge(named, graph, spread(named, graph, seeds))
        plain, *marked = _colours(graph, 0, *np.hstack(marks))
        if is_changed:  # whoever keeps surroundings that are theirs alone is found under any id
            (own,) = _colours(adjacency_of(before, size), 0)
            is_kept = np.isin(own, plain[_look_alikes(plain) == 1]) & (_look_alikes(own) == 1)
            found = np.maximum(found, is_kept)
        with_cells, bare = (_look_alikes(each)[friends] for each in marked)
        is_seed, known = seeds[targets] >= 0, np.diff(named.indptr)[targets]
        judged = is_seed, known, ties[targets], found[targets]
        return Matching(len(chosen), *judged, (with_cells, bare))

    marks = engine.map(mark, *pieces_of(released))
    (matching,) = engine.ask(match, numbers(1), *(each.whole() for each in (*both, marks)))
    engine.drop(marks)
    return matching


def _known(friends: Entries, seed: int) -> Entries:
    ends = np.minimum(friends.ids, friends.columns), np.maximum(friends.ids, friends.columns)
    return friends[seeded_draws(seed, "friendship", *ends) < KNOWN_FRIENDSHIPS]
