"""The options and limits that `reconstruct` and `membership` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.caveats import Caveat, doubt
from leakgauge.counts.defenses import Defense, has_fixed_sample
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.settings import MAX_TRIALS, SweepSettings
from leakgauge.errors import require
from leakgauge.microdata.headings import MAX_COLUMNS, distinct_headings
from leakgauge.options import ListOf, Path, Repeated, Switch, Whole, option
from leakgauge.settings import Lines
from leakgauge.tables.options import ReadSettings

CROSSTAB_ATTACKS = ("pattern", "bayes-alike", "bayes")
MAX_RECONSTRUCTION_QUERIES = 8_000
MAX_CROSSTABS = 50
MAX_CROSSTAB_COLUMNS = 6  # each of which doubles a table's margins
MAX_CLASSES = 200_000  # distinct rows of a population or a reference table


class QuerySettings(SweepSettings, ReadSettings):
    """Which counts about a table are published or answered."""

    crosstab: Sequence[Sequence[str]] = option(
        "The public columns of a table that you will publish with its margins.",
        Repeated(ListOf(), most=MAX_CROSSTABS),
        default=(),
    )
    predicates: Lines | None = option(
        "Your own queries, as one SQL condition on each line.", Path("lines"), default=None
    )
    public: Sequence[str] = option(
        "The columns that the attacker knows, beside those of any --crosstab.", ListOf(), default=()
    )
    trials: int = option("Trials at each level.", Whole(1, MAX_TRIALS), default=10)
    prime: int = option("The prime modulus of the hash predicates.", Whole(2, 9_999), default=503)
    as_published: bool = option(
        "Leave the random offset out of the hash queries, which weakens them.",
        Switch(),
        default=False,
    )

    def check(self) -> None:
        super().check()
        require(
            {
                f"each --crosstab takes from 1 to {MAX_CROSSTAB_COLUMNS} public columns": all(
                    1 <= len(distinct_headings(columns)) <= MAX_CROSSTAB_COLUMNS
                    for columns in self.tables
                ),
                "name the columns that the attacker knows with --public, or your tables with "
                "--crosstab": bool(self.known_columns) or self.has_tables,
                f"--public takes from 1 to {MAX_COLUMNS} columns": (
                    len(self.known_columns) <= MAX_COLUMNS
                ),
                "--crosstab cannot be audited under subsample-fixed; draw the sample yourself, and "
                "audit that": not (self.crosstab and has_fixed_sample(self.defense)),
                "--prime must be a prime": is_prime(self.prime),
            }
        )

    @property
    def has_tables(self) -> bool:
        return bool(self.crosstab)

    @property
    def tables(self) -> Sequence[Sequence[str]]:
        """The public columns of each cross-tabulation."""
        return self.crosstab

    @property
    def known_columns(self) -> tuple[str, ...]:
        """All that the attacker knows of each person."""
        return distinct_headings([*self.public, *self.tabulated])

    @property
    def tabulated(self) -> tuple[str, ...]:
        """The columns of all the cross-tabulations."""
        return distinct_headings([heading for columns in self.tables for heading in columns])

    def weaknesses(self, defenses: Sequence[Defense], has_random_queries: bool) -> Iterator[Caveat]:
        """The doubts about options under which an audit can fail a gate, but cannot pass it."""
        if has_random_queries and self.as_published:
            yield doubt(
                "--as-published asks the weaker queries of the original experiment, so the real "
                "risk may be higher and no level can pass. Leave it out to judge a release."
            )
        kinds = [*(defense.kind for defense in defenses), *self.searched]
        has_noise = any(not MECHANISMS[kind].is_deterministic for kind in kinds)
        if self.trials == 1 and (has_random_queries or has_noise):
            yield doubt(
                "One trial cannot show how much the risk varies from one random draw to the next, "
                "so no level can pass. Raise --trials."
            )


def unlimited_queries(tried: int) -> Caveat:
    return doubt(
        f"Nothing limits the number of queries, and an attacker who asks more than the {tried:,} "
        "tried here learns more, so no level can pass. State your limit with --queries, or list "
        "your own counts with --crosstab or --predicates."
    )


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, int(number**0.5) + 1))
