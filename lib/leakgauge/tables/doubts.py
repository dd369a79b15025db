"""Signs in a table's first rows that it was misread. Each keeps an audit from passing."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.schema import (
    BITS,
    INDEX_HEADING,
    MISSING_MARKS,
    NO_HEADING,
    NUMBER,
    ReadOptions,
    as_typed,
    plain,
    quoted,
)

MOST_SUBHEADINGS = 3

Sample = Callable[[int], Iterable[object]]  # gives the first cells of the column at a position

_OF_TIME = re.compile(r"timestamp|date$|_at$|^(ts|(date|unix)?_?time|year|created|updated)$")
_OF_RATING = re.compile(r"(^|[\W_])(rat(e|ed|ings?)|stars?|scores?|votes?|liked?|reaction)\b")
_RATING_WORDS = re.compile(
    r"(thumbs.)?(up|down)(vote)?|(dis|un)?liked?|love|hate|good|bad|pos.*ve|neg.*ve"
)
_UNIX_TIME = re.compile(r"\d{9,}(\.\d+)?")
_NO_ANSWERS = MISSING_MARKS | {"unknown", "refused", "missing", "none", "other"}


def looked_at(selection: Selection, options: ReadOptions) -> list[int]:
    """The wanted columns, and those of which `about_columns` needs a sample."""
    return sorted({*selection.wanted, *_may_be_lacking(selection, options)})


def about_columns(selection: Selection, options: ReadOptions, sample: Sample) -> Iterator[str]:
    """If ratings are taken for bare likes, the attack is weaker than an outsider's."""
    table, headings = selection.schema.name, selection.headings

    def texts(at: int) -> list[str]:
        cells = (str(cell).strip().lower() for cell in sample(at) if cell is not None)
        return [text for text in cells if text and text not in MISSING_MARKS]

    if_none = f"if there are no values, give --columns {table}.value= with nothing after the sign."
    ignored = _may_be_lacking(selection, options)
    if found := [at for at in ignored if _may_hold_ratings(headings[at], texts(at))]:
        heading = headings[found[0]]
        remedy = as_typed("--columns", f"{table}.value={heading}") if heading else "it a heading"
        yield (
            f"--{table} has no column of values, so every row counts as a bare like, but "
            f"{quoted([selection.shown(at) for at in found])} may hold them. If so, see that it "
            f"holds numbers, and give {remedy}; {if_none}"
        )
    for column in selection.schema.columns:
        at = selection.positions.get(column.name)
        is_guessed = options.no_header and not options.given_for(selection.schema, column)
        if column.optional and is_guessed and at is not None and _are_times(texts(at)):
            yield (
                f"Column {at + 1} of --{table} was read as the values, but looks like times. Give "
                f"the values' position with --columns {table}.value=N; {if_none}"
            )


def _may_be_lacking(selection: Selection, options: ReadOptions) -> list[int]:
    """The ignored columns that may be an optional one which was not found."""
    if not any(options.names_for(selection.schema, column) for column in selection.lacking):
        return []

    def is_other(at: int, heading: str) -> bool:
        is_index = INDEX_HEADING.fullmatch(heading) or (at == 0 and NO_HEADING.fullmatch(heading))
        return bool(is_index or _OF_TIME.search(plain(heading)))

    return [at for at in selection.ignored if not is_other(at, selection.headings[at])]


def _may_hold_ratings(heading: str, texts: Sequence[str]) -> bool:
    if not texts:  # later rows may have some
        return not NO_HEADING.fullmatch(heading)
    if _OF_RATING.search(plain(heading)):
        return True
    ratings = sum(
        bool(NUMBER.fullmatch(own) or _RATING_WORDS.fullmatch(own)) or own in BITS for own in texts
    )
    return 2 * ratings >= len(texts) and not _are_times(texts)


def _are_times(texts: Sequence[str]) -> bool:
    return bool(texts) and all(map(_UNIX_TIME.fullmatch, texts))


def about_rows(
    selection: Selection, options: ReadOptions, sample: Mapping[int, Sequence[str]]
) -> Iterator[str]:
    """`sample` has the first rows as text, each by the --skip-rows that would skip up to it."""
    table, width = selection.schema.name, len(next(iter(sample.values()), ()))
    numbered = {
        skip: row
        for skip, row in sample.items()
        if len(row) == width and tuple(row) != selection.headings[:width]
    }
    rows = list(numbered.values())
    if options.skip_rows is None and not selection.schema.edge_list and width > 1:
        counts = range(min(MOST_SUBHEADINGS, len(rows) - 2), 0, -1)
        if count := next((n for n in counts if _are_headings(rows[:n], rows[n:], options)), 0):
            subject = "row looks" if count == 1 else f"{count} rows look"
            yield (
                f"In --{table}, the first {subject} like headings, but counted as data. If so, "
                f"give --skip-rows {table}={list(numbered)[count - 1]}; if not, give "
                f"--skip-rows {table}=0."
            )
    if selection.schema.edge_list:
        ids = {row[at] for row in rows for at in selection.positions.values() if at < width}
        if any(own.endswith(".0") and own.removesuffix(".0") in ids for own in ids):
            yield (
                f"--{table} writes some ids both with and without a final .0, as pandas does in a "
                "column with a gap, and each spelling counted as a user. Write them in one way."
            )


def _are_headings(
    top: Sequence[Sequence[str]], below: Sequence[Sequence[str]], options: ReadOptions
) -> bool:
    """Survey tools write questions, codes or units below the header, where they pass for rows."""
    is_rule = all(re.fullmatch("--+", cell) for cell in top[-1])
    if is_rule or top[-1][0].startswith('{"ImportId"'):  # by sqlcmd, and by Qualtrics
        return True

    def holds_value(cell: str) -> bool:
        return bool(cell) and cell not in options.missing and cell.lower() not in _NO_ANSWERS

    columns = [set(filter(holds_value, column)) for column in zip(*below, strict=True)]
    of_numbers = [at for at, own in enumerate(columns) if own and all(map(NUMBER.fullmatch, own))]
    for row in top:
        above_numbers = [row[at] for at in of_numbers if holds_value(row[at])]
        has_words = above_numbers and all(re.search(r"[^\W\d]", cell) for cell in above_numbers)
        has_question = any(" " in cell and cell.endswith("?") for cell in row)
        comes_again = any(cell in column for cell, column in zip(row, columns, strict=True))
        if comes_again or not (has_words or has_question):
            return False
    return True
