"""The options of jobs that read tables."""

from __future__ import annotations

from collections.abc import Sequence

import click

from leakgauge.commands.job import InputPath, Names, Options, Run, option, switch
from leakgauge.errors import InputError
from leakgauge.tables.reader import Table, open_table
from leakgauge.tables.schema import ReadOptions, Schema

TEXT_OPTIONS = (
    option(
        "--columns",
        "Your names for columns: src=follower,targets.user=id.",
        type=Names(),
        metavar="OURS=YOURS,...",
    ),
    option(
        "--encoding",
        "Of text files, such as windows-1252. By default UTF-8, or UTF-16 with its mark.",
    ),
    option("--delimiter", "Of text files: one character, or tab. By default told from the header."),
    option("--missing", "Texts that mean no value, such as NA,NULL.", type=Names()),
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
    known = {
        prefix + column.label
        for schema in schemas
        for column in schema.columns
        for prefix in ("", f"{schema.name}.")
    }
    columns, tables = {}, [schema.name for schema in schemas]
    for pair in options["columns"] or ():
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if ours not in known or not theirs:
            names = ", ".join(
                sorted(name for name in known if name.partition(".")[0] not in tables)
            )
            raise InputError(
                f"--columns takes OURS=YOURS or TABLE.OURS=YOURS, where OURS is one of "
                f"{names}; not '{pair}'"
            )
        columns[ours] = theirs
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(
        options["delimiter"], options["delimiter"]
    )
    return ReadOptions(
        columns,
        options["encoding"],
        delimiter,
        options.get("decimal"),
        options.get("edges_header"),
        tuple(options["missing"] or ()),
    )


def open_given(run: Run, schemas: Sequence[Schema]) -> dict[str, Table]:
    """The tables that the options name, with all their headers checked."""
    options = read_options(run.options, schemas)
    return {
        schema.name: open_table(run.workspace.spark, run.options[schema.name], schema, options)
        for schema in schemas
        if run.options[schema.name] is not None
    }
