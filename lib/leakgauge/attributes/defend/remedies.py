"""The changes to a graph that `defend` tries. To add one, define it and list it in `REMEDIES`.

No choice here sees a target's label, or who is a target. A choice that did would treat targets and
training users differently. That would mislead our retrained attacker, but not a real one who knew
the trick, and so would look safer than it is. So edges and disclosures are ranked by the graph's
shape alone. Items are ranked by the labels of half of the training users, and the attacker compares
its models on the other half.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Ids
from leakgauge.attributes.labels import count_by_column
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import Entries, row_batches, take_rows
from leakgauge.graph.network import BEHAVIORS, GraphShape, gather_links, route_to_chunks

MINHASH_COUNT = 64  # hash functions, by which two circles of friends are compared
ITEM_SHRINKAGE = 5  # imagined users of each item who tell nothing, so that a rare one ranks lower
DECOY_POOL = 1_000  # about so many behaviors form a pool, within which users copy each other's
POOLS_PER_KEY = 1_000

SparseTable = Pieces[Entries]
# By name: `edges`, `behaviors` and `disclosures`, in which a user who discloses is an entry in
# column 0. A remedy that looks at some users' labels adds `validation`, which has the other users.
Tables = dict[str, SparseTable]
# A whole number for each entry of a table; the highest are hidden first. Each chunk's answer counts
# its entries by priority.
Priorities = Pieces[Ids]


@dataclass(frozen=True)
class RankingLabels:
    """The labels of one audited attribute that may be used to rank items."""

    has_value: Pieces[Flags]  # users by values
    holders: list[int]  # of each value


@dataclass(frozen=True)
class UndefendedGraph:
    """What remedies start from."""

    engine: Engine  # whose pieces outlive a level
    tables: Tables
    shape: GraphShape
    labels: list[RankingLabels]
    seed: int
    _priorities: dict[str, Priorities] = field(default_factory=dict)

    def priorities(self, name: str) -> Priorities:
        """How revealing each row of a table is. This is worked out once for all levels."""
        if name not in self._priorities:
            with self.engine.stage(f"rank {name}") as stage:
                self._priorities[name] = _RANKINGS[name](stage, self)
        return self._priorities[name]


@dataclass(frozen=True)
class Remedy:
    # Gets an engine, the undefended graph, the `tables` and a share, and gives the changed tables.
    change: Callable[[Engine, UndefendedGraph, Sequence[str], float], Tables]
    tables: Sequence[str]  # that it changes, and that a graph must have
    meaning: str  # for a report, with {level} for the share
    max_share: float = 1.0
    default_shares: tuple[float, ...] = (0.3, 0.6, 0.9)  # to try without --max-risk
    search_shares: tuple[float, ...] = (  # among which to search with it
        *(0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
        *(0.7, 0.8, 0.85, 0.9, 0.94, 0.96, 0.98, 0.99),
    )


def hide_at_random(
    engine: Engine, original: UndefendedGraph, names: Sequence[str], share: float
) -> Tables:
    return {name: _hide(engine, original, name, share, None) for name in names}


def hide_revealing(
    engine: Engine, original: UndefendedGraph, names: Sequence[str], share: float
) -> Tables:
    left = {name: _hide(engine, original, name, share, original.priorities(name)) for name in names}
    if "behaviors" in names:
        seed = original.seed
        left["validation"] = engine.map(
            lambda behaviors: as_entries(behaviors.span, ~_is_item_ranker(seed, behaviors.span)),
            original.tables["behaviors"],
        )
    return left


def as_entries(span: range, is_chosen: Flags) -> Entries:
    """Some of a chunk's users, as entries in column 0."""
    rows = np.flatnonzero(is_chosen).astype(np.int32)
    return Entries(span, rows, np.zeros_like(rows))


def _hide(
    engine: Engine, original: UndefendedGraph, name: str, share: float, ranked: Priorities | None
) -> SparseTable:
    """Hide a share of a table's rows, the highest priorities first.

    Within the last priority that is reached, or if there is no ranking, the seed chooses.
    """
    counts = sorted(sum(ranked.answers, Counter()).items()) if ranked else [(0, 1)]
    to_hide, seed = share * sum(count for _, count in counts), original.seed
    while len(counts) > 1 and to_hide > counts[-1][1]:
        to_hide -= counts.pop()[1]
    last, rows = counts[-1]

    def mask(entries: Entries, priority: Ids | int = 0) -> Entries:
        ids, columns = entries.ids, entries.columns
        keys = {
            "edges": (np.minimum(ids, columns), np.maximum(ids, columns)),  # alike from either end
            "behaviors": (ids, columns),
            "disclosures": (ids,),
        }
        is_spared = seeded_draws(seed, name, *keys[name]) >= to_hide / rows
        return entries[(priority < last) | ((priority == last) & is_spared)]

    return engine.map(mask, original.tables[name], *([ranked] if ranked else []))


def _as_priorities(priorities: NDArray[np.number]) -> PieceAndAnswer[Ids]:
    whole = np.rint(priorities).astype(np.int32)
    present, counts = np.unique(whole, return_counts=True)
    return PieceAndAnswer(whole, Counter(dict(zip(present.tolist(), counts.tolist(), strict=True))))


def _rank_edges(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Friends whose circles of friends overlap most are the likeliest to be alike.

    MinHash estimates that overlap: under a random hash, it is the chance that the same user has the
    lowest hash in both circles.
    """
    friends, seed = original.tables["edges"], original.seed

    def signatures_of(friends: Entries) -> Ids:
        """Users by hash functions: the lowest hash among the user and their friends."""
        others, positions = np.unique(friends.columns, return_inverse=True)
        ids, own = np.append(friends.span, others), len(friends.span)
        signatures = np.empty((MINHASH_COUNT, own), np.int32)
        for number, lowest in enumerate(signatures):
            hashes = hash_of(seed, number, ids).astype(np.int32)
            lowest[:] = hashes[:own]
            np.minimum.at(lowest, friends.rows, hashes[own:][positions])
        return signatures.T.copy()

    def overlap(friends: Entries, ours: Ids, everyone: list[Ids]) -> PieceAndAnswer[Ids]:
        matches = [
            (ours[friends.rows[part]] == take_rows(everyone, friends.columns[part])).sum(axis=1)
            for part in row_batches(len(friends), MINHASH_COUNT)
        ]
        return _as_priorities(np.concatenate(matches))

    signatures = engine.map(signatures_of, friends)
    return engine.map(overlap, friends, signatures, signatures.whole())


def _rank_behaviors(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Whole items are hidden, by how unusual their users' values are.

    With several attributes, an item counts for the one that it tells most about.
    """

    def rank(behaviors: Entries, *strengths: list[NDArray[np.float64]]) -> PieceAndAnswer[Ids]:
        return _as_priorities(
            np.max([take_rows(each, behaviors.columns) for each in strengths], axis=0)
        )

    items = [_item_strengths(engine, original, labels).whole() for labels in original.labels]
    return engine.map(rank, original.tables["behaviors"], *items)


def _is_item_ranker(seed: int, span: range) -> Flags:
    """A seeded half of the users: those whose labels may be used to rank items."""
    return seeded_draws(seed, "chooses", np.array(span, np.int32)) < 0.5


def _item_strengths(
    engine: Engine, original: UndefendedGraph, labels: RankingLabels
) -> Pieces[NDArray[np.float64]]:
    seed, shares = original.seed, np.divide(labels.holders, sum(labels.holders))

    def known(behaviors: Entries, has_value: Flags) -> Flags:
        return has_value & _is_item_ranker(seed, behaviors.span)[:, None]

    behaviors, chunking = original.tables["behaviors"], original.shape.item_chunking
    holders = count_by_column(engine, behaviors, chunking, len(shares), known, labels.has_value)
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

    def rank(disclosers: Entries, friends: Entries, behaviors: Entries) -> PieceAndAnswer[Ids]:
        return _as_priorities(
            20 * np.log1p(friends.row_counts() + behaviors.row_counts())[disclosers.rows]
        )

    tables = (original.tables[name] for name in ("disclosures", "edges", "behaviors"))
    return engine.map(rank, *tables)


_RANKINGS = {"edges": _rank_edges, "behaviors": _rank_behaviors, "disclosures": _rank_disclosures}


def add_decoys(engine: Engine, original: UndefendedGraph, _: Sequence[str], share: float) -> Tables:
    """Add `share` times as many behaviors, each a copy of another user's item and rating.

    So popular items stay popular. The behaviors are shuffled into pools, and the user of each takes
    the next few in its pool as decoys.

    The draw is seeded with a digest of the real table. From the seed alone, which is no secret,
    an attacker could replay it on the published rows and tell the decoys apart.
    """
    real, chunking, seed = original.tables["behaviors"], original.shape.chunking, original.seed
    pools = 1 + original.shape.behaviors // DECOY_POOL

    def digest(entries: Entries) -> np.uint64:
        hashes = hash_of(seed, entries.ids, entries.columns, entries.weights_or_ones)
        return np.uint64(np.bitwise_xor.reduce(hashes))

    secret = int(engine.reduce(digest, np.bitwise_xor, real).view(np.int64))

    def send_to_pools(entries: Entries) -> Iterator[tuple[int, pa.Table]]:
        pool_draw, order, extra_draw = (
            seeded_draws(secret, np.int32(use), entries.ids, entries.columns) for use in range(3)
        )
        pool = (pool_draw * pools).astype(int)
        rows = {"id": entries.ids, "item": entries.columns, "value": entries.weights_or_ones}
        draws = {"pool": pool, "order": order, "extra_draw": extra_draw}
        return scatter(pool // POOLS_PER_KEY, pa.table(rows | draws))

    def copy_within_pools(parts: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        order = [(column, "ascending") for column in ("pool", "order", "id", "item")]
        rows = pa.concat_tables(parts).sort_by(order)
        # A behavior's extra draw decides on its last decoy, where `share` is not a whole number.
        pool, extra_draws = rows["pool"].to_numpy(), rows["extra_draw"].to_numpy()
        for step in range(1, ceil(share) + 1):
            takers = np.flatnonzero(
                (pool[step:] == pool[:-step]) & (step - 1 + extra_draws[:-step] < share)
            )
            decoys = rows.select(["item", "value"]).take(takers + step)
            yield from route_to_chunks(
                chunking, decoys.append_column("id", rows["id"].take(takers))
            )

    def with_decoys(entries: Entries, decoys: Entries) -> Entries:
        new = decoys[~np.isin(decoys.cell_keys, entries.cell_keys)]
        columns = ((part.ids, part.columns, part.weights_or_ones) for part in (entries, new))
        return Entries.of(entries.span, *map(np.concatenate, zip(*columns, strict=True)))

    drawn = engine.send(copy_within_pools, engine.send(send_to_pools, real))
    decoys = gather_links(engine, chunking, drawn, BEHAVIORS)
    return {"behaviors": engine.map(with_decoys, real, decoys)}


REMEDIES = {
    "hide-edges": Remedy(hide_at_random, ["edges"], "hides {level} of the friendships, at random"),
    "hide-revealing-edges": Remedy(
        hide_revealing, ["edges"], "hides the most revealing {level} of the friendships"
    ),
    "hide-behaviors": Remedy(
        hide_at_random, ["behaviors"], "hides {level} of the likes and ratings, at random"
    ),
    "hide-revealing-behaviors": Remedy(
        hide_revealing, ["behaviors"], "hides the most revealing {level} of the likes and ratings"
    ),
    "hide-disclosures": Remedy(
        hide_at_random,
        ["disclosures"],
        "hides the attribute for {level} of the users who disclosed it, at random",
    ),
    "hide-revealing-disclosures": Remedy(
        hide_revealing,
        ["disclosures"],
        "hides the attribute for the most active {level} of the users who disclosed it",
    ),
    "hide-both": Remedy(
        hide_at_random,
        ["edges", "behaviors"],
        "hides {level} of the friendships, likes and ratings, at random",
    ),
    "hide-revealing-both": Remedy(
        hide_revealing,
        ["edges", "behaviors"],
        "hides the most revealing {level} of the friendships, likes and ratings",
    ),
    "decoys": Remedy(
        add_decoys,
        ["behaviors"],
        "adds made-up likes, {level} as many as the real ones",
        max_share=10,
        default_shares=(1, 3),
        search_shares=(0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3),
    ),
}
