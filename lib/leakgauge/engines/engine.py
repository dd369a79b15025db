"""What an engine does: it keeps numbered pieces of data, and runs functions on them.

A piece is an array, an Arrow table, or a dataclass of those. Code above this module says what to
compute from which pieces. Only an engine knows whether that is a loop over a dict, or Spark tasks
and files. Functions must not change the pieces that they are given.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import ceil
from typing import Any, Generic, Literal, Self, TypeVar, overload

import pyarrow as pa
from pyspark.sql import DataFrame

from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

Piece = TypeVar("Piece", covariant=True)
Made = TypeVar("Made")

DRIVER = -1  # the key of an answer, which goes to the caller and must be small
FETCHED_AT_ONCE = 32  # pieces; Spark limits what one job may return
BATCH_ROWS = 1 << 20  # of a table, in one call of a function

# Gets a block of keys and, for each input, the pieces under each key. Yields keys and pieces.
BlockWork = Callable[[Sequence[int], Sequence[Mapping[int, list[Any]]]], Iterable[tuple[int, Any]]]


@dataclass(frozen=True, eq=False)
class Pieces(Generic[Piece]):
    """A handle on pieces. `view` says what a function gets of them when it runs for one key."""

    keys: Sequence[int]
    view: Literal["piece", "mail", "whole", "key"]
    stored: Any = None  # in the engine's own form
    answers: Sequence[Any] = ()  # of the function that made them, in the order of its keys
    seconds: float = 0.0

    def whole(self) -> Pieces[list[Piece]]:
        """An input that gives every call all the pieces, in the order of their keys."""
        return Pieces(self.keys, "whole", self.stored)

    def numbers(self) -> Pieces[int]:
        """An input that gives every call its own key."""
        return Pieces(self.keys, "key")


def numbers(count: int) -> Pieces[int]:
    return Pieces(range(count), "key")


@dataclass(frozen=True)
class Answered(Generic[Piece]):
    """A function's piece, with an answer for the caller beside it."""

    piece: Piece
    answer: Any


@dataclass(frozen=True)
class Rows:
    """A saved Parquet table. `frame` reads the wanted columns of it."""

    name: str
    location: Location
    frame: DataFrame
    count: int
    headings: tuple[str, ...] = ()  # what the user called its columns, if that is known
    doubts: tuple[str, ...] = ()  # about the files that it was read from
    notes: tuple[str, ...] = ()  # lesser warnings, of the columns and lines that were left out


@dataclass(frozen=True)
class Batch:
    """Some rows of the table that has this name."""

    name: str
    table: pa.Table


# Tables can be an input too, if they are the only one. The function then runs for each `Batch`.
Input = Pieces[Any] | Sequence[Rows]


@dataclass(frozen=True)
class Engine(ABC):
    workspace: Workspace

    @abstractmethod
    def run(self, work: BlockWork, inputs: Sequence[Input], key_bytes: int = 0) -> Pieces[Any]:
        """Run the work on blocks of the first input's keys, holding `key_bytes` for each key."""

    @abstractmethod
    def write(
        self, work: BlockWork, inputs: Sequence[Input], schema: pa.Schema, location: Location
    ) -> None:
        """As `run`, but the pieces are Arrow tables, which become one Parquet table."""

    @abstractmethod
    def drop(self, *unwanted: Pieces[Any]) -> None:
        """Free the room that pieces take. Their answers stay."""

    @abstractmethod
    def blocks(self, keys: int, key_bytes: int = 0) -> int:
        """The number of tasks or threads among which `run` shares so many keys."""

    @overload
    def map(self, work: Callable[..., Answered[Made]], *inputs: Input) -> Pieces[Made]: ...

    @overload
    def map(self, work: Callable[..., Made], *inputs: Input) -> Pieces[Made]: ...

    def map(self, work: Callable[..., Any], *inputs: Input) -> Pieces[Any]:
        """A new piece for each key of the first input."""
        return self.run(partial(_each_key, partial(_keep, work), _views(inputs)), inputs)

    def map_blocks(
        self, work: Callable[..., Iterable[Any]], *inputs: Input, key_bytes: int
    ) -> Pieces[Any]:
        """As `map`, but one call serves many keys, and gets a list for each input but a whole."""
        return self.run(partial(_each_block, work, _views(inputs)), inputs, key_bytes)

    def send(
        self, work: Callable[..., Iterable[tuple[int, Made]]], *inputs: Input
    ) -> Pieces[list[Made]]:
        """Mail: the work yields keys and pieces, and each key gets its pieces in no set order."""
        sent = self.run(partial(_each_key, partial(_post, work), _views(inputs)), inputs)
        return replace(sent, view="mail")

    def ask(self, work: Callable[..., Made], *inputs: Input) -> list[Made]:
        """A small answer for each key."""
        asking = partial(_each_key, partial(_answer, work), _views(inputs))
        return list(self.run(asking, inputs).answers)

    def reduce(
        self, work: Callable[..., Made], combine: Callable[..., Any], *inputs: Input
    ) -> Made:
        """The keys' answers combined. How they are grouped on the way must make no difference."""
        asking = partial(_each_key, partial(_answer, work), _views(inputs))
        answers: Sequence[Made] = self.run(partial(_combined, asking, combine), inputs).answers
        return reduce(combine, answers)

    def save(
        self,
        work: Callable[..., Iterable[pa.Table]],
        *inputs: Input,
        schema: pa.Schema,
        location: Location,
    ) -> None:
        """Write the rows that the work yields for each key as one Parquet table."""
        tables = partial(_each_key, partial(_keep_all, work), _views(inputs))
        self.write(tables, inputs, schema, location)

    def fetch(self, pieces: Pieces[Made]) -> list[Made]:
        """All the pieces, on the driver: for tests and single-machine peers, never for jobs."""
        groups = cut_evenly(pieces.keys, ceil(len(pieces.keys) / FETCHED_AT_ONCE))
        return [
            piece
            for keys in groups
            for piece in self.ask(lambda own: own, replace(pieces, keys=keys))
        ]

    def tell(self, detail: str) -> None:
        """Say how far the work has come."""
        self.workspace.progress.advance(detail)

    @contextmanager
    def stage(self, name: str) -> Iterator[Self]:
        """An engine for one named part of a run, which is timed and shown. Names must differ."""
        workspace, started = self.workspace, time.perf_counter()
        with workspace.progress.stage(workspace.prefix + name):
            yield replace(self, workspace=workspace.within(name))
        workspace.seconds[workspace.prefix + name] = round(time.perf_counter() - started, 3)


def cut_evenly(keys: Sequence[int], blocks: int) -> list[Sequence[int]]:
    return [keys[len(keys) * at // blocks : len(keys) * (at + 1) // blocks] for at in range(blocks)]


def _views(inputs: Sequence[Input]) -> list[str]:
    return [given.view if isinstance(given, Pieces) else "piece" for given in inputs]


def _argument(view: str, pieces: Mapping[int, list[Any]], key: int) -> Any:
    if view == "whole":
        return [piece for own in sorted(pieces) for piece in pieces[own]]
    if view == "mail":
        return pieces.get(key, [])
    return key if view == "key" else pieces[key][0]


Addressed = Iterator[tuple[int, Any]]


def _each_key(
    work: Callable[..., Addressed],
    views: Sequence[str],
    keys: Sequence[int],
    inputs: Sequence[Mapping[int, list[Any]]],
) -> Addressed:
    for key in keys:
        yield from work(key, *(_argument(*pair, key) for pair in zip(views, inputs, strict=True)))


def _each_block(
    work: Callable[..., Iterable[Any]],
    views: Sequence[str],
    keys: Sequence[int],
    inputs: Sequence[Mapping[int, list[Any]]],
) -> Addressed:
    arguments = [
        _argument(view, pieces, keys[0])
        if view == "whole"
        else [_argument(view, pieces, key) for key in keys]
        for view, pieces in zip(views, inputs, strict=True)
    ]
    for key, made in zip(keys, work(*arguments), strict=True):
        yield from _addressed(key, made)


def _addressed(key: int, made: Any) -> Addressed:
    if isinstance(made, Answered):
        yield DRIVER, made.answer
        made = made.piece
    yield key, made


def _keep(work: Callable[..., Any], key: int, *arguments: Any) -> Addressed:
    return _addressed(key, work(*arguments))


def _keep_all(work: Callable[..., Iterable[Any]], key: int, *arguments: Any) -> Addressed:
    return ((key, piece) for piece in work(*arguments))


def _post(work: Callable[..., Iterable[tuple[int, Any]]], key: int, *arguments: Any) -> Addressed:
    return ((int(address), piece) for address, piece in work(*arguments))


def _answer(work: Callable[..., Any], key: int, *arguments: Any) -> Addressed:
    yield DRIVER, work(*arguments)


def _combined(asking: BlockWork, combine: Callable[[Any, Any], Any], *block: Any) -> Addressed:
    yield DRIVER, reduce(combine, (answer for _, answer in asking(*block)))
