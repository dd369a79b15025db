"""The attacks on a release, each with what it finds: who is singled out, and the secrets' tallies.

| attack | what it looks for |
| --- | --- |
| fitting rows | the released rows that fit a person's known cells |
| nearest rows | the rows that differ least, where values were changed or made up |
| copied rows | beside a control group, the rows that differ least in all columns |
| middles of ranges | the nearest rows, where a range may have been laid around the true value |

`published.py` uses the first on a table as its own original, and `joining.py` on several releases.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Integers, Reals
from leakgauge.engines.engine import Engine
from leakgauge.microdata.cells import TidyTable
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release.evidence import (
    Evidence,
    Release,
    gather,
    knowledge_of,
)
from leakgauge.microdata.release.guessing import Scoring, Shares, tally_guesses
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.people import People
from leakgauge.microdata.release.questions import Secret, secret_of
from leakgauge.microdata.release.search import TOLERANCE
from leakgauge.microdata.release.singling import (
    NEAR_SHARES,
    SingledOut,
    near_rows,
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
        secrets = (
            secret_of(heading, original.values[column_name(heading)], released, seen)
            for heading in table.has(settings.sensitive)
        )
        places = original.places(keys) if keys else np.zeros((len(original.people), 1), int)
        scorings = [
            Scoring(each, original.people, places, settings.seed)
            for each in secrets
            if each.questions
        ]
        return cls(original, scorings)

    def against(self, engine: Engine, release: Release, known: Sequence[str]) -> Iterator[Attack]:
        """The attacks on one release by someone who knows the columns with these headings."""
        if not any(column_name(heading) in release.values for heading in known):
            return
        yield (fitting := self.fitting_rows(engine, release, known))
        assert fitting.by_row is not None
        people, crowds, _ = fitting.by_row
        is_unmatched = people.is_everyone and fitting.matched_rows < 1 - MAX_UNFITTED
        has_control = self.original.control is not None
        if has_control or is_unmatched or np.mean(crowds == 0) > MAX_UNFITTED:
            sought, rows = self.fewer(release)
            evidence, twins = self._gather(engine, release, known, sought, is_nearest=True)
            nearest = self.judged("nearest rows", evidence, known, sought, rows, twins)
            near = near_rows("copied rows", evidence, sought) if has_control else ()
            yield replace(nearest, singled_out=[*nearest.singled_out, *near], least_crowd=np.inf)

    def middles(self, engine: Engine, release: Release, known: Sequence[str]) -> Attack:
        values = {
            name: replace(own, by_middles=name in column_names(known))
            for name, own in release.values.items()
        }
        sought, rows = self.fewer(release)
        evidence, twins = self._gather(engine, replace(release, values=values), known, sought, True)
        return replace(
            self.judged("middles of ranges", evidence, known, sought, rows, twins),
            least_crowd=np.inf,
        )

    def fitting_rows(
        self, engine: Engine, release: Release, known: Sequence[str], name: str = "fitting rows"
    ) -> Attack:
        people = self.original.people
        evidence, twins = self._gather(engine, release, known, people)
        is_own = release.table is self.original.table
        found = self.judged(
            name, evidence, known, people, np.arange(len(people)), twins, not is_own
        )
        return replace(found, matched_rows=min(1.0, evidence.matched_rows / release.table.rows))

    def copied_rows(self, engine: Engine, release: Release, headings: Sequence[str]) -> Attack:
        sought, _ = self.fewer(release)
        evidence, _ = replace(self, scorings=())._gather(engine, release, headings, sought, True)
        return Attack(singled_out=list(near_rows("copied rows", evidence, sought)))

    def control_is_copied(self, engine: Engine, release: Release, headings: Sequence[str]) -> bool:
        """Whether the release is much nearer to the control's people than real other people are."""
        sought, _ = self.original.people.first(CONTROL_ROWS)
        table = replace(
            self.original.release_of(engine, self.original.table), values=release.values
        )
        distances = [
            replace(self, scorings=())
            ._gather(engine, each, headings, sought, True)[0]
            .distance[sought.in_control]
            for each in (table, release)
        ]
        times_the_rows = max(1, release.table.rows / table.table.rows)
        for limit in np.quantile(distances[0], NEAR_SHARES, method="lower"):
            real, released = (np.mean(each <= limit + TOLERANCE) for each in distances)
            if released > 1 - (1 - real) ** times_the_rows + MAX_NEARER + 1 / np.sqrt(
                len(distances[0])
            ):
                return True
        return False

    @property
    def sources(self) -> list[TidyTable]:
        return [each for each in (self.original.table, self.original.control) if each]

    @property
    def secrets(self) -> list[Secret]:
        return [scoring.secret for scoring in self.scorings]

    def fewer(self, release: Release) -> tuple[People, Integers]:
        """The people for a search that takes longer, and their rows among all the scored ones."""
        return self.original.people.first(max(LEAST_SOUGHT, MAX_PAIRS // release.table.rows))

    def _gather(
        self,
        engine: Engine,
        release: Release,
        known: Sequence[str],
        people: People,
        is_nearest: bool = False,
    ) -> tuple[Evidence, Reals | None]:
        knowledge = knowledge_of(engine, people, self.sources, release, column_names(known))
        return gather(engine, release, knowledge, self.secrets, is_nearest), knowledge.twins

    def judged(
        self,
        name: str,
        evidence: Evidence,
        known: Sequence[str],
        people: People,
        rows: Integers,
        twins: Reals | None,
        may_be_recoded: bool = False,
    ) -> Attack:
        """`people` are those `rows` of the scored ones."""
        has_control = self.original.control is not None
        places = self.original.places(known[:MAX_LEARNED_COLUMNS])[rows]
        tallies: dict[str, list[TalliedAttack]] = {
            each: [] for each in BASELINES[: 2 - has_control]
        }
        found = Shares.of(evidence, self.secrets)
        for shares, scoring in zip(found, self.scorings, strict=True):
            for baseline, attacks in tallies.items():
                attacks += tally_guesses(
                    name, shares, scoring, people, rows, places, baseline, may_be_recoded
                )
        chances = own_row_chances(evidence, people, twins)
        crowds = np.divide(1, evidence.top_chance, np.zeros(len(people)), where=evidence.weight > 0)
        # In a sample, it is only estimated how many people's rows a class holds.
        is_counted = not has_control and (people.is_everyone or not people.have_several_rows)
        return Attack(
            singled_out=[singled_out(name, chances, people)],
            tallies=tallies,
            least_crowd=crowds[crowds > 0].min(initial=np.inf) if is_counted else np.inf,
            by_row=(people, crowds, chances),
        )
