"""The reader's first checks on files of a local disk. They need no Java, and so answer at once.

Whatever cannot be decided here is left to the job, which checks everything again.
"""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from leakgauge.errors import InputError
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.folders.listing import is_hidden
from leakgauge.tables.formats import detection
from leakgauge.tables.schema import ReadOptions, Schema
from leakgauge.tables.text import text_tables
from leakgauge.tables.text.file_start import FileStart
from leakgauge.tables.text.layout_detection import detect_layout

MAX_CHECKED_FILES = 200  # a larger folder is left to the job
SMALL_BYTES = 16 << 20
COMPRESSION_RATIO = 4  # assumed of any file that is not plain text
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_OTHER_CODECS = (".bz2", ".deflate", ".lz4", ".snappy", ".zst", ".zstd", ".gzip")


def local_path(text: str, is_disk_default: bool) -> Path | None:
    """The path that an input names, or None unless it is surely on this disk.

    `is_disk_default` says that a path without a scheme means this disk. A missing file is refused.
    """
    named = re.fullmatch(r"(file:(?://)?(?=/))?(/?[^:/][^:]*|/)", text)
    if not named or not (named[1] or is_disk_default):
        return None
    path = Path(os.path.abspath(named[2]))  # noqa: PTH100 (Hadoop resolves .. before links)
    try:
        path.stat()
    except FileNotFoundError:
        if re.search(r"[*?\[{\\]", str(path)):  # a wildcard pattern, which Spark will expand
            return None
        raise InputError(f"{path} does not exist") from None
    except OSError:
        return None
    return path


def is_small(paths: Sequence[Path]) -> bool:
    """Whether Spark can read all these files and folders in a few seconds."""
    files = (file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    sizes = (
        file.stat().st_size * (1 if file.suffix in _TEXT_SUFFIXES else COMPRESSION_RATIO)
        for file in files
    )
    return sum(sizes) <= SMALL_BYTES


def check_headers(path: Path, schema: Schema, options: ReadOptions) -> None:
    """Refuse a file or folder whose format or header the job would refuse."""
    options = options.of(schema)
    with suppress(OSError, EOFError, zlib.error, pa.ArrowException):
        entries = sorted(path.iterdir()) if path.is_dir() else [path]
        files = [file for file in entries if not is_hidden(file.name, file.is_dir())]
        files = [file for file in files if file.stat().st_size]
        is_plain = all(file.is_file() and file.suffix not in _OTHER_CODECS for file in files)
        if not is_plain or not 0 < len(files) <= MAX_CHECKED_FILES:
            return
        kind = detection.format_of(_first_bytes(files[0], detection.START_BYTES), files[0].name)
        if kind is detection.PARQUET:
            from pyarrow import parquet

            names = [parquet.read_schema(file).names for file in files]
            if all(file_names == names[0] for file_names in names):
                ColumnSelection.from_names(names[0], schema, options, str(path))
        elif kind not in detection.READ_BY_DRIVER:
            _check_text(files, schema, options, str(path))


def _check_text(files: Sequence[Path], schema: Schema, options: ReadOptions, source: str) -> None:
    layouts = []
    for file in files:
        if layout := detect_layout(
            FileStart.read(partial(_first_bytes, file)), schema, options, str(file)
        ):
            text_tables.select_columns(layout, schema, options, str(file))
            layouts.append(layout)
    text_tables.require_rows(layouts, schema, source)


def _first_bytes(path: Path, size: int) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return file.read(size)
