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
from leakgauge.tables.assembly import Piece
from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.formats import detection, frames
from leakgauge.tables.schema import ReadOptions, Schema, as_typed, quoted

MAX_BYTES = 500 << 20
MAX_CELLS = 50_000_000  # in the wanted columns

READERS: dict[detection.Format, Callable[..., Any]] = {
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
    kind: detection.Format,
) -> Piece:
    """Whatever the file declares as missing is missing.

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

    _, about = load(metadataonly=True)
    selection = Selection.among(about.column_names, schema, options, source)
    names = {at: about.column_names[at] for at in doubts.looked_at(selection, options)}
    most_rows = MAX_CELLS // len(names)
    if (about.number_rows or 0) <= most_rows:  # some files do not say
        frame, _ = load(usecols=list(names.values()), row_limit=most_rows + 1)
    if (about.number_rows or len(frame)) > most_rows:
        raise InputError(
            f"{source} is past the limit of {MAX_CELLS:,} cells in the wanted columns of "
            f"{kind.name}. Export it as CSV or Parquet, which have no such limit."
        )
    keys = [names[selection.positions[own.name]] for own in schema.columns if own.is_key]
    keys = [name for name in keys if frame[name].isna().any()]
    merged = []
    if keys and kind is not detection.SAS_TRANSPORT:  # for which the library gives no codes
        merged = list(_merged_codes(frame, load(usecols=keys, user_missing=True)[0], options))
    # Stata stores numbers in 32 bits by default, which rounds ids past 16,777,216.
    short = [name for name in names.values() if about.readstat_variable_types[name] == "float"]
    frame = frame.astype(dict.fromkeys(short, "float32"))
    piece = frames.of_columns(spark, selection, {at: frame[names[at]] for at in names}, options)
    labelled = [names[at] for at in selection.wanted if names[at] in about.variable_value_labels]
    note = (
        f"In --{schema.name}, the values of {quoted(labelled)} were read as their codes, and not "
        "as their labels. If a code means no answer, name it with --missing."
    )
    return replace(piece, doubts=[*piece.doubts, *merged], notes=[note] if labelled else [])


def _merged_codes(frame: pd.DataFrame, coded: pd.DataFrame, options: ReadOptions) -> Iterator[str]:
    """The file still shows who refused and who did not know, so they can be told apart."""
    for name in coded:
        kinds = coded[name][frame[name].isna()].drop_duplicates()
        codes = sorted(
            f".{own}" if isinstance(own, str) and len(own) == 1 else frames.as_text(own)
            for own in kinds.dropna()
        )
        if len(kinds) > 1 and not set(codes) <= set(options.missing):
            yield (
                f"In {name!r}, several kinds of missing value ({quoted(codes)}) counted as one, "
                "though whoever has this file can tell them apart. If the release will show them "
                f"alike, give {as_typed('--missing', *codes)}; if not, export it as CSV "
                "with its codes."
            )
