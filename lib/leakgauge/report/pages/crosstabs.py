"""The report of `reconstruct` on cross-tabulations. It names tables, and never a cell."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.microdata.crosstabs.findings import CrosstabAudit
from leakgauge.microdata.crosstabs.scoring import CrosstabLevel, TablesAtFault
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.report.page import AuditPage, Section, TextTable
from leakgauge.report.pages.reconstruction_figures import accuracy_charts, levels_table
from leakgauge.report.phrases import basics, counts, patterns, privacy
from leakgauge.sentences import counted

MOST_FAULTS = 12  # of each kind, that are listed
MOST_NAMED = 3  # tables in one sentence
SCOPE = "The pass is for these tables and their totals, published once. Others add to the leak."


def page(found: CrosstabAudit, settings: ReconstructSettings) -> AuditPage:
    levels, secret, max_risk = found.levels, repr(settings.secret), settings.max_risk
    most_disclosing = max(levels, key=lambda level: level.certain)
    return AuditPage(
        title=f"Reconstructing {secret} for {counted(found.rows, 'row')} from "
        f"{counted(len(found.tables), 'table')}, counting the totals",
        risk_subject=counts.risk_subject(levels),
        is_defended=all(level.level for level in levels),
        risk_meaning=patterns.risk_meaning(found),
        outcome=counts.missing_release(settings.write_release, found.release),
        exposed=[*counts.exposed(levels, secret), *_at_fault(most_disclosing), *_search(found)],
        not_covered=[
            *counts.not_covered(found, levels),
            *privacy.not_covered(levels, found.rows),
            SCOPE,
            *patterns.not_covered(found),
            basics.STRONGER_ATTACKER,
        ],
        assumptions=[
            "The attacker knows which cell of each table every person is in, and sees every "
            "published count and total.",
            "It knows the defense, but not the noise that was drawn.",
            patterns.assumption(found),
        ],
        advice=counts.advice(
            "reconstruct", levels, found.margin, settings.trials, True, found.release
        ),
        main=Section(
            basics.EVIDENCE,
            [*counts.best_attack(levels), _pattern(found), *_suppression(found)],
            [
                *counts.risk_charts(levels, max_risk),
                *counts.views_charts(levels, max_risk),
                *accuracy_charts(found),
            ],
            [levels_table(found, max_risk), _faults_table(most_disclosing)],
        ),
        folded=[
            privacy.section(levels, found.margin, privacy.CHANGED_SECRET, found.rows),
            Section(
                "The attack in detail",
                tables=[
                    counts.views_table(levels),
                    patterns.baselines_table(found),
                    _sizes_table(found),
                ],
            ),
        ],
    )


def _at_fault(level: CrosstabLevel) -> Iterator[str]:
    if alone := [fault for fault in level.at_fault if fault.by_one_cell]:
        named = "; ".join(
            f"{fault.tables[0]} ({counted(fault.people, 'person', 'people')})"
            for fault in alone[:MOST_NAMED]
        )
        yield f"These tables have the most people in cells where everyone has one value: {named}."
    if together := [fault for fault in level.at_fault if not fault.by_one_cell]:
        people = counted(sum(fault.people for fault in together), "person", "people")
        yield f"Several cells together give away {people}, most often in {_named(together[0])}."


def _search(found: CrosstabAudit) -> Iterator[str]:
    if not all(level.certain_is_complete for level in found.levels):
        yield "The tables are too large to search in full, so more may be disclosed for certain."


def _pattern(found: CrosstabAudit) -> str:
    if "pattern" in found.baselines:
        return (
            "How the secret differs between kinds of people is taken to be known, so the risk is "
            "what the counts add about individuals."
        )
    if found.baseline == "pattern":
        return "The tables' columns show no pattern in the secret, so none was taken to be known."
    return (
        "The risk includes the pattern, which is how the secret differs between kinds of people. "
        "If you mean to publish that, --baseline pattern measures the rest."
    )


def _suppression(found: CrosstabAudit) -> Iterator[str]:
    for level in found.levels:
        if level.defense == "suppress" and level.certain:
            yield (
                f"{level.spec} hides {counted(level.hidden, 'count')}, and still discloses "
                f"{counted(level.certain, 'person', 'people')} for certain. It leaves the zeros, "
                "and a hidden count is known to be small."
            )
            return


def _named(fault: TablesAtFault) -> str:
    more = len(fault.tables) - MOST_NAMED
    return "; ".join(fault.tables[:MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def _faults_table(level: CrosstabLevel) -> TextTable:
    rows = []
    for by_one_cell, how in [(True, "one cell"), (False, "several cells together")]:
        faults = [fault for fault in level.at_fault if fault.by_one_cell == by_one_cell]
        rows += [[_named(fault), how, f"{fault.people:,}"] for fault in faults[:MOST_FAULTS]]
    return TextTable(
        f"The tables that disclose most {counts.under(level)}",
        ["tables", "through", "people disclosed for certain"],
        rows,
        caption="One person may be counted for several tables.",
    )


def _sizes_table(found: CrosstabAudit) -> TextTable:
    rows = [[table.name, f"{table.cells:,}", f"{table.smallest_cell:,}"] for table in found.tables]
    header = ["table", "cells", "people in the smallest cell"]
    return TextTable("The tables, and the totals that are published with them", header, rows)
