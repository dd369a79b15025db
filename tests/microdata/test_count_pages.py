"""The reports of reconstruct and membership, from sweeps that run without Spark."""

import tomllib

import numpy as np
import pandas as pd

import leaky_releases as generated
from leakgauge.counts.defenses import defenses_for
from leakgauge.counts.sweep import Sweep
from leakgauge.counts.sweep_page import SECRET_ATTACKS
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.membership import page as membership_page
from leakgauge.microdata.membership.random_queries import RandomQueries
from leakgauge.microdata.membership.scoring import Membership, roc_rates
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.reconstruct.job import reconstruct
from leakgauge.microdata.reconstruct.page import page
from leakgauge.microdata.reconstruct.queries import QueryRelease
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.settings import ATTACK_NAMES, ReconstructSettings
from leakgauge.microdata.reconstruct.tables import TableRelease
from running import ROOT
from sweeping import Memory, population_of, secret_table, without_spark


def homework(job):
    options = tomllib.loads((ROOT / f"conf/{job}-homework.toml").read_text())
    return {name: value for name, value in options.items() if name != "out"}


def reconstructed(kind):
    with without_spark():
        found = reconstruct(kind, Memory(), Memory())
    return found, page(found, kind.settings)


def first_charts(report):
    return [(chart.title, getattr(chart, "x_axis", "")) for chart in report.main.shown_charts[:2]]


def test_the_reconstruction_homework_opens_with_accuracy_against_error():
    quick = {"trials": 1, "attacks": ["least-squares", "pattern"], "single_target": False}
    people = generated.residents(np.random.default_rng(0), 8)
    table = secret_table(people, people.index % 3 == 0)
    settings = ReconstructSettings(**homework("reconstruct") | quick)
    assert first_charts(reconstructed(QueryRelease(table, settings))[1]) == [
        ("The attack “least-squares”, against each defense", "error of an answer"),
        ("The most accurate attack, against each defense", "error of an answer"),
    ]
    gate = {"defense": ["noise:1,2,3"], "queries": 16}
    settings = ReconstructSettings(**homework("reconstruct") | quick | gate)
    report = reconstructed(QueryRelease(table, settings))[1]
    assert first_charts(report)[0] == ("The risk under each defense", "")


def test_the_membership_homework_opens_with_members_found_against_queries():
    settings = MembershipSettings(**homework("membership"), trials=2, queries=[10, 30, 90])
    people = generated.residents(np.random.default_rng(0), 200)
    kind = RandomQueries(population_of(people, people.index < 20), settings, 3)
    sweep = Sweep(kind, settings, Memory())
    with without_spark():
        levels = sweep.run(defenses_for(["round:6 noise:2 subsample:10"], 20))
    found = Membership(
        **sweep.conclude(levels, [], Memory()),
        members=20,
        non_members=180,
        look_alikes=0,
        nominal_fpr=kind.fpr,
        roc_fprs=roc_rates(180),
        own_queries=False,
        queries_limited=True,
        predicates=None,
    )
    report = membership_page.page(found, settings)
    assert first_charts(report) == [
        ("Members who are found", "queries"),
        ("Others who are wrongly accused", "queries"),
    ]
    first = report.main.shown_charts[0]
    assert "inner-product" in first.caption
    assert [line.label for line in first.lines] == ["round:6", "noise:2", "subsample:10"]


def test_every_attack_has_a_meaning():
    assert set(ATTACK_NAMES) <= set(SECRET_ATTACKS)


def tables_of(holders, protected=(), **options):
    towns = pd.DataFrame({column_name("town"): ["City", "Hamlet", "Port"]})
    values = ["left", "right", "royal"]
    table = SecretTable(towns, np.array(holders), frozenset(), values, values, protected)
    return TableRelease(table, ReconstructSettings(secret="vote", crosstab=["town"], **options))


def test_the_page_of_tables_names_the_table_at_fault_and_no_cell():
    kind = tables_of([[300, 300, 2], [9, 0, 0], [200, 200, 0]], defense=["suppress:5"], trials=2)
    found, report = reconstructed(kind)
    assert (found.certain, found.values) == (9, ["left", "right", "(rare value 1)"])
    assert "9 people are disclosed for certain under suppress:5" in report.exposed[0]
    assert "town (9 people)" in " ".join(report.exposed)
    assert "suppress:5 hides 2 counts" in report.main.sentences[-1]
    assert "Hamlet" not in str(report)
    assert "royal" not in str(report)


def test_the_attacker_is_said_to_know_a_pattern_only_if_there_is_one():
    alike, differing = [[200, 200, 200]] * 3, [[400, 100, 100], [100, 400, 100], [100, 100, 400]]
    for holders, is_known in [(alike, False), (differing, True)]:
        report = reconstructed(tables_of(holders, baseline="pattern", trials=2))[1]
        assert ("already knows" in report.assumptions[-1]) == is_known


def test_tables_cannot_pass_a_protected_value_that_too_few_people_hold():
    holders = [[300, 300, 1], [300, 300, 0], [300, 300, 0]]
    assert reconstructed(tables_of(holders, trials=2))[0].trusted
    found = reconstructed(tables_of(holders, protected=[2], trials=2))[0]
    assert not found.trusted
    assert "--protect" in found.warnings[0]
