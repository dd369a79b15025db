"""From the trials on cross-tabulations to each level's risk, and the tables at fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.naming import Naming
from leakgauge.microdata.crosstabs.trials import Disclosure
from leakgauge.microdata.reconstruct.scoring import Scorer
from leakgauge.microdata.reconstruct.sweep import ReconstructionLevel
from leakgauge.risk.judging import Assessment
from leakgauge.risk.values import Holders, assess_values


@dataclass(frozen=True)
class Fault:
    """Some tables, and how many people they disclose for certain."""

    tables: list[str]
    people: int
    by_one_cell: bool  # in which everyone has one value; or else by several cells together


@dataclass(frozen=True, kw_only=True)
class CrosstabLevel(ReconstructionLevel):
    hidden: int  # counts
    at_fault: list[Fault]
    certain_is_complete: bool  # or else more people may be certain


@dataclass(frozen=True, eq=False)
class ValueScorer(Scorer):
    """Its `truth` tells the commonest value from the rest."""

    holders: Holders
    values: list[str]
    protected: Collection[str]

    @property
    def judged_values(self) -> list[str]:
        return self.values

    @property
    def hides_certainty(self) -> bool:
        """A pattern takes in any large cell with one value, whose people then add no risk."""
        return self.holders.known is not None and self.settings.threshold < 1

    def assess(self, tallies: dict[str, Reals], views: tuple[str, ...]) -> Assessment:
        return assess_values(tallies, self.holders, views, self.protected)


def faults(found: Disclosure, naming: Naming) -> list[Fault]:
    """A person counts for every table with a cell that discloses them alone, or else for the
    tables of their proof."""
    tables = naming.tables
    alone = np.add.reduceat(tables.sizes * found.telling_cells, tables.starts[:-1])
    together: Counter[tuple[int, ...]] = Counter()
    for own, cells in found.reasons.items():
        if len(cells) != 1:
            together[tuple(tables.of_proof(cells))] += int(tables.people[own])
    listed = [Fault([naming.names[own]], int(alone[own]), True) for own in np.flatnonzero(alone)]
    for chosen, people in sorted(together.items()):
        listed.append(Fault([naming.names[own] for own in chosen], people, False))
    return sorted(listed, key=lambda fault: -fault.people)
