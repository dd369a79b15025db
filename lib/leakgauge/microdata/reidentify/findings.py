"""What `reidentify` finds. The fields are the keys of its summary."""

from __future__ import annotations

from dataclasses import dataclass

from leakgauge.levels import AuditFindings
from leakgauge.microdata.reidentify.diversity import Diversity
from leakgauge.microdata.reidentify.households import Households
from leakgauge.microdata.reidentify.keys import KeyUniqueness
from leakgauge.microdata.reidentify.linkage import Linkage
from leakgauge.microdata.reidentify.people import ExposedPeople
from leakgauge.microdata.reidentify.population import PopulationUnique, RegionEstimate
from leakgauge.microdata.reidentify.weights import IndividualRisk


@dataclass(frozen=True)
class SmallClasses:
    """The classes that have fewer than k rows, and the rows in them."""

    k: int
    rows: int
    classes: int


@dataclass(frozen=True)
class MatchRisk:
    """The chance that an attacker picks a person's row; None if its model cannot be fitted."""

    highest: float | None
    average: float | None


@dataclass(frozen=True, kw_only=True)
class Reidentification(AuditFindings):
    """The figures of a table's audit. docs/reidentify.md defines them.

    Where an id repeats, a person's rows in one class count as one row, except in `rows`. Rows whose
    keys are all suppressed are in no class.
    """

    keys: list[str]
    rows: int
    people: int
    exposed: ExposedPeople
    classes: int
    unique_rows: int
    k_anonymity: int
    class_sizes: list[tuple[int, int]]  # a size, and how many classes have it
    under_k: list[SmallClasses]
    baseline: float  # the chance of picking a person's row without knowing any key
    prosecutor_risk: MatchRisk  # for an attacker who knows that the person is in the table
    journalist_risk: MatchRisk  # for one who does not, and so matches against the population
    marketer_risk: float | None  # the share of right matches for one who tries everybody
    population_unique: PopulationUnique
    regions: list[RegionEstimate]
    sensitive: dict[str, Diversity]
    combinations: list[KeyUniqueness]
    remedies: list[KeyUniqueness]
    linkage: Linkage | None
    rows_with_missing_key: int
    rows_with_suppressed_key: int
    expected_reidentifications: float | None  # the sum of the individual risks
    individual_risk: IndividualRisk | None
    household: Households | None
    doubts: list[str]  # those of the warnings that keep the table from passing

    def meets(self, flag: str, k: int) -> dict[str, bool]:
        """The rules of a gate that asks for classes of k, by name, and whether each is met."""
        rules = {f"{flag} {k}": self.k_anonymity >= k}
        if self.household:
            rules[f"{flag} {k} for households"] = not households_stand_out(self, k)
        return rules


def households_stand_out(found: Reidentification, k: int) -> bool:
    """Whether some household, taken whole, shares its keys with under k - 1 others."""
    return found.household is not None and found.household.fewest_alike < k
