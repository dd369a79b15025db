"""The settings of the jobs `design`, `recover` and `thresholds`, checked when they are made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from leakgauge.counts.defenses import DEFAULT_DELTA, parse_defenses, privacy_rules, release_rules
from leakgauge.counts.designs.degrees import Degrees, capacity_achieving
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.errors import InputError, require
from leakgauge.risk import VIEWS, view_rules
from leakgauge.sentences import counted
from leakgauge.tables.schema import BITS, COUNTS, PUSHES, TRUTH, Column, Schema

DECODER_NAMES = ("bounds", "box", "bayes")
ENGINE_NAMES = ("auto", "task", "spark")
MAX_DESIGN_PUSHES = 100_000_000
MAX_TASK_PUSHES = 10_000_000  # that one task decodes
MAX_DEGREE = 1_000
MAX_SWEEPS = 500
MAX_TRIALS = 10_000
MAX_RECOVER_TRIALS = 1_000


@dataclass(frozen=True, kw_only=True)
class DesignSettings:
    """The options of `design`, under the same names."""

    users: int
    beta: float | None = None
    degree: int | None = None
    capacity: int | None = None
    rate: float | None = None
    coupled: bool = False
    blocks: int = 24
    window: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        is_regular = self.degree is not None
        require(
            {
                "give either --degree, or --capacity with --rate": (
                    (self.capacity is None) == is_regular and (is_regular or self.rate is not None)
                ),
                "--degree needs --beta": not is_regular or self.beta is not None,
                f"--users must be from 2 to the limit of {MAX_DESIGN_PUSHES:,}": (
                    2 <= self.users <= MAX_DESIGN_PUSHES
                ),
                "--beta must be above 0": self.beta is None or 0 < self.beta <= MAX_DEGREE,
                f"--degree must be from 1 to {MAX_DEGREE:,}": (
                    self.degree is None or 1 <= self.degree <= MAX_DEGREE
                ),
                f"--capacity must be from 2 to {MAX_DEGREE:,}": (
                    self.capacity is None or 2 <= self.capacity <= MAX_DEGREE
                ),
                "--rate must be between 0 and 1": self.rate is None or 0 < self.rate < 1,
                "--window must be from 1 to --blocks, and --blocks at most --users": (
                    not self.coupled or 1 <= self.window <= self.blocks <= self.users
                ),
            }
        )
        degrees, (blocks, window) = self.degrees, self.blocks_and_window
        positions, pushes = blocks + window - 1, self.users * degrees.mean
        require(
            {
                f"the design would have {pushes:,.0f} pushes, and the limit is "
                f"{MAX_DESIGN_PUSHES:,}; lower --users": (pushes <= MAX_DESIGN_PUSHES),
                f"the design would have {counted(self.articles, 'article')}, too few for users who "
                f"get up to {degrees.degrees[-1]} each; raise --users or --beta": (
                    self.articles // positions >= ceil(degrees.degrees[-1] / window)
                ),
                "some articles would go to nobody; lower --beta": (
                    self.articles / positions <= pushes / blocks / window
                ),
            }
        )

    @property
    def degrees(self) -> Degrees:
        if self.capacity is None or self.rate is None:
            return Degrees.around(self.degree or 1)
        return capacity_achieving(self.capacity, self.rate)[0]

    @property
    def articles(self) -> int:
        beta = self.beta or capacity_achieving(self.capacity or 2, self.rate or 0.5)[1]
        return round(beta * self.users)

    @property
    def blocks_and_window(self) -> tuple[int, int]:
        """See `draw_design`. A design that is not coupled is one block with a window of one."""
        return (self.blocks, self.window) if self.coupled else (1, 1)


@dataclass(frozen=True, kw_only=True)
class RecoverSettings:
    """The options of `recover`, under the same names."""

    decoder: str = "bayes"
    released_with: str = "none"
    defense: tuple[str, ...] = ()
    engine: str = "auto"
    max_sweeps: int = MAX_SWEEPS
    trials: int | None = None
    risk: tuple[str, ...] = VIEWS
    protect: tuple[str, ...] = ()
    seed: int = 0
    delta: float = DEFAULT_DELTA
    max_risk: float | None = None
    write_release: bool = False

    def __post_init__(self) -> None:
        parse_defenses(self.defense)
        require(
            {
                f"--decoder takes {', '.join(DECODER_NAMES)}": self.decoder in DECODER_NAMES,
                "--released-with takes one level": len(parse_defenses([self.released_with])) == 1,
                f"--engine takes {', '.join(ENGINE_NAMES)}": self.engine in ENGINE_NAMES,
                "--decoder box runs in one task only, so it cannot take --engine spark": (
                    (self.decoder, self.engine) != ("box", "spark")
                ),
                "--max-sweeps must be at least 1": self.max_sweeps >= 1,
                f"--trials must be from 1 to {MAX_RECOVER_TRIALS:,}": self.trials is None
                or 1 <= self.trials <= MAX_RECOVER_TRIALS,
                **view_rules(self.risk, self.protect),
                "--protect takes the value 0 or 1": all(
                    value.casefold() in BITS for value in self.protect
                ),
                "--max-risk must be from 0 to 1": 0 <= (self.max_risk or 0) <= 1,
                **privacy_rules(self.delta),
                **(release_rules(self.defense, self.max_risk) if self.write_release else {}),
            }
        )

    @property
    def hides_counts(self) -> bool:
        """Whether the given counts were suppressed, so that an empty cell is a hidden count."""
        return parse_defenses([self.released_with])[0].kind == "suppress"

    @property
    def schemas(self) -> tuple[Schema, Schema, Schema]:
        """Those of the pushes, the counts and the truth."""
        count = Column("count", "number", may_be_empty=self.hides_counts)
        return PUSHES, replace(COUNTS, columns=(COUNTS.columns[0], count)), TRUTH

    def check_tables(self, has_counts: bool, has_truth: bool) -> None:
        """Refuse options that do not suit the tables which were given."""
        require(
            {
                "give --counts to decode a release, or --truth to simulate some": (
                    has_counts or has_truth
                ),
                "--defense simulates releases from --truth; to say how --counts were made, use "
                "--released-with": not (has_counts and self.defense),
                "--released-with describes --counts; to simulate a release, use --defense": (
                    has_counts or self.released_with == "none"
                ),
                "--trials repeats simulated releases, so it cannot be used with --counts": not (
                    has_counts and self.trials
                ),
                "--write-release makes counts from --truth, so it cannot take --counts": not (
                    has_counts and self.write_release
                ),
            }
        )


@dataclass(frozen=True, kw_only=True)
class ThresholdSettings:
    """The options of `thresholds`. With no design named, it runs Su and Lu's experiments."""

    users: int = 10_000
    trials: int = 20
    decoders: tuple[str, ...] = ("bounds",)
    degrees: tuple[int, ...] = ()
    capacities: tuple[int, ...] = ()
    betas: tuple[float, ...] = ()
    rates: tuple[float, ...] = ()
    coupled: bool = False
    defense: str = "none"
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            {
                f"--decoders takes some of {', '.join(DECODER_NAMES)}": (
                    bool(self.decoders) and set(self.decoders) <= set(DECODER_NAMES)
                ),
                f"--trials must be from 1 to {MAX_TRIALS:,}": 1 <= self.trials <= MAX_TRIALS,
                "--rates must be between 0 and 1": all(0 < rate < 1 for rate in self.rates),
                "--defense takes one level": len(parse_defenses([self.defense])) == 1,
                "the noise of laplace and gaussian depends on your own pushes, so they work only "
                "in recover; here, use a defense such as noise:0.5": not any(
                    MECHANISMS[spec.kind].is_private for spec in parse_defenses([self.defense])
                ),
                "--betas and --rates need --degrees or --capacities": (
                    bool(self.degrees or self.capacities) or not (self.betas or self.rates)
                ),
            }
        )
        for series in self.series():
            design, _ = series.points[0]
            if self.users * design.degrees.mean > MAX_TASK_PUSHES:
                raise InputError(
                    f"a trial runs in one task, whose limit is {MAX_TASK_PUSHES:,} pushes; lower "
                    "--users"
                )

    def series(self) -> list[Series]:
        """All that is to be simulated."""
        if not (self.degrees or self.capacities):
            return self._published_series()
        betas, rates = self.betas or DEFAULT_BETAS, self.rates or (0.1,)
        shapes: dict[str, dict[str, float]] = {f"k = {k}": {"degree": k} for k in self.degrees}
        shapes |= {f"N = {n}": {"capacity": n, "rate": rates[0]} for n in self.capacities}
        if len(rates) > len(betas):
            return [
                self._over_rates("chosen", f"{name}, β = {beta:g}", rates, shape | {"beta": beta})
                for name, shape in shapes.items()
                for beta in betas
            ]
        return [
            self._over_betas("chosen", f"{name}, rate {rate:g}", rate, shape)
            for name, shape in shapes.items()
            for rate in rates
        ]

    def _published_series(self) -> list[Series]:
        """Su and Lu's four experiments."""
        capacity = [
            self._over_betas("capacity", f"N = {n}", 0.1, {"capacity": n, "rate": 0.1})
            for n in (5, 10, 20, 30)
        ]
        capacity_transition = [
            self._over_rates(
                "capacity-transition",
                f"design rate {rate}",
                _steps(0.02, 0.5, 0.01),
                {"capacity": 30, "rate": rate},
            )
            for rate in (0.1, 0.2, 0.3)
        ]
        regular = [self._over_betas("regular", f"k = {k}", 0.1, {"degree": k}) for k in range(2, 7)]
        regular_transition = [
            self._over_rates(
                "regular-transition",
                f"β = {beta}",
                _steps(0.0025, 0.125, 0.0025),
                {"degree": 3, "beta": beta},
            )
            for beta in (0.1, 0.2, 0.3)
        ]
        return [*capacity, *capacity_transition, *regular, *regular_transition]

    def _over_betas(
        self, experiment: str, label: str, rate: float, shape: dict[str, float]
    ) -> Series:
        betas = sorted(self.betas or DEFAULT_BETAS)
        points = [(self._design(shape | {"beta": beta}), rate) for beta in betas]
        return Series(experiment, label, "beta", points)

    def _over_rates(
        self, experiment: str, label: str, rates: tuple[float, ...], shape: dict[str, float]
    ) -> Series:
        design = self._design(shape)
        return Series(experiment, label, "rate", [(design, rate) for rate in sorted(rates)])

    def _design(self, shape: dict[str, Any]) -> DesignSettings:
        """`shape` has the fields of `DesignSettings` that set the degrees and beta."""
        return DesignSettings(users=self.users, coupled=self.coupled, **shape)


@dataclass(frozen=True)
class Series:
    """The points of one curve of an experiment. They differ only in their `axis`."""

    experiment: str
    label: str
    axis: str  # "beta" or "rate"
    points: list[tuple[DesignSettings, float]]  # each is a design and a rate


def _steps(first: float, last: float, step: float) -> tuple[float, ...]:
    return tuple(round(first + step * at, 6) for at in range(round((last - first) / step) + 1))


DEFAULT_BETAS = (*_steps(0.2, 0.4, 0.01), *_steps(0.425, 0.8, 0.025))
