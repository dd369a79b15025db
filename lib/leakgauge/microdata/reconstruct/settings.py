"""The options of `reconstruct`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leakgauge.counts.settings import ReleaseSettings
from leakgauge.errors import require
from leakgauge.microdata.headings import MAX_COLUMNS, is_among, schema_of
from leakgauge.microdata.query_settings import (
    CROSSTAB_ATTACKS,
    MAX_RECONSTRUCTION_QUERIES,
    QuerySettings,
)
from leakgauge.options import Choice, ListOf, Number, Path, Switch, Text, Whole, option
from leakgauge.risk import BASELINES
from leakgauge.settings import Data
from leakgauge.tables.options import with_columns
from leakgauge.tables.schema import MAX_FURTHER_COLUMNS, Column, Schema

ATTACK_NAMES = ("least-squares", "box", "pattern", "bayes-alike", "bayes")
MAX_RECONSTRUCTED_ROWS = 4_000
MAX_PERSON_ROWS = 10_000

VALUES = Schema("values", (Column("column"), Column("value", may_be_empty=True)))
RELEASED = Schema(
    "released",
    (
        Column(
            "count",
            may_be_empty=True,
            aliases=("n", "freq", "frequency"),
            advice=" Give a row for each cell and value of the secret, as release.csv has.",
        ),
    ),
    counts_repeats=True,
    further_columns=MAX_COLUMNS + 2,
)


class ReconstructSettings(QuerySettings, ReleaseSettings):
    """Measure how much of a secret column published statistics give away.

    Without --defense, the counts of --crosstab are exact, and other queries are tried under many
    levels of rounding, noise and subsampling. The verdict is that of the worst level.
    """

    job = "reconstruct"
    example = "--table people.csv --secret smoker --crosstab sex,age --crosstab zip --out audit"

    table: Data = option("A row for each person.", Path("table"))
    secret: str = option(
        "A column with two values, or with --crosstab up to 100.", Text(), is_subject=True
    )
    queries: int | None = option(
        "The most queries that will be answered. Without it, twice the rows are asked, and then "
        "more, and no level can pass.",
        Whole(1, MAX_RECONSTRUCTION_QUERIES),
        default=None,
    )
    baseline: str = option(
        "What is known without the release: the commoner value, or the secret's pattern in the "
        "public columns.",
        Choice(BASELINES),
        default="common",
    )
    reference: Data | None = option(
        "A like table of other people, to fit the pattern on.", Path("table"), default=None
    )
    released: Data | None = option(
        "Counts to audit, which any tool made from the table, in the form of release.csv.",
        Path("table"),
        default=None,
    )
    values: Data | None = option(
        with_columns("The publicly known values, which a release with noise lists.", VALUES),
        Path("table"),
        default=None,
    )
    id: str | None = option(
        "A column that says whose row it is. It is carried into the estimates.",
        Text(),
        default=None,
    )
    max_rows: int = option(
        "The most rows of one --id that laplace and gaussian count in a table. The noise grows "
        "with it.",
        Whole(1, MAX_PERSON_ROWS),
        default=1,
    )
    attacks: Sequence[str] = option(
        "The attacks to run.", ListOf(Choice(ATTACK_NAMES), least=1), default=ATTACK_NAMES
    )
    margin: float = option(
        "Without --max-risk, the risk within which a level is advised.",
        Number(above=0, below=1),
        default=0.2,
    )
    refine: bool | None = option(
        "Try more levels near where the attack stops working; by default, only without --defense.",
        Switch(),
        default=None,
    )
    single_target: bool = option(
        "On up to 300 rows, also attack with only one person's public columns known.",
        Switch(),
        default=True,
    )

    def check(self) -> None:
        super().check()
        require(
            {
                "--secret cannot be one of the --public columns": not is_among(
                    self.secret, self.known_columns
                ),
                "--secret takes a column's name": bool(self.secret.strip()),
                "--id cannot be the --secret": not is_among(self.id, [self.secret]),
                f"with --crosstab, --attacks needs one of {', '.join(CROSSTAB_ATTACKS)}": (
                    not self.has_tables or bool(set(self.attacks) & set(CROSSTAB_ATTACKS))
                ),
            }
        )

    def check_inputs(self) -> None:
        super().check_inputs()
        has_predicates = self.predicates is not None
        is_limited = self.queries is not None
        has_tables, is_given = self.has_tables, self.released is not None
        require(
            {
                "give either --queries or --predicates": not (is_limited and has_predicates),
                "--released is audited as it is, so it takes neither --defense, --values nor "
                "--write-release": not (
                    is_given and (self.defense or self.write_release or self.given("values"))
                ),
                "--values and --max-rows are about the tables of --crosstab": (
                    has_tables or not (self.given("values") or self.max_rows > 1)
                ),
                "--max-rows needs --id, which says whose row it is": bool(self.id)
                or self.max_rows == 1,
                "--crosstab and --released say what is published, and take neither --queries nor "
                "--predicates": not (has_tables and (is_limited or has_predicates)),
                "--write-release needs your own counts, from --crosstab or --predicates": (
                    has_tables or has_predicates or not self.write_release
                ),
            }
        )

    @property
    def has_tables(self) -> bool:
        return bool(self.crosstab) or self.released is not None

    @property
    def tables(self) -> Sequence[Sequence[str]]:
        """Every cross-tabulation counts the secret's values, so naming it there changes nothing."""
        return [
            [heading for heading in columns if not is_among(heading, [self.secret])]
            for columns in self.crosstab
        ]

    @property
    def threshold(self) -> float:
        """The risk within which a level stops the attack."""
        return self.margin if self.max_risk is None else self.max_risk

    @property
    def schemas(self) -> tuple[Schema, Schema, Schema, Schema]:
        """For a release all the table's columns are read, since the ledger knows it by them."""
        columns = *self.known_columns, self.secret
        table = schema_of("table", *columns, ids=[self.id])
        table = replace(
            table, further_columns=MAX_FURTHER_COLUMNS * self.write_release, ignores_further=True
        )
        return table, schema_of("reference", *columns), RELEASED, VALUES
