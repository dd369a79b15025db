"""The changes to a graph that `defend` tries. To add one, define it and list it in `REMEDIES`.

No choice here sees a target's label, or who is a target. A choice that did would treat targets and
training users differently. That would mislead our retrained attacker, but not a real one who knew
the trick, and so would look safer than it is. So edges and disclosures are ranked by the graph's
shape alone. Items are ranked by the labels of half of the training users, and the attacker compares
its models on the other half. `blend` goes by guesses that were made without a user's own label.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Ids
from leakgauge.attributes.defend.blend import Blender, Grouping, Groups
from leakgauge.attributes.defend.marks import Hashes, Marks, link_marks
from leakgauge.attributes.defend.telltales import Telltales
from leakgauge.attributes.labels import count_by_column
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, numbers
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import parts_for, scatter
from leakgauge.graph.chunks import Entries, row_batches, rows_at, take_rows
from leakgauge.graph.network import Graph, concat_matching
from leakgauge.graph.rows import (
    Rows,
    in_order,
    link_numbers,
    name_in_rows,
    starts_of_runs,
    with_columns,
)

MINHASH_COUNT = 64  # hash functions, by which two circles of friends are compared
ITEM_SHRINKAGE = 5  # imagined users of each item who tell nothing, so that a rare one ranks lower

# A whole number for each row of a table; the highest are hidden first. Each chunk's answer counts
# its rows by priority.
Priorities = Pieces[Ids]


@dataclass(frozen=True)
class RankingLabels:
    """The labels of one audited attribute that may be used to rank items."""

    has_value: Pieces[Flags]  # users by values
    holders: list[int]  # of each value


@dataclass(frozen=True)
class UndefendedGraph:
    """What remedies start from, with the randomness of one key."""

    engine: Engine  # whose pieces outlive a level
    graph: Graph  # as it would be published
    # As graph/rows.py has them. `disclosures` has the `id` of each user who discloses.
    tables: Mapping[str, Rows]
    labels: list[RankingLabels]
    blender: Blender
    telltales: Telltales
    marks: Marks
    earlier: Grouping | None = None  # the finest groups of the releases so far
    _priorities: dict[str, Priorities] = field(init=False, default_factory=dict)

    def priorities(self, name: str) -> Priorities:
        """How revealing each row of a table is. This is worked out once for all levels."""
        if name not in self._priorities:
            with self.engine.stage(f"rank {name}") as stage:
                self._priorities[name] = _RANKINGS[name](stage, self)
        return self._priorities[name]


@dataclass(frozen=True)
class Change:
    """What one level of a remedy does."""

    tables: Mapping[str, Rows] = field(default_factory=dict)  # those that it changes
    # If it looked at some users' labels: whether each user is one of the others.
    is_unseen: Pieces[Flags] | None = None
    groups: Mapping[str, Groups] = field(default_factory=dict)  # by table
    finest: Grouping | None = None  # for the ledger: those, or the earlier ones that they merge
    dealt_apart: Sequence[str] = ()  # the names of columns that no longer go with their rows


@dataclass(frozen=True)
class Remedy:
    # Gets an engine, the undefended graph, the `tables` and a level.
    change: Callable[[Engine, UndefendedGraph, Sequence[str], float], Change]
    tables: Sequence[str]  # that it changes, and that a graph must have
    meaning: str  # for a report, with {level}
    max_level: float = 1.0
    default_levels: tuple[float, ...] = (0.3, 0.6, 0.9)  # to try without --max-risk
    search_levels: tuple[float, ...] = (  # among which to search with it
        *(0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
        *(0.7, 0.8, 0.85, 0.9, 0.94, 0.96, 0.98, 0.99),
    )
    takes_share: bool = True  # or else its level is a number of users


def blend(engine: Engine, original: UndefendedGraph, _: Sequence[str], size: float) -> Change:
    from leakgauge.attributes.defend.dealing import deal_table  # which --help need not load

    grouping, finest = original.blender.group(engine, original.marks, int(size), original.earlier)
    groups, shuffled, tables = grouping.groups, original.telltales.dealt_apart, {}
    for name, rows in original.tables.items():
        if name != "disclosures":
            own = groups.get(name) or groups[original.blender.tables[0]]
            apart = [name_in_rows(column) for column in shuffled if column.table == name]
            tables[name] = deal_table(
                engine, original.graph, name, rows, own, original.marks, apart
            )
    names = [str(column.name) for column in shuffled]
    return Change(tables, groups=groups, finest=finest, dealt_apart=names)


def hide_at_random(
    engine: Engine, original: UndefendedGraph, names: Sequence[str], share: float
) -> Change:
    return Change({name: _hide(engine, original, name, share, None) for name in names})


def hide_revealing(
    engine: Engine, original: UndefendedGraph, names: Sequence[str], share: float
) -> Change:
    left = {name: _hide(engine, original, name, share, original.priorities(name)) for name in names}
    if "behaviors" not in names:
        return Change(left)
    return Change(left, engine.map(lambda marks: ~_is_item_ranker(marks), original.marks.users))


def _hide(
    engine: Engine, original: UndefendedGraph, name: str, share: float, ranked: Priorities | None
) -> Rows:
    """Hide a share of a table's rows, the highest priorities first.

    Within the last priority that is reached, or if there is no ranking, the marks choose.
    """
    counts = sorted(sum(ranked.answers, Counter()).items()) if ranked else [(0, 1)]
    to_hide = share * sum(count for _, count in counts)
    while len(counts) > 1 and to_hide > counts[-1][1]:
        to_hide -= counts.pop()[1]
    last, tied = counts[-1]

    def mask(
        rows: pa.Table, users: list[Hashes], others: list[Hashes], priority: Ids | int = 0
    ) -> pa.Table:
        if name == "disclosures":
            marks = rows_at(users, rows["id"].to_numpy())
        else:
            marks = link_marks(rows, users, others)
        is_spared = seeded_draws(0, "hide", marks) >= to_hide / tied
        return rows.filter((priority < last) | ((priority == last) & is_spared))

    marks = original.marks.of_ends(name)
    return engine.map(mask, original.tables[name], *marks, *([ranked] if ranked else []))


def _as_priorities(priorities: NDArray[np.number]) -> PieceAndAnswer[Ids]:
    whole = np.rint(priorities).astype(np.int32)
    present, counts = np.unique(whole, return_counts=True)
    return PieceAndAnswer(whole, Counter(dict(zip(present.tolist(), counts.tolist(), strict=True))))


def _rank_edges(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Friends whose circles of friends overlap most are the likeliest to be alike.

    MinHash estimates that overlap: under a random hash, it is the chance that the same user has the
    lowest hash in both circles.
    """

    def signatures_of(friends: Entries, own: Hashes, everyone: list[Hashes]) -> Ids:
        """Users by hash functions: the lowest hash among the user and their friends."""
        others, positions = np.unique(friends.columns, return_inverse=True)
        marks = np.append(own, take_rows(everyone, others))
        signatures = np.empty((MINHASH_COUNT, len(own)), np.int32)
        for number, lowest in enumerate(signatures):
            hashes = hash_of(number, marks).astype(np.int32)
            lowest[:] = hashes[: len(own)]
            np.minimum.at(lowest, friends.rows, hashes[len(own) :][positions])
        return signatures.T.copy()

    def overlap(rows: pa.Table, everyone: list[Ids]) -> PieceAndAnswer[Ids]:
        ids, others = rows["id"].to_numpy(), rows["other"].to_numpy()
        matches = [
            (rows_at(everyone, ids[part]) == rows_at(everyone, others[part])).sum(axis=1)
            for part in row_batches(len(rows), MINHASH_COUNT)
        ]
        return _as_priorities(np.concatenate(matches))

    marks = original.marks.users
    signatures = engine.map(signatures_of, original.graph.links.friends, marks, marks.whole())
    return engine.map(overlap, original.tables["edges"], signatures.whole())


def _rank_behaviors(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Whole items are hidden, by how unusual their users' values are.

    With several attributes, an item counts for the one that it tells most about.
    """

    def rank(rows: pa.Table, *strengths: list[NDArray[np.float64]]) -> PieceAndAnswer[Ids]:
        items = rows["other"].to_numpy()
        return _as_priorities(np.max([rows_at(each, items) for each in strengths], axis=0))

    items = [_item_strengths(engine, original, labels).whole() for labels in original.labels]
    return engine.map(rank, original.tables["behaviors"], *items)


def _is_item_ranker(marks: Hashes) -> Flags:
    """Half of the users: those whose labels may be used to rank items."""
    return seeded_draws(0, "chooses", marks) < 0.5


def _item_strengths(
    engine: Engine, original: UndefendedGraph, labels: RankingLabels
) -> Pieces[NDArray[np.float64]]:
    links, shares = original.graph.links, np.divide(labels.holders, sum(labels.holders))

    def known(_: Entries, has_value: Flags, marks: Hashes) -> Flags:
        return has_value & _is_item_ranker(marks)[:, None]

    inputs, chunking = (labels.has_value, original.marks.users), links.shape.item_chunking
    holders = count_by_column(engine, links.behaviors, chunking, len(shares), known, *inputs)
    return engine.map(lambda cells: item_strengths(cells.toarray(), shares), holders)


def item_strengths(holders: NDArray[Any], shares: NDArray[Any]) -> NDArray[np.float64]:
    """From items by values: the chi-squared statistic of each item's users' values, per user.

    It is put on a logarithmic scale, on which rounding to a whole priority loses little.
    """
    users = holders.sum(axis=1)
    chi_squared = (holders**2 / shares).sum(axis=1) / np.maximum(users, 1) - users
    strength = (chi_squared - (len(shares) - 1)) / (users + ITEM_SHRINKAGE)
    return np.where(users > 0, 100 * np.arcsinh(20 * strength), 0)


def _rank_disclosures(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Users with the most friends and behaviors teach the attacker most."""

    def rank(disclosers: pa.Table, friends: Entries, behaviors: Entries) -> PieceAndAnswer[Ids]:
        rows = disclosers["id"].to_numpy() - friends.span.start
        return _as_priorities(20 * np.log1p(friends.row_counts() + behaviors.row_counts())[rows])

    links = original.graph.links
    return engine.map(rank, original.tables["disclosures"], links.friends, links.behaviors)


_RANKINGS = {"edges": _rank_edges, "behaviors": _rank_behaviors, "disclosures": _rank_disclosures}


def add_decoys(engine: Engine, original: UndefendedGraph, _: Sequence[str], share: float) -> Change:
    """Add `share` times as many behaviors, each a copy of a real row with another item and rating.

    Every link has a place on a ring, by its mark. A decoy draws a place too, and takes the item and
    rating of the next link there. So popular items stay popular, and a decoy stays the same for as
    long as its own row and that link do.
    """
    real, shape = original.tables["behaviors"], original.graph.links.shape
    parts = parts_for(ceil(shape.behaviors * (1 + share)))

    def to_ring(rows: pa.Table, *marks: list[Hashes]) -> Iterator[tuple[int, pa.Table]]:
        own = link_marks(rows, *marks)
        for turn in range(ceil(share) + 1):  # the real rows, and then each round of decoys
            places = seeded_draws(turn, "ring", own)
            placed = with_columns(rows, place=places, is_real=np.full(len(rows), turn == 0))
            is_wanted = turn - 1 + seeded_draws(turn, "decoy", own) < share
            yield from scatter((places[is_wanted] * parts).astype(int), placed.filter(is_wanted))

    def take_items(_: int, mail: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        if not mail:
            return iter([])
        rows = in_order(pa.concat_tables(mail), "place")
        lenders, decoys = (
            rows.filter(rows["is_real"].to_numpy() == kind) for kind in (True, False)
        )
        nearest = np.searchsorted(lenders["place"].to_numpy(), decoys["place"].to_numpy())
        lent = lenders.take(nearest % len(lenders))
        names = {"other", "value", "is_rated"}.intersection(rows.column_names)
        decoys = with_columns(decoys, **{name: lent[name] for name in names})
        return shape.chunking.scatter(decoys["id"].to_numpy(), decoys)

    def with_decoys(rows: pa.Table, mail: list[pa.Table]) -> pa.Table:
        """Of a user's decoys on one item, only the first stays, and none if they really have it."""
        decoys = concat_matching(rows.schema.append(pa.field("place", pa.float64())), mail)
        decoys = in_order(decoys, "id", "other", "place")
        links = link_numbers("behaviors", decoys["id"].to_numpy(), decoys["other"].to_numpy())
        places, is_new = decoys["place"].to_numpy(), starts_of_runs(links)
        is_first = places == places[is_new][np.cumsum(is_new) - 1]
        decoys = with_columns(decoys, link=links).drop_columns("place")
        is_kept = is_first & ~np.isin(links, rows["link"].to_numpy())
        return pa.concat_tables([rows, decoys.filter(is_kept)])

    ring = engine.send(to_ring, real, *original.marks.of_ends("behaviors"))
    decoys = engine.send(take_items, numbers(parts), ring)
    return Change({"behaviors": engine.map(with_decoys, real, decoys)})


def _hiding(name: str, tables: list[str], rows: str) -> dict[str, Remedy]:
    return {
        f"hide-{name}": Remedy(hide_at_random, tables, f"hides {{level}} of {rows}, at random"),
        f"hide-revealing-{name}": Remedy(
            hide_revealing, tables, f"hides the most revealing {{level}} of {rows}"
        ),
    }


REMEDIES = {
    "blend": Remedy(
        blend,
        [],
        "deals the rows again within balanced groups of {level} similar users",
        max_level=1_000,
        default_levels=(6, 25, 100),
        search_levels=(3, 6, 12, 25, 50, 100, 200, 400, 1_000),
        takes_share=False,
    ),
    **_hiding("edges", ["edges"], "the friendships"),
    **_hiding("behaviors", ["behaviors"], "the likes and ratings"),
    **_hiding("disclosures", ["disclosures"], "the users' disclosures of the attribute"),
    **_hiding("both", ["edges", "behaviors"], "the friendships, likes and ratings"),
    "decoys": Remedy(
        add_decoys,
        ["behaviors"],
        "adds made-up likes, {level} as many as the real ones",
        max_level=10,
        default_levels=(1, 3),
        search_levels=(0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3),
    ),
}
