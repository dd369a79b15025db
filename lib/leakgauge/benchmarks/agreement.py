"""Every method's first guesses on the task engine, beside those on the tiled one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from leakgauge.attributes.audit import audit
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import Source
from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.report.page import TextTable
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.table import Table


def compare(
    source: Source, targets: Table | None, settings: InferSettings, workspace: Workspace
) -> Measured:
    guesses, found, seconds = {}, {}, {}
    for engine in ("task", "tiled"):
        own = replace(settings, methods=("all",), top_k=1, engine=engine)
        place = workspace.within(engine)
        place.root.delete()
        found[engine], seconds[engine] = timed(
            partial(audit, source, targets, own, place.root, place)
        )
        rows = (place / "predictions").read_arrow(["method", "user", "value"]).to_pandas()
        guesses[engine] = rows.set_index(["method", "user"]).value.sort_index()
    shares = (guesses["task"] == guesses["tiled"]).groupby("method").mean()
    precisions = {
        engine: {
            name: score.top_k[0].precision.estimate
            for name, score in own.methods.items()
            if score.top_k
        }
        for engine, own in found.items()
    }
    lines = [
        [
            name,
            f"{shares[name]:.2%}",
            *(f"{own[name]:.3f}" if own else "-" for own in precisions.values()),
        ]
        for name in found["task"].methods
    ]
    header = ["method", "same first guess", "right, task", "right, tiled"]
    title = (
        f"The task engine took {seconds['task']:.1f} s, and the tiled one {seconds['tiled']:.1f} s"
    )
    figures = {"agreement": shares.to_dict(), "precision": precisions, "seconds": seconds}
    figures["trusted"] = {engine: own.trusted for engine, own in found.items()}
    return Measured(figures, [TextTable(title, header, lines)])
