"""Tables in text files: CSV, TSV and edge lists.

Python works out each file's layout from its first bytes, and Spark then reads all of it.
"""

from __future__ import annotations

import codecs
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.storage import Location
from leakgauge.tables import odd_lines
from leakgauge.tables.checks import odd_kind
from leakgauge.tables.files import (
    MAX_FIELD_CHARACTERS,
    START_BYTES,
    TEXT,
    TableFiles,
    folder_value,
    format_of,
)
from leakgauge.tables.layout import (
    BLANK,
    DELIMITERS,
    MAX_START_ROWS,
    NETWORKX_ATTRIBUTES,
    SPACED_FIELD,
    Layout,
    find_layout,
    require_rows,
)
from leakgauge.tables.schema import WHITESPACE, Reading, ReadOptions, normalized_heading
from leakgauge.tables.table import TablePart

SAMPLE_BYTES = 1 << 18
WIDE_SAMPLE_BYTES = 1 << 23  # for lines so long that the smaller sample holds too few
MIN_SAMPLE_LINES = 8
MIN_SPLIT_BYTES = 32 << 20  # a smaller text file is not worth splitting among tasks
MAX_END_CHECK_BYTES = 16 << 20  # the driver reads a table of people up to this size for its end
END_BYTES, MAX_ENDS = 1 << 20, 10  # and of a larger one, so much of each of its last files
EDGE_DATA = "data"  # the further column that holds what NetworkX writes in braces
FIELDS = "_fields"

# Control characters that no text holds. Those that can separate fields or end a file are left out.
_CONTROL = r"[\x00\x02-\x08\x0e-\x19]"
# The starts of JSON, of markup such as XML, of the languages that describe graphs, of SPSS's
# portable files and of Git LFS's pointers. All are text, and could pass for a list of edges.
_NOT_ROWS = re.compile(
    r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*[\[{]'
    r"|(?i:<(\?xml|!doctype|html|graphml|gexf)|\*(network|vertices) )"
    r"|(Creator .*\n)?\s*graph\s*\[|(strict )?(di)?graph[^\n{]*\{\s*\n"
    r"|(?s:.{0,200})SPSS PORT FILE|version \S+git-lfs)"
)


def read(files: TableFiles, reading: Reading) -> list[TablePart]:
    """Files that are laid out alike are read together, as one part."""
    layouts = {
        file: detect_layout(file.read_bytes, files.reading_of(file, reading))
        for file in files.filled
    }
    require_rows(list(layouts.values()), reading)
    groups: dict[object, dict[Location, Layout]] = defaultdict(dict)
    is_small = sum(entry.size for entry in files.entries) <= MAX_END_CHECK_BYTES
    last_files = list(layouts)[-MAX_ENDS:]
    for file, layout in layouts.items():
        if layout:
            is_checked = is_small or file in last_files
            if (
                is_checked
                and layout.sample
                and reading.schema.of_people
                and not reading.schema.wide
            ):
                _check_end(file, layout, is_small)
            groups[file if layout.skips_first_rows else _likeness(layout)][file] = layout
    large = {
        entry.location
        for entry in files.entries
        if entry.size >= MIN_SPLIT_BYTES and not entry.location.is_compressed()
    }
    parts = []
    for group in groups.values():
        alike = list(group.values())
        rows = partial(_read_rows, list(group), alike[0], not large.isdisjoint(group))
        parts.append(TablePart(alike[0].selection, rows, layouts=alike))
    return parts


def _check_end(file: Location, layout: Layout, is_small: bool) -> None:
    """Refuse a legend or bare totals, which Spark cannot see since it judges each row alone."""
    options, first_row, source = layout.selection.reading.options, min(layout.sample), str(file)
    content = file.read_large(MAX_END_CHECK_BYTES + 1) if is_small else b""
    if not (is_whole := 0 < len(content) <= MAX_END_CHECK_BYTES):
        content = file.read_end(END_BYTES)
        is_whole = len(content) < END_BYTES
    if is_whole:
        text = content.decode(layout.encoding, errors="replace")
    else:  # The first bytes may give the byte order. They go with the line that was cut.
        text = (file.read_bytes(4) + content).decode(layout.encoding, errors="replace")
        text, first_row, source = text.partition(layout.line_end)[2], 0, f"the last MB of {file}"
    separator = r"\s+" if layout.delimiter == WHITESPACE else layout.delimiter
    if len(layout.delimiter.encode()) > 1:  # pandas takes one byte
        text, separator = text.replace(separator, "\x1f"), "\x1f"
    with suppress(pd.errors.ParserError):  # Spark reports the malformed rows
        rows = pd.read_csv(
            io.StringIO(text, newline=None),
            sep=separator,
            names=range(layout.width),
            usecols=range(layout.width),
            index_col=False,
            dtype=object,
            escapechar="\\" if options.escape == "backslash" else None,
            skipinitialspace=True,
            skiprows=first_row,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=["", *options.missing],
        )
        rows.index += first_row + 1
        odd_lines.refuse_legend_or_sums(rows, source, is_whole)


def _likeness(layout: Layout) -> object:
    """All that Spark must be told of a file's layout."""
    selection = layout.selection
    return (
        (layout.delimiter, layout.encoding, layout.line_end, layout.harmless_comments),
        (layout.has_header, selection.headings, *selection.positions.items()),
        tuple(selection.reading.folder_columns.items()),
    )


def detect_layout(first_bytes: Callable[[int], bytes], reading: Reading) -> Layout | None:
    """The layout of a file, or None if it holds nothing.

    `first_bytes` reads up to the given number of bytes from the start of the file.
    """
    size, content = SAMPLE_BYTES, first_bytes(SAMPLE_BYTES)
    if len(content) == size and max(map(content.count, b"\r\n")) < MIN_SAMPLE_LINES:
        size, content = WIDE_SAMPLE_BYTES, first_bytes(WIDE_SAMPLE_BYTES)
    text, encoding = decode(content, reading.options, reading.source)
    is_whole = len(content) < size
    rows = _first_rows(text, is_whole, reading)
    layout = find_layout(rows, is_whole and len(rows) < MAX_START_ROWS, reading)
    is_spaced = layout and layout.delimiter == WHITESPACE
    if layout and is_spaced and any(re.search(NETWORKX_ATTRIBUTES, row) for row in rows):
        headings = (*layout.selection.headings, EDGE_DATA)
        layout = replace(layout, selection=replace(layout.selection, headings=headings))
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"
    return layout and replace(layout, encoding=encoding, line_end=line_end)


def decode(content: bytes, options: ReadOptions, source: str) -> tuple[str, str]:
    """A file's first bytes as text, and its encoding. A file that is no plain text is refused."""
    if (kind := format_of(content, source)) is not TEXT:
        raise InputError(
            f"{source} is {kind.name}, where text is expected. A folder must hold only text or "
            "only Parquet, and a table in any other format must be given as one file."
        )
    start = content[:START_BYTES].decode("latin-1").removeprefix("\xef\xbb\xbf")
    if _NOT_ROWS.match(start):
        raise _unknown_format(source, "a structured document, such as JSON or XML,", start)
    encoding = options.encoding or json.detect_encoding(content)  # by byte-order mark, or UTF-8
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(content)
    except UnicodeError as error:
        if re.search(_CONTROL, start):
            raise _unknown_format(source, "binary data", start) from error
        raise InputError(
            f"{source} is not {encoding.removesuffix('-sig')} text. Name its encoding, such as "
            "--encoding windows-1252 for a file saved by Excel on Windows."
        ) from error
    if re.match(rf"[^\r\n]*{_CONTROL}", text):
        raise _unknown_format(source, "binary data", start)
    return text.removeprefix("\ufeff"), encoding


def _unknown_format(source: str, what: str, start: str) -> InputError:
    return InputError(
        f"{source} holds {what} and not a table that leakgauge can read: it starts with "
        f"{start[:50]!a}. Unpack an archive, and export a table or a graph's edges from any other "
        "format as CSV or Parquet. The name of a gzip file must end in .gz, and that of a workbook "
        "in .xlsx or the like. UTF-16 may need --encoding utf-16."
    )


def _first_rows(text: str, is_whole: bool, reading: Reading) -> list[str]:
    """A quoted field may span several lines, except in an edge list."""
    options = reading.options
    separator = "|".join(map(re.escape, [*filter(None, [options.delimiter]), *DELIMITERS]))
    field = rf"(?:{_quoted_field(options)}|(?:(?!{separator})[^\n])*+)"
    with_quotes = rf'(?=[^\n]*")(?>{field}(?:{separator}))*+{field}(?=\n|\Z)'
    row = r"[^\n]*" if reading.schema.edge_list else rf"{with_quotes}|[^\n]*"
    rows: list[str] = []
    for found in re.finditer(rf"({row})(\n|\Z)", re.sub(r"\r\n?", "\n", text)):
        is_cut_short = rows and not found[2] and not is_whole
        if len(rows) == MAX_START_ROWS or is_cut_short:
            break
        rows.append(found[1])
    return rows


def _quoted_field(options: ReadOptions) -> str:
    """A pattern for Python and Java alike."""
    inner = r'[^"\\]++|\\.' if options.escape == "backslash" else r'[^"]++|""'
    return rf' *+"(?:{inner})*+" *+'


def _read_rows(files: list[Location], layout: Layout, is_large: bool) -> DataFrame:
    """The wanted columns and the marks of odd lines, as `checks` describes them.

    Files whose first rows are skipped must come one at a time.
    """
    selection, folders = layout.selection, layout.selection.reading.folder_columns
    edge_data = F.regexp_extract("_line", NETWORKX_ATTRIBUTES, 1)
    by_line = is_large and _has_one_row_per_line(files, layout)  # or each file takes one task
    rows = _split_rows(files, layout, by_line)
    if layout.skips_first_rows:
        rows = _without_first_rows(rows, layout, files[0])
    rows = rows.where(F.col("_line").isNotNull()).withColumns(
        {
            "_odd_kind": odd_kind(_odd_line_signs(layout, by_line)),
            "_line": F.coalesce("_malformed", "_line"),
            "_delimiter": F.lit(layout.delimiter),
            **{
                f"_{position}": folder_value(folders[name]) if name in folders else edge_data
                for position, name in enumerate(selection.headings[layout.width :], layout.width)
            },
        }
    )
    wanted = [
        f"{_field_sql(at, layout)} as _{at}" if at < layout.width else f"_{at}"
        for at in selection.wanted
    ]
    return rows.selectExpr(*wanted, "_odd_kind", "_line", "_file", "_delimiter")


def _has_one_row_per_line(files: list[Location], layout: Layout) -> bool:
    """Whether the files may be split among tasks at any line's end. This takes a pass over them.

    Every quote must open or close a field within its own line. A line that is too long also forbids
    splitting, because the error about it can give its line number only if one task reads the file.
    """
    if not '\n",'.encode(layout.encoding).endswith(b'\n",'):  # such as UTF-16
        return False
    line, separator = F.col("value"), _java_literal(layout.delimiter)
    unquoted = _pattern_up_to(layout.delimiter, '"')
    field = f"(?:{_quoted_field(layout.selection.reading.options)}|{unquoted})"
    has_open_quote = line.contains('"') & ~line.rlike(
        rf"\A\ufeff?{field}(?:{separator}{field})*+\r?\z"
    )
    if layout.delimiter == WHITESPACE:  # such a file's fields never span lines
        has_open_quote = F.lit(False)
    lines = files[0].spark.read.text([file.pattern for file in files], lineSep=layout.line_end)
    return not lines.where((F.octet_length(line) > MAX_FIELD_CHARACTERS) | has_open_quote).count()


def _split_rows(files: list[Location], layout: Layout, by_line: bool) -> DataFrame:
    """Each row's fields as one array.

    `_line` joins the filled fields, and is null for a line of nothing but space. `_malformed` has
    the text of a row that does not fit the header.
    """
    is_spaced = layout.delimiter == WHITESPACE
    width = 1 if is_spaced else layout.width
    names = [f"_{position}" for position in range(width)]
    escape = "\\" if layout.selection.reading.options.escape == "backslash" else '"'
    rows = files[0].spark.read.csv(
        [file.pattern for file in files],
        schema=", ".join(f"{name} string" for name in [*names, "_malformed"]),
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
    fields = F.expr(f"array({', '.join(names)})")
    file = F.input_file_name().alias("_file")
    if is_spaced:
        has_data = EDGE_DATA in layout.selection.headings[layout.width :]
        line = F.regexp_replace("_0", NETWORKX_ATTRIBUTES, "") if has_data else F.col("_0")
        words = F.regexp_extract_all(line, F.lit(SPACED_FIELD), 0)
        rows = rows.select(words.alias(FIELDS), F.col("_0").alias("_line"), file)
        return rows.withColumn("_malformed", F.when(F.size(FIELDS) != layout.width, F.col("_line")))
    rows = rows.select(fields.alias(FIELDS), "_malformed", file)
    has_text = F.coalesce(F.col("_malformed").rlike(r"\S"), F.lit(width > 1))
    is_filled = _field(0, layout).isNotNull() | has_text
    return rows.withColumn("_line", F.when(is_filled, F.concat_ws(layout.delimiter, FIELDS)))


def _field_sql(position: int, layout: Layout) -> str:
    """As SQL, since building a `Column` for each of thousands would be a Java call each."""
    field = f"get({FIELDS}, {position})"
    return f"btrim({field}, '\"')" if layout.delimiter == WHITESPACE else field


def _field(position: int, layout: Layout) -> Column:
    return F.expr(_field_sql(position, layout))


def _without_first_rows(rows: DataFrame, layout: Layout, file: Location) -> DataFrame:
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


def _odd_line_signs(layout: Layout, by_line: bool) -> dict[odd_lines.OddLine, Column]:
    """For each kind of odd line, whether a row is one. The first kind that fits holds."""
    schema, line, first = layout.selection.schema, F.col("_line"), _field(0, layout)
    is_malformed = F.col("_malformed").isNotNull()
    has_more = is_malformed & F.col("_malformed").rlike(rf'[^\s"{_java_literal(layout.delimiter)}]')
    signs = {odd_lines.EMPTY: (line == "") & ~has_more}
    if schema.edge_list:
        is_marked = first.startswith("#") | first.startswith("%")  # cheap, so it comes first
        is_spaced_comment = is_marked & first.rlike(r"^[#%]+(\s|$)")
        if layout.has_header and layout.delimiter != WHITESPACE:  # where '#tag' is an id
            signs[odd_lines.COMMENT] = is_spaced_comment
        else:
            is_harmless = is_spaced_comment | is_malformed | first.isin(*layout.harmless_comments)
            signs[odd_lines.COMMENT] = is_marked & is_harmless
            signs[odd_lines.EDGE_OR_COMMENT] = is_marked
    if schema.counts_repeats and layout.has_header and layout.width > 1:
        signs[odd_lines.HEADER] = _is_header(layout)
    if not by_line:  # Spark lets a quote that is never closed take the rest of the file
        is_malformed |= line.contains("\n") & _has_swallowed_rows(layout)
    signs[odd_lines.MALFORMED] = is_malformed
    # Among the many ids of profiles, one may well be a word such as "total".
    if schema.of_people and not schema.wide and layout.width > 1:
        totals = partial(odd_lines.totals_pattern, _java_literal(layout.delimiter))
        is_note = (line == first) & line.rlike(odd_lines.NOTE)
        has_gaps = F.size(F.array_compact(FIELDS)) < layout.width
        signs[odd_lines.FOOTER] = is_note | (has_gaps & line.rlike(totals(has_gaps=True)))
        signs[odd_lines.WORDED_AS_TOTALS] = line.rlike(totals(has_gaps=False))
    return signs


def _is_header(layout: Layout) -> Column:
    """Whether a row repeats the header, as it does in files that were joined end to end.

    Such a row would pass for a person, and its heading for a value of the secret.
    """
    line = F.replace(F.replace("_line", F.lit("\ufeff")), F.lit("\r"))
    last = F.coalesce(_field(layout.width - 1, layout), F.lit(""))
    is_last_alike = last.startswith(layout.headings[-1].partition("\n")[0])  # cheap
    return is_last_alike & (line == layout.delimiter.join(filter(None, layout.headings)))


def _has_swallowed_rows(layout: Layout) -> Column:
    """Whether some field has further lines, all of which have a row's delimiters.

    The fields are joined by zero bytes, since a function of each would stop Spark's compiler.
    """
    pattern = r"(?:\A|\x00)(?=[^\n\x00]*+\n\s*+[^\x00])"
    if layout.width > 1:
        separator = _java_literal(layout.delimiter)
        cell = _pattern_up_to(layout.delimiter, r"\n\x00")
        few_cells = f"{cell}(?:{separator}{cell}){{0,{layout.width - 2}}}+"
        pattern += rf"(?![^\x00]*?\n(?=[^\n\x00]*[^\s\x00]){few_cells}(?:[\n\x00]|\z))"
    return F.array_join(FIELDS, "\x00").rlike(pattern)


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
