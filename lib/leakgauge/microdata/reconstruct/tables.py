"""The user's own cross-tabulations, with all their margins, as a kind of release.

A report and a summary name tables, and never a cell that discloses anybody.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Counts, Flags
from leakgauge.caveats import Caveat, note, warning
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.publishing import Publication, digest_of, digest_of_parts, with_counts
from leakgauge.counts.sweep import Trial, attack_in_tasks
from leakgauge.errors import InputError
from leakgauge.levels import Level, deciding
from leakgauge.microdata.cells import TidyFrame, typed_name
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.listing import ListedValues, value_key
from leakgauge.microdata.crosstabs.noisy import NoisyTables
from leakgauge.microdata.crosstabs.tables import check_size, finest, with_margins
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reconstruct import observations
from leakgauge.microdata.reconstruct.known_patterns import KnownPattern, pattern_of_classes
from leakgauge.microdata.reconstruct.persons import IS_COUNTED, YES, mark_persons
from leakgauge.microdata.reconstruct.released import ReleasedCounts
from leakgauge.microdata.reconstruct.scoring import SecretRelease, TableSize
from leakgauge.microdata.reconstruct.secrets import (
    MAX_DISTINCT_ROWS,
    TOO_LARGE_ADVICE,
    SecretTable,
    collect_reference,
    collect_secrets,
)
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.table_estimates import (
    NamedDisclosures,
    TablesAtFault,
    estimates_of_people,
)
from leakgauge.microdata.reconstruct.table_trials import (
    CountedRows,
    Observation,
    Observed,
    TableTrials,
)
from leakgauge.microdata.reconstruct.written_tables import (
    counts_as_written,
    noisy_cells,
    occupied_cells,
    read_values,
    table_name,
    typed_rows,
)
from leakgauge.outcome import Run
from leakgauge.runs.spark import shuffles_for
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted, quoted

MAX_LEVELS = 100
MUCH_POOLED = 0.1  # of the rows, from which the user is warned
MAX_FITTED = 100_000_000  # tables times classes times values


class TableRelease(SecretRelease):
    """Its levels also have their `hidden` counts, the tables `at_fault`, and `certain_is_complete`.

    If that last is false, more people may be certain than were found.
    """

    has_stage_per_level = True

    def __init__(
        self,
        table: SecretTable,
        settings: ReconstructSettings,
        reference: SecretTable | None = None,
        caveats: Iterable[Caveat] = (),
        values: Mapping[str, ListedValues] | None = None,
        released: ReleasedCounts | None = None,
        frame: DataFrame | None = None,
        estimates: tuple[Location, Location] | None = None,
    ) -> None:
        """`table` has the distinct rows of the `frame`.

        `estimates` has the places for those of the distinct rows and of the people.
        """
        super().__init__(table, settings, reference, caveats)
        self._frame, self._estimates = frame, estimates
        self._headings = _headings(settings, released)
        *tabulated, secret = self._headings
        self._everyone = CountedRows(table, tabulated, np.ones(len(table.holders), bool))
        self._released: Observed | None = None
        margins = with_margins(settings.tables)
        if released:
            # Its tool may have counted all rows, or at most --max-rows of each person.
            choices = dict.fromkeys([self._everyone, self._bounded])
            reading = min(map(released.reading, choices), key=lambda each: each.observed.rmse)
            self._everyone, self._released = reading.rows, reading.observed
            self.caveats += reading.caveats
            margins = list(reading.layout.margins)
        check_size(len(margins), len(table.holders))
        check_fitting_size(len(margins), table.holders)
        self._layout = reading.layout if released else Layout.of(self._everyone.columns, margins)
        most_rows = int(table.persons.rows_of_person.max())
        delta = settings.delta_for(self.people)
        self._noisy = NoisyTables(
            margins, secret, values or {}, delta, settings.max_rows, most_rows
        )
        self._hidden: dict[Defense, Flags] = {}
        named = defenses_for(settings.defense or ["none"], self.people, most_levels=MAX_LEVELS)
        self.defenses = [Defense("released")] if released else named
        self.caveats += settings.weaknesses(self.defenses, has_random_queries=False)

    @classmethod
    def read(
        cls,
        frames: Sequence[TidyFrame],
        settings: ReconstructSettings,
        run: Run,
        released: ReleasedCounts | None,
    ) -> SecretRelease:
        """`frames` are the table and any reference table."""
        reference, estimates, values, tidy = None, None, None, frames[0]
        headings = _headings(settings, released)
        caveats = [caveat for frame in frames for caveat in frame.caveats]
        for given in settings.given("values"):
            saved = run.open_table(given, settings.schemas[-1]).save(run.workspace)
            values, caveats = read_values(saved, headings), [*caveats, *saved.caveats]
        with shuffles_for(run.workspace.spark, tidy.rows):
            if settings.id:
                own = sorted(map(typed_name, headings))
                marked = mark_persons(tidy.frame, column_name(settings.id), own, settings.max_rows)
                tidy = tidy if marked is None else replace(tidy, frame=marked)
            table = collect_secrets(tidy, settings.known_columns, settings)
            if frames[1:]:
                reference = collect_reference(frames[1], table, settings.secret, MAX_DISTINCT_ROWS)
        if run.per_person:
            estimates = run.workspace / "row-estimates", run.per_person / "estimates"
        return cls(table, settings, reference, caveats, values, released, tidy.frame, estimates)

    def learn_pattern(self) -> KnownPattern | None:
        return pattern_of_classes(self.table, self.reference, self.settings.seed)

    def calibrated(self, defense: Defense, delta: float) -> Defense:
        return self._noisy.calibrated(defense) if defense.adds_noise else defense

    @cached_property
    def _bounded(self) -> CountedRows:
        """At most --max-rows of each person."""
        if (marks := self.table.marks) is None:
            return self._everyone
        return CountedRows(
            self.table, list(self._everyone.cells), (marks[IS_COUNTED] == YES).to_numpy()
        )

    def _hidden_counts(self, defense: Defense) -> Flags:
        if defense not in self._hidden:
            self._hidden[defense] = observations.hidden_counts(
                self._layout, self._everyone, defense.level
            )
        return self._hidden[defense]

    def _observation(self, counted: CountedRows, defense: Defense) -> Observation:
        if self._released:
            return Observation.fixed(self._layout, self._released)
        if defense.adds_noise:
            plain = self._layout if self._is_as_written(defense) else None
            return observations.with_noise(self._noisy, counted, self._everyone, plain, defense)
        if defense.kind == "suppress":
            is_hidden = self._hidden_counts(defense)
            return observations.suppressed(self._layout, counted.holders, is_hidden, defense.level)
        return observations.one_by_one(self._layout, counted.holders, defense)

    def run_trials(
        self, trials: Sequence[Trial], workspace: Workspace, part: int | None
    ) -> list[Record]:
        defense = trials[0].defense
        rows = self._counted(defense)
        observation = self._observation(rows, defense)
        attacks = TableTrials(rows, observation, self.known_pattern, self.settings)
        records = attack_in_tasks(workspace.spark, attacks, trials, Trial.release)
        if disclosures := records[0].pop("disclosures", None):
            named = NamedDisclosures(disclosures, observation.layout, rows, self._headings)
            records[0]["at_fault"] = list(map(asdict, named.faults()))
            records[0]["affordable_draws"] = attacks.affordable_draws
            if self._estimates and part is not None:
                self._estimates[0].write_rows(named.estimates(defense), part)
        return records

    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        first, judged = records[0], super().judge(level, records)
        return judged.adding(
            hidden=first["hidden"],
            at_fault=[TablesAtFault(**fault) for fault in first["at_fault"]],
            certain_is_complete=first["certain_is_complete"],
        )

    def further_trials(
        self,
        levels: Mapping[Defense, Level],
        records: Mapping[Defense, Sequence[Record]],
        round_number: int,
    ) -> list[Trial]:
        """Where a risk's interval holds the limit, run the trials again as means of several draws.

        One draw says little, since it can make the attack right or wrong about a whole cell.
        """
        return [
            Trial(defense, number, draws)
            for defense, level in levels.items()
            if round_number == 1 and (draws := records[defense][0]["affordable_draws"]) > 1
            if defense.draws_noise and level.adding(*self.caveats).trusted
            if level.risk and level.risk.low <= self.settings.threshold < level.risk.high
            for number in range(self.first_trials)
        ]

    def finish(self, levels: list[Level], workspace: Workspace) -> tuple[list[Level], Record]:
        if self._estimates and (people := self._frame) is not None:
            by_row, by_person = self._estimates
            with shuffles_for(workspace.spark, self.people):
                rows = partial(estimates_of_people, people, settings=self.settings)
                workspace.stage(
                    "save estimates", lambda: by_person.write_table(rows(by_row.read_table()))
                )
        tables = self._layout.tables
        self.caveats += self._caveats_of_noise(list(map(Defense.of, deciding(levels))))
        is_noisy = any(Defense.of(level).adds_noise for level in levels)
        return levels, {
            "queries": len(tables.sizes) * len(self.table.values),
            "classes": len(self._everyone.holders),
            "tables": [
                TableSize(
                    table_name(self._headings, margin),
                    len(tables.sizes[cells]),
                    int(tables.sizes[cells].min()),
                )
                for margin, (cells, _) in zip(self._layout.margins, tables, strict=True)
            ],
            "crosstabs": [
                [self._headings[name] for name in own]
                for own in finest([*dict.fromkeys(self._layout.margins)])
            ],
            "unlisted_columns": [self._headings[name] for name in self._noisy.unlisted if is_noisy],
        }

    def _caveats_of_noise(self, defenses: Sequence[Defense]) -> Iterator[Caveat]:
        request = self._noisy
        noisy = [request.calibrated(each) for each in defenses if self._is_as_written(each)]
        if not noisy:
            if request.given and not any(each.adds_noise for each in defenses):
                yield note("--values was not used, since only noise, laplace and gaussian need it.")
            return
        is_bounded = any(MECHANISMS[defense.kind].is_private for defense in defenses)
        if is_bounded and (left_out := self.people - int(self._bounded.holders.sum())):
            yield warning(
                f"Some people have several rows. So that ε holds for a person, laplace and "
                f"gaussian count at most {counted(request.counted_rows, 'row')} of each, and leave "
                f"out {left_out:,} of the {self.people:,}. Raise --max-rows to count more, with "
                "more noise."
            )
        finest_level = min(noisy, key=lambda defense: request.threshold(defense)[1])
        rows = observations.distinct_rows(self._counted(finest_level), request.secret)
        for name, values in request.expected_values(rows, finest_level).items():
            pooled = int(values.pools(rows[name]) @ rows["count"])
            heading = quoted([self._headings[name]])
            if pooled and name in request.given:
                yield warning(
                    f"--values does not list what {counted(pooled, 'row')} of the table have in "
                    f"{heading}. A release with noise pools them as (other), or leaves them out if "
                    "the noise hides them. If you did not mean that, check how it writes the "
                    "values."
                )
            elif pooled > MUCH_POOLED * rows["count"].sum():
                yield warning(
                    f"A release under {finest_level} pools about "
                    f"{pooled / rows['count'].sum():.0%} of the rows as (other) in {heading}, "
                    "since too few people have their values for a noisy threshold to list them. "
                    "List the publicly known values in --values."
                )

    def _is_as_written(self, defense: Defense) -> bool:
        """Whether it lists values and fits counts. Unwritten `noise` stands for the user's own."""
        is_private = MECHANISMS[defense.kind].is_private
        return is_private or (defense.adds_noise and self.settings.write_release)

    def _counted(self, defense: Defense) -> CountedRows:
        return self._bounded if MECHANISMS[defense.kind].is_private else self._everyone

    def publication(self, defense: Defense) -> Publication:
        if defense.adds_noise:
            return self._noisy_publication(defense)
        layout, everyone = self._layout, self._everyone
        exact, mechanism = layout.tables.counts(everyone.holders), defense.mechanism(self.people)

        def draw() -> Iterable[pa.Table]:
            if defense.kind == "suppress":
                drawn = np.where(self._hidden_counts(defense), np.nan, exact)
            else:
                drawn = mechanism.draw_for_publication(exact.ravel()).reshape(exact.shape)
            rows = occupied_cells(self._headings, layout, everyone, drawn)
            return [with_counts(rows, rows["count"].to_numpy(), mechanism.has_whole_counts)]

        rows = observations.distinct_rows(everyone, self._noisy.secret)
        return Publication(self.input_digest, self._digest(rows), draw)

    def as_written(self, release: pa.Table, defense: Defense) -> Self:
        layout, exact = self._layout, self._layout.tables.counts(self._everyone.holders)
        every_row = occupied_cells(self._headings, layout, self._everyone, np.ones(exact.shape))
        published, other = counts_as_written(every_row, release), copy(self)
        other._released = observations.read_one_by_one(
            layout, exact, self.people, defense, published
        )
        return other

    def _noisy_publication(self, defense: Defense) -> Publication:
        frame = self._frame
        assert frame is not None
        if self.table.marks is not None and MECHANISMS[defense.kind].is_private:
            frame = frame.where(F.col(IS_COUNTED) == YES)
        with shuffles_for(frame.sparkSession, self.people):
            typed = typed_rows(frame, self._noisy.columns)
        rows = observations.distinct_rows(self._counted(defense), self._noisy.secret)
        listed = {
            name: sorted(value_key(own, values.is_secret) for own in values.labels)
            for name, values in self._noisy.given.items()
        }
        digest = digest_of(
            [self._digest(rows), listed, self._noisy.delta if self._noisy.unlisted else 0]
        )
        draw = partial(noisy_cells, self._headings, self._noisy, typed, defense)
        return Publication(self.input_digest, digest, lambda: [draw()])

    def _digest(self, rows: pd.DataFrame) -> str:
        """Of what is counted, in whatever order the tables and columns were named."""
        keys = rows[self._noisy.secret].map(partial(value_key, is_secret=True))
        rows = rows.assign(**{self._noisy.secret: keys})[sorted(rows)]
        tables = sorted(map(sorted, finest(self._layout.margins)))
        return digest_of([digest_of_parts([pa.table(rows.to_dict("list"))]), list(rows), tables])


def _headings(settings: ReconstructSettings, released: ReleasedCounts | None) -> dict[str, str]:
    """Those of the tables' public columns and then of the secret, by name."""
    headings = [*(released.headings if released else settings.tabulated), settings.secret]
    return dict(zip(column_names(headings), headings, strict=True))


def check_fitting_size(tables: int, holders: Counts) -> None:
    if tables * holders.size > MAX_FITTED:
        classes, values = holders.shape
        raise InputError(
            f"{tables:,} tables and margins times {classes:,} distinct rows times {values} values "
            f"of the secret are past the limit of {MAX_FITTED:,}; {TOO_LARGE_ADVICE}"
        )
