"""The options and limits that `reconstruct` and `membership` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leakgauge.counts.defenses import (
    DEFAULT_DELTA,
    Defense,
    has_fixed_sample,
    parse_defenses,
    privacy_rules,
)
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.settings import MAX_TRIALS
from leakgauge.errors import require
from leakgauge.microdata.headings import MAX_COLUMNS, distinct_headings

CROSSTAB_ATTACKS = ("pattern", "bayes-alike", "bayes")
MAX_RECONSTRUCTION_QUERIES = 8_000
MAX_CROSSTABS = 50
MAX_CROSSTAB_COLUMNS = 6  # each of which doubles a table's margins
MAX_CLASSES = 200_000  # distinct rows of a population or a reference table


@dataclass(frozen=True, kw_only=True)
class QuerySettings:
    """What `reconstruct` and `membership` share: queries, defenses and trials."""

    public: tuple[str, ...] = ()  # the columns of the cross-tabulations are added to these
    crosstab: tuple[tuple[str, ...], ...] = ()
    defense: tuple[str, ...] = ()
    delta: float = DEFAULT_DELTA
    trials: int = 10
    prime: int = 503
    as_published: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        parse_defenses(self.defense)
        if self.crosstab:
            object.__setattr__(self, "public", distinct_headings([*self.public, *self.tabulated]))
        require(
            {
                f"give up to {MAX_CROSSTABS} of --crosstab, each with from 1 to "
                f"{MAX_CROSSTAB_COLUMNS} public columns": len(self.crosstab) <= MAX_CROSSTABS
                and all(
                    1 <= len(distinct_headings(columns)) <= MAX_CROSSTAB_COLUMNS
                    for columns in self.crosstab
                ),
                "name the columns that the attacker knows with --public, or your tables with "
                "--crosstab": bool(self.public),
                f"--public takes from 1 to {MAX_COLUMNS} columns": len(self.public) <= MAX_COLUMNS,
                "--crosstab cannot be audited under subsample-fixed; draw the sample yourself, and "
                "audit that": not (self.crosstab and has_fixed_sample(self.defense)),
                **privacy_rules(self.delta),
                f"--trials must be from 1 to {MAX_TRIALS:,}": 1 <= self.trials <= MAX_TRIALS,
                "--prime must be a prime below 10,000": self.prime < 10_000
                and is_prime(self.prime),
            }
        )

    @property
    def tabulated(self) -> tuple[str, ...]:
        """The columns of all the cross-tabulations."""
        return distinct_headings([heading for columns in self.crosstab for heading in columns])

    def weaknesses(self, defenses: Sequence[Defense], has_random_queries: bool) -> Iterator[str]:
        """The doubts about options under which an audit can fail a gate, but cannot pass it."""
        if has_random_queries and self.as_published:
            yield (
                "--as-published asks the weaker queries of the original experiment, so the real "
                "risk may be higher and no level can pass. Leave it out to judge a release."
            )
        has_noise = any(not MECHANISMS[defense.kind].is_deterministic for defense in defenses)
        if self.trials == 1 and (has_random_queries or has_noise):
            yield (
                "One trial cannot show how much the risk varies from one random draw to the next, "
                "so no level can pass. Raise --trials."
            )


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, int(number**0.5) + 1))
