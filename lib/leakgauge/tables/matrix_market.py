"""Edges as the entries of a sparse matrix in a Matrix Market file, which the driver reads."""

from __future__ import annotations

import io
from dataclasses import replace

import pandas as pd
from scipy.io import mminfo, mmread

from leakgauge.errors import InputError
from leakgauge.tables import odd_lines
from leakgauge.tables.columns import select_columns
from leakgauge.tables.files import TableFiles
from leakgauge.tables.frames import part_from_columns
from leakgauge.tables.schema import Reading, ReadOptions
from leakgauge.tables.table import TablePart

MAX_ENTRIES = 20_000_000


def read(files: TableFiles, reading: Reading) -> list[TablePart]:
    """Users are numbered from 1, as in the file. A symmetric matrix gives both directions."""
    schema, source, content = reading.schema, reading.source, files.content()
    if not schema.edge_list:
        raise InputError(
            f"{source} is a Matrix Market file, which only --edges takes. Give --{schema.name} as "
            "CSV or Parquet."
        )
    try:
        rows, columns, entries, form, values, _ = mminfo(io.BytesIO(content))
        _check_size(rows, columns, entries, form, source)
        matrix = mmread(io.BytesIO(content))
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source} is not a complete Matrix Market file: {error}") from error
    ends = pd.DataFrame({"src": matrix.row.astype(int) + 1, "dst": matrix.col.astype(int) + 1})
    zeros = [f"{src} {dst} 0" for src, dst in ends[matrix.data == 0].to_numpy()]
    if values != "pattern":
        ends["weight"] = matrix.data
    selection = select_columns(list(ends), replace(reading, options=ReadOptions()))
    columns = {position: ends[name][matrix.data != 0] for position, name in enumerate(ends)}
    part = part_from_columns(files.spark, selection, columns)
    return [replace(part, skipped={odd_lines.ZERO: zeros})]


def _check_size(rows: int, columns: int, entries: int, form: str, source: str) -> None:
    as_list = "Give its edges as CSV with the columns src and dst."
    if form != "coordinate":
        raise InputError(f"{source} holds a dense matrix. {as_list}")
    if rows != columns:
        raise InputError(
            f"{source} has {rows:,} rows and {columns:,} columns, so they are not the same users. "
            "If it links users to items, give its entries as CSV to --behaviors."
        )
    if entries > MAX_ENTRIES:
        raise InputError(f"{source} is past the limit of {MAX_ENTRIES:,} entries. {as_list}")
