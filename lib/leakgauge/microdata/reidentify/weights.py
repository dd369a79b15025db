"""The individual risk in a weighted survey, after Benedetti and Franconi."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from leakgauge.engines.engine import Answered, Engine
from leakgauge.engines.tables import Tables, by_keys, summed, with_size

RISK = "individual_risk"
NEARLY_ALL = 1e-7  # with a smaller share outside the sample, the formulas cancel to noise


@dataclass(frozen=True)
class IndividualRisk:
    """The chance that a record is matched to the right person of the population."""

    highest: float
    average: float
    baseline: float  # without any key
    population: float  # the sum of the weights
    weights_under_1: int  # each of which counted as 1


def individual_risk(rows: ArrayLike, weight: ArrayLike) -> NDArray[np.float64]:
    """For classes of so many rows and so much weight, in the approximation of sdcMicro."""
    rows, weight = np.asarray(rows, float), np.asarray(weight, float)
    odds = np.maximum(weight / rows - 1, NEARLY_ALL)  # (1 - p) / p, where p = rows / weight
    alone, paired = np.log1p(odds) / odds, (odds - np.log1p(odds)) / odds**2
    larger = rows / (weight * (rows - 1) + rows)
    cases = [(rows > 2) | (odds == NEARLY_ALL), rows == 1]
    return np.asarray(np.select(cases, [larger, alone], paired))


def weigh_classes(
    engine: Engine, rows: Tables, keys: Sequence[str], weights: str | None, parts: int
) -> tuple[IndividualRisk, Tables]:
    """Also the classes, as `count_by` gives them, with their RISK. No weight counts as 1."""

    def send(own: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        given = own[weights].to_numpy() if weights else np.ones(len(own))
        table = with_size(own.select(keys)).append_column("weight", pa.array(given.clip(min=1)))
        table = table.append_column("light", pa.array((given < 1).astype(np.int64)))
        return by_keys(summed([table], keys, "size", "weight", "light"), keys, parts)

    def weigh(received: list[pa.Table]) -> Answered[pa.Table]:
        classes = summed(received, keys, "size", "weight", "light")
        sizes, weight, light = (classes[name].to_numpy() for name in ("size", "weight", "light"))
        risks = individual_risk(sizes, weight)
        figures = np.array([risks.max(), risks @ sizes, sizes.sum(), weight.sum(), light.sum()])
        weighed = classes.select([*keys, "size"]).append_column(RISK, pa.array(risks))
        return Answered(weighed, figures)

    classes = engine.map(weigh, engine.send(send, rows))
    _, expected, count, population, light = np.sum(classes.answers, axis=0).tolist()
    highest = float(max(own[0] for own in classes.answers))
    baseline = float(individual_risk(count, population))
    return IndividualRisk(highest, expected / count, baseline, population, int(light)), classes
