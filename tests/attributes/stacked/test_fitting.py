import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from leakgauge.attributes.stacked import content, fitting
from leakgauge.attributes.stacked.fitting import log_softmax, softmax


@pytest.mark.parametrize("values", [2, 50])
def test_log_softmax_survives_large_logits_in_short_and_long_rows(values):
    logits = np.random.default_rng(0).normal(0, 100, (20, values)).astype(np.float32)
    expected = logits - np.logaddexp.reduce(logits.astype(float), axis=1, keepdims=True)
    assert log_softmax(logits) == pytest.approx(expected, abs=1e-4)


def test_the_softmax_fit_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(fitting, "TOLERANCE", 1e-8)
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


@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(lambda x: (float("nan"), x), id="no number at the start"),
        pytest.param(lambda x: (float("inf"), x), id="infinite"),
        pytest.param(
            lambda x: (2.0 if (x == 1).all() else float("nan"), x), id="no number beyond it"
        ),
        pytest.param(lambda x: (float(x @ x), -2 * x), id="a slope that points uphill"),
    ],
)
def test_a_failed_line_search_is_not_convergence(loss):
    assert not fitting.minimize(loss, np.ones(2, np.float32), np.ones(2, np.float32))[1]


def test_starting_at_the_minimum_is_convergence():
    point, converged = fitting.minimize(
        lambda x: (float(x @ x) + 5, 2 * x), np.zeros(2), np.ones(2)
    )
    assert (point.tolist(), converged) == ([0, 0], True)
