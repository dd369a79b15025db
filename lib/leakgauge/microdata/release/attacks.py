"""The attacks on a release, each with what it finds: who is singled out, and the secrets' tallies.

| attack | what it looks for |
| --- | --- |
| fitting rows | the released rows that fit a person's known cells |
| nearest rows | the rows that differ least, where values were changed or made up |
| copied rows | beside a control group, the rows that differ least in all columns |
| middles of ranges | the nearest rows, where a range may have been laid around the true value |

`published.py` uses the first on a table as its own original, and `joining.py` and
`subtracting.py` on several releases.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Reals
from leakgauge.engines.engine import Engine
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release.evidence import Evidence, Knowledge, Release, gather, knowledge_of
from leakgauge.microdata.release.guessing import Shares
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.people import People
from leakgauge.microdata.release.questions import Secret, secrets_of
from leakgauge.microdata.release.scoring import Scoring
from leakgauge.microdata.release.search import TOLERANCE
from leakgauge.microdata.release.singling import (
    NEAR_SHARES,
    SingledOut,
    copied_rows,
    own_row_chances,
    singled_out,
)
from leakgauge.risk import BASELINES
from leakgauge.risk.assessment import TalliedAttack

# The nearest and the joined rows take longer to find, so they are sought for fewer people as the
# release grows: for as many as make so many pairs with its rows, but for no fewer than the least.
MAX_PAIRS, LEAST_SOUGHT = 3_000_000_000, 5_000
MAX_LEARNED_COLUMNS = 40
CONTROL_ROWS, MAX_NEARER = 2_000, 0.2  # that are tested for being copied, and the share allowed
MAX_UNFITTED = 0.01  # of the people or the rows; past it, the nearest rows are sought too


@dataclass(frozen=True, eq=False, kw_only=True)
class Attack:
    """What one attack found."""

    singled_out: Sequence[SingledOut] = ()
    tallies: Mapping[str, Sequence[TalliedAttack]] = field(default_factory=dict)  # by baseline
    least_crowd: float = np.inf  # among how many the most exposed person hides
    matched_rows: float = 0.0  # the share of the release's rows that fit somebody
    needs: Sequence[str] = ()  # the columns without a role that it takes as known
    is_joined: bool = False
    control_is_copied: bool = False
    is_earlier: bool = False  # it is on a table that is out already
    # The people whom it sought, among how many each row hides, and whether it is singled out.
    by_row: tuple[People, Reals, Reals] | None = None


@dataclass(frozen=True, eq=False)
class Attacker:
    """Attacks the scored people of one original."""

    original: Original
    scorings: Sequence[Scoring]  # for each secret that has any question

    @classmethod
    def of(cls, original: Original, released: pa.Table) -> Attacker:
        """The attacker picks some of its questions by these `released` rows."""
        settings, table = original.settings, original.table
        keys = table.has(settings.keys)
        seen = [name for name in column_names(keys) if name in released.column_names]
        columns = {
            each: original.values[column_name(each)] for each in table.has(settings.sensitive)
        }
        secrets, places = (
            secrets_of(columns, original.people.rows, released, seen),
            original.places(keys),
        )
        return cls(
            original, [Scoring(each, original.people, places, settings.seed) for each in secrets]
        )

    @property
    def secrets(self) -> list[Secret]:
        return [scoring.secret for scoring in self.scorings]

    def fewer(self, *releases: Release) -> People:
        """The people for a search that takes longer."""
        rows = max(release.table.rows for release in releases)
        return self.original.people.first(max(LEAST_SOUGHT, MAX_PAIRS // rows))

    def knowledge(
        self, engine: Engine, people: People, release: Release, known: Sequence[str]
    ) -> Knowledge:
        sources = [each for each in (self.original.table, self.original.control) if each]
        return knowledge_of(engine, people, sources, release, column_names(known))

    def against(self, engine: Engine, release: Release, known: Sequence[str]) -> Iterator[Attack]:
        """The attacks on one release by someone who knows the columns with these headings."""
        if not any(column_name(heading) in release.values for heading in known):
            return
        yield (fitting := self.fitting_rows(engine, release, known))
        assert fitting.by_row is not None
        people, crowds, _ = fitting.by_row
        is_unmatched = people.is_everyone and fitting.matched_rows < 1 - MAX_UNFITTED
        if self.original.control or is_unmatched or np.mean(crowds == 0) > MAX_UNFITTED:
            yield self.nearest_rows(engine, release, known)

    def fitting_rows(
        self, engine: Engine, release: Release, known: Sequence[str], name: str = "fitting rows"
    ) -> Attack:
        people, may_be_recoded = self.original.people, release.table is not self.original.table
        knowledge = self.knowledge(engine, people, release, known)
        evidence = gather(engine, release, knowledge, self.secrets)
        found = self.judged(name, evidence, known, people, knowledge.twins, may_be_recoded)
        return replace(found, matched_rows=min(1.0, evidence.matched_rows / release.table.rows))

    def nearest_rows(
        self, engine: Engine, release: Release, known: Sequence[str], name: str = "nearest rows"
    ) -> Attack:
        knowledge = self.knowledge(engine, people := self.fewer(release), release, known)
        evidence = gather(engine, release, knowledge, self.secrets, is_nearest=True)
        found = self.judged(name, evidence, known, people, knowledge.twins)
        copied = copied_rows(evidence.distance, people) if self.original.control else ()
        return replace(found, singled_out=[*found.singled_out, *copied], least_crowd=np.inf)

    def copies(self, engine: Engine, release: Release, headings: Sequence[str]) -> Attack:
        """Who has a near copy in all these columns, and whether the control's people have too many.

        They do if the release is much nearer to them than the table's real people are.
        """

        def distances(people: People, rows: Release) -> Reals:
            knowledge = self.knowledge(engine, people, rows, headings)
            return gather(engine, rows, knowledge, (), is_nearest=True).distance

        people, few = self.fewer(release), self.original.people.first(CONTROL_ROWS)
        table = Release(self.original.table, release.values, self.original.people)
        real, released = (distances(few, each)[few.in_control] for each in (table, release))
        limits = np.quantile(real, NEAR_SHARES, method="lower")[:, None] + TOLERANCE
        times_the_rows = max(1, release.table.rows / table.table.rows)
        expected = 1 - np.mean(real > limits, axis=1) ** times_the_rows
        excess = np.mean(released <= limits, axis=1) - expected
        return Attack(
            singled_out=list(copied_rows(distances(people, release), people)),
            control_is_copied=bool(excess.max() > MAX_NEARER + 1 / np.sqrt(len(real))),
        )

    def judged(
        self,
        name: str,
        evidence: Evidence,
        known: Sequence[str],
        people: People,
        twins: Reals | None = None,
        may_be_recoded: bool = False,
    ) -> Attack:
        has_control = self.original.control is not None
        places = self.original.places(known[:MAX_LEARNED_COLUMNS])[people.places]
        tallies = {each: list[TalliedAttack]() for each in BASELINES[: 2 - has_control]}
        for shares, scoring in zip(Shares.of(evidence, self.secrets), self.scorings, strict=True):
            for baseline, attacks in tallies.items():
                attacks += scoring.tallies(name, shares, people, places, baseline, may_be_recoded)
        chances = own_row_chances(evidence, people, twins)
        crowds = np.divide(1, evidence.top_chance, np.zeros(len(people)), where=evidence.top > 0)
        # In a sample, it is only estimated how many people's rows a class holds.
        is_counted = not has_control and (people.is_everyone or not people.have_several_rows)
        return Attack(
            singled_out=[singled_out(name, chances, people)],
            tallies=tallies,
            least_crowd=crowds[crowds > 0].min(initial=np.inf) if is_counted else np.inf,
            by_row=(people, crowds, chances),
        )
