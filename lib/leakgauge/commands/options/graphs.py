"""The options of jobs that attack a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from leakgauge.attributes.settings import ENGINE_NAMES, HOMOPHILY_RULES, METHOD_NAMES, InferSettings
from leakgauge.commands import ingest
from leakgauge.commands.job import Run
from leakgauge.commands.options.declaring import (
    ListOption,
    Options,
    one_or_several,
    option,
    options_of,
    switch,
)
from leakgauge.commands.options.kinds import InputPath, Number
from leakgauge.commands.options.shared import RISK_OPTIONS
from leakgauge.commands.options.tables import read_options, table_option
from leakgauge.commands.running.inputs import open_tables
from leakgauge.errors import InputError
from leakgauge.graph.ingest import LIKE_VALUE, GraphTables
from leakgauge.graph.store import GraphStore, open_graph
from leakgauge.tables.schema import TARGETS
from leakgauge.tables.table import Table

SCHEMAS = (*ingest.SCHEMAS, TARGETS)
SLOW_IMPORTS = ("sklearn.linear_model", "leakgauge.attributes.audit", "leakgauge.report.charts")

_setting = options_of(InferSettings)


def _attributes(_: click.Context, __: click.Parameter, names: Sequence[str] | None) -> Any:
    return one_or_several(list(dict.fromkeys(names or ())))


INPUT_OPTIONS = (
    option(
        "--graph", "A store that ingest wrote, in place of the next four tables.", type=InputPath()
    ),
    *ingest.SOURCE_OPTIONS,
    option(
        "--attribute",
        "The attribute to infer. Repeat it to audit several under one gate.",
        required=True,
        multiple=True,
        callback=_attributes,
        metavar="NAME",
    ),
    ListOption(
        "--withheld",
        "Attributes that will not be published, and that the attack may not use.",
    ),
    table_option(TARGETS, "Users to predict for, whose labels are hidden from the attack."),
)
ATTACK_OPTIONS = (
    *RISK_OPTIONS,
    ListOption(
        "--methods",
        f"The attacks to run: of {', '.join(METHOD_NAMES)}, or all.",
        default=InferSettings.methods,
    ),
    _setting("--top-k", "Values to predict for each user."),
    _setting("--top-values", "Model this many of the commonest values."),
    _setting(
        "--homophily",
        f"{', '.join(HOMOPHILY_RULES)}, or the residual strength itself.",
        metavar="RULE|NUMBER",
    ),
    switch("clip", "Keep residuals within 0.5 of zero at each step."),
    switch("as-published", "Run the paper's printed version, which diverges."),
    _setting(
        "--engine",
        "Run in one task, or tiled on Spark; auto goes by size. pregel is tiled, with "
        "GraphFrames' Pregel for the steps.",
        type=click.Choice(ENGINE_NAMES),
    ),
    _setting(
        "--holdout", "Without --targets, the share of labelled users to score on.", type=Number()
    ),
    option(
        "--folds",
        "In place of --holdout, score every labelled user: hold out each of this many folds in "
        "turn.",
        type=int,
        metavar="N",
    ),
    _setting("--min-behaviors", "Hold out only users with this many behaviors."),
    _setting(
        "--tolerance", "Stop when every value's relative change is below this.", type=Number()
    ),
    _setting("--max-steps", "The most propagation steps."),
    _setting("--prior-c", "LIBLINEAR's C for the priors; smaller penalises more.", type=Number()),
    _setting("--prior-iterations", "The most iterations for a prior."),
)


def check_graph(options: Options) -> None:
    read_options(options, SCHEMAS)
    if options["graph"] is None:
        if not any(options[schema.name] for schema in ingest.SCHEMAS):
            raise InputError("give --graph, or else --edges with --attributes or --profiles")
        ingest.check_sources(options)
    elif (
        any(options[schema.name] for schema in ingest.SCHEMAS)
        or options["like_value"] != LIKE_VALUE
    ):
        raise InputError(
            "--graph already holds the tables and the like value; give either it or them"
        )


def open_inputs(run: Run) -> tuple[GraphStore | GraphTables, Table | None]:
    """The given store or tables, and any targets."""
    tables, stored = open_tables(run, SCHEMAS), run.options["graph"]
    if not stored:
        return ingest.sources_of(tables, run.options), tables.get("targets")
    store = open_graph(run.workspace.spark, stored)
    if run.options["directed"]:
        store.require_direction()
    return store, tables.get("targets")
