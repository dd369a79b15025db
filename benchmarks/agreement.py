"""Whether the task engine and the tiled engine make the same first guesses, for every method."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from benchmarks.timing import BenchmarkResult, timed
from leakgauge.attributes.audit import audit
from leakgauge.attributes.loading import GraphSource
from leakgauge.attributes.settings import InferSettings
from leakgauge.report.page import TextTable
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.table import Table


def compare(
    source: GraphSource, targets: Table | None, settings: InferSettings, workspace: Workspace
) -> BenchmarkResult:
    guesses, found, seconds = {}, {}, {}
    for engine in ("task", "tiled"):
        engine_settings = replace(settings, methods=("all",), top_k=1, engine=engine)
        engine_workspace = workspace.within(engine)
        engine_workspace.root.delete()
        found[engine], seconds[engine] = timed(
            partial(
                audit, source, targets, engine_settings, engine_workspace.root, engine_workspace
            )
        )
        rows = (
            (engine_workspace / "predictions").read_arrow(["method", "user", "value"]).to_pandas()
        )
        guesses[engine] = rows.set_index(["method", "user"]).value.sort_index()
    agreement = (guesses["task"] == guesses["tiled"]).groupby("method").mean()
    precisions = {
        engine: {
            name: score.top_k[0].precision.estimate
            for name, score in result.methods.items()
            if score.top_k
        }
        for engine, result in found.items()
    }
    lines = [
        [
            name,
            f"{agreement[name]:.2%}",
            *(f"{by_method[name]:.3f}" if by_method else "-" for by_method in precisions.values()),
        ]
        for name in found["task"].methods
    ]
    header = ["method", "same first guess", "right on task engine", "right on tiled engine"]
    title = (
        f"The task engine took {seconds['task']:.1f} s, and the tiled one {seconds['tiled']:.1f} s"
    )
    figures = {"agreement": agreement.to_dict(), "precision": precisions, "seconds": seconds}
    figures["trusted"] = {engine: result.trusted for engine, result in found.items()}
    return BenchmarkResult(figures, [TextTable(title, header, lines)])
