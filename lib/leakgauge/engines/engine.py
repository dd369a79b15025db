"""What an engine does: it keeps numbered pieces of data, and runs functions on them.

Code that uses an engine says what to compute from which pieces. Only the engine knows whether that
is a loop over a dict, or Spark tasks and files. These words are used throughout:

- A *piece* is an array, an Arrow table, or a dataclass of those. A function must not change the
  pieces that it is given.
- A *key* is the number under which a piece is kept, such as the number of a chunk of users.
- A *block* is the keys that one task or thread works through.
- An *answer* is a small result that goes back to the driver, and is not kept as a piece.
- *Mail* is pieces that a function addresses to other keys. On Spark, that is a shuffle.

Nothing here knows of graphs. This counts the rows of a saved table by a column of small numbers:

    with engine_for(workspace, saved.count).stage("count ages") as engine:
        mail = engine.send(lambda rows: scatter(rows.table["age"].to_numpy(), rows.table), [saved])
        sizes = engine.ask(lambda received: sum(map(len, received)), mail)

A function may be sent to a task, so it must not refer to a DataFrame, a `Location` or `Pieces`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from math import ceil
from typing import Any, Generic, Literal, Self, TypeVar, overload
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from leakgauge.caveats import Caveat
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

Piece = TypeVar("Piece", covariant=True)
Result = TypeVar("Result")

DRIVER = -1  # what a function addresses to this key is an answer, and must be small
FETCHED_AT_ONCE = 32  # pieces in one Spark job, since Spark limits what a job may return
BATCH_ROWS = 1 << 20  # the most rows of a table that one call of a function gets

PiecesByKey = Mapping[int, list[Any]]  # of one input; only mail has several for a key
Addressed = Iterable[tuple[int, Any]]  # new pieces, each with the key to keep it under
BlockWork = Callable[[Sequence[int], Sequence[PiecesByKey]], Addressed]  # from keys and inputs


@dataclass(frozen=True, eq=False)
class Pieces(Generic[Piece]):
    """A handle on pieces that an engine keeps.

    `passed_as` says what a function gets of them when it runs for one key: that key's `piece`, the
    list of `mail` that was sent to the key, the `whole` list of pieces, the one `shared` piece, or
    just the `key`.
    """

    keys: Sequence[int]
    passed_as: Literal["piece", "mail", "whole", "shared", "key"]
    stored: Any = None  # the pieces, or where they lie; only the engine reads this
    answers: Sequence[Any] = ()  # from the function that made the pieces, in the order of its keys
    seconds: float = 0.0  # how long it took to make them

    def whole(self) -> Pieces[list[Piece]]:
        """An input that gives every call all the pieces, in the order of their keys."""
        return Pieces(self.keys, "whole", self.stored)

    def shared(self) -> Pieces[Piece]:
        """An input that gives every call the only piece, whatever the call's key."""
        return Pieces(self.keys, "shared", self.stored)

    def numbers(self) -> Pieces[int]:
        """An input that gives every call its own key."""
        return Pieces(self.keys, "key")


def numbers(count: int) -> Pieces[int]:
    """An input without data, which runs a function once for each key from 0 to `count` - 1."""
    return Pieces(range(count), "key")


@dataclass(frozen=True)
class PieceAndAnswer(Generic[Piece]):
    """What a function returns to keep a piece and also give the driver a small answer."""

    piece: Piece
    answer: Any


@dataclass(frozen=True)
class SavedTable:
    """A saved Parquet table. `frame` reads the wanted columns of it."""

    name: str
    location: Location
    frame: DataFrame
    count: int
    headings: Mapping[str, str] = field(default_factory=dict)  # what the user called its columns
    decimal: str | None = None  # the decimal mark in its column `value`, if that is known
    caveats: tuple[Caveat, ...] = ()  # all that reading it gave cause to say
    further: tuple[str, ...] = ()  # the headings of its columns further_0, further_1 and so on
    unread: tuple[str, ...] = ()  # those of the columns that were left in the user's files
    # If the table is the user's own Parquet files, because they needed no change: the name that
    # each column has there.
    stored_as: Mapping[str, str] = field(default_factory=dict)

    def row_groups(self) -> list[RowGroup]:
        """Those of all its files, which must be on a local disk."""
        from pyarrow import parquet

        files = sorted(unquote(urlsplit(uri).path) for uri in self.frame.inputFiles())
        names = {name: self.stored_as.get(name, name) for name in self.frame.columns}
        schema = to_arrow_schema(self.frame.schema) if self.stored_as else None
        return [
            RowGroup(file, index, names, schema)
            for file in files
            for index in range(parquet.read_metadata(file).num_row_groups)
        ]


@dataclass(frozen=True)
class RowGroup:
    """A part of a Parquet file, which a task can read by itself."""

    file: str
    index: int
    names: Mapping[str, str]  # each wanted column, and its name in the file; empty if it has none
    schema: pa.Schema | None  # if the file's types must be converted

    def batches(self) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        stored = list(dict.fromkeys(filter(None, self.names.values())))
        with parquet.ParquetFile(self.file) as file:
            for rows in file.iter_batches(
                row_groups=[self.index], columns=stored, use_threads=False
            ):
                cells = [
                    rows[name] if name else pa.nulls(len(rows)) for name in self.names.values()
                ]
                named = pa.record_batch(cells, list(self.names))
                yield named.cast(self.schema) if self.schema else named


@dataclass(frozen=True)
class Batch:
    """Some rows of the table that has this name."""

    name: str
    table: pa.Table


# Tables can be an input too, if they are the only one. The function then runs for each `Batch`.
Input = Pieces[Any] | Sequence[SavedTable]


@dataclass(frozen=True)
class Engine(ABC):
    """An engine implements the four abstract methods. Jobs call the others, which build on them."""

    workspace: Workspace

    @abstractmethod
    def run(self, work: BlockWork, inputs: Sequence[Input], key_bytes: int = 0) -> Pieces[Any]:
        """Run the work on blocks of the first input's keys.

        `key_bytes` is the memory that the work holds for each key, which limits a block's size.
        0 says that the work takes each key by itself, and so gains nothing from a block of several.
        """

    @abstractmethod
    def write(
        self, work: BlockWork, inputs: Sequence[Input], schema: pa.Schema, location: Location
    ) -> None:
        """As `run`, but the pieces are Arrow tables, which become one Parquet table."""

    @abstractmethod
    def drop(self, *unwanted: Pieces[Any]) -> None:
        """Free the memory or disk that pieces take. Their answers stay."""

    @abstractmethod
    def blocks(self, keys: int, key_bytes: int = 0) -> int:
        """The number of tasks or threads among which `run` shares so many keys."""

    @overload
    def map(
        self, work: Callable[..., PieceAndAnswer[Result]], *inputs: Input
    ) -> Pieces[Result]: ...

    @overload
    def map(self, work: Callable[..., Result], *inputs: Input) -> Pieces[Result]: ...

    def map(self, work: Callable[..., Any], *inputs: Input) -> Pieces[Any]:
        """Call `work` for each key of the first input, and keep what it returns as a new piece."""
        kept = _for_each_key(inputs, lambda key, *given: _addressed(key, work(*given)))
        return self.run(kept, inputs)

    def map_blocks(
        self, work: Callable[..., Iterable[Any]], *inputs: Input, key_bytes: int
    ) -> Pieces[Any]:
        """As `map`, but `work` is called once for a block, and yields a piece for each of its keys.

        It gets each input as a list with an entry for each key. A `whole()` input comes just once.
        """
        modes = _passing_modes(inputs)

        def block_work(keys: Sequence[int], received: Sequence[PiecesByKey]) -> Addressed:
            arguments = [
                _argument(mode, pieces, keys[0])
                if mode == "whole"
                else [_argument(mode, pieces, key) for key in keys]
                for mode, pieces in zip(modes, received, strict=True)
            ]
            for key, made in zip(keys, work(*arguments), strict=True):
                yield from _addressed(key, made)

        return self.run(block_work, inputs, key_bytes)

    def send(
        self, work: Callable[..., Iterable[tuple[int, Result]]], *inputs: Input
    ) -> Pieces[list[Result]]:
        """Shuffle: `work` yields (key, piece) pairs, and a key gets its mail in no set order."""

        def mailed(_: int, *given: Any) -> Addressed:
            return ((int(address), piece) for address, piece in work(*given))

        return replace(self.run(_for_each_key(inputs, mailed), inputs), passed_as="mail")

    def ask(self, work: Callable[..., Result], *inputs: Input) -> list[Result]:
        """Call `work` for each key, and return its small answers in the order of the keys."""
        return list(self.send(lambda *given: [(DRIVER, work(*given))], *inputs).answers)

    def reduce(
        self, work: Callable[..., Result], combine: Callable[..., Any], *inputs: Input
    ) -> Result:
        """As `ask`, but fold the answers into one. `combine` must not depend on their grouping."""
        asked = _for_each_key(inputs, lambda _, *given: [(DRIVER, work(*given))])

        def combined(keys: Sequence[int], received: Sequence[PiecesByKey]) -> Addressed:
            yield DRIVER, reduce(combine, (answer for _, answer in asked(keys, received)))

        answers: Sequence[Result] = self.run(combined, inputs, key_bytes=1).answers
        return reduce(combine, answers)

    def save(
        self,
        work: Callable[..., Iterable[pa.Table]],
        *inputs: Input,
        schema: pa.Schema,
        location: Location,
    ) -> None:
        """Write the rows that the work yields for each key as one Parquet table."""
        tables = _for_each_key(inputs, lambda key, *given: ((key, rows) for rows in work(*given)))
        self.write(tables, inputs, schema, location)

    def fetch(self, pieces: Pieces[Result]) -> list[Result]:
        """All the pieces, on the driver: for tests and single-machine peers, never for jobs."""
        groups = split_evenly(pieces.keys, ceil(len(pieces.keys) / FETCHED_AT_ONCE))
        return [
            piece
            for keys in groups
            for piece in self.ask(lambda piece: piece, replace(pieces, keys=keys))
        ]

    def show_progress(self, detail: str) -> None:
        """Show how far the current stage has come."""
        self.workspace.progress.advance(detail)

    @contextmanager
    def stage(self, name: str) -> Iterator[Self]:
        """An engine for one named stage of a run, which is timed and shown.

        The name also names the stage's work folder, so no two stages of a run may share it.
        """
        with self.workspace.timed(name):
            yield replace(self, workspace=self.workspace.within(name))


def split_evenly(keys: Sequence[int], blocks: int) -> list[Sequence[int]]:
    """Split the keys into so many runs of about equal length. Without keys, there may be none."""
    count = len(keys)
    return [keys[count * run // blocks : count * (run + 1) // blocks] for run in range(blocks)]


def _passing_modes(inputs: Sequence[Input]) -> list[str]:
    return [given.passed_as if isinstance(given, Pieces) else "piece" for given in inputs]


def _argument(passed_as: str, pieces: PiecesByKey, key: int) -> Any:
    """What a function gets of one input, when it runs for this key."""
    if passed_as == "whole":
        return [piece for each_key in sorted(pieces) for piece in pieces[each_key]]
    if passed_as == "shared":
        return next(iter(pieces.values()))[0]
    if passed_as == "mail":
        return pieces.get(key, [])
    return key if passed_as == "key" else pieces[key][0]


def _for_each_key(inputs: Sequence[Input], work: Callable[..., Addressed]) -> BlockWork:
    """The work of a block, from a function of one key and of what it gets of each input."""
    modes = _passing_modes(inputs)  # the inputs themselves cannot be sent to a task

    def block_work(keys: Sequence[int], received: Sequence[PiecesByKey]) -> Addressed:
        for key in keys:
            given = (_argument(*each, key) for each in zip(modes, received, strict=True))
            yield from work(key, *given)

    return block_work


def _addressed(key: int, made: Any) -> Addressed:
    if isinstance(made, PieceAndAnswer):
        yield DRIVER, made.answer
        made = made.piece
    yield key, made
