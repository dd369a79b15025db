"""The reader's first checks on files of a local disk, which need no Java and so answer at once.

Whatever cannot be told here is left to the job, which checks everything again.
"""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from leakgauge.errors import InputError
from leakgauge.runs.storage import PARQUET_MAGIC
from leakgauge.tables.layout import HEAD_BYTES
from leakgauge.tables.profiles import attribute_columns
from leakgauge.tables.reader import group_by_layout
from leakgauge.tables.schema import ReadOptions, Schema, match_columns

MOST_FILES = 200  # of a folder
SMALL_BYTES = 16 << 20
PACKING = 4
_TEXT = (".csv", ".tsv", ".txt")
_OTHER_CODECS = (".bz2", ".deflate", ".lz4", ".snappy", ".zst", ".zstd", ".gzip")


def local_path(text: str, is_disk_default: bool) -> Path | None:
    """What an input names, if it is surely on this disk. Refuses a path that is missing."""
    named = re.fullmatch(r"(file:(?://)?(?=/))?(/?[^:/][^:]*|/)", text)
    if not named or not (named[1] or is_disk_default):
        return None
    path = Path(os.path.abspath(named[2]))  # noqa: PTH100 (Hadoop resolves .. before links)
    try:
        path.stat()
    except FileNotFoundError:
        if re.search(r"[*?\[{\\]", str(path)):  # a pattern
            return None
        raise InputError(f"{path} does not exist") from None
    except OSError:
        return None
    return path


def is_small(paths: Sequence[Path]) -> bool:
    """Whether Spark would have read these in a few seconds. Other files than text may be packed."""
    files = (file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    sizes = (file.stat().st_size * (1 if file.suffix in _TEXT else PACKING) for file in files)
    return sum(sizes) <= SMALL_BYTES


def check_headers(path: Path, schema: Schema, options: ReadOptions) -> None:
    with suppress(OSError, EOFError, zlib.error, pa.ArrowException):
        entries = sorted(path.iterdir()) if path.is_dir() else [path]
        files = [file for file in entries if file.name[0] not in "_." and file.stat().st_size]
        is_plain = all(file.is_file() and file.suffix not in _OTHER_CODECS for file in files)
        if not is_plain or not 0 < len(files) <= MOST_FILES:
            return
        if _head(files[0]).startswith(PARQUET_MAGIC):
            from pyarrow import parquet

            names = [parquet.read_schema(file).names for file in files]
            if all(own == names[0] for own in names):
                match_columns(names[0], schema, options, str(path))
                if schema.wide:
                    attribute_columns(names[0], options, str(path))
        else:
            group_by_layout(((file, _head(file)) for file in files), schema, options, str(path))


def _head(path: Path) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return file.read(HEAD_BYTES)
