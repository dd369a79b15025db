"""From the words of a command line to a job's checked options."""

from __future__ import annotations

from typing import Any

from leakgauge.commands.job import Job


def parse(job: Job, arguments: list[str]) -> dict[str, Any]:
    """A job's checked options."""
    takes_several = any(option.name == "defense" and option.multiple for option in job.options)
    words = _flag_each_defense(arguments) if takes_several else arguments
    options = job.command().make_context(f"leakgauge {job.name}", list(words)).params
    job.check(options)
    return options


def _flag_each_defense(arguments: list[str]) -> list[str]:
    """Users write `--defense a b`, and click wants `--defense a --defense b`."""
    words: list[str] = []
    for word in arguments:
        follows_spec = words[-2:-1] == ["--defense"] or "".join(words[-1:]).startswith("--defense=")
        if follows_spec and not word.startswith("-"):
            words.append("--defense")
        words.append(word)
    return words
