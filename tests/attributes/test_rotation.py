"""Enough people are scored: a holdout that does not decide is followed by the other folds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.attributes.labels import fold_shares
from leakgauge.attributes.settings import InferSettings
from leaks import background, profiles, with_like


def safe(users, shares):
    random = np.random.default_rng(0)
    values = np.char.add("value ", random.choice(len(shares), users, p=shares).astype(str))
    return background(random, users) | {"profiles": profiles(secret=values)}


def with_rare_value(tables, holders):
    is_rare = np.random.default_rng(1).permutation(len(tables["profiles"])) < holders
    rows = tables["profiles"]
    return with_like(tables, is_rare) | {
        "profiles": rows.assign(secret=rows.secret.mask(is_rare, "rare"))
    }


@given(st.floats(0.001, 0.99))
def test_the_folds_hold_out_everyone_once_and_leave_enough_to_learn_from(holdout):
    first, later = fold_shares(InferSettings(attribute="a", holdout=holdout))
    starts, ends = np.transpose([*first, *later])
    assert (starts[0], ends[-1], list(starts[1:])) == (0, 1, list(ends[:-1]))
    assert len(later) <= 4
    assert max(ends - starts) <= max(holdout, 0.25) + 1e-6


@pytest.mark.parametrize(("holders", "expected"), [(0, "pass"), (40, "fail")])
def test_the_verdict_on_a_thousand_users_is_the_same_for_twenty_seeds(gate, holders, expected):
    tables = with_rare_value(safe(1_000, [0.7, 0.3]), holders)
    assert {gate(tables, seed=seed)[0] for seed in range(20)} == {expected}


def test_a_value_too_rare_for_the_holdout_is_found_among_everyone(gate):
    tables = with_rare_value(safe(4_000, [0.5, 0.5]), 12)
    verdict, found = gate(tables, withheld="order,behaviors.item", seed=1)
    assert (verdict, found.headline.value, found.headline.scored) == ("fail", "rare", 12)
    assert (found.folds, found.counts["scored_users"]) == (4, 4_000)


def test_a_holdout_that_decides_and_covers_every_value_is_enough(gate):
    verdict, found = gate(safe(6_000, [0.5, 0.5]))
    assert (verdict, found.folds) == ("pass", 1)


def test_named_targets_are_all_that_is_scored_and_must_cover_a_value(gate):
    tables = safe(3_000, [0.1] * 10) | {"targets": pd.DataFrame({"user": range(900)})}
    verdict, found = gate(tables)
    assert (verdict, found.counts["scored_users"]) == ("inconclusive", 900)
    assert found.risk.high < 0.2
    assert "a pass would cover none" in found.warnings[0]
    verdict, found = gate(tables, max_risk=0.4)
    assert (verdict, len(found.not_covered.values)) == ("pass", 9)


def test_a_safe_attribute_with_a_long_tail_passes(gate):
    sizes = 1 / np.arange(1, 301)
    verdict, found = gate(safe(2_500, sizes / sizes.sum()))
    assert verdict == "pass"
    assert found.not_covered.users_beyond_top_values > 600


@pytest.mark.parametrize("by", ["behaviors", "a word"])
def test_one_exposed_value_in_a_long_tail_fails(gate, by):
    sizes = 1 / np.arange(1, 101)
    tables = with_rare_value(safe(4_000, sizes / sizes.sum()), 20)
    if by == "a word":
        rows = tables["behaviors"]
        tables["behaviors"] = rows.assign(item=rows["item"] + " " + rows.user.astype(str))
    verdict, found = gate(tables, top_values=5, withheld="order")
    assert (verdict, found.headline.value) == ("fail", "rare")
