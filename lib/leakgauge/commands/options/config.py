"""--config: a TOML file that supplies the defaults of a job's options."""

from __future__ import annotations

import difflib
import tomllib
from pathlib import Path
from typing import Any

import click

from leakgauge.commands.options.declaring import (
    ListOption,
)
from leakgauge.commands.options.kinds import Names


def takes_several(option: click.Parameter) -> bool:
    return option.multiple or isinstance(option.type, Names)


def as_default(option: click.Parameter, value: Any) -> Any:
    """A value from a settings file or from Python, in the form in which click checks it."""
    if isinstance(option, ListOption):
        return [value]
    if option.multiple:
        if isinstance(value, dict):
            value = [f"{key}={text}" for key, text in value.items()]
        parts = value if isinstance(value, list) else [value]
        return [part if isinstance(option.type, Names) else str(part) for part in parts]
    # As text, 2.5 is refused where a whole number is due; click would cut the number to 2.
    return value if isinstance(value, list | dict) else str(value)


def read_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    """A settings file supplies defaults, so flags win, and its values are checked as flags are."""
    if path is None:
        return
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}") from error
    known = {option.name: option for option in context.command.params if option is not parameter}
    context.default_map = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            close = difflib.get_close_matches(name, map(str, known), n=1)
            hint = f"; did you mean '{close[0].replace('_', '-')}'?" if close else ""
            raise click.BadParameter(
                f"{path} sets '{key}', which {context.command.name} lacks{hint}"
            )
        if name in context.default_map:
            raise click.BadParameter(f"{path} sets '{key}' twice, with - and with _")
        if isinstance(value, list | dict) and not takes_several(known[name]):
            raise click.BadParameter(f"'{key}' in {path} takes one value")
        context.default_map[name] = as_default(known[name], value)
