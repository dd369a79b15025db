"""Lookups: tables of the training users' values by one key, such as a postcode, or by two keys.

Every key and many pairs of keys are screened, and only those that predict the value are kept. So
one telling attribute is not drowned by many others, as it can be in the content model.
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
from leakgauge.attributes.stacked.context import UserContext, UserFacts
from leakgauge.attributes.stacked.folds import UserSample
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Flags, Floats, Ids, find_sorted

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

# A table pretends that each key also has so many average users. The best number is chosen.
SHRINKAGES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)
MIN_GAIN = 8.0  # that a table must add to the leave-one-out log-likelihood
MAX_SINGLES = 6  # tables by one key
MAX_PAIRS = 4  # tables by two
MAX_TABLE_CELLS = 2_000_000  # keys times values, in one table
MAX_KEY_CELLS = 30_000_000  # users times keys, that are sent to the task that fits the tables
SCREENED_CELLS = 20_000_000  # users times pairs, which limits how many pairs are screened
SCREENED_USERS = 50_000  # pairs are screened on a sample of at most so many

# One chunk's examples: its first id, and their keys, shares of the values, and folds.
KeyedExamples = tuple[int, Ids, Floats, NDArray[np.int8]]


@dataclass(frozen=True, eq=False)
class Lookup:
    columns: tuple[int, ...]  # which one or two of a user's keys it goes by
    keys: NDArray[np.int64]  # their combinations that it knows, ascending
    # By masking, combination and value: the logarithm of the value's share over its base rate. An
    # extra last combination has zeros, and serves all unknown ones.
    log_ratios: Floats

    def __call__(self, keys: Ids, maskings: Any) -> Floats:
        """Users by values: the log ratios for these users' keys, each under its masking."""
        positions, found = find_sorted(self.keys, _combined(keys, self.columns))
        return np.asarray(self.log_ratios[maskings, np.where(found, positions, -1)])


def fit_lookups(
    attacker: GraphAttacker, sample: Pieces[UserSample], context: UserContext
) -> Pieces[Any]:
    """Screen the keys and make the tables. This gives one piece, which is a list of `Lookup`s."""
    training, base_rates = attacker.training, attacker.training.base_rates
    sampled_share = MAX_KEY_CELLS / len(context.key_kinds) / training.users

    def send(
        sample: UserSample, facts: UserFacts, labels: Flags
    ) -> Iterator[tuple[int, KeyedExamples]]:
        kept = sample.is_example & (sample.folds >= 0) & (sample.draws < sampled_share)
        yield 0, (sample.span.start, facts.keys[kept], shares_of(labels[kept]), sample.folds[kept])

    def fit(received: list[KeyedExamples]) -> list[Lookup]:
        _, *parts = zip(*sorted(received, key=lambda part: part[0]), strict=True)
        keys, shares, folds = map(np.concatenate, parts)
        chosen = screen(keys, shares, base_rates)
        return [
            _table(columns, chosen[columns], keys, shares, folds, base_rates) for columns in chosen
        ]

    examples = attacker.engine.send(send, sample, context.facts, training.labels)
    return attacker.engine.map(fit, examples)


def _combined(keys: Ids, columns: tuple[int, ...]) -> NDArray[np.int64]:
    """One number for each user's key, or pair of keys."""
    return keys[:, columns[0]].astype(np.int64) << 32 | keys[:, columns[-1]]


def screen(keys: Ids, shares: Floats, base_rates: Floats) -> dict[tuple[int, ...], float]:
    """The most telling columns of keys and pairs of them, each with its best shrinkage."""
    users, values = np.nonzero(shares)
    weights = shares[users, values].astype(float)

    def gain(columns: tuple[int, ...], step: int = 1) -> tuple[float, float]:
        """The table's gain and its best shrinkage, by leaving out each `step`th user in turn."""
        sampled = np.flatnonzero(users % step == 0)
        value, weight = values[sampled], weights[sampled]
        _, groups = np.unique(_combined(keys, columns)[users[sampled]], return_inverse=True)
        _, cells = np.unique(groups * len(base_rates) + value, return_inverse=True)
        alike = (np.bincount(cells, weight)[cells] - weight) / base_rates[value]
        others = np.maximum(np.bincount(groups, weight)[groups] - 1, 0)
        return max((float(weight @ np.log((alike + s) / (others + s))), s) for s in SHRINKAGES)

    varied = np.flatnonzero((keys != keys[:1]).any(axis=0)).tolist()
    # Columns with the very same gain group the users alike, so only the first of them is kept.
    gains = {column: gain((column,)) for column in varied}
    distinct = {round(gains[column][0], 6): column for column in reversed(varied)}
    singles = {(column,): gains[column] for column in sorted(distinct.values())}
    varied = [column for (column,) in singles]
    ranked = sorted(varied, key=lambda column: -singles[column,][0])
    step = 1 + len(keys) // SCREENED_USERS
    alone = {
        index: max(0.0, (gain((index,), step) if step > 1 else singles[index,])[0])
        for index in varied
    }
    # A pair counts for what it adds to its two keys alone. The best keys' pairs are tried first.
    tried = sorted(combinations(ranked, 2), key=lambda pair: ranked.index(pair[1]))
    pairs: dict[tuple[int, ...], tuple[float, float]] = {}
    for first, second in islice(tried, SCREENED_CELLS * step // max(len(keys), 2_000)):
        together, shrinkage = gain((first, second), step)
        pairs[first, second] = together - alone[first] - alone[second], shrinkage
    return _best(singles, MAX_SINGLES) | _best(pairs, MAX_PAIRS)


def _best(gains: dict[Any, tuple[float, float]], most: int) -> dict[tuple[int, ...], float]:
    best = sorted(gains, key=lambda columns: -gains[columns][0])[:most]
    return {columns: gains[columns][1] for columns in best if gains[columns][0] >= MIN_GAIN}


def _table(
    columns: tuple[int, ...],
    shrinkage: float,
    keys: Ids,
    shares: Floats,
    folds: NDArray[np.int8],
    base_rates: Floats,
) -> Lookup:
    combined = _combined(keys, columns)
    distinct, sizes = np.unique(combined, return_counts=True)
    kept = np.sort(
        distinct[np.argsort(-sizes, kind="stable")[: MAX_TABLE_CELLS // len(base_rates)]]
    )
    positions, found = find_sorted(kept, combined)
    counts = np.zeros((FOLDS + 1, len(kept) + 1, len(base_rates)), np.float32)
    np.add.at(counts, (folds[found], positions[found]), shares[found])
    seen = counts.sum(axis=0) - counts  # under each masking: all folds but the one that it hides
    log_ratios = np.log(
        (seen / base_rates + shrinkage) / (seen.sum(axis=2, keepdims=True) + shrinkage)
    )
    return Lookup(columns, kept, log_ratios.astype(np.float32))
