"""The options of jobs that read tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import click

from leakgauge.commands.options.declaring import ListOption, Options, one_or_several, option, switch
from leakgauge.commands.options.kinds import InputPath
from leakgauge.errors import InputError
from leakgauge.tables.schema import WHITESPACE, ReadOptions, Schema

_DELIMITERS = {"tab": "\t", "space": WHITESPACE, r"\s+": WHITESPACE, "comma": ",", "semicolon": ";"}
_ESCAPES = {"quote": "quote", '"': "quote", "backslash": "backslash", "\\": "backslash"}


def _delimiter(text: str) -> str:
    """Cells are trimmed, so the spaces around a longer delimiter are no part of it."""
    text = _DELIMITERS.get(text, text.replace(r"\t", "\t"))
    return text if len(text) <= 1 else text.strip(" \t") or WHITESPACE


def _escape(text: str) -> str:
    if text not in _ESCAPES:
        raise InputError(f"--escape takes quote or backslash, not {text!r}")
    return _ESCAPES[text]


def _rows(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise InputError(f"--skip-rows takes N or TABLE=N, where N is a number; not {text!r}")
    return int(text)


# The options that may differ from table to table, and how each one's text is read.
_BY_TABLE: dict[str, Callable[[str], object]] = {
    "encoding": str,
    "delimiter": _delimiter,
    "escape": _escape,
    "skip_rows": _rows,
    "sheet": str,
}


def _by_table(flag: str, help: str, value: str) -> click.Option:
    return option(
        flag,
        help,
        multiple=True,
        callback=lambda _, __, given: one_or_several(given),
        metavar=f"[TABLE=]{value}",
    )


TEXT_OPTIONS = (
    ListOption("--columns", "Your names for columns, as in src=follower,targets.user=id."),
    ListOption(
        "--no-header",
        "Tables that have no header. --columns then takes positions from 1, as in user=2.",
    ),
    _by_table("--skip-rows", "Skip a text file's or sheet's first rows, but not its header.", "N"),
    _by_table("--sheet", "The sheet of a workbook that has several.", "NAME"),
    _by_table(
        "--encoding",
        "Of text files, such as windows-1252. By default UTF-8, or UTF-16 with its mark.",
        "NAME",
    ),
    _by_table(
        "--delimiter",
        "Of text files, such as tab, space or ::. By default told from the file.",
        "TEXT",
    ),
    _by_table(
        "--escape", "What precedes a quote within quotes: quote (the default) or backslash.", "MARK"
    ),
    ListOption("--missing", "Texts that mean no value, such as NA,NULL."),
)
READ_OPTIONS = (
    *TEXT_OPTIONS,
    option(
        "--decimal",
        "The decimal mark, where 1,234 could be read in two ways.",
        type=click.Choice(["point", "comma"]),
    ),
)
SURVEY_OPTIONS = (
    option("--weights", "The column of survey weights, for each record's risk.", metavar="NAME"),
    option(
        "--household", "The column of household ids, for each household's risk.", metavar="NAME"
    ),
)
EDGES_HEADER = switch(
    "edges-header",
    "Whether an edge list's first line is a header, where that is unclear.",
    default=None,
)


def table_option(schema: Schema, help: str, required: bool = False) -> click.Option:
    columns = ", ".join(
        f"[{column.name}]" if column.optional else column.name for column in schema.columns
    )
    if schema.wide:
        columns += ", and one for each attribute"
    return option(
        f"--{schema.name}", f"{help} Columns: {columns}.", type=InputPath(), required=required
    )


def read_options(options: Options, schemas: Sequence[Schema]) -> ReadOptions:
    tables, headless = [schema.name for schema in schemas], options["no_header"] or ()
    if unknown := [name for name in headless if name not in tables]:
        raise InputError(f"--no-header takes some of {', '.join(tables)}; not {unknown[0]!r}")
    if "edges" in headless and options.get("edges_header"):
        raise InputError("--edges-header and --no-header edges contradict each other")
    shared: dict[str, Any] = {}
    by_table: dict[str, dict[str, Any]] = defaultdict(dict)
    for table in headless:
        by_table[table]["no_header"] = True
    for name, read in _BY_TABLE.items():
        given = [] if options[name] is None else options[name]
        for text in given if isinstance(given, list) else [given]:
            table, sign, value = text.partition("=")
            is_for_one = bool(sign) and table in tables
            chosen = by_table[table] if is_for_one else shared
            if name in chosen:
                raise InputError(
                    f"--{name.replace('_', '-')} takes one value for each table, but is given "
                    "twice. Give it once, or write TABLE=VALUE for each table that differs."
                )
            chosen[name] = read(value if is_for_one else text)
    found = ReadOptions(
        _columns(options["columns"] or (), schemas, headless),
        decimal=options.get("decimal"),
        edges_header=options.get("edges_header"),
        missing=tuple(options["missing"] or ()),
        by_table=dict(by_table),
        **shared,
    )
    for schema in schemas:
        found.of(schema)  # which checks them
    return found


def _columns(
    pairs: Sequence[str], schemas: Sequence[Schema], headless: Sequence[str]
) -> dict[str, str]:
    known = [
        (prefix + column.label, column)
        for schema in schemas
        for column in schema.columns
        for prefix in ("", f"{schema.name}.")
    ]
    columns: dict[str, str] = {}
    for pair in pairs:
        ours, sign, theirs = (part.strip() for part in pair.partition("="))
        meant = [column for name, column in known if name == ours]
        # In a table without a header, any column may be given a name.
        is_known = meant or ("." in ours and ours.partition(".")[0] in headless)
        if not (is_known and sign and (theirs or any(column.optional for column in meant))):
            names = sorted({column.label for _, column in known})
            raise InputError(
                "--columns takes OURS=YOURS or TABLE.OURS=YOURS, where OURS is one of "
                f"{', '.join(names)}; not '{pair}'"
            )
        if ours in columns:
            raise InputError(f"--columns names your column for '{ours}' twice; name it once")
        columns[ours] = theirs
    return columns
