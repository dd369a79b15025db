"""From a job's flags and settings file to its settings, and from settings back to a command."""

from __future__ import annotations

import inspect
import os
import pathlib
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

from leakgauge.errors import InputError
from leakgauge.jobs.catalog import Job
from leakgauge.options import ListOf, Option, OptionError, Repeated, Spaced, Switch, did_you_mean
from leakgauge.settings import Destination, Settings

PROGRAM_VARIABLE = "LEAKGAUGE_PROGRAM"  # submit.sh sets it to the name by which it was called


def command_options(job: Job) -> dict[str, Option]:
    """The job's own options, and then where it writes."""
    options = job.settings.options | Destination.options
    if out := job.settings.default_out:
        options["out"] = replace(options["out"], default=out, is_required=False)
    return {name: option for name, option in options.items() if not option.is_python_only}


def parse(job: Job, arguments: Sequence[str]) -> tuple[Settings, Destination]:
    """Flags win over a settings file. Both are checked, and the choice of inputs too."""
    options = command_options(job)
    words = _flag_each_value(arguments, options)
    flags = _click_command(job).make_context(f"leakgauge {job.name}", words).params
    given = _read_config(flags["config"], job.name, options)
    flagged = [option for name, option in options.items() if flags[name] not in (None, ())]
    for name, option in options.items():
        if option in flagged:
            given[name] = _from_flags(option, flags[name], given.get(name))
        elif any(option.flag == f.alternative or f.flag == option.alternative for f in flagged):
            given.pop(name, None)
    out, overwrite = given.pop("out", job.settings.default_out), given.pop("overwrite", False)
    settings, destination = job.settings(**given), Destination(out=out, overwrite=overwrite)
    settings.check_inputs()
    destination.check_inputs()
    return settings, destination


def _from_flags(option: Option, texts: Any, in_config: Any) -> Any:
    if isinstance(option.kind, Switch):
        return texts
    try:
        value = option.kind.from_flags(texts)
    except OptionError as error:
        raise OptionError(f"{option.flag} {error}") from None
    return [*option.read(in_config), *value] if option.adds_to_config else value


def _flag_each_value(arguments: Sequence[str], options: Mapping[str, Option]) -> list[str]:
    """Users write `--defense a b`, and click wants `--defense a --defense b`."""
    words = list(arguments)
    for flag in (option.flag for option in options.values() if isinstance(option.kind, Spaced)):
        given, words = words, []
        for word in given:
            follows_value = words[-2:-1] == [flag] or "".join(words[-1:]).startswith(f"{flag}=")
            words += [flag, word] if follows_value and not word.startswith("-") else [word]
    return words


def _read_config(path: str | None, job: str, options: Mapping[str, Option]) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        table = tomllib.loads(pathlib.Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"--config {path} is not TOML in UTF-8: {error}") from error
    given: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in options:
            hint = did_you_mean(key, (option.flag[2:] for option in options.values()))
            raise InputError(f"--config {path} sets '{key}', which {job} lacks{hint}")
        if name in given:
            raise InputError(f"--config {path} sets '{key}' twice, with - and with _")
        given[name] = value
    return given


def _click_command(job: Job) -> click.Command:
    """click splits the words and prints --help. The options read and check their own values."""
    config = click.Option(
        ["--config"],
        help="A TOML file of these options. Flags win over it.",
        type=click.Path(exists=True, dir_okay=False),
        multiple=True,
        callback=_only_config,
    )
    return click.Command(
        job.name,
        params=[*map(_click_option, command_options(job).values()), config],
        help=inspect.getdoc(job.settings),
        epilog=f"\b\nExample:\n  leakgauge {job.name} {job.settings.example}",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _only_config(_: click.Context, __: click.Parameter, paths: Sequence[str]) -> str | None:
    if len(paths) > 1:
        raise InputError("--config takes one value, but is repeated. Put the settings in one file.")
    return paths[0] if paths else None


def _click_option(option: Option) -> click.Option:
    kind, help = option.kind, [option.described]
    if isinstance(kind, Repeated) and not isinstance(kind, ListOf | Spaced):
        help.append("It may be repeated.")
    if option.is_required:
        help.append(" [required]")
    elif option.default not in (None, ()) and option.default is not False:
        default = "on" if option.default is True else " ".join(kind.to_flags(option.default))
        help.append(f" [default: {default}]")
    if isinstance(kind, Switch):
        flags = f"{option.flag}/{option.negation}"
        return click.Option([flags], help=" ".join(help), default=None)
    return click.Option([option.flag], help=" ".join(help), multiple=True, metavar=kind.metavar)


def example_command(job: Job) -> str:
    return f"{_program()} {job.name} {job.settings.example}"


def shell_command(job: Job, values: Mapping[str, Any]) -> str:
    """The command that gives the job's options these values."""
    options, words = command_options(job), []
    for name, value in values.items():
        option = options[name]
        if isinstance(option.kind, Switch):
            words.append(option.flag if value else option.negation)
        else:
            words += [word for text in option.kind.to_flags(value) for word in (option.flag, text)]
    return " ".join([_program(), job.name, *map(_quoted, words)])


def _program() -> str:
    return _quoted(os.environ.get(PROGRAM_VARIABLE, "leakgauge"))


def _quoted(word: str) -> str:
    """One word for the shell. Control characters are escaped, since they would steer a terminal."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = word.encode(errors="surrogateescape").decode("latin-1").encode("unicode_escape")
    return "$'" + escaped.decode().replace("'", r"\'") + "'"
