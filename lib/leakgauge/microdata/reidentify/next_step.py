"""What to do after `reidentify`: change the columns' roles, accept a pattern, or anonymize."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from leakgauge.caveats import is_trusted
from leakgauge.microdata.anonymize.hierarchies import can_be_ranged
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.release import advice
from leakgauge.microdata.release.inputs import Original
from leakgauge.report import phrases
from leakgauge.report.page import Advice, NextStep
from leakgauge.sentences import counted

ADVISED_K = 5
MAX_UNORDERED_VALUES = 10  # a key with more numbers or dates is advised to go into ranges

_TOO_WIDE = NextStep(
    "The interval is too wide for a verdict. It narrows with more people in the smaller of the "
    "table and the control group."
)


def advise(
    found: Reidentification,
    settings: ReidentifySettings,
    original: Original,
    rules: Mapping[str, bool],
) -> Advice:
    risk, k = found.audit, settings.min_k
    assert risk is not None
    if renamed := risk.renamed_columns:
        pairs = [f"released.{ours}={theirs}" for ours, theirs in renamed.items() if theirs]
        if not pairs or len(settings.given("released")) > 1:
            return Advice.always(advice.MEND_BY_HAND)
        keep = [each for each in settings.keep if not is_among(each, list(renamed.values()))]
        words = "The release seems to have other headings for some columns. This names them:"
        named = {"columns": [*settings.columns, *pairs], "keep": keep}
        return Advice.always(NextStep(words, "reidentify", named, "columns"))
    sentences, changes = advice.role_changes(risk, settings, found, k, found)
    is_enough = advice.is_within(risk.named_risk, risk.named_crowd, settings, k)
    limit = {"max_risk": phrases.EXAMPLE_LIMIT} if settings.max_risk is None else {}
    if is_enough and found.trusted and all(rules.values()) and not sentences:
        words = "For a verdict, give the highest risk that you accept:"
        return Advice(NextStep(words, "reidentify", limit, "gated"))
    changes |= limit if settings.sensitive else {}

    def step(last: str, job: str, suffix: str, **more: object) -> Advice:
        return Advice.always(NextStep(" ".join([*sentences, last]), job, changes | more, suffix))

    # After some changes, the figures that we have no longer tell what will follow.
    newly_dropped = set(column_names(changes.get("drop", ()))) - set(column_names(settings.drop))
    is_regrouped = risk.repeating_column or newly_dropped.intersection(
        column_names(settings.household)
    )
    doubts = set(found.caveats).difference(risk.without_limit(settings))
    if by_hand := advice.without_command(risk):
        return Advice.always(by_hand)
    if sentences and (is_enough or is_regrouped or found.missing_marks):
        return step("Audit it again:", "reidentify", "roles")
    if advice.accepting_pattern(risk, settings, k):
        last = f"Only the pattern fails: {risk.pattern} If you mean to publish that, accept it:"
        return step(last, "reidentify", "pattern", baseline="pattern")
    if is_enough and is_trusted(doubts):
        return step("Set a limit for the secrets:", "reidentify", "gated")
    if is_enough or not (sentences or is_trusted(doubts)):
        return Advice.always(advice.MEND_BY_HAND)
    if advice.is_within(risk.separate_risk, risk.separate_crowd, settings, k):
        return Advice.always(NextStep("Each file would pass alone, so publish only one of them."))
    if settings.control and risk.named_risk.estimate <= (settings.max_risk or 0):
        return Advice.always(_TOO_WIDE)

    k = max(2, k) if k else ADVISED_K
    last = (
        f"Write a copy in which everyone shares their keys with at least {counted(k - 1, 'other')}"
    )
    last += ", and the secrets stay within the limit:" if settings.sensitive else ":"
    return step(last, "anonymize", "anonymized", k=k, **_columns_to_write(original, changes))


def _columns_to_write(original: Original, changes: Mapping[str, Any]) -> dict[str, list[str]]:
    """The roles for `anonymize`. It starts from the table, whose columns a release may not have."""
    settings, table = original.settings, original.table
    kept, dropped = (
        table.has(changes.get(name, getattr(settings, name))) for name in ("keep", "drop")
    )
    if settings.given("released"):
        of_people = [settings.id, settings.weights, *settings.household]
        named = [*settings.keys, *settings.sensitive, *kept, *of_people]
        dropped += [each for each in table.headings.values() if not is_among(each, named)]
    ordered = [
        key
        for key in settings.keys
        if is_among(key, settings.ordered) or _has_ranges(original, key)
    ]
    columns = [pair for pair in settings.columns if not pair.startswith(("released.", "control."))]
    return {"columns": columns, "keep": kept, "drop": dropped, "ordered": ordered}


def _has_ranges(original: Original, key: str) -> bool:
    """Whether a key is better put into ranges than suppressed."""
    values = original.values[column_name(key)]
    if len(values) <= MAX_UNORDERED_VALUES or key in original.loader.hierarchies:
        return False
    return column_name(key) in original.table.numbers or can_be_ranged(values.texts.to_pylist())
