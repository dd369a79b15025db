"""What makes two commands the same run, so that the second may resume or reuse the first."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from leakgauge.runs.storage import Entry

_IN_MEMORY = "in memory "
_FIRST_ATTACKS = {"attacks": ["least-squares", "box", "bayes"]}
# For each earlier version, the defaults that have changed since. A command that does not give such
# an option still counts as the same run as it did then.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "0.1.0": {"engine": "tiled", "risk": ["average"], **_FIRST_ATTACKS},
    "0.2.0": {"risk": ["average"], **_FIRST_ATTACKS},
    "0.3.0": _FIRST_ATTACKS,
}


@dataclass(frozen=True)
class RunIdentity:
    """A run's job, settings and inputs, and the version of leakgauge that ran it."""

    job: str
    settings: dict[str, Any]
    inputs: dict[str, str]  # a fingerprint for each
    version: str

    @property
    def can_recur(self) -> bool:
        """Whether a later run could be this same one, which it cannot if an input was in memory."""
        return not any(value.startswith(_IN_MEMORY) for value in self.inputs.values())

    def differences(self, earlier: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
        """Phrases for what changed since an earlier run, whose record is `earlier`.

        An option that the earlier version did not have counts as having been at its default.
        """
        if earlier["job"] != self.job:
            return [f"the job, which was {earlier['job']}"]
        former_defaults = FORMER_DEFAULTS.get(earlier["version"], {})
        settings = {**defaults, **former_defaults, **earlier["settings"]}
        for name, former in former_defaults.items():
            if settings[name] == former and self.settings.get(name) == defaults.get(name):
                settings[name] = self.settings.get(name)
        changed = [name for name, value in self.settings.items() if settings.get(name) != value]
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
