"""From the words of a command line to a job's checked options."""

from __future__ import annotations

from collections import Counter
from typing import Any

import click

from leakgauge.commands.job import Job
from leakgauge.commands.options.kinds import InputPath
from leakgauge.errors import InputError


def parse(job: Job, arguments: list[str]) -> dict[str, Any]:
    """A job's checked options."""
    takes_several = any(option.name == "defense" and option.multiple for option in job.options)
    words = _flag_each_defense(arguments) if takes_several else arguments
    context = job.command().make_context(f"leakgauge {job.name}", list(words))
    _refuse_repeats(context, words)
    job.check(context.params)
    return context.params


def _refuse_repeats(context: click.Context, words: list[str]) -> None:
    """click keeps only a flag's last value, so an audit would cover half of what was asked."""
    _, _, given = context.command.make_parser(context).parse_args(list(words))
    for flag, times in Counter(given).items():
        if times > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
            remedy = (
                "To read several files as one table, name their folder or a wildcard pattern."
                if isinstance(flag.type, InputPath)
                else "Give it once, and run the job again for any other value."
            )
            raise InputError(f"{flag.opts[0]} takes one value, but is repeated. {remedy}")


def _flag_each_defense(arguments: list[str]) -> list[str]:
    """Users write `--defense a b`, and click wants `--defense a --defense b`."""
    words: list[str] = []
    for word in arguments:
        follows_spec = words[-2:-1] == ["--defense"] or "".join(words[-1:]).startswith("--defense=")
        if follows_spec and not word.startswith("-"):
            words.append("--defense")
        words.append(word)
    return words
