"""Global recoding: one level for each key, and the rows of classes that fall short are dropped."""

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
from leakgauge.engines.tables import (
    Tables,
    by_hash,
    by_keys,
    join,
    mixed,
    summed,
    text_hashes,
)
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.coding import Target
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.anonymize.lattice import Levels, search
from leakgauge.microdata.anonymize.local.problem import Counts
from leakgauge.microdata.cells import is_known

MAX_COMBINATIONS = 2_000_000
MOST_WORK = 300_000_000  # classes of the input, times the combinations that are counted
LEAST_COUNTED, MOST_COUNTED = 240, 6_000
UNIT = 1 << 24  # a whole cell's loss. Whole numbers add up alike in any order.

# Of one combination, from one sender: its classes, and some distinct values of each column.
_Counted = tuple[int, int, pa.Table]
_CLASSES = -1


@dataclass(frozen=True)
class Chosen:
    levels: dict[str, int]  # by the key's heading; 0 is the exact value
    is_optimal: bool
    least_loss: float  # that any choice of levels could have
    combinations: int
    counted: int


def check_combinations(hierarchies: Sequence[Hierarchy]) -> int:
    count = prod(own.levels for own in hierarchies)
    if count > MAX_COMBINATIONS:
        raise InputError(
            f"the keys' levels have {count:,} combinations, which is past the limit of "
            f"{MAX_COMBINATIONS:,} for --recoding global. Give --recoding local, or fewer keys."
        )
    return count


def recode_globally(
    engine: Engine, rows: Tables, classes: int, target: Target, parts: int
) -> tuple[Tables, Chosen]:
    """The rows of `number_keys` that stay, with the node that each key is to be written as."""
    hierarchies = list(target.hierarchies.values())
    kinds = engine.map(partial(_kinds, target), rows)

    def count(chosen: Levels) -> Pieces[list[_Counted]]:
        return engine.send(partial(_count_classes, target, chosen, parts), kinds)

    def penalties_of(chosen: Levels) -> Counts:
        def add(received: list[_Counted]) -> Counts:
            judged = (_judged(target, received, at) for at in range(len(chosen)))
            return np.array([own["worth"].to_numpy()[~is_met].sum() for own, is_met in judged])

        mail = count(chosen)
        penalties = engine.reduce(add, np.add, mail)
        engine.drop(mail)
        return penalties

    losses = [_in_units(own.losses)[own.nodes] @ own.rows for own in hierarchies]
    best = search(
        losses, penalties_of, int(np.clip(MOST_WORK // classes, LEAST_COUNTED, MOST_COUNTED))
    )

    def send_met(received: list[_Counted]) -> Iterator[tuple[int, pa.Table]]:
        own, is_met = _judged(target, received, 0)
        met = pa.table({"class": own["hash"].filter(is_met)})
        return by_keys(met, ["class"], parts)

    def recode(own: pa.Table) -> pa.Table:
        nodes = {
            name: hierarchy.nodes[level, own[name]]
            for (name, hierarchy), level in zip(
                target.hierarchies.items(), best.levels, strict=True
            )
        }
        hashes = _classes_at(target, own, best.levels)[0]
        return pa.table({name: own[name] for name in own.column_names} | nodes | {"class": hashes})

    met = engine.map(pa.concat_tables, engine.send(send_met, count(np.array([best.levels]))))
    kept = join(engine, engine.map(recode, rows), met, ["class"], parts)
    cells = UNIT * len(hierarchies) * int(hierarchies[0].rows.sum())
    return kept, Chosen(
        {own.heading: level for own, level in zip(hierarchies, best.levels, strict=True)},
        best.least_loss == best.loss,
        best.least_loss / cells,
        check_combinations(hierarchies),
        best.counted,
    )


def _in_units(losses: NDArray[np.float64]) -> Counts:
    return np.rint(losses * UNIT).astype(np.int64)


def _kinds(target: Target, rows: pa.Table) -> pa.Table:
    """The keys, and a hash for each column that must be diverse, which is 0 for no value."""
    columns = {name: rows[name] for name in [*target.hierarchies, "size"]}
    for name in target.needs:
        columns[name] = text_hashes(name, rows[name]) * is_known(rows[name])
    return summed([pa.table(columns)], [*target.hierarchies, *target.needs], "size")


def _classes_at(
    target: Target, rows: pa.Table, levels: Sequence[int]
) -> tuple[NDArray[np.uint64], Counts]:
    """Each row's class as a hash, and the information that one such row keeps."""
    hashes, worth = np.zeros(len(rows), np.uint64), np.zeros(len(rows), np.int64)
    for at, ((name, own), level) in enumerate(zip(target.hierarchies.items(), levels, strict=True)):
        nodes, values = own.nodes[level], rows[name].to_numpy()
        hashes += mixed(nodes.astype(np.int64) + (at + 1 << 32))[values]
        worth += (UNIT - _in_units(own.losses[nodes]))[values]
    return hashes, worth


def _count_classes(
    target: Target, chosen: Levels, parts: int, kinds: pa.Table
) -> Iterator[tuple[int, _Counted]]:
    sizes = kinds["size"].to_numpy()
    for at, levels in enumerate(chosen):
        hashes, worth = _classes_at(target, kinds, levels)
        rows = pa.table({"hash": hashes, "size": sizes, "worth": worth * sizes})
        tables = {_CLASSES: summed([rows], ["hash"], "size", "worth")}
        for column, (name, need) in enumerate(target.needs.items()):
            pairs = pa.table({"hash": hashes, "value": kinds[name]})
            pairs = summed([pairs.filter(pairs["value"].to_numpy() > 0)], ["hash", "value"])
            # No class needs more, and all the ids of a large one would crowd its task.
            places = pairs["hash"].to_pandas().to_frame("hash").groupby("hash").cumcount()
            tables[column] = pairs.filter(places.to_numpy() < need)
        for column, table in tables.items():
            yield from ((part, (at, column, own)) for part, own in by_hash(table, parts))


def _judged(
    target: Target, received: list[_Counted], at: int
) -> tuple[pa.Table, NDArray[np.bool_]]:
    """One combination's classes in a part, and whether each meets the target."""

    def sent(column: int, *names: str) -> list[pa.Table]:
        empty = pa.schema(
            {name: pa.uint64() if name in ("hash", "value") else pa.int64() for name in names}
        )
        return [
            empty.empty_table(),
            *(own for *address, own in received if address == [at, column]),
        ]

    classes = summed(sent(_CLASSES, "hash", "size", "worth"), ["hash"], "size", "worth")
    is_met = classes["size"].to_numpy() >= target.k
    for column, need in enumerate(target.needs.values()):
        counts = summed(sent(column, "hash", "value"), ["hash", "value"])["hash"].value_counts()
        diverse = counts.field("values").filter(pc.greater_equal(counts.field("counts"), need))
        is_met &= np.asarray(pc.is_in(classes["hash"], diverse), bool)
    return classes, is_met
