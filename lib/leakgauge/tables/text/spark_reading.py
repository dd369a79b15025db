"""Spark's reading of text files whose layout is known."""

import codecs
import re
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.storage import Location
from leakgauge.tables import remarks
from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.folders.listing import partition_value
from leakgauge.tables.schema import WHITESPACE, ReadOptions, Schema, plain
from leakgauge.tables.text.head import BLANK, EDGE_DATA, WORD
from leakgauge.tables.text.layout import Layout

MAX_FIELD_CHARACTERS = 100_000
FIELDS = "_fields"
BESIDE_COLUMNS = ("_malformed", "_file", "_delimiter", "_remark", "_line")


def has_a_row_a_line(files: list[Location], layout: Layout, options: ReadOptions) -> bool:
    """Whether the files may be cut at any line's end. It takes all cores one pass to be sure.

    Every quote must open or close a field within its own line. A line that is too long also
    counts against it, as only a file that is read whole can give that line's number.
    """
    if not '\n",'.encode(layout.encoding).endswith(b'\n",'):  # such as UTF-16
        return False
    line, cut = F.col("value"), _literal(layout.delimiter)
    inner = r'[^"\\]++|\\.' if options.escape == "backslash" else r'[^"]++|""'
    field = rf'(?: *+"(?:{inner})*+" *+|{_up_to(layout.delimiter, _literal(chr(34)))})'
    is_open = line.contains('"') & ~line.rlike(rf"\A\ufeff?{field}(?:{cut}{field})*+\r?\z")
    if layout.delimiter == WHITESPACE:  # where quotes join no lines
        is_open = F.lit(False)
    lines = files[0].spark.read.text([file.pattern for file in files], lineSep=layout.line_end)
    return not lines.where((F.octet_length(line) > MAX_FIELD_CHARACTERS) | is_open).count()


def read_text(
    files: list[Location],
    layout: Layout,
    heights: Mapping[str, int],
    selection: Selection,
    options: ReadOptions,
    by_line: bool,
) -> DataFrame:
    """The wanted columns as _0, _1 and so on, with each row's `_file` and `_delimiter`.

    `_malformed` has the text of a row that does not fit, and `_remark` marks one to skip, whose
    text is `_line`. Files whose first rows are skipped must come one at a time. Unless they are
    read `by_line`, each file takes one task. `heights` places the folders that add a column.
    """
    rows = _split_rows(files, layout, options, by_line)
    if layout.skips_first_rows:
        rows = _after_skipped(rows, layout, files[0])
    malformed = F.col("_malformed")
    if not by_line:  # Spark lets a quote that is never closed take the rest of the file
        swallows = F.exists(FIELDS, lambda field: _holds_rows(field, layout))
        swallowed = F.when(F.col("_line").contains("\n"), F.when(swallows, F.col("_line")))
        malformed = F.coalesce(malformed, swallowed)
    added = {
        f"_{at}": partition_value(heights[name])
        for at, name in enumerate(layout.partitions, layout.width)
    }
    marks = {"_remark": _skipping(layout, selection.schema), "_malformed": malformed}
    rows = rows.withColumns({**added, **marks, "_delimiter": F.lit(layout.delimiter)})
    wanted = [f"{_field_sql(at, layout)} as _{at}" for at in selection.wanted if at < layout.width]
    return rows.where(F.col("_line").isNotNull()).selectExpr(*wanted, *added, *BESIDE_COLUMNS)


def _split_rows(
    files: list[Location], layout: Layout, options: ReadOptions, by_line: bool
) -> DataFrame:
    """`_line` is null for a line of nothing but space."""
    is_spaced = layout.delimiter == WHITESPACE
    width = 1 if is_spaced else layout.width
    escape = "\\" if options.escape == "backslash" else '"'
    rows = files[0].spark.read.csv(
        [file.pattern for file in files],
        schema=", ".join([*(f"_{at} string" for at in range(width)), "_malformed string"]),
        columnNameOfCorruptRecord="_malformed",
        header=layout.has_header and not layout.skips_first_rows,
        sep="\x01" if is_spaced else layout.delimiter.replace("\\", "\\\\"),
        quote="\x02" if is_spaced else '"',
        escape="\x02" if is_spaced else escape,
        encoding=_java_name(layout.encoding),
        multiLine=not by_line,
        lineSep=layout.line_end,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        maxCharsPerColumn=MAX_FIELD_CHARACTERS,
        unescapedQuoteHandling="RAISE_ERROR",
    )
    # From here on one array holds the fields, so that a wide table's query stays small.
    fields, line = F.expr(f"array({', '.join(f'_{at}' for at in range(width))})"), F.col("_line")
    file = F.input_file_name().alias("_file")
    if is_spaced:
        words = F.regexp_extract_all(F.regexp_replace("_0", EDGE_DATA, ""), F.lit(WORD), 0)
        rows = rows.select(words.alias(FIELDS), F.col("_0").alias("_line"), file)
        return rows.withColumn("_malformed", F.when(F.size(FIELDS) != layout.width, line))
    rows = rows.select(fields.alias(FIELDS), "_malformed", file)
    has_text = F.coalesce(F.col("_malformed").rlike(r"\S"), F.lit(width > 1))
    is_filled = _field(0, layout).isNotNull() | has_text
    return rows.withColumn("_line", F.when(is_filled, F.concat_ws(layout.delimiter, FIELDS)))


def _field_sql(at: int, layout: Layout) -> str:
    """As SQL, since each column that Python makes is a call to Java."""
    field = f"get({FIELDS}, {at})"
    return f"btrim({field}, '\"')" if layout.delimiter == WHITESPACE else field


def _field(at: int, layout: Layout) -> Column:
    return F.expr(_field_sql(at, layout))


def _skipping(layout: Layout, schema: Schema) -> Column:
    """The place among `remarks.OF_ROWS` of the reason why a row is skipped, or null."""
    first, malformed = _field(0, layout), F.coalesce("_malformed", F.lit(""))
    has_more = malformed.rlike(rf'[^\s"{_literal(layout.delimiter)}]')
    reasons = {remarks.EMPTY: (F.col("_line") == "") & ~has_more}
    if schema.edge_list:
        is_marked = first.startswith("#") | first.startswith("%")  # which is quick to tell
        is_note = is_marked & first.rlike(r"^[#%]+(\s|$)")
        if layout.has_header and layout.delimiter != WHITESPACE:  # where '#tag' is an id
            reasons[remarks.COMMENT] = is_note
        else:
            is_harmless = is_note | (malformed != "") | first.isin(*layout.harmless_comments)
            reasons[remarks.COMMENT] = is_marked & is_harmless
            reasons[remarks.EDGE_OR_COMMENT] = is_marked
    if schema.counts_repeats and layout.has_header and layout.width > 1:
        reasons[remarks.HEADER] = _is_header(layout)
    marks = [F.when(applies, remarks.OF_ROWS.index(own)) for own, applies in reasons.items()]
    return F.coalesce(*marks)


def _is_header(layout: Layout) -> Column:
    """Files that were joined end to end repeat it, and it would pass for a person and a secret."""
    line = F.replace(F.replace("_line", F.lit("\ufeff")), F.lit("\r"))
    last = F.coalesce(_field(layout.width - 1, layout), F.lit(""))
    is_last_alike = last.startswith(layout.headings[-1].partition("\n")[0])  # quick to tell
    return is_last_alike & (line == layout.delimiter.join(filter(None, layout.headings)))


def _holds_rows(field: Column, layout: Layout) -> Column:
    """Whether a field has further lines, all with as many delimiters as a row."""
    has_lines = field.contains("\n") & field.rlike(r"(?s)\n.*\S")
    if layout.width == 1:
        return has_lines
    cut, cell = _literal(layout.delimiter), _up_to(layout.delimiter, r"\n")
    short_line = rf"\n(?=[^\n]*\S){cell}(?:{cut}{cell}){{0,{layout.width - 2}}}+(?:\n|\z)"
    return has_lines & ~field.rlike(short_line)


def _literal(text: str) -> str:
    """A text in one of Java's patterns."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _up_to(delimiter: str, stop: str) -> str:
    """A pattern for all that comes before the next delimiter, or the character `stop`."""
    if len(delimiter) == 1:
        return f"[^{stop}{_literal(delimiter)}]*+"
    return f"(?:(?!{_literal(delimiter)})[^{stop}])*+"


def _java_name(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return re.sub(r"-sig$|(?<=\d)-(?=[bl]e$)", "", name).replace("mac-roman", "MacRoman")


def _after_skipped(rows: DataFrame, layout: Layout, file: Location) -> DataFrame:
    """The file's start is in the first task, so a running number finds where its rows begin."""
    numbered = rows.withColumn("_number", F.monotonically_increasing_id())
    lines = numbered.select("_number", F.coalesce("_malformed", "_line").alias("_line"))
    filled = lines.where(F.btrim("_line", F.lit(BLANK + "\ufeff")) != "")
    skipped = len(layout.titles) + layout.has_header + len(layout.skipped)
    first = filled.head(skipped)
    if len(first) < skipped or (
        layout.has_header
        and _words_of(first[len(layout.titles)]["_line"]) != _words_of(" ".join(layout.headings))
    ):
        raise InputError(f"the first lines of {file} hold an unclosed quote; remove them")
    return numbered.where(F.col("_number") > first[-1]["_number"]).drop("_number")


def _words_of(line: str) -> list[str]:
    return re.findall(r"\w+", plain(line))
