"""The individual risk in a weighted survey: Benedetti and Franconi's, as sdcMicro computes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.engines.tables import Tables, by_keys, summed, with_size

RISK = "individual_risk"
MIN_ODDS = 1e-7  # of not being sampled; below it, rounding errors swamp the formulas


@dataclass(frozen=True)
class IndividualRisk:
    """The chance that a record is matched to the right person of the population."""

    highest: float
    average: float
    baseline: float  # for an attacker who knows no key
    population: float  # the sum of the weights
    weights_under_1: int  # each of which counted as 1


def individual_risk(rows: ArrayLike, weight: ArrayLike) -> NDArray[np.float64]:
    """The risk of a row in a class that has so many rows, whose weights add up to `weight`."""
    rows, weight = np.asarray(rows, float), np.asarray(weight, float)
    odds = np.maximum(weight / rows - 1, MIN_ODDS)  # (1 - p) / p, where p = rows / weight
    alone = np.log1p(odds) / odds
    paired = (odds - np.log1p(odds)) / odds**2
    larger = rows / (weight * (rows - 1) + rows)
    cases = [(rows > 2) | (odds == MIN_ODDS), rows == 1]
    return np.asarray(np.select(cases, [larger, alone], paired))


def weigh_classes(
    engine: Engine, rows: Tables, keys: Sequence[str], weights: str | None, parts: int
) -> tuple[IndividualRisk, Tables]:
    """The figures, and the classes as `count_by` gives them, with their RISK added.

    Without a column of `weights`, each row weighs 1.
    """

    def send(batch: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        row_weights = batch[weights].to_numpy() if weights else np.ones(len(batch))
        table = with_size(batch.select(keys)).append_column(
            "weight", pa.array(row_weights.clip(min=1))
        )
        table = table.append_column("light", pa.array((row_weights < 1).astype(np.int64)))
        return by_keys(summed([table], keys, "size", "weight", "light"), keys, parts)

    def weigh(received: list[pa.Table]) -> PieceAndAnswer[pa.Table]:
        classes = summed(received, keys, "size", "weight", "light")
        sizes, weight, under_1 = (classes[name].to_numpy() for name in ("size", "weight", "light"))
        risks = individual_risk(sizes, weight)
        figures = np.array([risks.max(), risks @ sizes, sizes.sum(), weight.sum(), under_1.sum()])
        weighed = classes.select([*keys, "size"]).append_column(RISK, pa.array(risks))
        return PieceAndAnswer(weighed, figures)

    classes = engine.map(weigh, engine.send(send, rows))
    _, expected, count, population, under_1 = np.sum(classes.answers, axis=0).tolist()
    highest = float(max(figures[0] for figures in classes.answers))
    baseline = float(individual_risk(count, population))
    return IndividualRisk(highest, expected / count, baseline, population, int(under_1)), classes
