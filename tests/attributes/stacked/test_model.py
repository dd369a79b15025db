import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from leakgauge.attributes.stacked import FOLDS, HOPS, fitting
from leakgauge.attributes.stacked.evidence import UserEvidence
from leakgauge.attributes.stacked.model import calibrate, fit_model

USERS = 8_000
BASE = np.full(3, 1 / 3, np.float32)


def drawn(chances, random):
    return np.eye(chances.shape[1], dtype=bool)[
        (chances.cumsum(axis=1) < random.random((len(chances), 1))).sum(axis=1)
    ]


def learn(truth_of, seed=0):
    """The chances learnt from the content model's logits alone, and the true ones."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(USERS, 3)).astype(np.float32)
    evidence = UserEvidence(
        np.zeros((USERS, 1), np.float32), logits, [np.zeros((USERS, 6), np.float32)] * HOPS
    )
    truth = softmax(truth_of(logits), axis=1)
    model = fit_model(evidence, drawn(truth, random), np.arange(USERS) % FOLDS, BASE, [])
    return model, model.predict(evidence)[0], truth


@pytest.mark.parametrize(
    ("truth_of", "crosses"),
    [
        pytest.param(lambda logits: 0.4 * logits, False, id="overconfident evidence"),
        pytest.param(lambda logits: 0 * logits, False, id="useless evidence"),
        pytest.param(
            lambda logits: 2 * np.roll(logits, 1, axis=1), True, id="evidence on another value"
        ),
    ],
)
def test_the_combiner_recovers_the_true_chances(truth_of, crosses):
    model, chances, truth = learn(truth_of)
    assert np.abs(chances - truth).mean() < 0.015
    assert (bool(model.combiner.crossed), model.converged) == (crosses, True)


def test_calibration_is_a_logistic_regression_on_each_values_log_odds():
    random = np.random.default_rng(0)
    odds = random.normal(0, 3, USERS)
    holds = random.random(USERS) < expit(0.5 * odds - 0.3)
    logits = np.column_stack([odds, 0 * odds]).astype(np.float32)
    calibration, converged = calibrate(logits, np.column_stack([holds, ~holds]), np.full(2, 0.5))
    expected = LogisticRegression(C=1e6).fit(odds[:, None], holds)
    assert converged
    assert calibration[:, 0] == pytest.approx(
        (expected.coef_[0, 0], expected.intercept_[0]), abs=0.02
    )


def test_a_combiner_that_runs_out_of_iterations_says_so(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_ITERATIONS", 1)
    assert not learn(lambda logits: logits)[0].converged
