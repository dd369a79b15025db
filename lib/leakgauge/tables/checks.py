"""Turning cells into ids and numbers, and refusing the rows where that fails."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.tables.schema import BITS, ReadOptions, Schema, match_columns, quoted
from leakgauge.tables.schema import Column as SchemaColumn

LARGEST_NUMBER = 1e30  # numbers are kept as 32-bit floats
EXAMPLES = 3
NAME_ENCODING = "(name the file's encoding, such as --encoding windows-1252)"

_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Fault:
    """One way in which a row can be bad."""

    applies: Column
    example: Column
    message: str


def by_name(
    frame: DataFrame,
    schema: Schema,
    options: ReadOptions,
    source: str,
    beside: Mapping[str, Column] | None = None,
) -> DataFrame:
    """The schema's columns of a typed table (Parquet, or a caller's own), as text or numbers.

    `beside` adds columns, which know the table's own as _0, _1 and so on.
    """
    positions = match_columns(frame.columns, schema, options, source)
    numbered = frame.toDF(*(f"_{position}" for position in range(len(frame.columns))))
    cells, inexact = [cell.alias(name) for name, cell in (beside or {}).items()], []
    for column in schema.columns:
        if column.name not in positions or column.kind == "unread":
            continue
        field = numbered.schema[positions[column.name]]
        cell = F.col(field.name)
        if is_nested(field.dataType):
            raise InputError(
                f"column '{column.label}' of {source} holds {field.dataType.simpleString()}; give "
                "one plain value a row"
            )
        text = as_text(cell, field.dataType) if column.kind == "text" else cell.cast("string")
        is_id = column.kind == "text" and column.heading is None  # the others hold measurements
        if is_id and isinstance(field.dataType, T.FloatType | T.DoubleType):
            inexact.append(F.when(~_is_exact(cell, field.dataType), text))
        is_number = column.kind == "number" and isinstance(field.dataType, T.NumericType)
        cells.append((cell.cast("double") if is_number else text).alias(column.name))
    return numbered.select(*cells, F.coalesce(*inexact, _no_text()).alias("_inexact"))


def is_nested(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType | T.MapType | T.StructType)


def as_text(cell: Column, kind: T.DataType) -> Column:
    """A typed cell as a text file would hold it."""
    text = cell.cast("string")
    if not isinstance(kind, T.FloatType | T.DoubleType):
        return text
    # pandas turns whole numbers into floats beside a gap: 7.0 is user 7, and NaN the gap.
    whole = F.when(cell == F.floor(cell), cell.cast("long").cast("string"))
    return F.when(~F.isnan(cell), F.coalesce(F.when(_is_exact(cell, kind), whole), text))


def _is_exact(cell: Column, kind: T.DataType) -> Column:
    return F.abs(cell) < (2**24 if isinstance(kind, T.FloatType) else 2**53)


def _no_text() -> Column:
    return F.lit(None).cast("string")


def parse(
    raw: DataFrame, schema: Schema, options: ReadOptions
) -> tuple[DataFrame, list[Column], list[Fault]]:
    """A raw table with its cells tidied; the schema's typed columns of that; and its faults.

    Spark would work out an expression again wherever it is used, so each is a column of its own.
    """
    wanted = [column for column in schema.columns if column.kind != "unread"]
    texts = [column for column in wanted if (column.name, "double") not in raw.dtypes]
    rows = raw.withColumns({c.name: _trimmed(c.name, raw) for c in texts})
    rows = rows.withColumns({c.name: F.when(F.col(c.name) != "", F.col(c.name)) for c in texts})
    faults = []
    if "_malformed" in raw.columns:
        row = F.col("_malformed")
        message = "too few or too many fields, or an unclosed quote"
        faults.append(Fault(row.isNotNull(), F.trim(row), message))
    if "_inexact" in raw.columns:
        message = "an id stored as a float too large to be exact (store ids as text)"
        faults.append(Fault(F.col("_inexact").isNotNull(), F.col("_inexact"), message))
    present = [column.name for column in wanted if column.name in raw.columns]
    whole_row = F.concat_ws(
        ",", *(F.coalesce(F.col(name).cast("string"), F.lit("")) for name in present)
    )

    typed = []
    for column in wanted:
        text = F.col(column.name)
        if not column.may_be_empty:
            faults.append(Fault(text.isNull(), whole_row, f"an empty '{column.label}'"))
        if column not in texts:
            typed.append(text)
            faults.append(_not_finite(text, text.cast("string"), column.label))
            faults += _negative(text, text.cast("string"), column)
            continue
        if column.may_be_empty and options.missing:
            text = F.when(~text.isin(list(options.missing)), text)
        if "_delimiter" in raw.columns:
            message = f"unreadable characters in '{column.label}' {NAME_ENCODING}"
            faults.append(Fault(text.contains("\ufffd"), text, message))
        if column.kind == "number":
            delimiter = F.col("_delimiter") if "_delimiter" in raw.columns else F.lit(",")
            number, unclear = _number(text, delimiter, column.label, options)
            rows, number = rows.withColumn(f"_{column.name}", number), F.col(f"_{column.name}")
            hint = (
                "" if options.decimal else " (for grouped thousands, give --decimal point or comma)"
            )
            faults += [*unclear, _not_finite(number, text, column.label, hint)]
            faults += _negative(number, text, column)
            text = number
        elif column.kind == "bit":
            word = F.regexp_replace(F.lower(text), r"(?<=^[01])([.,]0*)?(e[+-]?0+)?$", "")
            bit = F.when(word.isin(list(BITS)), word.isin([w for w in BITS if BITS[w]]).cast("int"))
            message = f"a '{column.label}' that is neither 0 nor 1"
            faults.append(Fault(text.isNotNull() & bit.isNull(), text, message))
            text = bit
        typed.append(text.alias(column.name))
    return rows, typed, faults


def _trimmed(name: str, raw: DataFrame) -> Column:
    return trimmed(F.col(name)) if name in raw.columns else _no_text()


def trimmed(cell: Column) -> Column:
    # Spark trims slowly, and few cells need it.
    may_be_padded = (cell < "!") | (F.substring(cell, -1, 1) < "!") | cell.contains("\u00a0")
    return F.when(may_be_padded, F.btrim(cell, F.lit(" \t\r\n\u00a0"))).otherwise(cell)


def _number(
    text: Column, delimiter: Column, name: str, options: ReadOptions
) -> tuple[Column, list[Fault]]:
    faults = []
    if options.decimal is None:
        # Semicolons mark the locales in which a point groups thousands.
        grouped = r"^[+-]?[1-9]\d{0,2}%s\d{3}$"
        either = (text.contains(",") & text.rlike(grouped % ",")) | (
            (delimiter == ";") & text.rlike(grouped % r"\.")
        )
        message = (
            f"a '{name}' that could hold thousands or decimals (say which with --decimal point or "
            "--decimal comma)"
        )
        faults.append(Fault(either, text, message))
        pointed = F.replace(text, F.lit(","), F.lit("."))
    else:
        mark, group = (",", ".") if options.decimal == "comma" else (".", ",")
        in_groups = text.rlike(rf"^[+-]?\d{{1,3}}([{group}]\d{{3}})+([{mark}]\d*)?$")
        ungrouped = F.when(~text.contains(group), text).when(
            in_groups, F.replace(text, F.lit(group))
        )
        pointed = F.replace(ungrouped, F.lit(mark), F.lit("."))
    return F.when(pointed.rlike(_PLAIN_NUMBER), pointed.cast("double")), faults


def _not_finite(number: Column, text: Column, name: str, hint: str = "") -> Fault:
    usable = F.coalesce(F.abs(number) <= LARGEST_NUMBER, F.lit(False))
    problem = f"a '{name}' that is not a finite number within ±{LARGEST_NUMBER:g}{hint}"
    return Fault(~usable & text.isNotNull(), text, problem)


def _negative(number: Column, text: Column, column: SchemaColumn) -> list[Fault]:
    if column.may_be_negative:
        return []
    return [Fault(number < 0, text, f"a negative '{column.label}'")]


def first_fault(faults: list[Fault]) -> Column:
    """The number of a row's first fault, or null for a good row."""
    numbers = [F.when(fault.applies, number) for number, fault in enumerate(faults)]
    return F.coalesce(*numbers, F.lit(None).cast("int"))


def refusal(raw: DataFrame, faults: list[Fault], source: str) -> InputError:
    """The error for a table with bad rows: how many of each kind, and the first examples."""
    marked = raw.withColumn("_fault", first_fault(faults)).where(F.col("_fault").isNotNull())
    file = F.col("_file") if "_file" in raw.columns else _no_text()
    parts = []
    for number, count in sorted(marked.groupBy("_fault").count().collect()):
        fault = faults[number]
        examples = marked.where(F.col("_fault") == number).select(fault.example, file)
        found = examples.head(EXAMPLES)
        name = unquote(found[0][1] or "").rpartition("/")[2]
        where = f" in {name}" if name and not source.endswith(name) else ""
        rows = "1 row has" if count == 1 else f"{count:,} rows have"
        parts.append(f"{rows} {fault.message}, such as {quoted([row[0] for row in found])}{where}")
    return InputError(f"in {source}, {'; '.join(parts)}. Correct or remove such rows.")


def refuse_rows(examples: DataFrame, problem: str, remedy: str) -> None:
    """Refuse the input if this table of one column of text has any rows."""
    if found := examples.orderBy(*examples.columns).head(EXAMPLES):
        shown = quoted([row[0] for row in found])
        raise InputError(f"some {problem} ({examples.count():,}), such as {shown}. {remedy}")
