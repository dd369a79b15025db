"""What a table's classes say of the population that it was drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reidentify import uniqueness
from leakgauge.microdata.reidentify.keys import KeyDistribution, ValueCounts
from leakgauge.microdata.reidentify.settings import ReidentifySettings

MAX_REGIONS = 100
MIN_REGION_ROWS = 10  # a smaller region's name could point at a person


@dataclass(frozen=True)
class PopulationUnique:
    """Two estimates of the share of the population who are unique, and Pitman's parameters.

    They are None without a sampling fraction, or if their model cannot be fitted.
    """

    pitman: float | None = None
    zayatz: float | None = None
    theta: float | None = None
    alpha: float | None = None


@dataclass(frozen=True)
class RegionEstimate:
    """A region's rows, and two rough estimates of the share of its population who are unique."""

    region: str | None
    rows: int
    unique_rows: int
    population: float
    if_uniform: float  # if all combinations of the keys' values were equally likely
    if_independent: float  # if the keys were independent


def chances_by_size(
    sizes: uniqueness.ClassSizes, rows: int, fraction: float, model: uniqueness.PitmanModel | None
) -> list[float]:
    """For each size of class, the chance of matching a row to the right person of the population.

    The list is empty if the table is a sample and no model fits it.
    """
    if fraction == 1:
        return [1 / size for size in sizes]
    return model.match_chances(list(sizes), rows, rows / fraction) if model else []


def estimate_unique(
    sizes: uniqueness.ClassSizes,
    rows: int,
    fraction: float | None,
    model: uniqueness.PitmanModel | None,
) -> PopulationUnique:
    if fraction is None:
        return PopulationUnique()
    in_sample = sizes.get(1, 0) / rows
    zayatz = uniqueness.zayatz(sizes, rows / fraction)
    if model is None:
        return (
            PopulationUnique(in_sample, in_sample)
            if fraction == 1
            else PopulationUnique(None, zayatz)
        )
    # Whoever is unique in the population is unique in a sample too, so the sample's share is a cap.
    pitman = in_sample if fraction == 1 else min(in_sample, model.unique_share(rows / fraction))
    return PopulationUnique(pitman, zayatz, model.theta, model.alpha)


def estimate_regions(
    engine: Engine,
    values: ValueCounts,
    keys: Sequence[KeyDistribution],
    sizes: uniqueness.ClassSizes,
    settings: ReidentifySettings,
) -> list[RegionEstimate]:
    """The rough estimates for the largest regions, or for the whole table without --region."""
    region = column_name(settings.region) if settings.region else None
    others = [key for key in keys if column_name(key.heading) != region]

    def largest(part: dict[str, pa.Table]) -> list[tuple[str, int, int]]:
        if region not in part:
            return []
        shown = part[region].filter(pc.field("size") >= MIN_REGION_ROWS)
        top = shown.sort_by([("size", "descending"), ("value", "ascending")])[:MAX_REGIONS]
        return [tuple(row.values()) for row in top.to_pylist()]

    counted: list[tuple[str | None, int, int]]
    if region:
        candidates = (row for part in engine.ask(largest, values) for row in part)
        counted = [*sorted(candidates, key=lambda row: (-row[1], row[0]))[:MAX_REGIONS]]
    else:
        counted = [(None, sum(size * count for size, count in sizes.items()), sizes.get(1, 0))]
    regions = []
    for name, rows, unique in counted:
        people = rows / (settings.sampling_fraction or 1)
        shares = uniqueness.rough_unique_shares(
            people, [k.values for k in others], [k.collision for k in others]
        )
        regions.append(RegionEstimate(name, rows, unique, people, *shares))
    return regions
