"""What a user may choose about a push design, a recovery and a threshold sweep."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil

from leakgauge.counts.defenses.defense import (
    DEFAULT_DELTA,
    parse_defenses,
    privacy_rules,
    release_rules,
)
from leakgauge.counts.defenses.mechanisms import MECHANISMS
from leakgauge.counts.designs.degrees import Degrees, capacity_achieving
from leakgauge.errors import InputError, require
from leakgauge.risk import VIEWS, view_rules
from leakgauge.tables.schema import BITS, COUNTS, PUSHES, TRUTH, Column, Schema

DECODER_NAMES = ("bounds", "box", "bayes")
ENGINE_NAMES = ("auto", "task", "spark")
MAX_DESIGN_PUSHES = 100_000_000
MAX_TASK_PUSHES = 10_000_000
MAX_DEGREE = 1_000
MAX_SWEEPS = 500
MAX_TRIALS = 10_000
MAX_DRAWS = 1_000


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
        degrees, (blocks, window) = self.degrees, self.chain
        positions, pushes = blocks + window - 1, self.users * degrees.mean
        require(
            {
                f"{pushes:,.0f} pushes are past the limit of {MAX_DESIGN_PUSHES:,}": (
                    pushes <= MAX_DESIGN_PUSHES
                ),
                f"{self.articles:,} articles are too few for users who get up to "
                f"{degrees.degrees[-1]}; raise --users or --beta": (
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
    def chain(self) -> tuple[int, int]:
        """Blocks of users, and the positions of articles that each block is spread over."""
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
                "box runs in one task only": (self.decoder, self.engine) != ("box", "spark"),
                "--max-sweeps must be at least 1": self.max_sweeps >= 1,
                f"--trials must be from 1 to {MAX_DRAWS:,}": self.trials is None
                or 1 <= self.trials <= MAX_DRAWS,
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
        """Whether the given counts were suppressed, so that an empty one means something."""
        return parse_defenses([self.released_with])[0].kind == "suppress"

    @property
    def schemas(self) -> tuple[Schema, Schema, Schema]:
        count = Column("count", "number", may_be_empty=self.hides_counts)
        return PUSHES, replace(COUNTS, columns=(COUNTS.columns[0], count)), TRUTH

    def check_tables(self, has_counts: bool, has_truth: bool) -> None:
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
                "--trials repeats simulated releases, and --counts is one release": not (
                    has_counts and self.trials
                ),
                "--write-release makes counts from --truth, and --counts are made already": not (
                    has_counts and self.write_release
                ),
            }
        )


@dataclass(frozen=True, kw_only=True)
class ThresholdSettings:
    """The options of `thresholds`. With no design named, they are the slides' experiments."""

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
                "laplace and gaussian are fitted to a holder's own pushes, so give them to "
                "recover; here, use noise": not any(
                    MECHANISMS[spec.kind].is_private for spec in parse_defenses([self.defense])
                ),
                "--betas and --rates need --degrees or --capacities": (
                    bool(self.degrees or self.capacities) or not (self.betas or self.rates)
                ),
            }
        )
        for sweep in self.sweeps():
            if self.users * sweep.points[0][0].degrees.mean > MAX_TASK_PUSHES:
                raise InputError(
                    f"a trial runs in one task, whose limit is {MAX_TASK_PUSHES:,} pushes; lower "
                    "--users"
                )

    def sweeps(self) -> list[Sweep]:
        betas = self.betas or (*_steps(0.2, 0.4, 0.01), *_steps(0.425, 0.8, 0.025))

        def design(**shape: float | None) -> DesignSettings:
            return DesignSettings(users=self.users, coupled=self.coupled, **shape)  # type: ignore[arg-type]

        def over_betas(experiment: str, label: str, rate: float, shape: dict[str, float]) -> Sweep:
            points = [(design(beta=beta, **shape), rate) for beta in sorted(betas)]
            return Sweep(experiment, label, "beta", points)

        def over_rates(
            experiment: str, label: str, base: DesignSettings, rates: tuple[float, ...]
        ) -> Sweep:
            return Sweep(experiment, label, "rate", [(base, rate) for rate in sorted(rates)])

        if not (self.degrees or self.capacities):
            return [
                *(
                    over_betas("capacity", f"N = {n}", 0.1, {"capacity": n, "rate": 0.1})
                    for n in (5, 10, 20, 30)
                ),
                *(
                    over_rates(
                        "capacity-transition",
                        f"design rate {rate}",
                        design(capacity=30, rate=rate),
                        _steps(0.02, 0.5, 0.01),
                    )
                    for rate in (0.1, 0.2, 0.3)
                ),
                *(over_betas("regular", f"k = {k}", 0.1, {"degree": k}) for k in range(2, 7)),
                *(
                    over_rates(
                        "regular-transition",
                        f"β = {beta}",
                        design(degree=3, beta=beta),
                        _steps(0.0025, 0.125, 0.0025),
                    )
                    for beta in (0.1, 0.2, 0.3)
                ),
            ]
        rates = self.rates or (0.1,)
        shapes: dict[str, dict[str, float]] = {f"k = {k}": {"degree": k} for k in self.degrees}
        shapes |= {f"N = {n}": {"capacity": n, "rate": rates[0]} for n in self.capacities}
        if len(rates) > len(betas):
            return [
                over_rates("chosen", f"{name}, β = {beta:g}", design(beta=beta, **shape), rates)
                for name, shape in shapes.items()
                for beta in betas
            ]
        return [
            over_betas("chosen", f"{name}, rate {rate:g}", rate, shape)
            for name, shape in shapes.items()
            for rate in rates
        ]


@dataclass(frozen=True)
class Sweep:
    """One curve of one experiment: designs and rates that differ along `axis` alone."""

    experiment: str
    label: str
    axis: str  # beta or rate
    points: list[tuple[DesignSettings, float]]


def _steps(first: float, last: float, step: float) -> tuple[float, ...]:
    return tuple(round(first + step * at, 6) for at in range(round((last - first) / step) + 1))
