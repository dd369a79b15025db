"""What the local search is given, and what it returns, as arrays."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.arrays import Codes, Counts, Flags, Reals

NO_VALUE = -1  # the code of a missing secret


class RecodingProblem(NamedTuple):
    """One block's rows and their target, as arrays.

    Rows that are equal in their keys and secrets are one kind. A layer is one level of one key. The
    layers are numbered through all the keys, and each key's run from its coarsest level to the
    exact one.
    """

    nodes: Codes  # by layer and kind: its node in the key's hierarchy
    losses: Reals  # of each node
    first_layers: Codes  # each key's first layer, and then the number of layers
    secrets: Codes  # by column and kind, numbered from 0
    needs: Counts  # the distinct values of each such column that a class must have
    k: int

    @property
    def keys(self) -> int:
        return len(self.first_layers) - 1

    def among(self, kinds: NDArray[np.integer]) -> Self:
        """The problem of only these kinds, with their nodes and secrets numbered afresh."""
        nodes, places = np.unique(self.nodes[:, kinds], return_inverse=True)
        secrets = np.empty((len(self.needs), len(kinds)), np.int32)
        for codes, values in zip(secrets, self.secrets[:, kinds], strict=True):
            codes[:] = np.where(values == NO_VALUE, NO_VALUE, pd.factorize(values)[0])
        numbered = np.ascontiguousarray(places.reshape(len(self.nodes), -1), np.int32)
        return self._replace(nodes=numbered, losses=self.losses[nodes], secrets=secrets)

    def savings(self) -> Reals:
        """By layer and kind: how much less a cell loses there than in the layer above."""
        savings = -np.diff(self.losses[self.nodes], axis=0, prepend=0)
        savings[self.first_layers[:-1]] = 0
        return savings

    def can_be_met(self, counts: Counts) -> bool:
        """Whether all its rows together would make a class."""
        distinct = [len(np.unique(values[values != NO_VALUE])) for values in self.secrets]
        return bool(counts.sum() >= self.k and np.all(distinct >= self.needs))


class Assignment(NamedTuple):
    """Which rows lie in which class. Each entry puts so many rows of one kind in one class.

    The classes are numbered from 0, without gaps.
    """

    classes: Counts
    kinds: Counts
    rows: Counts

    def shared_layers(self, problem: RecodingProblem) -> Flags:
        """By layer and class: whether all the class's rows have one node there."""
        order = np.argsort(self.classes, kind="stable")
        starts = np.flatnonzero(np.diff(self.classes[order], prepend=-1))
        nodes = problem.nodes[:, self.kinds[order]]
        lowest, highest = (end.reduceat(nodes, starts, axis=1) for end in (np.minimum, np.maximum))
        return np.asarray(lowest == highest)

    def written_nodes(self, problem: RecodingProblem) -> Codes:
        """By key and entry: the finest node that covers the entry's whole class."""
        first = problem.first_layers[:-1]
        shared = np.add.reduceat(self.shared_layers(problem), first, dtype=np.int32)
        layers = first[:, None] + shared - 1
        return np.asarray(problem.nodes[layers[:, self.classes], self.kinds])

    def row_losses(self, problem: RecodingProblem) -> Reals:
        """For each entry, the information loss of one of its rows."""
        return np.asarray(problem.losses[self.written_nodes(problem)].sum(axis=0))
