"""Time against the number of targets, as in Figure 3 of the AttriInfer paper.

VIAL, the older attack in that figure, takes one random walk for each target. leakgauge's methods
answer for all users at once, and so win from some number of targets on.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.peers.memory_graph import MemoryGraph, dense_matrix, row_means
from benchmarks.timing import BenchmarkResult, timed
from leakgauge.attributes.loading import GraphSource, load
from leakgauge.attributes.methods.signals import compute_signals
from leakgauge.attributes.methods.vial import RESTART, walk_steps
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.settings import InferSettings
from leakgauge.report.page import Line, Lines, TextTable
from leakgauge.runs.workspace import Workspace

WALKED_TARGETS = 100


class SingleWalk:
    """VIAL as first published: the probability mass of one target's walk, moved step by step.

    The walk goes to a friend, or through a hub (an item or an attribute value) to another user who
    has it. Each kind of link that a user has gets an equal share.
    """

    def __init__(self, graph: MemoryGraph) -> None:
        liked = sparse.csr_array(
            (np.ones(graph.behaviors.nnz), graph.behaviors.indices, graph.behaviors.indptr),
            graph.behaviors.shape,
        )
        shared = liked, sparse.csr_array(graph.labels)
        self._link_kinds = np.maximum(
            1, sum(links.sum(axis=1) > 0 for links in (graph.friends, *shared))
        )
        self._to_friends = row_means(graph.friends).T.tocsr()
        self._by_hubs = [
            (row_means(links).T.tocsr(), row_means(links.T).T.tocsr()) for links in shared
        ]
        self._votes = row_means(shared[1]).T.tocsr()

    def votes(self, target: int) -> NDArray[np.float64]:
        """The walk's final mass on each attribute value."""
        mass = np.zeros(len(self._link_kinds))
        mass[target] = 1
        for _ in range(walk_steps(len(mass))):
            per_kind = (1 - RESTART) * mass / self._link_kinds
            mass = self._to_friends @ per_kind + sum(
                from_hubs @ (to_hubs @ per_kind) for to_hubs, from_hubs in self._by_hubs
            )
            mass[target] += RESTART
        return np.asarray(self._votes @ mass)


def compare(source: GraphSource, settings: InferSettings, workspace: Workspace) -> BenchmarkResult:
    settings = replace(settings, methods=("vial", "basic", "attriinfer"))
    loaded = load(source, None, settings, workspace)
    attacker, split = plan_attributes(loaded, settings)[0].categories[0]
    seconds, signals = {}, {}
    for name in settings.methods:
        engine = replace(loaded.engine, workspace=workspace.within(name))
        engine.workspace.root.delete()
        method_attacker = replace(
            attacker, engine=engine, settings=replace(settings, methods=(name,))
        )
        signals[name], seconds[name] = timed(partial(compute_signals, method_attacker, {}))
    single_walk = SingleWalk(MemoryGraph.of(attacker))
    all_at_once = dense_matrix(loaded.engine, signals["vial"]["vial"].scores)
    is_predicted = loaded.engine.map(lambda roles: roles.is_predicted, split.roles)
    targets = np.flatnonzero(dense_matrix(loaded.engine, is_predicted))[:WALKED_TARGETS]
    walks = [timed(partial(single_walk.votes, target)) for target in targets]
    difference = float(np.abs([votes for votes, _ in walks] - all_at_once[targets]).max())
    if not difference < 1e-4:
        raise RuntimeError(f"VIAL for all targets differs from single walks by {difference:.3g}")

    elapsed = list(accumulate(spent for _, spent in walks))
    seconds_per_walk = elapsed[-1] / len(elapsed)
    crossings = {name: spent / seconds_per_walk for name, spent in seconds.items()}
    ends = [0, 1.3 * max(len(walks), *crossings.values())]
    labels = {"vial": "vial, all at once", "basic": "basic", "attriinfer": "attriinfer"}
    lines = [Line("a walk each, extended", ends, [seconds_per_walk * end for end in ends])]
    lines += [Line(labels[name], ends, [spent, spent]) for name, spent in seconds.items()]
    lines.append(
        Line("crossing points", list(crossings.values()), list(seconds.values()), joined=False)
    )
    table = TextTable(
        f"On {attacker.links.shape.users:,} users one walk takes {seconds_per_walk:.4f} s "
        f"(SciPy, in memory, mean of {len(walks)}), and agrees with vial",
        [
            f"on the {loaded.engine_name} engine, with its priors",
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
        "seconds_per_walk": seconds_per_walk,
        "crossings": crossings,
        "largest_difference": difference,
    }
    return BenchmarkResult(
        figures, [table], [Lines("Time against the number of targets", "targets", "seconds", lines)]
    )
