"""How one key can be generalised, and what each step loses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.microdata.arrays import Codes, Counts, Reals
from leakgauge.microdata.cells import MISSING, SUPPRESSED

RecodingMethod = Literal["hierarchy", "ranges", "suppression"]


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A tree over the values that a key has in the table.

    The values are numbered so that those under one node are neighbours. Level 0 has the values
    themselves, so a value's number is also that of its node. The last level has only `*`.
    """

    heading: str
    method: RecodingMethod
    nodes: Codes  # levels by values: the node above each value at each level
    labels: pa.Array  # of each node
    losses: Reals  # the information loss of a cell that is written as each node
    rows: Counts  # how many have each value
    values: pa.Array  # spelled as in tidy cells
    merged: int = 0  # spellings that were merged into another, as 3.0 is into 3

    @classmethod
    def of(
        cls, heading: str, method: RecodingMethod, paths: pd.DataFrame, rows: Mapping[str, int]
    ) -> Self:
        """`paths` has a row for each value, and its labels from fine to coarse in columns from 0.

        A missing cell that has no path can only be suppressed, and a suppressed one stays so.
        """
        if not len(paths) or (paths.iloc[:, -1] != SUPPRESSED).any():
            paths = paths.reindex(columns=range(len(paths.columns) + 1), fill_value=SUPPRESSED)
        # A node's loss is the share of the other values that it cannot tell a cell from.
        others = {level: paths.groupby(level)[0].transform("size") - 1 for level in paths}
        losses = pd.DataFrame(others) / max(len(paths) - 1, 1)
        marks = [mark for mark in (MISSING, SUPPRESSED) if not (paths[0] == mark).any()]
        added = [[mark] * (len(paths.columns) - 1) + [SUPPRESSED] for mark in marks]
        paths = pd.DataFrame([*paths.to_numpy().tolist(), *added])
        losses = losses.reindex(paths.index, fill_value=0.0).mask(paths == SUPPRESSED, 1.0)

        # Sort the values by their coarsest label, then by the next, in the paths' own order.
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

    def with_spellings(self, spellings: Mapping[str, str], merged: int) -> Self:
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
