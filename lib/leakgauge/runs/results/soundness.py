"""Whether a finished result is still as it was written."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from leakgauge.runs.results.inventory import losses, take_inventory
from leakgauge.runs.storage import Location

SUMMARY = "summary.json"
LOG = "run.log"  # which may be removed, as it can hold ids


def checksums(folder: Location) -> dict[str, Any]:
    """The file sizes and the summary's digest, which a result's record keeps to detect damage."""
    files = {path: size for path, size in take_inventory(folder).items() if path != LOG}
    return {"files": files, "summary_sha256": _digest(folder / SUMMARY)}


def _digest(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def has_intact_summary(folder: Location, record: Mapping[str, Any]) -> bool:
    if (folder / SUMMARY).read_json() is None:
        return False
    return record.get("summary_sha256") in (None, _digest(folder / SUMMARY))


def damage(folder: Location, record: Mapping[str, Any]) -> Iterator[str]:
    """A phrase for each damaged file of a result.

    A record from before version 0.4 lists no files, so there each entry is checked by its form.
    """
    if not has_intact_summary(folder, record):
        yield f"{SUMMARY} is missing or has been changed"
    if "files" in record:
        yield from losses(record["files"], take_inventory(folder))
        return
    for name in sorted(set(record["entries"]) - {LOG}):
        if not _looks_complete(folder / name):
            yield f"{name} is missing or was cut short"


def _looks_complete(entry: Location) -> bool:
    files = take_inventory(entry)
    if not files or not all(files.values()):
        return False
    if entry.name.endswith(".html"):
        return b"</html>" in entry.read_bytes()
    return not all(path.endswith(".parquet") for path in files) or entry.count_rows() is not None
