"""The job `reconstruct`: sweep the defenses of a table's counts, and report what gets through."""

from __future__ import annotations

from leakgauge.counts.sweep import Sweep, worst_views
from leakgauge.microdata.cells import load_tidy_frames
from leakgauge.microdata.reconstruct.page import page
from leakgauge.microdata.reconstruct.queries import QueryRelease
from leakgauge.microdata.reconstruct.scoring import (
    Reconstruction,
    SecretRelease,
    advise,
    leaks_again,
)
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.tables import TableRelease
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace


def run(settings: ReconstructSettings, run: Run) -> Outcome:
    """The table, or its classes, come to the driver, and the trials run as Spark tasks."""
    frames = load_tidy_frames(list(run.open_tables().values()), run.workspace)
    kind = (TableRelease if settings.crosstab else QueryRelease).read(frames, settings, run)
    found = reconstruct(kind, run.workspace, run.result)
    return Outcome(found, page(found, settings), needs_proof=False)


def reconstruct(kind: SecretRelease, workspace: Workspace, out: Location) -> Reconstruction:
    settings, table = kind.settings, kind.table
    sweep = Sweep(kind, settings, workspace)
    levels, own_findings = kind.finish(sweep.run(kind.defenses), workspace)
    protection, common = advise(levels)
    caveats = [*kind.caveats, *leaks_again(protection)]
    to_publish = kind.exact_counts if settings.write_release else None
    return Reconstruction(
        **sweep.conclude(levels, caveats, out, to_publish),
        **worst_views(levels),
        **own_findings,
        rows=kind.people,
        rare_rows=kind.rare_people,
        rare_value=table.names[table.rarest],
        # An unnamed value comes last, since its place in the order would hint at it.
        values=sorted(table.names, key=lambda name: name not in table.spellings),
        baseline=settings.baseline,
        baselines=kind.baselines(),
        pattern_risks=kind.pattern_risks(),
        margin=settings.threshold,
        protection=protection,
        common=common,
    )
