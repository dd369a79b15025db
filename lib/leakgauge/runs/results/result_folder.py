"""Result folders: claiming one, resuming it, and putting a whole result in place.

A run builds its result under `_work`. Once that is whole, the run lists its files in
`_work/whole.json` and moves them up one by one. Any later run that finds the list finishes the
move, so nothing depends on an atomic rename, and there is always one whole result, old or new.
"""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from leakgauge.errors import InputError
from leakgauge.runs.results import lease, soundness
from leakgauge.runs.results.soundness import SUMMARY
from leakgauge.runs.storage import Entry, Location

FORMAT_VERSION = 1
SUCCESS = "_SUCCESS"
REPORT = "report.html"
RECORD = "_leakgauge.json"  # what was run, and which entries it wrote
WORK = "_work"
INDEX = "index.html"
SHAREABLE = (SUMMARY, REPORT, INDEX, RECORD)  # all else is per person, and for the owner alone
_IN_MEMORY = "in memory "
_FIRST_ATTACKS = {"attacks": ["least-squares", "box", "bayes"]}
# By release, the defaults that have changed since. A command that leaves one out is still the same.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "0.1.0": {"engine": "tiled", "risk": ["average"], **_FIRST_ATTACKS},
    "0.2.0": {"risk": ["average"], **_FIRST_ATTACKS},
    "0.3.0": _FIRST_ATTACKS,
}


@dataclass(frozen=True)
class Identity:
    """What makes two commands the same run."""

    job: str
    settings: dict[str, Any]
    inputs: dict[str, str]  # a fingerprint for each
    version: str

    @property
    def can_recur(self) -> bool:
        """Whether a later run could be this same one."""
        return not any(own.startswith(_IN_MEMORY) for own in self.inputs.values())

    def differences(self, earlier: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
        """What changed since an earlier run. An option that it did not know had its default."""
        if earlier["job"] != self.job:
            return [f"the job, which was {earlier['job']}"]
        formers = FORMER_DEFAULTS.get(earlier["version"], {})
        settings = {**defaults, **formers, **earlier["settings"]}
        for name, former in formers.items():
            if settings[name] == former and self.settings.get(name) == defaults.get(name):
                settings[name] = self.settings.get(name)
        changed = [name for name, value in self.settings.items() if settings.get(name) != value]
        touched = [
            name
            for name, fingerprint in self.inputs.items()
            if name not in changed and earlier["inputs"].get(name) != fingerprint
        ]
        flags = [f"--{name}" for name in changed]
        for name in touched:
            held = self.inputs[name].startswith(_IN_MEMORY)
            flags.append(f"the call that gave --{name}" if held else f"the files of --{name}")
        return [flag.replace("_", "-") for flag in flags]


def fingerprint(files: list[Entry]) -> str:
    listing = [(file.location.uri, file.size, file.modified_ms) for file in files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def unique_fingerprint() -> str:
    """That of data in memory, which matches no other.

    A DataFrame may give other rows each time that it is read, so no digest taken beside the audit
    would prove what was audited. And a digest of people's rows could be used to test guesses.
    """
    return f"{_IN_MEMORY}{uuid.uuid4().hex}"


def check_apart(out: Location, inputs: Mapping[str, list[Location]]) -> None:
    """Refuse a result folder that could replace an input, or become part of one."""
    for name, locations in inputs.items():
        for location in locations:
            first, second = sorted([f"{out.resolved}/", f"{location.resolved}/"], key=len)
            if second.startswith(first):
                raise InputError(
                    f"--out {out} and --{name} {location} overlap; choose another --out"
                )


class ResultFolder:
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

    def is_finished_by(
        self, identity: Identity, defaults: Mapping[str, Any], overwrite: bool
    ) -> bool:
        """Whether a finished result of this very command is here, and is to stay.

        With `overwrite` a damaged one does not, nor that of another release, whose attacks differ.
        """
        record = (self.out / RECORD).read_json()
        if record is None or not (self.out / SUCCESS).exists():
            return False
        if overwrite and (record["version"] != identity.version or self.damage()):
            return False
        return not identity.differences(record, defaults)

    def damage(self) -> list[str]:
        """What is wrong with the finished result's files."""
        return list(soundness.damage(self.out, (self.out / RECORD).read_json() or {"files": {}}))

    def begin(self, identity: Identity, defaults: Mapping[str, Any], overwrite: bool) -> bool:
        """Ready the folder, under its lease. Returns False if the result is already here."""
        self.move_up()
        unfinished = (self.work / RECORD).read_json()
        if self.is_finished_by(identity, defaults, overwrite):
            if unfinished in (None, asdict(identity)):  # left by a run killed while it tidied up
                self.discard_work()
            return False
        finished = (self.out / RECORD).read_json() if (self.out / SUCCESS).exists() else None
        earlier = finished or unfinished
        if earlier and not overwrite and (changed := identity.differences(earlier, defaults)):
            raise InputError(
                f"{self.out} holds {'a result' if finished else 'an unfinished run'} that differs "
                f"in {', '.join(changed)}; add --overwrite to replace it, or choose another --out"
            )
        if unfinished != asdict(identity):
            self.start_afresh(identity)
        return True

    def start_afresh(self, identity: Identity) -> None:
        self.discard_work()
        self.work.make_folder()
        self.work.keep_private()
        (self.work / RECORD).write_json(asdict(identity))

    def discard_work(self) -> None:
        """The record goes last, so that a folder half cleared is still known to be ours."""
        for entry in self.work.entries():
            if entry.location.name != RECORD:
                entry.location.delete()
        self.work.delete()

    def publish(self, identity: Identity) -> None:
        """Replace any earlier result by the staged one."""
        entries = [entry.location.name for entry in self.staged.entries()]
        (self.staged / RECORD).write_json(
            {**asdict(identity), "entries": entries, **soundness.seal(self.staged)}
        )
        earlier = (self.out / RECORD).read_json() or {"entries": []}
        files = [
            file.location.uri.removeprefix(f"{self.staged.uri}/") for file in self.staged.files()
        ]
        (self.work / "whole.json").write_json(
            {"replaces": earlier["entries"] + entries, "files": files}
        )
        self.move_up()

    def move_up(self) -> None:
        """Put the staged result in place, if it is whole."""
        whole = (self.work / "whole.json").read_json()
        if whole is None:
            return
        (self.out / SUCCESS).delete()
        if (self.work / "cleared.json").read_json() is None:
            for name in whole["replaces"]:
                (self.out / name).delete()
            (self.work / "cleared.json").write_json({})
        for folder in {path.partition("/")[0] for path in whole["files"] if "/" in path}:
            (self.out / folder).make_folder()
            (self.out / folder).keep_private()
        for path in whole["files"]:
            if (self.staged / path).exists():
                if path not in SHAREABLE:
                    (self.staged / path).keep_private()
                (self.staged / path).move_to(self.out / path)
        (self.out / SUCCESS).write_bytes(b"")
        (self.work / "whole.json").delete()
        self.discard_work()


def read_summary(folder: Location) -> dict[str, Any]:
    is_finished, record = (folder / SUCCESS).exists(), (folder / RECORD).read_json()
    if is_finished and record and not soundness.has_sound_summary(folder, record):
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
