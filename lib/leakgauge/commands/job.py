"""What every job is made of, and the options that all of them share."""

from __future__ import annotations

import difflib
import math
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import click

from leakgauge.levels import Judged, JudgedBits, Level
from leakgauge.options import Settings, make_settings, split_names
from leakgauge.report.page import Page
from leakgauge.risk import VIEWS
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.schema import Schema

Options = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class InMemory:
    """What a Python caller gave in place of a path: a DataFrame, some lines or a summary."""

    content: Any
    description: str  # which stands for it in a result's settings


@dataclass(frozen=True)
class Run:
    """What a job works with. It writes its tables into `result`."""

    options: Options
    workspace: Workspace
    result: Location

    @property
    def per_person(self) -> Location | None:
        """Where tables about individuals go, unless they are not wanted."""
        return None if self.options.get("summary_only") else self.result


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]  # for the summary
    lines: list[str]  # for the terminal
    warnings: list[str] = field(default_factory=list)
    page: Page | None = None
    risk: Estimate | None = None
    trusted: bool = True  # whether the risk may pass a gate
    levels: Sequence[Level] = ()
    index: Page | None = None
    needs_proof: bool = True  # a risk in several views fails only if chance cannot explain it
    rules: dict[str, bool] = field(default_factory=dict)  # other gates, and whether each is met
    findings: Any = None  # the figures as a dataclass, for a Python caller

    @classmethod
    def of(cls, findings: Judged, page: Page) -> Outcome:
        """The findings' fields become the summary's keys."""
        shared = [field.name for field in fields(Judged)]
        figures = {name: value for name, value in asdict(findings).items() if name not in shared}
        lines, risk, trusted = page.as_text(), findings.risk, findings.trusted
        outcome = cls(figures, lines, findings.warnings, page, risk, trusted, findings.levels)
        return replace(outcome, needs_proof=not isinstance(findings, JudgedBits), findings=findings)


@dataclass(frozen=True)
class Job:
    name: str
    help: str
    example: str
    options: Sequence[click.Parameter]
    check: Callable[[Options], object]  # raises on bad options, before Spark starts
    run: Callable[[Run], Outcome]
    tables: Callable[[Options], Sequence[Schema]] = lambda _: ()  # that its options may name
    slow_imports: Sequence[str] = ()  # modules that it will need, to load while Spark starts
    is_audit: bool = False
    default_out: str | None = None
    subject: tuple[str, ...] = ()  # the options that two results must share to be compared

    def inputs(self, options: Options) -> dict[str, str]:
        """The paths that the options give it to read."""
        names = [str(option.name) for option in self.options if isinstance(option.type, InputPath)]
        return {name: options[name] for name in names if isinstance(options[name], str)}

    def command(self) -> click.Command:
        out = (
            option("--out", "The result folder.", default=self.default_out, metavar="DIR")
            if self.default_out
            else option("--out", "The result folder.", required=True, metavar="DIR")
        )
        return click.Command(
            self.name,
            params=[*self.options, *(AUDIT_OPTIONS if self.is_audit else ()), out, *COMMON_OPTIONS],
            help=self.help,
            epilog=f"\b\nExample:\n  leakgauge {self.name} {self.example}",
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )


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


class People(Names):
    """Users' ids, of which a result keeps only a digest."""


class Columns(click.Option):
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
        """If it `adds`, the flags do not replace a settings file's names either."""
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
        of_file = (context.default_map or {}).get(str(self.name), ()) if self._adds else ()
        lists = [*(self.type.convert(own, self, context) for own in of_file), *(given or ())]
        names = self.type.convert([name for own in lists for name in own], self, context)
        return (list(dict.fromkeys(names)) if self._adds else names) if lists else None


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


def option(flag: str, help: str, **details: Any) -> click.Option:
    return click.Option([flag], help=help, show_default=True, **details)


def options_of(settings: type) -> Callable[..., click.Option]:
    """Makes options whose defaults are those of a settings class's like-named fields."""

    def setting(flag: str, help: str, **details: Any) -> click.Option:
        default = getattr(settings, flag[2:].replace("-", "_"))
        text = ",".join(map(str, default)) or None if isinstance(default, tuple) else default
        return option(flag, help, default=text, **details)

    return setting


def defense_option(help: str) -> click.Option:
    return option("--defense", f"{help} Takes several.", multiple=True, metavar="SPEC ...")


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


def takes_several(option: click.Parameter) -> bool:
    return option.multiple or isinstance(option.type, Names)


def as_default(option: click.Parameter, value: Any) -> Any:
    """A value from a settings file or from Python, in the form in which click checks it."""
    if isinstance(option, Columns):
        return [value]
    if option.multiple:
        if isinstance(value, dict):
            value = [f"{key}={text}" for key, text in value.items()]
        parts = value if isinstance(value, list) else [value]
        return [part if isinstance(option.type, Names) else str(part) for part in parts]
    # As text, 2.5 is refused where a whole number is due; click would cut the number to 2.
    return value if isinstance(value, list | dict) else str(value)


def _read_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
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
        if isinstance(value, list | dict) and not takes_several(known[name]):
            raise click.BadParameter(f"'{key}' in {path} takes one value")
        context.default_map[name] = as_default(known[name], value)


COMMON_OPTIONS = (
    option(
        "--seed",
        "Seeds every random choice.",
        type=click.IntRange(0, 2**63 - 1),
        default=0,
        metavar="N",
    ),
    switch("overwrite", "Replace a result of other inputs or settings, once the new one is whole."),
    option(
        "--config",
        "A TOML file of these options. Flags win over it.",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        callback=_read_config,
        is_eager=True,
        expose_value=False,
    ),
)

RISK_OPTIONS = (
    Columns(
        "--risk",
        f"The views whose worst is the risk: of {', '.join(VIEWS)}, or all.",
        default=["all"],
    ),
    option(
        "--protect",
        "A value that a pass must cover, however few hold it. It may be repeated.",
        multiple=True,
        metavar="VALUE",
    ),
)

AUDIT_OPTIONS = (
    option(
        "--max-risk", "Gate: exit 3 above this risk, and 4 if it cannot be told.", type=Number(0, 1)
    ),
    option("--compare", "An earlier result; report the change in risk since.", metavar="DIR"),
    switch("summary-only", "Write no per-person output."),
)
