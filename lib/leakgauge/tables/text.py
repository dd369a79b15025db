"""Spark's reading of text files whose layout is known."""

import codecs
import re
from collections.abc import Sequence
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.storage import DATES_AS_ARROW, Location
from leakgauge.tables.layout import EDGE_DATA, WHITESPACE, Layout
from leakgauge.tables.schema import Schema

MAX_FIELD_CHARACTERS = 100_000
FIELDS = "_fields"  # of a wide table: all of a row's fields, as an array

# While these hold, Spark counts every field of a row and knows every encoding that Java does.
SQL_SETTINGS = {
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.csv.filterPushdown.enabled": "false",
    "spark.sql.legacy.javaCharsets": "true",
    **DATES_AS_ARROW,
}


def has_a_row_a_line(files: list[Location], layout: Layout) -> bool:
    """Whether the files may be cut at any line's end. It takes all cores one pass to be sure.

    Every quote must open or close a field within its own line. A line that is too long also
    counts against it, as only a file that is read whole can give that line's number.
    """
    if not '\n",'.encode(layout.encoding).endswith(b'\n",'):  # such as UTF-16
        return False
    line, cut = F.col("value"), rf"\x{{{ord(layout.delimiter):x}}}"
    field = rf'(?: *+"(?:[^"]++|"")*+" *+|[^"{cut}]*+)'
    is_open = line.contains('"') & ~line.rlike(rf"\A\ufeff?{field}(?:{cut}{field})*+\r?\z")
    if layout.delimiter == WHITESPACE:  # where quotes join nothing
        is_open = F.lit(False)
    lines = files[0].spark.read.text([file.pattern for file in files], lineSep=layout.line_end)
    return not lines.where((F.octet_length(line) > MAX_FIELD_CHARACTERS) | is_open).count()


def read_text(
    files: list[Location],
    layout: Layout,
    schema: Schema,
    by_line: bool,
    copies: Sequence[tuple[str, int]] = (),
) -> DataFrame:
    """The schema's columns as text, with each row's `_file` and any `_malformed` row's text.

    Files with lines above their header must come one at a time. Unless they are read `by_line`,
    each file takes one task. `copies` names further fields by their positions.
    """
    spaced = layout.delimiter == WHITESPACE
    names = [f"_{position}" for position in range(1 if spaced else layout.width)]
    rows = files[0].spark.read.csv(
        [file.pattern for file in files],
        schema=", ".join(f"{name} string" for name in [*names, "_unparsed"]),
        columnNameOfCorruptRecord="_unparsed",
        header=layout.header is not None and not layout.lines_above,
        sep="\x01" if spaced else layout.delimiter,
        quote="\x02" if spaced else '"',
        escape="\x02" if spaced else '"',
        encoding=_java_name(layout.encoding),
        multiLine=not by_line,
        lineSep=layout.line_end,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        maxCharsPerColumn=MAX_FIELD_CHARACTERS,
        unescapedQuoteHandling="RAISE_ERROR",
    )
    if spaced:
        words = F.split(
            F.regexp_replace("_0", rf'{EDGE_DATA}|(^|(?<=\s))"|"((?=\s)|$)', ""), r"\s+"
        )
        fields = [F.get(words, position) for position in range(layout.width)]
        malformed = F.when(F.size(words) != layout.width, F.col("_0"))
    else:
        fields, malformed = [F.col(name) for name in names], F.col("_unparsed")
    rows = rows.select(
        *(field.alias(f"_{position}") for position, field in enumerate(fields)),
        malformed.alias("_malformed"),
        F.input_file_name().alias("_file"),
    )
    if layout.lines_above:
        rows = _below_header(rows, layout, files[0])

    fields = [F.col(f"_{position}") for position in range(layout.width)]
    blank = F.concat_ws("", *fields) == ""
    blank &= ~F.coalesce("_malformed", F.lit("")).rlike(rf'[^\s"{re.escape(layout.delimiter)}]')
    kept = ~blank & ~_is_comment(fields[0], layout) if schema.edge_list else ~blank
    if schema.counts_repeats and layout.header and layout.width > 1:
        kept &= ~_is_header(fields, layout.header)
    # Spark lets a quote that is never closed take the rest of the file into one field.
    if schema.wide or schema.copies_others:  # one expression serves its many fields
        beside = [F.array(*fields).alias(FIELDS)] if schema.wide else []
        unclosed = F.exists(F.array(*fields), lambda field: _holds_rows(field, layout))
    else:
        beside, unclosed = [], reduce(or_, (_holds_rows(field, layout) for field in fields))
    swallowed = F.when(unclosed, F.concat_ws(layout.delimiter, *fields))
    return rows.where(kept).select(
        *(fields[position].alias(name) for name, position in [*layout.positions, *copies]),
        *beside,
        F.coalesce("_malformed", swallowed).alias("_malformed"),
        "_file",
        F.lit(layout.delimiter).alias("_delimiter"),
    )


def _is_header(fields: list[Column], header: Sequence[str]) -> Column:
    """Files that were joined end to end repeat it, and it would pass for a person and a secret."""
    line = F.replace(F.concat_ws("\n", *fields), F.lit("\ufeff"))
    is_last_alike = F.coalesce(fields[-1], F.lit("")) == header[-1]  # which is quick to tell
    return is_last_alike & (line == "\n".join(filter(None, header)))


def _holds_rows(field: Column, layout: Layout) -> Column:
    """Whether a field has further lines, all with as many delimiters as a row."""
    cut = rf"\x{{{ord(layout.delimiter):x}}}"
    has_lines = field.contains("\n") & field.rlike(r"(?s)\n.*\S")
    if layout.width == 1:
        return has_lines
    cell = rf"[^{cut}\n]*+"
    short_line = rf"\n(?=[^\n]*\S){cell}(?:{cut}{cell}){{0,{layout.width - 2}}}+(?:\n|\z)"
    return has_lines & ~field.rlike(short_line)


def _java_name(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return re.sub(r"-sig$|(?<=\d)-(?=[bl]e$)", "", name).replace("mac-roman", "MacRoman")


def _is_comment(first: Column, layout: Layout) -> Column:
    """Under a delimited header '#tag' is an id and '# note' a comment; elsewhere both comment."""
    bare = layout.header is None or layout.delimiter == WHITESPACE
    return F.coalesce(first.rlike("^[#%]" if bare else r"^[#%]+(\s|$)"), F.lit(False))


def _below_header(rows: DataFrame, layout: Layout, file: Location) -> DataFrame:
    """The file's start is in the first task, so a running number finds the header."""
    numbered = rows.withColumn("_number", F.monotonically_increasing_id())
    for row in numbered.head(layout.lines_above + 1):
        if tuple((field or "").strip() for field in row[: layout.width]) == layout.header:
            return numbered.where(F.col("_number") > row["_number"]).drop("_number")
    raise InputError(f"the lines above the header of {file} hold an unclosed quote; remove them")
