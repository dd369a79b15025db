"""The report of `anonymize`: a table before and after its keys were made coarser."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.microdata.anonymize.earlier import UNAUDITED
from leakgauge.microdata.anonymize.findings import MIXED_UNASKED, Anonymization, KeyChange
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.page import (
    CLASS,
    class_sizes_chart,
    people,
    rule_meaning,
)
from leakgauge.microdata.release import advice
from leakgauge.microdata.release import phrases as release
from leakgauge.report import phrases
from leakgauge.report.page import Advice, AuditPage, Bars, NextStep, Section, TextTable
from leakgauge.report.phrases import exactly, number
from leakgauge.sentences import counted, quoted

# A group is named as bearing the loss if it has this share of the rows, and if it can still be told
# at most this share as often as its key's groups are.
MIN_GROUP, UNEVEN = 0.01, 0.7
MOST_NAMED_KEYS = 3
METHODS = {"hierarchy": "its hierarchy", "ranges": "ranges", "suppression": "suppression only"}
RECODINGS = {
    "local": "Each class's keys were made only as coarse as that class needs (local recoding).",
    "global": "Each key was made equally coarse for everyone (global recoding).",
}
UNMET = "The target cannot be met, so no table was written."
UNTRUSTED = "The table cannot pass, so it was not written."
CELLS = (
    "A generalised cell holds a range or a wider category in place of its value, and a suppressed "
    "one holds *. The loss runs from 0% (every cell exact) to 100% (every cell suppressed)."
)


def page(
    found: Anonymization, settings: AnonymizeSettings, is_met: bool, files: Sequence[str]
) -> AuditPage:
    """`is_met` says that the table passes, and `files` names what holds it."""
    before, risk = found.before, found.audit
    not_covered = release.not_covered(risk, settings, found.rows, is_written=True) if risk else ()
    unwritten = UNTRUSTED if found.is_met and not found.trusted else UNMET
    return AuditPage(
        title=f"Anonymizing {people(before.people)} on {', '.join(before.keys)}",
        rule_meaning=rule_meaning(found.k, found.l),
        risk_subject="The risk of the new table",
        risk_meaning=release.risk_meaning(risk) if risk else "",
        outcome=list(_outcome(found, files)) if is_met else [unwritten, *found.obstacles],
        exposed=[_exposed(found), *(release.exposed(risk, settings) if risk else ())],
        not_covered=list(not_covered),
        assumptions=list(release.assumptions(settings)),
        advice=Advice.always(_next_step(found, settings, is_met, files)),
        main=Section(
            phrases.EVIDENCE,
            [CLASS, *_changes(found)],
            list(_charts(found)),
            [
                _before_and_after(found),
                _keys_table(found),
                *([release.views_table(risk)] if risk else []),
            ],
        ),
        folded=[
            Section("Who bears the loss", tables=[_groups_table(found)]),
            Section(
                "The values of each key, before and after",
                charts=[_distribution(change, found.rows) for change in found.changes],
                tables=[_distributions_table(found)],
            ),
            Section("The columns that are kept as they were", tables=[_kept_table(found)]),
        ],
    )


def _outcome(found: Anonymization, files: Sequence[str]) -> Iterator[str]:
    yield f"The keys lost {found.information_loss:.1%} of their information."
    if found.information_loss == 1:
        yield "No key could stay, so the table tells analysts nothing by them."
    if uneven := sorted(_uneven_keys(found))[:MOST_NAMED_KEYS]:
        yield (
            f"The loss is uneven. {' '.join(words for _, words in uneven)} To spare a key, name "
            "it in --importance."
        )
    if found.audited_with:
        yield f"It was audited together with {counted(found.audited_with, 'earlier table')}."
    if not files:
        yield "The table was not kept, because of --summary-only."


def _uneven_keys(found: Anonymization) -> Iterator[tuple[float, str]]:
    """For each key whose loss is uneven: how seldom its worst group is told, and a sentence."""
    for change in (each for each in found.changes if each.groups):
        rows = sum(group.rows for group in change.groups)
        usual = sum(group.rows * group.still_told for group in change.groups) / rows
        large = (group for group in change.groups if group.rows >= MIN_GROUP * found.rows)
        worst = min(large, key=lambda group: group.still_told, default=None)
        if worst and worst.still_told < UNEVEN * usual:
            words = (
                f"Of the {worst.rows:,} rows whose {change.key!r} is {worst.value!r}, "
                f"{worst.still_told:.0%} can still be told to be so, against {usual:.0%} for that "
                "key."
            )
            yield worst.still_told / usual, words


def _exposed(found: Anonymization) -> str:
    before, after = found.before, found.after
    unique = f"{before.exposed.unique:,} of the {people(before.people)} could be singled out"
    if after is None:
        return f"In the table as it is, {unique} by their keys."
    others = counted(after.k_anonymity - 1, "other")
    return f"Everyone now shares their keys with at least {others}. Before, {unique}."


def _next_step(
    found: Anonymization, settings: AnonymizeSettings, is_met: bool, files: Sequence[str]
) -> NextStep:
    def step(words: str, suffix: str, **changes: object) -> NextStep:
        return NextStep(words, "anonymize", {"compare": settings.compare, **changes}, suffix)

    risk, k = found.audit, found.k
    if not (risk and found.after):
        return NextStep("Lower --k or --l, as the reason above says.")
    if UNAUDITED in found.caveats:
        return NextStep(
            "Give the latest result that wrote a table of these people as --compare. If none was "
            "published, give another --ledger, and keep to that one. Add --overwrite."
        )
    if is_met:
        if not files:
            return step("Write the table:", "table", summary_only=None)
        where = f"The table to publish is in {' and '.join(files)} in the result folder, shuffled."
        later = "Give this result as --compare when you anonymize these people again."
        pattern = found.before.audit and found.before.audit.pattern
        has_limit = settings.max_risk is not None or MIXED_UNASKED in found.caveats
        if pattern and settings.baseline == "common" and has_limit:
            words = (
                f"{where} {later} It hides this pattern: {pattern} If you mean to publish the "
                "pattern, try this table, which loses less. To write it in place of this one, give "
                "another --ledger in place of --summary-only:"
            )
            return step(words, "pattern", baseline="pattern", summary_only=True)
        return NextStep(f"{where} {later}")

    sentences, changes = advice.role_changes(risk, settings, found.before, k, found.after)
    if sentences:
        return step(" ".join([*sentences, "Write the table again:"]), "roles", **changes)
    if by_hand := advice.without_command(risk):
        return by_hand
    if any(risk.without_limit(settings)):
        words = "Set a limit on what the table gives away of the secrets:"
        return step(words, "gated", max_risk=phrases.EXAMPLE_LIMIT)
    if found.audited_with and advice.is_within(
        risk.separate_risk, risk.separate_crowd, settings, k
    ):
        if kept := [*settings.keep, *risk.unnamed_columns]:
            words = (
                f"The tables can be joined on {quoted(kept)}. Publish only the earlier one, or "
                "leave those out:"
            )
            return step(words, "apart", drop=[*settings.drop, *kept], keep=None)
        return NextStep("Each table would pass alone, so publish only the earlier one.")
    if found.audited_with and found.trusted:
        return NextStep("The earlier table is over this limit, so no table can pass beside it.")
    return advice.MEND_BY_HAND


def _changes(found: Anonymization) -> Iterator[str]:
    if found.changes:
        generalised = sum(change.generalised_cells for change in found.changes)
        yield (
            f"{RECODINGS[found.recoding]} That generalised {counted(generalised, 'cell')}, "
            f"suppressed {counted(found.suppressed_cells or 0, 'cell')}, and dropped "
            f"{counted(found.dropped_rows or 0, 'row')}."
        )


def _charts(found: Anonymization) -> Iterator[Bars]:
    if found.after is None:
        yield class_sizes_chart(found.before)
        return
    yield class_sizes_chart(found.after, before=found.before)
    yield Bars(
        "The information that each key lost",
        "share of the key's information",
        {change.key: exactly(change.information_loss) for change in found.changes},
    )


def _before_and_after(found: Anonymization) -> TextTable:
    before, after = _figures(found.before), _figures(found.after) if found.after else {}
    rows = [[name, figure, after.get(name, "-")] for name, figure in before.items()]
    return TextTable("Before and after", ["", "before", "after"], rows, printed=True)


def _figures(audit: Reidentification) -> dict[str, str]:
    figures = {
        "risk": number(audit.risk.estimate if audit.risk else None),
        "people in the smallest class (k)": f"{audit.k_anonymity:,}",
        "rows": f"{audit.rows:,}",
        "classes": f"{audit.classes:,}",
        "unique people": f"{audit.exposed.unique:,}",
        "chance of picking the right row": number(audit.prosecutor_risk.average),
    }
    for secret, diversity in audit.sensitive.items():
        figures[f"fewest values of {secret} in a class (l)"] = f"{diversity.distinct_l:,}"
    if audit.sensitive:
        figures["people whose class has one secret"] = f"{audit.exposed.with_one_secret:,}"
    if audit.individual_risk:
        figures["expected re-identifications"] = f"{audit.expected_reidentifications:,.1f}"
    if audit.household:
        figures["unique households"] = f"{audit.household.unique:,}"
    return figures


def _keys_table(found: Anonymization) -> TextTable:
    chosen, rows = found.global_levels, []
    for change in found.changes:
        method = METHODS[change.method] + (f", level {chosen.levels[change.key]}" if chosen else "")
        cells = change.exact_cells, change.generalised_cells, change.suppressed_cells
        loss = f"{change.information_loss:.1%}"
        rows.append([change.key, method, loss, *(f"{count:,}" for count in cells)])
    header = ["key", "made coarser by", "loss", "exact", "generalised", "suppressed"]
    return TextTable("The cells of each key", header, rows, printed=True, caption=CELLS)


def _groups_table(found: Anonymization) -> TextTable:
    rows = []
    for change in found.changes:
        for group in change.groups:
            shares = group.still_told, group.key_loss, group.information_loss
            rows.append([change.key, group.value, f"{group.rows:,}", *map("{:.0%}".format, shares)])
    header = ["key", "value", "rows", "can still be told", "loss in this key", "loss in all keys"]
    return TextTable("The rows that had each value", header, rows)


def _kept_table(found: Anonymization) -> TextTable:
    rows = []
    for kept in found.kept_columns:
        values = f"{kept.values:,}" + (" (nearly unique)" if kept.is_nearly_unique else "")
        rows.append([kept.column, values, f"{kept.unique_rows_with_keys:,}"])
    header = ["column", "different values", "unique rows, if an outsider knew it too"]
    return TextTable("What each would give away", header, rows)


def _distribution(change: KeyChange, rows: int) -> Bars:
    return Bars(
        change.key,
        "share of the input's rows",
        {value.value: exactly(value.after / rows) for value in change.distribution},
        beside={value.value: value.before / rows for value in change.distribution},
    )


def _distributions_table(found: Anonymization) -> TextTable:
    rows = [
        [change.key, value.value, f"{value.before:,}", f"{value.after:,}"]
        for change in found.changes
        for value in change.distribution
    ]
    return TextTable("Rows with each value", ["key", "value", "before", "after"], rows)
