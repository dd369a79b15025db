"""Signs in a table's first rows that it was misread.

Each sign yields a doubt, which is a warning that keeps an audit from passing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.schema import (
    BITS,
    INDEX_HEADING,
    MISSING_MARKS,
    NO_HEADING,
    NUMBER,
    ReadOptions,
    normalized_heading,
    quoted,
    shell_option,
)

MAX_EXTRA_HEADER_ROWS = 3

# Gives the first cells of the column at a position.
ColumnSampler = Callable[[int], Iterable[object]]

_TIME_HEADING = re.compile(r"timestamp|date$|_at$|^(ts|(date|unix)?_?time|year|created|updated)$")
_RATING_HEADING = re.compile(r"(^|[\W_])(rat(e|ed|ings?)|stars?|scores?|votes?|liked?|reaction)\b")
_RATING_WORDS = re.compile(
    r"(thumbs.)?(up|down)(vote)?|(dis|un)?liked?|love|hate|good|bad|pos.*ve|neg.*ve"
)
_UNIX_TIME = re.compile(r"\d{9,}(\.\d+)?")
_NO_ANSWERS = MISSING_MARKS | {"unknown", "refused", "missing", "none", "other"}


def columns_to_load(selection: ColumnSelection, options: ReadOptions) -> list[int]:
    """The positions of the wanted columns, and of those that `about_rating_columns` looks into."""
    return sorted({*selection.wanted, *_rating_candidates(selection, options)})


def about_rating_columns(
    selection: ColumnSelection, options: ReadOptions, sample: ColumnSampler
) -> Iterator[str]:
    """Doubts that the right column was read as the behaviors' ratings.

    If ratings are taken for plain likes, the attack is weaker than an outsider's.
    """
    table, headings = selection.schema.name, selection.headings

    def texts(position: int) -> list[str]:
        cells = (str(cell).strip().lower() for cell in sample(position) if cell is not None)
        return [text for text in cells if text and text not in MISSING_MARKS]

    if_no_values = f"If there are no values, give --columns {table}.value= with nothing after it."
    ignored = _rating_candidates(selection, options)
    found = [index for index in ignored if _may_hold_ratings(headings[index], texts(index))]
    if found:
        heading = headings[found[0]]
        candidates = quoted([selection.display_name(position) for position in found])
        remedy = (
            shell_option("--columns", f"{table}.value={heading}") if heading else "it a heading"
        )
        yield (
            f"--{table} has no column named 'value', so every row counted as a plain like, but "
            f"{candidates} may hold ratings, which would help an attacker. If so, check that they "
            f"are numbers, and give {remedy}. {if_no_values}"
        )
    for column in selection.schema.columns:
        position = selection.positions.get(column.name)
        is_guessed = options.no_header and not options.given_for(selection.schema, column)
        if column.optional and is_guessed and position is not None and _are_times(texts(position)):
            yield (
                f"Column {position + 1} of --{table} was read as the ratings, but it looks like "
                f"times. Give the ratings' position with --columns {table}.value=N. {if_no_values}"
            )


def _rating_candidates(selection: ColumnSelection, options: ReadOptions) -> list[int]:
    """If the optional column of values was not found, the ignored columns that could be it."""
    if not any(options.names_for(selection.schema, column) for column in selection.lacking):
        return []

    def is_index_or_time(position: int, heading: str) -> bool:
        is_unnamed_first = position == 0 and NO_HEADING.fullmatch(heading)
        is_index = INDEX_HEADING.fullmatch(heading) or is_unnamed_first
        return bool(is_index or _TIME_HEADING.search(normalized_heading(heading)))

    return [
        position
        for position in selection.ignored
        if not is_index_or_time(position, selection.headings[position])
    ]


def _may_hold_ratings(heading: str, texts: Sequence[str]) -> bool:
    if not texts:  # the column is empty so far, but later rows may hold ratings
        return not NO_HEADING.fullmatch(heading)
    if _RATING_HEADING.search(normalized_heading(heading)):
        return True
    ratings = sum(
        bool(NUMBER.fullmatch(text) or _RATING_WORDS.fullmatch(text)) or text in BITS
        for text in texts
    )
    return 2 * ratings >= len(texts) and not _are_times(texts)


def _are_times(texts: Sequence[str]) -> bool:
    return bool(texts) and all(map(_UNIX_TIME.fullmatch, texts))


def about_first_rows(
    selection: ColumnSelection, options: ReadOptions, sample: Mapping[int, Sequence[str]]
) -> Iterator[str]:
    """Doubts about extra header rows that were read as data, and about ids spelt in two ways.

    `sample` holds the first rows as text. Each row's key is the value of --skip-rows that would
    skip all rows up to and including it.
    """
    table, width = selection.schema.name, len(next(iter(sample.values()), ()))
    rows_by_skip = {
        skip: row
        for skip, row in sample.items()
        if len(row) == width and tuple(row) != selection.headings[:width]
    }
    rows = list(rows_by_skip.values())
    if options.skip_rows is None and not selection.schema.edge_list and width > 1:
        counts = range(min(MAX_EXTRA_HEADER_ROWS, len(rows) - 2), 0, -1)
        if count := next((n for n in counts if _are_headings(rows[:n], rows[n:], options)), 0):
            subject = "row looks" if count == 1 else f"{count} rows look"
            yield (
                f"In --{table}, the first {subject} like headings rather than data. To skip "
                f"the headings, give --skip-rows {table}={list(rows_by_skip)[count - 1]}. If "
                f"every row is data, give --skip-rows {table}=0."
            )
    if selection.schema.edge_list:
        ends = [position for position in selection.positions.values() if position < width]
        ids = {row[end] for row in rows for end in ends}
        if any(user.endswith(".0") and user.removesuffix(".0") in ids for user in ids):
            yield (
                f"--{table} spells some ids both with and without a final .0, as pandas does in a "
                "column with an empty cell, so one user counted as two. Spell each id in one way."
            )


def _are_headings(
    top: Sequence[Sequence[str]], below: Sequence[Sequence[str]], options: ReadOptions
) -> bool:
    """Whether the `top` rows look like more header rows, given the rows `below` them.

    Survey tools write questions, codes or units below the header, where they pass for data.
    """
    is_rule = all(re.fullmatch("--+", cell) for cell in top[-1])
    # SQL Server's sqlcmd underlines its header with dashes, and Qualtrics adds a row of JSON.
    if is_rule or top[-1][0].startswith('{"ImportId"'):
        return True

    def holds_value(cell: str) -> bool:
        return bool(cell) and cell not in options.missing and cell.lower() not in _NO_ANSWERS

    columns = [set(filter(holds_value, column)) for column in zip(*below, strict=True)]
    numeric = [
        position
        for position, values in enumerate(columns)
        if values and all(map(NUMBER.fullmatch, values))
    ]
    for row in top:
        above_numbers = [row[position] for position in numeric if holds_value(row[position])]
        has_words = above_numbers and all(re.search(r"[^\W\d]", cell) for cell in above_numbers)
        has_question = any(" " in cell and cell.endswith("?") for cell in row)
        recurs_below = any(cell in column for cell, column in zip(row, columns, strict=True))
        if recurs_below or not (has_words or has_question):
            return False
    return True
