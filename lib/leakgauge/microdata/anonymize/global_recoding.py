"""Global recoding: each key is written at one level, and classes that miss the target are dropped.

The best combination of levels is found by branch and bound. A combination's loss has two parts. Its
levels lose some information on every row, which is known in advance. Its penalty is the remaining
information of the rows that it must drop, which takes a pass over the table to count. Finer levels
drop those rows too, so their penalty is at least as large, and most need never be counted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod, sqrt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.caveats import Caveat, note
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_numbers
from leakgauge.engines.tables import Tables, by_hash, by_keys, join, text_hashes, with_size
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.hierarchies import Hierarchy
from leakgauge.microdata.anonymize.target import AnonymityTarget
from leakgauge.microdata.cells import is_known, with_cells
from leakgauge.microdata.sums import LabelledTables, add_up, add_up_labelled

MAX_COMBINATIONS = 2_000_000
MAX_WORK = 300_000_000  # the input's classes times the combinations that are counted
MIN_COUNTED, MAX_COUNTED = 240, 6_000
COMBINATIONS_PER_PASS = 24  # over the table
# The loss of a whole cell. Losses are whole numbers, so that their sums do not depend on the order
# of adding.
UNIT = 1 << 24

LevelCombinations = NDArray[np.intp]  # by combination and key
# What a mailed table is about: the index of a combination, and a column that must vary within its
# classes. The table of the classes' sizes has no such column.
_Subject = tuple[int, str | None]


@dataclass(frozen=True)
class ChosenLevels:
    levels: dict[str, int]  # by the key's heading; 0 is the exact value
    is_optimal: bool
    least_loss: float  # no choice of levels could lose less
    combinations: int
    counted: int  # the combinations whose classes were counted

    def caveats(self) -> Iterator[Caveat]:
        if not self.is_optimal:
            yield note(
                f"The search for how far to generalise each key stopped after {self.counted:,} of "
                f"{self.combinations:,} combinations. The table meets its target, but another "
                f"might lose less information, though no less than {self.least_loss:.2%}."
            )


def check_combinations(hierarchies: Iterable[Hierarchy]) -> None:
    count = prod(hierarchy.levels for hierarchy in hierarchies)
    if count > MAX_COMBINATIONS:
        raise InputError(
            f"the keys' levels have {count:,} combinations, which is past the limit of "
            f"{MAX_COMBINATIONS:,} for --recoding global. Give --recoding local, or fewer keys."
        )


def recode_globally(
    engine: Engine, rows: Tables, classes: int, target: AnonymityTarget, parts: int
) -> tuple[Tables, ChosenLevels]:
    """The encoded rows that stay, with the node that each key is to be written as."""
    kinds = engine.map(partial(_row_kinds, target), rows)

    def penalties_of(combinations: LevelCombinations) -> Counts:
        def add(mail: LabelledTables[_Subject]) -> Counts:
            penalties = np.zeros(len(combinations), np.int64)
            for index, judged, is_met in _judge_classes(target, mail):
                penalties[index] = judged["worth"].to_numpy()[~is_met].sum()
            return penalties

        mail = engine.send(partial(_send_classes, target, combinations, parts), kinds)
        penalties = engine.reduce(add, np.add, mail)
        engine.drop(mail)
        return penalties

    losses, whole_loss = {}, 0
    for name, key in target.hierarchies.items():
        losses[key.heading] = _in_units(key.losses)[key.nodes] @ key.rows * _weight(target, name)
        whole_loss += UNIT * int(key.rows.sum()) * _weight(target, name)
    for name, level in target.floors.items():
        losses[target.hierarchies[name].heading][:level] = whole_loss
    most = int(np.clip(MAX_WORK // classes, MIN_COUNTED, MAX_COUNTED))
    chosen = search_levels(losses, penalties_of, most, whole_loss)
    levels = list(chosen.levels.values())

    def send_met(mail: LabelledTables[_Subject]) -> Iterator[tuple[int, pa.Table]]:
        for _, judged, is_met in _judge_classes(target, mail):
            yield from by_keys(pa.table({"class": judged["hash"].filter(is_met)}), ["class"], parts)

    def recode(batch: pa.Table) -> pa.Table:
        columns: dict[str, NDArray[np.integer]] = {"class": _classes_at(target, batch, levels)[0]}
        for (name, hierarchy), level in zip(target.hierarchies.items(), levels, strict=True):
            columns[name] = hierarchy.nodes[level, batch[name]]
        return with_cells(batch, columns)

    mail = engine.send(partial(_send_classes, target, np.array([levels]), parts), kinds)
    met = engine.map(pa.concat_tables, engine.send(send_met, mail))
    return join(engine, engine.map(recode, rows), met, ["class"], parts), chosen


def search_levels(
    losses: Mapping[str, Counts],
    penalties_of: Callable[[LevelCombinations], Counts],
    most: int,
    whole_loss: int,
) -> ChosenLevels:
    """Find the combination that loses least, counting the penalties of about `most` at most.

    `losses` has each key's loss at each of its levels, and `whole_loss` is that of dropping every
    row. The coarsest levels together must drop no row.
    """
    level_losses = reduce(np.add.outer, losses.values())
    penalties = np.zeros_like(level_losses)
    is_counted = np.zeros(level_losses.shape, bool)
    best = tuple(size - 1 for size in level_losses.shape)
    random = np.random.default_rng(0)
    loss, count = level_losses[best], 0
    while True:
        bounds = level_losses + penalties
        is_open = (bounds < loss) & ~is_counted
        if not is_open.any() or count >= most:
            least = int(bounds[is_open].min(initial=loss))
            by_key = dict(zip(losses, map(int, best), strict=True))
            return ChosenLevels(by_key, not is_open.any(), least / whole_loss, bounds.size, count)
        chosen = _choose(is_open, best, random)
        for levels, penalty in zip(map(tuple, chosen), penalties_of(chosen), strict=True):
            finer = penalties[tuple(slice(level + 1) for level in levels)]
            np.maximum(finer, penalty, out=finer)
            is_counted[levels] = True
            if level_losses[levels] + penalty < loss:
                best, loss = levels, level_losses[levels] + penalty
        count += len(chosen)


def _choose(is_open: Flags, best: Sequence[int], random: np.random.Generator) -> LevelCombinations:
    """The next open combinations to count: some beside the best one, and the others at random."""
    steps = np.vstack([np.zeros(len(best), int), np.eye(len(best), dtype=int)])
    beside = (best + steps[:, None] - steps).reshape(-1, len(best))
    near = np.unique(np.ravel_multi_index(beside.T, is_open.shape, mode="clip"))
    near = random.permutation(near[is_open.flat[near]])[: COMBINATIONS_PER_PASS // 3]
    every = np.flatnonzero(is_open)
    places = np.union1d(
        near, random.choice(every, min(len(every), COMBINATIONS_PER_PASS - len(near)), False)
    )
    return np.transpose(np.unravel_index(places, is_open.shape))


def _weight(target: AnonymityTarget, name: str) -> int:
    """Less than in local recoding, or no row would be dropped to spare the other keys."""
    return round(sqrt(target.weights.get(name, 1)))


def _in_units(losses: Reals) -> Counts:
    return np.rint(losses * UNIT).astype(np.int64)


def _row_kinds(target: AnonymityTarget, rows: pa.Table) -> pa.Table:
    """The distinct rows of the keys and of the columns that must vary within a class.

    The latter are hashed, with 0 for a missing cell.
    """
    columns = {name: rows[name] for name in target.hierarchies}
    for name in target.needs:
        columns[name] = text_hashes(name, rows[name]) * is_known(rows[name])
    return add_up(pa.table(columns | {"size": rows["size"]}))


def _classes_at(
    target: AnonymityTarget, rows: pa.Table, levels: Sequence[int]
) -> tuple[NDArray[np.uint64], Counts]:
    """Each row's class as a hash, and the information that one such row keeps."""
    hashes = np.zeros(len(rows), np.uint64)
    kept_information = np.zeros(len(rows), np.int64)
    for index, (name, key) in enumerate(target.hierarchies.items()):
        nodes, values = key.nodes[levels[index]], rows[name].to_numpy()
        hashes += hash_numbers(nodes.astype(np.int64) + (index + 1 << 32))[values]
        kept_information += ((UNIT - _in_units(key.losses[nodes])) * _weight(target, name))[values]
    return hashes, kept_information


def _send_classes(
    target: AnonymityTarget, combinations: LevelCombinations, parts: int, kinds: pa.Table
) -> Iterator[tuple[int, tuple[_Subject, pa.Table]]]:
    """Mail the classes of each combination by their hash. `worth` is what they keep."""
    sizes = kinds["size"].to_numpy()
    for index, levels in enumerate(combinations):
        hashes, kept_information = _classes_at(target, kinds, levels)
        classes = pa.table({"hash": hashes, "size": sizes, "worth": kept_information * sizes})
        tables: dict[str | None, pa.Table] = {None: add_up(classes)}
        for name, need in target.needs.items():
            pairs = with_size(pa.table({"hash": hashes, "value": kinds[name]}))
            pairs = add_up(pairs.filter(pairs["value"].to_numpy() > 0))
            # Send only as many values as a class needs: all the ids of a large one crowd its task.
            places = pairs["hash"].to_pandas().to_frame("hash").groupby("hash").cumcount()
            tables[name] = pairs.filter(places.to_numpy() < need)
        for column, table in tables.items():
            yield from ((part, ((index, column), rows)) for part, rows in by_hash(table, parts))


def _judge_classes(
    target: AnonymityTarget, mail: LabelledTables[_Subject]
) -> Iterator[tuple[int, pa.Table, Flags]]:
    """Each combination's index, its classes in one part, and whether each meets the target."""
    sums = add_up_labelled(mail)
    for index in {index for index, _ in sums}:
        classes = sums[index, None]
        is_met = classes["size"].to_numpy() >= target.k
        for name, need in target.needs.items():
            counts = sums.get((index, name), classes[:0])["hash"].value_counts()
            diverse = counts.field("values").filter(pc.greater_equal(counts.field("counts"), need))
            is_met &= np.asarray(pc.is_in(classes["hash"], diverse), bool)
        yield index, classes, is_met
