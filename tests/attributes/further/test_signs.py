import numpy as np
import pytest
from scipy import sparse, stats

from leakgauge.attributes.further.signs import Misses, signs_of, surprise

USERS = 3_000


def misses_of(holds):
    labels = np.column_stack([holds, ~holds]).astype(np.float32)
    return Misses.of(labels, np.tile(labels.mean(axis=0), (USERS, 1)))


def tokens(has):
    return sparse.csr_array(np.asarray(has, np.float32))


@pytest.mark.parametrize(("users", "share", "seen"), [(20, 0.001, 5), (400, 0.3, 170), (9, 0.5, 9)])
def test_a_surprise_is_no_larger_than_the_exact_one_and_not_far_below(users, share, seen):
    found = surprise(np.array(seen - users * share), np.array(users * share * (1 - share)), 1)
    exact = -stats.binom.logsf(seen - 1, users, share)
    assert 0.4 * exact < found <= exact


@pytest.mark.parametrize("share", [0.5, 0.01])
def test_useless_tokens_seldom_pass(share):
    random = np.random.default_rng(0)
    features = tokens(random.random((USERS, 200)) < np.geomspace(0.001, 0.9, 200))
    passed = [signs_of(features, misses_of(random.random(USERS) < share)) for _ in range(100)]
    assert sum(signs.strength > 0 for signs in passed) <= 3


def test_tokens_that_everyone_has_alike_tell_nothing_and_explain_nothing():
    known = misses_of(np.arange(USERS) % 3 == 0)
    signs = signs_of(tokens(np.full((USERS, 3), 3**-0.5)), known)
    assert signs.strength == 0
    assert (signs.left.misses == known.misses).all()


def test_one_rare_token_among_many_is_found_once_though_it_has_a_copy():
    random = np.random.default_rng(0)
    holds, has = np.arange(USERS) < 12, random.random((USERS, 500)) < 0.02
    has[:, 77] = has[:, 78] = holds
    assert signs_of(tokens(has), misses_of(holds)).singles.tolist() == [77]


def test_many_tokens_that_only_pairs_of_users_share_tell_together():
    homes = np.arange(USERS) // 2
    holds = (np.random.default_rng(0).random(USERS) < 0.5)[homes]
    signs = signs_of(tokens(homes[:, None] == np.arange(USERS // 2)), misses_of(holds))
    assert (signs.is_whole, len(signs.singles)) == (True, 0)
