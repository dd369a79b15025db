"""A report as lines of text. Its tables come first, so that the verdict stays on the screen."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from leakgauge.report.opening import Opening, Summary
from leakgauge.report.page import Page, TextTable, printable
from leakgauge.sentences import is_note

BULLET = "  - "
VERBATIM = "    "  # marks the rows of tables and commands, which must not be wrapped


def closing_lines(page: Page, opening: Opening | None = None) -> list[str]:
    lines = [page.title]
    for table in page.main.shown_tables:
        if table.printed:
            lines += ["", *_table_lines(table)]
    lines += ["", *(_opening_lines(opening) if opening else page.main.sentences)]
    return [printable(line) for line in lines]


def other_warnings(summary: Summary) -> Iterator[str]:
    """The warnings and notes that the summary's own lines do not already show."""
    for warning in summary["warnings"]:
        if _warning_line(warning) not in summary["text"]:
            yield printable(warning if is_note(warning) else f"warning: {warning}")


def _warning_line(warning: str) -> str:
    return printable(f"{BULLET}warning: {warning}")


def wrapped(lines: Sequence[str], width: int) -> Iterator[str]:
    """The lines, broken between words to fit a terminal."""
    for line in lines:
        if not line or line.startswith(VERBATIM):
            yield line
            continue
        indent = " " * len(BULLET) if line.startswith(BULLET) else ""
        yield from textwrap.wrap(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )


def _table_lines(table: TextTable) -> Iterator[str]:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield f"{table.title}:"
    for row in rows:
        yield VERBATIM + "  ".join(map(str.ljust, row, widths)).rstrip()
    if table.caption:
        yield table.caption


def _opening_lines(opening: Opening) -> Iterator[str]:
    if opening.verdict:
        yield f"Verdict at {opening.gates}: {opening.verdict}."
    else:
        yield "There is no verdict, because no limit was set."
    yield " ".join(opening.reasons)
    lists = {
        "Who is exposed": [BULLET + line for line in opening.exposed],
        "Warnings that weaken this result": [_warning_line(line) for line in opening.warnings],
        "What the pass does not cover": [BULLET + line for line in opening.not_covered],
        "What the attacker is assumed to know": [BULLET + line for line in opening.assumptions],
    }
    for heading, lines in lists.items():
        if lines:
            yield from ["", f"{heading}:", *lines]
    yield from ["", f"Next: {opening.advice}"]
    if opening.command:
        yield VERBATIM + opening.command
