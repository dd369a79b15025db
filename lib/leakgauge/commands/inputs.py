"""Opening what a job was given: a path or, from Python, the thing itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.commands.job import InMemory, Run
from leakgauge.commands.tables import open_given, read_options
from leakgauge.runs.results import read_summary
from leakgauge.runs.storage import Location
from leakgauge.tables.reader import Table, open_pandas, read_lines
from leakgauge.tables.schema import Schema


def open_tables(run: Run, schemas: Sequence[Schema]) -> dict[str, Table]:
    """The tables that the options name or hold, with all their headers checked."""
    held = [schema for schema in schemas if isinstance(run.options[schema.name], InMemory)]
    paths = {**run.options, **{schema.name: None for schema in held}}
    tables = open_given(replace(run, options=paths), schemas)
    options = read_options(run.options, schemas)
    for schema in held:
        frame = run.options[schema.name].content
        tables[schema.name] = (
            Table.of(frame, schema, options)
            if isinstance(frame, DataFrame)
            else open_pandas(run.workspace.spark, frame, schema, options)
        )
    return tables


def read_predicates(run: Run, schemas: Sequence[Schema]) -> Sequence[str] | None:
    given = run.options["predicates"]
    if given is None:
        return None
    if isinstance(given, InMemory):
        return list(given.content)
    return read_lines(run.workspace.spark, given, read_options(run.options, schemas))


def read_result(spark: SparkSession, given: str | InMemory) -> tuple[str, dict[str, Any]]:
    """What to call another result in a message, and its summary."""
    if isinstance(given, InMemory):
        return f"({given.description})", given.content
    folder = Location.of(spark, given)
    return str(folder), read_summary(folder)
