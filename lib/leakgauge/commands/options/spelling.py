"""Writing a job's options back as a shell command, or as a call of its Python function."""

from __future__ import annotations

import csv
import io
import os
import shlex
from collections.abc import Iterator
from typing import Any

import click

from leakgauge.commands.job import InMemory, Job
from leakgauge.commands.options.declaring import ListOption, Options
from leakgauge.commands.options.kinds import Names

PROGRAM_VARIABLE = "LEAKGAUGE_PROGRAM"  # submit.sh sets it to the name by which it was called


def example_command(job: Job) -> str:
    return f"{_program()} {job.name} {job.example}"


def shell_command(job: Job, options: Options) -> str:
    declared = {option.name: option for option in job.command().params}
    words = [word for name, value in options.items() for word in _words(declared[name], value)]
    return " ".join([_program(), job.name, *map(_quoted, words)])


def python_call(job: Job, options: Options) -> str:
    """A DataFrame is written as a variable that has its keyword's name."""
    keywords = [
        f"{name}={name if isinstance(value, InMemory) else repr(value)}"
        for name, value in options.items()
    ]
    return f"leakgauge.{job.name}({', '.join(keywords)})"


def _program() -> str:
    return _quoted(os.environ.get(PROGRAM_VARIABLE, "leakgauge"))


def _words(option: click.Parameter, value: Any) -> Iterator[str]:
    if isinstance(value, bool):
        yield option.opts[0] if value else option.secondary_opts[0]
        return
    is_repeated = option.multiple and not isinstance(option, ListOption) and isinstance(value, list)
    for one in value if is_repeated else [value]:
        yield option.opts[0]
        yield _listed(one) if isinstance(option.type, Names) else str(one)


def _listed(names: list[Any]) -> str:
    """The reverse of `split_names`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()


def _quoted(word: str) -> str:
    """One word for the shell. Control characters are escaped, since they would steer a terminal."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = word.encode(errors="surrogateescape").decode("latin-1").encode("unicode_escape")
    return "$'" + escaped.decode().replace("'", r"\'") + "'"
