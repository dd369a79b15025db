"""The options that every job, or every audit, has."""

from __future__ import annotations

from pathlib import Path

import click

from leakgauge.commands.options.config import read_config
from leakgauge.commands.options.declaring import (
    ListOption,
    option,
    switch,
)
from leakgauge.commands.options.kinds import Number
from leakgauge.risk import VIEWS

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
        callback=read_config,
        is_eager=True,
        expose_value=False,
    ),
)


RISK_OPTIONS = (
    ListOption(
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


def defense_option(help: str) -> click.Option:
    return option("--defense", f"{help} Takes several.", multiple=True, metavar="SPEC ...")
