import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from leakgauge import InputError
from leakgauge.counts.defenses import KINDS, Defense, defenses_for


def test_levels_come_as_lists_ranges_and_shares():
    found = defenses_for(
        ["None", "noise: 0.5, 2,round:1..3", "subsample:10%,50% subsample-fixed:7"], 200
    )
    assert " ".join(map(str, found)) == (
        "none noise:0.5 noise:2 round:1 round:2 round:3 subsample:20 subsample:100 "
        "subsample-fixed:7"
    )


@pytest.mark.parametrize(
    "text",
    [
        "blur:1",
        "subsample-fixed",
        "noise:-1",
        "noise:nan",
        "none:3",
        "round:2.5",
        "round:5%",
        "round:9..2",
        "round:1..99999999",
        "subsample:0",
        "subsample:0.1",
        "subsample:101",
        "subsample:120%",
    ],
)
def test_an_impossible_level_is_refused(text):
    with pytest.raises(InputError, match="defense"):
        defenses_for([text], 100)


@given(st.sampled_from(KINDS), st.text("0123456789.,%: -e", max_size=8))
def test_any_level_is_refused_or_can_be_written_and_read_again(kind, level):
    try:
        defenses = defenses_for([f"{kind}:{level}"], 1_000)
    except InputError:
        return
    assert defenses_for(list(map(str, defenses)), 1_000) == defenses


def test_halves_are_rounded_up_and_level_0_is_no_defense():
    counts, random = np.arange(6), np.random.default_rng(0)
    assert list(Defense("round", 2).publish(counts, 9, random)) == [0, 2, 2, 4, 4, 6]
    for kind in ("round", "noise"):
        assert list(Defense(kind, 0).publish(counts, 9, random)) == list(counts)


@given(st.sampled_from(KINDS[1:]), st.integers(1, 40), st.integers(0, 99))
def test_the_true_count_lies_within_the_limits_read_from_a_release(kind, level, seed):
    random, defense = (
        np.random.default_rng(seed),
        Defense(kind, level).calibrated(3, 1e-6),
    )
    sizes = random.integers(1, 41, 50)
    counts = random.integers(
        0, (np.minimum(sizes, level) if defense.is_fixed_sample else sizes) + 1
    )
    evidence = defense.read(defense.publish(counts, 40, random), sizes, 40)
    assert ((evidence.low <= counts) & (counts <= evidence.high)).all()


def test_a_subsample_has_the_hypergeometric_likelihood():
    evidence = Defense("subsample", 20).read(np.array([15.0]), np.array([60]), 100)
    counts = np.arange(3, 61)
    found = evidence.log_likelihood(np.zeros(58, int), counts)
    assert np.diff(found) == pytest.approx(np.diff(hypergeom.logpmf(3, 100, counts, 20)))
