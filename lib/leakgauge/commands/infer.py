"""The infer job."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from leakgauge.attributes.settings import InferSettings
from leakgauge.commands import graphs
from leakgauge.commands.job import Job, Options, Outcome, People, Run, option
from leakgauge.errors import require

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from leakgauge.attributes.audit import Findings
    from leakgauge.graph.store import GraphStore


def _check(options: Options) -> None:
    graphs.check_graph(options)
    graphs.settings_of(InferSettings, options)
    wanted = not (options["explain"] and options["summary_only"])
    require({"--explain is about persons, which --summary-only rules out": wanted})


def _run(run: Run) -> Outcome:
    return audit_store(
        run, *graphs.open_inputs(run), graphs.settings_of(InferSettings, run.options)
    )


def audit_store(
    run: Run,
    store: GraphStore,
    targets: DataFrame | None,
    settings: InferSettings,
    generated: bool = False,
) -> Outcome:
    from leakgauge.attributes.audit import audit
    from leakgauge.attributes.caveats import caveats, doubts
    from leakgauge.report import inference

    findings = audit(store, targets, settings, run.per_person or run.workspace.root, run.workspace)
    page = inference.page(findings, generated)
    return Outcome(
        figures=_figures(findings) | ({"generated": True} if generated else {}),
        lines=page.as_text(),
        warnings=[*store.warnings, *caveats(findings)],
        page=page,
        risk=findings.risk,
        trusted=not doubts(findings),
    )


def _figures(findings: Findings) -> dict[str, Any]:
    from leakgauge.attributes import homophily
    from leakgauge.attributes.breakdown import shown_values

    return {
        "counts": findings.counts,
        "graph": findings.shape.describe(),
        "values": [
            {"value": value, "training_users": count}
            for value, count in shown_values(findings.values).items()
        ],
        "strongest_method": findings.strongest_method,
        "methods": {name: asdict(score) for name, score in findings.methods.items()},
        "breakdowns": {name: asdict(parts) for name, parts in findings.breakdowns.items()},
        "exposure": asdict(findings.exposure) if findings.exposure else None,
        "stacking": asdict(findings.stacking) if findings.stacking else None,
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
        *graphs.INPUT_OPTIONS,
        *graphs.ATTACK_OPTIONS,
        option("--explain", "Users whose stacked prediction to explain.", type=People()),
    ),
    check=_check,
    run=_run,
    is_audit=True,
    subject=("attribute",),
)
