"""Tables and statistics that leak where an average over like people shows little; and safe ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import leakgauge
import leaky_releases as generated
from leakgauge import InputError
from leakgauge.counts.defenses import Defense
from leakgauge.counts.publishing import Accountant
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.membership.trials import RandomQueryTrials
from leakgauge.microdata.patterns import PATTERN_DRAWS, learn_log_odds
from leakgauge.microdata.predicates import hash_inputs
from leakgauge.microdata.reconstruct.baselines import pattern_chances
from leakgauge.microdata.reconstruct.scoring import LevelScorer
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.trials import QueryTrials
from leakgauge.risk.bits import Truth
from running import run_here, summary_of

PUBLIC = ["postcode", "age", "sex", "income"]


def groupings_of(public):
    texts = public.astype(str)
    return texts, find_groupings(texts, {"age", "income", "street"}, np.ones(len(public)), 300)


def reconstruction_level(pattern, noise, attacks, trials=5):
    """The level of 400 rows and 800 queries, without Spark."""
    people = generated.with_secret(np.random.default_rng(0), pattern)
    settings = ReconstructSettings(public=tuple(PUBLIC), secret="secret", attacks=attacks)
    texts, groupings = groupings_of(people[PUBLIC])
    truth = Truth(people.secret.to_numpy(float), 1.0 - people.secret.to_numpy())
    inputs, accountant = hash_inputs(texts, settings), Accountant(800, 1e-6)
    run = QueryTrials(inputs, None, 800, groupings, truth, pattern != "none", settings, accountant)
    rows = [row for trial in range(trials) for row in run((trial, [Defense("noise", noise)]))]
    return LevelScorer(truth, "1", settings, True, accountant).levels(rows)[0]


@pytest.mark.parametrize(
    ("pattern", "least"), [("postcodes", 0.7), ("ages", 0.45), ("two columns", 0.8)]
)
def test_answers_that_teach_a_pattern_fail(pattern, least):
    level = reconstruction_level(pattern, 25, ("pattern",))
    assert level.risks["value"].estimate > least
    assert level.risk.low > 0.3


def test_bayes_starts_from_the_pattern_that_it_learns():
    attacks = reconstruction_level("two columns", 12, ("bayes-alike", "bayes"), trials=1).attacks
    assert (
        attacks["bayes"].accuracy.estimate > 0.9 > 0.75 > attacks["bayes-alike"].accuracy.estimate
    )


@pytest.mark.parametrize(("pattern", "noise"), [("postcodes", 2_000), ("none", 100)])
def test_answers_that_teach_nothing_pass(pattern, noise):
    assert reconstruction_level(
        pattern, noise, ("least-squares", "pattern"), trials=10
    ).stops_attack


def test_a_pattern_in_known_secrets_gives_their_rates():
    people = generated.with_secret(np.random.default_rng(0), "postcodes", 4_000)
    odds = learn_log_odds(groupings_of(people[PUBLIC])[1], people.secret.to_numpy(), np.ones(4_000))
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


def membership_risks(is_member, noise):
    """Each attack's true- less false-positive rate over five trials, without Spark."""
    town = generated.clinics(np.random.default_rng(0))
    members = np.asarray(is_member(town), int)
    settings = MembershipSettings(public=tuple(town), queries=(2_000,))
    texts, groupings = groupings_of(town)
    defenses, inputs = [Defense("noise", noise)], hash_inputs(texts, settings)
    work = RandomQueryTrials(
        inputs, members, 1 - members, defenses, PATTERN_DRAWS, groupings, 0.001, settings
    )
    rows = pd.DataFrame([row for trial in range(5) for row in work(trial)])
    return (rows.tpr - rows.fpr).groupby(rows.attack).mean()


def test_members_of_a_kind_are_found_and_others_are_not():
    assert membership_risks(lambda town: town.age > 84, 120).max() > 0.4
    assert membership_risks(lambda town: town.index % 19 == 0, 120).max() < 0.12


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
    classes = town.assign(member=town.index < 30).groupby(columns).member.agg(["sum", "size"])
    members, others = classes["sum"].to_numpy(), (classes["size"] - classes["sum"]).to_numpy()
    settings = MembershipSettings(public=tuple(columns), queries=(200,))
    texts, groupings = groupings_of(classes.index.to_frame())
    work = RandomQueryTrials(
        hash_inputs(texts, settings), members, others, [defense], 1, groupings, 0.01, settings
    )
    assert {row["tpr"] for row in work(0) if row["attack"] != "inner-product"} == {0}


def test_what_a_household_shares_is_no_known_pattern():
    random = np.random.default_rng(0)
    homes = random.permutation(200) % 40
    public = pd.DataFrame({"home": homes, "age": random.integers(90, size=200)}).astype(str)
    secrets = SecretTable(
        public,
        random.permutation(40)[homes] < 15,
        ("0", "1"),
        ["0", "1"],
        frozenset(public),
        public,
    )
    chances = pattern_chances(secrets, None, 0)
    assert chances is None or np.mean((chances > 0.5) == secrets.bits) < 0.8


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_no_attack_on_random_queries_beats_the_ceiling(kind):
    """The secret and the members are independent of all else."""
    accountant = Accountant(20, 1e-6)
    defense = accountant.calibrate(Defense(kind, 1))
    people = generated.with_secret(np.random.default_rng(0), "none")
    texts, groupings = groupings_of(people[PUBLIC])
    ones = people.secret.to_numpy(int)

    settings = ReconstructSettings(public=tuple(PUBLIC), secret="secret")
    inputs, truth = hash_inputs(texts, settings), Truth(ones * 1.0, 1.0 - ones)
    run = QueryTrials(inputs, None, 20, groupings, truth, False, settings, accountant)
    rows = [row for trial in range(4) for row in run((trial, [defense]))]
    level = LevelScorer(truth, "1", settings, True, accountant).levels(rows)[0]
    assert level.risks["value"].low <= level.ceiling == defense.guarantee.ceiling

    settings = MembershipSettings(public=tuple(PUBLIC), queries=(20,))
    work = RandomQueryTrials(inputs, ones, 1 - ones, [defense], 1, groupings, 0.01, settings)
    rows = pd.DataFrame([row for trial in range(10) for row in work(trial)])
    assert (rows.tpr - rows.fpr).groupby(rows.attack).mean().max() < level.ceiling + 0.03
