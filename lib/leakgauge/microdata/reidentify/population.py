"""What a table's classes say of the population that it was drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.microdata.reidentify import uniqueness
from leakgauge.microdata.reidentify.keys import Key, Values
from leakgauge.microdata.settings import ReidentifySettings, column_name

MAX_REGIONS = 100
LEAST_REGION_ROWS = 10  # a smaller region's name could point at a person


@dataclass(frozen=True)
class PopulationUnique:
    """Shares of the population; None without a sampling fraction, or where a model has no fit."""

    pitman: float | None = None
    zayatz: float | None = None
    theta: float | None = None
    alpha: float | None = None


@dataclass(frozen=True)
class Region:
    """The homework's rough shares of a region's people that are unique."""

    region: str | None
    rows: int
    unique_rows: int
    population: float
    if_uniform: float
    if_independent: float


def chances_by_size(
    sizes: uniqueness.Sizes, rows: int, fraction: float, model: uniqueness.Pitman | None
) -> list[float]:
    """Of the right person in the population, for each size of class; none without a model."""
    if fraction == 1:
        return [1 / size for size in sizes]
    return model.match_chances(list(sizes), rows, rows / fraction) if model else []


def estimate_unique(
    sizes: uniqueness.Sizes, rows: int, fraction: float | None, model: uniqueness.Pitman | None
) -> PopulationUnique:
    if fraction is None:
        return PopulationUnique()
    in_sample, zayatz = sizes.get(1, 0) / rows, uniqueness.zayatz(sizes, rows / fraction)
    if model is None:
        return (
            PopulationUnique(*[in_sample] * 2) if fraction == 1 else PopulationUnique(None, zayatz)
        )
    # Whoever is unique in the population is so in a sample too, which Hoshino's form forgets.
    pitman = in_sample if fraction == 1 else min(in_sample, model.unique_share(rows / fraction))
    return PopulationUnique(pitman, zayatz, model.theta, model.alpha)


def estimate_regions(
    engine: Engine,
    values: Values,
    keys: Sequence[Key],
    sizes: uniqueness.Sizes,
    settings: ReidentifySettings,
) -> list[Region]:
    region = column_name(settings.region) if settings.region else None
    others = [key for key in keys if column_name(key.heading) != region]

    def largest(own: dict[str, pa.Table]) -> list[tuple[str, int, int]]:
        if region not in own:
            return []
        shown = own[region].filter(pc.field("size") >= LEAST_REGION_ROWS)
        top = shown.sort_by([("size", "descending"), ("value", "ascending")])[:MAX_REGIONS]
        return [tuple(row.values()) for row in top.to_pylist()]

    counted: list[tuple[str | None, int, int]]
    if region:
        found = (row for part in engine.ask(largest, values) for row in part)
        counted = [*sorted(found, key=lambda row: (-row[1], row[0]))[:MAX_REGIONS]]
    else:
        counted = [(None, sum(size * count for size, count in sizes.items()), sizes.get(1, 0))]
    regions = []
    for name, rows, unique in counted:
        people = rows / (settings.sampling_fraction or 1)
        shares = uniqueness.envelope(
            people, [k.values for k in others], [k.collision for k in others]
        )
        regions.append(Region(name, rows, unique, people, *shares))
    return regions
