"""The files that a path stands for: their format, their folders, and signs of damage."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.caveats import Caveat, doubt
from leakgauge.errors import InputError
from leakgauge.runs.storage import PARQUET_MAGIC, Entry, Location
from leakgauge.sentences import quoted
from leakgauge.tables.schema import Reading, Schema

START_BYTES = 1024  # which tell a file's format
COMPARED_BYTES = 1 << 18  # of two files that may be copies
MAX_FIELD_CHARACTERS = 100_000
MAX_NAMED_FILES = 3
UNFINISHED = "_temporary"  # where Spark and Hadoop keep the parts that they are still writing
LOG_FOLDERS = {"Delta": "_delta_log", "Hudi": ".hoodie"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class FileFormat:
    name: str  # as a message calls a file of it
    module: str  # of this package, whose function `read(files, reading)` gives the `TablePart`s
    start: bytes  # a pattern for its first bytes
    ending: str = ""  # a pattern for the end of its name, where the bytes are not enough
    max_bytes: int | None = None  # if Spark cannot read it, so that the driver loads one file whole


PARQUET = FileFormat("a Parquet file", "parquet", PARQUET_MAGIC)
WORKBOOK = FileFormat(
    "a workbook", "workbooks", rb"PK\x03\x04|\xd0\xcf\x11\xe0", r"\.(xls[xmb]?|ods)", 50 << 20
)
STATA = FileFormat(
    "a Stata file", "statistical", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "", 500 << 20
)
SPSS = replace(STATA, name="an SPSS file", start=rb"\$FL[23]@")
SAS = replace(STATA, name="a SAS file", start=rb"\x00{12}\xc2\xea\x81\x60")
SAS_TRANSPORT = replace(STATA, name="a SAS transport file", start=rb"HEADER RECORD\*{7}LIB")
MATRIX_MARKET = FileFormat(
    "a Matrix Market file", "matrix_market", rb"%%?MatrixMarket", "", 250 << 20
)
TEXT = FileFormat("a text table", "text", b"")

FORMATS = (PARQUET, WORKBOOK, STATA, SPSS, SAS, SAS_TRANSPORT, MATRIX_MARKET, TEXT)


def format_of(head: bytes, name: str) -> FileFormat:
    """The format of a file that starts with the bytes `head`. An unknown one is tried as text."""
    start = head[:START_BYTES].removeprefix(b"\xef\xbb\xbf")
    return next(
        kind
        for kind in FORMATS
        if re.match(kind.start, start) and re.search(f"{kind.ending}$", name.lower())
    )


@dataclass(frozen=True)
class TableFiles:
    """The files of one table."""

    named: Location  # the file, folder or wildcard pattern that the user gave
    entries: Sequence[Entry]
    format: FileFormat

    @classmethod
    def at(cls, spark: SparkSession, path: str) -> TableFiles:
        entries = data_files(spark, path)
        first = next((entry.location for entry in entries if entry.size), None)
        kind = format_of(first.read_bytes(START_BYTES), first.name) if first else TEXT
        # A format that must come alone is refused among other files when it is tried as text.
        is_misplaced = kind.max_bytes and len(entries) > 1
        return cls(Location.of(spark, path), entries, TEXT if is_misplaced else kind)

    @property
    def spark(self) -> SparkSession:
        return self.named.spark

    @property
    def filled(self) -> list[Location]:
        """The files that are not empty."""
        return [entry.location for entry in self.entries if entry.size]

    def reading_of(self, file: Location, reading: Reading) -> Reading:
        """The table's `reading`, narrowed to one of its files."""
        return replace(reading, source=str(file), folder_columns=folder_columns(file, self.named))

    def content(self) -> bytes:
        """All of the one file, for a format that the driver loads."""
        remedy = f" for {self.format.name}. Export it as CSV or Parquet, which have no such limit."
        return read_within_limit(self.entries[0], self.format.max_bytes or 0, remedy)


def read_within_limit(entry: Entry, limit: int, remedy: str = "") -> bytes:
    content = entry.location.read_large(limit + 1) if entry.size <= limit else b""
    if max(entry.size, len(content)) > limit:
        raise InputError(f"{entry.location} is past the limit of {limit >> 20} MB{remedy}")
    return content


def data_files(spark: SparkSession, path: str) -> list[Entry]:
    """The files of a path or wildcard pattern, without the hidden ones that Spark skips too."""
    location = Location.of(spark, path)
    with explaining_read_failures(str(location)):
        found = _visible(location.entries() if location.exists() else location.matches(), location)
    if not found:
        state = "holds no data files" if location.exists() else "does not exist"
        raise InputError(f"{location} {state}")
    return found


def is_hidden(name: str, is_folder: bool) -> bool:
    return name.startswith(".") or (name.startswith("_") and not (is_folder and "=" in name))


def _visible(entries: list[Entry], named: Location) -> list[Entry]:
    files = []
    for entry in entries:
        if is_hidden(entry.location.name, entry.is_folder):
            if entry.location.uri == named.uri:
                raise InputError(f"Spark skips files whose names start with _ or .; rename {named}")
        else:
            files += _visible(entry.location.entries(), named) if entry.is_folder else [entry]
    return files


def folder_columns(file: Location, named: Location) -> dict[str, int]:
    """The columns that folders named column=value add to a file, each with its folder's level.

    Level 1 is the folder that holds the file, level 2 the one above, and so on. Only folders below
    the one that the user `named` count, or in a pattern those from the first wildcard on.
    """
    steps, given = file.uri.split("/"), named.uri.split("/")
    common_depth = next(
        (depth for depth, pair in enumerate(zip(steps, given, strict=False)) if pair[0] != pair[1]),
        len(given),
    )
    return {
        unquote(step.partition("=")[0]): len(steps) - 1 - depth
        for depth, step in enumerate(steps[:-1])
        if depth >= common_depth and re.match("[^=]+=", step)
    }


def folder_value(levels_up: int) -> Column:
    """Each row's value, from the name of the folder that is this many levels above its file."""

    def decoded(text: Column) -> Column:
        escaped = F.regexp_replace(text, "%(?![0-9A-Fa-f]{2})", "%25")
        return F.url_decode(F.replace(escaped, F.lit("+"), F.lit("%2B")))

    folder = F.element_at(F.split(F.input_file_name(), "/"), -1 - levels_up)
    # The writer escaped the value for a folder's name, and Spark escapes that for a URI.
    value = decoded(F.regexp_replace(decoded(folder), "^[^=]*=", ""))
    return F.when(value != _NO_VALUE, value)


# Signs that a table in several files is incomplete, or holds the same rows twice.


def folder_doubts(table: TableFiles, schema: Schema, headings: Sequence[str]) -> Iterator[Caveat]:
    """Reasons why an audit of these files cannot pass. `headings` are those that it reads."""
    location, files = table.named, table.entries

    def folder_values(file: Entry) -> tuple[str, ...]:
        steps, levels_up = file.location.uri.split("/"), folder_columns(file.location, location)
        return tuple(steps[-1 - levels_up[name]] for name in levels_up if name in headings)

    def named(entries: Sequence[Entry]) -> str:
        within = (file.location.uri.removeprefix(f"{location.uri}/") for file in entries)
        return quoted([name.removeprefix("file:") for name in within], most=MAX_NAMED_FILES)

    if empty := [file for file in files if not file.size]:
        yield doubt(
            f"Of the {len(files):,} files of --{schema.name}, {len(empty):,} "
            f"{'is' if len(empty) == 1 else 'are'} empty ({named(empty)}), so rows may have been "
            "lost. Restore them, or remove them if they never had rows."
        )
    if location.is_folder() and (location / UNFINISHED).exists():
        yield doubt(
            f"The folder of --{schema.name} holds a folder {UNFINISHED}, so the program that "
            "wrote it may not have finished, and rows may be missing. Write the table again, or "
            f"remove {UNFINISHED} if the table is complete."
        )
    if schema.counts_repeats and (copies := _find_copies(files, folder_values)):
        yield doubt(
            f"Some files of --{schema.name} look like copies of each other ({named(copies)}). A "
            "person who is read twice never looks unique, which hides risk. Keep one copy of each."
        )


def _find_copies(files: Sequence[Entry], folder_values: Callable[[Entry], object]) -> list[Entry]:
    """Two files that look like copies of each other, such as a.csv and a.csv.gz, or else none.

    Such files have rows, start with the same bytes, have the same size or base name, and get the
    same column values from their folders.
    """
    alike = defaultdict(list)
    for file in (file for file in files if file.size):
        folder, _, name = file.location.uri.rpartition("/")
        for likeness in (file.size, (folder, name.partition(".")[0])):
            alike[likeness, folder_values(file)].append(file)
    for group in (group for group in alike.values() if len(group) > 1):
        seen: dict[int, Entry] = {}
        for file in group:
            head = file.location.read_bytes(COMPARED_BYTES)
            first = seen.setdefault(hash(head), file)
            if first is not file and _has_rows(file.location, head):
                return [first, file]
    return []


def _has_rows(file: Location, head: bytes) -> bool:
    if head.startswith(PARQUET_MAGIC):
        return bool(file.parquet_rows())
    return len(head.strip().splitlines()) > 1


# Delta, Iceberg and Hudi tables. Their folders keep the files of rows that have been replaced or
# deleted, so only their own connectors can read them.


def log_files(location: Location) -> list[Entry]:
    """The hidden log files, through which such a table can change while its data files do not."""
    names = LOG_FOLDERS.values() if location.is_folder() else ()
    return [file for name in names for file in (location / name).files()]


def open_lake(location: Location, files: Sequence[Location]) -> DataFrame | None:
    """The table at a path, or None if its files belong to no Delta, Iceberg or Hudi table.

    A single file that the user names is always read as a plain file.
    """
    if [file.uri for file in files] == [location.uri]:
        return None
    one_per_folder = {file.uri.rpartition("/")[0]: file for file in files}.values()
    above = (folder for file in one_per_folder for folder in file.parents())
    for folder in {each.uri: each for each in [location, *above]}.values():
        if kind := _lake_format(folder):
            if folder.uri != location.uri:
                raise InputError(
                    f"{location} has files of the {kind} table {folder}, which cannot be read as "
                    "plain Parquet; give that table's own folder"
                )
            return _load_lake(folder, kind)
    return None


def _lake_format(folder: Location) -> str | None:
    try:
        if any(".metadata.json" in each.location.name for each in (folder / "metadata").entries()):
            return "Iceberg"
        return next((kind for kind, name in LOG_FOLDERS.items() if (folder / name).exists()), None)
    except Py4JJavaError:  # the user may not be allowed to read a folder above the input
        return None


def _load_lake(folder: Location, kind: str) -> DataFrame:
    try:
        return folder.spark.read.format(kind.lower()).load(folder.uri)
    except (Py4JJavaError, PySparkException) as error:
        cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
        fault = f"its connector says: {str(cause).strip().splitlines()[0][:300]}"
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            fault = f"this session has no {kind} connector (add it with --packages)"
        raise InputError(
            f"{folder} is a table in the {kind} format. Read as plain Parquet it would give old "
            f"rows too, and {fault}. Or export its rows to a new folder, and give that."
        ) from error


# The faults of a file that show only while Spark reads it.

# From a pattern in Java's error to what that error says about the file.
_MEANINGS = {
    "BrotliCodec|LzoCodec": "is Parquet that is compressed with Brotli or LZO, which this Spark "
    "lacks. Write it again with Snappy or Zstandard",
    "BYTE_STREAM_SPLIT": "is Parquet with the encoding BYTE_STREAM_SPLIT, which Spark cannot read. "
    "Write it again without that encoding",
    r"(?s)\A(?!.*OutOfMemory).*while reading file.*(ParquetDecodingException|PageHeader|"
    r"VectorizedColumnReader)": "is Parquet with a page that cannot be decoded, so it is probably "
    "damaged. Copy it or write it again",
    "TextParsingException": "has a stray or unclosed quote, or a field of over "
    f"{MAX_FIELD_CHARACTERS:,} characters. Quote such fields, and double the quotes in them. If "
    'the file writes a quote within quotes as \\", as Spark does, give --escape backslash',
    "Unexpected end of input stream": "is cut short: its compressed data ends early",
    "EOFException": "is cut short",
    "CANNOT_READ_FILE_FOOTER|is not a Parquet file": "holds a file that is not complete Parquet",
    "UnsupportedEncodingException": "needs an --encoding that Java knows by that name",
    "Permission denied|AccessDenied": "may not be read by this user",
    "not a gzip file|incorrect header check|ZipException|crc check": "is not complete gzip data",
    "Illegal file pattern": "is neither a file nor a valid wildcard pattern",
    "native zStandard library": "is compressed with Zstandard, which this Spark lacks; unpack it",
}


@contextmanager
def explaining_read_failures(source: str) -> Iterator[None]:
    """Turn the Java errors that a bad file causes into an `InputError` that names the file."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        for sign, meaning in _MEANINGS.items():
            if re.search(sign, str(error)):
                line = re.search(r"\bline=(\d+)", str(error))
                near = f" (near line {int(line[1]) + 1})" if line else ""
                raise InputError(f"{source}{near} {meaning}.") from error
        raise
