"""Files of Stata, SPSS and SAS, whose wanted columns the driver reads."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import pyreadstat
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.tables import doubts
from leakgauge.tables.assembly import TablePart
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.formats import detection, frames
from leakgauge.tables.schema import ReadOptions, Schema, quoted, shell_option

MAX_BYTES = 500 << 20
MAX_CELLS = 50_000_000  # in the wanted columns

READERS: dict[detection.FileFormat, Callable[..., Any]] = {
    detection.STATA: pyreadstat.read_dta,
    detection.SPSS: pyreadstat.read_sav,
    detection.SAS: pyreadstat.read_sas7bdat,
    detection.SAS_TRANSPORT: pyreadstat.read_xport,
}


def read(
    spark: SparkSession,
    content: bytes,
    schema: Schema,
    options: ReadOptions,
    source: str,
    kind: detection.FileFormat,
) -> TablePart:
    """Read the wanted columns. Whatever the file declares as missing is missing.

    Labelled values are read as their codes, since two codes may share a label or have none.
    """

    def load(**details: Any) -> Any:
        try:
            return READERS[kind](io.BytesIO(content), encoding=options.encoding, **details)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise InputError(
                f"{source} cannot be read as {kind.name} ({error}). If its text is at fault, name "
                "its encoding, such as --encoding windows-1252; otherwise export it as CSV."
            ) from error

    _, metadata = load(metadataonly=True)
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
    keys = [names[selection.positions[column.name]] for column in schema.columns if column.is_key]
    keys = [name for name in keys if frame[name].isna().any()]
    merge_doubts = []
    if keys and kind is not detection.SAS_TRANSPORT:  # for which pyreadstat gives no codes
        merge_doubts = list(
            _doubts_about_missing_codes(frame, load(usecols=keys, user_missing=True)[0], options)
        )
    # Stata stores numbers in 32 bits by default, which rounds ids past 16,777,216.
    single_precision = [
        name for name in names.values() if metadata.readstat_variable_types[name] == "float"
    ]
    frame = frame.astype(dict.fromkeys(single_precision, "float32"))
    part = frames.part_from_columns(
        spark, selection, {position: frame[names[position]] for position in names}, options
    )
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
        part, doubts=[*part.doubts, *merge_doubts], other_warnings=[warning] if labelled else []
    )


def _doubts_about_missing_codes(
    frame: pd.DataFrame, coded: pd.DataFrame, options: ReadOptions
) -> Iterator[str]:
    """Doubts about key columns in which several kinds of missing value were read as one.

    The file still shows who refused to answer and who did not know, so an outsider can tell those
    people apart. `coded` holds the key columns with their codes for missing values.
    """
    for name in coded:
        kinds = coded[name][frame[name].isna()].drop_duplicates()
        codes = sorted(
            f".{code}" if isinstance(code, str) and len(code) == 1 else frames.as_text(code)
            for code in kinds.dropna()
        )
        if len(kinds) > 1 and not set(codes) <= set(options.missing):
            yield (
                f"In {name!r}, several kinds of missing value ({quoted(codes)}) counted as one, "
                "though whoever has this file can tell them apart, so more people may stand out "
                "than were found. If the release will show them alike, give "
                f"{shell_option('--missing', *codes)}; if not, export the file as CSV "
                "with its codes."
            )
