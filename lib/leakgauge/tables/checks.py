"""Turning any format's cells into ids, values and numbers, and refusing the rows where that fails.

A format gives a Spark frame whose columns are named by their positions: _0, _1 and so on. It may
add these columns, which are null otherwise:

- `_odd_kind`: the index in `odd_lines.FOUND_BY_SPARK` of what is odd about the row.
- `_line`: the row's text, to be shown as an example.
- `_file` and `_delimiter`: those of a text file.

Until they have been checked, profiles keep one row for each user, with an array `_cells` of
(attribute, value) pairs. That way a bad row counts once, and a heading is always data.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.sentences import quoted
from leakgauge.tables import numbers, odd_lines
from leakgauge.tables.columns import COPY_PREFIX, FURTHER_PREFIX, ColumnSelection
from leakgauge.tables.schema import BITS, Reading
from leakgauge.tables.schema import Column as SchemaColumn

LARGEST_NUMBER = 1e30  # numbers are kept as 32-bit floats
SHOWN_EXAMPLES = 3
ROW_COLUMNS = {"_odd_kind": "int", "_line": "string", "_file": "string", "_delimiter": "string"}

_ROUNDED_ID = r"^-?\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$"  # as a spreadsheet shows a long number
_NESTED_TYPES = (T.ArrayType, T.MapType, T.StructType)
_PLAIN_TYPES = (
    T.StringType,
    T.NumericType,
    T.BooleanType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)

Types = Mapping[int, T.DataType]  # by position; a column that is not listed holds text


def check_types(selection: ColumnSelection, types: Types) -> None:
    """Refuse a wanted column whose cells are not plain values."""

    def refuse(position: int, remedy: str) -> InputError:
        return InputError(
            f"column {quoted([selection.headings[position]])} of {selection.reading.source} holds "
            f"{types[position].simpleString()}{remedy}"
        )

    for position in selection.copied:  # copies keep their types
        if not isinstance(types.get(position, T.StringType()), _PLAIN_TYPES):
            raise refuse(
                position, ", which a CSV file cannot. Turn it into text, or name it in --drop."
            )
    for position in selection.parsed:
        kind, is_attribute = types.get(position), position in selection.attributes
        if is_attribute and isinstance(kind, T.ArrayType):
            kind = kind.elementType
        if isinstance(kind, _NESTED_TYPES):
            or_array = ", or an array of such values" if is_attribute else ""
            raise refuse(position, f". Give one plain value in each cell{or_array}.")


def text_sql(cell: str, kind: T.DataType | None) -> str:
    """SQL for a cell as text, such that one id gives the same text whatever type it was stored in.

    It is SQL because building a `Column` for each of thousands would take many Java calls each.
    """
    text = f"string({cell})"
    if isinstance(kind, T.DecimalType):  # Oracle exports the id 1 as 1.0000000000
        return rf"if({cell} = 0, '0', regexp_replace({text}, r'\.0+$', ''))"
    if isinstance(kind, T.BinaryType):  # older writers store text as bytes, and others a digest
        return rf"if({text} rlike r'[\x00-\x08\x0e-\x1f\x{{fffd}}]', lower(hex({cell})), {text})"
    if isinstance(kind, T.FloatType | T.DoubleType):
        # pandas stores integers as floats if any is missing: 7.0 is user 7, and NaN is missing.
        is_whole = f"{_is_exact_sql(cell, kind)} and {cell} = floor({cell})"
        return f"if({is_whole}, string(bigint({cell})), if(isnan({cell}), null, {text}))"
    return text


def _is_exact_sql(cell: str, kind: T.DataType) -> str:
    return f"abs({cell}) < {2**24 if isinstance(kind, T.FloatType) else 2**53}"


def with_schema_names(
    frame: DataFrame,
    selection: ColumnSelection,
    types: Types,
    missing_codes: Mapping[str, Sequence[str]],
    further: Mapping[int, int],
) -> DataFrame:
    """A format's rows under the schema's names, with text in every cell but stored numbers.

    `further` gives the number of the further column at each position.
    """
    present = set(frame.columns)
    cells = {
        name: F.lit(None).cast(kind) for name, kind in ROW_COLUMNS.items() if name not in present
    }
    inexact_ids = []
    for column in selection.schema.columns:
        position = selection.positions.get(column.name)
        if position is None or column.kind == "unread":
            continue
        name, kind = f"_{position}", types.get(position, T.StringType())
        is_number = column.kind == "number" and isinstance(kind, T.NumericType | T.BooleanType)
        cell = F.expr(f"double({name})" if is_number else text_sql(name, kind))
        if codes := missing_codes.get(column.name):
            cell = F.when(~F.col(name).isin([F.lit(code).cast(kind) for code in codes]), cell)
        if column.is_id and isinstance(kind, T.FloatType | T.DoubleType):
            inexact_ids.append(F.when(~F.expr(_is_exact_sql(name, kind)), cell))
        cells[column.name] = cell
    if inexact_ids:
        cells["_line"] = F.coalesce(*inexact_ids)
        cells["_odd_kind"] = odd_kind({odd_lines.INEXACT_ID: cells["_line"].isNotNull()})
    if selection.attributes:
        cells["_cells"] = _profile_cells(selection.attributes, types)
        cells["_first_attribute"] = F.lit(next(filter(None, selection.attributes.values())))
    named = [f"`{name}`" for name in dict.fromkeys([*cells, *ROW_COLUMNS])]
    copies = [f"_{position} as {name}" for position, name in selection.copied.items()]
    for position, number in further.items():
        text = text_sql(f"_{position}", types.get(position))
        copies.append(f"nullif({text}, '') as {FURTHER_PREFIX}{number}")
    return frame.withColumns(cells).selectExpr(*named, *copies)


def _profile_cells(attributes: Mapping[int, str], types: Types) -> Column:
    """A row's (attribute, value) pairs. An array gives a value for each of its elements."""

    def of_array(position: int, kind: T.DataType) -> Column:
        values = F.expr(f"transform(_{position}, item -> {text_sql('item', kind)})")
        pairs = F.transform(values, lambda value: _pair(F.lit(attributes[position]), value))
        return F.coalesce(pairs, F.array())

    names, values, parts = [], [], []
    for position, name in attributes.items():
        if isinstance(kind := types.get(position), T.ArrayType):
            parts.append(of_array(position, kind.elementType))
        else:
            names.append(name)
            values.append(text_sql(f"_{position}", kind))
    if names:
        parts.append(F.zip_with(F.lit(names), F.expr(f"array({', '.join(values)})"), _pair))
    return F.concat(*parts) if len(parts) > 1 else parts[0]


def _pair(attribute: Column, value: Column) -> Column:
    return F.struct(attribute.alias("attribute"), value.alias("value"))


def odd_kind(conditions: Mapping[odd_lines.OddLine, Column]) -> Column:
    """The value of `_odd_kind`: that of the first kind whose condition holds, or null."""
    index = odd_lines.FOUND_BY_SPARK.index
    return F.coalesce(*(F.when(holds, index(kind)) for kind, holds in conditions.items()))


def is_kept() -> Column:
    """Whether a row stays in the table, by its `_odd_kind`."""
    kept = [index for index, kind in enumerate(odd_lines.FOUND_BY_SPARK) if kind.effect != "skip"]
    return F.col("_odd_kind").isNull() | F.col("_odd_kind").isin(kept)


@dataclass(frozen=True)
class RowFault:
    """One way in which a row can be bad. A table with any such row is refused."""

    applies: Column  # true in the rows that have this fault
    example: Column  # the text to show of such a row
    message: str  # completes the sentence "3 rows have ..."
    remedy: str = "Correct or remove such rows."


class ParsedRows:
    """A table's rows with their cells trimmed and converted, and the faults to look for in them.

    Each intermediate value is stored as a column of `rows`, because Spark would otherwise compute
    it again wherever it is used.
    """

    def __init__(self, named: DataFrame, reading: Reading) -> None:
        """`named` comes from `with_schema_names`."""
        self.reading, stored_as = reading, dict(named.dtypes)
        self._empty = ["", *reading.options.missing]
        wanted = [column for column in reading.schema.columns if column.kind != "unread"]
        texts = [column.name for column in wanted if stored_as.get(column.name) != "double"]
        absent = F.lit(None).cast("string")
        as_read = {f"_read_{name}": F.col(name) for name in texts if name in stored_as}
        self.rows = named.withColumns(
            as_read
            | {name: _trimmed(F.col(name)) if name in stored_as else absent for name in texts}
        ).withColumns({name: F.when(~F.col(name).isin(self._empty), F.col(name)) for name in texts})
        self._is_tidied = [~cell.eqNullSafe(F.col(name)) for name, cell in as_read.items()]

        cells = [F.col(column.name).cast("string") for column in wanted if column.name in stored_as]
        self._whole_row = F.concat_ws(",", *(F.coalesce(cell, F.lit("")) for cell in cells))
        self._faults = [
            RowFault(F.col("_odd_kind") == index, F.trim("_line"), kind.text, kind.remedy)
            for index, kind in enumerate(odd_lines.FOUND_BY_SPARK)
            if kind.effect == "refuse"
        ]
        self._typed = [self._convert(column, column.name in texts) for column in wanted]
        self._copies = [name for name in stored_as if name.startswith(COPY_PREFIX)]
        self._further = [name for name in stored_as if name.startswith(FURTHER_PREFIX)]
        if copied_texts := [name for name in self._copies if stored_as[name] == "string"]:
            self._check_characters(F.expr(f"array({', '.join(copied_texts)})"))
        if reading.schema.wide:
            self._tidy_profiles()
        self._mark_odd_ids(
            [column for column in wanted if column.is_id and not column.may_be_empty]
        )

    def marked(self) -> DataFrame:
        """The rows in their final form, with their `_fault` and `_odd_kind`.

        Profiles become rows of `user`, `attribute` and `value`. A user who discloses nothing keeps
        one row, with the first attribute and no value. A line's first row `starts_row`, and has
        the line's further cells.
        """
        marks = self._first_fault().alias("_fault"), "_odd_kind"
        if not self.reading.schema.wide:
            return self.rows.select(*self._typed, *self._copies, *self._further, *marks)
        users = self.rows.select("user", "_first_attribute", "_cells", *self._further, *marks)
        cells = users.select("*", F.posexplode_outer("_cells"))
        attribute = F.coalesce("col.attribute", "_first_attribute").alias("attribute")
        is_first = (F.coalesce("pos", F.lit(0)) == 0).alias("starts_row")
        once = [F.when(is_first, F.col(name)).alias(name) for name in (*self._further, "_odd_kind")]
        return cells.select("user", attribute, "col.value", is_first, "_fault", *once)

    def count_if_clean(self) -> int | None:
        """The number of rows, or None if any is bad or odd, or has a cell that had to be tidied."""
        faults = (fault.applies for fault in self._faults)
        is_unclean = reduce(or_, [F.col("_odd_kind").isNotNull(), *faults, *self._is_tidied])
        ((rows, unclean),) = self.rows.agg(F.count("*"), F.count_if(is_unclean)).collect()
        return None if unclean else int(rows)

    def refusal(self) -> InputError:
        """The error for a table with bad rows: how many of each kind, and the first examples."""
        source = self.reading.source
        # Spark would copy a plain column's formula into each filter, until Java cannot compile it.
        marked = self.rows.withColumn("_fault", F.explode(F.array(self._first_fault())))
        bad = marked.where("_fault is not null")
        problems, remedies = [], []
        for number, count in sorted(bad.groupBy("_fault").count().collect()):
            fault = self._faults[number]
            examples = bad.where(F.col("_fault") == number).select(fault.example, "_file")
            found = examples.head(SHOWN_EXAMPLES)
            name = unquote(found[0][1] or "").rpartition("/")[2]
            where = f" in {name}" if name and not source.endswith(name) else ""
            rows = "1 row has" if count == 1 else f"{count:,} rows have"
            problems.append(
                f"{rows} {fault.message}, such as {quoted([row[0] for row in found])}{where}"
            )
            remedies.append(fault.remedy)
        return InputError(
            f"in {source}, {'; '.join(problems)}. {' '.join(dict.fromkeys(remedies))}"
        )

    def _first_fault(self) -> Column:
        """The index of a row's first fault, or null for a row that is good or skipped."""
        indexes = [F.when(fault.applies, index) for index, fault in enumerate(self._faults)]
        return F.when(is_kept(), F.coalesce(*indexes))

    def _refuse(
        self, applies: Column, example: Column, message: str, remedy: str = RowFault.remedy
    ) -> None:
        self._faults.append(RowFault(applies, example, message, remedy))

    def _convert(self, column: SchemaColumn, is_text: bool) -> Column:
        """One of the schema's columns in its final type."""
        cell, label = F.col(column.name), column.label
        if not column.may_be_empty:
            marks = " or one that --missing names" if self.reading.options.missing else ""
            self._refuse(cell.isNull(), self._whole_row, f"an empty '{label}'{marks}")
        if not is_text:
            self._check_number(column, cell, cell.cast("string"), RowFault.remedy)
            return cell
        if column.is_id:
            message = f"a '{label}' that a spreadsheet has rounded, so that ids would merge"
            is_rounded = cell.contains("+") & cell.rlike(_ROUNDED_ID)
            self._refuse(is_rounded, cell, message, odd_lines.KEEP_DIGITS)
        self._refuse_unreadable(cell.contains("\ufffd"), cell, f" in '{label}'")
        if column.kind == "number":
            cell = self._number(column, cell)
        elif column.kind == "bit":
            cell = self._bit(column, cell)
        return cell.alias(column.name)

    def _number(self, column: SchemaColumn, text: Column) -> Column:
        decimal, label = self.reading.options.decimal, column.label
        if decimal:
            has_other_mark = text.contains(numbers.GROUP_MARKS[decimal])
            message = f"a '{label}' that is not a number with a decimal {decimal}"
            self._refuse(has_other_mark & ~numbers.has_groups(text, decimal), text, message)
        else:
            # 1,234 is always ambiguous. So is 1.234 in a file with semicolons, since those come
            # from the countries in which a point groups thousands.
            is_ambiguous = numbers.could_be_thousands(text, ",") | (
                (F.col("_delimiter") == ";") & numbers.could_be_thousands(text, ".")
            )
            remedy = "Name the decimal mark with --decimal point or --decimal comma."
            message = f"a '{label}' that could hold thousands or decimals"
            self._refuse(is_ambiguous, text, message, remedy)
        stored = f"_{column.name}"
        self.rows = self.rows.withColumn(stored, numbers.number_column(text, decimal))
        self._check_number(column, F.col(stored), text, " ".join(self._number_remedies(column)))
        return F.col(stored)

    def _number_remedies(self, column: SchemaColumn) -> Iterator[str]:
        yield RowFault.remedy
        if column.may_be_empty:
            yield "If a text means no value, name it with --missing."
        if not self.reading.options.decimal:
            yield "For grouped thousands, give --decimal point or --decimal comma."
        if column.optional:
            yield f"To ignore the column, give --columns {self.reading.schema.name}.{column.label}="

    def _check_number(
        self, column: SchemaColumn, number: Column, text: Column, remedy: str
    ) -> None:
        is_usable = F.coalesce(F.abs(number) <= LARGEST_NUMBER, F.lit(False))
        message = f"a '{column.label}' that is not a finite number within ±{LARGEST_NUMBER:g}"
        self._refuse(~is_usable & text.isNotNull(), text, message, remedy)
        if not column.may_be_negative:
            self._refuse(number < 0, text, f"a negative '{column.label}'")

    def _bit(self, column: SchemaColumn, text: Column) -> Column:
        word, number = F.lower(text), numbers.number_column(text, self.reading.options.decimal)
        is_one = word.isin([name for name in BITS if BITS[name]])
        bit = F.when(word.isin(list(BITS)), is_one).when(number.isin(0, 1), number == 1).cast("int")
        message = f"a '{column.label}' that is neither 0 nor 1"
        self._refuse(text.isNotNull() & bit.isNull(), text, message)
        return bit

    def _tidy_profiles(self) -> None:
        """Trim the values of `_cells`, and drop the empty ones."""
        filled = F.filter("_cells", lambda cell: cell["value"].isNotNull())
        trimmed = F.transform(
            filled, lambda cell: _pair(cell["attribute"], _trimmed(cell["value"]))
        )
        disclosed = F.filter(trimmed, lambda cell: ~cell["value"].isin(self._empty))
        self.rows = self.rows.withColumn("_cells", disclosed)
        unnamed = F.filter("_cells", lambda cell: cell["attribute"] == "")
        message, remedy = "a value in a column without a heading", "Give that column a heading."
        self._refuse(F.size(unnamed) > 0, F.get(unnamed, 0)["value"], message, remedy)
        self._check_characters(F.col("_cells.value"))

    def _check_characters(self, cells: Column) -> None:
        found = F.filter(cells, lambda cell: cell.contains("\ufffd"))
        self._refuse_unreadable(F.size(found) > 0, F.get(found, 0))

    def _refuse_unreadable(self, applies: Column, example: Column, where: str = "") -> None:
        """Refuse the bytes of a text file that do not fit its encoding."""
        remedy = "Name the file's encoding, such as --encoding windows-1252."
        applies = F.col("_delimiter").isNotNull() & applies
        self._refuse(applies, example, f"unreadable characters{where}", remedy)

    def _mark_odd_ids(self, ids: Sequence[SchemaColumn]) -> None:
        """Mark the rows in which an id is a text like NA, unless they have a mark already."""
        tests = [f"`{column.name}` in {odd_lines.ID_MARKS!r}" for column in ids]
        mark = odd_kind({odd_lines.MARK_AS_ID: F.expr(" or ".join(tests) or "false")})
        self.rows = self.rows.withColumns(
            {
                "_odd_kind": F.coalesce("_odd_kind", mark),
                "_line": F.coalesce("_line", self._whole_row),
            }
        )


def _trimmed(cell: Column) -> Column:
    # Spark trims slowly, and few cells need it.
    may_be_padded = (cell < "!") | (F.substring(cell, -1, 1) < "!") | cell.contains("\u00a0")
    return F.when(may_be_padded, F.btrim(cell, F.lit(" \t\r\n\u00a0"))).otherwise(cell)


def refuse_rows(examples: DataFrame, problem: str, remedy: str) -> None:
    """Refuse the input if `examples`, which has one column of text, has any rows.

    `problem` completes the sentence "some ...".
    """
    if found := examples.orderBy(*examples.columns).head(SHOWN_EXAMPLES):
        shown = quoted([row[0] for row in found])
        raise InputError(f"some {problem} ({examples.count():,}), such as {shown}. {remedy}")
