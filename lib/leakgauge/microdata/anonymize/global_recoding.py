"""Global recoding: each key is written at one level, and classes that miss the target are dropped.

`lattice.py` searches the combinations of levels. This module counts, on the engine, what each
combination that it asks about would drop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.hashing import hash_numbers
from leakgauge.engines.tables import Tables, by_hash, by_keys, join, summed, text_hashes
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.coding import AnonymityTarget
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.anonymize.lattice import LevelCombinations, search
from leakgauge.microdata.arrays import Counts, Reals
from leakgauge.microdata.cells import is_known

MAX_COMBINATIONS = 2_000_000
MAX_WORK = 300_000_000  # the input's classes times the combinations that are counted
MIN_COUNTED, MAX_COUNTED = 240, 6_000
# The loss of a whole cell. Losses are whole numbers, so that their sums do not depend on the order
# of adding.
UNIT = 1 << 24

# What one task mails another: the index of a combination, the index of a column that must vary,
# and some of that column's values in each class. For the classes' sizes, the column is _CLASSES.
_ClassMail = tuple[int, int, pa.Table]
_CLASSES = -1


@dataclass(frozen=True)
class ChosenLevels:
    levels: dict[str, int]  # by the key's heading; 0 is the exact value
    is_optimal: bool
    least_loss: float  # no choice of levels could lose less
    combinations: int
    counted: int  # the combinations whose classes were counted


def check_combinations(hierarchies: Sequence[Hierarchy]) -> int:
    """The number of combinations of levels, which must be within the limit."""
    count = prod(hierarchy.levels for hierarchy in hierarchies)
    if count > MAX_COMBINATIONS:
        raise InputError(
            f"the keys' levels have {count:,} combinations, which is past the limit of "
            f"{MAX_COMBINATIONS:,} for --recoding global. Give --recoding local, or fewer keys."
        )
    return count


def recode_globally(
    engine: Engine, rows: Tables, classes: int, target: AnonymityTarget, parts: int
) -> tuple[Tables, ChosenLevels]:
    """The rows of `encode_keys` that stay, with the node that each key is to be written as."""
    hierarchies = list(target.hierarchies.values())
    kinds = engine.map(partial(_row_kinds, target), rows)

    def count(chosen: LevelCombinations) -> Pieces[list[_ClassMail]]:
        return engine.send(partial(_count_classes, target, chosen, parts), kinds)

    def penalties_of(chosen: LevelCombinations) -> Counts:
        def add(received: list[_ClassMail]) -> Counts:
            judged = (_judge_classes(target, received, index) for index in range(len(chosen)))
            return np.array(
                [classes["worth"].to_numpy()[~is_met].sum() for classes, is_met in judged]
            )

        mail = count(chosen)
        penalties = engine.reduce(add, np.add, mail)
        engine.drop(mail)
        return penalties

    losses = [
        _in_units(hierarchy.losses)[hierarchy.nodes] @ hierarchy.rows for hierarchy in hierarchies
    ]
    best = search(losses, penalties_of, int(np.clip(MAX_WORK // classes, MIN_COUNTED, MAX_COUNTED)))

    def send_met(received: list[_ClassMail]) -> Iterator[tuple[int, pa.Table]]:
        part_classes, is_met = _judge_classes(target, received, 0)
        met = pa.table({"class": part_classes["hash"].filter(is_met)})
        return by_keys(met, ["class"], parts)

    def recode(batch: pa.Table) -> pa.Table:
        nodes = {
            name: hierarchy.nodes[level, batch[name]]
            for (name, hierarchy), level in zip(
                target.hierarchies.items(), best.levels, strict=True
            )
        }
        hashes = _classes_at(target, batch, best.levels)[0]
        return pa.table(
            {name: batch[name] for name in batch.column_names} | nodes | {"class": hashes}
        )

    met = engine.map(pa.concat_tables, engine.send(send_met, count(np.array([best.levels]))))
    kept = join(engine, engine.map(recode, rows), met, ["class"], parts)
    cells = UNIT * len(hierarchies) * int(hierarchies[0].rows.sum())
    return kept, ChosenLevels(
        {
            hierarchy.heading: level
            for hierarchy, level in zip(hierarchies, best.levels, strict=True)
        },
        best.least_loss == best.loss,
        best.least_loss / cells,
        check_combinations(hierarchies),
        best.counted,
    )


def _in_units(losses: Reals) -> Counts:
    return np.rint(losses * UNIT).astype(np.int64)


def _row_kinds(target: AnonymityTarget, rows: pa.Table) -> pa.Table:
    """The distinct rows of the keys and of the columns that must vary within a class.

    The latter are hashed, with 0 for a missing cell.
    """
    columns = {name: rows[name] for name in [*target.hierarchies, "size"]}
    for name in target.needs:
        columns[name] = text_hashes(name, rows[name]) * is_known(rows[name])
    return summed([pa.table(columns)], [*target.hierarchies, *target.needs], "size")


def _classes_at(
    target: AnonymityTarget, rows: pa.Table, levels: Sequence[int]
) -> tuple[NDArray[np.uint64], Counts]:
    """Each row's class as a hash, and the information that one such row keeps."""
    hashes = np.zeros(len(rows), np.uint64)
    kept_information = np.zeros(len(rows), np.int64)
    for index, ((name, hierarchy), level) in enumerate(
        zip(target.hierarchies.items(), levels, strict=True)
    ):
        nodes, values = hierarchy.nodes[level], rows[name].to_numpy()
        hashes += hash_numbers(nodes.astype(np.int64) + (index + 1 << 32))[values]
        kept_information += (UNIT - _in_units(hierarchy.losses[nodes]))[values]
    return hashes, kept_information


def _count_classes(
    target: AnonymityTarget, chosen: LevelCombinations, parts: int, kinds: pa.Table
) -> Iterator[tuple[int, _ClassMail]]:
    """Mail the classes of each chosen combination by their hash. `worth` is what they keep."""
    sizes = kinds["size"].to_numpy()
    for index, levels in enumerate(chosen):
        hashes, kept_information = _classes_at(target, kinds, levels)
        rows = pa.table({"hash": hashes, "size": sizes, "worth": kept_information * sizes})
        tables = {_CLASSES: summed([rows], ["hash"], "size", "worth")}
        for column, (name, need) in enumerate(target.needs.items()):
            pairs = pa.table({"hash": hashes, "value": kinds[name]})
            pairs = summed([pairs.filter(pairs["value"].to_numpy() > 0)], ["hash", "value"])
            # Send only as many values as a class needs: all the ids of a large one crowd its task.
            places = pairs["hash"].to_pandas().to_frame("hash").groupby("hash").cumcount()
            tables[column] = pairs.filter(places.to_numpy() < need)
        for column, table in tables.items():
            yield from ((part, (index, column, piece)) for part, piece in by_hash(table, parts))


def _judge_classes(
    target: AnonymityTarget, received: list[_ClassMail], index: int
) -> tuple[pa.Table, NDArray[np.bool_]]:
    """One combination's classes in a part, and whether each meets the target."""

    def sent(column: int, *names: str) -> list[pa.Table]:
        empty = pa.schema(
            {name: pa.uint64() if name in ("hash", "value") else pa.int64() for name in names}
        )
        return [
            empty.empty_table(),
            *(table for *address, table in received if address == [index, column]),
        ]

    classes = summed(sent(_CLASSES, "hash", "size", "worth"), ["hash"], "size", "worth")
    is_met = classes["size"].to_numpy() >= target.k
    for column, need in enumerate(target.needs.values()):
        counts = summed(sent(column, "hash", "value"), ["hash", "value"])["hash"].value_counts()
        diverse = counts.field("values").filter(pc.greater_equal(counts.field("counts"), need))
        is_met &= np.asarray(pc.is_in(classes["hash"], diverse), bool)
    return classes, is_met
