"""Spark's reading of text files whose layout is known."""

import codecs
import re
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.storage import Location
from leakgauge.tables import footers, odd_lines
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.folders.listing import partition_value
from leakgauge.tables.schema import WHITESPACE, ReadOptions, Schema, normalized_heading
from leakgauge.tables.text.file_start import BLANK, NETWORKX_ATTRIBUTES, SPACED_FIELD
from leakgauge.tables.text.layout import TextLayout

MAX_FIELD_CHARACTERS = 100_000
FIELDS = "_fields"
BOOKKEEPING_COLUMNS = ("_malformed", "_file", "_delimiter", "_odd_kind", "_line", "_is_footer")


def has_one_row_per_line(files: list[Location], layout: TextLayout, options: ReadOptions) -> bool:
    """Whether the files may be split among tasks at any line's end. This takes a pass over them.

    Every quote must open or close a field within its own line. A line that is too long also forbids
    splitting, because the error about it can give its line number only if one task reads the file.
    """
    if not '\n",'.encode(layout.encoding).endswith(b'\n",'):  # such as UTF-16
        return False
    line, separator = F.col("value"), _java_literal(layout.delimiter)
    inner = r'[^"\\]++|\\.' if options.escape == "backslash" else r'[^"]++|""'
    field = rf'(?: *+"(?:{inner})*+" *+|{_pattern_up_to(layout.delimiter, _java_literal(chr(34)))})'
    has_open_quote = line.contains('"') & ~line.rlike(
        rf"\A\ufeff?{field}(?:{separator}{field})*+\r?\z"
    )
    if layout.delimiter == WHITESPACE:  # such a file's fields never span lines
        has_open_quote = F.lit(False)
    lines = files[0].spark.read.text([file.pattern for file in files], lineSep=layout.line_end)
    return not lines.where((F.octet_length(line) > MAX_FIELD_CHARACTERS) | has_open_quote).count()


def read_text(
    files: list[Location],
    layout: TextLayout,
    levels_up: Mapping[str, int],
    selection: ColumnSelection,
    options: ReadOptions,
    by_line: bool,
) -> DataFrame:
    """The wanted columns as _0, _1 and so on, and these columns for the checks:

    - `_file` and `_delimiter`: those of the row's file.
    - `_malformed`: the text of a row that does not fit the header, or else null.
    - `_odd_kind`: the reason to skip the row (see `odd_lines.FOUND_BY_SPARK`), or else null.
    - `_line`: the row's text.
    - `_is_footer`: whether it is a footnote or a row of totals in a table of people.

    Files whose first rows are skipped must come one at a time. Unless the files are read `by_line`,
    each takes one task. `levels_up` comes from `partition_columns`.
    """
    rows = _split_rows(files, layout, options, by_line)
    if layout.skips_first_rows:
        rows = _without_first_rows(rows, layout, files[0])
    malformed = F.col("_malformed")
    if not by_line:  # Spark lets a quote that is never closed take the rest of the file
        has_swallowed_rows = F.exists(FIELDS, lambda field: _holds_rows(field, layout))
        swallowed = F.when(
            F.col("_line").contains("\n"), F.when(has_swallowed_rows, F.col("_line"))
        )
        malformed = F.coalesce(malformed, swallowed)
    added = {
        f"_{position}": partition_value(levels_up[name])
        for position, name in enumerate(layout.partitions, layout.width)
    }
    marks = {"_odd_kind": _odd_kind_of_row(layout, selection.schema), "_malformed": malformed}
    marks["_is_footer"] = _is_footer(layout, selection.schema)
    rows = rows.withColumns({**added, **marks, "_delimiter": F.lit(layout.delimiter)})
    wanted = [
        f"{_field_sql(position, layout)} as _{position}"
        for position in selection.wanted
        if position < layout.width
    ]
    return rows.where(F.col("_line").isNotNull()).selectExpr(*wanted, *added, *BOOKKEEPING_COLUMNS)


def _split_rows(
    files: list[Location], layout: TextLayout, options: ReadOptions, by_line: bool
) -> DataFrame:
    """Each row's fields as one array. `_line` is null for a line of nothing but space."""
    is_spaced = layout.delimiter == WHITESPACE
    width = 1 if is_spaced else layout.width
    escape = "\\" if options.escape == "backslash" else '"'
    rows = files[0].spark.read.csv(
        [file.pattern for file in files],
        schema=", ".join(
            [*(f"_{position} string" for position in range(width)), "_malformed string"]
        ),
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
    fields, line = (
        F.expr(f"array({', '.join(f'_{position}' for position in range(width))})"),
        F.col("_line"),
    )
    file = F.input_file_name().alias("_file")
    if is_spaced:
        words = F.regexp_extract_all(
            F.regexp_replace("_0", NETWORKX_ATTRIBUTES, ""), F.lit(SPACED_FIELD), 0
        )
        rows = rows.select(words.alias(FIELDS), F.col("_0").alias("_line"), file)
        return rows.withColumn("_malformed", F.when(F.size(FIELDS) != layout.width, line))
    rows = rows.select(fields.alias(FIELDS), "_malformed", file)
    has_text = F.coalesce(F.col("_malformed").rlike(r"\S"), F.lit(width > 1))
    is_filled = _field(0, layout).isNotNull() | has_text
    return rows.withColumn("_line", F.when(is_filled, F.concat_ws(layout.delimiter, FIELDS)))


def _field_sql(position: int, layout: TextLayout) -> str:
    """The SQL for one field.

    Building a `Column` for each of thousands would be a Java call each.
    """
    field = f"get({FIELDS}, {position})"
    return f"btrim({field}, '\"')" if layout.delimiter == WHITESPACE else field


def _field(position: int, layout: TextLayout) -> Column:
    return F.expr(_field_sql(position, layout))


def _odd_kind_of_row(layout: TextLayout, schema: Schema) -> Column:
    """The index in `odd_lines.FOUND_BY_SPARK` of the reason why a row is skipped, or null."""
    first, malformed = _field(0, layout), F.coalesce("_malformed", F.lit(""))
    has_more = malformed.rlike(rf'[^\s"{_java_literal(layout.delimiter)}]')
    reasons = {odd_lines.EMPTY: (F.col("_line") == "") & ~has_more}
    if schema.edge_list:
        is_marked = first.startswith("#") | first.startswith("%")  # cheap, so it comes first
        is_spaced_comment = is_marked & first.rlike(r"^[#%]+(\s|$)")
        if layout.has_header and layout.delimiter != WHITESPACE:  # where '#tag' is an id
            reasons[odd_lines.COMMENT] = is_spaced_comment
        else:
            is_harmless = (
                is_spaced_comment | (malformed != "") | first.isin(*layout.harmless_comments)
            )
            reasons[odd_lines.COMMENT] = is_marked & is_harmless
            reasons[odd_lines.EDGE_OR_COMMENT] = is_marked
    if schema.counts_repeats and layout.has_header and layout.width > 1:
        reasons[odd_lines.HEADER] = _is_header(layout)
    if _may_have_footers(layout, schema):
        reasons[odd_lines.WORDED_AS_TOTALS] = _is_worded_as_totals(layout, has_gaps=False)
    marks = [
        F.when(applies, odd_lines.FOUND_BY_SPARK.index(kind)) for kind, applies in reasons.items()
    ]
    return F.coalesce(*marks)


def _may_have_footers(layout: TextLayout, schema: Schema) -> bool:
    # Among the many ids of profiles, one may well be a word such as "total".
    return schema.of_people and not schema.wide and layout.width > 1


def _is_worded_as_totals(layout: TextLayout, has_gaps: bool) -> Column:
    pattern = footers.totals_pattern(_java_literal(layout.delimiter), has_gaps)
    return F.col("_line").rlike(pattern)  # that has only the filled fields


def _is_footer(layout: TextLayout, schema: Schema) -> Column:
    if not _may_have_footers(layout, schema):
        return F.lit(False)
    is_note = (F.col("_line") == _field(0, layout)) & F.col("_line").rlike(footers.NOTE)
    has_gaps = F.size(F.array_compact(FIELDS)) < layout.width
    return is_note | (has_gaps & _is_worded_as_totals(layout, has_gaps=True))


def _is_header(layout: TextLayout) -> Column:
    """Whether a row repeats the header, as it does in files that were joined end to end.

    Such a row would pass for a person, and its heading for a value of the secret.
    """
    line = F.replace(F.replace("_line", F.lit("\ufeff")), F.lit("\r"))
    last = F.coalesce(_field(layout.width - 1, layout), F.lit(""))
    is_last_alike = last.startswith(layout.headings[-1].partition("\n")[0])  # cheap
    return is_last_alike & (line == layout.delimiter.join(filter(None, layout.headings)))


def _holds_rows(field: Column, layout: TextLayout) -> Column:
    """Whether a field has swallowed rows: its further lines all have a row's delimiters."""
    has_lines = field.contains("\n") & field.rlike(r"(?s)\n.*\S")
    if layout.width == 1:
        return has_lines
    separator, cell = _java_literal(layout.delimiter), _pattern_up_to(layout.delimiter, r"\n")
    short_line = rf"\n(?=[^\n]*\S){cell}(?:{separator}{cell}){{0,{layout.width - 2}}}+(?:\n|\z)"
    return has_lines & ~field.rlike(short_line)


def _java_literal(text: str) -> str:
    """A Java regular expression that matches exactly this text."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _pattern_up_to(delimiter: str, stop: str) -> str:
    """A pattern for all that comes before the next delimiter, or the character `stop`."""
    if len(delimiter) == 1:
        return f"[^{stop}{_java_literal(delimiter)}]*+"
    return f"(?:(?!{_java_literal(delimiter)})[^{stop}])*+"


def _java_name(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return re.sub(r"-sig$|(?<=\d)-(?=[bl]e$)", "", name).replace("mac-roman", "MacRoman")


def _without_first_rows(rows: DataFrame, layout: TextLayout, file: Location) -> DataFrame:
    """Drop the titles, the header, and the rows that --skip-rows names.

    The first task holds the file's start, so Spark's running number finds where the data begins.
    """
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
    return re.findall(r"\w+", normalized_heading(line))
