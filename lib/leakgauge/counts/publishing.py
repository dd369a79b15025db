"""Writing the release for --write-release: the counts under a level that passed, drawn once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.counts.defenses import Defense
from leakgauge.counts.sweep import Published
from leakgauge.levels import BitLevel, passing
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted

FRACTIONAL_KINDS = ("noise", "subsample")  # whose published counts need not be whole numbers


@dataclass(frozen=True)
class Accountant:
    """`Defense.calibrated` replaces this."""

    sensitivity: int
    delta: float

    def calibrate(self, defense: Defense) -> Defense:
        return defense.calibrated(self.sensitivity, self.delta)

    def guarantee_fields(self, kind: str, level: float) -> dict[str, Any]:
        return self.calibrate(Defense(kind, level)).guarantee_fields


def draw_for_publication(defense: Defense, counts: Any, rows: int) -> Any:
    return defense.mechanism(rows).draw_for_publication(counts)


def release_warnings(release: Published | None) -> Iterator[str]:
    if release and release.certain:
        yield (
            "The written release is within the risk limit, but it gives away the secret of "
            f"{counted(release.certain, 'person', 'people')} for certain. Before you publish it, "
            "see who is disclosed in the estimates table, or run again with added noise, such as "
            "--defense laplace:1."
        )


@dataclass(frozen=True)
class Publisher:
    """Chooses the level to publish, and writes its counts to `location`."""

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
        """Write the most accurate level that passes, preferring those that leave nobody certain.

        `exact` gives the true counts in parts. Each part has columns that say what is counted, and
        then the column `count`. The draw is a saved stage, so a resumed run keeps the same noise.
        """
        if max_risk is None or not (passed := passing(levels, max_risk)):
            return None
        level = min(passed, key=lambda each: each.certain > 0)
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
