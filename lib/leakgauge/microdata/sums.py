"""Adding up the rows that have equal keys, over all the pieces of a table.

In the tables here, the columns before `size` are keys. `size` and any columns after it are amounts.
Each piece adds up its own rows first, so a key that most rows share crowds no task.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Engine, Input, Pieces
from leakgauge.engines.tables import Tables, by_hash, by_keys, summed

Label = TypeVar("Label", bound=Hashable)
LabelledTables = Iterable[tuple[Label, pa.Table]]


def add_up(*tables: pa.Table) -> pa.Table:
    """A row for each of the keys' combinations, with the sum of each amount."""
    names = tables[0].column_names
    return summed(tables, names[: names.index("size")], *names[names.index("size") :])


def send_sums(
    engine: Engine, rows_of: Callable[[Any], pa.Table], given: Input, by: Sequence[str], parts: int
) -> Pieces[list[pa.Table]]:
    """Add up the rows that `rows_of` makes of each piece, and mail them by some of their keys."""
    return engine.send(lambda piece: by_keys(add_up(rows_of(piece)), by, parts), given)


def sum_by(
    engine: Engine, rows_of: Callable[[Any], pa.Table], given: Input, by: Sequence[str], parts: int
) -> Tables:
    """As `send_sums`, with each part's mail added up."""
    return engine.map(lambda mail: add_up(*mail), send_sums(engine, rows_of, given, by, parts))


def send_labelled_sums(
    engine: Engine, tables_of: Callable[[Any], LabelledTables[Label]], given: Input, parts: int
) -> Pieces[list[tuple[Label, pa.Table]]]:
    """Take several sums in one pass, such as one for each column. `add_up_labelled` ends them.

    A table's first column chooses each row's part. It may be a `hash`, which is used as it is.
    """

    def send(piece: Any) -> Iterator[tuple[int, tuple[Label, pa.Table]]]:
        for label, table in tables_of(piece):
            sums, first = add_up(table), table.column_names[0]
            mail = by_hash(sums, parts) if first == "hash" else by_keys(sums, [first], parts)
            yield from ((part, (label, rows)) for part, rows in mail)

    return engine.send(send, given)


def add_up_labelled(mail: LabelledTables[Label]) -> dict[Label, pa.Table]:
    """One part's sums, for the labels of which it got any."""
    by_label: dict[Label, list[pa.Table]] = {}
    for label, table in mail:
        by_label.setdefault(label, []).append(table)
    return {label: add_up(*tables) for label, tables in by_label.items()}


class ClassCount(NamedTuple):
    """The classes into which one way of grouping puts a table's rows."""

    classes: int
    rows: int
    unique_rows: int
    rows_under_5: int  # in classes of under five rows


def count_classes(
    engine: Engine,
    groupings_of: Callable[[pa.Table], Iterable[pa.Table]],
    count: int,
    given: Tables,
    parts: int,
) -> list[ClassCount]:
    """Count the classes of several groupings in one pass.

    For each piece, `groupings_of` yields `count` tables, with each row's class as a `hash`, and its
    `size`. Among a billion classes, 64-bit hashes would merge less than one pair by mistake.
    """

    def figures(mail: LabelledTables[int]) -> NDArray[np.int64]:
        counts = np.zeros((count, len(ClassCount._fields)), np.int64)
        for index, classes in add_up_labelled(mail).items():
            sizes = classes["size"].to_numpy()
            counts[index] = len(sizes), sizes.sum(), (sizes == 1).sum(), sizes[sizes < 5].sum()
        return counts

    mail = send_labelled_sums(engine, lambda piece: enumerate(groupings_of(piece)), given, parts)
    counts = engine.reduce(figures, np.add, mail)
    engine.drop(mail)
    return [ClassCount(*row) for row in counts.tolist()]
