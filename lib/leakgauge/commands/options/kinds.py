"""The kinds of value that options take: paths, lists of names, and numbers."""

from __future__ import annotations

import math
from typing import Any

import click

from leakgauge.options import split_names


class InputPath(click.types.StringParamType):
    """A path or URI that a job reads. A change in its files makes a different run."""

    name = "path"


class Names(click.ParamType[list[str]]):
    """`a,b` on the command line, or a list in a settings file."""

    name = "a,b"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[str]:
        if isinstance(value, dict):
            value = [f"{key}={text}" for key, text in value.items()]
        if not isinstance(value, list | tuple):
            return split_names(str(value))
        return [str(part).strip() for part in value if str(part).strip()]


class UserIds(Names):
    """Users' ids, of which a result keeps only a digest."""


class Numbers(Names):
    def __init__(self, kind: click.ParamType[Any]) -> None:
        self._kind = kind

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[Any]:
        numbers = [
            self._kind.convert(part, param, ctx) for part in super().convert(value, param, ctx)
        ]
        return list(dict.fromkeys(numbers))


class Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number

    def _describe_range(self) -> str:
        return "" if self.min is None and self.max is None else super()._describe_range()
