"""What a reader must know before relying on a result, and how much each such thing weighs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["doubt", "warning", "note"]

_NOTE_MARK = "Note: "


@dataclass(frozen=True)
class Caveat:
    """Make one with `doubt`, `warning` or `note`, which say what each severity means."""

    severity: Severity
    text: str

    def __str__(self) -> str:
        """The caveat as the list `warnings` of a result or a graph store holds it."""
        return _NOTE_MARK + self.text if self.severity == "note" else self.text

    @classmethod
    def from_stored(cls, text: str, is_doubt: bool = False) -> Caveat:
        """The reverse of `str`. A graph store lists apart which of its warnings are doubts."""
        if is_doubt:
            return doubt(text)
        return note(text.removeprefix(_NOTE_MARK)) if text.startswith(_NOTE_MARK) else warning(text)


def doubt(text: str) -> Caveat:
    """A reason why the real risk may be higher than measured. It keeps the audit from passing."""
    return Caveat("doubt", text)


def warning(text: str) -> Caveat:
    """Something that qualifies a pass without stopping it. It is shown right under the verdict."""
    return Caveat("warning", text)


def note(text: str) -> Caveat:
    """Something that gives no reason to think that the risk is higher. A report folds it away."""
    return Caveat("note", text)


def is_trusted(caveats: Iterable[Caveat]) -> bool:
    """Whether a low risk that comes with these caveats may pass a gate."""
    return all(caveat.severity != "doubt" for caveat in caveats)


def by_weight(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Each caveat once, with the doubts first and the notes last."""
    order = ("doubt", "warning", "note")
    return sorted(dict.fromkeys(caveats), key=lambda caveat: order.index(caveat.severity))
