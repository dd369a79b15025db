"""The release that a holder is to publish: the counts under the level that passed, drawn once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from leakgauge.counts.defenses import Defense
from leakgauge.counts.privacy import Accountant, draw_for_publication
from leakgauge.levels import BitLevel, passing
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace

FRACTIONAL_KINDS = ("noise", "subsample")


@dataclass(frozen=True, kw_only=True)
class Published:
    """How the release was made."""

    spec: str
    mechanism: str
    level: float
    counts: int
    hidden: int
    certain: int  # people whom the level discloses for certain
    epsilon: float | None
    delta: float | None
    sensitivity: int | None
    scale: float | None


@dataclass(frozen=True)
class Publisher:
    accountant: Accountant
    people: int
    location: Location
    workspace: Workspace

    def publish(
        self,
        levels: Sequence[BitLevel],
        max_risk: float | None,
        exact: Callable[[], Iterable[pa.Table]],
    ) -> Published | None:
        """Write the most accurate level that passes, if any does.

        `exact` gives the true counts in parts, as a last column after those that say what they
        count. The draw is a stage, so a resumed run keeps it.
        """
        if max_risk is None or not (passed := passing(levels, max_risk)):
            return None
        level = passed[0]
        defense = self.accountant.calibrate(Defense(level.defense, level.level))
        return Published(
            spec=level.spec,
            mechanism=level.defense,
            level=level.level,
            **self.workspace.stage("draw release", lambda: self._draw(defense, exact())),
            certain=level.certain,
            epsilon=level.epsilon,
            delta=level.delta,
            sensitivity=level.sensitivity,
            scale=level.scale,
        )

    def _draw(self, defense: Defense, parts: Iterable[pa.Table]) -> Record:
        kind = pa.float64() if defense.kind in FRACTIONAL_KINDS else pa.int64()
        counts = hidden = 0
        self.location.delete()
        for number, part in enumerate(parts):
            drawn = draw_for_publication(defense, part["count"].to_numpy(), self.people)
            column = pa.array(drawn, mask=np.isnan(drawn)).cast(kind)
            table = part.drop_columns("count").append_column("count", column)
            self.location.write_part(table, number)
            counts, hidden = counts + len(column), hidden + column.null_count
        return {"counts": counts, "hidden": hidden}
