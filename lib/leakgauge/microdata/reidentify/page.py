"""The report of `reidentify`: who stands out in a table on the columns that outsiders know.

The page of `anonymize` speaks of classes too, and uses the public phrases at the end.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.keys import KeyUniqueness
from leakgauge.microdata.reidentify.next_step import advise
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.release import phrases as release
from leakgauge.microdata.release.inputs import Original
from leakgauge.report import phrases
from leakgauge.report.page import AuditPage, Bars, Section, TextTable
from leakgauge.report.phrases import exactly, number
from leakgauge.sentences import counted

MOST_SHOWN = 10
ROUGH_ESTIMATES = (
    "“If uniform” takes all combinations of the keys to be equally common. “If independent” takes "
    "each key's values as the table has them, but unrelated to the others."
)
CLASS = "A class is all the people who have the same values in every key."
# Each band's name, and the largest size of class in it.
SIZE_BANDS = {"1 (unique)": 1, "2": 2, "3 to 4": 4, "5 to 9": 9, "10 to 19": 19, "20 to 99": 99}
LARGEST_BAND = "100 or more"


def page(
    found: Reidentification,
    settings: ReidentifySettings,
    original: Original,
    rules: Mapping[str, bool],
) -> AuditPage:
    # With --region, the rough estimate by region is what the user asked for, so it comes first.
    regions, risk = [_regions_table(found)], found.audit
    leading, trailing = (regions, []) if settings.region else ([], regions)
    assert risk is not None
    title = f"Re-identifying {people(found.people)}"
    if settings.released:
        title = f"Attacking {counted(len(settings.given('released')), 'released file')}"
    return AuditPage(
        title=f"{title} by {', '.join(settings.keys)}",
        rule_meaning=rule_meaning(settings.min_k),
        risk_meaning=release.risk_meaning(risk),
        exposed=[
            *release.exposed(risk, settings),
            *(() if settings.released else _exposed(found)),
            *_exposed_in_survey(found),
            *_linked(found),
        ],
        not_covered=list(release.not_covered(risk, settings, original.table.rows)),
        assumptions=list(release.assumptions(settings)),
        advice=advise(found, settings, original, rules),
        main=Section(
            phrases.EVIDENCE,
            [f"{CLASS} The smallest has {people(found.k_anonymity)}.", *_best_change(found)],
            [
                _regions_chart(found),
                release.risks_chart(risk, settings.max_risk),
                class_sizes_chart(found),
                _remedies_chart(found),
            ],
            [*leading, release.views_table(risk), _small_classes_table(found)],
        ),
        folded=[
            Section(
                "Which keys expose most, and which changes help",
                tables=[
                    _keys_table("The keys that expose most", "keys", found.combinations),
                    _keys_table("The changes that help most", "change", found.remedies),
                ],
            ),
            Section(
                "Other measures of the risk",
                list(_in_population(found)),
                tables=[_attackers_table(found), _sensitive_table(found), *trailing],
            ),
        ],
    )


def _exposed(found: Reidentification) -> Iterator[str]:
    exposed = found.exposed
    rows = f", who have {found.rows:,} rows," if found.people < found.rows else ""
    if exposed.unique:
        yield (
            f"{exposed.unique:,} of the {people(found.people)}{rows} are unique on the keys alone."
        )
    else:
        others = counted(found.k_anonymity - 1, "other")
        yield f"Nobody is unique on the keys. Everyone shares theirs with at least {others}."
    yield (
        "With someone's keys, an attacker picks the right row "
        f"{phrases.share(found.prosecutor_risk.average or 0)} of the time. Without them, it is "
        f"right once in {1 / found.baseline:,.0f} tries."
    )


def _exposed_in_survey(found: Reidentification) -> Iterator[str]:
    if individual := found.individual_risk:
        yield (
            f"Matched against the whole population of {individual.population:,.0f}, an expected "
            f"{found.expected_reidentifications:,.1f} records would be re-identified, or "
            f"{individual.baseline * found.rows:.2g} without the keys. The highest risk of one "
            f"record is {individual.highest:.3g}."
        )
    if households := found.household:
        yield (
            "Whoever finds one member of a household finds them all, which raises that to "
            f"{households.expected_reidentifications:,.1f} records."
        )
        remedy = " Leaving out the household ids takes that lead away." if households.unique else ""
        yield (
            f"The keys of all members together single out {households.unique:,} of the "
            f"{counted(households.households, 'household')}, with "
            f"{people(households.people_in_unique)} in them.{remedy}"
        )


def _linked(found: Reidentification) -> Iterator[str]:
    if linkage := found.linkage:
        secrets = "".join(
            f" That discloses {name!r} for {people(count)}."
            for name, count in linkage.secrets_disclosed.items()
        )
        yield (
            f"Of the {people(linkage.people)} in the attacker's own list (--auxiliary), "
            f"{linkage.unique_matches:,} can be matched to exactly one row, and "
            f"{linkage.ambiguous_matches:,} only ambiguously.{secrets}"
        )


def _best_change(found: Reidentification) -> Iterator[str]:
    if found.unique_rows and found.remedies:
        best = found.remedies[0]
        yield (
            f"The single change that helps most is to {best.change}. It leaves "
            f"{counted(best.unique_rows, 'unique row')}, and loses {best.information_loss:.1%} of "
            "the information in the keys. Bands are tried only for the keys in --ordered."
        )


def _regions_chart(found: Reidentification) -> Bars:
    """Without --region it has too few bars to be shown."""
    largest = [(one.region, one) for one in found.regions[:MOST_SHOWN] if one.region is not None]
    return Bars(
        "A rough estimate of who is unique in each region",
        "share of the region's population",
        {name or "(missing)": exactly(one.if_uniform) for name, one in largest},
        beside={name or "(missing)": one.if_independent for name, one in largest},
        legend=("if independent", "if uniform"),
        caption=ROUGH_ESTIMATES,
    )


def _remedies_chart(found: Reidentification) -> Bars:
    rows = sum(size * count for size, count in found.class_sizes)
    unique = {"as it is": found.unique_rows} | {
        remedy.change or "": remedy.unique_rows for remedy in found.remedies[:MOST_SHOWN]
    }
    return Bars(
        "Unique rows that are left after one change",
        "share of all rows",
        {change: exactly(count / rows) for change, count in unique.items()},
        "as it is",
    )


def _small_classes_table(found: Reidentification) -> TextTable:
    rows = [[str(small.k), f"{small.rows:,}", f"{small.classes:,}"] for small in found.under_k]
    header = ["fewer people than", "rows in such classes", f"classes, of {found.classes:,}"]
    return TextTable("Small classes (of people who have the same keys)", header, rows, printed=True)


def _keys_table(title: str, heading: str, ranked: Sequence[KeyUniqueness]) -> TextTable:
    header, rows = [heading, "unique rows", "rows in classes under 5", "classes"], []
    for keys in ranked[:MOST_SHOWN]:
        figures = [f"{count:,}" for count in (keys.unique_rows, keys.rows_under_5, keys.classes)]
        loss = [number(keys.information_loss, ".1%")] if keys.change else []
        rows.append([keys.change or ", ".join(keys.keys), *figures, *loss])
    header += ["information lost"] if any(keys.change for keys in ranked) else []
    return TextTable(title, header, rows)


def _in_population(found: Reidentification) -> Iterator[str]:
    unique = found.population_unique
    estimates = {"Pitman's model": unique.pitman, "Zayatz's": unique.zayatz}
    if shown := [
        f"{share:.2%} by {name}" for name, share in estimates.items() if share is not None
    ]:
        yield (
            "The table is a sample. Estimated from the sizes of its classes, the share of the "
            f"whole population who are unique on these keys is {', or '.join(shown)}."
        )


def _attackers_table(found: Reidentification) -> TextTable:
    chances = {
        "knows that the person is in the table (“prosecutor”)": found.prosecutor_risk,
        "does not know that, and wants any one person (“journalist”)": found.journalist_risk,
    }
    rows = [
        [attacker, number(chance.highest, ".4f"), number(chance.average, ".4f")]
        for attacker, chance in chances.items()
    ]
    rows += [
        ["wants as many people as possible (“marketer”)", "-", number(found.marketer_risk, ".4f")],
        ["knows no keys", "-", f"{found.baseline:.2g}"],
    ]
    header = ["an attacker who", "for the most exposed row", "on average"]
    return TextTable("The chance of picking the right row", header, rows)


def _sensitive_table(found: Reidentification) -> TextTable:
    return TextTable(
        "How varied the secrets are within a class",
        ["column", "distinct l", "entropy l", "t-closeness", "rows whose class has one value"],
        [
            [
                name,
                str(diversity.distinct_l),
                f"{diversity.entropy_l:.2f}",
                number(diversity.t_closeness),
                f"{diversity.rows_with_one_secret:,}",
            ]
            for name, diversity in found.sensitive.items()
        ],
        caption="Distinct l is the fewest different values in any class. Entropy l is the same, "
        "but counts a rare value for less. t-closeness is the furthest that a class's values lie "
        "from the whole table's, from 0 (the same mix) to 1.",
    )


def _regions_table(found: Reidentification) -> TextTable:
    return TextTable(
        "A rough estimate of the people in the population who are unique",
        ["region", "rows", "unique rows", "population", "if uniform", "if independent"],
        [
            [
                "all" if region.region is None else region.region,
                f"{region.rows:,}",
                f"{region.unique_rows:,}",
                f"{region.population:,.0f}",
                f"{region.if_uniform * region.population:,.0f} ({region.if_uniform:.2%})",
                f"{region.if_independent * region.population:,.0f} ({region.if_independent:.2%})",
            ]
            for region in found.regions
        ],
        caption=ROUGH_ESTIMATES,
    )


def people(count: int) -> str:
    return counted(count, "person", "people")


def rule_meaning(k: int | None, least_values: int | None = None) -> str:
    if not k:
        return ""
    rule = f"The rule is at least {people(k)} for each combination of keys that occurs"
    if not least_values:
        return f"{rule}."
    return f"{rule}, with {counted(least_values, 'different value')} of each secret among them."


def class_sizes_chart(found: Reidentification, before: Reidentification | None = None) -> Bars:
    return Bars(
        "How many people share the same keys",
        "rows in classes of that size",
        {band: exactly(share) for band, share in _shares_by_size(found).items()},
        beside=_shares_by_size(before) if before else {},
        caption="The smaller a person's class, the easier it is to pick their row.",
    )


def _shares_by_size(found: Reidentification) -> dict[str, float]:
    """The share of the rows that lie in classes of each band of sizes."""
    rows = dict.fromkeys([*SIZE_BANDS, LARGEST_BAND], 0)
    for size, classes in found.class_sizes:
        band = next((name for name, most in SIZE_BANDS.items() if size <= most), LARGEST_BAND)
        rows[band] += size * classes
    total = sum(rows.values())
    return {band: count / total for band, count in rows.items()}
