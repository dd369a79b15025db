"""Delta, Iceberg and Hudi tables.

Their folders keep the files of rows that have been replaced or deleted, so only their own
connectors can read them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from leakgauge.errors import InputError
from leakgauge.runs.storage import Entry, Location

LOG_FOLDERS = {"Delta": "_delta_log", "Hudi": ".hoodie"}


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
    for folder in _folders_around(location, files):
        if kind := _lake_format(folder):
            if folder.uri != location.uri:
                raise InputError(
                    f"{location} has files of the {kind} table {folder}, which cannot be read as "
                    "plain Parquet; give that table's own folder"
                )
            return _load(folder, kind)
    return None


def _folders_around(location: Location, files: Sequence[Location]) -> Iterator[Location]:
    """The path itself, and then every folder above one of its files."""
    seen = {location.uri}
    yield location
    for file in {file.uri.rpartition("/")[0]: file for file in files}.values():
        for folder in file.parents():
            if folder.uri not in seen:
                seen.add(folder.uri)
                yield folder


def _lake_format(folder: Location) -> str | None:
    try:
        if any(
            ".metadata.json" in entry.location.name for entry in (folder / "metadata").entries()
        ):
            return "Iceberg"
        return next((kind for kind, name in LOG_FOLDERS.items() if (folder / name).exists()), None)
    except Py4JJavaError:  # the user may not be allowed to read a folder above the input
        return None


def _load(folder: Location, kind: str) -> DataFrame:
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
