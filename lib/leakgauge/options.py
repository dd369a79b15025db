"""From a job's options to its settings, in the same way for the command line and for Python."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from dataclasses import fields
from numbers import Real
from typing import Any, TypeVar

from leakgauge.errors import InputError

Settings = TypeVar("Settings")

_NUMBER_LISTS = {"tuple[int, ...]": int, "tuple[float, ...]": float}


def split_names(text: str) -> list[str]:
    """The names in `a,b`. One with a comma goes in double quotes."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name.strip() for name in names if name.strip()]


def make_settings(kind: type[Settings], options: Mapping[str, Any]) -> Settings:
    """A dataclass of settings, which checks them. None stands for an option's default."""
    types = {field.name: str(field.type) for field in fields(kind)}  # type: ignore[arg-type]
    given = {
        name: value for name, value in options.items() if value is not None or name not in types
    }
    return kind(
        **{name: _convert(name, value, types.get(name, "")) for name, value in given.items()}
    )


def _convert(name: str, value: Any, kind: str) -> Any:
    """Where several values are due, takes a list, one value, or text as on the command line."""
    if kind == "str | float":
        try:
            return float(value)
        except ValueError:
            return value
    if not kind.startswith("tuple"):
        return value
    if name == "crosstab":  # each table is a list of columns
        tables = [value] if isinstance(value, str) else value
        return tuple(tuple(split_names(own) if isinstance(own, str) else own) for own in tables)
    if name == "protect":  # a value may hold a comma
        return tuple(map(str, [value] if isinstance(value, str | Real) else value))
    if isinstance(value, Real) or (isinstance(value, str) and name == "defense"):
        return (value,)  # a defense's own commas part its levels
    if not isinstance(value, str):
        return tuple(value)
    try:
        return tuple(map(_NUMBER_LISTS.get(kind, str), split_names(value)))
    except ValueError:
        raise InputError(f"--{name} takes numbers, not '{value}'") from None
