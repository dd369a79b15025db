import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.counts.design import draw_design
from leakgauge.counts.settings import DesignSettings


@given(st.integers(100, 400), st.integers(1, 8), st.floats(0.2, 0.9), st.integers(0, 99))
def test_a_regular_design_has_equal_degrees_and_near_equal_articles(users, k, beta, seed):
    design = draw_design(
        DesignSettings(users=users, degree=k, beta=beta), np.random.default_rng(seed)
    )
    assert design.articles == round(beta * users)
    assert (design.array.sum(axis=0) == k).all()
    assert design.array.max() == 1
    assert np.ptp(design.sizes) <= 1


def test_a_capacity_achieving_design_has_its_degrees():
    settings = DesignSettings(users=10_000, capacity=30, rate=0.1)
    design = draw_design(settings, np.random.default_rng(0))
    having = np.bincount(design.transposed.sizes)[2:]
    assert having == pytest.approx(settings.degrees.node_shares * 10_000, abs=1)
    assert set(design.sizes) == {12, 13}


def test_a_coupled_design_keeps_each_user_within_a_window():
    settings = DesignSettings(users=2_400, degree=8, beta=0.225, coupled=True)
    articles = draw_design(settings, np.random.default_rng(0)).transposed.members.reshape(-1, 8)
    block = np.arange(2_400)[:, None] // 100
    assert (articles // 20 - block == [0, 0, 1, 1, 2, 2, 3, 3]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 3}, "needs --beta"),
        ({"degree": 3, "capacity": 5, "rate": 0.1, "beta": 0.3}, "either"),
        ({"capacity": 5}, "with --rate"),
        ({"degree": 50, "beta": 0.1}, "too few"),
        ({"degree": 2, "beta": 3}, "nobody"),
        ({"degree": 8, "beta": 0.3, "users": 10**8}, "limit"),
    ],
)
def test_an_impossible_design_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        DesignSettings(**{"users": 100} | options)
