"""What an audit of cross-tabulations finds. The fields are keys of its summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.microdata.crosstabs.scoring import (
    CrosstabLevel,
)
from leakgauge.microdata.reconstruct.findings import Reconstruction


@dataclass(frozen=True)
class TableSize:
    name: str
    cells: int
    smallest_cell: int  # the number of people in it


@dataclass(frozen=True, kw_only=True)
class CrosstabAudit(Reconstruction):
    """The findings for cross-tabulations.

    Here `queries` is the number of published counts, and the rare rows are all those that lack the
    commonest value.
    """

    levels: Sequence[CrosstabLevel]
    tables: list[TableSize]  # with the margins
    classes: int
    values: list[str]
