"""What both reports of `reconstruct` say of the baseline, which may be the secret's pattern."""

from __future__ import annotations

from leakgauge.microdata.reconstruct.findings import Reconstruction
from leakgauge.report.page import TextTable
from leakgauge.report.phrases import views

BASELINES = {
    "commoner value": "the commonest value, for everyone",
    "public columns": "a regression on the public columns, learned from --reference",
    "pattern": "how the secret differs between kinds of people",
}


def risk_meaning(found: Reconstruction) -> str:
    if found.baseline != "pattern":
        return views.RISK_MEANING
    return (
        "A risk of 0 is no better than guessing from how the secret differs between kinds of "
        "people, and 1 is always right."
    )


def assumption(found: Reconstruction) -> str:
    if found.baseline == "pattern":
        return "It already knows how the secret differs between kinds of people (the pattern)."
    return "How the secret differs between kinds of people, it learns only from what is published."


def not_covered(found: Reconstruction) -> list[str]:
    if found.baseline != "pattern":
        return []
    return ["The pattern itself was taken to be known, and the release may well reveal it."]


def baselines_table(found: Reconstruction) -> TextTable:
    rows = [
        [BASELINES[name], baseline.accuracy.percent(), baseline.rare_recall.percent(0)]
        for name, baseline in found.baselines.items()
    ]
    header = ["guessing from", "secrets right", "rarer value found"]
    return TextTable("What can be guessed without any release", header, rows)
