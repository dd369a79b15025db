"""What `reidentify` and `anonymize` both say of the classes of people who share their keys."""

from __future__ import annotations

from leakgauge.microdata.reidentify.findings import Reidentification
from leakgauge.sentences import counted

ONE_ROW_EACH = "Each row was counted as another person. If one can have several, name their --id."
# Each band's name, and the largest size of class in it.
SIZE_BANDS = {"1 (unique)": 1, "2": 2, "3 to 4": 4, "5 to 9": 9, "10 to 19": 19, "20 to 99": 99}
LARGEST_BAND = "100 or more"


def people(count: int) -> str:
    return counted(count, "person", "people")


def rule_meaning(k: int | None, least_values: int | None = None) -> str:
    if not k:
        return ""
    rule = f"The rule is at least {people(k)} for each combination of keys that occurs"
    if not least_values:
        return f"{rule}."
    return f"{rule}, with {counted(least_values, 'different value')} of each secret among them."


def household_assumption(found: Reidentification) -> list[str]:
    if found.household is None:
        return []
    return ["It knows who lives together, and the keys of everyone in a household."]


def who_counts(found: Reidentification) -> str:
    """The people whose share is the risk."""
    exposed, households = found.exposed, found.household
    if households and households.people_in_unique > max(exposed.unique, exposed.with_one_secret):
        return "whose household is like no other"
    if exposed.with_one_secret > exposed.unique:
        return "whose keys give their secret away"
    return "who are unique on the keys"


def shares_by_size(found: Reidentification) -> dict[str, float]:
    """The share of the rows that lie in classes of each band of sizes."""
    rows = dict.fromkeys([*SIZE_BANDS, LARGEST_BAND], 0)
    for size, classes in found.class_sizes:
        band = next((name for name, most in SIZE_BANDS.items() if size <= most), LARGEST_BAND)
        rows[band] += size * classes
    total = max(1, sum(rows.values()))
    return {band: count / total for band, count in rows.items()}
