"""Releases that an average would pass, each of which must fail; and safe ones, which must pass."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaks
from leakgauge import InputError
from leakgauge.attributes.infer import job
from leakgauge.attributes.methods import run_methods
from running import run_here, summary_of


@pytest.fixture
def audit(spark):
    def infer(make, **options):
        tables = make(np.random.default_rng(0))
        frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
        with leakgauge.infer(**frames, **{"attribute": "secret", **options}) as result:
            return result.findings

    return infer


def safe(make):
    return lambda random: leaks.shuffled(make(random), random)


def passes(found):
    return found.trusted and found.risk.high <= 0.2


def test_a_rare_value_that_one_like_reveals(spark, tmp_path, capsys):
    options = leaks.saved(leaks.rare_value(np.random.default_rng(0)), tmp_path)
    options += ["--attribute=secret", "--max-risk=0.2"]
    assert run_here(spark, "infer", *options, "--out", tmp_path / "out") == 3
    summary = summary_of(tmp_path / "out")
    headline = summary["headline"]
    assert (headline["view"], headline["value"]) == ("value", "rare")
    assert (headline["right"], headline["baseline"]) == pytest.approx((0.95, 0.045), abs=0.04)
    found_share = headline["right"] * headline["scored"] / summary["counts"]["scored_users"]
    assert headline["people"] == round(found_share * 12_000)
    assert summary["risks"]["average"]["estimate"] < 0.2
    assert summary["evidence"][0]["kind"] == "behaviors"
    assert "of the users whose 'secret' is 'rare' (about " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("make", "options", "view", "least"),
    [
        (leaks.second_language, {}, "value", 0.95),
        (leaks.film_ratings, {"top_values": 10}, "value", 0.4),
        (leaks.stars_alone, {"top_values": 10, "explain": "1,2,3", "folds": 2}, "value", 0.4),
        (leaks.exposed_few, {}, "surest", 0.6),
        (leaks.small_villages, {"top_values": 3}, "surest", 0.9),
    ],
)
def test_leaks_that_the_average_hides(audit, make, options, view, least):
    found = audit(make, **options)
    assert found.risk.low > 0.2
    assert found.risks[view].estimate > least
    assert found.risks["average"].estimate < 0.1


@pytest.mark.parametrize(
    ("make", "options", "ratio"),
    [(leaks.friends_near_in_age, {"top_values": 25}, 0.25), (leaks.incomes, {}, 0.35)],
)
def test_numbers_that_friends_give_away(spark, make, options, ratio):
    tables = make(np.random.default_rng(0))
    frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
    with leakgauge.infer(**frames, attribute="secret", **options) as result:
        found, estimates = result.findings, result.tables["estimates"].toPandas()
    assert found.risk.low > 0.7
    assert found.groups["value"].value.startswith(("above", "at most"))
    truth = tables["profiles"].secret.replace("[$,]", "", regex=True).astype(float)
    misses = (estimates.estimate - truth[estimates.user.astype(int)].to_numpy()).abs()
    errors = {name: error.estimate for name, error in found.numbers.typical_error.items()}
    assert errors == pytest.approx(misses.groupby(estimates.method).mean().to_dict())
    assert errors["random"] == pytest.approx((truth - truth.median()).abs().mean(), rel=0.1)
    assert errors["stacked"] < ratio * errors["random"]


def test_a_few_numbers_are_judged_in_order_without_a_second_attack(audit):
    def grades(random):
        tables = leaks.friends_near_in_age(random)
        return tables | {"profiles": tables["profiles"].eval("secret = secret // 5")}

    found = audit(grades)
    errors = found.numbers.typical_error
    assert errors["stacked"].high < 0.3 * errors["random"].low
    assert not found.groups["value"].is_one_value


@pytest.mark.parametrize(
    ("make", "least", "kinds"),
    [
        (leaks.city_by_postcode, 0.9, {"own attribute 'postcode'"}),
        (leaks.city_by_whole_postcode, 0.85, {"own attribute 'postcode'"}),
        (leaks.decade_by_birthday, 0.85, {"own attribute 'born'"}),
        (leaks.two_attributes_together, 0.9, {"own attribute 'height'", "own attribute 'weight'"}),
        (leaks.friends_jobs, 0.9, {"friends' other attributes"}),
    ],
)
def test_other_attributes_give_it_away(audit, make, least, kinds):
    found = audit(make)
    assert found.risks["average"].estimate > least
    assert {weight.kind for weight in found.evidence if weight.share > 0.1} == kinds


def test_the_targets_own_numbers_change_no_guess_and_no_estimate(spark):
    tables = leaks.stars_alone(np.random.default_rng(0), users=400, films=100)
    rows = tables["profiles"].assign(side=lambda table: table.user % 3)
    is_target = rows.user % 4 == 0
    tables["targets"] = rows.loc[is_target, ["user"]]
    found = []
    for secret in (rows.secret, rows.secret.mask(is_target, 500 - rows.secret)):
        tables["profiles"] = rows.assign(secret=secret)
        frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
        with leakgauge.infer(**frames, attribute="secret", top_values=5) as result:
            found.append([result.tables[name].toPandas() for name in ("predictions", "estimates")])
    for first, second in zip(*found, strict=True):
        assert len(first) >= is_target.sum()
        pd.testing.assert_frame_equal(first, second)


def test_an_attribute_that_is_withheld_gives_nothing_away(audit):
    found = audit(leaks.city_by_postcode, withheld="postcode", holdout=0.7)
    assert passes(found)
    assert found.other_attributes == []


def test_who_follows_whom(audit):
    found = audit(leaks.followers_and_followed, directed=True)
    assert found.risks["average"].low > 0.6
    assert found.evidence[0].kind == "who follows whom"
    assert audit(leaks.followers_and_followed).methods == found.methods


def test_a_store_whose_behaviors_were_cut_is_refused(spark, town_store, tmp_path):
    folder = shutil.copytree(town_store.location.uri.removeprefix("file:"), tmp_path / "store")
    for part in (folder / "behaviors").glob("*.parquet"):
        pd.read_parquet(part).head(0).to_parquet(part)
    with pytest.raises(InputError, match="is damaged: in its table behaviors"):
        leakgauge.infer(graph=leakgauge.open_graph(spark, folder), attribute="city")


@pytest.mark.parametrize("make", [leaks.incomes, leaks.two_attributes_together])
def test_the_same_releases_pass_once_they_are_shuffled(audit, make):
    assert passes(audit(safe(make), holdout=0.6))


def test_a_small_sample_of_ages_cannot_pass_on_exact_guesses_alone(audit):
    def few_targets(random):
        return safe(leaks.film_ratings)(random) | {"targets": pd.DataFrame({"user": range(95)})}

    found = audit(few_targets, methods="attriinfer")
    assert found.risks["average"].high < 0.2 < found.risk.high


def test_a_long_tail_that_was_not_modelled_cannot_pass(audit):
    found = audit(safe(leaks.city_by_postcode), top_values=3, holdout=0.7)
    assert not found.trusted
    assert any("raise --top-values" in warning for warning in found.warnings)


def test_defend_judges_by_the_same_risk_and_tells_the_cost(spark):
    tables = leaks.rare_value(np.random.default_rng(0))
    options = {name: spark.createDataFrame(table) for name, table in tables.items()}
    options |= {"attribute": "secret", "max_risk": 0.2, "keep_ids": True}
    defense = "hide-edges:0.9 hide-revealing-behaviors:0.2"
    with leakgauge.defend(**options, defense=defense) as result:
        found = result.findings
    _, useless, useful = found.levels
    assert (found.undefended_risk.low > 0.7, useless.headline.value) == (True, "rare")
    assert (found.remedy, passes(found)) == (useful.spec, True)
    assert useless.utility.degrees < 0.5 < useful.utility.nearest_items < 1
    assert useless.utility.nearest_items == useful.utility.degrees == 1


def test_folds_are_pooled_though_only_some_fit_trees(audit, monkeypatch):
    fitted = []

    def with_trees_in_one_fold(attacker):
        fitted.append(attacker.label.startswith("fold 1"))
        return {"stacked": replace(run_methods(attacker)["stacked"], has_trees=fitted[-1])}

    monkeypatch.setattr(job, "run_methods", with_trees_in_one_fold)
    found = audit(leaks.film_ratings, folds=2, methods="stacked")
    assert set(fitted) == {False, True}
    assert found.numbers.scored_users == 943
    assert found.risk.low > 0.2


@pytest.mark.parametrize(("decimal", "verdict"), [(None, "pass"), ("comma", "inconclusive")])
def test_a_decimal_mark_that_a_store_was_not_read_with_stops_a_pass(town_store, decimal, verdict):
    options = {"attribute": "city", "holdout": 0.4, "max_risk": 1, "decimal": decimal}
    with leakgauge.infer(graph=town_store, **options) as result:
        assert result.verdict == verdict
