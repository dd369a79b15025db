"""How a graph is known again, though its versions differ in their rows or in their users' ids.

The *sketch* of a table is a sample of its links, of its users, and of their *signatures*, each
taken by the lowest hashes; and its hubs. A signature is a hash of all the degrees of a user's
friends, or of a few of their items. Signatures and hubs find a user whatever their id has become.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Counts
from leakgauge.attributes.defend.hubs import Hubs
from leakgauge.attributes.defend.marks import Hashes, Marks, link_marks
from leakgauge.attributes.defend.utility import audiences_of
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.hashing import hash_of
from leakgauge.graph.chunks import Entries, rows_at
from leakgauge.graph.network import Graph, Links
from leakgauge.graph.rows import LINK_TABLES, Rows, starts_of_runs, with_columns

SKETCH_SIZE, SIGNATURES = 256, 2_048
MIN_OVERLAP = 0.25  # the share of the smaller one's links that two versions share
# Or else, as when its items were renamed: so many of the same users, as active as before by rank.
MIN_SAME_USERS, MIN_CORRELATION = 30, 0.8
MIN_SAME_IDS = 0.5  # of the ids in either of two graphs, the share that both have
SIGNED_FRIENDS = 8  # with fewer, strangers often have the same signature
SIGNED_ITEMS = (2, 4)  # short runs outlast more change, and long ones tell more users apart
LIGHT_ITEMS = 16  # the most that a light user has
MIN_MATCHES = 12  # fewer users than this may match by chance, by their signatures or as hubs
# The root of a count is its deviation if signatures are independent. Those of one user are not.
CHANCE_MARGIN = 8

Activity = list[tuple[int, int]]  # users, each with their number of links
Signatures = list[list[int]]  # each with one of its users, and the number of those


class Kinship(NamedTuple):
    """About what share of the smaller graph's users are seen to be in the other too.

    The more their rows have changed, the fewer of them are seen.
    """

    same_ids: float = 0.0
    other_ids: float = 0.0

    @classmethod
    def strongest(cls, signs: Iterable[Kinship]) -> Kinship:
        return cls(*map(max, zip(cls(), *signs, strict=True)))


@dataclass(frozen=True)
class TableSketch:
    links: list[int]
    users: Activity
    signatures: list[Signatures]  # for each way of signing
    hubs: list[Hubs]  # the most active users; for behaviors, also some light ones

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> TableSketch:
        hubs = [Hubs(**each) for each in saved["hubs"]]
        return cls(saved["links"], saved["users"], saved["signatures"], hubs)

    def signs(self, other: TableSketch) -> list[Kinship]:
        return [
            _by_links(self.links, other.links),
            _by_activity(self.users, other.users),
            *map(_by_signatures, self.signatures, other.signatures),
            *map(_by_hubs, self.hubs, other.hubs),
        ]


Sketch = Mapping[str, TableSketch]  # by table


def kinship(ours: Sketch, theirs: Sketch) -> Kinship:
    tables = ours.keys() & theirs.keys()
    return Kinship.strongest(sign for name in tables for sign in ours[name].signs(theirs[name]))


def has_same_ids_in_other_tables(ours: Sketch, theirs: Sketch) -> bool:
    """Two graphs without a table in common can be compared only by their users' ids."""
    if ours.keys() & theirs.keys():
        return False
    marks = [
        sorted({mark for table in each.values() for mark, _ in table.users})[:SKETCH_SIZE]
        for each in (ours, theirs)
    ]
    first, second = _in_common_range(marks, SKETCH_SIZE)
    return len(first & second) > MIN_SAME_IDS * len(first | second)


def sketch_of(engine: Engine, graph: Graph, tables: Mapping[str, Rows]) -> Sketch:
    def first_links(*given: Any) -> Hashes:
        return _lowest(link_marks(*given))

    marks, shape, sketch = Marks.of(engine, graph, "sketch"), graph.links.shape, {}
    for name, own in zip(LINK_TABLES, (graph.links.friends, graph.links.behaviors), strict=True):
        if name not in tables:
            continue
        signers: list[Callable[..., Hashes]]
        rankings = [engine.map(Entries.row_counts, own)]
        if name == "edges":
            chunking, ends = shape.chunking, engine.map(hash_of, rankings[0])
            signers = [_sign_friends]
        else:
            chunking, ends = shape.item_chunking, marks.items
            signers = [partial(_sign_items, length) for length in SIGNED_ITEMS]
            rankings.append(_rank_light_users(engine, graph.links))
        signed = marks.users, own, ends.whole()
        sketch[name] = TableSketch(
            engine.reduce(first_links, _lowest, tables[name], *marks.of_ends(name)).tolist(),
            _sample_activity(engine, marks.users, graph.users, own),
            [engine.reduce(sign, _lowest_signatures, *signed).tolist() for sign in signers],
            [Hubs.of(engine, marks.users, scores, own, chunking) for scores in rankings],
        )
    return sketch


def _rank_light_users(engine: Engine, links: Links) -> Pieces[Counts]:
    """By their items' popularity. These hubs stay if a holder removes the most active users."""

    def weigh(audiences: Any) -> Counts:
        return np.asarray(1_000 * np.log1p(audiences.sum(axis=1)), np.int64)

    def score(behaviors: Entries, weights: list[Counts]) -> Counts:
        return np.where(behaviors.row_counts() <= LIGHT_ITEMS, _row_sums(behaviors, weights), 0)

    weights = engine.map(weigh, audiences_of(engine, links))
    return engine.map(score, links.behaviors, weights.whole())


def _sample_activity(
    engine: Engine, marks: Pieces[Hashes], names: Pieces[pa.Table], links: Pieces[Entries]
) -> Activity:
    """All counts are 0 if the ids are in their order, since any two such graphs would agree."""

    def lowest(*parts: pa.Table) -> pa.Table:
        rows = pa.concat_tables(parts)
        return rows.take(np.argsort(rows["mark"].to_numpy())[:SKETCH_SIZE])

    def first_users(own: Hashes, users: pa.Table, entries: Entries) -> pa.Table:
        counts = entries.row_counts()
        return lowest(with_columns(users, mark=own, links=counts).filter(counts > 0))

    sample = engine.reduce(first_users, lowest, marks, names, links).to_pydict()
    places = pd.Series([(len(name), name) for name in sample["user"]]).rank()
    if abs(_correlation(zip(places, sample["links"], strict=True))) >= MIN_CORRELATION:
        return [(mark, 0) for mark in sample["mark"]]
    return list(zip(sample["mark"], sample["links"], strict=True))


def _sign_friends(users: Hashes, friends: Entries, degrees: list[Hashes]) -> Hashes:
    rows = np.column_stack([_row_sums(friends, degrees), users, np.ones_like(users)])
    return _lowest_signatures(rows[friends.row_counts() >= SIGNED_FRIENDS])


def _sign_items(length: int, users: Hashes, behaviors: Entries, items: list[Hashes]) -> Hashes:
    """Sign each run of a user's items, laid in a ring by their marks. A change spoils few runs."""
    marks, counts = rows_at(items, behaviors.columns), behaviors.row_counts()
    order = np.lexsort([marks, behaviors.rows])
    marks, owners = marks[order], behaviors.rows[order]
    firsts, sizes = (np.cumsum(counts) - counts)[owners], counts[owners]
    places = np.arange(len(marks)) - firsts
    runs = hash_of(*(marks[firsts + (places + step) % sizes] for step in range(length)))
    rows = np.column_stack([runs, users[owners], np.ones_like(runs)])
    return _lowest_signatures(rows[(sizes > length) | (places == 0)])  # a short row once


def _row_sums(links: Entries, of_ends: list[NDArray[Any]]) -> NDArray[Any]:
    """Each user's sum of a whole number for each friend or item. Hashes wrap around."""
    sums = np.zeros(len(links.span), of_ends[0].dtype)
    np.add.at(sums, links.rows, rows_at(of_ends, links.columns))
    return sums


def _lowest_signatures(*parts: Hashes) -> Hashes:
    rows = np.concatenate(parts)
    rows = rows[np.lexsort([rows[:, 1], rows[:, 0]])]
    starts = np.flatnonzero(starts_of_runs(rows[:, 0]))
    return np.column_stack([rows[starts, :2], np.add.reduceat(rows[:, 2], starts)])[:SIGNATURES]


def _lowest(*parts: Hashes) -> Hashes:
    return np.unique(np.concatenate(parts))[:SKETCH_SIZE]


def _by_links(*both: list[int]) -> Kinship:
    ours, theirs = _in_common_range(both, SKETCH_SIZE)
    overlap = len(ours & theirs) / max(1, min(len(ours), len(theirs)))
    return Kinship(overlap if overlap >= MIN_OVERLAP else 0)


def _by_activity(ours: Activity, theirs: Activity) -> Kinship:
    """The same ids alone are no sign, since many graphs number their users from 1."""
    before = dict(theirs)
    pairs = [(links, before[mark]) for mark, links in ours if mark in before]
    return Kinship(float(len(pairs) >= MIN_SAME_USERS and _correlation(pairs) >= MIN_CORRELATION))


def _by_signatures(*both: Signatures) -> Kinship:
    """From the signatures that just one user has in each graph.

    Other people from the same source share some by chance. Two strangers with one signature fall
    into the graphs at random, so the pairs that fell into one graph tell how many were parted.
    """
    kept = _in_common_range([[row[0] for row in each] for each in both], SIGNATURES)
    ours, theirs = (
        pd.DataFrame(rows[: len(hashes)], columns=["hash", "user", "users"], dtype="uint64")
        for rows, hashes in zip(both, kept, strict=True)
    )
    single = [each[each["users"] == 1] for each in (ours, theirs)]
    if not (sampled := min(map(len, single))):
        return Kinship()
    same = pd.merge(*single, on="hash", suffixes=("", "_there"))
    keeps_id = same["user"] == same["user_there"]

    def share(users: pd.Series, chance: float) -> float:
        excess = len(users) - chance
        is_sure = excess > CHANCE_MARGIN * sqrt(chance) and users.nunique() >= MIN_MATCHES
        return float(excess / sampled) if is_sure else 0.0

    in_one_graph = pd.concat([ours, theirs]).drop_duplicates("hash", keep=False)
    ratio = ours["users"].sum() / theirs["users"].sum()
    parted = (in_one_graph["users"] == 2).sum() * 2 / (ratio + 1 / ratio)
    return Kinship(share(same["user"][keeps_id], 0), share(same["user"][~keeps_id], parted))


def _by_hubs(ours: Hubs, theirs: Hubs) -> Kinship:
    keeps_id = [first == second for first, second in ours.matches(theirs)]
    counts = keeps_id.count(True), keeps_id.count(False)
    return Kinship(*(count / len(keeps_id) if count >= MIN_MATCHES else 0.0 for count in counts))


def _correlation(pairs: Iterable[tuple[float, float]]) -> float:
    """By rank. It is NaN if either side has only one value."""
    return float(pd.DataFrame(list(pairs)).corr("spearman").to_numpy()[0, 1])


def _in_common_range(samples: Collection[list[int]], size: int) -> list[set[int]]:
    """Of samples of the `size` lowest hashes, those up to where the first full one ends."""
    end = min((max(each) for each in samples if len(each) == size), default=np.inf)
    return [{hashed for hashed in each if hashed <= end} for each in samples]
