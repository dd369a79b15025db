"""The report of `anonymize`: a table before and after its keys were made coarser."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.microdata.anonymize.findings import Anonymization, KeptColumn, KeyChange
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.headings import is_among
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.page import (
    CLASS,
    ONE_ROW_EACH,
    class_sizes_chart,
    household_assumption,
    people,
    rule_meaning,
    who_counts,
)
from leakgauge.report import phrases
from leakgauge.report.page import Advice, AuditPage, Bars, NextStep, Section, TextTable
from leakgauge.report.phrases import exactly, number
from leakgauge.sentences import counted, quoted

METHODS = {"hierarchy": "its hierarchy", "ranges": "ranges", "suppression": "suppression only"}
RECODINGS = {
    "local": "Each class's keys were made only as coarse as that class needs (local recoding).",
    "global": "Each key was made equally coarse for everyone (global recoding).",
}
CELLS = (
    "A generalised cell holds a range or a wider category in place of its value, and a suppressed "
    "one holds *. The loss runs from 0% (every cell exact) to 100% (every cell suppressed)."
)


def page(found: Anonymization, settings: AnonymizeSettings, files: Sequence[str]) -> AuditPage:
    """`files` names those that hold the table, if it was written."""
    before = found.before
    return AuditPage(
        title=f"Anonymizing {people(before.people)} on {', '.join(before.keys)}",
        rule_meaning=rule_meaning(found.k, found.l),
        risk_subject="The risk of the new table",
        risk_meaning=f"It is an exact count: the share of people {_who_counts(found)}.",
        outcome=list(_outcome(found, files)),
        exposed=list(_exposed(found)),
        not_covered=list(_not_covered(found, settings)),
        assumptions=[
            f"The attacker knows each person's keys ({quoted(before.keys)}) and no other column. "
            "It knows that the person is in the table.",
            "It can tell a suppressed or generalised cell from any other, so people hide only "
            "among rows whose keys are written exactly like theirs.",
            *household_assumption(before),
        ],
        advice=_advice(found, settings, files),
        main=Section(
            phrases.EVIDENCE,
            [CLASS, *_changes(found)],
            list(_charts(found)),
            [_before_and_after(found), _keys_table(found)],
        ),
        folded=[
            Section(
                "The values of each key, before and after",
                charts=[_distribution(change, found.rows) for change in found.changes],
                tables=[_distributions_table(found)],
            ),
            Section("The columns that are kept as they were", tables=[_kept_table(found)]),
        ],
    )


def _who_counts(found: Anonymization) -> str:
    if found.after and found.risk and found.risk.estimate:
        return who_counts(found.after)
    return "who are unique on the keys, or whose keys give their secret away"


def _outcome(found: Anonymization, files: Sequence[str]) -> Iterator[str]:
    if not found.is_met:
        yield "The target cannot be met, so no table was written."
        yield from found.obstacles
        return
    yield f"The keys lost {found.information_loss:.1%} of their information."
    if not files:
        yield "The table was not kept, because of --summary-only."


def _exposed(found: Anonymization) -> Iterator[str]:
    before, after = found.before, found.after
    unique = f"{before.exposed.unique:,} of the {people(before.people)} could be singled out"
    if after is None or not found.is_met:
        yield f"In the table as it is, {unique} by their keys."
        if before.household and (in_unique := before.household.people_in_unique):
            yield f"For {people(in_unique)}, no other household has the same keys as theirs."
        return
    others = counted(after.k_anonymity - 1, "other")
    yield f"Everyone now shares their keys with at least {others}. Before, {unique}."
    if exposed := after.exposed.with_one_secret:
        yield (
            f"For {people(exposed)} the keys still give away a secret, because all who share "
            "their keys have one value."
        )


def _most_telling_column(found: Anonymization, but: Sequence[str | None]) -> KeptColumn | None:
    """The kept column that singles out most rows, `but` for those with these headings."""
    telling = [
        column
        for column in found.kept_columns
        if column.unique_rows_with_keys and not is_among(column.column, but)
    ]
    return max(telling, key=lambda column: column.unique_rows_with_keys, default=None)


def _not_covered(found: Anonymization, settings: AnonymizeSettings) -> Iterator[str]:
    if found.after and (exposed := found.after.exposed.with_one_secret):
        yield f"The pass does not protect the {people(exposed)} whose keys give a secret away."
    scope = "The pass is for these keys only."
    if column := _most_telling_column(found, but=settings.sensitive):  # which no outsider knows
        rows = counted(column.unique_rows_with_keys, "row")
        yield f"{scope} Whoever also knew {column.column!r} could single out {rows}."
    else:
        yield f"{scope} An attacker who knows other columns may still single people out."
    if not settings.id:
        yield ONE_ROW_EACH


def _advice(found: Anonymization, settings: AnonymizeSettings, files: Sequence[str]) -> Advice:
    if found.after and found.after.households_stand_out(found.k):
        advice, drop = "Leave the household ids out:", [*settings.drop, settings.household]
        return Advice.always(NextStep(advice, "anonymize", {"drop": drop}, "no-households"))
    if not found.is_met:
        advice = "Name fewer keys, or lower --k or --l. This shows which keys make the target hard:"
        return Advice.always(NextStep(advice, "reidentify", folder_suffix="keys"))
    if found.after and found.after.exposed.with_one_secret and (found.l or 0) < 2:
        advice = (
            "Before you publish, give those who share their keys at least two values of each "
            "secret:"
        )
        step = NextStep(advice, "anonymize", {"l": 2}, "diverse")
        return Advice(if_leaking=step, if_passing=step)
    if not files:
        write = NextStep("Write the table:", "anonymize", {"summary_only": None}, "table")
        return Advice(if_leaking=write, if_passing=write)
    where = f"The table to publish is in {' and '.join(files)} in the result folder, shuffled."
    cannot_be_keys = [*settings.sensitive, settings.weights, settings.household]
    if column := _most_telling_column(found, but=cannot_be_keys):
        publish = NextStep(
            f"{where} If outsiders could know {column.column!r}, make it a key first:",
            "anonymize",
            {"keys": [*found.before.keys, column.column]},
            "more-keys",
        )
    else:
        publish = NextStep(where)
    still_exposed = NextStep("The new table still exposes too many people. Raise --k or --l.")
    return Advice(if_leaking=still_exposed, if_passing=publish)


def _changes(found: Anonymization) -> Iterator[str]:
    if found.is_met:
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


def _kept_table(found: Anonymization) -> TextTable:
    rows = [
        [column.column, f"{column.values:,}", f"{column.unique_rows_with_keys:,}"]
        for column in found.kept_columns
    ]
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
