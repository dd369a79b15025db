"""Reading --released: counts in the form of release.csv, which any tool made from the table.

Each row names a cell by its columns, and leaves empty those that it adds up. The rows that fill
the same columns are one table, and a cell that is given twice starts another. In a file with the
column `predicate`, each row answers that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.caveats import Caveat, doubt
from leakgauge.counts.unknown_defenses import (
    KnownAnswers,
    are_parts,
    is_on_another_scale,
    order_tells,
    read_counts,
)
from leakgauge.engines.engine import SavedTable
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.listing import NO_VALUE, OTHER, value_key
from leakgauge.microdata.crosstabs.tables import CellEvidence, Margin
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.table_trials import CountedRows, Observed
from leakgauge.microdata.reconstruct.written_tables import RELEASE_COLUMNS
from leakgauge.sentences import quoted
from leakgauge.tables.columns import FURTHER_PREFIX
from leakgauge.tables.numbers import likely_decimal, numbers_in
from leakgauge.tables.schema import MISSING_MARKS

MAX_ROWS = 5_000_000
MAX_TABLE_COLUMNS = 10
# In lower case. They have these meanings unless the table itself has such a value.
TOTAL_WORDS = {"total", "totals", "all", "sum", "(all)", "grand total", "*", *MISSING_MARKS}
POOL_WORDS = {OTHER, "other", "others"}
ADDED_UP, POOLED, NOBODY = -1, -2, -3  # what a label stands for, if not for one of the values

ANOTHER_SCALE = doubt(
    "The numbers of --released do not rise in step with the table's own counts, so the attack may "
    "not understand them, and the audit cannot pass. Give counts of this table's rows, and not "
    "weighted counts, shares or rates."
)
SORTED_BY_TRUTH = doubt(
    "The rows of --released seem to be sorted by their true counts, so their order gives away what "
    "was hidden or changed, and the audit cannot pass. Sort them by their labels."
)
UNLABELLED_PARTS = doubt(
    "Rows of --released that have the same labels seem to be parts of one count, so the audit "
    "cannot pass. Add the column that tells them apart."
)
POOLED_SECRETS = doubt(
    "--released pools several values of the secret in one count. Such counts are not attacked, so "
    "the audit cannot pass. Write the secret in the table as the release does, with one value for "
    "the pool."
)


@dataclass(frozen=True, eq=False)
class Reading:
    """What a file says of each true count of some rows, and any doubts that it was understood."""

    rows: CountedRows
    layout: Layout
    observed: Observed
    caveats: Sequence[Caveat]


@dataclass(frozen=True, eq=False)
class ReleasedCounts:
    headings: Sequence[str]  # of the public columns
    secret: str  # its heading
    labels: pd.DataFrame  # a row for each count, and a column for each of those, by name
    counts: pd.Series  # as they were typed
    caveats: Sequence[Caveat]

    @classmethod
    def of(cls, saved: SavedTable, secret: str) -> ReleasedCounts:
        if saved.count > MAX_ROWS:
            raise InputError(f"--released has {saved.count:,} rows, past the limit of {MAX_ROWS:,}")
        if saved.unread:
            raise InputError(f"the columns {quoted(saved.unread)} of --released cannot be read")
        sources = {}
        for number, heading in enumerate(saved.further):
            if not is_among(heading, ["table"]):
                plain = heading.removeprefix("table_")  # which we put before our own headings
                sources[plain if is_among(plain, RELEASE_COLUMNS) else heading] = (
                    f"{FURTHER_PREFIX}{number}"
                )
        if not is_among(secret, list(sources)):
            raise InputError(
                f"--released has no column {secret!r}. Give a row for each cell and value of the "
                "secret, as release.csv has."
            )
        rows = saved.location.read_arrow([*sources.values(), "count"]).to_pandas().fillna(MISSING)
        labels = pd.DataFrame(
            {column_name(heading): rows[own].str.strip() for heading, own in sources.items()}
        )
        headings = [
            heading
            for heading in sources
            if not is_among(heading, [secret]) and (labels[column_name(heading)] != MISSING).any()
        ]
        if not headings:
            raise InputError(f"--released labels its counts by no column other than {secret!r}")
        return cls(headings, secret, labels, rows["count"], saved.caveats)

    @property
    def predicates(self) -> list[str] | None:
        """Each row's, if the file answers predicates."""
        if column_names(self.headings) != [column_name("predicate")]:
            return None
        return list(
            self.labels[column_name("predicate")].str.replace(r"^'(?=[-+])", "", regex=True)
        )

    @property
    def numbers(self) -> Reals:
        """Each row's count, or NaN."""
        texts = pa.array(self.counts.str.replace(r"[\s']", "", regex=True), pa.string())
        return numbers_in(texts, likely_decimal(texts))

    def answers(self, holds: Flags, table: SecretTable) -> tuple[KnownAnswers, list[Caveat]]:
        """What the file says of how many rows of each predicate have the value that counts as 1."""
        values = _places(self.labels[column_name(self.secret)], table.values, True)[0]
        if len(holds) != len(values) or (values < 0).any():
            raise InputError(
                "each row of --released needs a predicate, and one of the secret's two values"
            )
        exact, sizes = (holds @ table.holders)[np.arange(len(values)), values], holds.sum(axis=1)
        numbers, marks = self.numbers, pd.factorize(self.counts)[0]
        evidence = read_counts(numbers, marks, exact, sizes, np.zeros_like(values))
        answers = KnownAnswers("released", evidence=evidence.of_the_others(values == 0, sizes))
        labels = np.column_stack([pd.factorize(self.labels[column_name("predicate")])[0], values])
        return answers, [*self.caveats, *_doubts_of_numbers(numbers, exact, labels)]

    def reading(self, counted: CountedRows) -> Reading:
        columns, caveats, places, of_classes = counted.columns, list(self.caveats), {}, {}
        for heading, name in zip(self.headings, column_names(self.headings), strict=True):
            codes, texts = pd.factorize(counted.cells[name])
            places[name], is_pooled = _places(self.labels[name], list(texts), False)
            caveats += _doubts_of_labels(heading, self.labels[name], places[name], list(texts))
            of_classes[name] = np.where(is_pooled[codes], POOLED, codes)
            columns = columns.pooling(name, is_pooled[codes], name)
        labels, spellings = self.labels[column_name(self.secret)], counted.table.spellings
        values, is_pooled = _places(labels, spellings, True)
        caveats += _doubts_of_labels(self.secret, labels, values, spellings)
        if is_pooled.sum() == 1:
            values[values == POOLED] = is_pooled.argmax()
        elif is_pooled.any():
            caveats.append(POOLED_SECRETS)

        # The attacker knows how many people a cell has, so a sum over the secret tells nothing.
        rows = pd.DataFrame(places | {"value": values})
        rows = rows[(values >= 0) & (rows != NOBODY).all(axis=1)]
        if rows.empty:
            raise InputError(
                "no row of --released counts a value of the secret in a cell of the table. Check "
                "that both write their values in the same way."
            )
        keys = (rows[list(places)] != ADDED_UP).assign(copy=rows.groupby(list(rows)).cumcount())
        tables = sorted(
            (own.index for _, own in keys.groupby(list(keys))),
            key=lambda at: keys.loc[at[0]].iloc[:-1].sum(),
        )
        margins: list[Margin] = [
            tuple(name for name in places if keys.at[at[0], name]) for at in tables
        ]
        if max(map(len, margins)) > MAX_TABLE_COLUMNS:
            raise InputError(
                f"a table of --released has more columns than the limit of {MAX_TABLE_COLUMNS}"
            )
        layout = Layout.of(columns, margins)
        sources = np.full((len(layout.tables.sizes), len(spellings)), -1)  # each count's row
        for margin, at, (own, _) in zip(margins, tables, layout.tables, strict=True):
            classes = layout.tables.example_classes[own]
            cells = {name: of_classes[name][classes] for name in margin}
            cells = pd.DataFrame(cells | {"cell": np.arange(own.start, own.stop), "all": 0})
            found = rows.loc[at].assign(row=at, all=0).merge(cells, on=[*margin, "all"])
            sources[found["cell"], found["value"]] = found["row"]
        observed, doubts = self._read(layout, counted, sources, rows, values != ADDED_UP)
        return Reading(counted, layout, observed, [*caveats, *doubts])

    def _read(
        self,
        layout: Layout,
        counted: CountedRows,
        sources: NDArray[np.intp],
        labels: pd.DataFrame,
        has_value: Flags,
    ) -> tuple[Observed, list[Caveat]]:
        """A table that names a value in any row says something of it even where it has no row."""
        tables = layout.tables
        is_published = np.logical_or.reduceat(sources >= 0, tables.starts[:-1])[tables.cell_tables]
        cells, rows = is_published.nonzero()[0], sources[is_published]
        numbers = np.append(self.numbers, np.nan)[rows]
        marks = np.append(pd.factorize(self.counts)[0], -1)[rows]
        exact = tables.counts(counted.holders)[is_published]
        is_of_nobody = np.isin(np.arange(len(self.counts)), rows, invert=True) & has_value
        fills_empty = bool((self.numbers[is_of_nobody] > 0).any())
        evidence = read_counts(
            numbers, marks, exact, tables.sizes[cells], tables.cell_tables[cells], fills_empty
        )
        is_shown = ~np.isnan(numbers)
        rmse = sqrt(np.mean((numbers - exact)[is_shown] ** 2)) if is_shown.any() else 0.0
        hidden = int((~is_shown & (rows >= 0)).sum())
        observed = Observed(CellEvidence.of(evidence, is_published, tables.sizes), rmse, hidden)
        in_order = np.argsort(rows)[(rows < 0).sum() :]
        ordered = numbers[in_order], exact[in_order], labels.loc[rows[in_order]].to_numpy()
        return observed, list(_doubts_of_numbers(*ordered))


def _doubts_of_numbers(numbers: Reals, exact: Counts, labels: Counts) -> Iterator[Caveat]:
    """From the file's rows in their order."""
    is_shown = ~np.isnan(numbers)
    if is_on_another_scale(numbers[is_shown], exact[is_shown]):
        yield ANOTHER_SCALE
    if are_parts(numbers, exact, labels):
        yield UNLABELLED_PARTS
    if order_tells(numbers, exact, labels):
        yield SORTED_BY_TRUTH


def _places(
    labels: pd.Series, texts: Sequence[str], is_secret: bool
) -> tuple[NDArray[np.intp], Flags]:
    """Each label's place among a column's values, or what else it stands for.

    Also which of the values a pool takes in: all that no label names.
    """
    known = {text.casefold(): at for at, text in enumerate(texts) if text}
    known |= {value_key(text, is_secret): at for at, text in enumerate(texts)}
    known |= {text: at for at, text in enumerate(texts) if text}

    def place(label: str) -> int:
        if label == MISSING:
            return ADDED_UP
        bare = label.removeprefix("'")  # which keeps a spreadsheet from reading a formula
        for spelling in (label, value_key(label, is_secret), label.casefold(), bare):
            if spelling in known:
                return known[spelling]
        word = label.casefold()
        return ADDED_UP if word in TOTAL_WORDS else POOLED if word in POOL_WORDS else NOBODY

    codes, distinct = pd.factorize(labels)
    places = np.fromiter(map(place, distinct), np.intp)
    return places[codes], ~np.isin(np.arange(len(texts)), places) & (POOLED in places)


def _doubts_of_labels(
    heading: str, labels: pd.Series, places: NDArray[np.intp], texts: Sequence[str]
) -> Iterator[Caveat]:
    """A label that matches nobody is harmless if every value has its own, as it is then empty."""
    lacking = set(texts).difference(np.take(texts, places[places >= 0]))
    unknown = labels[places == NOBODY].unique().tolist()
    if unknown and lacking and POOLED not in places:
        yield doubt(
            f"In {heading!r}, --released has labels that match nobody, such as "
            f"{quoted(unknown, most=3)}, while some of the table's values have no label. Those "
            "counts were not attacked, so the audit cannot pass. Write the column in the table as "
            "the release does, for example in the same bands."
        )
    if MISSING in lacking and POOLED not in places and ADDED_UP in places:
        yield doubt(
            f"Some people have no {heading!r}, so an empty cell there in --released could mean "
            f"either those or everyone, and the audit cannot pass. Write {NO_VALUE} for those, "
            "with an empty count if it is not published."
        )
