"""What a user may choose about `membership`, and its limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leakgauge.counts.defenses import Defense, has_fixed_sample
from leakgauge.errors import require
from leakgauge.microdata.headings import schema_of
from leakgauge.microdata.query_settings import QuerySettings
from leakgauge.tables.schema import Schema

THRESHOLD_RULES = ("normal", "resampling", "measured")
PROBABILITY_RULES = ("population", "analytic")
MAX_MEMBERSHIP_QUERIES = 100_000


@dataclass(frozen=True, kw_only=True)
class MembershipSettings(QuerySettings):
    """The options of `membership`, under the same names."""

    id: str | None = None
    queries: tuple[int, ...] = (100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000)
    fpr: float | None = None
    threshold: str = "normal"
    probabilities: str = "population"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            {
                "--queries takes up to 100 numbers, from 2 to the limit of "
                f"{MAX_MEMBERSHIP_QUERIES:,}": (
                    1 <= len(self.queries) <= 100
                    and all(2 <= count <= MAX_MEMBERSHIP_QUERIES for count in self.queries)
                ),
                "--fpr must be between 0 and 1": self.fpr is None or 0 < self.fpr < 1,
                f"--threshold takes {', '.join(THRESHOLD_RULES)}": self.threshold
                in THRESHOLD_RULES,
                f"--probabilities takes {' or '.join(PROBABILITY_RULES)}": (
                    self.probabilities in PROBABILITY_RULES
                ),
            }
        )

    def check_queries(self, has_predicates: bool) -> None:
        is_own = bool(self.crosstab) or has_predicates
        require(
            {
                "--queries counts random queries, so it does not go with --crosstab or "
                "--predicates": not is_own or self.queries == MembershipSettings.queries,
                "--predicates cannot be audited under subsample-fixed; draw the sample yourself, "
                "and audit that": not (has_predicates and has_fixed_sample(self.defense)),
            }
        )

    def weaknesses(self, defenses: Sequence[Defense], has_random_queries: bool) -> Iterator[str]:
        yield from super().weaknesses(defenses, has_random_queries)
        if has_random_queries and self.probabilities == "analytic":
            yield (
                "With --probabilities analytic the attack does not use the population's own "
                "shares, which weakens it, so no level can pass. Leave it out to judge a release."
            )

    @property
    def schemas(self) -> tuple[Schema, Schema]:
        table, population = (
            schema_of(name, *self.public, ids=[self.id]) for name in ("table", "population")
        )
        return table, population
