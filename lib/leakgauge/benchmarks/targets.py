"""The paper's Figure 3: time against the number of targets, for VIAL with one walk for each."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.attributes.attack import run_attack
from leakgauge.attributes.homophily import choose_rule
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.split import split_labels
from leakgauge.attributes.vial import RESTART, walk_steps
from leakgauge.benchmarks.memory_graph import MemoryGraph, row_means
from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.graph.store import GraphStore
from leakgauge.report.page import Line, Lines, TextTable
from leakgauge.runs.workspace import Workspace, shuffles_for

WALKED_TARGETS = 100


class Walker:
    """VIAL in its first form: the mass of one walk, moved forward a step at a time."""

    def __init__(self, graph: MemoryGraph) -> None:
        liked = sparse.csr_array(
            (np.ones(graph.behaviors.nnz), graph.behaviors.indices, graph.behaviors.indptr),
            graph.behaviors.shape,
        )
        shared = liked, sparse.csr_array(graph.labels)
        self._kinds = np.maximum(
            1, sum(links.sum(axis=1) > 0 for links in (graph.friends, *shared))
        )
        self._to_friends = row_means(graph.friends).T.tocsr()
        self._by_hubs = [
            (row_means(links).T.tocsr(), row_means(links.T).T.tocsr()) for links in shared
        ]
        self._votes = row_means(shared[1]).T.tocsr()

    def votes(self, target: int) -> NDArray[np.float64]:
        mass = np.zeros(len(self._kinds))
        mass[target] = 1
        for _ in range(walk_steps(len(mass))):
            each = (1 - RESTART) * mass / self._kinds
            mass = self._to_friends @ each + sum(back @ (out @ each) for out, back in self._by_hubs)
            mass[target] += RESTART
        return np.asarray(self._votes @ mass)


def compare(store: GraphStore, settings: InferSettings, workspace: Workspace) -> Measured:
    seconds, attacks = {}, {}
    with shuffles_for(workspace.spark, store.shape.users):
        split = split_labels(store, None, settings, workspace)
        for name in ("vial", "basic", "attriinfer"):
            own, place = (
                replace(settings, methods=(name,)),
                Workspace(workspace / name, workspace.progress),
            )
            place.root.delete()
            rule = choose_rule(own, store.shape)
            attacks[name], seconds[name] = timed(
                partial(run_attack, store, split.training, rule, own, place)
            )
    walker, together = (
        Walker(MemoryGraph.of(store, split.training)),
        attacks["vial"].signals["vial"].collect(),
    )
    targets = [row.id for row in split.wanted.orderBy("id").head(WALKED_TARGETS)]
    walks = [timed(partial(walker.votes, target)) for target in targets]
    difference = float(np.abs([votes for votes, _ in walks] - together[targets]).max())
    if not difference < 1e-4:
        raise RuntimeError(f"VIAL for all targets differs from single walks by {difference:.3g}")

    elapsed = list(accumulate(spent for _, spent in walks))
    each = elapsed[-1] / len(elapsed)
    crossings = {name: spent / each for name, spent in seconds.items()}
    ends = [0, 1.3 * max(len(walks), *crossings.values())]
    labels = {"vial": "vial, all at once", "basic": "basic", "attriinfer": "attriinfer"}
    lines = [Line("a walk each, extended", ends, [each * end for end in ends])]
    lines += [Line(labels[name], ends, [spent, spent]) for name, spent in seconds.items()]
    lines.append(
        Line("crossing points", list(crossings.values()), list(seconds.values()), joined=False)
    )
    table = TextTable(
        f"On {store.shape.users:,} users one walk takes {each:.4f} s (SciPy, in memory, mean of "
        f"{len(walks)}), and agrees with vial",
        [
            "on Spark, with its priors",
            "seconds for all users",
            "faster than walks from this many targets",
        ],
        [
            [labels[name], f"{spent:.1f}", f"{crossings[name]:,.0f}"]
            for name, spent in seconds.items()
        ],
    )
    figures = {
        "seconds": seconds,
        "seconds_per_walk": each,
        "crossings": crossings,
        "largest_difference": difference,
    }
    return Measured(
        figures, [table], [Lines("Time against the number of targets", "targets", "seconds", lines)]
    )
