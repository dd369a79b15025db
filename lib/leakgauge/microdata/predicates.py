"""Queries as predicates on the public columns: random hashes, or the user's own SQL.

The hashes are those of Harvard's CS208, Homework 1 (2019); docs/reconstruct.md lists our changes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.arrays import Flags, Floats, Reals
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.compiling import vectorised
from leakgauge.errors import InputError
from leakgauge.microdata.cells import as_number, as_text
from leakgauge.microdata.headings import column_name, distinct_headings
from leakgauge.microdata.query_settings import MAX_RECONSTRUCTION_QUERIES, QuerySettings
from leakgauge.runs.spark import sql_settings
from leakgauge.sentences import counted, quoted

CONDITIONS_PER_PASS = 200
MAX_NESTING = 200  # of brackets; Spark's parser runs out of stack at a few hundred
TOO_DEEP = (
    f"is nested too deeply; the limit is {MAX_NESTING} levels. Write it more simply, as with age "
    "in (1, 2, 3)."
)


@dataclass(frozen=True)
class PredicateCounts:
    """How many predicates the user gave, and how many of them tell nobody apart."""

    count: int
    matching_nobody: int
    matching_everybody: int

    def caveats(self) -> Iterator[Caveat]:
        uninformative = self.matching_nobody + self.matching_everybody
        if uninformative > 1 and 2 * uninformative >= self.count:
            yield doubt(
                "At least half of the predicates match nobody or everybody, so they may not mean "
                "what they should, and no level can pass. Check that they write values as the "
                "table does. If they are right, remove those that match nobody, and all but one of "
                "those that match everybody."
            )
        if uninformative:
            yield warning(
                f"Of {counted(self.count, 'predicate')}, {self.matching_nobody:,} matched nobody "
                f"and {self.matching_everybody:,} matched everybody. If that is not what you "
                "meant, the risk may be too low: check how they write the table's values."
            )


@dataclass(frozen=True, eq=False)
class Predicates:
    """The user's own queries."""

    conditions: list[str]
    holds: Flags  # whether each condition (rows) holds of each person (columns)

    @property
    def counts(self) -> PredicateCounts:
        nobody, everybody = ~self.holds.any(axis=1), self.holds.all(axis=1)
        return PredicateCounts(len(self.holds), int(nobody.sum()), int(everybody.sum()))


def hash_inputs(public: pd.DataFrame, settings: QuerySettings) -> Reals:
    """Each row's public cells as whole numbers below the prime, with different rows kept apart.

    Whole numbers that fit stay as they are. Other values are ranked, and a rank is written in base
    `prime`, with a column for each digit. A last column of ones gives each hash a random offset.
    Without it a row of zeros would be in no query, and v and -v would never be in the same one.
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


def hash_predicates(inputs: Reals, count: int, prime: int, random: np.random.Generator) -> Floats:
    """((r . v) mod P) mod 2, for `count` random vectors r (rows) and each row v (columns)."""
    sums = random.integers(prime, size=(count, inputs.shape[1])).astype(float) @ inputs.T
    bits = np.empty(sums.shape, np.float32)
    _parities(sums.reshape(-1), float(prime), bits.reshape(-1))
    return bits


@vectorised
def _parities(sums: Any, prime: float, bits: Any) -> None:
    """Fill `bits` with (sums mod prime) mod 2, in floating point, which can be vectorised."""
    for index in range(len(sums)):
        rest = sums[index] - prime * np.floor((sums[index] + 0.5) / prime)
        bits[index] = rest - 2 * np.floor(rest / 2)


def conditions_in(lines: Sequence[str]) -> list[str]:
    """The lines of a file of predicates, without its blank lines and comments."""
    stripped = (line.strip().removesuffix(";") for line in lines)
    return [line for line in stripped if line and not line.startswith(("#", "--"))]


def sql_predicates(
    spark: SparkSession,
    public: pd.DataFrame,
    headings: Sequence[str],
    numbers: frozenset[str],
    lines: Sequence[str],
) -> Predicates:
    """Evaluate each line's condition on each row of `public`.

    A condition that is null, as on a missing cell, does not hold. One that fails on a cell, as in a
    division by zero, is an error.
    """
    conditions = conditions_in(lines)
    if not 1 <= len(conditions) <= MAX_RECONSTRUCTION_QUERIES:
        raise InputError(
            f"give from 1 to the limit of {MAX_RECONSTRUCTION_QUERIES:,} predicates, not "
            f"{len(conditions):,}"
        )
    for condition in conditions:
        steps = (1 if bracket == "(" else -1 for bracket in re.findall("[()]", condition))
        if max(accumulate(steps), default=0) > MAX_NESTING:
            raise InputError(f"the predicate {quoted([condition])} {TOO_DEEP}")
    named = {column_name(heading): heading for heading in distinct_headings(headings)}
    # Spark evaluates a small local table in the driver, in row order and without compiling code.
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
        firsts = range(0, len(conditions), CONDITIONS_PER_PASS)
        holds = np.vstack(
            [_evaluate(people, conditions[at : at + CONDITIONS_PER_PASS]) for at in firsts]
        )
    if not holds.any():
        raise InputError("no predicate holds for any row, so there is nothing to audit")
    return Predicates(conditions, holds)


def _evaluate(people: DataFrame, conditions: Sequence[str]) -> Flags:
    """All the conditions at once. If that fails, they are halved until one is found at fault."""
    try:
        if not (fault := _why_invalid(people, conditions)):
            holds = F.array(*(F.coalesce(F.expr(each), F.lit(False)) for each in conditions))
            return np.array([row[0] for row in people.select(holds).collect()], bool).T
        fault += (
            f". Write one SQL condition a line, on the public columns ({quoted(people.columns)}), "
            "to which --public can add. Put odd names in `backticks`."
        )
    except PySparkException as error:
        fault = (
            f"fails on a cell: {_cause(error).partition('. ')[0]}. A column with any text, such as "
            "NA or 20,500, is text: name its marks with --missing, or convert it in the predicate, "
            "as in double(replace(income, ',', '')). Where a divisor can be 0, use "
            "try_divide(a, b)."
        )
    except Py4JJavaError as error:  # a long chain of operators shows only in this
        if "StackOverflowError" not in str(error):
            raise
        fault = TOO_DEEP
    if not (half := len(conditions) // 2):
        raise InputError(f"the predicate {quoted(conditions)} {fault}")
    return np.vstack([_evaluate(people, part) for part in (conditions[:half], conditions[half:])])


def _why_invalid(people: DataFrame, conditions: Sequence[str]) -> str | None:
    joined = " AND ".join(f"({each}\n)" for each in conditions) if conditions[1:] else conditions[0]
    try:
        plan = people.where(joined)._jdf.queryExecution().analyzed()
    except PySparkException as error:
        return f"is refused: {_cause(error)}"
    # Such a condition could read other tables or call Java, and is no predicate on a person.
    if not plan.deterministic() or not plan.subqueriesAll().isEmpty():
        return "has a subquery or a function whose result may change"
    return None


def _cause(error: PySparkException) -> str:
    """Spark's message, without its error class and SQL state."""
    first_line = str(error).strip().splitlines()[0]
    return re.sub(r"^\[.*?\]\s*|\s*SQLSTATE.*", "", first_line).rstrip(". ")[:200]
