"""What a user may choose about the three audits of a table, and their limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leakgauge.counts.defenses.defense import (
    DEFAULT_DELTA,
    has_fixed_sample,
    parse_defenses,
    privacy_rules,
    release_rules,
)
from leakgauge.counts.settings import MAX_TRIALS
from leakgauge.errors import require
from leakgauge.risk import VIEWS, view_rules
from leakgauge.tables.schema import Column, Schema, plain

ATTACK_NAMES = ("least-squares", "box", "pattern", "bayes-alike", "bayes")
CROSSTAB_ATTACKS = ("pattern", "bayes-alike", "bayes")
BASELINE_NAMES = ("common", "pattern")
THRESHOLD_RULES = ("normal", "resampling", "measured")
PROBABILITY_RULES = ("population", "analytic")
MAX_COLUMNS = 100
MAX_RECONSTRUCTED_ROWS = 4_000
MAX_RECONSTRUCTION_QUERIES = 8_000
MAX_MEMBERSHIP_QUERIES = 100_000
MAX_CROSSTABS = 50
MAX_CROSSTAB_COLUMNS = 6  # each of which doubles a table's margins
MAX_CLASSES = 200_000  # of a population or a reference table


def column_name(heading: str) -> str:
    """The name under which Spark knows one of the user's columns, whatever characters it has."""
    return f"c{plain(heading).encode().hex()}"


def distinct(headings: Sequence[str | None]) -> tuple[str, ...]:
    first = {column_name(heading): heading for heading in reversed(headings) if heading}
    return tuple(dict.fromkeys(first[column_name(heading)] for heading in headings if heading))


def names_of(headings: Sequence[str | None]) -> list[str]:
    return [column_name(heading) for heading in distinct(headings)]


def _schema(name: str, *headings: str | None, ids: Sequence[str | None] = ()) -> Schema:
    columns = (
        Column(column_name(own), may_be_empty=True, heading=own, is_id=not _is_among(own, headings))
        for own in distinct([*headings, *ids])
    )
    return Schema(name, tuple(columns), counts_repeats=name == "table")


def _is_among(heading: str | None, headings: Sequence[str | None]) -> bool:
    return heading is not None and column_name(heading) in names_of(headings)


@dataclass(frozen=True, kw_only=True)
class ReidentifySettings:
    """The options of `reidentify`, under the same names."""

    keys: tuple[str, ...]
    sensitive: tuple[str, ...] = ()
    sampling_fraction: float | None = None
    region: str | None = None
    id: str | None = None
    auxiliary_id: str | None = None
    combination_size: int = 3
    min_k: int | None = None
    ignore_zeros: tuple[str, ...] = ()
    ordered: tuple[str, ...] = ()
    weights: str | None = None
    household: str | None = None

    def __post_init__(self) -> None:
        fraction = self.sampling_fraction
        require(
            {
                f"--keys takes from 1 to {MAX_COLUMNS} columns": 1 <= len(self.keys) <= MAX_COLUMNS,
                "a --sensitive column cannot be one of the --keys": not any(
                    _is_among(heading, self.keys) for heading in self.sensitive
                ),
                "--sampling-fraction must be from 1e-9 to 1, such as 0.05 for 5%": (
                    fraction is None or 1e-9 <= fraction <= 1
                ),
                "--region must be one of the --keys": not self.region
                or _is_among(self.region, self.keys),
                "--combination-size must not be negative": self.combination_size >= 0,
                "--min-k must be at least 1": self.min_k is None or self.min_k >= 1,
                "--ignore-zeros takes some of the --keys": all(
                    _is_among(heading, self.keys) for heading in self.ignore_zeros
                ),
                "--ordered takes some of the --keys": all(
                    _is_among(heading, self.keys) for heading in self.ordered
                ),
                "--weights needs a column that no other option names": not _is_among(
                    self.weights, [*self.keys, *self.sensitive, self.id, self.household]
                ),
                "--household cannot be one of the --keys, nor the --id": not _is_among(
                    self.household, [*self.keys, self.id]
                ),
            }
        )

    @property
    def is_survey(self) -> bool:
        return bool(self.weights or self.household)

    @property
    def schemas(self) -> tuple[Schema, Schema]:
        table = _schema("table", *self.keys, *self.sensitive, ids=[self.id, self.household])
        keys = names_of(self.keys)
        columns = (replace(own, is_key=own.name in keys) for own in table.columns)
        table = replace(table, columns=tuple(columns))
        if self.weights:
            name = column_name(self.weights)
            weights = Column(name, "number", heading=self.weights, may_be_negative=False)
            table = replace(table, columns=(*table.columns, weights))
        return table, _schema("auxiliary", *self.keys, ids=[self.auxiliary_id])


@dataclass(frozen=True, kw_only=True)
class QuerySettings:
    """What `reconstruct` and `membership` share: queries, defenses and trials."""

    public: tuple[str, ...] = ()  # which takes in the columns of the cross-tabulations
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
            object.__setattr__(self, "public", distinct([*self.public, *self.tabulated]))
        require(
            {
                f"give up to {MAX_CROSSTABS} of --crosstab, each with from 1 to "
                f"{MAX_CROSSTAB_COLUMNS} public columns": len(self.crosstab) <= MAX_CROSSTABS
                and all(1 <= len(distinct(own)) <= MAX_CROSSTAB_COLUMNS for own in self.crosstab),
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
        return distinct([heading for own in self.crosstab for heading in own])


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
        # Every table is by the secret, whether or not it says so.
        tables = tuple(
            tuple(heading for heading in own if not _is_among(heading, [self.secret]))
            for own in self.crosstab
        )
        object.__setattr__(self, "crosstab", tables)
        super().__post_init__()
        require(
            {
                "--secret cannot be one of the --public columns": not _is_among(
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
                "--id cannot be the --secret": not _is_among(self.id, [self.secret]),
                **view_rules(self.risk, self.protect),
                f"with --crosstab, --attacks needs one of {', '.join(CROSSTAB_ATTACKS)}": (
                    not self.crosstab or bool(set(self.attacks) & set(CROSSTAB_ATTACKS))
                ),
                **(release_rules(self.defense, self.max_risk) if self.write_release else {}),
            }
        )

    def check_queries(self, has_predicates: bool) -> None:
        is_limited, has_tables = self.queries is not None, bool(self.crosstab)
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
        return _schema("table", *columns, ids=[self.id]), _schema("reference", *columns)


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

    @property
    def schemas(self) -> tuple[Schema, Schema]:
        table, population = (
            _schema(name, *self.public, ids=[self.id]) for name in ("table", "population")
        )
        return table, population


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, int(number**0.5) + 1))
