"""From the trials on cross-tabulations to each level's risk, and the tables at fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.crosstabs.labels import TableLabels
from leakgauge.microdata.crosstabs.trials import ClassDisclosures
from leakgauge.microdata.reconstruct.findings import ReconstructionLevel
from leakgauge.microdata.reconstruct.scoring import LevelScorer
from leakgauge.risk.assessment import Assessment
from leakgauge.risk.values import Holders, assess_values


@dataclass(frozen=True)
class TablesAtFault:
    """Some tables, and how many people they disclose for certain."""

    tables: list[str]
    people: int
    # True if one cell with a single value is enough, and false if it takes several.
    by_one_cell: bool


@dataclass(frozen=True, kw_only=True)
class CrosstabLevel(ReconstructionLevel):
    hidden: int  # the counts that the defense suppresses
    at_fault: list[TablesAtFault]
    certain_is_complete: bool  # if false, more people may be certain than were found


@dataclass(frozen=True, eq=False)
class CrosstabScorer(LevelScorer):
    """Scores a secret that may have more than two values.

    The inherited `truth` has only two: the commonest value, and all the rest together.
    """

    holders: Holders
    values: list[str]
    protected: Collection[str]

    @property
    def judged_values(self) -> list[str]:
        return self.values

    @property
    def baseline_hides_certainty(self) -> bool:
        """A large cell with one value becomes part of the pattern, so its people add no risk."""
        return self.holders.pattern_probabilities is not None and self.settings.threshold < 1

    def assess(self, tallies: dict[str, Reals], views: tuple[str, ...]) -> Assessment:
        return assess_values(tallies, self.holders, views, self.protected)


def faults(disclosures: ClassDisclosures, table_labels: TableLabels) -> list[TablesAtFault]:
    """The tables that disclose people for certain, those that disclose most first.

    A person counts for every table in which their cell alone discloses them. If there is none, they
    count for the set of tables that their proof uses.
    """
    tables = table_labels.tables
    alone = np.add.reduceat(tables.sizes * disclosures.one_value_cells, tables.starts[:-1])
    together: Counter[tuple[int, ...]] = Counter()
    for class_index, cells in disclosures.reasons.items():
        if len(cells) != 1:
            together[tuple(tables.tables_of_proof(cells))] += int(tables.people[class_index])
    listed = [
        TablesAtFault([table_labels.names[table]], int(alone[table]), True)
        for table in np.flatnonzero(alone)
    ]
    for chosen, people in sorted(together.items()):
        listed.append(TablesAtFault([table_labels.names[table] for table in chosen], people, False))
    return sorted(listed, key=lambda fault: -fault.people)
