"""An audit of a table's keys in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.keys import KeyUniqueness
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable
from leakgauge.report.phrases.wording import NO_PASS_COVERS, number
from leakgauge.statistics import Estimate

SHOWN = 10
REACH = "The pass is for these keys and sensitive columns only."
ONE_ROW = "Each row was counted as another person. If one can have several, name their --id."


def page(found: Reidentification) -> Page:
    rows = sum(size * count for size, count in found.class_sizes)
    sizes = [size for size, _ in found.class_sizes]
    shares = [
        total / rows for total in accumulate(size * count for size, count in found.class_sizes)
    ]
    remedies = {"as it is": found.unique_rows} | {
        remedy.change or "": remedy.unique_rows for remedy in found.remedies[:SHOWN]
    }
    charts: list[Bars | Lines] = [
        Lines(
            "Rows in classes up to each size",
            "class size",
            "share of rows",
            [Line("", sizes, shares)],
            log_x=True,
        ),
        Bars(
            "Unique rows after one change",
            "share of rows",
            {name: Estimate(*[unique / rows] * 3) for name, unique in remedies.items()},
            "as it is",
        ),
    ]
    return Page(
        f"Re-identifying {found.people:,} people by {', '.join(found.keys)}",
        list(_verdict(found)),
        charts,
        [table for table in _tables(found) if table.rows],
        [
            "Each person's keys, as exactly as the table has them, and no other column.",
            "The prosecutor knows that the person is in the table. The journalist does not, and "
            "wants any one person. The marketer wants as many as possible.",
            "A missing or suppressed key is a value of its own, which the attacker knows too. "
            "A row whose keys are all suppressed matches nobody.",
        ],
        on_verdict={"pass": [REACH, *[ONE_ROW] * (found.people == found.rows), NO_PASS_COVERS]},
    )


def _verdict(found: Reidentification) -> Iterator[str]:
    assert found.risk is not None
    exposed, people = found.exposed, f"{found.people:,} people"
    if found.people < found.rows:
        people += f", who have {found.rows:,} rows,"
    yield (
        f"{exposed.unique:,} of the {people} are unique on the keys, and the smallest class has "
        f"{found.k_anonymity:,}. With the keys, an attacker picks the right person "
        f"{found.prosecutor_risk.average:.1%} of the time; without them, once in "
        f"{1 / found.baseline:,.0f}."
    )
    counted = "who are unique"
    households = found.household
    if households and households.people_in_unique > max(exposed.unique, exposed.with_one_secret):
        counted = "whose household is unique by its composition"
    elif exposed.with_one_secret > exposed.unique:
        counted = f"whose class gives their secret away ({exposed.with_one_secret:,})"
    elif found.sensitive:
        counted += f"; the class gives the secret away for {exposed.with_one_secret:,}"
    yield f"Risk: {found.risk.estimate:.3g}, the share of people {counted}. It is an exact count."
    yield from _survey_sentences(found)
    estimates = {"Pitman": found.population_unique.pitman, "Zayatz": found.population_unique.zayatz}
    if shown := [f"{share:.2%} ({name})" for name, share in estimates.items() if share is not None]:
        yield f"Of the whole population, an estimated {' or '.join(shown)} are unique."
    if found.linkage:
        linkage = found.linkage
        secrets = "".join(
            f"; {name} is disclosed for {count:,}"
            for name, count in linkage.secrets_disclosed.items()
        )
        yield (
            f"Of the {linkage.people:,} people in the auxiliary table, {linkage.unique_matches:,} "
            f"match uniquely and {linkage.ambiguous_matches:,} ambiguously{secrets}."
        )
    if not found.unique_rows:
        yield (
            "No row stands alone on these keys. An attacker who knows more columns may still "
            "find some."
        )
    elif found.remedies:
        best = found.remedies[0]
        yield (
            f"The single change that helps most is to {best.change}, which leaves "
            f"{best.unique_rows:,} unique rows and loses {best.information_loss:.1%} of the "
            "information in the keys. Bands are tried only for the keys in --ordered. To write a "
            "table in which nobody is unique, run anonymize."
        )


def _survey_sentences(found: Reidentification) -> Iterator[str]:
    if own := found.individual_risk:
        yield (
            f"Matched against a population of {own.population:,.0f}, an expected "
            f"{found.expected_reidentifications:,.1f} records would be re-identified, and "
            f"{own.baseline * found.rows:.2g} without the keys. The highest risk of one record is "
            f"{own.highest:.3g}."
        )
    if households := found.household:
        yield (
            f"Whoever finds one member of a household finds them all, which raises that to "
            f"{households.expected_reidentifications:,.1f}. Of the {households.households:,} "
            f"households, {households.unique:,} are unique by the keys of all their members, and "
            f"{households.people_in_unique:,} people live in those."
        )
        if households.unique:
            yield "Publishing the table without the household ids takes that lead away."


def _tables(found: Reidentification) -> Iterator[TextTable]:
    small = [[str(under.k), f"{under.rows:,}", f"{under.classes:,}"] for under in found.under_k]
    yield TextTable(
        f"Classes smaller than k, of {found.classes:,}", ["k", "rows", "classes"], small, True
    )
    risks = {"prosecutor": found.prosecutor_risk, "journalist": found.journalist_risk}
    chances = [
        [name, number(risk.highest, ".4f"), number(risk.average, ".4f")]
        for name, risk in risks.items()
    ]
    chances += [
        ["marketer", "-", number(found.marketer_risk, ".4f")],
        ["no keys", "-", f"{found.baseline:.2g}"],
    ]
    yield TextTable(
        "The chance of picking the right row", ["attacker", "highest", "average"], chances, True
    )
    yield TextTable(
        "Sensitive columns",
        ["column", "distinct l", "entropy l", "t-closeness", "rows whose class has one value"],
        [
            [
                name,
                str(d.distinct_l),
                f"{d.entropy_l:.2f}",
                number(d.t_closeness),
                f"{d.rows_with_one_secret:,}",
            ]
            for name, d in found.sensitive.items()
        ],
        True,
    )
    yield _exposures("The combinations that expose most", "keys", found.combinations[:SHOWN])
    yield _exposures("The changes that help most", "change", found.remedies[:SHOWN])
    yield TextTable(
        "Back-of-the-envelope share of people who are unique",
        ["region", "rows", "unique rows", "people", "if uniform", "if independent"],
        [
            [
                "all" if region.region is None else region.region,
                f"{region.rows:,}",
                f"{region.unique_rows:,}",
                f"{region.population:,.0f}",
                f"{region.if_uniform:.2%}",
                f"{region.if_independent:.2%}",
            ]
            for region in found.regions
        ],
        printed=1 < len(found.regions) <= SHOWN,
    )


def _exposures(title: str, heading: str, exposures: Sequence[KeyUniqueness]) -> TextTable:
    rows = [
        [
            e.change or ", ".join(e.keys),
            f"{e.unique_rows:,}",
            f"{e.rows_under_5:,}",
            f"{e.classes:,}",
        ]
        for e in exposures
    ]
    header = [heading, "unique rows", "rows in classes under 5", "classes"]
    if any(exposure.change for exposure in exposures):
        header.append("information loss")
        rows = [[*row, number(e.information_loss)] for row, e in zip(rows, exposures, strict=True)]
    return TextTable(title, header, rows)
