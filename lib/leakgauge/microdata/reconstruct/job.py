"""The job `reconstruct`."""

from __future__ import annotations

from leakgauge.microdata.crosstabs.audit import audit_crosstabs
from leakgauge.microdata.reconstruct.audit import reconstruct
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.outcome import Outcome, Run
from leakgauge.report.pages import crosstabs, reconstruction


def run(settings: ReconstructSettings, run: Run) -> Outcome:
    tables = run.open_tables()
    given = tables["table"], tables.get("reference")
    estimates = run.per_person and run.per_person / "estimates"
    if settings.crosstab:
        audit = audit_crosstabs(*given, settings, run.result, estimates, run.workspace)
        outcome = Outcome(audit, crosstabs.page(audit, settings), needs_proof=False)
    else:
        lines = run.read_lines(settings.predicates)
        found = reconstruct(*given, lines, settings, run.result, estimates, run.workspace)
        outcome = Outcome(found, reconstruction.page(found, settings), needs_proof=False)
    run.add_release_csv()
    return outcome
