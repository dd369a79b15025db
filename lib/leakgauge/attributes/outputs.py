"""The tables about persons that an audit saves. With several attributes, a column names each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from leakgauge.attributes.loading import LoadedGraph
from leakgauge.attributes.methods import ranking
from leakgauge.attributes.rounds import AttributePlan
from leakgauge.attributes.scoring import number_errors
from leakgauge.attributes.scoring.judging import AttributeJudgement
from leakgauge.attributes.stacked import explaining
from leakgauge.runs.storage import Location

_ATTRIBUTE = pa.field("attribute", pa.string())


@dataclass(frozen=True)
class _RoundRows:
    """How to make one round's rows of a table, from a chunk's guesses, roles and users."""

    attribute: str | None  # None if the audit has only one
    make: Callable[..., Iterable[pa.Table]]


def save_guesses(
    loaded: LoadedGraph,
    plans: Sequence[AttributePlan],
    judgements: Sequence[AttributeJudgement],
    out: Location,
) -> None:
    """Save `predictions` and, if any attribute is a number, `estimates`."""
    several = len(plans) > 1
    schemas = {"predictions": ranking.SCHEMA, "estimates": number_errors.SCHEMA}
    makers: dict[str, list[_RoundRows]] = {table: [] for table in schemas}
    inputs: dict[str, list[Any]] = {table: [] for table in schemas}
    for plan, judgement in zip(plans, judgements, strict=True):
        predict = partial(ranking.prediction_rows, list(judgement.categories.values))
        parts: list[Any] = [("predictions", predict, plan.categories, judgement.categories)]
        if judgement.numbers:
            parts += [("estimates", number_errors.estimate_rows, plan.numbers, judgement.numbers)]
        for table, make, rounds, measured in parts:
            for (_, split), guesses in zip(rounds, measured.guesses, strict=True):
                makers[table].append(_RoundRows(plan.attribute if several else None, make))
                inputs[table] += [guesses, split.roles]
    for table, schema in schemas.items():
        if makers[table]:
            with loaded.engine.stage(f"save {table}") as stage:
                stage.save(
                    partial(_rows_of_rounds, makers[table]),
                    loaded.graph.users,
                    *inputs[table],
                    schema=schema.append(_ATTRIBUTE) if several else schema,
                    location=out / table,
                )


def save_explanations(reasons: Mapping[str, Sequence[pa.Table]], out: Location) -> None:
    """Save `explanations`. `reasons` has each attribute's tables, one for each round."""
    several, schema = len(reasons) > 1, explaining.SCHEMA
    tables = [
        _of_attribute(name if several else None, table)
        for name, of_rounds in reasons.items()
        for table in of_rounds
    ]
    (out / "explanations").write_arrow(tables, schema.append(_ATTRIBUTE) if several else schema)


def _rows_of_rounds(
    makers: Sequence[_RoundRows], users: pa.Table, *pieces: Any
) -> Iterator[pa.Table]:
    """One chunk's rows. The pieces are the first round's guesses and roles, then the next's."""
    for maker, guesses, roles in zip(makers, pieces[::2], pieces[1::2], strict=True):
        for table in maker.make(guesses, roles, users):
            yield _of_attribute(maker.attribute, table)


def _of_attribute(name: str | None, table: pa.Table) -> pa.Table:
    return table if name is None else table.append_column(_ATTRIBUTE, pa.repeat(name, len(table)))
