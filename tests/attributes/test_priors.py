import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from leakgauge.attributes.priors import PriorExamples, is_minimum


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("scale", [1, 1e5])
def test_only_the_minimum_counts_as_converged_whatever_the_ratings_size(scale):
    random = np.random.default_rng(0)
    ratings = scale * (random.random((400, 10)) < 0.3)
    held = ratings[:, :1] / scale + random.normal(size=(400, 1)) > 0.5
    model = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(ratings, held[:, 0])
    best = np.append(model.coef_, model.intercept_).astype(np.float32)
    parts = [
        PriorExamples(rows, sparse.csr_array(ratings[rows]), held[rows])
        for rows in np.split(np.arange(400), 2)
    ]
    assert is_minimum(parts, 0, best, 1.0)
    for wrong in (0 * best, 0.5 * best, np.nan * best):
        assert not is_minimum(parts, 0, wrong, 1.0)
