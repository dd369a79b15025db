"""Files of Stata, SPSS and SAS, whose wanted columns the driver reads."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
from pyreadstat import PyreadstatError, ReadstatError

# All of pyreadstat's readers call this, but `read_xport` does not pass `user_missing` on.
from pyreadstat._readstat_parser import parser_entry_point
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.tables import doubts
from leakgauge.tables.assembly import TablePart
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.formats import detection, frames, sas_transport, times
from leakgauge.tables.schema import ReadOptions, Schema, quoted, shell_option

MAX_BYTES = 500 << 20
MAX_CELLS = 50_000_000  # in the wanted columns

PARSERS = {
    detection.STATA: "dta",
    detection.SPSS: "sav/zsav",
    detection.SAS: "sas7bdat",
    detection.SAS_TRANSPORT: "xport",
}
_STATA_IN_UTF8 = rb"<stata_dta><header><release>(?!117)"  # from Stata 14 on


def read(
    spark: SparkSession,
    content: bytes,
    schema: Schema,
    options: ReadOptions,
    source: str,
    kind: detection.FileFormat,
) -> TablePart:
    """Read the wanted columns. What the file declares as missing is missing, except in copies.

    Labelled values are read as their codes, since two codes may share a label or have none.
    """

    def load(**details: Any) -> Any:
        try:
            return parser_entry_point(
                io.BytesIO(content),
                PARSERS[kind],
                encoding=encoding,
                disable_datetime_conversion=True,
                **details,
            )
        except (ReadstatError, PyreadstatError, UnicodeError) as error:
            raise InputError(
                f"{source} cannot be read as {kind.name} ({error}). If it was cut short, copy it "
                "again. If it is too old to state its encoding, name that, such as --encoding "
                "windows-1252. Otherwise export it as CSV."
            ) from error

    encoding = None
    if options.encoding and not _states_its_encoding(content, kind):
        encoding = options.encoding
    _, metadata = load(metadataonly=True)
    if kind is detection.SAS_TRANSPORT:
        sas_transport.check_one_whole_data_set(content, metadata, source)
    selection = ColumnSelection.from_names(metadata.column_names, schema, options, source)
    names = {
        position: metadata.column_names[position]
        for position in doubts.columns_to_load(selection, options)
    }
    max_rows = MAX_CELLS // len(names)
    if (metadata.number_rows or 0) <= max_rows:  # some files do not say
        frame, _ = load(usecols=list(names.values()), row_limit=max_rows + 1)
    if (metadata.number_rows or len(frame)) > max_rows:
        raise InputError(
            f"{source} is past the limit of {MAX_CELLS:,} cells in the wanted columns of "
            f"{kind.name}. Export it as CSV or Parquet, which have no such limit."
        )
    keys = [selection.positions[column.name] for column in schema.columns if column.is_key]
    # A weight has to be there, so a code must not pass for one.
    numbers = [selection.positions.get(c.name) for c in schema.columns if c.kind == "number"]
    with_gaps = [
        position
        for position in {*keys, *selection.copied}.difference(numbers)
        if frame[names[position]].isna().any()
    ]
    if with_gaps:
        coded, _ = load(usecols=[names[position] for position in with_gaps], user_missing=True)
    columns, codes, merge_doubts = {}, {}, list[str]()
    for position, name in names.items():
        columns[position] = _values(frame[name], metadata, kind)
        if position in with_gaps:
            with_codes = _with_codes(columns[position], coded[name], kind)
            missing = with_codes[frame[name].isna()].drop_duplicates()
            codes[position] = sorted(map(frames.as_text, missing.dropna()))
            if position in keys and len(missing) > 1:
                merge_doubts += _doubts_about_missing_codes(name, codes[position], options)
            if position in selection.copied and codes[position]:
                columns[position] = with_codes
    part = frames.part_from_columns(spark, selection, columns, options)
    labelled = [
        names[position]
        for position in selection.wanted
        if names[position] in metadata.variable_value_labels
    ]
    warning = (
        f"In --{schema.name}, the values of {quoted(labelled)} were read as their codes, and not "
        "as their labels. If a code means no answer, name it with --missing, or it counts as an "
        "answer."
    )
    return replace(
        part,
        doubts=[*part.doubts, *merge_doubts],
        other_warnings=[warning] if labelled else [],
        missing_codes={
            name: codes[position]
            for name, position in selection.positions.items()
            if position in selection.copied and codes.get(position)
        },
    )


def _states_its_encoding(content: bytes, kind: detection.FileFormat) -> bool:
    with suppress(ReadstatError, PyreadstatError, UnicodeError):
        if parser_entry_point(io.BytesIO(content), PARSERS[kind], True)[1].file_encoding:
            return True
    return bool(re.match(_STATA_IN_UTF8, content))


def _values(cells: pd.Series, metadata: Any, kind: detection.FileFormat) -> pd.Series:
    """A column as its own program shows it, with dates for the numbers that stand for them."""
    stored_as = metadata.readstat_variable_types[cells.name]
    if stored_as == "string":
        return cells
    declared = metadata.original_variable_types[cells.name]
    values = times.converted(cells, declared, kind)
    # Stata stores numbers in 32 bits by default, which rounds ids past 16,777,216.
    return values.astype("float32") if values is cells and stored_as == "float" else values


def _with_codes(values: pd.Series, coded: pd.Series, kind: detection.FileFormat) -> pd.Series:
    """A column with the file's code, such as 99 or .a, for each kind of missing value."""
    codes = coded[values.isna()].dropna()
    if kind is not detection.SPSS:
        # Their codes are letters. For a plain . among them, pyreadstat can give any number.
        codes = "." + codes[[isinstance(code, str) for code in codes]].astype(str)
    if values.dtype == "float32":  # so that 1.1 does not become 1.100000023841858
        values = values.astype(str).astype(float)
    return values.astype(object).mask(values.index.isin(codes.index), codes).infer_objects()


def _doubts_about_missing_codes(name: str, codes: list[str], options: ReadOptions) -> Iterator[str]:
    """The doubt about a key column in which several kinds of missing value were read as one.

    The file still shows who refused to answer and who did not know, so an outsider can tell those
    people apart.
    """
    if not set(codes) <= set(options.missing):
        yield (
            f"In {name!r}, several kinds of missing value ({quoted(codes)}) counted as one, "
            "though whoever has this file can tell them apart, so more people may stand out "
            "than were found. If the release will show them alike, give "
            f"{shell_option('--missing', *codes)}; if not, export the file as CSV "
            "with its codes."
        )
