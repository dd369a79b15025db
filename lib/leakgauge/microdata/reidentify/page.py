"""The report of `reidentify`: who stands out in a table on the columns that outsiders know.

The page of `anonymize` speaks of classes too, and uses the public phrases at the end.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from leakgauge.caveats import is_trusted
from leakgauge.microdata.anonymize.hierarchies import can_be_ranged
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.keys import KeyUniqueness
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.release import advice
from leakgauge.microdata.release import phrases as release
from leakgauge.microdata.release.inputs import Original
from leakgauge.report import phrases
from leakgauge.report.page import Advice, AuditPage, Bars, NextStep, Section, TextTable
from leakgauge.report.phrases import exactly, number
from leakgauge.sentences import counted

MOST_SHOWN = 10
ADVISED_K = 5
MAX_UNORDERED_VALUES = 10  # a key with more numbers or dates is advised to go into ranges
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
    regions, by_region, risk = _regions_table(found), bool(settings.region), found.audit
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
        advice=_advice(found, settings, original, rules),
        main=Section(
            phrases.EVIDENCE,
            [f"{CLASS} The smallest has {people(found.k_anonymity)}.", *_best_change(found)],
            [
                _regions_chart(found),
                release.risks_chart(risk, settings.max_risk),
                class_sizes_chart(found),
                _remedies_chart(found),
            ],
            [
                *([regions] if by_region else []),
                release.views_table(risk),
                _small_classes_table(found),
            ],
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
                tables=[
                    _attackers_table(found),
                    _sensitive_table(found),
                    *([] if by_region else [regions]),
                ],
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


def _advice(
    found: Reidentification,
    settings: ReidentifySettings,
    original: Original,
    rules: Mapping[str, bool],
) -> Advice:
    """The first of these that helps: other roles, accepting the pattern, and `anonymize`."""
    risk, k = found.audit, settings.min_k
    assert risk is not None
    sentences, changes = advice.role_changes(risk, settings, found, k, found)
    is_enough = advice.is_within(risk.named_risk, risk.named_crowd, settings, k)
    is_by_household = any(
        is_among(each, changes.get("drop", ())) != is_among(each, settings.drop)
        and "drop" in changes
        for each in settings.household
    )
    if settings.max_risk is None and settings.sensitive:
        changes["max_risk"] = phrases.EXAMPLE_LIMIT

    def step(last: str, job: str, suffix: str, **more: object) -> Advice:
        return Advice.always(NextStep(" ".join([*sentences, last]), job, changes | more, suffix))

    is_passing = is_enough and found.trusted and all(rules.values()) and not sentences
    if is_passing:
        return Advice(
            NextStep(
                "For a verdict, give the highest risk that you accept:",
                "reidentify",
                {"max_risk": phrases.EXAMPLE_LIMIT},
                "gated",
            )
        )
    if by_hand := advice.without_command(risk):
        return Advice.always(by_hand)
    if sentences and (is_enough or risk.repeating_column or found.missing_marks or is_by_household):
        return step("Audit it again:", "reidentify", "roles")
    if advice.accepting_pattern(risk, settings, k):
        last = f"Only the pattern fails: {risk.pattern} If you mean to publish that, accept it:"
        return step(last, "reidentify", "pattern", baseline="pattern")
    doubts = set(found.caveats).difference(risk.without_limit(settings))
    if is_enough and all(each.severity != "doubt" for each in doubts):
        return step("Set a limit for the secrets:", "reidentify", "gated")
    if is_enough or (settings.released and not is_trusted(risk.caveats)):
        return Advice.always(advice.MEND_BY_HAND)
    if advice.is_within(risk.separate_risk, risk.separate_crowd, settings, k):
        return Advice.always(NextStep("Each file would pass alone, so publish only one of them."))
    if settings.control and risk.named_risk.estimate <= (settings.max_risk or 0):
        return Advice.always(NextStep("Give a larger control group, which narrows the interval."))

    k, table = max(2, k) if k else ADVISED_K, original.table
    # The copy is made from the table, which may have other columns than a release of it.
    kept = table.has(changes.get("keep", settings.keep))
    named = [*settings.keys, *settings.sensitive, *kept, settings.id, settings.weights]
    named += settings.household
    dropped = table.has(changes.get("drop", settings.drop))
    if settings.released:
        dropped += [
            heading for name, heading in table.headings.items() if name not in column_names(named)
        ]
    ordered = [
        key
        for key in settings.keys
        if is_among(key, settings.ordered) or _has_ranges(original, key)
    ]
    last = (
        f"Write a copy in which everyone shares their keys with at least {counted(k - 1, 'other')}"
    )
    last += ", and the secrets stay within the limit:" if settings.sensitive else ":"
    return step(last, "anonymize", "anonymized", k=k, ordered=ordered, keep=kept, drop=dropped)


def _has_ranges(original: Original, key: str) -> bool:
    """Whether a key is better put into ranges than suppressed."""
    values = original.values[column_name(key)]
    if len(values) <= MAX_UNORDERED_VALUES or key in original.loader.hierarchies:
        return False
    return column_name(key) in original.table.numbers or can_be_ranged(values.texts.to_pylist())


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
    are_changes = any(keys.change for keys in ranked)
    if are_changes:
        header.append("information lost")
    for keys in ranked[:MOST_SHOWN]:
        figures = [f"{count:,}" for count in (keys.unique_rows, keys.rows_under_5, keys.classes)]
        if are_changes:
            figures.append(number(keys.information_loss, ".1%"))
        rows.append([keys.change or ", ".join(keys.keys), *figures])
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
