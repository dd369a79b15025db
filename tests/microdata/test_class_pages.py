"""The pages of reidentify and anonymize, from findings that need no Spark."""

from dataclasses import replace

import pandas as pd

from leakgauge.microdata.anonymize.findings import Anonymization, KeptColumn, KeyChange, ValueRows
from leakgauge.microdata.anonymize.page import page as anonymize_page
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.reidentify.audit import measure
from leakgauge.microdata.reidentify.keys import study_keys
from leakgauge.microdata.reidentify.page import page as reidentify_page
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from tidy import measured, task_engine, tidy_table

# In each of three towns, six people are alone at their age and six share it in pairs.
PEOPLE = pd.DataFrame(
    {
        "town": ["Oslo"] * 12 + ["Lima"] * 12 + ["Ica"] * 12,
        "age": [1, 2, 3, 4, 5, 6, 7, 7, 8, 8, 9, 9] * 3,
        "illness": ["flu", "gout"] * 18,
        "home": [number // 2 for number in range(36)],
    }
)
KEYS = ("town", "age")


def page_of_reidentify(people=PEOPLE, **options):
    settings, engine = ReidentifySettings(keys=KEYS, **options), task_engine()
    found, classes = measure(engine, tidy_table(people), settings, 1)
    combinations, remedies, regions = study_keys(engine, classes, (), settings)
    found = replace(found, combinations=combinations, remedies=remedies, regions=regions)
    return reidentify_page(found, settings)


def test_it_says_who_is_exposed_and_which_change_helps():
    page = page_of_reidentify(sensitive=("illness",))
    assert page.exposed[0].startswith("18 of the 36 people can be singled out")
    assert "is to remove age. It leaves 0 unique rows" in page.main.sentences[1]
    assert page.main.shown_charts[0].bars["1 (unique)"].estimate == 0.5
    assert page.advice.if_leaking.changes == {"k": 5, "l": 2}

    safe = page_of_reidentify(pd.concat([PEOPLE] * 2), min_k=2)
    assert safe.exposed[0].endswith("Everyone shares theirs with at least 1 other.")
    assert "at least 2 people" in safe.rule_meaning


def test_households_that_stand_out_are_left_out_of_the_advised_copy():
    page = page_of_reidentify(household="home")
    assert page.risk_meaning.endswith("whose household is like no other.")
    assert page.advice.if_leaking.changes["drop"] == ["home"]


def test_with_a_region_its_rough_estimate_comes_first():
    main = page_of_reidentify(region="town", sampling_fraction=0.5).main
    chart, table = main.shown_charts[0], main.shown_tables[0]
    share = (8 / 9) ** 23  # of a town's 24 people, if its nine ages are equally common
    assert list(chart.bars) == ["Ica", "Lima", "Oslo"]
    assert abs(chart.bars["Oslo"].estimate - share) < 1e-12
    assert table.rows[0][:5] == ["Ica", "12", "6", "24", f"{24 * share:.0f} ({share:.2%})"]


def page_of_anonymize(written, files=("table/",), weights=None, **figures):
    """The page about PEOPLE, with every age suppressed in the `written` table."""
    settings = AnonymizeSettings(keys=KEYS, k=5, sensitive=("illness",), weights=weights)
    before, after = (
        None if table is None else measured(table, keys=KEYS, sensitive=("illness",))
        for table in (PEOPLE, written)
    )
    target = {"k": 5, "l": None, "recoding": "local", "rules": {"--k 5": True}, "obstacles": []}
    if after:
        changes = [
            KeyChange("town", "suppression", 0, 36, 0, 0, [ValueRows("Oslo", 12, 12)]),
            KeyChange("age", "ranges", 1, 0, 0, 36, [ValueRows("*", 0, 36)]),
        ]
        figures |= {"information_loss": 0.5, "suppressed_cells": 36, "changes": changes}
    audits = {"risk": after and after.risk, "caveats": [], "before": before, "after": after}
    return anonymize_page(Anonymization(rows=36, **audits, **target | figures), settings, files)


def test_a_written_table_is_shown_beside_its_input():
    kept = [KeptColumn("illness", 2, 9, False), KeptColumn("home", 18, 4, False)]
    page = page_of_anonymize(PEOPLE.assign(age="*"), kept_columns=kept)
    assert page.outcome == ["The keys lost 50.0% of their information."]
    assert page.exposed[0].startswith("Everyone now shares their keys with at least 11 others.")
    assert ["unique people", "18", "0"] in page.main.tables[0].rows
    assert page.main.charts[0].beside["1 (unique)"] == 0.5
    assert page.advice.if_passing.changes == {"keys": ["town", "age", "home"]}


def test_no_secret_or_weight_is_advised_as_a_key():
    kept = [KeptColumn("Illness", 2, 9, False), KeptColumn("weight", 9, 7, False)]
    kept.append(KeptColumn("home", 18, 4, False))
    page = page_of_anonymize(PEOPLE.assign(age="*"), weights="weight", kept_columns=kept)
    assert "Whoever also knew 'weight' could single out 7 rows" in page.not_covered[0]
    assert page.advice.if_passing.changes == {"keys": ["town", "age", "home"]}


def test_a_table_whose_classes_give_a_secret_away_is_not_advised_for_publication():
    page = page_of_anonymize(PEOPLE.assign(age="*", illness="flu"))
    assert page.advice.if_passing.changes == {"l": 2}
    assert "does not protect the 36 people" in page.not_covered[0]


def test_a_target_that_cannot_be_met_says_why():
    page = page_of_anonymize(None, (), rules={"--k 5": False}, obstacles=["Too few."])
    assert page.outcome == ["The target cannot be met, so no table was written.", "Too few."]
    assert ["unique people", "18", "-"] in page.main.tables[0].rows
    assert page.advice.if_leaking.job == "reidentify"
