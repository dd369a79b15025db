"""Tables that leak only to an attacker who reads the columns, and their safe counterparts."""

import numpy as np
import pandas as pd
import pytest

from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reconstruct.job import reconstruct
from leakgauge.microdata.reconstruct.page import page
from leakgauge.microdata.reconstruct.persons import IS_COUNTED, PERSON, YES
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.tables import TableRelease
from sweeping import Memory, without_spark


def audited(people, defense="none", **options):
    """The table is by the column `cell`. Any `known` is public, and any `person` repeats."""
    public = [name for name in ("cell", "known") if name in people]
    settings = ReconstructSettings(
        secret="secret",
        crosstab=["cell"],
        public=public[1:],
        defense=[defense],
        max_risk=0.2,
        **options,
    )
    holders = people.groupby(list(people)).size().unstack("secret", fill_value=0)
    rows, values = holders.index.to_frame(index=False).astype(str), list(map(str, holders))
    marks = rows[[PERSON]].assign(**{IS_COUNTED: YES}) if PERSON in rows else None
    cells = rows[public].rename(columns=column_name)
    table = SecretTable(cells, holders.to_numpy(), frozenset(), values, values, (), marks)
    with without_spark():
        found = reconstruct(TableRelease(table, settings), Memory(), Memory())
    return found, page(found, settings)


def by_chance(random, is_likely):
    return (random.random(len(is_likely)) < np.where(is_likely, 0.85, 0.1)) * 1


def shift_codes(random):
    site, unit = random.integers(12, size=15_000), random.integers(80, size=15_000)
    codes = [f"{chr(65 + own)}X-{number}q" for own, number in zip(site, unit, strict=True)]
    return pd.DataFrame({"cell": codes, "secret": by_chance(random, site % 4 == 1)})


def weekdays(random):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=15_000), "D")
    secret = by_chance(random, days.weekday > 4)
    return pd.DataFrame({"cell": days.strftime("%d/%m/%Y"), "secret": secret})


def rents(random):
    street = random.permutation(24)[random.integers(24, size=9_000)]
    is_dear = random.random(24)[street] < 0.5
    rent = 10 * np.rint(random.normal(np.where(is_dear, 85, 55), 9)).clip(40, 100).astype(int)
    return pd.DataFrame({"cell": street, "secret": rent})


def diagnoses(random):
    ward = random.integers(16, size=9_000)
    family = np.where(random.random(9_000) < 0.8, ward % 4, random.integers(4, size=9_000))
    codes = [f"{'cfkm'[own]}{random.integers(10, 25)}" for own in family]
    return pd.DataFrame({"cell": ward, "secret": codes})


def commuters(random):
    town = random.integers(50, size=50_000)
    drives = random.random(50_000) < random.uniform(0.4, 0.6, 50)[town]
    return pd.DataFrame({"cell": town, "known": drives, "secret": by_chance(random, drives)})


def visits(random):
    person = np.arange(800).repeat(15)
    cell = random.integers(200, size=len(person))
    return pd.DataFrame(
        {"cell": cell, PERSON: person, "secret": random.integers(2, size=800)[person]}
    )


@pytest.mark.parametrize(
    ("make", "defense"),
    [
        (shift_codes, "laplace:0.1"),
        (weekdays, "laplace:0.1"),
        (rents, "laplace:0.2"),
        (diagnoses, "laplace:0.2"),
        (commuters, "none"),
    ],
)
def test_a_pattern_that_no_single_count_shows_fails_and_its_absence_passes(make, defense):
    random = np.random.default_rng(0)
    people = make(random)
    found = audited(people, defense, trials=4)[0]
    assert found.risk.low > 0.25
    assert "'cell'" in found.pattern or "'known'" in found.pattern
    shuffled = people.assign(secret=random.permutation(people.secret))
    assert audited(shuffled, defense)[0].levels[0].verdict(0.2) == "pass"


def test_where_only_the_pattern_fails_the_page_says_what_it_is_and_how_to_accept_it():
    people = commuters(np.random.default_rng(0))
    found, report = audited(people)
    step = report.advice.if_leaking
    assert "85% of the people whose 'known' is 'True', and for 10% of the others" in step.advice
    assert step.changes == {"baseline": "pattern", "max_risk": 0.2, "defense": ["none"]}
    accepted = audited(people, baseline="pattern")[0]
    assert accepted.risk == found.levels[0].beyond_pattern
    assert accepted.levels[0].verdict(0.2) == "pass"


def test_the_rows_of_one_person_add_up():
    people = visits(np.random.default_rng(0))
    assert audited(people.drop(columns=PERSON))[0].risks["value"].high < 0.15
    found = audited(people)[0]
    assert (found.headline.attack, found.risks["value"].low > 0.25) == ("linked", True)


def with_visitors(*cells):
    """A safe table, and more cells, each given as its rows' persons and secrets."""
    random = np.random.default_rng(0)
    others = {"cell": random.integers(5, size=8_000), "secret": random.integers(2, size=8_000)}
    rows = [(9 + at, *row.split(":")) for at, own in enumerate(cells) for row in own.split()]
    visitors = pd.DataFrame(rows, columns=["cell", PERSON, "secret"]).astype({"secret": int})
    return pd.concat([pd.DataFrame(others | {PERSON: ""}), visitors])


@pytest.mark.parametrize(
    ("cells", "certain"),
    [
        (["a:1", "a:1 b:0", "b:0 c:1", "c:1 :0"], 4),  # from one row to the next
        (["a:1 a:1 :0"], 2),  # only a has two rows
        (["a:1 a:1 b:0 b:0 :1"], 1),  # the count is odd
        (["a:1 b:0", "a:1 b:0"], 0),
        (["a:1 a:1 :0", "b:0 b:1"], 0),  # b shows that a person's value can change
    ],
)
def test_what_the_rows_of_one_person_prove_together_fails_the_gate(cells, certain):
    (level,) = audited(with_visitors(*cells))[0].levels
    assert (level.certain, level.verdict(0.2)) == (certain, "fail" if certain else "pass")
    assert level.certain_is_complete
    assert bool(level.at_fault) == bool(certain)


def test_a_few_who_are_alone_in_a_cell_fail_the_gate_even_under_slight_noise():
    random = np.random.default_rng(0)
    cell = np.append(np.arange(100, 103), random.integers(10, size=20_000))
    people = pd.DataFrame({"cell": cell, "secret": random.integers(2, size=len(cell))})
    levels = audited(people, "none noise:0.05 laplace:20,1")[0].levels
    assert [level.verdict(0.2) for level in levels] == ["fail", "fail", "fail", "pass"]
    assert audited(people, max_certain=3)[0].levels[0].verdict(0.2) == "pass"


@pytest.mark.parametrize(
    ("values", "few"),
    [(range(10, 30), [27, 28, 29]), ([a + b for a in "cfk" for b in "12345"], ["c1", "c4", "c5"])],
)
def test_a_few_whose_secret_must_lie_in_a_narrow_range_or_family_fail_the_gate(values, few):
    random = np.random.default_rng(0)
    cell, secret = random.integers(5, size=20_000), random.choice(values, 20_000)
    people = pd.DataFrame({"cell": [*cell, 9, 9, 9], "secret": [*secret, *few]})
    (level,) = audited(people)[0].levels
    assert (level.certain, level.nearly_certain, level.verdict(0.2)) == (0, 3, "fail")
    assert audited(people[:-3])[0].levels[0].verdict(0.2) == "pass"


def test_a_rare_secret_passes_at_a_small_epsilon():
    random = np.random.default_rng(0)
    secret = (random.random(20_000) < 0.01) * 1
    people = pd.DataFrame({"cell": random.integers(40, size=20_000), "secret": secret})
    assert audited(people, "laplace:0.1")[0].levels[0].verdict(0.2) == "pass"
