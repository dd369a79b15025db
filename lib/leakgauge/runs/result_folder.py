"""Result folders: claiming one, resuming it, putting a result in place, and finding damage.

A run builds its result under `_work`. Once that is complete, the run lists its files in
`_work/whole.json` and moves them into the result folder one by one. Any later run that finds the
list finishes the move. So nothing depends on an atomic rename, and there is always one complete
result, old or new.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from leakgauge.errors import InputError
from leakgauge.runs import lease
from leakgauge.runs.identity import RunIdentity
from leakgauge.runs.storage import ROW_COUNT, Location

FORMAT_VERSION = 1
SUCCESS = "_SUCCESS"
SUMMARY = "summary.json"
REPORT = "report.html"
LOG = "run.log"  # which may be removed, as it can hold ids
RECORD = "_leakgauge.json"  # what was run, and which entries it wrote
_RECORD_KEYS = {"job", "settings", "inputs", "version", "entries"}
WORK = "_work"
_MOVE_PLAN = "whole.json"  # in WORK: the files to move into place, and those that they replace
_OLD_RESULT_DELETED = "cleared.json"  # in WORK: a resumed move must not delete those again
INDEX = "index.html"
SHAREABLE = (SUMMARY, REPORT, INDEX, RECORD)  # all else is per person, and for the owner alone


def check_apart(out: Location, inputs: Mapping[str, list[Location]]) -> None:
    """Refuse a result folder that could replace an input, or become part of one."""
    for name, locations in inputs.items():
        for location in locations:
            if location.overlaps(out):
                raise InputError(
                    f"--out {out} and --{name} {location} overlap; choose another --out"
                )


class ResultFolder:
    """The folder `out`, its scratch space `work`, and in that the result being built, `staged`."""

    def __init__(self, out: Location) -> None:
        self.out = out
        self.work = out / WORK
        self.staged = self.work / "result"

    def check_ours(self) -> None:
        """Refuse a path that holds anything but what leakgauge wrote."""
        if self.out.exists() and not self.out.is_folder():
            raise InputError(f"--out {self.out} is a file; name a folder")
        names = {entry.location.name for entry in self.out.entries()} - {lease.FOLDER}
        started = names == {WORK} and not self.work.entries()
        if names and not started and RECORD not in names and not (self.work / RECORD).exists():
            raise InputError(
                f"--out {self.out} holds files that leakgauge did not write, and even --overwrite "
                "leaves such a folder alone; choose a new or empty one"
            )
        is_readable = ((self.out / RECORD).read_json() or {}).keys() >= _RECORD_KEYS
        if RECORD in names and not is_readable and not (self.work / _MOVE_PLAN).exists():
            raise InputError(
                f"the result {self.out} is damaged: without its {RECORD}, even --overwrite cannot "
                "tell its files from yours; delete it, or choose another --out"
            )

    @contextmanager
    def leased(self) -> Iterator[lease.Lease]:
        """Keep other runs out of the folder. A new one that stays empty is deleted again."""
        is_new = not self.out.exists()
        try:
            with lease.Lease(self.out) as held:
                yield held
        finally:
            if is_new:
                self.out.delete_if_empty()

    def is_finished_by(self, identity: RunIdentity, overwrite: bool) -> bool:
        """Whether the folder holds a finished result of this same command, which should be kept.

        With `overwrite`, a result is not kept if it is damaged, or if it comes from another version
        of leakgauge, whose attacks differ.
        """
        record = (self.out / RECORD).read_json()
        if record is None or not (self.out / SUCCESS).exists():
            return False
        if overwrite and (record["version"] != identity.version or self.damage()):
            return False
        return not identity.differences(record)

    def damage(self) -> list[str]:
        """What is wrong with the finished result's files."""
        return list(_damage(self.out, (self.out / RECORD).read_json() or {"files": {}}))

    def begin(self, identity: RunIdentity, overwrite: bool) -> bool:
        """Prepare to run or resume, while holding the lease.

        False means the result is already here.
        """
        self.move_into_place()
        unfinished = (self.work / RECORD).read_json()
        if self.is_finished_by(identity, overwrite):
            if unfinished in (None, identity.record()):  # left by a run killed while it tidied up
                self.discard_work()
            return False
        finished = (self.out / RECORD).read_json() if (self.out / SUCCESS).exists() else None
        earlier = finished or unfinished
        if earlier and not overwrite and (changed := identity.differences(earlier)):
            raise InputError(
                f"{self.out} holds {'a result' if finished else 'an unfinished run'} that differs "
                f"in {', '.join(changed)}; add --overwrite to replace it, or choose another --out"
            )
        if unfinished != identity.record():
            self.start_afresh(identity)
        return True

    def start_afresh(self, identity: RunIdentity) -> None:
        """Throw away any unfinished work, and record which run now works here."""
        self.discard_work()
        self.work.make_folder()
        self.work.keep_private()
        (self.work / RECORD).write_json(identity.record())

    def discard_work(self) -> None:
        """Delete the scratch space.

        Its record goes last, so a half-deleted one is still known as ours.
        """
        for entry in self.work.entries():
            if entry.location.name != RECORD:
                entry.location.delete()
        self.work.delete()

    def publish(self, identity: RunIdentity) -> None:
        """Replace any earlier result by the staged one."""
        entries = [entry.location.name for entry in self.staged.entries()]
        (self.staged / RECORD).write_json(
            {**identity.record(), "entries": entries, **_checksums(self.staged)}
        )
        earlier = (self.out / RECORD).read_json() or {"entries": []}
        replaced = [
            path
            for name in earlier["entries"]
            for path, size in file_sizes(self.out / name, self.out).items()
            if _is_written_by(earlier, path, size)
        ]
        files = list(file_sizes(self.staged, self.staged))
        new_paths = (set(entries) - set(earlier["entries"]) | set(files)) - {RECORD, *replaced}
        for path in sorted(new_paths):
            if (self.out / path).exists():
                raise InputError(
                    f"the result would replace {self.out / path}, which leakgauge did not write or "
                    "which has been edited. Move it away or delete it, and run the job again."
                )
        (self.work / _MOVE_PLAN).write_json({"replaces": replaced, "files": files})
        self.move_into_place()

    def move_into_place(self) -> None:
        """Move a complete staged result into the folder, or finish an interrupted move."""
        plan = (self.work / _MOVE_PLAN).read_json()
        if plan is None:
            return
        (self.out / SUCCESS).delete()
        if (self.work / _OLD_RESULT_DELETED).read_json() is None:
            for path in plan["replaces"]:
                (self.out / path).delete()
            folders = {str(up) for path in plan["replaces"] for up in PurePath(path).parents[:-1]}
            for folder in sorted(folders, reverse=True):  # the innermost first
                (self.out / folder).delete_if_empty()
            (self.work / _OLD_RESULT_DELETED).write_json({})
        for folder in {path.partition("/")[0] for path in plan["files"] if "/" in path}:
            (self.out / folder).make_folder()
            (self.out / folder).keep_private()
        for path in plan["files"]:
            if (self.staged / path).exists():
                if path not in SHAREABLE:
                    (self.staged / path).keep_private()
                (self.staged / path).move_to(self.out / path)
        (self.out / SUCCESS).write_bytes(b"")
        (self.work / _MOVE_PLAN).delete()
        self.discard_work()


def _is_written_by(record: Mapping[str, Any], path: str, size: int) -> bool:
    """Whether a file in one of a result's entries is the result's own, and not the user's."""
    name = PurePath(path).name
    if name.endswith(".csv") and record.get("files", {}).get(path, size) != size:
        return False  # people edit these
    if path in record["entries"] or name in (SUCCESS, RECORD, ROW_COUNT) or name.endswith(".crc"):
        return True
    if "files" in record:
        return path in record["files"]
    return name.startswith("part-") or name in SHAREABLE  # before version 0.4, none were listed


def read_summary(folder: Location) -> dict[str, Any]:
    """The summary of a finished result. A damaged, unfinished or newer one is refused."""
    is_finished, record = (folder / SUCCESS).exists(), (folder / RECORD).read_json()
    if is_finished and record and not _has_intact_summary(folder, record):
        raise InputError(
            f"the result {folder} is damaged: {SUMMARY} is missing or has been changed; run its "
            "command again with --overwrite"
        )
    summary = (folder / SUMMARY).read_json() if is_finished else None
    if summary is None or "format_version" not in summary:
        raise InputError(f"{folder} is not a finished leakgauge result")
    if summary["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has result format {summary['format_version']}, and this leakgauge reads up "
            f"to {FORMAT_VERSION}; upgrade leakgauge"
        )
    return summary


def _checksums(folder: Location) -> dict[str, Any]:
    """The file sizes and the summary's digest, which a result's record keeps to detect damage."""
    files = {path: size for path, size in take_inventory(folder).items() if path != LOG}
    return {"files": files, "summary_sha256": _digest(folder / SUMMARY)}


def _digest(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _has_intact_summary(folder: Location, record: Mapping[str, Any]) -> bool:
    if (folder / SUMMARY).read_json() is None:
        return False
    return record.get("summary_sha256") in (None, _digest(folder / SUMMARY))


def _damage(folder: Location, record: Mapping[str, Any]) -> Iterator[str]:
    """A phrase for each damaged file of a result.

    A record from before version 0.4 lists no files, so there each entry is checked by its form.
    """
    if not _has_intact_summary(folder, record):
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


def file_sizes(entry: Location, root: Location) -> dict[str, int]:
    """The size of each file at or below `entry`, by its path from `root`."""
    return {file.location.uri.removeprefix(f"{root.uri}/"): file.size for file in entry.files()}


def take_inventory(folder: Location) -> dict[str, int]:
    """The size of each file, by its path in the folder. Checksums and markers do not count."""
    return {
        path: size
        for path, size in file_sizes(folder, folder).items()
        if not path.rpartition("/")[2].startswith((".", "_"))
    }


def losses(recorded: Mapping[str, int], found: Mapping[str, int]) -> Iterator[str]:
    """A phrase for each recorded file that is now missing, or has another size."""
    for path, size in recorded.items():
        if path not in found:
            yield f"the file {path} is missing"
        elif found[path] != size:
            yield f"the file {path} has {found[path]:,} bytes in place of {size:,}"
