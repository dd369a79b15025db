"""The changes to a graph that `defend` tries.

No choice here sees a target's label, or who is a target. A choice that did would treat targets and
training users differently, and mislead the retrained attacker in a way that an informed one would
see through. So edges and disclosures are ranked by the graph's shape alone. Items are ranked by
half of the training users, and the attacker judges its models on the other half.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.engines.tables import scatter
from leakgauge.graph import assembly
from leakgauge.graph.chunks import Cut, Entries, Flags, Ids, batches, take_rows
from leakgauge.graph.network import GraphShape
from leakgauge.runs.hashing import chances, murmur3, xxhash64

MIN_HASHES = 64
ITEM_SHRINKAGE = 5  # imagined users who say nothing of an item
DECOY_POOL = 1_000  # behaviors among which items are passed round
POOLS_PER_KEY = 1_000

Table = Pieces[Entries]
Priorities = Pieces[Ids]  # for each entry of a table; the answers count each priority


@dataclass(frozen=True)
class Labels:
    """Of one audited attribute."""

    held: Pieces[Flags]
    holders: list[int]


@dataclass(frozen=True)
class Original:
    """What remedies start from. A discloser is an entry in column 0 of `disclosures`."""

    tables: Mapping[str, Table]  # edges, behaviors and disclosures
    shape: GraphShape
    labels: list[Labels]
    seed: int


def chooses_items(seed: int, span: range) -> Flags:
    return chances(seed, "chooses", np.array(span, np.int32)) < 0.5


def _hide(
    engine: Engine, original: Original, name: str, share: float, ranked: Priorities | None
) -> Table:
    """Rows go in the order of their priority, and by chance within the last one reached."""
    counts = sorted(sum(ranked.answers, Counter()).items()) if ranked else [(0, 1)]
    left, seed = share * sum(count for _, count in counts), original.seed
    while len(counts) > 1 and left > counts[-1][1]:
        left -= counts.pop()[1]
    last, rows = counts[-1]

    def mask(own: Entries, priority: Ids | int = 0) -> Entries:
        keys = {
            "edges": (np.minimum(own.ids, own.columns), np.maximum(own.ids, own.columns)),
            "behaviors": (own.ids, own.columns),
            "disclosures": (own.ids,),
        }
        is_spared = chances(seed, name, *keys[name]) >= left / rows
        return own[(priority < last) | ((priority == last) & is_spared)]

    return engine.map(mask, original.tables[name], *([ranked] if ranked else []))


def _counted(priorities: NDArray[np.number]) -> Answered[Ids]:
    whole = np.rint(priorities).astype(np.int32)
    present, counts = np.unique(whole, return_counts=True)
    return Answered(whole, Counter(dict(zip(present.tolist(), counts.tolist(), strict=True))))


def rank_edges(engine: Engine, original: Original) -> Priorities:
    """Friends whose circles overlap most, by MinHash, are the likeliest to be alike."""
    friends, seed = original.tables["edges"], original.seed % 2**32

    def mark(friends: Entries) -> Ids:
        marks = np.array([murmur3(seed, at, np.array(friends.span)) for at in range(MIN_HASHES)])
        for at, least in enumerate(marks):
            np.minimum.at(least, friends.rows, murmur3(seed, at, friends.columns))
        return marks.T.copy()

    def overlap(friends: Entries, ours: Ids, everyone: list[Ids]) -> Answered[Ids]:
        matches = [
            (ours[friends.rows[part]] == take_rows(everyone, friends.columns[part])).sum(axis=1)
            for part in batches(len(friends), MIN_HASHES)
        ]
        return _counted(np.concatenate(matches))

    marks = engine.map(mark, friends)
    return engine.map(overlap, friends, marks, marks.whole())


def rank_behaviors(engine: Engine, original: Original) -> Priorities:
    """Items go by how unusual their users' values are, of whichever attribute they tell most."""

    def rank(own: Entries, *strengths: list[NDArray[np.float64]]) -> Answered[Ids]:
        return _counted(np.max([take_rows(each, own.columns) for each in strengths], axis=0))

    items = [_item_strengths(engine, original, labels).whole() for labels in original.labels]
    return engine.map(rank, original.tables["behaviors"], *items)


def _item_strengths(engine: Engine, original: Original, labels: Labels) -> Pieces[Any]:
    """Chi-squared, for each user of an item."""
    by_item, seed = Cut.of(original.shape.items, 0), original.seed
    shares = np.divide(labels.holders, sum(labels.holders))

    def send(own: Entries, held: Flags) -> Iterator[tuple[int, pa.Table]]:
        from scipy import sparse

        items, known = np.unique(own.columns), held & chooses_items(seed, own.span)[:, None]
        liked = own.weighted(np.ones(len(own))).among(items).matrix(len(items))
        cells = (liked.T @ sparse.csr_array(known, dtype=np.float32)).tocoo()
        rows = pa.table({"item": items[cells.row], "place": cells.col, "users": cells.data})
        return by_item.scatter(items[cells.row], rows)

    def judge(chunk: int, parts: list[pa.Table]) -> NDArray[np.float64]:
        span = by_item.span(chunk)
        cells = np.zeros((len(span), len(shares)))
        for item, place, count in ([c.to_numpy() for c in part.columns] for part in parts):
            cells[item - span.start, place] += count
        users = cells.sum(axis=1)
        chi_squared = (cells**2 / shares).sum(axis=1) / np.maximum(users, 1) - users
        strength = (chi_squared - (len(shares) - 1)) / (users + ITEM_SHRINKAGE)
        return np.where(users > 0, 100 * np.arcsinh(20 * strength), 0)

    mail = engine.send(send, original.tables["behaviors"], labels.held)
    return engine.map(judge, by_item.chunks, mail)


def rank_disclosures(engine: Engine, original: Original) -> Priorities:
    """Those with most friends and behaviors teach the attacker most."""

    def rank(own: Entries, friends: Entries, behaviors: Entries) -> Answered[Ids]:
        return _counted(20 * np.log1p(friends.counts() + behaviors.counts())[own.rows])

    tables = (original.tables[name] for name in ("disclosures", "edges", "behaviors"))
    return engine.map(rank, *tables)


def _add_decoys(engine: Engine, original: Original, name: str, share: float, _: None) -> Table:
    """A decoy is some other behavior's item and value, so popular items stay popular.

    The draw is seeded with a digest of the real table. From the seed alone, which is no secret,
    an attacker could replay it on the published rows and tell the decoys apart.
    """
    real, cut = original.tables[name], original.shape.cut
    seed = np.int32(original.seed) if original.seed < 2**31 else np.int64(original.seed)
    pools = 1 + original.shape.behaviors // DECOY_POOL

    def digest(own: Entries) -> np.uint64:
        return np.uint64(np.bitwise_xor.reduce(xxhash64(seed, own.ids, own.columns, own.amounts)))

    secret = int(np.int64(engine.reduce(digest, np.bitwise_xor, real).view(np.int64)))

    def pool(own: Entries) -> Iterator[tuple[int, pa.Table]]:
        draws = [chances(secret, np.int32(use), own.ids, own.columns) for use in range(3)]
        chosen = (draws[0] * pools).astype(int)
        columns = [chosen, draws[1], own.ids, own.columns, own.amounts, draws[2]]
        names = ["pool", "order", "id", "item", "value", "taking"]
        return scatter(chosen // POOLS_PER_KEY, pa.table(columns, names))

    def pass_round(parts: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        order = [(column, "ascending") for column in ("pool", "order", "id", "item")]
        rows = pa.concat_tables(parts).sort_by(order)
        pool, taking = rows["pool"].to_numpy(), rows["taking"].to_numpy()
        for step in range(1, ceil(share) + 1):
            takers = np.flatnonzero(
                (pool[step:] == pool[:-step]) & (step - 1 + taking[:-step] < share)
            )
            decoys = rows.select(["item", "value"]).take(takers + step)
            yield from assembly.address(cut, decoys.append_column("id", rows["id"].take(takers)))

    def mix(own: Entries, decoys: Entries) -> Entries:
        new = decoys[~np.isin(decoys.places, own.places)]
        columns = ((part.ids, part.columns, part.amounts) for part in (own, new))
        return Entries.of(own.span, *map(np.concatenate, zip(*columns, strict=True)))

    drawn = engine.send(pass_round, engine.send(pool, real))
    return engine.map(mix, real, assembly.gather_links(engine, cut, drawn, assembly.BEHAVIORS))


@dataclass(frozen=True)
class Remedy:
    """`tables` has each table that it changes, with any ranking of the rows to change first."""

    tables: Mapping[str, Callable[[Engine, Original], Priorities] | None]
    change: Callable[..., Table] = _hide
    most: float = 1.0  # the largest share
    usual: tuple[float, ...] = (0.3, 0.6, 0.9)  # the shares to try without --max-risk
    ladder: tuple[float, ...] = (  # those among which to search with it
        *(0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
        *(0.7, 0.8, 0.85, 0.9, 0.94, 0.96, 0.98, 0.99),
    )
    uses_labels: bool = False  # of the users who `chooses_items`


_EDGES, _BEHAVIORS = {"edges": rank_edges}, {"behaviors": rank_behaviors}

REMEDIES = {
    "hide-edges": Remedy({"edges": None}),
    "hide-revealing-edges": Remedy(_EDGES),
    "hide-behaviors": Remedy({"behaviors": None}),
    "hide-revealing-behaviors": Remedy(_BEHAVIORS, uses_labels=True),
    "hide-disclosures": Remedy({"disclosures": None}),
    "hide-revealing-disclosures": Remedy({"disclosures": rank_disclosures}),
    "hide-both": Remedy({"edges": None, "behaviors": None}),
    "hide-revealing-both": Remedy(_EDGES | _BEHAVIORS, uses_labels=True),
    "decoys": Remedy(
        {"behaviors": None},
        _add_decoys,
        10,
        usual=(1, 3),
        ladder=(0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3),
    ),
}
