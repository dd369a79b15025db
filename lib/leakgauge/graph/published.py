"""All that a graph's files show beside its links and attributes, and what --withheld takes away.

Each such thing is a *column* here, even if the files have no heading for it. The merged links
cannot hold most of them, so a graph keeps those as `CELLS`:

| a column that holds | has a cell for | whose text is |
| --- | --- | --- |
| further | each filled cell of a further column, such as a time | the cell's |
| repeats | each row that is there more than once | how often it is |
| ratings | each row that repeats a behavior, or lacks a rating that others have | the rating |
| loops | each edge from a user to themselves | |
| blanks | each row of the attributes without a value | the attribute |
| order | the first rows of each user who has an attribute | the attribute, in a table of those |

The columns `ids`, `items` and `direction` need no cells, since the graph has the names of its users
and items, and `Entries.ways`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from leakgauge.caveats import Caveat, doubt
from leakgauge.errors import InputError
from leakgauge.sentences import quoted, shell_option
from leakgauge.tables.schema import MAX_FURTHER_COLUMNS, normalized_heading

CELLS = pa.schema(
    {
        "id": pa.int32(),  # the user's. A cell of the edges is there once for each end
        "other": pa.int32(),  # the friend or the item of its row, or -1
        "is_src": pa.bool_(),  # false only at an edge's second end
        "column": pa.int16(),  # a `PublishedColumn.number`
        "row": pa.int64(),  # its place in its table, from 0; -1 for a count of repeats
        "text": pa.string(),
    }
)

Holds = Literal[
    "further", "repeats", "ratings", "loops", "blanks", "order", "ids", "items", "direction"
]

# The names that --withheld takes for any graph, and what a holder promises by each.
PROMISES = {
    "ids": "replace the users' ids with random ones",
    "order": "shuffle the rows of every table",
    "direction": "put the two ends of each edge in a random order",
    "repeats": "merge the rows that repeat",
    "behaviors.item": "replace the items' names with random ones",
    "behaviors.value": "leave out the ratings",
}
_NAMES = {"items": "behaviors.item", "ratings": "behaviors.value"}
_WORDS = {
    "repeats": "repeated rows",
    "ratings": "ratings",
    "loops": "edges from users to themselves",
    "blanks": "rows without a value",
    "order": "the order of rows",
    "ids": "users' ids",
    "items": "items' names",
    "direction": "who follows whom",
}


@dataclass(frozen=True)
class PublishedColumn:
    table: str  # edges, behaviors, attributes or profiles; empty for the ids
    holds: Holds
    heading: str = ""  # the user's, if it has one
    number: int = -1  # by which its cells name it
    is_kept: bool = True  # if not, it was published but cannot be attacked

    @property
    def name(self) -> str | None:
        """What --withheld calls it, if it can."""
        if self.holds in ("further", "ratings") and self.heading:
            return f"{self.table}.{self.heading}"
        name = _NAMES.get(self.holds, self.holds)
        return name if name in PROMISES else None

    @property
    def words(self) -> str:
        """What a report calls it."""
        if self.holds != "further":
            return _WORDS[self.holds]
        return f"column {self.heading!r} of the {self.table}" if self.heading else "further columns"

    def is_among(self, names: Sequence[str]) -> bool:
        own = filter(None, [self.name, _NAMES.get(self.holds), f"{self.table}.{self.heading}"])
        return not {*map(normalized_heading, own)}.isdisjoint(map(normalized_heading, names))


def promise(name: str) -> str:
    """What a holder must do to their files, once --withheld has this name."""
    return PROMISES.get(name.removeprefix("graph."), f"leave {name!r} out")


def cells_of(column: PublishedColumn, rows: Mapping[str, Any]) -> pa.Table:
    """`CELLS` of one column, from those of their fields that matter to it."""
    count = len(rows["id"])
    defaults = {"other": -1, "is_src": True, "column": column.number, "row": -1, "text": ""}
    fields = [
        rows[name] if name in rows else pa.repeat(defaults[name], count) for name in CELLS.names
    ]
    return pa.table(fields, CELLS.names).cast(CELLS)


def cells_in(cells: pa.Table, column: PublishedColumn) -> pa.Table:
    """One column's part of a chunk's cells, which are sorted by their column."""
    start, end = np.searchsorted(cells["column"].to_numpy(), [column.number, column.number + 1])
    return cells.slice(start, end - start)


def sort_withheld(
    withheld: Sequence[str], attributes: Collection[str]
) -> tuple[list[str], list[str]]:
    """The attributes among the names, and the rest. `attributes` has at least those named."""
    hidden, columns = [], []
    for name in withheld:
        if name in attributes and name in PROMISES:
            raise InputError(
                f"--withheld {name} could mean the attribute {name!r}, or that you will "
                f"{PROMISES[name]}. Give profiles.{name} for the first, and graph.{name} for the "
                "second."
            )
        if name in attributes or name.removeprefix("profiles.") in attributes:
            hidden.append(name if name in attributes else name.removeprefix("profiles."))
        else:
            columns.append(name.removeprefix("graph."))
    return hidden, columns


def possible_attributes(withheld: Sequence[str]) -> list[str]:
    """Those that these names would mean, if the graph has them."""
    return [*withheld, *(name.removeprefix("profiles.") for name in withheld)]


def still_published(
    columns: Sequence[PublishedColumn], withheld: Sequence[str], attributes: Sequence[str] = ()
) -> tuple[PublishedColumn, ...]:
    """The columns that are not withheld. An unknown name is refused."""
    for name in withheld:
        if normalized_heading(name) not in PROMISES and not any(
            column.is_among([name]) for column in columns
        ):
            known = dict.fromkeys([*filter(None, (each.name for each in columns)), *attributes])
            raise InputError(
                f"--withheld names {quoted([name])}, which is no attribute and no further column; "
                f"it can be {quoted(list(known), most=60)}"
            )
    return tuple(column for column in columns if not column.is_among(withheld))


def unseen_doubts(
    columns: Sequence[PublishedColumn], is_old_store: bool = False
) -> Iterator[Caveat]:
    """An audit passes only what it has looked at."""
    unseen = [column for column in columns if not column.is_kept]
    if not unseen:
        return
    words, names = ", ".join(dict.fromkeys(each.words for each in unseen)), [e.name for e in unseen]
    if is_old_store:
        problem = f"An earlier version wrote this store, and did not keep: {words}"
        remedy = "Run ingest again."
    else:
        problem = f"This could not be read: {words}"
        remedy = f"Store it as text. Of a table, {MAX_FURTHER_COLUMNS} further columns are read."
    if all(names):
        option = shell_option("--withheld", *dict.fromkeys(filter(None, names)))
        remedy += f" If it will not be published, you can give {option} instead."
    yield doubt(f"{problem}. That may give users away, so the audit cannot pass. {remedy}")
