"""How one key can be generalised, and what each step loses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.microdata.anonymize.local.problem import Codes, Counts, Reals
from leakgauge.microdata.cells import MISSING, SUPPRESSED

Method = Literal["hierarchy", "ranges", "suppression"]


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A tree over the values that a table has of a key. Those that share a node are neighbours.

    Level 0 has the values themselves, whose numbers are their nodes'. The last level has only `*`.
    """

    heading: str
    method: Method
    nodes: Codes  # by level and value
    labels: pa.Array  # of each node
    losses: Reals  # of a cell that is written as each node
    rows: Counts  # that have each value
    values: pa.Array  # as tidy cells have them
    merged: int = 0  # spellings that were taken for another of the same number

    @classmethod
    def of(cls, heading: str, method: Method, paths: pd.DataFrame, rows: Mapping[str, int]) -> Self:
        """`paths` has a row for each value, and its labels from fine to coarse in columns from 0.

        A missing cell that has no path can only be suppressed, and a suppressed one stays so.
        """
        if not len(paths) or (paths.iloc[:, -1] != SUPPRESSED).any():
            paths = paths.reindex(columns=range(len(paths.columns) + 1), fill_value=SUPPRESSED)
        # The number of other values under a node, as a share of all the others.
        others = {level: paths.groupby(level)[0].transform("size") - 1 for level in paths}
        losses = pd.DataFrame(others) / max(len(paths) - 1, 1)
        marks = [mark for mark in (MISSING, SUPPRESSED) if not (paths[0] == mark).any()]
        added = [[mark] * (len(paths.columns) - 1) + [SUPPRESSED] for mark in marks]
        paths = pd.DataFrame([*paths.to_numpy().tolist(), *added])
        losses = losses.reindex(paths.index, fill_value=0.0).mask(paths == SUPPRESSED, 1.0)

        # Each level is numbered in the order of the paths, and then of the level above.
        present = paths[paths[0].isin(rows.keys())]
        ranks = pd.DataFrame({level: pd.factorize(present[level])[0] for level in present})
        order = present.index[np.lexsort(ranks.to_numpy().T)]
        nodes, labels, node_losses = [], list[str](), list[float]()
        for level in paths:
            codes, texts = pd.factorize(paths[level][order])
            nodes.append(codes + len(labels))
            labels += list(texts)
            node_losses += list(losses[level][order].groupby(codes).first())
        counts = np.array([rows[value] for value in paths[0][order]], np.int64)
        texts = pa.array(labels, pa.string())
        return cls(
            heading,
            method,
            np.array(nodes, np.int32),
            texts,
            np.array(node_losses, float),
            counts,
            texts[: len(counts)],
        )

    def spelt(self, spellings: Mapping[str, str], merged: int) -> Self:
        """With each exact value written as the table typed it."""
        exact = pa.array([spellings[value] for value in self.values.to_pylist()], pa.string())
        labels = pa.concat_arrays([exact, self.labels[len(exact) :]])
        return replace(self, labels=labels, merged=merged)

    @property
    def levels(self) -> int:
        return len(self.nodes)

    def number(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Each cell's value, as its node at level 0."""
        return pc.index_in(cells, self.values)

    def level_of_nodes(self) -> Counts:
        return np.searchsorted(self.nodes[:, 0], np.arange(len(self.labels)), side="right") - 1
