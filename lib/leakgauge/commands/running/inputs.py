"""Opening what a job was given: a path or, from Python, the thing itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.commands.job import InMemory, Run
from leakgauge.commands.options.tables import read_options
from leakgauge.runs.results.result_folder import read_summary
from leakgauge.runs.storage import Location
from leakgauge.tables.reader import open_frame, open_pandas, open_table, read_lines
from leakgauge.tables.schema import Schema
from leakgauge.tables.table import Table


def open_tables(run: Run, schemas: Sequence[Schema]) -> dict[str, Table]:
    """The tables that the options name or hold, with all their headers checked."""
    spark, options, tables = run.workspace.spark, read_options(run.options, schemas), {}
    for schema in schemas:
        given = run.options[schema.name]
        if isinstance(given, str):
            tables[schema.name] = open_table(spark, given, schema, options)
        elif given and isinstance(given.content, DataFrame):
            tables[schema.name] = open_frame(given.content, schema, options)
        elif given:
            tables[schema.name] = open_pandas(spark, given.content, schema, options)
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
