"""The job `reidentify`."""

from __future__ import annotations

from leakgauge.microdata.reidentify.audit import reidentify
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.outcome import Outcome, Run
from leakgauge.report.pages.reidentification import page


def run(settings: ReidentifySettings, run: Run) -> Outcome:
    tables = run.open_tables()
    found = reidentify(
        tables["table"], tables.get("auxiliary"), settings, run.per_person, run.workspace
    )
    rules = found.meets("--min-k", settings.min_k) if settings.min_k else {}
    return Outcome(found, page(found, settings), rules=rules)
