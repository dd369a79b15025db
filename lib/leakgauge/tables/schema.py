"""What each input table holds, and how a user may describe their own files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from leakgauge.errors import InputError


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["text", "number", "bit", "unread"] = "text"
    optional: bool = False  # the table may lack the column
    may_be_empty: bool = False
    heading: str | None = None  # the user's own name for it, which Spark never sees
    advice: str = ""  # for a table that lacks it
    may_be_negative: bool = True
    is_copied: bool = False  # also read as it was typed, like the others of `copies_others`

    @property
    def label(self) -> str:
        return self.heading or self.name


@dataclass(frozen=True)
class Schema:
    name: str
    columns: tuple[Column, ...]
    edge_list: bool = False  # may come as networks are published: comments, spaces, no header
    dispensable: bool = False  # a job can do without it
    wide: bool = False  # every other column is an attribute, and it is read as a table of those
    counts_repeats: bool = False  # a row that is there twice counts twice
    copies_others: bool = False  # every other column is read as it was typed, to be written again


EDGES = Schema("edges", (Column("src"), Column("dst")), edge_list=True, dispensable=True)
BEHAVIORS = Schema(
    "behaviors",
    (Column("user"), Column("item"), Column("value", "number", optional=True, may_be_empty=True)),
    dispensable=True,
)
ATTRIBUTES = Schema(
    "attributes",
    (
        Column("user"),
        Column("attribute", advice=" Give a table with a column for each attribute as --profiles."),
        Column("value", may_be_empty=True),
    ),
)
PROFILES = Schema("profiles", (Column("user"),), wide=True)
TARGETS = Schema("targets", (Column("user"),))
PUSHES = Schema("pushes", (Column("article"), Column("user")))
COUNTS = Schema("counts", (Column("article"), Column("count", "number")))
TRUTH = Schema("truth", (Column("user"), Column("value", "bit")))

# What pandas, Spark and R call a column of row numbers, and any other column without a heading.
INDEX_HEADING = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|_c0|\.\.\.1")
NO_HEADING = re.compile(r"|Unnamed: \d+")

MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "null", "\\n"}  # in lower case
BITS = {"0": 0, "no": 0, "n": 0, "false": 0, "1": 1, "yes": 1, "y": 1, "true": 1}


@dataclass(frozen=True)
class ReadOptions:
    """Settles what a file leaves ambiguous. None means: tell it from the file."""

    columns: Mapping[str, str] = field(default_factory=dict)  # "user" or "targets.user" to theirs
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal["point", "comma"] | None = None
    edges_header: bool | None = None
    missing: tuple[str, ...] = ()  # texts that stand for an empty cell, where one is allowed

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(f"--delimiter takes one character or 'tab', not '{self.delimiter}'")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding '{self.encoding}' is unknown; try utf-8, windows-1252 or utf-16"
            ) from None

    def names_for(self, schema: Schema, column: Column) -> list[str]:
        """The headings that may stand for a column, the preferred one first."""
        if exact := self.columns.get(f"{schema.name}.{column.label}"):
            return [exact]
        return [name for name in (self.columns.get(column.label), column.label) if name]


def plain(heading: str) -> str:
    """A heading without its case and spacing."""
    return " ".join(heading.casefold().split())


def find_columns(headings: Sequence[str], schema: Schema, options: ReadOptions) -> dict[str, int]:
    """Where each of the schema's columns stands among the headings, for those that do."""
    present = [plain(heading) for heading in headings]
    positions = {}
    for column in schema.columns:
        names = [plain(name) for name in options.names_for(schema, column)]
        if found := [name for name in names if name in present]:
            positions[column.name] = present.index(found[0])
    return positions


def is_complete(positions: Mapping[str, int], schema: Schema) -> bool:
    return all(column.optional or column.name in positions for column in schema.columns)


def match_columns(
    headings: Sequence[str], schema: Schema, options: ReadOptions, source: str
) -> dict[str, int]:
    """As `find_columns`, but a missing or repeated column is an error."""
    positions = find_columns(headings, schema, options)
    missing = [
        column
        for column in schema.columns
        if column.name not in positions
        and (not column.optional or options.names_for(schema, column) != [column.name])
    ]
    if missing:
        wanted = ", ".join(f"'{options.names_for(schema, column)[0]}'" for column in missing)
        raise InputError(
            f"{source} has no column {wanted}; its columns are {quoted(headings, most=50)}. If "
            f"it has another name there, give --columns {schema.name}.{missing[0].label}=NAME."
            + "".join(column.advice for column in missing)
        )
    if len(set(positions.values())) < len(positions):
        raise InputError(f"--columns gives one column of {source} two roles")
    present = [plain(heading) for heading in headings]
    for position in positions.values():
        if present.count(present[position]) > 1:
            raise InputError(f"{source} has two columns named '{present[position]}'; rename one")
    return positions


def refuse_repeats(headings: Sequence[str], source: str) -> None:
    named = Counter(map(plain, headings))
    if repeated := [name for name, count in named.items() if count > 1]:
        raise InputError(f"{source} has two columns named {quoted(repeated[:1])}; rename one")


def quoted(texts: Sequence[str], most: int = 20) -> str:
    """Users' texts for a message: escaped, and cut short where they are long or many."""
    shown = [repr(text if len(text) <= 80 else f"{text[:77]}...") for text in texts[:most]]
    return ", ".join(shown + ["..."] * (len(texts) > most))
