"""The infer job."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click
from pyspark.sql import DataFrame

from leakgauge.attributes import homophily
from leakgauge.attributes.audit import Findings, audit
from leakgauge.attributes.caveats import caveats, doubts
from leakgauge.attributes.settings import ENGINE_NAMES, HOMOPHILY_RULES, METHOD_NAMES, InferSettings
from leakgauge.attributes.split import check_attribute
from leakgauge.commands import ingest
from leakgauge.commands.job import (
    InputPath,
    Job,
    Names,
    Number,
    Options,
    Outcome,
    Run,
    option,
    settings_from,
    switch,
)
from leakgauge.commands.tables import open_given, read_options, table_option
from leakgauge.errors import InputError
from leakgauge.graph.ingest import LIKE_VALUE, build_store
from leakgauge.graph.store import GraphStore, open_graph
from leakgauge.report import inference
from leakgauge.tables.schema import TARGETS

SCHEMAS = (*ingest.SCHEMAS, TARGETS)


def _setting(flag: str, help: str, **details: Any) -> click.Option:
    default = getattr(InferSettings, flag[2:].replace("-", "_"))
    return option(flag, help, default=default, **details)


ATTACK_OPTIONS = (
    option(
        "--methods",
        f"Of {', '.join(METHOD_NAMES)}, or all.",
        type=Names(),
        default=",".join(InferSettings.methods),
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
    _setting("--engine", "The propagation engine.", type=click.Choice(ENGINE_NAMES)),
    _setting(
        "--holdout", "Without --targets, the share of labelled users to score on.", type=Number()
    ),
    _setting("--min-behaviors", "Hold out only users with this many behaviors."),
    _setting(
        "--tolerance", "Stop when every value's relative change is below this.", type=Number()
    ),
    _setting("--max-steps", "The most propagation steps."),
    _setting("--prior-c", "LIBLINEAR's C for the priors; smaller penalises more.", type=Number()),
    _setting("--prior-iterations", "The most iterations for a prior."),
)


def settings_of(options: Options, **overrides: Any) -> InferSettings:
    try:
        strength = float(options["homophily"])
    except ValueError:
        strength = options["homophily"]
    return settings_from(InferSettings, options, homophily=strength, **overrides)


def _check(options: Options) -> None:
    settings_of(options)
    read_options(options, SCHEMAS)
    if options["graph"] is None:
        if not any(options[schema.name] for schema in ingest.SCHEMAS):
            raise InputError("give --graph, or else --edges and --attributes")
        ingest.check_sources(options)
    elif (
        any(options[schema.name] for schema in ingest.SCHEMAS)
        or options["like_value"] != LIKE_VALUE
    ):
        raise InputError(
            "--graph already holds the tables and the like value; give either it or them"
        )


def _run(run: Run) -> Outcome:
    settings, workspace = settings_of(run.options), run.workspace
    tables = open_given(run, SCHEMAS)
    store = open_graph(workspace.spark, run.options["graph"]) if run.options["graph"] else None
    targets = tables["targets"].load(workspace)[0] if "targets" in tables else None
    if store is None:
        check_attribute(tables["attributes"].load(workspace)[0], settings.attribute)
        store = build_store(ingest.sources_of(tables, run.options), workspace / "store", workspace)
    return audit_store(run, store, targets, settings)


def audit_store(
    run: Run,
    store: GraphStore,
    targets: DataFrame | None,
    settings: InferSettings,
    generated: bool = False,
) -> Outcome:
    keep = not run.options["summary_only"]
    predictions = (run.result if keep else run.workspace.root) / "predictions"
    findings = audit(store, targets, settings, predictions, run.workspace)
    return Outcome(
        figures=_figures(findings) | ({"generated": True} if generated else {}),
        lines=inference.terminal_lines(findings, generated),
        warnings=[*store.warnings, *caveats(findings)],
        page=inference.page(findings, generated),
        risk=findings.risk,
        trusted=not doubts(findings),
    )


def _figures(findings: Findings) -> dict[str, Any]:
    return {
        "counts": findings.counts,
        "graph": findings.shape.describe(),
        "values": [
            {"value": value, "training_users": count} for value, count in findings.values.items()
        ],
        "strongest_method": findings.strongest_method,
        "methods": {name: asdict(score) for name, score in findings.methods.items()},
        "homophily": {
            "rule": homophily.rule_name(findings.settings),
            "strength": findings.rule.homophily,
            "clipped": findings.rule.clipped,
            "theorem_2_bound": homophily.theorem_2_bound(findings.shape),
            "theorem_3_bound": homophily.theorem_3_bound(findings.shape),
        },
        "priors": {
            "iterations": findings.prior_iterations,
            "converged": not findings.unconverged_priors,
        },
        "engine": {
            "name": findings.settings.engine,
            "blocks": findings.grid.blocks,
            "slices": findings.grid.slices,
        },
        "propagation": {name: asdict(trace) for name, trace in findings.propagation.items()},
    }


JOB = Job(
    name="infer",
    help="Measure how well a hidden attribute can be inferred, and predict it for each user.",
    example="--edges friends.csv --attributes profiles.csv --attribute city --out audit",
    options=(
        option(
            "--graph",
            "A store that ingest wrote, in place of the next three tables.",
            type=InputPath(),
        ),
        *ingest.SOURCE_OPTIONS,
        option("--attribute", "The attribute to infer.", required=True, metavar="NAME"),
        table_option(TARGETS, "Users to predict for, whose labels are hidden from the attack."),
        *ATTACK_OPTIONS,
    ),
    check=_check,
    run=_run,
    is_audit=True,
    subject=("attribute",),
)
