"""The files that a path stands for, and the columns that their folders' names add."""

from __future__ import annotations

import re
from urllib.parse import unquote

from pyspark.sql import Column
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.storage import Entry, Location

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def files_of(location: Location) -> list[Entry]:
    """The files of a path or wildcard pattern, without the hidden ones that Spark skips too."""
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


def partition_columns(file: Location, named: Location) -> dict[str, int]:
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


def partition_value(levels_up: int) -> Column:
    """Each row's value, from the name of the folder that is this many levels above its file."""

    def decoded(text: Column) -> Column:
        escaped = F.regexp_replace(text, "%(?![0-9A-Fa-f]{2})", "%25")
        return F.url_decode(F.replace(escaped, F.lit("+"), F.lit("%2B")))

    folder = F.element_at(F.split(F.input_file_name(), "/"), -1 - levels_up)
    # The writer escaped the value for a folder's name, and Spark escapes that for a URI.
    value = decoded(F.regexp_replace(decoded(folder), "^[^=]*=", ""))
    return F.when(value != _NO_VALUE, value)
