"""How a graph is known again, though its versions differ in some rows.

A *sketch* is a sample of the graph's links, of its users, and of their *signatures*, each taken by
the lowest hashes. A signature is a hash of a user's items, or of their friends' degrees, so it does
not depend on any user's id.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attributes.defend.marks import Hashes, Marks, link_marks
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_of
from leakgauge.graph.chunks import Entries, rows_at
from leakgauge.graph.network import Graph
from leakgauge.graph.rows import LINK_TABLES, Rows, starts_of_runs

SKETCH_SIZE = 256
MIN_OVERLAP = 0.25  # the share of the smaller one's links or signatures that two versions share
# Or else, as when its items were renamed: so many of the same users, as active as before by rank.
MIN_SAME_USERS, MIN_CORRELATION = 30, 0.8
MIN_SIGNED_LINKS = 8  # with fewer, strangers often have the same signature


@dataclass(frozen=True)
class Sketch:
    links: list[int]
    users: list[tuple[int, int]]  # each with their number of links
    signatures: dict[str, list[tuple[int, int]]]  # by table, each with its user

    @classmethod
    def of(cls, engine: Engine, graph: Graph, tables: Mapping[str, Rows]) -> Sketch:
        def first_users(own: Hashes, friends: Entries, behaviors: Entries) -> Hashes:
            counts = (friends.row_counts() + behaviors.row_counts()).astype(np.uint64)
            return _lowest_pairs(np.column_stack([own, counts]))

        def first_links(*given: Any) -> Hashes:
            return _lowest(link_marks(*given))

        marks = Marks.of(engine, graph, "sketch")
        links = [
            engine.reduce(first_links, _lowest, rows, *marks.of_ends(name))
            for name, rows in tables.items()
            if name in LINK_TABLES
        ]
        both = graph.links.friends, graph.links.behaviors
        users = engine.reduce(first_users, _lowest_pairs, marks.users, *both)
        degrees = engine.map(lambda friends: hash_of(friends.row_counts()), graph.links.friends)
        signatures = {
            name: engine.reduce(_signatures, _lowest_pairs, marks.users, own, ends.whole()).tolist()
            for name, own, ends in zip(LINK_TABLES, both, (degrees, marks.items), strict=True)
            if name in tables
        }
        return cls(_lowest(np.zeros(0, np.uint64), *links).tolist(), users.tolist(), signatures)

    def overlap(self, other: Sketch) -> float:
        """The share of the smaller graph's links that the other has too."""
        return _overlap(self.links, other.links)

    def is_version_of(self, other: Sketch) -> bool:
        """The same ids alone are no sign, since many graphs number their users from 1."""
        theirs = dict(other.users)
        counts = [(count, theirs[hashed]) for hashed, count in self.users if hashed in theirs]
        correlations = pd.DataFrame(counts).corr("spearman").to_numpy()
        has_same_users = len(counts) >= MIN_SAME_USERS and correlations[0, 1] >= MIN_CORRELATION
        has_same_rows = any(share > 0.5 for share in self._shares_of_kept_ids(other))
        return bool(has_same_users) or has_same_rows or self.overlap(other) >= MIN_OVERLAP

    def renames_users_of(self, other: Sketch) -> bool:
        """Whether many users have the same row in both, and most of those under another id."""
        return any(share <= 0.5 for share in self._shares_of_kept_ids(other))

    def _shares_of_kept_ids(self, other: Sketch) -> Iterator[float]:
        """For each table in which many signatures agree, the share of those whose users do too."""
        for table in self.signatures.keys() & other.signatures.keys():
            ours, theirs = dict(self.signatures[table]), dict(other.signatures[table])
            shared = ours.keys() & theirs.keys()
            if len(shared) >= MIN_SAME_USERS and _overlap(ours, theirs) >= MIN_OVERLAP:
                yield sum(ours[each] == theirs[each] for each in shared) / len(shared)


def _signatures(users: Hashes, links: Entries, ends: list[Hashes]) -> Hashes:
    """The lowest in one chunk, each with its user. `ends` has a hash for each item or friend."""
    sums = np.zeros(len(users), np.uint64)
    np.add.at(sums, links.rows, rows_at(ends, links.columns))
    return _lowest_pairs(np.column_stack([sums, users])[links.row_counts() >= MIN_SIGNED_LINKS])


def _lowest(*parts: Hashes) -> Hashes:
    return np.unique(np.concatenate(parts))[:SKETCH_SIZE]


def _lowest_pairs(*parts: Hashes) -> Hashes:
    """Of rows with two numbers, one for each of the lowest first numbers."""
    pairs = np.concatenate(parts)
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    return pairs[starts_of_runs(pairs[:, 0])][:SKETCH_SIZE]


def _overlap(*both: Collection[int]) -> float:
    """From the lowest hashes of two sets, the share of the smaller set that the other has too."""
    end = min((max(each) for each in both if len(each) == SKETCH_SIZE), default=np.inf)
    first, second = ({hashed for hashed in each if hashed <= end} for each in both)
    return len(first & second) / max(1, min(len(first), len(second)))
