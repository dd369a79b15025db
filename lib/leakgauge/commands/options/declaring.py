"""Declaring options, and turning their values into settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import click

from leakgauge.commands.options.kinds import Names
from leakgauge.options import Settings, make_settings

Options = Mapping[str, Any]


class ListOption(click.Option):
    """A list that adds up if its flag is repeated: a lost column or attack could pass a leak."""

    def __init__(
        self,
        flag: str,
        help: str,
        required: bool = False,
        adds: bool = False,
        default: Sequence[object] = (),
        type: Names | None = None,
    ) -> None:
        """Flags replace a settings file's list, unless `adds` is set, when they add to it."""
        shown: dict[str, Any] = {"default": [",".join(map(str, default))], "show_default": True}
        super().__init__(
            [flag],
            help=help,
            type=type or Names(),
            multiple=True,
            required=required,
            callback=self._unite,
            **(shown if default else {}),
        )
        self._adds = adds

    def _unite(self, context: click.Context, _: click.Parameter, given: Any) -> list[str] | None:
        in_file = (context.default_map or {}).get(str(self.name), ()) if self._adds else ()
        lists = [*(self.type.convert(listed, self, context) for listed in in_file), *(given or ())]
        if not lists:
            return None
        names = self.type.convert([name for listed in lists for name in listed], self, context)
        return list(dict.fromkeys(names)) if self._adds else names


def option(flag: str, help: str, **details: Any) -> click.Option:
    return click.Option([flag], help=help, show_default=True, **details)


def options_of(settings: type) -> Callable[..., click.Option]:
    """Makes options whose defaults are those of a settings class's like-named fields."""

    def setting(flag: str, help: str, **details: Any) -> click.Option:
        default = getattr(settings, flag[2:].replace("-", "_"))
        text = ",".join(map(str, default)) or None if isinstance(default, tuple) else default
        return option(flag, help, default=text, **details)

    return setting


def switch(name: str, help: str, default: bool | None = False) -> click.Option:
    """A flag with its negation, so that the command line can undo a settings file."""
    return click.Option([f"--{name}/--no-{name}"], help=help, default=default)


def settings_from(kind: type[Settings], options: Options, **overrides: Any) -> Settings:
    """A dataclass of settings, from the options that bear its fields' names."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return make_settings(kind, {name: options.get(name) for name in names} | overrides)


def one_or_several(given: Sequence[str]) -> str | list[str] | None:
    """A result's settings hold a repeatable flag's lone value as text, and several as a list."""
    return list(given) if len(given) > 1 else next(iter(given), None)
