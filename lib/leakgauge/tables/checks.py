"""Turning cells into ids and numbers, and refusing the rows where that fails."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.tables import footers, odd_lines
from leakgauge.tables.schema import BITS, ReadOptions, Schema, quoted
from leakgauge.tables.schema import Column as SchemaColumn

LARGEST_NUMBER = 1e30  # numbers are kept as 32-bit floats
SHOWN_EXAMPLES = 3
_KEEP_DIGITS = "Export the table again from its source, with the ids as text."

_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ROUNDED_ID = r"^-?\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$"  # as a spreadsheet shows a long number


@dataclass(frozen=True)
class RowFault:
    """One way in which a row can be bad. A table with any such row is refused."""

    applies: Column  # true in the rows that have this fault
    example: Column  # the text to show of such a row
    message: str  # completes the sentence "3 rows have ..."
    remedy: str = "Correct or remove such rows."


def unreadable_characters(cells: Column) -> RowFault:
    """The fault of bytes that do not fit the file's encoding, in an array of text cells."""
    found = F.filter(cells, lambda cell: cell.contains("\ufffd"))
    return _unreadable(F.size(found) > 0, F.get(found, 0), "")


def _unreadable(applies: Column, example: Column, where: str) -> RowFault:
    remedy = "Name the file's encoding, such as --encoding windows-1252."
    return RowFault(applies, example, f"unreadable characters{where}", remedy)


def _null_text() -> Column:
    return F.lit(None).cast("string")


def parse(
    raw: DataFrame, schema: Schema, options: ReadOptions
) -> tuple[DataFrame, list[Column], list[RowFault]]:
    """Trim and convert the cells of a raw table.

    Returns the table with its cells trimmed and empty ones set to null; an expression for each of
    the schema's columns in its final type; and the faults to look for. Each intermediate value is
    stored as a column, because Spark would otherwise compute it again wherever it is used.
    """
    wanted = [column for column in schema.columns if column.kind != "unread"]
    texts = [column for column in wanted if (column.name, "double") not in raw.dtypes]
    rows = raw.withColumns({c.name: _trimmed(c.name, raw) for c in texts})
    empty = ["", *options.missing]
    rows = rows.withColumns(
        {c.name: F.when(~F.col(c.name).isin(empty), F.col(c.name)) for c in texts}
    )
    faults = []
    if "_malformed" in raw.columns:
        row = F.col("_malformed")
        message = "too few or too many fields, or an unclosed quote"
        remedy = (
            "Correct or remove such rows, and put any field that holds the separator in double "
            "quotes."
        )
        faults.append(RowFault(row.isNotNull(), F.trim(row), message, remedy))
    if "_is_footer" in raw.columns:
        faults.append(
            RowFault(F.col("_is_footer"), F.col("_line"), footers.PROBLEM, footers.REMEDY)
        )
    if "_inexact" in raw.columns:
        inexact, message = F.col("_inexact"), "an id stored as a float too large to be exact"
        faults.append(RowFault(inexact.isNotNull(), inexact, message, _KEEP_DIGITS))
    present = [column.name for column in wanted if column.name in raw.columns]
    whole_row = F.concat_ws(
        ",", *(F.coalesce(F.col(name).cast("string"), F.lit("")) for name in present)
    )

    typed = []
    for column in wanted:
        text = F.col(column.name)
        if not column.may_be_empty:
            marks = " or one that --missing names" if options.missing else ""
            faults.append(RowFault(text.isNull(), whole_row, f"an empty '{column.label}'{marks}"))
        if column not in texts:
            typed.append(text)
            faults.append(_not_finite(text, text.cast("string"), column.label))
            faults += _negative(text, text.cast("string"), column)
            continue
        if column.is_id:
            message = f"a '{column.label}' that a spreadsheet has rounded, so that ids would merge"
            faults.append(
                RowFault(text.contains("+") & text.rlike(_ROUNDED_ID), text, message, _KEEP_DIGITS)
            )
        if "_delimiter" in raw.columns:
            faults.append(_unreadable(text.contains("\ufffd"), text, f" in '{column.label}'"))
        if column.kind == "number":
            delimiter = F.col("_delimiter") if "_delimiter" in raw.columns else F.lit(",")
            number, unclear = _parse_number(text, delimiter, column.label, options)
            rows, number = rows.withColumn(f"_{column.name}", number), F.col(f"_{column.name}")
            faults += [
                *unclear,
                _not_finite(number, text, column.label, _number_remedy(column, schema, options)),
            ]
            faults += _negative(number, text, column)
            text = number
        elif column.kind == "bit":
            word = F.regexp_replace(F.lower(text), r"(?<=^[01])([.,]0*)?(e[+-]?0+)?$", "")
            bit = F.when(word.isin(list(BITS)), word.isin([w for w in BITS if BITS[w]]).cast("int"))
            message = f"a '{column.label}' that is neither 0 nor 1"
            faults.append(RowFault(text.isNotNull() & bit.isNull(), text, message))
            text = bit
        typed.append(text.alias(column.name))
    return _with_odd_kinds(rows, wanted, whole_row), typed, faults


def _with_odd_kinds(rows: DataFrame, columns: list[SchemaColumn], whole_row: Column) -> DataFrame:
    """Add the columns `_odd_kind` and `_line`, and mark the rows in which an id is a text like NA.

    Rows from a text file have both columns already, and keep any mark that they have.
    """
    ids = [column.name for column in columns if column.is_id and not column.may_be_empty]
    kind_number = odd_lines.FOUND_BY_SPARK.index(odd_lines.MARK_AS_ID)
    marks = [F.expr(f"if(`{name}` in {odd_lines.ID_MARKS!r}, {kind_number}, null)") for name in ids]
    if "_odd_kind" in rows.columns:
        return rows.withColumn("_odd_kind", F.coalesce("_odd_kind", *marks))
    odd_kind = F.coalesce(*marks, F.lit(None).cast("int"))
    return rows.withColumns({"_odd_kind": odd_kind, "_line": whole_row})


def is_kept() -> Column:
    """Whether a row stays in the table, by its `_odd_kind`."""
    kept = [number for number, kind in enumerate(odd_lines.FOUND_BY_SPARK) if not kind.skips]
    return F.col("_odd_kind").isNull() | F.col("_odd_kind").isin(kept)


def _number_remedy(column: SchemaColumn, schema: Schema, options: ReadOptions) -> str:
    remedies = ["Correct or remove such rows."]
    if column.may_be_empty:
        remedies.append("If a text means no value, name it with --missing.")
    if not options.decimal:
        remedies.append("For grouped thousands, give --decimal point or --decimal comma.")
    if column.optional:
        remedies.append(f"To ignore the column, give --columns {schema.name}.{column.label}=")
    return " ".join(remedies)


def _trimmed(name: str, raw: DataFrame) -> Column:
    return trimmed(F.col(name)) if name in raw.columns else _null_text()


def trimmed(cell: Column) -> Column:
    # Spark trims slowly, and few cells need it.
    may_be_padded = (cell < "!") | (F.substring(cell, -1, 1) < "!") | cell.contains("\u00a0")
    return F.when(may_be_padded, F.btrim(cell, F.lit(" \t\r\n\u00a0"))).otherwise(cell)


def _parse_number(
    text: Column, delimiter: Column, name: str, options: ReadOptions
) -> tuple[Column, list[RowFault]]:
    """The number in a text cell (null if there is none), and the fault of an ambiguous one."""
    faults = []
    if options.decimal is None:
        # 1,234 is always ambiguous. So is 1.234 in a file with semicolons, since those come from
        # the countries in which a point groups thousands.
        grouped = r"^[+-]?[1-9]\d{0,2}%s\d{3}$"
        is_ambiguous = (text.contains(",") & text.rlike(grouped % ",")) | (
            (delimiter == ";") & text.rlike(grouped % r"\.")
        )
        message = f"a '{name}' that could hold thousands or decimals"
        remedy = "Name the decimal mark with --decimal point or --decimal comma."
        faults.append(RowFault(is_ambiguous, text, message, remedy))
        with_decimal_point = F.replace(text, F.lit(","), F.lit("."))
    else:
        mark, group = (",", ".") if options.decimal == "comma" else (".", ",")
        in_groups = text.rlike(rf"^[+-]?\d{{1,3}}([{group}]\d{{3}})+([{mark}]\d*)?$")
        ungrouped = F.when(~text.contains(group), text).when(
            in_groups, F.replace(text, F.lit(group))
        )
        with_decimal_point = F.replace(ungrouped, F.lit(mark), F.lit("."))
    is_number = with_decimal_point.rlike(_PLAIN_NUMBER)
    return F.when(is_number, with_decimal_point.cast("double")), faults


def _not_finite(number: Column, text: Column, name: str, remedy: str = RowFault.remedy) -> RowFault:
    usable = F.coalesce(F.abs(number) <= LARGEST_NUMBER, F.lit(False))
    problem = f"a '{name}' that is not a finite number within ±{LARGEST_NUMBER:g}"
    return RowFault(~usable & text.isNotNull(), text, problem, remedy)


def _negative(number: Column, text: Column, column: SchemaColumn) -> list[RowFault]:
    if column.may_be_negative:
        return []
    return [RowFault(number < 0, text, f"a negative '{column.label}'")]


def first_fault(faults: list[RowFault]) -> Column:
    """The index in `faults` of a row's first fault, or null for a row that is good or skipped."""
    numbers = [F.when(fault.applies, number) for number, fault in enumerate(faults)]
    return F.when(is_kept(), F.coalesce(*numbers, F.lit(None).cast("int")))


def refusal(raw: DataFrame, faults: list[RowFault], source: str) -> InputError:
    """The error for a table with bad rows: how many of each kind, and the first examples."""
    marked = raw.withColumn("_fault", first_fault(faults)).where(F.col("_fault").isNotNull())
    file = F.col("_file") if "_file" in raw.columns else _null_text()
    problems, remedies = [], []
    for number, count in sorted(marked.groupBy("_fault").count().collect()):
        fault = faults[number]
        examples = marked.where(F.col("_fault") == number).select(fault.example, file)
        found = examples.head(SHOWN_EXAMPLES)
        name = unquote(found[0][1] or "").rpartition("/")[2]
        where = f" in {name}" if name and not source.endswith(name) else ""
        rows = "1 row has" if count == 1 else f"{count:,} rows have"
        problems.append(
            f"{rows} {fault.message}, such as {quoted([row[0] for row in found])}{where}"
        )
        remedies.append(fault.remedy)
    return InputError(f"in {source}, {'; '.join(problems)}. {' '.join(dict.fromkeys(remedies))}")


def refuse_rows(examples: DataFrame, problem: str, remedy: str) -> None:
    """Refuse the input if `examples`, which has one column of text, has any rows.

    `problem` completes the sentence "some ...".
    """
    if found := examples.orderBy(*examples.columns).head(SHOWN_EXAMPLES):
        shown = quoted([row[0] for row in found])
        raise InputError(f"some {problem} ({examples.count():,}), such as {shown}. {remedy}")
