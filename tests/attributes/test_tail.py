import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from leakgauge.attributes.labels import count_by_column
from leakgauge.attributes.tail import SHRINKAGE, commonest_in_groups
from leakgauge.graph.chunks import Chunking
from networks import town


def test_a_groups_guess_is_its_commonest_tail_value_and_never_any_other():
    votes = sparse.csr_array([[1.0, 3, 0], [2, 2, 0], [1, 0, 9], [0, 0, 5], [0, 0, 0]])
    positions, confidence = commonest_in_groups(votes).T
    assert positions.tolist() == [1, 0, 0, 0, 0]
    assert confidence == pytest.approx([3, 2, 1, 0, 0] / (votes.sum(axis=1) + SHRINKAGE))


def test_counts_by_item_equal_a_cross_table(loaded_town):
    engine, links = loaded_town.engine, loaded_town.graph.links

    def by_parity(entries):
        return np.eye(2)[np.array(entries.span) % 2]

    counted = count_by_column(engine, links.behaviors, Chunking(links.shape.items, 7), 2, by_parity)
    likes = town().behaviors
    expected = pd.crosstab(likes["item"], likes.user.map(town().users.index) % 2)
    assert sparse.vstack(engine.fetch(counted)).toarray().tolist() == expected.to_numpy().tolist()
