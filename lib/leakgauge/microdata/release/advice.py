"""The next command after a table's audit. Each puts one thing right when it is run as printed."""

from __future__ import annotations

from typing import Any

from leakgauge.microdata.headings import is_among
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.findings import TableRisk
from leakgauge.report.page import NextStep
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.sentences import quoted
from leakgauge.statistics import Estimate


def is_within(risk: Estimate, crowd: int | None, settings: KeySettings, k: int | None) -> bool:
    """Whether these figures would pass. Without any gate, the example limit stands in."""
    limit = settings.max_risk if settings.max_risk is not None else 1 if k else EXAMPLE_LIMIT
    return risk.high <= limit and (crowd is None or crowd >= (k or 0))


def role_changes(
    found: TableRisk,
    settings: KeySettings,
    table: Reidentification,
    k: int | None,
    published: Reidentification,
) -> tuple[list[str], dict[str, Any]]:
    """What must change in the columns' roles: sentences, and the options that do it.

    `table` has the figures of the table that was read, and `published` of what is published.
    """
    sentences, changes, dropped = list[str](), dict[str, Any](), list[str]()
    if marks := table.missing_marks:
        sentences.append(f"This takes {quoted(marks)} to mean no answer.")
        changes["missing"] = [*settings.missing, *marks]
    if column := found.repeating_column:
        # Survey weights go with one row for each person.
        is_household = bool(settings.weights) and not settings.household
        sentences.append(
            f"This takes {column!r} to tell "
            f"{'households' if is_household else 'people, or whole households,'} apart."
        )
        changes |= {"household": [column]} if is_household else {"id": column, "household": None}
        changes["keep"] = [each for each in settings.keep if not is_among(each, [column])]
    unnamed = [each for each in found.unnamed_columns if each != found.repeating_column]
    if unnamed and not is_within(found.risk, found.smallest_crowd, settings, k):
        sentences.append(
            f"This leaves out {quoted(unnamed)}, which an outsider is taken to know. To publish "
            "such a column, move it to --keys if they could, and otherwise to --keep or "
            "--sensitive."
        )
        dropped += unnamed
    if revealing := [each.column for each in found.giveaways if each.column]:
        sentences.append(
            f"This leaves out {quoted(revealing)}, for giving too much away. One that follows "
            "from a key could be made a key itself."
        )
        dropped += revealing
    if published.households_stand_out(settings, k or 2) and (
        k or found.singled_out.risk.high > (settings.max_risk or 0)
    ):
        sentences.append("This leaves out the household ids, since whole households stand out.")
        dropped += [each for each in settings.household if not is_among(each, settings.keys)]
    if dropped:
        changes["drop"] = [*settings.drop, *dropped]
        changes["keep"] = [
            each for each in changes.get("keep", settings.keep) if not is_among(each, dropped)
        ]
    return sentences, changes


def accepting_pattern(found: TableRisk, settings: KeySettings, k: int | None) -> bool:
    """Whether it is only the pattern that fails."""
    risk = found.baseline_risks.get("pattern")
    is_enough = risk is not None and is_within(risk, found.named_crowd, settings, k)
    return (
        is_enough
        and bool(found.pattern)
        and not is_within(found.named_risk, found.named_crowd, settings, k)
    )


def without_command(found: TableRisk) -> NextStep | None:
    """What no option can put right."""
    if any(each.column is None for each in found.giveaways):
        return NextStep("Shuffle the released rows, and audit the file again.")
    if found.singled_out.attack.startswith("rows tied by") and found.singled_out.share:
        return NextStep(
            f"The {found.singled_out.attack} can be told apart as whole households or people. Put "
            "that column into bands or leave it out, and run the job again."
        )
    return None


MEND_BY_HAND = NextStep("Put right what the warnings name, and run the job again with --overwrite.")
