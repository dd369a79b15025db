"""The tables about persons that an audit saves. With several attributes, a column names each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from leakgauge.attributes.methods import ranking
from leakgauge.attributes.rounds import Case
from leakgauge.attributes.scoring import number_errors
from leakgauge.attributes.scoring.judging import Judgement
from leakgauge.attributes.setups import Loaded
from leakgauge.attributes.stacked import explaining
from leakgauge.runs.storage import Location

_ATTRIBUTE = pa.field("attribute", pa.string())

Maker = tuple[str | None, Callable[..., Iterable[pa.Table]]]  # an attribute, and a round's rows


def save_guesses(
    loaded: Loaded, cases: Sequence[Case], judgements: Sequence[Judgement], out: Location
) -> None:
    several = len(cases) > 1
    makers: dict[str, list[Maker]] = {"predictions": [], "estimates": []}
    inputs: dict[str, list[Any]] = {"predictions": [], "estimates": []}
    for case, judged in zip(cases, judgements, strict=True):
        rows: list[Any] = [partial(ranking.prediction_rows, list(judged.categories.values))]
        rows.append(number_errors.estimate_rows)
        parts = zip(
            makers, rows, [case.categories, case.numbers], judged.measurements, strict=False
        )
        for table, make, rounds, measured in parts:
            for (_, split), guesses in zip(rounds, measured.guesses, strict=True):
                makers[table].append((case.attribute if several else None, make))
                inputs[table] += [guesses, split.roles]
    for table, schema in {"predictions": ranking.SCHEMA, "estimates": number_errors.SCHEMA}.items():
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
    several, schema = len(reasons) > 1, explaining.SCHEMA
    tables = [
        _of_attribute(name if several else None, table)
        for name, own in reasons.items()
        for table in own
    ]
    (out / "explanations").write_arrow(tables, schema.append(_ATTRIBUTE) if several else schema)


def _rows_of_rounds(makers: Sequence[Maker], users: pa.Table, *pieces: Any) -> Iterator[pa.Table]:
    for (attribute, make), guesses, roles in zip(makers, pieces[::2], pieces[1::2], strict=True):
        for table in make(guesses, roles, users):
            yield _of_attribute(attribute, table)


def _of_attribute(name: str | None, table: pa.Table) -> pa.Table:
    return table if name is None else table.append_column(_ATTRIBUTE, pa.repeat(name, len(table)))
