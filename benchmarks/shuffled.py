"""How often the gate passes a graph that leaks nothing, because its values are shuffled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from benchmarks.timing import BenchmarkResult
from leakgauge.attributes.attacking import attack_attribute
from leakgauge.attributes.caveats import doubts
from leakgauge.attributes.loading import GraphSource, LoadedGraph, load
from leakgauge.attributes.methods.signals import compute_signals
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.settings import InferSettings
from leakgauge.errors import InputError
from leakgauge.report.page import TextTable
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import verdict

MAX_RISK = 0.2
MAX_HELD_OUT = 0.8
VERDICTS = ("pass", "inconclusive", "fail")


def count_verdicts(
    source: GraphSource,
    settings: InferSettings,
    sizes: Sequence[int],
    seeds: int,
    workspace: Workspace,
) -> BenchmarkResult:
    """Count the verdicts on `seeds` shuffles.

    `sizes` are the expected numbers of held-out users.
    """
    loaded = load(source, None, settings, workspace)
    rows = pa.concat_tables(loaded.engine.fetch(loaded.graph.attributes))
    labelled = len(rows["id"].filter(pc.equal(rows["attribute"], settings.attribute)).unique())
    if max(sizes) > MAX_HELD_OUT * labelled:
        raise InputError(
            f"--scored may be at most {MAX_HELD_OUT:.0%} of the users who have the attribute, of "
            f"whom there are {labelled:,}"
        )
    results: dict[int, list[Record]] = {size: [] for size in sizes}
    for size, runs in results.items():
        for seed in range(settings.seed, settings.seed + seeds):
            name = f"score {size} with seed {seed}"
            run_settings = replace(settings, holdout=size / labelled, seed=seed)
            scratch = Workspace(workspace.within(name).root, guard=workspace.guard)
            shuffled = replace(loaded, engine=replace(loaded.engine, workspace=scratch))
            runs.append(
                workspace.stage(name, partial(_audit_shuffled, shuffled, rows, run_settings))
            )
            scratch.root.delete()
    table = [
        [
            f"{size:,}",
            *(str(sum(run["verdict"] == kind for run in runs)) for kind in VERDICTS),
            f"{median(run['risk']['high'] if run['risk'] else 1 for run in runs):.3f}",
        ]
        for size, runs in results.items()
    ]
    title = f"Verdicts at --max-risk {MAX_RISK} on {seeds} shuffles of {settings.attribute!r}"
    header = ["users scored", *VERDICTS, "median upper end"]
    return BenchmarkResult({"results": results}, [TextTable(title, header, table)])


def _audit_shuffled(loaded: LoadedGraph, rows: pa.Table, settings: InferSettings) -> Record:
    """Audit the graph after giving each labelled user all the values of a random other one."""
    ids, cut = rows["id"].to_numpy().copy(), loaded.graph.links.shape.chunking
    is_audited = pc.equal(rows["attribute"], settings.attribute).to_numpy()
    users, places = np.unique(ids[is_audited], return_inverse=True)
    ids[is_audited] = np.random.default_rng(settings.seed).permutation(users)[places]
    rows = rows.set_column(rows.column_names.index("id"), "id", pa.array(ids)).sort_by("id")
    with loaded.engine.stage("shuffle") as stage:
        attributes = stage.map(
            lambda chunk: rows.filter(np.isin(rows["id"], cut.span(chunk))), cut.chunks
        )
    graph = replace(loaded.graph, attributes=attributes)
    (plan,) = plan_attributes(replace(loaded, graph=graph), settings)
    judged = attack_attribute(
        plan, partial(compute_signals, known={}), graph.counts, graph.first_shares
    )
    risk, found_doubts = judged.assessment.risk, doubts(judged)
    return {
        "verdict": verdict(risk, MAX_RISK, not found_doubts, settings.views),
        "risk": risk and asdict(risk),
        "headline": judged.assessment.headline and asdict(judged.assessment.headline),
        "doubts": found_doubts,
    }
