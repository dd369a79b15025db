"""The paper's Figure 3: time against the number of targets, for VIAL with one walk for each."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.attributes.methods.signals import compute_signals
from leakgauge.attributes.methods.vial import RESTART, walk_steps
from leakgauge.attributes.rounds import plan_cases
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import Source, load
from leakgauge.benchmarks.peers.memory_graph import MemoryGraph, dense_matrix, row_means
from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.report.page import Line, Lines, TextTable
from leakgauge.runs.workspace import Workspace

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


def compare(source: Source, settings: InferSettings, workspace: Workspace) -> Measured:
    settings = replace(settings, methods=("vial", "basic", "attriinfer"))
    loaded = load(source, None, settings, workspace)
    attacker, split = plan_cases(loaded, settings)[0].categories[0]
    seconds, signals = {}, {}
    for name in settings.methods:
        engine = replace(loaded.engine, workspace=workspace.within(name))
        engine.workspace.root.delete()
        own = replace(attacker, engine=engine, settings=replace(settings, methods=(name,)))
        signals[name], seconds[name] = timed(partial(compute_signals, own, {}))
    walker = Walker(MemoryGraph.of(attacker))
    together = dense_matrix(loaded.engine, signals["vial"]["vial"].scores)
    is_predicted = loaded.engine.map(lambda roles: roles.is_predicted, split.roles)
    targets = np.flatnonzero(dense_matrix(loaded.engine, is_predicted))[:WALKED_TARGETS]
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
        f"On {attacker.links.shape.users:,} users one walk takes {each:.4f} s (SciPy, in memory, "
        f"mean of {len(walks)}), and agrees with vial",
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
        "seconds_per_walk": each,
        "crossings": crossings,
        "largest_difference": difference,
    }
    return Measured(
        figures, [table], [Lines("Time against the number of targets", "targets", "seconds", lines)]
    )
