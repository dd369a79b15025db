"""Which of a table's columns are read, and what the user must be told of the others.

Columns go by their positions from 0 throughout, so a heading is never a name that Spark must parse.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from leakgauge.caveats import Caveat, note, warning
from leakgauge.errors import InputError
from leakgauge.sentences import counted, quoted, shell_option
from leakgauge.tables import edge_lists
from leakgauge.tables.schema import (
    ATTRIBUTES,
    Column,
    Reading,
    Schema,
    normalized_heading,
)

MAX_COLUMNS = 20_000  # Spark's CSV reader takes few more
MAX_COPIED_COLUMNS = 5_000
MAX_ATTRIBUTES = 5_000
COPY_PREFIX, FURTHER_PREFIX = "copy_", "further_"

# What pandas, Spark and R call a column of row numbers, and any other column without a heading.
INDEX_HEADING = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|_c0|\.\.\.1")
NO_HEADING = re.compile(r"|Unnamed: \d+")
UNNAMED = re.compile(r"column \d+")  # what `display_name` calls a column with an empty heading


@dataclass(frozen=True)
class FileColumn:
    """One column of a file that a job such as `anonymize` writes out again."""

    heading: str
    role: str | None  # the name of the schema's column that it stands for, if any
    copy: str | None  # the name of the Spark column with its unchanged cells, if they are kept

    @property
    def is_nameless(self) -> bool:
        """Whether it is dropped for having no heading of its own.

        Such a column mostly holds row numbers, which would give the input's order away.
        """
        return self.role is None and self.copy is None


@dataclass(frozen=True)
class ColumnSelection:
    """Which columns a schema takes from the files that have these headings."""

    reading: Reading
    headings: tuple[str, ...]  # the file's own, and then those that its folders add
    positions: Mapping[str, int]  # of the schema's columns
    columns: Sequence[FileColumn]  # all the file's, if `schema.copies_others`
    attributes: Mapping[int, str]  # the attribute at each position, if `schema.wide`
    unreadable: Collection[int] = ()  # the further columns whose type Spark cannot read

    @property
    def schema(self) -> Schema:
        return self.reading.schema

    @property
    def parsed(self) -> list[int]:
        """The columns that become ids, values or numbers."""
        unread = {column.name for column in self.schema.columns if column.kind == "unread"}
        named = [position for name, position in self.positions.items() if name not in unread]
        return [*named, *self.attributes]

    @property
    def copied(self) -> dict[int, str]:
        """The columns that are kept unchanged, each with the name of its copy."""
        return {
            position: column.copy for position, column in enumerate(self.columns) if column.copy
        }

    @property
    def wanted(self) -> list[int]:
        """All the columns that are read."""
        return sorted({*self.parsed, *self.copied, *self.further})

    @cached_property
    def others(self) -> dict[int, str]:
        """The columns that are not parsed, each under a name of its own."""
        known = set(self.parsed)
        counts = Counter(map(normalized_heading, self.headings))
        return {
            position: self.display_name(position)
            + (f" {position + 1}" if heading and counts[normalized_heading(heading)] > 1 else "")
            for position, heading in enumerate(self.headings)
            if position not in known
        }

    @property
    def further(self) -> dict[int, str]:
        """Those of the `others` that are read, by `schema.further_columns`."""
        withheld = set(map(normalized_heading, self.reading.options.withheld))
        published = [
            (position, name)
            for position, name in self.others.items()
            if normalized_heading(f"{self.schema.name}.{name}") not in withheld
        ]
        first = published[: self.schema.further_columns]
        return {position: name for position, name in first if position not in self.unreadable}

    def display_name(self, position: int) -> str:
        return self.headings[position] or f"column {position + 1}"


def select_columns(
    names: Sequence[str], reading: Reading, ends: Mapping[str, int] | None = None, advice: str = ""
) -> ColumnSelection:
    """Find the schema's columns in a file with these headings, or refuse it with any `advice`.

    Without a header only the number of `names` matters. `ends` are the positions of an edge's
    ends, where the caller has worked them out.
    """
    if reading.options.no_header:
        names = _headings_by_position(len(names), reading)
    headings = _with_folder_columns(names, reading)
    if not ends and reading.may_guess_ends and not is_complete(names, reading):
        ends = edge_lists.find_end_headings(headings)
    positions = ends or require_columns(names, reading, advice)
    return ColumnSelection(
        reading,
        headings,
        positions,
        _file_columns(headings, positions, reading) if reading.schema.copies_others else (),
        _attribute_columns(headings, positions["user"], reading) if reading.schema.wide else {},
    )


def find_columns(names: Sequence[str], reading: Reading) -> dict[str, int]:
    """The position of each of the schema's columns that a file with these headings has."""
    present = [normalized_heading(heading) for heading in _with_folder_columns(names, reading)]
    positions: dict[str, int] = {}
    for column in reading.schema.columns:
        for name in reading.names_for(column):
            if normalized_heading(name) not in present:
                continue
            position = present.index(normalized_heading(name))
            if not (name in column.aliases and position in positions.values()):
                positions[column.name] = position
                break
    return positions


def is_complete(names: Sequence[str], reading: Reading) -> bool:
    """Whether a file with these headings has every column that the schema requires."""
    found = find_columns(names, reading)
    return all(column.optional or column.name in found for column in reading.schema.columns)


def require_columns(names: Sequence[str], reading: Reading, advice: str = "") -> dict[str, int]:
    """As `find_columns`, but a missing or repeated column is an error."""
    headings, positions = _with_folder_columns(names, reading), find_columns(names, reading)
    _check_width(len(headings), MAX_COLUMNS, reading.source)
    missing = [
        column
        for column in reading.schema.columns
        if column.name not in positions
        and (not column.optional or (reading.given_for(column) and not reading.options.no_header))
    ]
    if missing:
        raise InputError(_missing_columns_message(missing, headings, reading) + advice)
    _refuse_two_roles(list(positions.values()), reading.source)
    found = {normalized_heading(headings[position]) for position in positions.values()}
    _refuse_repeats(
        (name for name in headings if normalized_heading(name) in found), reading.source
    )
    return positions


def _with_folder_columns(names: Sequence[str], reading: Reading) -> tuple[str, ...]:
    """Add the columns of folders such as day=1. The file's own column of that name wins."""
    present = set(map(normalized_heading, names))
    added = [name for name in reading.folder_columns if normalized_heading(name) not in present]
    return (*names, *added)


def _missing_columns_message(
    missing: Sequence[Column], headings: Sequence[str], reading: Reading
) -> str:
    def mapping(to: str) -> str:
        pairs = (f"{reading.schema.name}.{column.label}={to}" for column in missing)
        return shell_option("--columns", *pairs)

    wanted = ", ".join(f"'{reading.names_for(column)[0]}'" for column in missing)
    if reading.options.no_header:
        return (
            f"{reading.source} is read without a header, and none of its {len(headings):,} columns "
            f"is known to be {wanted}. Give {mapping('N')}, where N is a position from 1."
        )
    return (
        f"{reading.source} has no column {wanted}; its columns are {quoted(headings, most=50)}. If "
        f"the names differ there, give {mapping('NAME')}."
        + "".join(column.advice for column in missing)
    )


def _check_width(columns: int, limit: int, source: str) -> None:
    if columns > limit:
        raise InputError(f"{source} has {columns:,} columns, which is past the limit of {limit:,}")


def _refuse_two_roles(positions: Sequence[int], source: str) -> None:
    if len(set(positions)) < len(positions):
        raise InputError(f"--columns gives one column of {source} two roles")


def _refuse_repeats(headings: Iterable[str], source: str) -> None:
    named = Counter(map(normalized_heading, headings))
    if repeated := [name for name, count in named.items() if count > 1]:
        raise InputError(f"{source} has two columns named {quoted(repeated[:1])}; rename one")


def _headings_by_position(width: int, reading: Reading) -> list[str]:
    """Make up headings for a table that has none: the names that --columns gives, or else 1, 2, 3.

    A table with fixed columns, such as the edges, has them in the schema's order unless --columns
    says otherwise. Once --columns places any column, an optional one is read only if it is placed
    too.
    """
    schema, options, source = reading.schema, reading.options, reading.source
    _check_width(width, MAX_COLUMNS, source)
    given = {
        column.label: position
        for column in schema.columns
        if (position := options.columns.get(column.label, "")).isdecimal()
    }
    for ours, position in options.columns.items():
        if ours.startswith(f"{schema.name}.") and position:
            given[ours.removeprefix(f"{schema.name}.")] = position
    for name, position in given.items():
        if not (re.fullmatch(r"[0-9]{1,9}", position) and 1 <= int(position) <= width):
            raise InputError(
                f"{source} is read without a header, so --columns must give {name!r} a position "
                f"from 1 to {width:,}, not {position!r}"
            )
    headings = [str(position) for position in range(1, width + 1)]
    for index, column in enumerate(schema.columns[:width]):
        is_fixed = column.heading is None and reading.names_for(column)
        if is_fixed and column.label not in given and not (given and column.optional):
            headings[index] = column.label
    _refuse_two_roles(list(map(int, given.values())), source)
    for name, position in given.items():
        headings[int(position) - 1] = name
    return headings


def _file_columns(
    headings: Sequence[str], positions: Mapping[str, int], reading: Reading
) -> list[FileColumn]:
    _check_width(len(headings), MAX_COPIED_COLUMNS, reading.source)
    known = {column.name: column for column in reading.schema.columns}
    roles = {position: known[name] for name, position in positions.items()}
    columns = []
    for position, heading in enumerate(headings):
        if role := roles.get(position):
            copy = f"{COPY_PREFIX}of_{role.name}" if role.is_copied else None
        elif any(form.fullmatch(heading.strip()) for form in (NO_HEADING, INDEX_HEADING)):
            copy = None
        else:
            copy = COPY_PREFIX + normalized_heading(heading).encode().hex()
        columns.append(FileColumn(heading, role.name if role else None, copy))
    _refuse_repeats((column.heading for column in columns if column.copy), reading.source)
    return columns


def _attribute_columns(headings: Sequence[str], user: int, reading: Reading) -> dict[int, str]:
    """The attribute's name at each position of a table of profiles.

    A column without a heading gets the name '', and the check of rows refuses any value in it.
    """
    source = reading.source
    as_attributes = Reading(ATTRIBUTES, reading.options, source)
    if {"attribute", "value"} <= find_columns(headings, as_attributes).keys():
        raise InputError(
            f"{source} has the columns {quoted(headings)}, so it holds a row for each value. Give "
            "it as --attributes; --profiles takes a column for each attribute."
        )
    names = ["" if NO_HEADING.fullmatch(name.strip()) else name.strip() for name in headings]
    # The columns before the first that has a heading are an index.
    first = next((position for position, name in enumerate(names) if name), 0)
    columns = {
        position: name
        for position, name in enumerate(names)
        if position >= first and position != user and not INDEX_HEADING.fullmatch(name)
    }
    named = [name for name in columns.values() if name]
    if not named:
        raise InputError(
            f"{source} has no named column beside {quoted([names[user]])}. Give it a column for "
            "each attribute, or name its separator with --delimiter."
        )
    _refuse_repeats(named, source)
    if len(named) > MAX_ATTRIBUTES:
        raise InputError(
            f"{source} has {len(named):,} attribute columns, which is past the limit of "
            f"{MAX_ATTRIBUTES:,}. Leave some out, or give a row for each value as --attributes."
        )
    return columns


def column_caveats(selections: Sequence[ColumnSelection]) -> Iterator[Caveat]:
    """About the columns of one table's files that were renamed or ignored."""
    schema, reading = selections[0].schema, selections[0].reading
    unmapped = [column for column in schema.columns if not reading.given_for(column)]
    for selection, column in product(selections, unmapped):
        position = selection.positions.get(column.name)
        heading = "" if position is None else selection.headings[position]
        if normalized_heading(heading) in column.aliases:
            yield note(f"In --{schema.name}, {heading!r} was read as the column {column.name}.")
    # A job that copies the other columns has its own warning about those that it drops.
    ignored = list(dict.fromkeys(name for each in selections for name in each.others.values()))
    is_used = schema.copies_others or (schema.further_columns and not schema.ignores_further)
    if ignored and not is_used:
        text = (
            f"The job ignores {counted(len(ignored), 'column')} of --{schema.name}: "
            f"{quoted(ignored)}."
        )
        effect = "If an outsider could see or know that data, the real risk may be higher."
        yield note(text) if schema.is_users_list else warning(f"{text} {effect}")
