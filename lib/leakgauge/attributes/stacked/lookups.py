"""Tables of the training users' values by one key, such as a postcode, or by a pair of keys.

Every key and many pairs are screened, and only those that foretell the value are kept. So one
telling attribute is not drowned by many others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.context import Context, Facts
from leakgauge.attributes.stacked.features import Sample
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Flags, Floats, Ids, find

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

SHRINKAGES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)  # imagined average users with each key
LEAST_GAIN = 8.0  # in the log-likelihood of users who are left out one at a time
MOST_SINGLES = 6
MOST_PAIRS = 4
MOST_TABLE_CELLS = 2_000_000  # keys times values, in one table
MOST_KEY_CELLS = 30_000_000  # users times keys, that are sent to the one task
SCREENED_CELLS = 20_000_000  # users times pairs
SCREENED_USERS = 50_000

Examples = tuple[int, Ids, Floats, NDArray[np.int8]]  # a chunk's first id, keys, shares and folds


@dataclass(frozen=True, eq=False)
class Lookup:
    columns: tuple[int, ...]  # of the keys
    keys: NDArray[np.int64]  # ascending
    lifts: Floats  # by view, key and value: logs of the share over the base. A last key has zeros

    def __call__(self, keys: Ids, views: Any) -> Floats:
        places, found = find(self.keys, _combined(keys, self.columns))
        return np.asarray(self.lifts[views, np.where(found, places, -1)])


def fit_lookups(attacker: Attacker, sample: Pieces[Sample], context: Context) -> Pieces[Any]:
    """One piece, which is a list of `Lookup`s."""
    training, base = attacker.training, attacker.training.base
    room = MOST_KEY_CELLS / len(context.key_kinds) / training.users

    def send(sample: Sample, facts: Facts, labels: Flags) -> Iterator[tuple[int, Examples]]:
        kept = sample.is_example & (sample.folds >= 0) & (sample.draws < room)
        yield 0, (sample.span.start, facts.keys[kept], shares_of(labels[kept]), sample.folds[kept])

    def fit(received: list[Examples]) -> list[Lookup]:
        _, *parts = zip(*sorted(received, key=lambda part: part[0]), strict=True)
        keys, shares, folds = map(np.concatenate, parts)
        chosen = screen(keys, shares, base)
        return [_table(own, chosen[own], keys, shares, folds, base) for own in chosen]

    examples = attacker.engine.send(send, sample, context.facts, training.labels)
    return attacker.engine.map(fit, examples)


def _combined(keys: Ids, columns: tuple[int, ...]) -> NDArray[np.int64]:
    return keys[:, columns[0]].astype(np.int64) << 32 | keys[:, columns[-1]]


def screen(keys: Ids, shares: Floats, base: Floats) -> dict[tuple[int, ...], float]:
    """The telling columns and pairs of columns, each with its best shrinkage."""
    users, values = np.nonzero(shares)
    weights = shares[users, values].astype(float)

    def gain(columns: tuple[int, ...], step: int = 1) -> tuple[float, float]:
        """Over every `step`th user."""
        own = np.flatnonzero(users % step == 0)
        value, weight = values[own], weights[own]
        _, groups = np.unique(_combined(keys, columns)[users[own]], return_inverse=True)
        _, cells = np.unique(groups * len(base) + value, return_inverse=True)
        alike = (np.bincount(cells, weight)[cells] - weight) / base[value]
        others = np.maximum(np.bincount(groups, weight)[groups] - 1, 0)
        return max((float(weight @ np.log((alike + s) / (others + s))), s) for s in SHRINKAGES)

    varied = np.flatnonzero((keys != keys[:1]).any(axis=0)).tolist()
    # Columns that gain just as much part the users alike, and one of them is enough.
    distinct = {round(own[0], 6): (at, own) for at in varied[::-1] for own in [gain((at,))]}
    singles = {(column,): own for column, own in sorted(distinct.values())}
    varied = [column for (column,) in singles]
    ranked = sorted(varied, key=lambda column: -singles[column,][0])
    step = 1 + len(keys) // SCREENED_USERS
    alone = {at: max(0.0, (gain((at,), step) if step > 1 else singles[at,])[0]) for at in varied}
    tried = sorted(combinations(ranked, 2), key=lambda pair: ranked.index(pair[1]))
    pairs: dict[tuple[int, ...], tuple[float, float]] = {}
    for first, second in islice(tried, SCREENED_CELLS * step // max(len(keys), 2_000)):
        together, shrinkage = gain((first, second), step)
        pairs[first, second] = together - alone[first] - alone[second], shrinkage
    return _best(singles, MOST_SINGLES) | _best(pairs, MOST_PAIRS)


def _best(gains: dict[Any, tuple[float, float]], most: int) -> dict[tuple[int, ...], float]:
    best = sorted(gains, key=lambda columns: -gains[columns][0])[:most]
    return {columns: gains[columns][1] for columns in best if gains[columns][0] >= LEAST_GAIN}


def _table(
    columns: tuple[int, ...],
    shrinkage: float,
    keys: Ids,
    shares: Floats,
    folds: NDArray[np.int8],
    base: Floats,
) -> Lookup:
    combined = _combined(keys, columns)
    distinct, sizes = np.unique(combined, return_counts=True)
    kept = np.sort(distinct[np.argsort(-sizes, kind="stable")[: MOST_TABLE_CELLS // len(base)]])
    places, found = find(kept, combined)
    counts = np.zeros((FOLDS + 1, len(kept) + 1, len(base)), np.float32)
    np.add.at(counts, (folds[found], places[found]), shares[found])
    seen = counts.sum(axis=0) - counts  # in each view
    lifts = np.log((seen / base + shrinkage) / (seen.sum(axis=2, keepdims=True) + shrinkage))
    return Lookup(columns, kept, lifts.astype(np.float32))
