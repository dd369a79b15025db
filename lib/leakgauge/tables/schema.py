"""What each input table holds, and how a user may describe their own files."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from leakgauge.errors import InputError


@dataclass(frozen=True)
class Column:
    """One column that a job expects in a table."""

    name: str
    # A column of the kind "unread" is not parsed or copied. It may be read as a further one.
    kind: Literal["text", "number", "bit", "unread"] = "text"
    optional: bool = False  # the table may lack the column
    may_be_empty: bool = False  # its cells may be empty
    heading: str | None = None  # the user's name for it. Spark sees only `name`, which is safe.
    advice: str = ""  # added to the error about a table that lacks it
    may_be_negative: bool = True
    is_copied: bool = False  # its cells are also kept unchanged, as with `Schema.copies_others`
    is_id: bool = False  # its cells are identifiers, which no program may have rounded or respelt
    is_key: bool = False  # people who differ in it can be told apart in the published file
    is_secret: bool = False  # a code that is labelled as a refusal to answer is an empty cell
    aliases: tuple[str, ...] = ()  # other headings that are accepted for it

    @property
    def label(self) -> str:
        """The column's name in headers, options and messages."""
        return self.heading or self.name


@dataclass(frozen=True)
class Schema:
    """One kind of input table: its columns, and how to treat what else a file of it holds."""

    name: str  # also that of its option, as in --edges
    columns: tuple[Column, ...]
    edge_list: bool = False  # may come as networks are published: comments, spaces, no header
    dispensable: bool = False  # a job can do without the table
    wide: bool = False  # each further column is an attribute, and each filled cell becomes a row
    counts_repeats: bool = False  # a row that is there twice counts twice
    of_people: bool = False  # each row is a person, which a footnote or a total must not pass for
    may_be_published: bool = False  # a job may write its rows into a release
    copies_others: bool = False  # each further column is kept unchanged, to be written out again
    further_columns: int = 0  # so many others are read as text, for an audit to attack
    ignores_further: bool = False  # they are read only to know the table again, and not attacked
    is_users_list: bool = False  # it only says whom to audit, so no attacker sees its other columns


MAX_FURTHER_COLUMNS = 200  # of a graph's table; any more stay unread

_SRC, _DST, _USER, _ITEM, _ARTICLE = (
    Column(name, is_id=True) for name in ("src", "dst", "user", "item", "article")
)
_RATING = Column("value", "number", optional=True, may_be_empty=True, aliases=("rating",))

_of_a_graph = partial(Schema, may_be_published=True, further_columns=MAX_FURTHER_COLUMNS)

EDGES = _of_a_graph("edges", (_SRC, _DST), edge_list=True, dispensable=True)
BEHAVIORS = _of_a_graph("behaviors", (_USER, _ITEM, _RATING), dispensable=True)
ATTRIBUTES = _of_a_graph(
    "attributes",
    (
        _USER,
        Column("attribute", advice=" Give a table with a column for each attribute as --profiles."),
        Column("value", may_be_empty=True),
    ),
)
PROFILES = _of_a_graph("profiles", (_USER,), wide=True, of_people=True)
TARGETS = Schema("targets", (_USER,), is_users_list=True)
PUSHES = Schema("pushes", (_ARTICLE, _USER))
COUNTS = Schema("counts", (_ARTICLE, Column("count", "number")))
TRUTH = Schema("truth", (_USER, Column("value", "bit")))

MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "null", "\\n"}  # in lower case
BITS = {"0": 0, "no": 0, "n": 0, "false": 0, "1": 1, "yes": 1, "y": 1, "true": 1}
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
MAX_SKIPPED_ROWS = 1_000


@dataclass(frozen=True)
class ReadOptions:
    """The options that settle what a file leaves ambiguous. None means: detect it from the file."""

    # From our name of a column, such as "user" or "targets.user", to its heading or position in
    # the user's file. An empty text says that the file has no such column.
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal["point", "comma"] | None = None
    edges_header: bool | None = None
    missing: tuple[str, ...] = ()  # texts that stand for an empty cell
    no_header: bool = False
    skip_rows: int | None = None  # the first rows, not counting the header
    sheet: str | None = None
    escape: Literal["quote", "backslash"] | None = None  # what precedes a quote within quotes
    withheld: tuple[str, ...] = ()  # further columns that need not be read, as TABLE.COLUMN
    # For some of the schema's columns in a typed table, the values that stand for an empty cell.
    missing_codes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For each table's name, the fields above that have another value for that table.
    by_table: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n]{1,8}', self.delimiter):
            raise InputError(
                "--delimiter takes tab, space, or up to 8 characters without a quote or a line "
                f"break; not {self.delimiter!r}"
            )
        if not 0 <= (self.skip_rows or 0) <= MAX_SKIPPED_ROWS:
            raise InputError(f"--skip-rows takes a number from 0 to {MAX_SKIPPED_ROWS:,}")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding '{self.encoding}' is unknown; try utf-8, windows-1252 or utf-16"
            ) from None

    def of(self, schema: Schema) -> ReadOptions:
        """The options that hold for one table."""
        return replace(self, by_table={}, **self.by_table.get(schema.name, {}))


@dataclass(frozen=True)
class Reading:
    """Which table is being read, under which options, and from where."""

    schema: Schema
    options: ReadOptions  # those that hold for this table
    source: str  # what messages call its file, its folder or its DataFrame
    # For one file, the columns that the folders above it add. See `files.folder_columns`.
    folder_columns: Mapping[str, int] = field(default_factory=dict)
    may_be_empty: bool = False  # it need have no rows

    def given_for(self, column: Column) -> str | None:
        """The heading or position that --columns gives for a column, if it gives any."""
        given = self.options.columns
        return given.get(f"{self.schema.name}.{column.label}", given.get(column.label))

    def names_for(self, column: Column) -> list[str]:
        """The headings that may stand for a column, the preferred one first."""
        given = self.given_for(column)
        if given == "" and column.optional:
            return []
        if self.options.no_header:  # the made-up headings are our own names
            return [column.label]
        if given and f"{self.schema.name}.{column.label}" in self.options.columns:
            return [given]
        return [given, column.label] if given else [column.label, *column.aliases]

    @property
    def may_guess_ends(self) -> bool:
        """Whether it is an edge list, and --columns names the column of neither end."""
        return self.schema.edge_list and not any(map(self.given_for, self.schema.columns))

    def empty_table(self, state: str) -> InputError:
        """The error for a table without rows. `state` completes a sentence, as "is empty" does."""
        remedy = f". If there are no {self.schema.name}, leave out --{self.schema.name}."
        return InputError(f"{self.source} {state}{remedy if self.schema.dispensable else ''}")


def normalized_heading(heading: str) -> str:
    """A heading in the form in which headings are compared: in lower case, with single spaces."""
    return " ".join(heading.casefold().split())
