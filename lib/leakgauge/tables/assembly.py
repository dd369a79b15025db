"""One table from its pieces, each of which has its own headings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from leakgauge.tables import remarks
from leakgauge.tables.columns import copies, profiles, typed
from leakgauge.tables.columns.selection import Selection, notes_on_columns
from leakgauge.tables.schema import ReadOptions
from leakgauge.tables.table import Table
from leakgauge.tables.text import spark_reading


@dataclass(frozen=True)
class Piece:
    """Rows whose wanted columns are named by their positions: _0, _1 and so on."""

    selection: Selection
    frame: DataFrame
    doubts: Sequence[str] = ()
    notes: Sequence[str] = ()
    skipped: Sequence[remarks.Remarked] = ()
    is_text: bool = False


def assemble(pieces: Sequence[Piece], options: ReadOptions, source: str) -> Table:
    selections = [piece.selection for piece in pieces]
    notes = [
        *notes_on_columns(selections, options),
        *(note for own in pieces for note in own.notes),
    ]
    skipped: dict[remarks.Remark, list[str]] = defaultdict(list)
    for remark, lines in (own for piece in pieces for own in piece.skipped):
        skipped[remark] += lines
    if options.skip_rows and remarks.SKIPPED not in skipped:
        name = selections[0].schema.name
        notes.append(
            f"--skip-rows does not apply to this kind of table, so no row of --{name} was skipped."
        )
    return Table(
        selections[0].schema,
        source,
        options,
        united_rows(pieces, source),
        headings=tuple(own.headings[at] for own in selections for at in own.positions.values()),
        columns=copies.united([own.columns for own in selections]),
        doubts=tuple(dict.fromkeys(doubt for own in pieces for doubt in own.doubts)),
        notes=tuple(dict.fromkeys(notes)),
        skipped=list(skipped.items()),
    )


def united_rows(pieces: Sequence[Piece], source: str) -> DataFrame:
    """The pieces' rows under the schema's names, still unchecked."""
    attributes = profiles.spelt_alike([piece.selection.attributes for piece in pieces])
    frames = [_named(*pair, source) for pair in zip(pieces, attributes, strict=True)]
    types = defaultdict(set)
    for field in (field for frame in frames for field in frame.schema):
        types[field.name].add(field.dataType)
    clashing = {
        name
        for name, own in types.items()
        if len(own) > 1 and not all(isinstance(kind, T.NumericType | T.ArrayType) for kind in own)
    }
    frames = [_as_text(own, clashing & {*own.columns}) for own in frames]
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def _as_text(frame: DataFrame, names: set[str]) -> DataFrame:
    return frame.withColumns({own: frame[own].cast("string") for own in names}) if names else frame


def _named(piece: Piece, attributes: Mapping[int, str], source: str) -> DataFrame:
    own, frame = piece.selection, piece.frame
    copied = [f"_{at} as {name}" for at, name in own.copied.items()]
    if piece.is_text:
        cells = profiles.of_text(attributes) if attributes else {}
        named = [f"_{at} as `{name}`" for name, at in own.positions.items() if at in own.parsed]
        return frame.withColumns(cells).selectExpr(
            *named, *cells, *copied, *spark_reading.BESIDE_COLUMNS
        )
    frame = _as_text(frame, {name for name, kind in frame.dtypes if kind == "void"})  # for Parquet
    copies.check_types(frame, own.columns, source)
    cells = typed.cells_of(frame, own.positions, own.schema, source)
    cells |= profiles.of_typed(frame, attributes, source) if attributes else {}
    return frame.withColumns(cells).selectExpr(*cells, *copied)
