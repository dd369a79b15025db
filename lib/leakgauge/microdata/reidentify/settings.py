"""What a user may choose about `reidentify`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from leakgauge.errors import require
from leakgauge.microdata.headings import MAX_COLUMNS, column_name, column_names, is_among, schema_of
from leakgauge.tables.schema import Column, Schema


@dataclass(frozen=True, kw_only=True)
class ReidentifySettings:
    """The options of `reidentify`, under the same names."""

    keys: tuple[str, ...]
    sensitive: tuple[str, ...] = ()
    sampling_fraction: float | None = None
    region: str | None = None
    id: str | None = None
    auxiliary_id: str | None = None
    combination_size: int = 3
    min_k: int | None = None
    ignore_zeros: tuple[str, ...] = ()
    ordered: tuple[str, ...] = ()
    weights: str | None = None
    household: str | None = None

    def __post_init__(self) -> None:
        fraction = self.sampling_fraction
        require(
            {
                f"--keys takes from 1 to {MAX_COLUMNS} columns": 1 <= len(self.keys) <= MAX_COLUMNS,
                "a --sensitive column cannot be one of the --keys": not any(
                    is_among(heading, self.keys) for heading in self.sensitive
                ),
                "--sampling-fraction must be from 1e-9 to 1, such as 0.05 for 5%": (
                    fraction is None or 1e-9 <= fraction <= 1
                ),
                "--region must be one of the --keys": not self.region
                or is_among(self.region, self.keys),
                "--combination-size must not be negative": self.combination_size >= 0,
                "--min-k must be at least 1": self.min_k is None or self.min_k >= 1,
                "--ignore-zeros takes some of the --keys": all(
                    is_among(heading, self.keys) for heading in self.ignore_zeros
                ),
                "--ordered takes some of the --keys": all(
                    is_among(heading, self.keys) for heading in self.ordered
                ),
                "--weights needs a column that no other option names": not is_among(
                    self.weights, [*self.keys, *self.sensitive, self.id, self.household]
                ),
                "--household cannot be one of the --keys, nor the --id": not is_among(
                    self.household, [*self.keys, self.id]
                ),
            }
        )

    @property
    def is_survey(self) -> bool:
        return bool(self.weights or self.household)

    @property
    def schemas(self) -> tuple[Schema, Schema]:
        table = schema_of("table", *self.keys, *self.sensitive, ids=[self.id, self.household])
        keys = column_names(self.keys)
        columns = (replace(column, is_key=column.name in keys) for column in table.columns)
        table = replace(table, columns=tuple(columns))
        if self.weights:
            name = column_name(self.weights)
            weights = Column(name, "number", heading=self.weights, may_be_negative=False)
            table = replace(table, columns=(*table.columns, weights))
        return table, schema_of("auxiliary", *self.keys, ids=[self.auxiliary_id])
