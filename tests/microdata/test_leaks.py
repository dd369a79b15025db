"""Tables and statistics that leak where an average over like people shows little; and safe ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import leakgauge
import leaky_releases as generated
from leakgauge import InputError
from leakgauge.counts.defenses import Defense
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.membership.random_queries import RandomQueries
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.patterns import learn_log_odds
from leakgauge.microdata.reconstruct.known_patterns import pattern_of_people
from leakgauge.microdata.reconstruct.queries import QueryRelease
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from running import run_here, summary_of
from sweeping import levels_of, population_of, secret_table

PUBLIC = ["postcode", "age", "sex", "income"]


def reconstruction_level(pattern, defense, queries=800, **options):
    """A level of 400 rows, without Spark."""
    people = generated.with_secret(np.random.default_rng(0), pattern)
    settings = ReconstructSettings(public=PUBLIC, secret="secret", queries=queries, **options)
    kind = QueryRelease(secret_table(people[PUBLIC], people.secret), settings)
    return levels_of(kind, [defense])[0]


@pytest.mark.parametrize(
    ("pattern", "least"), [("postcodes", 0.7), ("ages", 0.45), ("two columns", 0.8)]
)
def test_answers_that_teach_a_pattern_fail(pattern, least):
    level = reconstruction_level(pattern, Defense("noise", 25), attacks="pattern", trials=5)
    assert level.risks["value"].estimate > least
    assert level.risk.low > 0.3


def test_bayes_starts_from_the_pattern_that_it_learns():
    options = {"attacks": ["bayes-alike", "bayes"], "trials": 1}
    attacks = reconstruction_level("two columns", Defense("noise", 12), **options).attacks
    assert (
        attacks["bayes"].accuracy.estimate > 0.9 > 0.75 > attacks["bayes-alike"].accuracy.estimate
    )


@pytest.mark.parametrize(("pattern", "noise"), [("postcodes", 2_000), ("none", 100)])
def test_answers_that_teach_nothing_pass(pattern, noise):
    level = reconstruction_level(pattern, Defense("noise", noise), attacks="least-squares,pattern")
    assert level.trusted
    assert level.risk.high <= 0.2


def test_a_pattern_in_known_secrets_gives_their_rates():
    people = generated.with_secret(np.random.default_rng(0), "postcodes", 4_000)
    groupings = find_groupings(people[PUBLIC].astype(str), np.ones(4_000), 300)
    odds = learn_log_odds(groupings, people.secret.to_numpy(), np.ones(4_000))
    expected = np.where(generated.PATTERNS["postcodes"](people), 0.95, 0.02)
    assert expit(logit(people.secret.mean()) + odds) == pytest.approx(expected, abs=0.03)


def reconstruct(spark, folder, people, *options):
    people.to_csv(folder / "people.csv", index_label="name")
    options += ("--table", folder / "people.csv", "--public", ",".join(PUBLIC), "--secret=secret")
    options += ("--no-single-target", "--max-risk=0.2", "--overwrite", "--out", folder / "out")
    return run_here(spark, "reconstruct", *options), summary_of(folder / "out")


def test_a_pattern_fails_unless_it_is_the_baseline_and_individuals_still_do(spark, tmp_path):
    people = generated.with_secret(np.random.default_rng(0), "postcodes", 160)
    options = "--queries=320", "--trials=4", "--defense", "none", "noise:16", "--id=name"
    code, summary = reconstruct(spark, tmp_path, people, *options)
    assert (code, [level["verdict"] for level in summary["levels"]]) == (3, ["fail", "fail"])
    assert [level["certain"] for level in summary["levels"]] == [160, 0]
    assert summary["pattern_risks"]["value"] > 0.8
    assert "160 people are disclosed for certain" in " ".join(summary["text"])
    estimates = pd.read_parquet(tmp_path / "out/estimates")
    assert list(estimates) == ["defense", "level", "name", *PUBLIC, "probability", "status"]
    exact = estimates.query("defense == 'none'").astype({"name": int}).sort_values("name")
    assert list(exact.status) == [f"certain {bit}" for bit in people.secret]

    options = "--queries=320", "--trials=8", "--defense", "none", "noise:30", "--baseline=pattern"
    _, summary = reconstruct(spark, tmp_path, people, *options, "--summary-only")
    assert [level["verdict"] for level in summary["levels"]] == ["fail", "pass"]
    assert summary["cheapest_passing"] == summary["protection"]["noise"]["spec"] == "noise:30"
    assert not (tmp_path / "out/estimates").exists()


def test_without_a_limit_on_the_queries_the_risk_grows_and_nothing_passes(spark, tmp_path):
    people = generated.with_secret(np.random.default_rng(0), "none", 40)
    options = "--defense=noise:7", "--risk=average", "--attacks=bayes", "--trials=6"
    code, summary = reconstruct(
        spark, tmp_path, people.assign(secret=people.index % 10 == 0), *options
    )
    (level,) = summary["levels"]
    risks = {own["queries"]: own["risk"]["estimate"] for own in level["growth"]}
    assert (code, level["holds_up_to"]) == (4, 80)
    assert risks[80] < 0.2 < 0.9 < risks[max(risks)]
    assert "--queries" in summary["warnings"][0]
    code, summary = reconstruct(
        spark, tmp_path, people.assign(secret=people.index % 10 == 0), *options, "--as-published"
    )
    assert (summary["trusted"], summary["queries"], summary["levels"][0]["growth"]) == (
        False,
        80,
        [],
    )


def test_predicates_that_fail_or_match_nobody_cannot_pass(spark):
    people = generated.with_secret(np.random.default_rng(0), "none", 100)
    table = spark.createDataFrame(people.assign(income=people.income.map("{:,}".format)))
    options = {"table": table, "public": PUBLIC, "secret": "secret", "defense": "none", "trials": 1}
    limits = [0, *sorted(people.income)]
    with pytest.raises(InputError, match=r"'income <= 0' fails on a cell.*replace\(income"):
        leakgauge.reconstruct(
            **options, predicates=["age > 3", *(f"income <= {n}" for n in limits)]
        )
    advised = [f"double(replace(income, ',', '')) <= {limit}" for limit in limits]
    with leakgauge.reconstruct(**options, predicates=advised) as result:
        assert (result.risk.estimate, result.findings.certain, result.trusted) == (1, 100, True)
        assert vars(result.findings.predicates) == {
            "count": 101,
            "matching_nobody": 1,
            "matching_everybody": 1,
        }
    with leakgauge.reconstruct(
        **options, predicates=["sex = 'F'", "sex = 'M'", "age > 50"]
    ) as result:
        assert not result.trusted
        assert "2 matched nobody" in " ".join(result.warnings)


def membership_level(people, is_member, defense, **options):
    settings = MembershipSettings(public=list(people), **options)
    return levels_of(RandomQueries(population_of(people, is_member), settings, 1), [defense])[0]


def test_members_of_a_kind_are_found_and_others_are_not():
    town, noise = generated.clinics(np.random.default_rng(0)), Defense("noise", 120)
    options = {"queries": 2_000, "trials": 3, "fpr": 0.001}
    assert membership_level(town, town.age > 84, noise, **options).risk.estimate > 0.4
    assert membership_level(town, town.index % 19 == 0, noise, **options).risk.estimate < 0.12


def test_members_who_are_one_clinic_fail_until_the_noise_hides_it(spark):
    town = spark.createDataFrame(generated.clinics(np.random.default_rng(0)))
    options = {"public": town.columns, "queries": 2_000, "defense": "noise:120,5000", "trials": 6}
    with leakgauge.membership(
        table=town.where("clinic = 'C3'"), population=town, **options
    ) as result:
        leaking, safe = result.findings.levels
    assert leaking.risk.estimate > 0.85
    assert safe.trusted
    assert safe.risk.high < 0.2


@pytest.mark.parametrize(
    ("columns", "defense"), [(["country"], Defense()), (["age", "street"], Defense("round", 999))]
)
def test_answers_that_say_nothing_accuse_nobody(columns, defense):
    town = generated.clinics(np.random.default_rng(0), 2_000).assign(country="same")
    level = membership_level(town[columns], town.index < 30, defense, queries=200, trials=1)
    assert {rates.tpr.estimate for rates in level.rates if rates.attack != "inner-product"} == {0}


def test_what_a_household_shares_is_no_known_pattern():
    random = np.random.default_rng(0)
    homes = random.permutation(200) % 40
    public = pd.DataFrame({"home": homes, "age": random.integers(90, size=200)}).astype(str)
    bits = random.permutation(40)[homes] < 15
    pattern = pattern_of_people(secret_table(public, bits, public), None, 0)
    assert pattern is None or np.mean(pattern.chances.argmax(axis=1) == bits) < 0.8


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_no_attack_on_random_queries_beats_the_ceiling(kind):
    """The secret and the members are independent of all else."""
    defense = Defense(kind, 1).calibrated(20, 1e-6)
    level = reconstruction_level("none", defense, queries=20, trials=4)
    assert level.risks["value"].low <= level.ceiling == defense.guarantee.ceiling
    people = generated.with_secret(np.random.default_rng(0), "none")
    level = membership_level(people[PUBLIC], people.secret, defense, queries=20, fpr=0.01)
    assert level.risk.estimate < defense.guarantee.ceiling + 0.03
