from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.engines.task import TaskEngine
from leakgauge.graph.chunks import Chunking, Entries
from leakgauge.graph.reach import counted_users, hops_from

USERS = 60


@given(st.integers(0, 99), st.integers(0, 80), st.integers(0, USERS), st.integers(1, USERS))
def test_the_wanted_users_get_the_means_of_a_dense_product(seed, edges, wanted, chunk_rows):
    random, engine = np.random.default_rng(seed), TaskEngine(None)
    chunking, friends = Chunking(USERS, chunk_rows), np.zeros((USERS, USERS), bool)
    friends[tuple(random.integers(USERS, size=(2, edges)))] = True
    friends |= friends.T
    tie, start = np.triu(friends), random.random((USERS, 3), np.float32)
    is_wanted = random.permutation(USERS) < wanted

    def pieces(make):
        return engine.map(lambda chunk: make(chunking.span(chunk)), chunking.chunks)

    def entries(dense):
        return pieces(lambda span: Entries(span, *np.int32(np.nonzero(dense[span].T))[::-1]))

    def mean(dense, state):
        return dense @ state / np.maximum(dense.sum(axis=1, keepdims=True), 1)

    shape = SimpleNamespace(users=USERS, chunking=chunking)
    links = SimpleNamespace(friends=entries(friends), shape=shape)
    users = pieces(lambda span: counted_users(is_wanted[span]))
    hops = hops_from(engine, links, pieces(start.__getitem__), 3, 3, [entries(tie)], users)

    expected = [start]
    for _ in range(3):
        expected.append(mean(friends, expected[-1]))
    has_row = np.concatenate(engine.fetch(hops.has_row))
    assert (has_row == (is_wanted | (wanted > USERS / 2))).all()
    for found, dense in zip(hops.states, [*expected, mean(tie, start)], strict=True):
        np.testing.assert_allclose(np.vstack(engine.fetch(found)), dense[has_row], atol=1e-5)
