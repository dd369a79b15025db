"""The options of `membership`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.caveats import Caveat, doubt
from leakgauge.counts.defenses import Defense, has_fixed_sample
from leakgauge.errors import require
from leakgauge.microdata.headings import schema_of
from leakgauge.microdata.query_settings import QuerySettings, unlimited_queries
from leakgauge.options import Choice, ListOf, Number, Path, Text, Whole, option
from leakgauge.settings import Data, FolderOrObject
from leakgauge.tables.schema import Schema

THRESHOLD_RULES = ("normal", "resampling", "measured")
PROBABILITY_RULES = ("population", "analytic")
MAX_MEMBERSHIP_QUERIES = 100_000
USUAL_QUERIES = (100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000)  # tried without --queries


class MembershipSettings(QuerySettings):
    """Measure whether published statistics show who is in a table.

    Without --defense the counts are exact. The verdict is that of the worst level.
    """

    job = "membership"
    example = "--table study.csv --population town.csv --public sex,age,zip --out audit"

    table: Data = option("A row for each member.", Path("table"))
    population: Data = option("Everyone, the members included.", Path("table"))
    id: str | None = option("The column by which to find the members there.", Text(), default=None)
    reconstruction: FolderOrObject = option(
        "A result of reconstruct. The levels of rounding, noise and subsampling that stopped its "
        "attack are tried here too.",
        Path("result"),
        default=None,
    )
    queries: Sequence[int] = option(
        "The numbers of queries to try. The largest is the most that will be answered; without "
        "this option, nothing limits them and no level can pass.",
        ListOf(Whole(2, MAX_MEMBERSHIP_QUERIES), most=100),
        default=(),
    )
    fpr: float | None = option(
        "The share of non-members that an attack aims to accuse at most. By default it is 1 in ten "
        "times the number of members.",
        Number(above=0, below=1),
        default=None,
    )
    threshold: str = option(
        "How the inner-product attack sets its threshold.",
        Choice(THRESHOLD_RULES),
        default="normal",
    )
    probabilities: str = option(
        "Where a query's share of people comes from.",
        Choice(PROBABILITY_RULES),
        default="population",
    )

    def check_inputs(self) -> None:
        super().check_inputs()
        has_predicates = self.predicates is not None
        is_own = bool(self.crosstab) or has_predicates
        require(
            {
                "--queries counts random queries, so it does not go with --crosstab or "
                "--predicates": not (is_own and self.queries),
                "--predicates cannot be audited under subsample-fixed; draw the sample yourself, "
                "and audit that": not (has_predicates and has_fixed_sample(self.defense)),
            }
        )

    @property
    def tried_queries(self) -> Sequence[int]:
        return self.queries or USUAL_QUERIES

    def weaknesses(self, defenses: Sequence[Defense], has_random_queries: bool) -> Iterator[Caveat]:
        yield from super().weaknesses(defenses, has_random_queries)
        if has_random_queries and not self.queries:
            yield unlimited_queries(max(USUAL_QUERIES))
        if has_random_queries and self.probabilities == "analytic":
            yield doubt(
                "With --probabilities analytic the attack does not use the population's own "
                "shares, which weakens it, so no level can pass. Leave it out to judge a release."
            )

    @property
    def schemas(self) -> tuple[Schema, Schema]:
        table, population = (
            schema_of(name, *self.known_columns, ids=[self.id]) for name in ("table", "population")
        )
        return table, population
