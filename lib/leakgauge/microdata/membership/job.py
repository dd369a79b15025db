"""The job `membership`."""

from __future__ import annotations

from dataclasses import replace

from leakgauge.errors import InputError
from leakgauge.microdata.membership.audit import audit_membership
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.outcome import Outcome, Run, read_result
from leakgauge.report.pages.membership import page


def _common_levels(settings: MembershipSettings, run: Run) -> list[str]:
    folder, summary = read_result(run.workspace.spark, settings.reconstruction)
    if summary["job"] != "reconstruct":
        raise InputError(
            f"--reconstruction {folder} is a result of {summary['job']}, not of reconstruct"
        )
    if summary["common"] is None:
        raise InputError(
            f"in {folder}, rounding, noise and subsampling do not all have a level that stops the "
            "attack. Run reconstruct without --defense, or give --defense here."
        )
    return list(summary["common"]["specs"])


def run(settings: MembershipSettings, run: Run) -> Outcome:
    if settings.reconstruction is not None:
        settings = replace(settings, defense=(*settings.defense, *_common_levels(settings, run)))
    tables = run.open_tables()
    given = tables["table"], tables["population"], run.read_lines(settings.predicates)
    found = audit_membership(*given, settings, run.result / "trials", run.workspace)
    return Outcome(found, page(found, settings, settings.max_risk))
