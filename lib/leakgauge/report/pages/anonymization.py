"""A table before and after `anonymize`, in words, tables and charts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from leakgauge.microdata.anonymize.anonymization import Anonymization
from leakgauge.microdata.anonymize.changes import KeyChange
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.report.page import Bars, Page, TextTable
from leakgauge.report.pages.reidentification import ONE_ROW
from leakgauge.report.phrases.wording import NO_PASS_COVERS, number
from leakgauge.statistics import Estimate

REACH = (
    "The pass is for these keys only. An outsider who knows a kept column may still find people."
)
METHODS = {"hierarchy": "its hierarchy", "ranges": "ranges", "suppression": "suppression only"}


def page(found: Anonymization, files: Sequence[str], has_id: bool) -> Page:
    """`files` names those that hold the table, if it was written."""
    before, notes = found.before, [REACH]
    if found.after and (exposed := found.after.exposed.with_one_secret):
        notes.append(f"It does not protect the secrets of {exposed:,} people, whose class has one.")
    worst = max(found.kept_columns, key=lambda own: own.unique_rows_with_keys, default=None)
    if worst and worst.unique_rows_with_keys:
        notes.append(
            f"Whoever knew {worst.column!r} too could single out "
            f"{worst.unique_rows_with_keys:,} rows."
        )
    if not has_id:
        notes.append(ONE_ROW)
    tables = [_side_by_side(found), _keys(found), _kept(found), _distributions(found)]
    return Page(
        f"Anonymizing {before.people:,} people on {', '.join(before.keys)}",
        list(_verdict(found, files)),
        [_distribution(change, found.rows) for change in found.changes],
        [table for table in tables if table.rows],
        [
            "Each person's keys, that the person is in the table, and no other column.",
            "The attacker can tell a suppressed or generalised cell from any other, so people "
            "hide only among rows whose keys are written exactly like theirs.",
        ],
        on_verdict={"pass": [*notes, NO_PASS_COVERS]},
    )


def _verdict(found: Anonymization, files: Sequence[str]) -> Iterator[str]:
    before, after = found.before, found.after
    if after is None or not found.is_met:
        yield "The target cannot be met, so no table was written."
        yield from found.obstacles
        return
    yield (
        f"Everyone now shares their keys with at least {after.k_anonymity - 1:,} "
        f"{'other' if after.k_anonymity == 2 else 'others'}. Before, "
        f"{before.exposed.unique:,} of the {before.people:,} people were unique."
    )
    yield (
        f"The keys lost {found.information_loss:.2%} of their information, by {found.recoding} "
        f"recoding: {sum(own.generalised_cells for own in found.changes):,} cells were "
        f"generalised, {found.suppressed_cells:,} are suppressed, and {found.dropped_rows:,} rows "
        "were dropped."
    )
    if exposed := after.exposed.with_one_secret:
        advice = "" if (found.l or 0) > 1 else " To stop that, add --l 2."
        yield f"For {exposed:,} people, the class still gives their secret away.{advice}"
    assert before.risk is not None
    assert after.risk is not None
    yield (
        f"Risk: {after.risk.estimate:.3g}, where it was {before.risk.estimate:.3g}. It is the "
        "share of people who are exposed, counted in the written table as reidentify would."
    )
    if files:
        yield f"The table is in {' and '.join(files)}, in the result folder, in a random order."
    else:
        yield "The table was not kept, because of --summary-only."


def _side_by_side(found: Anonymization) -> TextTable:
    def row(name: str, figure: Callable[[Reidentification], float | None], form: str) -> list[str]:
        after = figure(found.after) if found.after else None
        return [name, number(figure(found.before), form), number(after, form)]

    rows = [
        row("risk", lambda own: own.risk.estimate if own.risk else None, ".3g"),
        row("smallest class (k)", lambda own: own.k_anonymity, ","),
        ["information loss", "-", number(found.information_loss, ".4f")],
        row("rows", lambda own: own.rows, ","),
        row("classes", lambda own: own.classes, ","),
        row("unique people", lambda own: own.exposed.unique, ","),
        row("mean chance of picking the right row", lambda own: own.prosecutor_risk.average, ".3g"),
    ]
    for secret in found.before.sensitive:

        def fewest(own: Reidentification, secret: str = secret) -> int:
            return own.sensitive[secret].distinct_l

        rows.append(row(f"fewest values of {secret} in a class (l)", fewest, ","))
    if found.before.sensitive:
        rows.append(
            row("people whose class has one secret", lambda own: own.exposed.with_one_secret, ",")
        )
    if found.before.individual_risk:
        rows.append(
            row("expected re-identifications", lambda own: own.expected_reidentifications, ",.1f")
        )
    if found.before.household:
        rows.append(
            row(
                "unique households",
                lambda own: own.household.unique if own.household else None,
                ",",
            )
        )
    return TextTable("Before and after", ["", "before", "after"], rows, printed=True)


def _keys(found: Anonymization) -> TextTable:
    chosen, rows = found.global_levels, []
    for own in found.changes:
        level = f", level {chosen.levels[own.key]}" if chosen else ""
        cells = own.exact_cells, own.generalised_cells, own.suppressed_cells
        loss = f"{own.information_loss:.4f}"
        rows.append([own.key, METHODS[own.method] + level, loss, *(f"{n:,}" for n in cells)])
    header = ["key", "recoded by", "loss", "exact", "generalised", "suppressed"]
    return TextTable("The cells of each key", header, rows, printed=True)


def _kept(found: Anonymization) -> TextTable:
    rows = [
        [own.column, f"{own.values:,}", f"{own.unique_rows_with_keys:,}"]
        for own in found.kept_columns
    ]
    header = ["column", "values", "unique rows, if an outsider knew it too"]
    return TextTable("The columns that are kept as they were", header, rows)


def _distribution(change: KeyChange, rows: int) -> Bars:
    return Bars(
        f"{change.key}, before and after",
        "share of the input's rows",
        {own.value: Estimate(*[own.after / rows] * 3) for own in change.distribution},
        before={own.value: own.before / rows for own in change.distribution},
    )


def _distributions(found: Anonymization) -> TextTable:
    rows = [
        [change.key, own.value, f"{own.before:,}", f"{own.after:,}"]
        for change in found.changes
        for own in change.distribution
    ]
    return TextTable("Rows by each key", ["key", "value", "before", "after"], rows)
