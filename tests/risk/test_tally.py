"""The counts of a tally, beside the same counts made one person at a time."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.risk.tally import (
    Tally,
    TrueValues,
    flag_counts,
    surest_groups,
    tally_lifts,
    tally_scores,
)

seeds = st.integers(0, 10**6)


def assert_same(first, second):
    for name in ("outcomes", "flags", "guesses"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-9)
    assert first.is_cross_calibrated == second.is_cross_calibrated


def people_with_values(seed, values, people=200):
    """Each person's probabilities, and a matrix that marks the value drawn from them."""
    random = np.random.default_rng(seed)
    chances = random.dirichlet(np.arange(1, values + 1) / 2, people)
    return chances, random.multinomial(1, chances) > 0


@given(seeds, st.integers(2, 5))
def test_a_tally_of_scores_follows_the_definitions(seed, values):
    chances, holds = people_with_values(seed, values)
    tally = tally_scores(chances, TrueValues(holds * 1, range(values)))
    shares, everyone = holds.mean(axis=0), np.arange(200)

    outcomes = np.zeros((2, 2))
    for chance, held in zip(chances, holds, strict=True):
        outcomes[int(held[chance.argmax()]), int(held[shares.argmax()])] += 1
    assert tally.outcomes[0] == pytest.approx(outcomes)

    for chance, held, by_rule in zip(chances.T, holds.T, tally.flags[0], strict=True):
        highest = np.isin(everyone, np.argsort(-chance)[: held.sum()])
        for flagged, counted in zip([chance > chance.mean(), highest], by_rule, strict=True):
            expected = [[side.sum(), (side & flagged).sum()] for side in (~held, held)]
            assert counted == pytest.approx(np.array(expected))

    gains = (chances - chances.mean(axis=0)) / np.maximum(1 - shares, 0.5)
    for size, sums in zip([2, 10, 40], surest_groups(tally.guesses[0]), strict=True):
        surest = np.argsort(-gains.max(axis=1))[:size]
        guesses = gains[surest].argmax(axis=1)
        assert sums == pytest.approx([size, holds[surest, guesses].sum(), shares[guesses].sum()])


@given(seeds, st.booleans())
def test_the_tally_of_bits_is_the_same_whichever_bit_is_rare(seed, has_pattern):
    random = np.random.default_rng(seed)
    chances, pattern = random.beta(0.5, 2, (2, 200))
    bits = random.random(200) < chances
    usual = TrueValues.of_bits(bits, ~bits, pattern if has_pattern else None)
    flipped = TrueValues.of_bits(~bits, bits, 1 - pattern if has_pattern else None)
    assert (usual.judged, flipped.judged) == ([1], [0])
    assert_same(tally_scores(chances, usual), tally_scores(1 - chances, flipped))


def test_an_attacks_own_guesses_count_in_the_average():
    bits = np.arange(10) < 3
    tally = tally_scores(np.full(10, 0.3), TrueValues.of_bits(bits, ~bits), guesses=bits)
    assert tally.outcomes.tolist() == [[[0, 0], [3, 7]]]


def test_people_with_one_score_count_as_they_do_apart():
    random = np.random.default_rng(0)
    steps, scores = random.integers(5, size=300), np.linspace(0.05, 0.7, 5)
    bits = random.random(300) < scores[steps]
    together = TrueValues.of_bits(np.bincount(steps, bits), np.bincount(steps, ~bits))
    apart = TrueValues.of_bits(bits, ~bits)
    assert_same(tally_scores(scores, together), tally_scores(scores[steps], apart))


def test_people_who_tie_count_as_if_drawn_by_lot_whatever_their_order():
    bits = np.arange(1_000) < 100
    tally = tally_scores(np.full(1_000, 0.1), TrueValues.of_bits(bits, ~bits))
    assert tally.flags[0, 0, :, :, 1] == pytest.approx(np.array([[0, 0], [90, 10]]))
    _, hits, by_chance = surest_groups(tally.guesses[0]).T
    assert hits == pytest.approx(by_chance)


@given(seeds, st.integers(0, 200))
def test_the_tallies_of_parts_add_up_to_that_of_the_whole(seed, cut):
    chances, holds = people_with_values(seed, 3)
    shares = chances.mean(axis=0)

    def tally(rows):
        return tally_lifts(chances[rows] - shares, holds[rows], shares, is_cross_calibrated=True)

    assert_same(tally(slice(cut)) + tally(slice(cut, None)), tally(slice(None)))


def test_lifts_in_bins_give_the_counts_that_sorting_all_people_gives():
    chances, holds = people_with_values(0, 3, people=20_000)
    binned = tally_lifts(chances - chances.mean(axis=0), holds, holds.mean(axis=0))
    exact = tally_scores(chances, TrueValues(holds * 1, range(3)))
    assert binned.flags[:, :, 0] == pytest.approx(exact.flags[:, :, 0])
    groups = [surest_groups(tally.guesses[0]) for tally in (binned, exact)]
    assert groups[0] == pytest.approx(groups[1], rel=0.01)


def test_a_person_with_two_values_is_a_holder_of_each():
    holds = np.array([[True, True], [True, False], [False, False]])
    tally = tally_lifts(np.array([[0.1, 0.1], [-0.1, 0.1], [0.1, -0.1]]), holds, np.full(2, 0.5))
    assert tally.flags[0, :, 0].tolist() == [[[1, 1], [2, 1]], [[2, 1], [1, 1]]]


def test_trials_are_kept_apart_and_draws_are_averaged():
    draws = [Tally(flags=flag_counts(10, found, 90, 0)) for found in (2, 5)]
    assert Tally.of_trials(draws).flags[:, 0, 0, 1, 1].tolist() == [2, 5]
    assert_same(Tally.mean_of(draws), Tally(flags=flag_counts(10, 3.5, 90, 0)))


def test_a_tally_survives_json_also_where_a_view_is_left_out():
    chances, holds = people_with_values(0, 3)
    for tally in (
        tally_scores(chances, TrueValues(holds * 1, [0, 2], chances[::-1])),
        tally_lifts(chances, holds, holds.mean(axis=0), is_cross_calibrated=True),
    ):
        assert_same(Tally.from_record(json.loads(json.dumps(tally.to_record()))), tally)
