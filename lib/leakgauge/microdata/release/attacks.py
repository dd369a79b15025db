"""The attacks on a release, each with what it finds: who is singled out, and the secrets' tallies.

| attack | what it looks for |
| --- | --- |
| fitting rows | the released rows that fit a person's known cells |
| nearest rows | the rows that differ least, where values were changed or made up |
| copied rows | beside a control group, the rows that differ least in all columns |
| middles of ranges | the nearest rows, where a range may have been laid around the true value |
| joined files | the rows that fit in several releases, and agree in what those share |

`published.py` uses the first of them on a table as its own original.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, product
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Integers, Reals
from leakgauge.engines.engine import Engine
from leakgauge.microdata.cells import TidyTable
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release.evidence import (
    Evidence,
    Knowledge,
    Release,
    gather,
    gather_joined,
    knowledge_of,
)
from leakgauge.microdata.release.guessing import Scoring, Shares, tally_guesses
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.people import People
from leakgauge.microdata.release.questions import secret_of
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
# If fewer people than this are in the join on all shared columns, one may have changed between the
# releases, and other joins are tried.
MIN_JOINED, MAX_OTHER_JOINS = 0.8, 12
MAX_UNJOINED = 0.6  # of the people whom a random join would miss; a true link misses fewer
NEARLY_UNIQUE = 0.5  # distinct values for each row, from which a column can join two files
LINK = "link"  # the name of a column that we add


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
            sought, rows = self._fewer(release)
            evidence, twins = self._gather(engine, release, known, sought, is_nearest=True)
            nearest = self._judged("nearest rows", evidence, known, sought, rows, twins)
            near = near_rows("copied rows", evidence, sought) if has_control else ()
            yield replace(nearest, singled_out=[*nearest.singled_out, *near], least_crowd=np.inf)

    def middles(self, engine: Engine, release: Release, known: Sequence[str]) -> Attack:
        values = {
            name: replace(own, by_middles=name in column_names(known))
            for name, own in release.values.items()
        }
        sought, rows = self._fewer(release)
        evidence, twins = self._gather(engine, replace(release, values=values), known, sought, True)
        return replace(
            self._judged("middles of ranges", evidence, known, sought, rows, twins),
            least_crowd=np.inf,
        )

    def fitting_rows(
        self, engine: Engine, release: Release, known: Sequence[str], name: str = "fitting rows"
    ) -> Attack:
        people = self.original.people
        evidence, twins = self._gather(engine, release, known, people)
        is_own = release.table is self.original.table
        found = self._judged(
            name, evidence, known, people, np.arange(len(people)), twins, not is_own
        )
        return replace(found, matched_rows=min(1.0, evidence.matched_rows / release.table.rows))

    def copied_rows(self, engine: Engine, release: Release, headings: Sequence[str]) -> Attack:
        sought, _ = self._fewer(release)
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

    def joined(
        self,
        engine: Engine,
        releases: Sequence[Release],
        known: Sequence[str],
        published: Sequence[str],
    ) -> Iterator[Attack]:
        """Each two releases together, and all of them. `published` names what they may share."""
        groups = [*combinations(releases, 2), *([tuple(releases)] if len(releases) > 2 else [])]
        secrets = [scoring.secret for scoring in self.scorings]
        for group in groups:
            shared = [
                name
                for name in column_names(published)
                if name not in column_names(known)
                and all(name in each.table.headings for each in group)
            ]
            sought, rows = self._fewer(max(group, key=lambda release: release.table.rows))
            knowledge = [
                knowledge_of(engine, sought, self._sources, each, column_names(known))
                for each in group
            ]
            if not any(each.names for each in knowledge):
                continue
            links = [(group, names) for names in _joins(group[0], shared)]
            found_all, by_chance = False, None
            for files, names in chain(
                links, _unnamed_links(engine, group, shared, known, published)
            ):
                if found_all and names != [LINK]:
                    continue
                evidence = gather_joined(engine, files, knowledge, secrets, names)
                joined = float(np.mean(evidence.weight > 0))
                found_all = found_all or (names == shared and joined >= MIN_JOINED)
                if not set(names).issubset(self.original.table.headings):
                    # Such a link may be none, as when each file has row numbers of its own.
                    if by_chance is None:
                        by_chance = _joined_by_chance(engine, group, knowledge)
                    if 1 - joined > MAX_UNJOINED * (1 - by_chance):
                        continue
                yield replace(
                    self._judged("joined files", evidence, known, sought, rows, None),
                    is_joined=True,
                )

    @property
    def _sources(self) -> list[TidyTable]:
        return [each for each in (self.original.table, self.original.control) if each]

    def _fewer(self, release: Release) -> tuple[People, Integers]:
        return self.original.people.first(max(LEAST_SOUGHT, MAX_PAIRS // release.table.rows))

    def _gather(
        self,
        engine: Engine,
        release: Release,
        known: Sequence[str],
        people: People,
        is_nearest: bool = False,
    ) -> tuple[Evidence, Reals | None]:
        knowledge = knowledge_of(engine, people, self._sources, release, column_names(known))
        secrets = [scoring.secret for scoring in self.scorings]
        return gather(engine, release, knowledge, secrets, is_nearest), knowledge.twins

    def _judged(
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
        found = Shares.of(evidence, [scoring.secret for scoring in self.scorings])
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


def _joins(release: Release, shared: list[str]) -> list[list[str]]:
    """All the shared columns; then those with most values, each alone and each left out."""
    sizes = {name: len(release.sample.rows[name].unique()) for name in shared}
    by_size = sorted(shared, key=lambda name: -sizes[name])[: MAX_OTHER_JOINS // 2]
    others = [[name] for name in by_size] + [
        [each for each in shared if each != name] for name in by_size
    ]
    return list(map(list, dict.fromkeys(tuple(each) for each in [shared, *others] if each)))


def _unnamed_links(
    engine: Engine,
    group: Sequence[Release],
    shared: Sequence[str],
    known: Sequence[str],
    published: Sequence[str],
) -> Iterator[tuple[list[Release], list[str]]]:
    """Two releases with a column LINK: the rows' places, or ids that have another name in each."""

    def linked(release: Release, name: str | None) -> Release:
        def with_link(piece: int, batch: pa.Table) -> pa.Table:
            places = pa.array(np.arange(len(batch)) + (piece << 32))
            return batch.append_column(LINK, batch[name] if name else places)

        batches = engine.map(with_link, release.table.batches.numbers(), release.table.batches)
        return replace(release, table=replace(release.table, batches=batches))

    if len(group) > 2:
        return
    if group[0].table.rows == group[1].table.rows:
        yield [linked(each, None) for each in group], [LINK]
    others = [
        name for name in column_names(published) if name not in [*shared, *column_names(known)]
    ]
    for names in product(*(nearly_unique(each, others) for each in group)):
        ours, theirs = (
            each.sample.rows[name].unique() for each, name in zip(group, names, strict=True)
        )
        if (
            np.mean(np.asarray(pc.is_in(ours, theirs))) * group[1].sample.stands_for[0]
            > MIN_JOINED / 2
        ):
            yield list(map(linked, group, names)), [LINK]


def nearly_unique(release: Release, names: Sequence[str]) -> list[str]:
    """Those of these columns that could join the release to another."""
    rows = release.sample.rows
    present = (name for name in names if name in rows.column_names)
    return [name for name in present if len(rows[name].unique()) > NEARLY_UNIQUE * len(rows)]


def _joined_by_chance(
    engine: Engine, group: Sequence[Release], knowledge: Sequence[Knowledge]
) -> float:
    """The share of the people for whom a join would find some row, if it paired rows at random."""
    rows = float(max(release.table.rows for release in group))
    expected: Any = rows
    for release, known in zip(group, knowledge, strict=True):
        expected = (
            expected
            * (gather(engine, release, known, ()).crowd if known.names else release.table.rows)
            / rows
        )
    return float(np.mean(-np.expm1(-expected)))
