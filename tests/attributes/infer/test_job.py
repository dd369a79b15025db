"""The whole audit through the Python interface, against the dense reference in networks.py."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaks
from leakgauge.engines import choice
from leakgauge.graph import chunks
from networks import CITIES, town
from running import assert_same_predictions


def infer(spark, network, partitions=1, **options):
    tables = {
        name: spark.createDataFrame(table).repartition(partitions)
        for name, table in vars(network).items()
        if table is not None
    }
    with leakgauge.infer(attribute="city", **tables, **options) as result:
        return result, result.predictions.toPandas()


def audit_all(spark, store, **options):
    targets = spark.createDataFrame(town().targets)
    with leakgauge.infer(
        graph=store, attribute="city", targets=targets, methods="all", **options
    ) as result:
        return result, result.predictions.toPandas()


@pytest.fixture(scope="module")
def audited(spark, town_store):
    return audit_all(spark, town_store)


@cache
def expected():
    homophily = 0.25 / np.linalg.eigvalsh(town().adjacency())[-1]
    behavior, social = town().priors(True) + 0.5, town().posteriors(False, homophily)
    return {
        "random": 0 * behavior + town().labels().mean(),
        "behavior": behavior,
        "social": social,
        "ensemble": np.maximum(behavior, social + 0.5),
        "attriinfer": town().posteriors(True, homophily),
        "vial": town().walks(),
    }


def assert_scores_are_expected(predictions):
    for method, reference in expected().items():
        rows = predictions[predictions.method == method]
        scores = rows.pivot(index="user", columns="value", values="score")
        assert sorted(scores.index) == sorted(town().targets.user)
        np.testing.assert_allclose(
            scores,
            reference.loc[scores.index, scores.columns],
            atol=1e-6 if method == "vial" else 4e-3,
            err_msg=method,
        )
        assert rows.sort_values("rank").groupby("user").score.diff().max() <= 1e-6


def test_one_task_matches_liblinear_and_a_dense_solve(audited):
    assert audited[0].findings.engine["name"] == "task"
    assert_scores_are_expected(audited[1])


def test_a_graph_too_wide_for_one_task_is_tiled_and_gives_the_same(
    spark, town_store, audited, monkeypatch
):
    monkeypatch.setattr(choice, "MAX_TASK_CELLS", 2_000)  # one value would fit, but not three
    before = set(map(tuple, spark.sql("set").collect()))
    result, predictions = audit_all(spark, town_store)
    assert (result.findings.engine["name"], result.findings.engine["chunks"]) == ("tiled", 4)
    assert_scores_are_expected(predictions)
    assert_same_predictions(predictions, audited[1], atol=1e-3)
    assert (result.methods, result.counts) == (audited[0].methods, audited[0].counts)
    assert vars(result.risk) == pytest.approx(vars(audited[0].risk), abs=0.01)
    assert set(map(tuple, spark.sql("set").collect())) == before
    assert not spark.sparkContext._jsc.getPersistentRDDs()


def test_figures_follow_the_papers_definitions(audited):
    result, predictions = audited
    truth = town().attributes.query("attribute == 'city'")
    truth = truth[truth.user.isin(town().targets.user)]
    assert result.counts["scored_users"] == truth.user.nunique() < len(town().targets)
    for name, score in result.methods.items():
        assert [top.k for top in score.top_k] == [1, 2, 3]
        for top in score.top_k:
            guesses = predictions[(predictions.method == name) & (predictions["rank"] <= top.k)]
            hits = len(guesses.merge(truth, on=["user", "value"]))
            precision, recall = hits / top.k / truth.user.nunique(), hits / len(truth)
            assert top.precision.estimate == pytest.approx(precision)
            assert top.recall.estimate == pytest.approx(recall)
            assert top.f_score.estimate == pytest.approx(2 / (1 / precision + 1 / recall))
    firsts = {name: score.top_k[0].precision.estimate for name, score in result.methods.items()}
    gain = (max(firsts.values()) - firsts["random"]) / (1 - firsts["random"])
    assert result.risk.estimate >= result.risks["average"].estimate == pytest.approx(gain)
    assert result.risk.low > 0.3
    assert result.trusted


def test_breakdowns_and_exposure_follow_from_the_predictions(audited):
    result, predictions = audited
    truth = town().attributes.query("attribute == 'city'").groupby("user").value.agg(set)
    first = predictions.query("method == 'stacked' and rank == 1 and user in @truth.index")
    first = first.assign(hit=[row.value in truth[row.user] for row in first.itertuples()])
    parts = result.breakdowns["stacked"]
    precisions = {score.value: score.precision.estimate for score in parts.values}
    assert precisions == pytest.approx(first.groupby("value").hit.mean().to_dict())
    friends = first.user.map(dict(zip(town().users, town().adjacency().sum(0), strict=True)))
    band = next(band for band in parts.by_friends if band.band == "5-9")
    assert band.precision.estimate == pytest.approx(first.hit[friends.between(5, 9)].mean())
    surest = result.exposure.curve[5]
    kept = first[first.score >= surest.least_score]
    assert (len(kept), kept.hit.mean()) == pytest.approx(
        (surest.scored_users, surest.precision.estimate)
    )


def test_hidden_labels_row_order_and_partitions_change_no_prediction(spark, audited):
    attributes = town().attributes.copy()
    hidden = attributes.user.isin(town().targets.user) & (attributes.attribute == "city")
    attributes.loc[hidden, "value"] = np.resize(
        [*CITIES[::-1], "only targets have it"], hidden.sum()
    )
    before = set(map(tuple, spark.sql("set").collect()))
    result, predictions = infer(
        spark, replace(town(), attributes=attributes).shuffled(1), 7, methods="all"
    )
    assert_same_predictions(predictions, audited[1])
    assert result.counts["targets_left_out"] > 0
    assert result.risk.low == 0
    assert any("No attack clearly beats guessing" in warning for warning in result.warnings)
    assert set(map(tuple, spark.sql("set").collect())) == before
    assert not spark.sparkContext._jsc.getPersistentRDDs()


def test_without_targets_a_seeded_share_is_held_out_and_the_undisclosed_are_predicted(
    spark, town_store
):
    def wanted(**options):
        with leakgauge.infer(attribute="city", methods="random", top_k=1, **options) as result:
            assert result.risk is None
            rows = result.predictions.toPandas()
        return set(rows.user[rows.is_target]), set(rows.user[~rows.is_target])

    held_out, undisclosed = wanted(graph=town_store)
    labelled = set(town().attributes.query("attribute == 'city'").user)
    assert undisclosed == set(town().users) - labelled
    assert held_out < labelled
    assert len(held_out) / len(labelled) == pytest.approx(0.25, abs=0.08)
    _, behaviors, attributes = (frame.repartition(7) for frame in town().shuffled(2).frames(spark))
    assert wanted(behaviors=behaviors, attributes=attributes)[0] == held_out
    active = town().behaviors.user.value_counts().loc[lambda counts: counts >= 5].index
    other, _ = wanted(graph=town_store, seed=1, min_behaviors=5)
    assert other < set(active)
    assert not other <= held_out


def test_awkward_graphs_get_finite_scores(spark):
    """Every training user has 'all'; nobody near c or d is labelled; 'new' is in no table."""
    labels = [("a", "all"), ("a", "some"), ("e", "all"), ("b", "some"), ("c", "all")]
    network = replace(
        town(),
        edges=pd.DataFrame({"src": ["a", "c"], "dst": ["b", "d"]}),
        behaviors=pd.DataFrame({"user": ["a", "e", "b"], "item": ["x", "y", "unseen"]}),
        attributes=pd.DataFrame(labels, columns=["user", "value"]).assign(attribute="city"),
        targets=pd.DataFrame({"user": ["b", "c", "new", "new"]}),
    )
    result, predictions = infer(spark, network, top_k=5, max_steps=2)
    assert np.isfinite(predictions.score).all()
    assert result.methods["stacked"].no_evidence_users == 2
    rows = predictions.query("method == 'attriinfer'").sort_values(["user", "rank"])
    assert np.isfinite(rows.score).all()
    assert list(rows.user) == ["b", "b", "c", "c", "new", "new"]
    assert list(rows.value[~rows.has_evidence]) == ["all", "some", "all", "some"]
    assert result.methods["attriinfer"].no_evidence_users == 2
    assert not result.trusted
    assert any(
        "attriinfer, which spreads" in warning and "did not converge" in warning
        for warning in result.warnings
    )


def test_behaviors_alone_and_priors_that_do_not_converge(spark):
    result, _ = infer(spark, replace(town(), edges=None), prior_iterations=2)
    assert result.propagation["attriinfer"].errors == [0]
    assert result.methods["stacked"].risk.low > 0
    assert not result.trusted
    text = " ".join(result.warnings)
    assert "There are no edges" in text
    assert result.warnings[0].startswith("3 of the 3 models that guess a value from behaviors did")


def test_ids_that_match_nothing_cannot_pass(spark):
    edges = pd.DataFrame({"src": ["1", "2"], "dst": ["2", "3"]})
    result, _ = infer(
        spark, replace(town(), edges=edges, behaviors=None), methods=["social"], max_steps=1
    )
    assert result.propagation["social"].converged
    assert result.risk.estimate == 0
    assert not result.trusted
    assert "evidence on only 0" in result.warnings[0]  # a doubt comes before other warnings
    assert any("write ids differently" in warning for warning in result.warnings)


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_an_unknown_attribute_is_refused_with_those_that_exist(town_store, tmp_path, engine):
    with pytest.raises(leakgauge.InputError, match="can be 'city', 'pet'"):
        leakgauge.infer(graph=town_store, attribute="x' or 1=1", engine=engine, scratch=tmp_path)
    assert not list(tmp_path.iterdir())


def test_further_columns_give_the_same_on_both_engines_and_from_a_store(
    spark, tmp_path, monkeypatch
):
    """The kind of a friendship, a time and the order of the profiles each tell the city."""
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 128)
    random = np.random.default_rng(0)
    cities, tables = random.integers(2, size=400), leaks.background(random, 400)
    edges, likes = tables["edges"], tables["behaviors"]
    edges["kind"] = np.where(cities[edges.src] == cities[edges.dst], "near", "far")
    likes["at"] = 16 * 10**8 + 3_600 * (
        8 * cities[likes.user] + random.integers(12, size=len(likes))
    )
    tables["profiles"] = leaks.profiles(city=np.array(["Ulm", "Graz"])[cities]).sort_values("city")
    options = {"attribute": "city", "methods": "stacked"}
    store = leakgauge.ingest(**tables, engine="tiled", out=tmp_path / "store")
    with leakgauge.infer(**tables, **options) as task:
        predictions = task.predictions.toPandas()
    with leakgauge.infer(graph=store, **options, engine="tiled") as tiled:
        assert_same_predictions(tiled.predictions.toPandas(), predictions, atol=1e-3)
    learned = set(tiled.findings.stacking.learned_from)
    assert {"column 'kind' of the edges", "column 'at' of the behaviors"} <= learned
    assert tiled.findings.order_risk == task.findings.order_risk
    assert task.findings.order_risk.low > 0.8
