"""The options that all jobs, or all audits, have. A job's own settings class inherits them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from leakgauge.errors import require
from leakgauge.options import (
    Choice,
    InMemory,
    ListOf,
    Number,
    Options,
    Path,
    Repeated,
    Switch,
    Text,
    Whole,
    option,
)
from leakgauge.risk import VIEWS

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame

# A field is annotated with what a Python caller may give. Once the settings are made, a list is a
# tuple, and an input is either a path as text or an `InMemory`.
Folder: TypeAlias = str | PathLike[str]
Data: TypeAlias = "Folder | pd.DataFrame | DataFrame | InMemory"
Lines: TypeAlias = Folder | Iterable[str] | InMemory
FolderOrObject: TypeAlias = (
    Any  # a GraphStore or a Result, which lie above this module, or its path
)

MAX_PROTECTED = 100


class Settings(Options):
    """The declaration of a job. A subclass's docstring is the job's help."""

    job: ClassVar[str]  # its name
    example: ClassVar[str]  # its options in a typical command
    default_out: ClassVar[str | None] = None
    slow_imports: ClassVar[Sequence[str]] = ()  # that it makes late, to load while Spark starts

    seed: int = option("Seeds every random choice.", Whole(0, 2**63 - 1), default=0)

    def given(self, name: str) -> Sequence[Any]:
        """The values of an option that takes one path or several. It may have none."""
        value = getattr(self, name)
        return value if isinstance(value, tuple) else [] if value is None else [value]

    def paths(self) -> list[tuple[str, str]]:
        """The paths of the inputs, each after its option's name."""
        return [
            (name, path)
            for name, declared in self.options.items()
            if declared.path_kind and declared.path_kind.is_input
            for path in self.given(name)
            if isinstance(path, str)
        ]

    def named_folders(self) -> dict[str, list[str]]:
        """By option, the inputs that its texts end in, as `given:FOLDER` does."""
        return {}


class Destination(Options):
    """Where a command writes. These options are no part of what a job is asked to do."""

    out: Folder = option("The result folder.", Path("folder", is_input=False))
    overwrite: bool = option(
        "Replace a result of other inputs or settings, once the new one is whole.",
        Switch(),
        default=False,
    )


class ResultSettings(Settings):
    """For a job whose Python function returns a `Result`."""

    scratch: Folder | None = option(
        "Where the result's tables lie until it is closed. By default the temporary folder; on a "
        "cluster, give one that every executor can reach.",
        Path("folder", is_input=False),
        default=None,
        is_python_only=True,
    )


class AuditSettings(ResultSettings):
    """For a job that ends in a risk and a verdict."""

    max_risk: float | None = option(
        "The highest risk that you accept. With it the audit gives a verdict.",
        Number(0, 1),
        default=None,
    )
    compare: FolderOrObject = option(
        "An earlier result; report the change in risk since.",
        Path("result", is_input=False),
        default=None,
    )
    summary_only: bool = option("Write no per-person output.", Switch(), default=False)


class EngineSettings(Settings):
    """For a job that runs on either engine."""

    engine: str = option(
        "Run in one task, or tiled on Spark; auto goes by size.",
        Choice(["auto", "task", "tiled"]),
        default="auto",
    )


class LedgerSettings(Settings):
    """For a job that writes a release."""

    ledger: Folder | None = option(
        "A private folder that remembers each release, so that a later one cannot undo it. "
        "By default LEAKGAUGE_LEDGER, or else one in your state folder.",
        Path("folder", is_input=False),
        default=None,
    )


class ViewSettings(AuditSettings):
    """For an audit whose attack guesses a value for each person, and is judged in three views."""

    risk: Sequence[str] = option(
        "The views whose worst is the risk.",
        ListOf(Choice([*VIEWS, "all"]), least=1),
        default=("all",),
    )
    protect: Sequence[str] = option(
        "A value that a pass must cover, however few hold it.",
        Repeated(Text("VALUE"), most=MAX_PROTECTED),
        default=(),
    )

    def check(self) -> None:
        super().check()
        is_covered = not self.protect or "value" in self.views
        require({"--protect needs the view value in --risk": is_covered})

    @property
    def views(self) -> tuple[str, ...]:
        """The views that --risk names, in their usual order."""
        return tuple(view for view in VIEWS if view in self.risk or "all" in self.risk)
