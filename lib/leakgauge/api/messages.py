"""Errors and warnings in the terms of a Python caller, who gives keywords and not flags."""

from __future__ import annotations

import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from leakgauge.errors import InputError

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


class KeywordError(InputError, TypeError):
    """A keyword that is unknown or missing, or a value of the wrong kind."""


def did_you_mean(word: str, known: Iterable[str], form: str) -> str:
    """A hint with the closest known word in the format `form`, or nothing if none is close."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {form.format(close[0])}?" if close else ""


def spellings(options: Iterable[click.Parameter]) -> dict[str, str]:
    """How each flag is written in Python."""
    python_spellings: dict[str, str] = {}
    for option in options:
        has_negation = bool(option.secondary_opts)
        value = "True" if has_negation else ""
        python_spellings |= dict.fromkeys(option.opts, f"{option.name}={value}")
        python_spellings |= dict.fromkeys(option.secondary_opts, f"{option.name}=False")
    return python_spellings


@contextmanager
def explaining_flags(python_spellings: Mapping[str, str]) -> Iterator[None]:
    """Add to an `InputError` how its flags are written in Python, since the command shares it."""
    try:
        yield
    except InputError as error:
        message = str(error)
        if flags := [
            flag for flag in dict.fromkeys(FLAG.findall(message)) if flag in python_spellings
        ]:
            pairs = ", ".join(f"{flag} is {python_spellings[flag]}" for flag in flags)
            error.args = (f"{message} (In Python, {pairs})",)
        raise


def warn(message: str) -> None:
    """Issue a warning that points at the caller's own line, and not into leakgauge."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("leakgauge."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
