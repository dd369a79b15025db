import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from leakgauge.attributes.guesses import top_positions


@given(arrays(np.float32, (5, 6), elements=st.integers(-3, 3)), st.integers(1, 6))
def test_ranking_is_a_stable_sort(scores, k):
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(top_positions(scores, k), expected)


def test_rounding_does_not_break_a_tie_but_tiny_scores_still_rank():
    scores = np.array([[0.3, np.nextafter(np.float32(0.3), 1)], [1e-20, 2e-20]], np.float32)
    assert top_positions(scores, 1).tolist() == [[0], [1]]
