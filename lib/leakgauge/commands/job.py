"""What every job is made of: its declaration, what it works with, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import click

from leakgauge.commands.options.declaring import (
    Options,
    option,
)
from leakgauge.commands.options.kinds import InputPath
from leakgauge.commands.options.shared import (
    AUDIT_OPTIONS,
    COMMON_OPTIONS,
)
from leakgauge.levels import AuditFindings, BitFindings, Findings, Level
from leakgauge.report.page import Page
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.schema import Schema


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
    lines: list[str] = field(default_factory=list)  # for the terminal, after any of the page
    warnings: list[str] = field(default_factory=list)
    page: Page | None = None
    risk: Estimate | None = None
    trusted: bool = True  # whether the risk may pass a gate
    levels: Sequence[Level] = ()
    index: Page | None = None  # a page that links to several reports
    needs_proof: bool = True  # a risk in several views fails only if chance cannot explain it
    rules: dict[str, bool] = field(default_factory=dict)  # other gates, and whether each is met
    findings: Any = None  # the figures as a dataclass, for a Python caller

    @classmethod
    def of(cls, findings: AuditFindings | Findings, page: Page) -> Outcome:
        """The findings' fields become the summary's keys."""
        shared = ["caveats", *(field.name for field in fields(AuditFindings))]
        figures = {name: value for name, value in asdict(findings).items() if name not in shared}
        return cls(
            figures,
            warnings=findings.warnings,
            page=page,
            risk=findings.risk,
            trusted=findings.trusted,
            levels=findings.levels,
            needs_proof=not isinstance(findings, BitFindings),
            findings=findings,
        )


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
