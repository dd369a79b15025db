"""What a verdict on a graph rests on, what it leaves out, and how to make it reach further."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from leakgauge.attributes.scoring.judging import Coverage
from leakgauge.attributes.settings import InferSettings
from leakgauge.report.phrases.views import left_out_by_choice
from leakgauge.report.phrases.wording import NO_PASS_COVERS
from leakgauge.risk.candidates import ENOUGH_HOLDERS
from leakgauge.statistics import Estimate
from leakgauge.tables.schema import quoted

NAMED_VALUES = 10
ASSUMPTIONS = (
    "Nothing from outside this data. An attacker who has more can do better.",
    "The score comes from users who disclosed the attribute, who may differ from those who did "
    "not.",
)


def on_verdict(
    not_covered: Mapping[str, Coverage],
    settings: InferSettings,
    risk: Estimate | None,
    max_risk: float | None,
) -> dict[str, list[str]]:
    """The sentences that follow a pass, and those that follow an inconclusive verdict."""
    left_out = [
        f"On {name!r}, the pass does not cover {'; nor '.join(gaps)}."
        for name, own in not_covered.items()
        if (gaps := list(_gaps(own, settings.views)))
    ]
    left_out += left_out_by_choice(settings.views)
    if "value" in settings.views and any(own.values for own in not_covered.values()):
        left_out.append("Name a value with --protect to demand that a pass covers it.")
    left_out.append(NO_PASS_COVERS)
    is_narrow = risk is not None and max_risk is not None and risk.high <= max_risk
    return {"pass": left_out, "inconclusive": [] if is_narrow else [_advice(settings)]}


def _gaps(coverage: Coverage, views: tuple[str, ...]) -> Iterator[str]:
    if "value" in views:
        if coverage.values:
            named = quoted(coverage.values, most=NAMED_VALUES)
            yield f"the values that under {ENOUGH_HOLDERS} scored users have or lack ({named})"
        if coverage.unnamed_values:
            yield f"the values that are too rare to name ({coverage.unnamed_values:,})"
    if coverage.users_beyond_top_values:
        yield f"each single value beyond --top-values ({coverage.users_beyond_top_values:,} users)"
    if "surest" in views:
        least = coverage.least_surest_share
        yield f"an exposed group of under {least:.0%} of users" if least else "any exposed group"


def _advice(settings: InferSettings) -> str:
    if settings.folds:
        return "--folds scored every labelled user, so only more labels can narrow the interval."
    return (
        "To narrow the interval, score every labelled user with --folds 5, in place of --targets "
        "or --holdout."
    )
