"""The job `reidentify`: measure a table's risk, find the keys to blame, and link known people."""

from __future__ import annotations

from dataclasses import replace

from leakgauge.engines.tables import parts_for
from leakgauge.microdata.cells import tidy_tables
from leakgauge.microdata.headings import column_names
from leakgauge.microdata.misreads import auxiliary_caveats, spelling_caveats
from leakgauge.microdata.reidentify.audit import measure
from leakgauge.microdata.reidentify.keys import band_caveats, study_keys
from leakgauge.microdata.reidentify.linkage import link
from leakgauge.microdata.reidentify.page import page
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.outcome import Outcome, Run


def run(settings: ReidentifySettings, run: Run) -> Outcome:
    if settings.is_graph:
        from leakgauge.graph.finding import job  # late, as its compiler loads slowly

        return job.run(settings, run)
    opened = list(run.open_tables().values())
    engine, tables = tidy_tables(opened, run.workspace, column_names(settings.ignore_zeros))
    table, parts = tables[0], parts_for(max(given.rows for given in tables))
    found, classes = measure(
        engine, table, settings, parts, settings.sampling_fraction, run.per_person
    )
    caveats = [*found.caveats, *band_caveats(settings.ordered, table.numbers)]

    with engine.stage("find the keys that expose most") as stage:
        combinations, remedies, regions = study_keys(stage, classes, table.numbers, settings)
        caveats += spelling_caveats(stage, table, keys=found.keys)
    linkage = None
    if len(tables) > 1:
        auxiliary = tables[1]
        with engine.stage("match the auxiliary table") as stage:
            linkage = link(stage, classes, table.rows, auxiliary, settings, run.per_person)
            caveats += auxiliary.caveats
            caveats += auxiliary_caveats(stage, table, auxiliary, found.keys)
            caveats += linkage.caveats()

    found = replace(
        found,
        caveats=caveats,
        combinations=combinations,
        remedies=remedies,
        regions=regions,
        linkage=linkage,
    )
    rules = found.meets("--min-k", settings.min_k) if settings.min_k else {}
    return Outcome(found, page(found, settings), rules=rules)
