"""An audit of cross-tabulations in words, tables and charts. It names tables, and never a cell."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.levels import passing, riskiest
from leakgauge.microdata.crosstabs.audit import CrosstabAudit
from leakgauge.microdata.crosstabs.scoring import CrosstabLevel, Fault
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.report.page import Bars, Page, TextTable
from leakgauge.report.pages.reconstruction import NARROWER, PATTERN_KNOWN, baselines_table
from leakgauge.report.phrases import bits, privacy, wording

MOST_FAULTS = 12  # of each kind, that are listed
MOST_NAMED = 3  # tables in one sentence


def page(found: CrosstabAudit, settings: ReconstructSettings) -> Page:
    levels, secret = found.levels, settings.secret
    reach = (
        "The pass is for these tables and their margins, published once. Others add to the leak."
    )
    if found.baseline == "pattern":
        reach += PATTERN_KNOWN
    columns = {
        "RMSE": lambda level: f"{level.cost:.3g}",
        "hidden": lambda level: f"{level.hidden:,}",
        "right": lambda level: f"{level.attacks[level.strongest_attack].accuracy.estimate:.1%}",
        "certain": lambda level: f"{level.certain:,}",
        **privacy.columns(levels),
    }
    tables = [
        wording.levels_table("Each level", levels, columns, settings.max_risk),
        bits.views_table(levels),
        _faults_table(_most_disclosing(found)),
        baselines_table(found),
        TextTable(
            "The tables and their margins",
            ["table", "cells", "people in the smallest"],
            [[own.name, f"{own.cells:,}", f"{own.smallest_cell:,}"] for own in found.tables],
        ),
    ]
    return Page(
        f"Reconstructing {secret!r} for {found.rows:,} rows from {len(found.tables)} tables and "
        "margins",
        [
            *_verdict(found, secret),
            *privacy.sentences(levels, found.margin, privacy.CHANGED_SECRET, found.rows),
            *privacy.release_sentences(found.release, settings.write_release),
        ],
        [*privacy.charts(levels, found.margin), *_charts(found)],
        [table for table in tables if table.rows],
        [
            "Which cell of each table every person is in, and so the size of every cell.",
            "Each cell's count of each value, in the tables and all their margins, as the defense "
            "leaves it.",
            "The defense and its level, but not the noise drawn.",
            "How the secret goes with the tables' columns, as far as other people show it."
            if found.baseline == "pattern"
            else "Of how the secret goes with the tables' columns, only what the counts teach.",
        ],
        on_verdict=bits.on_verdict(found, levels, reach, [NARROWER] if found.trusted else []),
    )


def _most_disclosing(found: CrosstabAudit) -> CrosstabLevel:
    return max(found.levels, key=lambda level: level.certain)


def _verdict(found: CrosstabAudit, secret: str) -> Iterator[str]:
    worst = riskiest(found.levels)
    right = worst.attacks[worst.strongest_attack].accuracy.estimate
    yield (
        f"From the tables {bits.under(worst)}, {worst.strongest_attack} gets {right:.1%} of the "
        "secrets right. Always guessing the commonest value gets "
        f"{found.baselines['commoner value'].accuracy.estimate:.1%}."
    )
    yield from bits.risk_sentences(found, found.levels, repr(secret))
    yield from _at_fault(_most_disclosing(found))
    if not all(level.certain_is_complete for level in found.levels):
        yield (
            "These tables are too large to search in full, so more people may be certain than are "
            "counted."
        )
    if "pattern" in found.baselines:
        yield (
            "The secret's pattern in the tables' columns is taken to be known, so the risk is what "
            "the counts add about individuals."
        )
    elif found.baseline == "pattern":
        yield "The tables' columns show no pattern in the secret, so none was taken to be known."
    else:
        yield (
            "The risk includes the pattern, which is how the secret differs between groups. If you "
            "mean to publish that, --baseline pattern measures the rest."
        )
    if passed := passing(found.levels, found.margin):
        yield (
            f"The most accurate level tried that keeps the risk within {found.margin:g} is "
            f"{passed[0].spec}, which changes a count by {passed[0].cost:.3g} (RMSE)."
        )
    else:
        yield (
            f"No level tried keeps the risk within {found.margin:g}. Publish fewer or coarser "
            "tables, or try more noise, such as --defense laplace:0.25,0.5,1,2."
        )


def _at_fault(level: CrosstabLevel) -> Iterator[str]:
    if alone := [fault for fault in level.at_fault if fault.by_one_cell]:
        named = "; ".join(f"{own.tables[0]} ({own.people:,})" for own in alone[:MOST_NAMED])
        yield f"Most at fault, by the people in cells where everyone has one value: {named}."
    if together := [fault for fault in level.at_fault if not fault.by_one_cell]:
        people = sum(fault.people for fault in together)
        yield (
            f"For {people:,} of the certain people it takes several cells together, most often of "
            f"{_named(together[0])}."
        )
    if level.certain and level.defense == "suppress":
        yield "Hiding small counts leaves the zeros, and a hidden count is known to be small."


def _named(fault: Fault) -> str:
    more = len(fault.tables) - MOST_NAMED
    return "; ".join(fault.tables[:MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def _faults_table(level: CrosstabLevel) -> TextTable:
    rows = []
    for by_one_cell, how in [(True, "one cell"), (False, "several cells")]:
        own = [fault for fault in level.at_fault if fault.by_one_cell == by_one_cell]
        rows += [[_named(fault), how, f"{fault.people:,}"] for fault in own[:MOST_FAULTS]]
    title = f"The tables most at fault {bits.under(level)}; a person may count for several"
    return TextTable(title, ["tables", "by", "people disclosed for certain"], rows)


def _charts(found: CrosstabAudit) -> Iterator[Bars]:
    risks = {level.spec: level.risk for level in found.levels if level.risk}
    if 0 < len(risks) <= wording.MOST_PRINTED_LEVELS:
        yield Bars("The risk at each level", "risk, where 0 is guessing", risks)
