"""Writing CSV files that are safe to open in a spreadsheet, because no cell reads as a formula."""

from __future__ import annotations

import io
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv

from leakgauge.runs.storage import Location

_FORMULA = r"^[\t\r\n]|^[\s\p{Z}]*[=+\-@＝＋－＠]"  # noqa: RUF001
_SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?$"


def write_csv(table: Location, file: Location) -> None:
    """Copy a Parquet table into one CSV file, holding a few of its rows at a time."""

    def chunks() -> Iterator[bytes]:
        for number, part in enumerate(table.read_batches()):
            headings = _escape_formulas(pa.array(part.column_names)).to_pylist()
            safe = pa.table([_escape_formulas(column) for column in part.columns], names=headings)
            content = io.BytesIO()
            csv.write_csv(safe, content, csv.WriteOptions(include_header=number == 0))
            yield content.getvalue()

    file.write_chunks(chunks())


def _escape_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before any text that would start a formula."""
    if not pa.types.is_string(cells.type):
        return cells
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
