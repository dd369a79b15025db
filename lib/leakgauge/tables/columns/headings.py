"""Finding a schema's columns among a table's headings, or by their positions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from leakgauge.errors import InputError
from leakgauge.tables.schema import (
    Column,
    ReadOptions,
    Schema,
    normalized_heading,
    quoted,
    shell_option,
)

MAX_COLUMNS = 20_000  # Spark's CSV reader takes few more


def find_columns(headings: Sequence[str], schema: Schema, options: ReadOptions) -> dict[str, int]:
    """The position among the headings of each of the schema's columns that is there."""
    present = [normalized_heading(heading) for heading in headings]
    positions: dict[str, int] = {}
    for column in schema.columns:
        for name in options.names_for(schema, column):
            position = (
                present.index(normalized_heading(name))
                if normalized_heading(name) in present
                else None
            )
            if position is not None and not (
                name in column.aliases and position in positions.values()
            ):
                positions[column.name] = position
                break
    return positions


def is_complete(positions: Mapping[str, int], schema: Schema) -> bool:
    """Whether every column that the schema requires has a position."""
    return all(column.optional or column.name in positions for column in schema.columns)


def match_columns(
    headings: Sequence[str], schema: Schema, options: ReadOptions, source: str, advice: str = ""
) -> dict[str, int]:
    """As `find_columns`, but a missing or repeated column is an error."""
    check_width(len(headings), source)
    positions = find_columns(headings, schema, options)
    missing = [
        column
        for column in schema.columns
        if column.name not in positions
        and (not column.optional or (options.given_for(schema, column) and not options.no_header))
    ]
    if missing:
        raise InputError(
            _missing_columns_message(missing, headings, schema, options, source) + advice
        )
    if len(set(positions.values())) < len(positions):
        raise InputError(f"--columns gives one column of {source} two roles")
    present = [normalized_heading(heading) for heading in headings]
    for found_at in positions.values():
        if present.count(present[found_at]) > 1:
            raise InputError(f"{source} has two columns named '{present[found_at]}'; rename one")
    return positions


def _missing_columns_message(
    missing: Sequence[Column],
    headings: Sequence[str],
    schema: Schema,
    options: ReadOptions,
    source: str,
) -> str:
    def mapping(to: str) -> str:
        return shell_option(
            "--columns", *(f"{schema.name}.{column.label}={to}" for column in missing)
        )

    wanted = ", ".join(f"'{options.names_for(schema, column)[0]}'" for column in missing)
    if options.no_header:
        return (
            f"{source} is read without a header, and none of its {len(headings):,} columns is "
            f"known to be {wanted}. Give {mapping('N')}, where N is a position from 1."
        )
    return (
        f"{source} has no column {wanted}; its columns are {quoted(headings, most=50)}. If the "
        f"names differ there, give {mapping('NAME')}."
        + "".join(column.advice for column in missing)
    )


def check_width(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, which is past the limit of {MAX_COLUMNS:,}"
        )


def headings_by_position(
    width: int, schema: Schema, options: ReadOptions, source: str
) -> list[str]:
    """Make up headings for a table that has none: the names that --columns gives, or else 1, 2, 3.

    A table with fixed columns, such as the edges, has them in the schema's order unless --columns
    says otherwise. Once --columns places any column, an optional one is read only if it is placed
    too.
    """
    check_width(width, source)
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
        is_fixed = column.heading is None and options.names_for(schema, column)
        if is_fixed and column.label not in given and not (given and column.optional):
            headings[index] = column.label
    if len(set(map(int, given.values()))) < len(given):
        raise InputError(f"--columns gives one column of {source} two roles")
    for name, position in given.items():
        headings[int(position) - 1] = name
    return headings


def added_by_folders(headings: Sequence[str], partitions: Iterable[str]) -> list[str]:
    """The columns that folders such as day=1 add to a file.

    The file's own column of that name wins.
    """
    present = set(map(normalized_heading, headings))
    return [name for name in partitions if normalized_heading(name) not in present]


def refuse_repeats(headings: Sequence[str], source: str) -> None:
    named = Counter(map(normalized_heading, headings))
    if repeated := [name for name, count in named.items() if count > 1]:
        raise InputError(f"{source} has two columns named {quoted(repeated[:1])}; rename one")
