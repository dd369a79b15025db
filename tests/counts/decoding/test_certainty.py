from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.counts.decoding.certainty import ONE, ZERO, prove
from leakgauge.counts.decoding.problem import Design, simulate
from leakgauge.counts.defenses import Defense

ALL_BIT_VECTORS = np.array(list(product([0, 1], repeat=10)))


def proven(matrix, bits, defense):
    release, _ = simulate(Design.of(matrix), np.array(bits, bool), defense, defense.random())
    return prove(release.design, release.evidence), release.published


@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([Defense(), Defense("round", 2)]))
def test_whoever_is_called_certain_has_that_bit_in_every_table_that_fits(seed, queries, defense):
    random = np.random.default_rng(seed)
    matrix = (random.random((queries, 10)) < 0.5).astype(int)
    states, published = proven(matrix, random.random(10) < 0.4, defense)
    fitting = ALL_BIT_VECTORS[
        (defense.publish(ALL_BIT_VECTORS @ matrix.T, 10, random) == published).all(axis=1)
    ]
    assert fitting[:, states == ONE].all()
    assert not fitting[:, states == ZERO].any()


@pytest.mark.parametrize(
    ("matrix", "bits", "certain"),
    [
        ([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 0]], [1, 0, 1, 0, 1], [4]),
        ([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [0, 1, 1, 0, 1]], [1, 0, 0, 0, 1], [2, 3]),
    ],
)
def test_sums_and_differences_of_counts_disclose_people(matrix, bits, certain):
    assert list(np.flatnonzero(proven(np.array(matrix), bits, Defense())[0])) == certain
