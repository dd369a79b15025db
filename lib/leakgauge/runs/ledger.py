"""Where the ledger lies: the private folder that remembers the randomness of releases.

Whoever can read it can undo a release. Without it, a later release is drawn anew, and the two
together may give away what neither does alone.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.runs.spark import is_local_master
from leakgauge.runs.storage import Location

VARIABLE = "LEAKGAUGE_LEDGER"
FORMAT_VERSION = 1


def named_ledger(given: object) -> str:
    """The path that --ledger or else the variable names, if any."""
    return str(given or os.path.expanduser(os.environ.get(VARIABLE, "")))  # noqa: PTH111


def open_ledger(spark: SparkSession, given: object) -> Location:
    """The named ledger, or else the one in the user's state folder. A missing one is made."""
    if not (path := named_ledger(given)):
        if not is_local_master(spark.sparkContext.master):
            raise InputError(
                "on a cluster, a release needs --ledger: a private folder that outlives the driver"
            )
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        path = f"file:{Path(state).absolute()}/leakgauge/ledger"
    ledger = Location.of(spark, path)
    try:
        if not ledger.exists():
            ledger.make_folder()
            ledger.keep_private()
    except Py4JJavaError as error:
        raise InputError(f"the ledger {ledger} cannot be made; give another --ledger") from error
    if not ledger.is_folder():
        raise InputError(f"--ledger {ledger} is a file; name a folder")
    return ledger


def add_record(folder: Location, content: dict[str, Any]) -> None:
    """Keep a new state of a ledger's entry. The earlier ones stay, so a kill can lose nothing."""
    number = 1 + max(map(int, _records(folder)), default=0)
    unfinished = folder / "unfinished"
    unfinished.write_json({"format_version": FORMAT_VERSION, **content})
    unfinished.move_to(folder / f"{number:06}.json")


def latest_record(folder: Location) -> dict[str, Any] | None:
    """The state of a ledger's entry, or None if it has none yet."""
    names = _records(folder)
    return _read(folder / f"{max(names)}.json") if names else None


def spaced_records(folder: Location) -> list[dict[str, Any]]:
    """The latest state of an entry, and those from 1, 2, 4 and so on steps before it."""
    names = sorted(_records(folder), reverse=True)
    spaced = (name for steps, name in enumerate(names) if steps.bit_count() <= 1)
    return [_read(folder / f"{name}.json") for name in spaced]


def _read(file: Location) -> dict[str, Any]:
    if (record := file.read_json()) is None or "format_version" not in record:
        raise InputError(
            f"the ledger's file {file} is damaged. Restore it, or delete it to go back to the "
            "state before; releases made since then would be drawn anew."
        )
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"a later leakgauge wrote the ledger's file {file}; upgrade leakgauge")
    return record


def _records(folder: Location) -> list[str]:
    names = (entry.location.name.removesuffix(".json") for entry in folder.entries())
    return [name for name in names if name.isdecimal()]
