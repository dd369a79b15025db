"""What `infer` and `defend` both say: what a pass on a graph leaves out, and how to narrow it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from leakgauge.attributes.scoring.judging import NotCovered
from leakgauge.attributes.settings import InferSettings
from leakgauge.report.page import NextStep
from leakgauge.report.phrases import basics, views
from leakgauge.risk.assessment import ENOUGH_HOLDERS
from leakgauge.sentences import counted
from leakgauge.tables.schema import quoted

MOST_NAMED_VALUES = 10
ADVISED_FOLDS = 5
NOTHING_ELSE = (
    "The attacker has nothing from outside this data. It is scored on users who disclosed the "
    "attribute, who may differ from those who hid it."
)


def not_covered(by_attribute: Mapping[str, NotCovered], settings: InferSettings) -> Iterator[str]:
    for name, coverage in by_attribute.items():
        if gaps := list(_gaps(coverage, settings.views)):
            yield f"For {name!r}, the pass does not cover {'; nor '.join(gaps)}."
    yield from views.left_out_by_choice(settings.views)
    if "value" in settings.views and any(coverage.values for coverage in by_attribute.values()):
        yield "With --protect VALUE, a pass has to cover that value."
    yield basics.STRONGER_ATTACKER


def _gaps(coverage: NotCovered, chosen_views: tuple[str, ...]) -> Iterator[str]:
    if "value" in chosen_views:
        if coverage.values:
            named = quoted(coverage.values, most=MOST_NAMED_VALUES)
            yield f"{named}, which under {ENOUGH_HOLDERS} of the scored users have (or lack)"
        if coverage.unnamed_values:
            yield f"{counted(coverage.unnamed_values, 'value')} too rare to name here"
    if users := coverage.users_beyond_top_values:
        yield f"each of the values beyond --top-values ({counted(users, 'user')} in all)"
    if "surest" in chosen_views:
        least = coverage.least_surest_share
        if least:
            yield f"a leak that affects under {least:.0%} of the users"
        else:
            yield "a leak that affects only some users, because too few were scored to see one"


def score_more_users(job: str, settings: InferSettings) -> NextStep | None:
    """The step that narrows the interval, unless every user with a known value is scored."""
    if settings.folds:
        return None
    return NextStep(
        "Too few users were scored to decide. Score everyone who disclosed the attribute, a fifth "
        "of them at a time:",
        job,
        {"folds": ADVISED_FOLDS, "targets": None, "holdout": None},
        "folds",
    )
