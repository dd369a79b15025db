"""From a job's options to its settings, in the same way for the command line and for Python."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

Settings = TypeVar("Settings")


def split_names(text: str) -> list[str]:
    """The names in a list such as `a,b`. A name that holds a comma goes in double quotes."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name.strip() for name in names if name.strip()]


def make_settings(kind: type[Settings], options: Mapping[str, Any]) -> Settings:
    """Build the dataclass `kind`, which checks its fields, from options that click has parsed.

    An option that is None leaves its field at the default.
    """
    types = {field.name: str(field.type) for field in fields(kind)}  # type: ignore[arg-type]
    given = {name: value for name, value in options.items() if value is not None}
    return kind(**{name: _convert(value, types[name]) for name, value in given.items()})


def _convert(value: Any, field_type: str) -> Any:
    """An option's value in the type with which its field is annotated."""
    if field_type == "str | float":  # the name of a rule or a number, as --homophily takes
        try:
            return float(value)
        except ValueError:
            return value
    if field_type.startswith("tuple[tuple"):  # a list of lists, as --crosstab gives
        return tuple(map(tuple, value))
    return tuple(value) if field_type.startswith("tuple") else value
