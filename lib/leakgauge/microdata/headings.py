"""The user's column headings, and the names and schemas under which those columns are read."""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.options import ListOf
from leakgauge.tables.schema import Column, Schema, normalized_heading

MAX_COLUMNS = 100  # that --keys or --public may name


def column_name(heading: str) -> str:
    """The name under which Spark knows one of the user's columns, whatever characters it has."""
    return f"c{normalized_heading(heading).encode().hex()}"


def distinct_headings(headings: Sequence[str | None]) -> tuple[str, ...]:
    """Each heading once, in order and in its first spelling. Empty ones are left out."""
    first_spellings = {column_name(heading): heading for heading in reversed(headings) if heading}
    return tuple(
        dict.fromkeys(first_spellings[column_name(heading)] for heading in headings if heading)
    )


class Headings(ListOf):
    """An option's list of columns. One that is named again, in any case or spacing, counts once."""

    def read(self, value: object) -> tuple[str, ...]:
        return distinct_headings(super().read(value))


def column_names(headings: Sequence[str | None]) -> list[str]:
    return [column_name(heading) for heading in distinct_headings(headings)]


def schema_of(name: str, *headings: str | None, ids: Sequence[str | None] = ()) -> Schema:
    """The schema that reads these columns as text. `ids` are read too, and compared as ids."""
    columns = (
        Column(
            column_name(heading),
            may_be_empty=True,
            heading=heading,
            is_id=not is_among(heading, headings),
        )
        for heading in distinct_headings([*headings, *ids])
    )
    return Schema(name, tuple(columns), counts_repeats=name == "table", of_people=True)


def is_among(heading: str | None, headings: Sequence[str | None]) -> bool:
    return heading is not None and column_name(heading) in column_names(headings)
