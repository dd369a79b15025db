"""The meaning of each attack's and defense's name, for a reader who has not seen the sources."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def explain_attacks(names: Iterable[str], meanings: Mapping[str, str]) -> str:
    """A sentence for each name. An attack that is not listed has a name that describes it."""
    known = [name for name in dict.fromkeys(names) if name in meanings]
    return " ".join(f"“{name}” {meanings[name]}." for name in known)


def explain_defenses(kinds: Iterable[str], meanings: Mapping[str, str], level: str = "N") -> str:
    return " ".join(
        f"“{kind if kind == 'none' else f'{kind}:N'}” {meanings[kind].format(level=level)}."
        for kind in dict.fromkeys(kinds)
    )
