"""Sentences and tables that several audits' reports share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from leakgauge.levels import Kind
from leakgauge.report.page import TextTable
from leakgauge.statistics import Estimate, verdict

UNJUDGED = "The risk could not be judged; see the warnings. That does not make the data safe."
NO_PROOF = "No attack clearly beats guessing, which does not prove the data safe."
NO_PASS_COVERS = "No pass covers an attacker who has other data, or a stronger attack."
LOW_RISK = 0.05  # what advice aims for without --max-risk
MOST_PRINTED_LEVELS = 30


def risk_sentence(risk: Estimate) -> str:
    return f"Risk: {risk}, where 0 is no better than guessing and 1 is always right."


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def levels_table(
    title: str,
    levels: Sequence[Kind],
    columns: Mapping[str, Callable[[Kind], str]],
    max_risk: float | None,
    views: Sequence[str] = (),
) -> TextTable:
    """A row for each level of a sweep, with its own verdict if there is a gate."""
    cells = {**columns, "risk (95% interval)": lambda level: str(level.risk or "-")}
    if max_risk is not None:
        cells["verdict"] = lambda level: verdict(level.risk, max_risk, level.trusted, views)
    rows = [[level.spec, *(cell(level) for cell in cells.values())] for level in levels]
    return TextTable(title, ["defense", *cells], rows, len(rows) <= MOST_PRINTED_LEVELS)


def counts_table(counts: Mapping[str, int]) -> TextTable:
    rows = [[name.replace("_", " "), f"{count:,}"] for name, count in counts.items() if count]
    return TextTable("The data", ["what", "count"], rows)
