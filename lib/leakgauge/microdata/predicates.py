"""Queries as predicates on the public columns: the homework's random hashes, or a holder's SQL."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.compiling import vectorised
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.errors import InputError
from leakgauge.microdata.frames import as_number, as_text
from leakgauge.microdata.settings import (
    MAX_RECONSTRUCTION_QUERIES,
    QuerySettings,
    column_name,
    distinct,
)
from leakgauge.runs.workspace import sql_settings
from leakgauge.tables.schema import quoted

CONDITIONS_PER_PASS = 200


@dataclass(frozen=True)
class Predicates:
    """The holder's own queries, by whether they part anybody from anybody."""

    count: int
    matching_nobody: int
    matching_everybody: int

    @classmethod
    def of(cls, answers: NDArray[np.bool_]) -> Predicates:
        return cls(len(answers), int((~answers.any(axis=1)).sum()), int(answers.all(axis=1).sum()))

    def doubts(self) -> Iterator[str]:
        idle = self.matching_nobody + self.matching_everybody
        if idle > 1 and 2 * idle >= self.count:
            yield (
                "At least half of the predicates match nobody or everybody, so they may not mean "
                "what they should. Check that they write values as the table does; if they are "
                "right, remove those that match nobody, and all but one that match everybody."
            )


def hash_inputs(public: pd.DataFrame, settings: QuerySettings) -> Reals:
    """Each row's public cells as whole numbers below the prime, with different rows kept apart.

    Whole numbers that fit stay as they are, as in the homework. Other values are ranked, and a
    rank takes as many digits as it needs. A last column of ones gives each hash a random offset,
    without which a row of zeros would be in no query, and v and -v never in the same one.
    """
    prime, digits = settings.prime, []
    for _, cells in public.items():
        if cells.str.fullmatch(r"0|[1-9]\d{0,3}").all() and (cells.astype(int) < prime).all():
            digits.append(cells.to_numpy(int))
            continue
        ranks = pd.factorize(cells, sort=True)[0] + 1
        while ranks.any():
            ranks, digit = np.divmod(ranks, prime)
            digits.append(digit)
    offset = [] if settings.as_published else [np.ones(len(public))]
    return np.column_stack(digits + offset).astype(float)


def hash_predicates(
    inputs: Reals, count: int, prime: int, random: np.random.Generator
) -> NDArray[np.float32]:
    """((r . v) mod P) mod 2, for `count` random vectors r (rows) and each row v (columns)."""
    sums = random.integers(prime, size=(count, inputs.shape[1])).astype(float) @ inputs.T
    bits = np.empty(sums.shape, np.float32)
    _parities(sums.reshape(-1), float(prime), bits.reshape(-1))
    return bits


@vectorised
def _parities(sums: Any, prime: float, bits: Any) -> None:
    for at in range(len(sums)):
        rest = sums[at] - prime * np.floor((sums[at] + 0.5) / prime)
        bits[at] = rest - 2 * np.floor(rest / 2)


def conditions_in(lines: Sequence[str]) -> list[str]:
    """Without the blank lines and comments."""
    stripped = (line.strip().removesuffix(";") for line in lines)
    return [line for line in stripped if line and not line.startswith(("#", "--"))]


def sql_predicates(
    spark: SparkSession,
    public: pd.DataFrame,
    headings: Sequence[str],
    numbers: frozenset[str],
    lines: Sequence[str],
) -> NDArray[np.bool_]:
    """Whether each line's condition (rows) holds of each person (columns).

    One that is null, as on a missing cell, does not. One that fails on a cell is an error.
    """
    conditions = conditions_in(lines)
    if not 1 <= len(conditions) <= MAX_RECONSTRUCTION_QUERIES:
        raise InputError(
            f"give from 1 to the limit of {MAX_RECONSTRUCTION_QUERIES:,} predicates, not "
            f"{len(conditions):,}"
        )
    named = {column_name(heading): heading for heading in distinct(headings)}
    # Spark works a small local table out on the spot, in order, and compiles nothing.
    with sql_settings(
        spark,
        {
            "spark.sql.ansi.enabled": "true",
            "spark.sql.ansi.doubleQuotedIdentifiers": "false",
            "spark.sql.execution.arrow.pyspark.enabled": "true",
        },
    ):
        people = spark.createDataFrame(public).select(
            *(
                (as_number if name in numbers else as_text)(name).alias(heading)
                for name, heading in named.items()
            )
        )
        parts = []
        for first in range(0, len(conditions), CONDITIONS_PER_PASS):
            part = conditions[first : first + CONDITIONS_PER_PASS]
            if _fault(people, " AND ".join(f"({condition}\n)" for condition in part)):
                _refuse(people, part)
            try:
                parts.append(_work_out(people, part))
            except PySparkException as error:
                _refuse(people, part)
                raise _failure(people, part, error) from error
    answers = np.vstack(parts)
    if not answers.any():
        raise InputError("no predicate holds for any row, so there is nothing to audit")
    return answers


def _work_out(people: DataFrame, conditions: Sequence[str]) -> NDArray[np.bool_]:
    holds = F.array(*(F.coalesce(F.expr(condition), F.lit(False)) for condition in conditions))
    return np.array([row[0] for row in people.select(holds).collect()], bool).T


def _failure(people: DataFrame, conditions: Sequence[str], error: PySparkException) -> InputError:
    """Names the first of the conditions that fails."""
    while len(conditions) > 1:
        half = len(conditions) // 2
        try:
            _work_out(people, conditions[:half])
            conditions = conditions[half:]
        except PySparkException:
            conditions = conditions[:half]
    cause = _cause(error).partition(". ")[0]
    return InputError(
        f"the predicate {quoted(conditions)} fails on a cell: {cause}. A column with any text, "
        "such as NA or 20,500, is text: name its marks with --missing, or convert it in the "
        "predicate, as in double(replace(income, ',', '')). Where a divisor can be 0, use "
        "try_divide(a, b)."
    )


def _refuse(people: DataFrame, conditions: Sequence[str]) -> None:
    for condition in conditions:
        if fault := _fault(people, condition):
            raise InputError(
                f"the predicate {quoted([condition])} {fault}. Write one SQL condition a line, on "
                f"the public columns ({quoted(people.columns)}), to which --public can add. "
                "Put odd names in `backticks`."
            )


def _fault(people: DataFrame, condition: str) -> str | None:
    try:
        plan = people.where(condition)._jdf.queryExecution().analyzed()
    except PySparkException as error:
        return f"is refused: {_cause(error)}"
    # Such a condition could read other tables or call Java, and is no predicate on a person.
    if not plan.deterministic() or not plan.subqueriesAll().isEmpty():
        return "has a subquery or a function whose result may change"
    return None


def _cause(error: PySparkException) -> str:
    return re.sub(r"^\[.*?\]\s*|\s*SQLSTATE.*", "", str(error).strip().splitlines()[0]).rstrip(
        ". "
    )[:200]
