from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from leakgauge import InputError
from leakgauge.attributes.infer.job import audit
from leakgauge.attributes.rounds import as_published
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.stacked import combiner, content, evidence
from running import predictions_of, run_here, summary_of

STACKED_ALONE = InferSettings(attribute="city", methods="stacked", withheld="pet")


@pytest.mark.parametrize("most_validating", [50_000, 1_000], ids=["all folds", "two folds"])
def test_friends_who_are_unlike_each_other_and_the_reasons_for_a_guess(
    spark, tmp_path, monkeypatch, most_validating
):
    """Nine in ten friendships join the two values. The first user also likes a telling item."""
    monkeypatch.setattr(evidence, "SHARED_PASS_CELLS", 0)  # a pass each, as on a large graph
    monkeypatch.setattr(evidence, "MAX_VALIDATION_USERS", most_validating)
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
        "--withheld=ids,order",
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


def test_self_training_that_does_not_converge_cannot_pass(loaded_town, monkeypatch):
    """Most users are held out, so the content model also learns from its own guesses."""
    settings = replace(STACKED_ALONE, holdout=0.7)
    loaded = as_published(replace(loaded_town, targets=None), settings)
    found = audit(loaded, settings, None)
    assert found.trusted
    fit, labelled = content.fit_softmax, found.counts["training_users"]

    def stop_short_on_guesses(rows, *details):
        weights, converged = fit(rows, *details)
        return weights, converged and rows.shape[0] <= labelled

    monkeypatch.setattr(content, "fit_softmax", stop_short_on_guesses)
    found = audit(loaded, settings, None)
    assert not found.trusted
    assert found.warnings[0].startswith("The models of stacked")


@pytest.mark.parametrize(
    ("module", "name", "is_loser"),
    [
        (content, "fit_softmax", lambda rows, shares, c, *_: c == content.PENALTIES[1]),
        (combiner, "_fit_weights", lambda predictors, shares, base, crossed, *_: crossed > 0),
    ],
)
def test_a_model_that_may_have_lost_by_stopping_short_cannot_pass(
    loaded_town, monkeypatch, module, name, is_loser
):
    fit = getattr(module, name)

    def stop_short(*details):
        weights, converged = fit(*details)
        return (0 * weights, False) if is_loser(*details) else (weights, converged)

    monkeypatch.setattr(module, name, stop_short)
    assert not audit(loaded_town, STACKED_ALONE, None).trusted


def test_only_a_predicted_user_can_be_explained(loaded_town):
    with pytest.raises(InputError, match="--explain names 'nobody'"):
        audit(loaded_town, replace(STACKED_ALONE, explain="nobody"), None)
