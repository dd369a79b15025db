"""What a user may choose about `reconstruct`, and its limits."""

from __future__ import annotations

from dataclasses import dataclass

from leakgauge.counts.defenses import release_rules
from leakgauge.errors import require
from leakgauge.microdata.headings import is_among, schema_of
from leakgauge.microdata.query_settings import (
    CROSSTAB_ATTACKS,
    MAX_RECONSTRUCTION_QUERIES,
    QuerySettings,
)
from leakgauge.risk import VIEWS, view_rules
from leakgauge.tables.schema import Schema

ATTACK_NAMES = ("least-squares", "box", "pattern", "bayes-alike", "bayes")
BASELINE_NAMES = ("common", "pattern")
MAX_RECONSTRUCTED_ROWS = 4_000


@dataclass(frozen=True, kw_only=True)
class ReconstructSettings(QuerySettings):
    """The options of `reconstruct`, under the same names."""

    secret: str
    queries: int | None = None
    attacks: tuple[str, ...] = ATTACK_NAMES
    margin: float = 0.2
    refine: bool | None = None
    single_target: bool = True
    id: str | None = None
    baseline: str = "common"
    risk: tuple[str, ...] = VIEWS
    protect: tuple[str, ...] = ()
    max_risk: float | None = None
    write_release: bool = False

    def __post_init__(self) -> None:
        # Every cross-tabulation counts the secret's values, so naming it there changes nothing.
        tables = tuple(
            tuple(heading for heading in columns if not is_among(heading, [self.secret]))
            for columns in self.crosstab
        )
        object.__setattr__(self, "crosstab", tables)
        super().__post_init__()
        require(
            {
                "--secret cannot be one of the --public columns": not is_among(
                    self.secret, self.public
                ),
                "--secret takes a column's name": bool(self.secret.strip()),
                f"--queries must be from 1 to the limit of {MAX_RECONSTRUCTION_QUERIES:,}": (
                    self.queries is None or 1 <= self.queries <= MAX_RECONSTRUCTION_QUERIES
                ),
                f"--attacks takes some of {', '.join(ATTACK_NAMES)}": (
                    bool(self.attacks) and set(self.attacks) <= set(ATTACK_NAMES)
                ),
                "--margin must be between 0 and 1": 0 < self.margin < 1,
                "--max-risk must be from 0 to 1": 0 <= self.threshold <= 1,
                f"--baseline takes {' or '.join(BASELINE_NAMES)}": self.baseline in BASELINE_NAMES,
                "--id cannot be the --secret": not is_among(self.id, [self.secret]),
                **view_rules(self.risk, self.protect),
                f"with --crosstab, --attacks needs one of {', '.join(CROSSTAB_ATTACKS)}": (
                    not self.crosstab or bool(set(self.attacks) & set(CROSSTAB_ATTACKS))
                ),
                **(release_rules(self.defense, self.max_risk) if self.write_release else {}),
            }
        )

    def check_queries(self, has_predicates: bool) -> None:
        is_limited = self.queries is not None
        has_tables = bool(self.crosstab)
        require(
            {
                "give either --queries or --predicates": not (is_limited and has_predicates),
                "--crosstab says what is published, so it takes neither --queries nor "
                "--predicates": not (has_tables and (is_limited or has_predicates)),
                "--write-release needs your own counts, from --crosstab or --predicates": (
                    has_tables or has_predicates or not self.write_release
                ),
            }
        )

    @property
    def threshold(self) -> float:
        """The risk within which a level stops the attack."""
        return self.margin if self.max_risk is None else self.max_risk

    @property
    def schemas(self) -> tuple[Schema, Schema]:
        columns = *self.public, self.secret
        return schema_of("table", *columns, ids=[self.id]), schema_of("reference", *columns)
