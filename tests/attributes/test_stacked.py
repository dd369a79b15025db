import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge import InputError
from leakgauge.attributes.stacked import combiner, content, lbfgs, spreading, validation
from leakgauge.attributes.stacked.softmax import log_softmax, softmax
from running import predictions_of, run_here, summary_of


@pytest.mark.parametrize("values", [2, 50])
def test_log_softmax_survives_large_logits_in_short_and_long_rows(values):
    logits = np.random.default_rng(0).normal(0, 100, (20, values)).astype(np.float32)
    expected = logits - np.logaddexp.reduce(logits.astype(float), axis=1, keepdims=True)
    assert log_softmax(logits) == pytest.approx(expected, abs=1e-4)


def test_the_softmax_fit_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(lbfgs, "TOLERANCE", 1e-8)
    random = np.random.default_rng(0)
    features = sparse.random_array(
        (600, 30), density=0.2, random_state=random, dtype=np.float32
    ).tocsr()
    labels = (features @ random.normal(size=(30, 3)) + random.gumbel(size=(600, 3))).argmax(axis=1)
    rows = sparse.hstack([features, np.ones((600, 1), np.float32)], "csr")
    shares = np.eye(3, dtype=np.float32)[labels]
    weights, converged = content.fit_softmax(rows, shares, 2.0, np.zeros((31, 3), np.float32))
    expected = LogisticRegression(C=2, tol=1e-8).fit(features, labels).predict_proba(features)
    assert converged
    assert softmax(rows @ weights) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("most_validating", [50_000, 1_000], ids=["all folds", "two folds"])
def test_friends_who_are_unlike_each_other_and_the_reasons_for_a_guess(
    spark, tmp_path, monkeypatch, most_validating
):
    """Nine in ten friendships join the two values. The first user also likes a telling item."""
    monkeypatch.setattr(spreading, "SHARED_PASS_CELLS", 0)  # a pass each, as on a large graph
    monkeypatch.setattr(validation, "MAX_VALIDATION_USERS", most_validating)
    random = np.random.default_rng(0)
    src, dst = random.integers(4_000, size=(2, 10_000))
    dst += (src + dst + (random.random(10_000) < 0.9)) % 2
    fans = [0, *range(2, 800, 2)]
    tables = {
        "edges": pd.DataFrame({"src": src, "dst": dst % 4_000}),
        "behaviors": pd.DataFrame(
            {"user": [*fans, *range(900)], "item": ["telling"] * 400 + ["bland"] * 900}
        ),
        "attributes": pd.DataFrame(
            {"user": range(4_000), "attribute": "x", "value": ["even", "odd"] * 2_000}
        ),
        "targets": pd.DataFrame({"user": range(0, 4_000, 3)}),
    }
    for name, table in tables.items():
        table.map(lambda cell: f"user-{cell}" if isinstance(cell, int) else cell).to_csv(
            tmp_path / name, index=False
        )
    options = [
        *(f"--{name}={tmp_path / name}" for name in tables),
        "--attribute=x",
        "--methods=social,stacked",
    ]
    assert run_here(spark, "infer", *options, "--explain", "user-0", "--out", tmp_path / "out") == 0

    summary = summary_of(tmp_path / "out")
    right = {
        name: score["top_k"][0]["precision"]["estimate"]
        for name, score in summary["methods"].items()
    }
    assert right["social"] < 0.5 < 0.92 < right["stacked"]
    assert summary["exposure"]["calibration_error"] < 0.05
    reasons = pd.read_parquet(tmp_path / "out/explanations")
    guess = (
        predictions_of(tmp_path / "out").query("method == 'stacked' and user == 'user-0'").iloc[0]
    )
    assert (reasons.value[0], reasons.probability[0]) == (
        "even",
        pytest.approx(guess.score, abs=1e-5),
    )
    assert list(reasons.query("kind == 'item'").name) == ["telling", "bland"]
    friends = {f"user-{user}" for user in [*dst[src == 0] % 4_000, *src[dst % 4_000 == 0]]}
    assert set() < set(reasons.query("kind == 'friend'").name) <= friends
    for shared in ("summary.json", "report.html", "_leakgauge.json"):
        assert "user-0" not in (tmp_path / "out" / shared).read_text()


def test_self_training_that_does_not_converge_cannot_pass(town_store, monkeypatch):
    """Most users are held out, so the content model also learns from its own guesses."""
    options = {"graph": town_store, "attribute": "city", "methods": "stacked", "holdout": 0.7}
    with leakgauge.infer(**options) as result:
        assert result.trusted
    fit, labelled = content.fit_softmax, result.counts["training_users"]

    def stop_short_on_guesses(rows, *details):
        weights, converged = fit(rows, *details)
        return weights, converged and rows.shape[0] <= labelled

    monkeypatch.setattr(content, "fit_softmax", stop_short_on_guesses)
    with leakgauge.infer(**options) as result:
        assert not result.trusted
        assert result.warnings[0].startswith("The models of stacked")


@pytest.mark.parametrize(
    ("module", "name", "is_loser"),
    [
        (content, "fit_softmax", lambda rows, shares, c, start: c == content.PENALTIES[1]),
        (combiner, "_fit", lambda predictors, shares, base, crossed, *_: crossed > 0),
    ],
)
def test_a_model_that_may_have_lost_by_stopping_short_cannot_pass(
    town_store, monkeypatch, module, name, is_loser
):
    fit = getattr(module, name)

    def stop_short(*details):
        weights, converged = fit(*details)
        return (0 * weights, False) if is_loser(*details) else (weights, converged)

    monkeypatch.setattr(module, name, stop_short)
    with leakgauge.infer(graph=town_store, attribute="city", methods="stacked") as result:
        assert not result.trusted


def test_only_a_predicted_user_can_be_explained(spark, town_store, tmp_path):
    with pytest.raises(InputError, match="--explain names 'nobody'"):
        run_here(
            spark,
            "infer",
            "--graph",
            town_store.location,
            "--attribute=city",
            "--explain=nobody",
            "--out",
            tmp_path / "out",
        )
