"""What makes two commands the same run, so that the second may resume or reuse the first."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from leakgauge.options import Option, OptionError
from leakgauge.runs.storage import Entry

_IN_MEMORY = "in memory "


@dataclass(frozen=True)
class RunIdentity:
    """A run's job, settings and inputs, and the version of leakgauge that ran it."""

    job: str
    settings: dict[str, Any]
    inputs: dict[str, str]  # a fingerprint for each
    version: str
    options: Mapping[str, Option]  # the job's

    def record(self) -> dict[str, Any]:
        """What a result folder keeps of it."""
        return {name: getattr(self, name) for name in ("job", "settings", "inputs", "version")}

    @property
    def can_recur(self) -> bool:
        """Whether a later run could be this same one, which it cannot if an input was in memory."""
        return not any(value.startswith(_IN_MEMORY) for value in self.inputs.values())

    def changed_settings(self, earlier: Mapping[str, Any]) -> list[str]:
        """The options that had another value in the settings of an earlier result."""
        return [
            name
            for name, value in self.settings.items()
            if self.restated(name, earlier.get(name)) != self.restated(name, value)
        ]

    def restated(self, name: str, saved: Any) -> Any:
        """A saved value in today's form. An option that a result lacks was at its default."""
        option = self.options[name]
        try:
            return option.saved(option.read(saved))
        except OptionError:
            return saved

    def differences(self, earlier: Mapping[str, Any]) -> list[str]:
        """Phrases for what changed since an earlier run, whose record is `earlier`."""
        if earlier["job"] != self.job:
            return [f"the job, which was {earlier['job']}"]
        changed = self.changed_settings(earlier["settings"])
        changed_inputs = [
            name
            for name, fingerprint in self.inputs.items()
            if name not in changed and earlier["inputs"].get(name) != fingerprint
        ]
        flags = [f"--{name}" for name in changed]
        for name in changed_inputs:
            is_in_memory = self.inputs[name].startswith(_IN_MEMORY)
            flags.append(
                f"the call that gave --{name}" if is_in_memory else f"the files of --{name}"
            )
        return [flag.replace("_", "-") for flag in flags]


def fingerprint(files: list[Entry]) -> str:
    """A digest of the files' names, sizes and times. Their content is not read."""
    listing = [(file.location.uri, file.size, file.modified_ms) for file in files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def unique_fingerprint() -> str:
    """A fingerprint for data in memory, which matches no other.

    A DataFrame may give other rows each time that it is read, so no digest taken beside the audit
    would prove what was audited. And a digest of people's rows could be used to test guesses.
    """
    return f"{_IN_MEMORY}{uuid.uuid4().hex}"
