"""What the pages of reidentify and anonymize say."""

import pandas as pd

import leakgauge

# In each of three towns, six people are alone at their age and six share it in pairs.
PEOPLE = pd.DataFrame(
    {
        "town": ["Oslo"] * 12 + ["Lima"] * 12 + ["Ica"] * 12,
        "age": [1, 2, 3, 4, 5, 6, 7, 7, 8, 8, 9, 9] * 3,
    }
)
KEYS = ("town", "age")


def page_of(job, people=PEOPLE, **options):
    return job(table=people, keys=KEYS, **options)._outcome.page


def test_it_says_who_is_exposed_and_which_change_helps(spark):
    page = page_of(leakgauge.reidentify)
    assert page.exposed[0].startswith("50.0% of the people can be singled out")
    assert "is to remove age. It leaves 0 unique rows" in page.main.sentences[1]
    assert page.main.shown_charts[0].bars["1 (unique)"].estimate == 0.5
    assert page.advice.if_leaking.changes["k"] == 5

    safe = page_of(leakgauge.reidentify, pd.concat([PEOPLE] * 2), min_k=2)
    assert safe.exposed[1].endswith("Everyone shares theirs with at least 1 other.")
    assert "at least 2 people" in safe.rule_meaning


def test_with_a_region_its_rough_estimate_comes_first(spark):
    main = page_of(leakgauge.reidentify, region="town", sampling_fraction=0.5).main
    chart, table = main.shown_charts[0], main.shown_tables[0]
    share = (8 / 9) ** 23  # of a town's 24 people, if its nine ages are equally common
    assert list(chart.bars) == ["Ica", "Lima", "Oslo"]
    assert abs(chart.bars["Oslo"].estimate - share) < 1e-12
    assert table.rows[0][:5] == ["Ica", "12", "6", "24", f"{24 * share:.0f} ({share:.2%})"]


def test_a_written_table_is_shown_beside_its_input_with_those_who_bear_the_loss(spark):
    """The twelve people of one town all differ in age, and nobody else is as old."""
    people = pd.DataFrame(
        {"town": ["Oslo"] * 36 + ["Ica"] * 12, "age": [30] * 36 + [*range(60, 72)]}
    )
    people = pd.concat([people, people.assign(town="Lima", age=40)[:12]])
    page = page_of(leakgauge.anonymize, people, k=5)
    assert page.outcome == ["The keys lost 10.0% of their information."]
    assert ["unique people", "12", "0"] in page.main.tables[0].rows
    assert ["town", "Ica", "12", "100%", "0%", "50%"] in page.folded[0].tables[0].rows


def test_a_group_that_can_no_longer_be_told_is_named(spark):
    people = pd.DataFrame({"town": [f"t{n}" for n in range(40)] * 5, "age": 30})
    people = pd.concat([people, people[:12].assign(age=90)])
    page = page_of(leakgauge.anonymize, people, k=5, importance="town")
    assert "Of the 12 rows whose 'age' is '90', 0% can still be told" in page.outcome[1]
