"""The options of `design`, `recover` and `thresholds`, and those that every sweep has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, log10
from typing import Any

from leakgauge.counts.decoding import BLOCK_DECODERS, DECODERS, MAX_ITERATIONS
from leakgauge.counts.defenses import (
    EXAMPLE_SPECS,
    has_fixed_sample,
    parse_defenses,
    searched_kinds,
)
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.theory import Degrees, capacity_achieving
from leakgauge.errors import InputError, require
from leakgauge.options import Choice, ListOf, Number, Path, Spaced, Switch, Text, Whole, option
from leakgauge.sentences import counted
from leakgauge.settings import (
    AuditSettings,
    Data,
    LedgerSettings,
    ResultSettings,
    Settings,
    ViewSettings,
)
from leakgauge.tables.options import DecimalSettings, with_columns
from leakgauge.tables.schema import BITS, COUNTS, PUSHES, TRUTH, Column, Schema

MAX_DESIGN_PUSHES = 100_000_000
MAX_TASK_PUSHES = 10_000_000  # that one task decodes
MAX_DEGREE = 1_000
USUAL_DELTA = 1e-6
MAX_TRIALS, MAX_RECOVER_TRIALS = 10_000, 1_000


class DesignSettings(Settings):
    """Make a random choice of which articles go to which users.

    Give either --degree with --beta, or --capacity with --rate.
    """

    job = "design"
    example = "--users 10000 --beta 0.34 --degree 3 --out design"

    users: int = option("Users.", Whole(2, MAX_DESIGN_PUSHES))
    beta: float | None = option(
        "Articles per user. A capacity-achieving design has its own.",
        Number(above=0, most=MAX_DEGREE),
        default=None,
    )
    degree: int | None = option(
        "k: every user gets this many articles.", Whole(1, MAX_DEGREE), default=None
    )
    capacity: int | None = option(
        "N: capacity-achieving, with up to this many for a user.",
        Whole(2, MAX_DEGREE),
        default=None,
    )
    rate: float | None = option(
        "The share of interested users that it is made for.", Number(above=0, below=1), default=None
    )
    coupled: bool = option(
        "Couple it spatially, which lets bayes do with fewer articles.", Switch(), default=False
    )
    blocks: int = option("The blocks of users in a coupled design.", Whole(1), default=24)
    window: int = option("The positions of articles that each block reaches.", Whole(1), default=4)

    def check(self) -> None:
        super().check()
        is_regular = self.degree is not None
        require(
            {
                "give either --degree, or --capacity with --rate": (
                    (self.capacity is None) == is_regular and (is_regular or self.rate is not None)
                ),
                "--degree needs --beta": not is_regular or self.beta is not None,
                "--window must be at most --blocks, and --blocks at most --users": (
                    not self.coupled or self.window <= self.blocks <= self.users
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


class SweepSettings(AuditSettings):
    """For an audit that sweeps over levels of defenses of counts."""

    defense: Sequence[str] = option(
        f"Defenses to simulate, such as {EXAMPLE_SPECS}. A level may also be a list or a range, as "
        "in noise:1,2.5 or round:1..100. Without one, the most accurate level that passes is "
        "searched for.",
        Spaced(Text("SPEC")),
        default=(),
    )
    delta: float = option(
        "The δ that goes with ε: the chance that the guarantee fails. The value 1e-6 is lowered "
        "for over 100,000 people.",
        Number(1e-30, 0.1),
        default=USUAL_DELTA,
    )
    max_certain: int = option(
        "How many people may be disclosed for certain in a pass.", Whole(0), default=0
    )

    def check(self) -> None:
        super().check()
        parse_defenses(self.defense)
        if self.max_risk is None and (kinds := self.searched):
            raise InputError(
                f"the defense '{kinds[0]}' has no level. Write one, as in {kinds[0]}:"
                f"{MECHANISMS[kinds[0]].example}, or give --max-risk to have one searched for."
            )

    @property
    def searched(self) -> list[str]:
        """The kinds of defense whose level is searched for."""
        return searched_kinds(self.defense)

    def delta_for(self, people: int) -> float:
        """The default falls by powers of ten, so that it does not tell the number of people."""
        safe = float(f"1e-{ceil(log10(10 * people))}")
        return min(self.delta, safe) if self.delta == USUAL_DELTA else self.delta

    @property
    def has_gate(self) -> bool:
        return self.max_risk is not None or self.max_certain > 0


class ReleaseSettings(SweepSettings, ViewSettings, LedgerSettings):
    """For an audit that guesses each person's secret from counts, and can write those counts."""

    write_release: bool = option(
        "Write the counts under the most accurate level that passes.", Switch(), default=False
    )

    def check(self) -> None:
        super().check()
        if self.write_release:
            require(
                {
                    "--write-release needs --max-risk, since only a level that passes is written": (
                        self.max_risk is not None
                    ),
                    "--write-release cannot write subsample-fixed, since the risk depends on who "
                    "is in the sample; draw the sample yourself, and audit that": (
                        not has_fixed_sample(self.defense)
                    ),
                }
            )


class RecoverSettings(ReleaseSettings, DecimalSettings):
    """Recover users' bits from published counts, or find a defense for them.

    A user's bit is a private yes or no, such as an interest in a topic. With --truth and no
    --counts, it makes the counts under each --defense, by default none, and shows which level
    protects the bits.
    """

    job = "recover"
    example = "--pushes pushes.csv --truth readers.csv --defense none noise:1,2,4 --out audit"

    pushes: Data = option(with_columns("Which article went to which user.", PUSHES), Path("table"))
    truth: Data | None = option(
        with_columns("Each user's bit, which only the scoring sees.", TRUTH),
        Path("table"),
        default=None,
    )
    counts: Data | None = option(
        with_columns("A release to decode.", COUNTS), Path("table"), default=None
    )
    released_with: str = option(
        "How those counts were made, as one level of --defense.", Text("SPEC"), default="none"
    )
    decoder: str = option("bayes is the strongest.", Choice(tuple(DECODERS)), default="bayes")
    engine: str = option(
        "Decode a release in one task, or in blocks on Spark (tiled, also called spark); auto goes "
        "by size.",
        Choice(("auto", "task", "tiled", "spark")),
        default="auto",
    )
    max_sweeps: int = option(
        "The most iterations of the decoder.", Whole(1), default=MAX_ITERATIONS
    )
    trials: int | None = option(
        "Draws of each level's noise. By default, and with 1, as many as the data needs.",
        Whole(1, MAX_RECOVER_TRIALS),
        default=None,
    )

    def check(self) -> None:
        super().check()
        require(
            {
                "--released-with takes one level": _is_one_level(self.released_with),
                f"--decoder {self.decoder} runs in one task only, so it cannot take --engine "
                f"{self.engine}": not (self.wants_blocks and self.needs_one_task),
                "--protect takes the value 0 or 1": all(
                    value.casefold() in BITS for value in self.protect
                ),
            }
        )

    def check_inputs(self) -> None:
        super().check_inputs()
        has_counts, has_truth = self.counts is not None, self.truth is not None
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

    @property
    def wants_blocks(self) -> bool:
        """Whether even a release that fits one task is to be decoded in blocks."""
        return self.engine in ("tiled", "spark")

    @property
    def needs_one_task(self) -> bool:
        return self.engine == "task" or self.decoder not in BLOCK_DECODERS

    @property
    def hides_counts(self) -> bool:
        """Whether the given counts were suppressed, so that an empty cell is a hidden count."""
        (spec,) = parse_defenses([self.released_with])
        return spec.kind == "suppress" and spec.level > 1

    @property
    def schemas(self) -> tuple[Schema, Schema, Schema]:
        """Those of the pushes, the counts and the truth."""
        count = Column("count", "number", may_be_empty=self.hides_counts)
        return PUSHES, replace(COUNTS, columns=(COUNTS.columns[0], count)), TRUTH


class ThresholdSettings(ResultSettings):
    """Simulate where recovery from counts stops working, beside what theory predicts.

    With no design named, it runs the four experiments of Su and Lu.
    """

    job = "thresholds"
    example = "--degrees 8 --betas 0.24,0.25 --decoders bayes --out sweep"

    degrees: Sequence[int] = option(
        "Designs in which every user gets this many articles.",
        ListOf(Whole(1, MAX_DEGREE)),
        default=(),
    )
    capacities: Sequence[int] = option(
        "Designs that need the fewest articles at the first rate, with up to this many for a user.",
        ListOf(Whole(2, MAX_DEGREE)),
        default=(),
    )
    coupled: bool = option("Couple the designs spatially.", Switch(), default=False)
    betas: Sequence[float] = option(
        "Articles per user; by default from 0.2 to 0.8.", ListOf(Number(above=0)), default=()
    )
    rates: Sequence[float] = option(
        "Shares of interested users; by default 0.1.", ListOf(Number(above=0, below=1)), default=()
    )
    decoders: Sequence[str] = option(
        "The decoders to try.", ListOf(Choice(tuple(DECODERS)), least=1), default=("bounds",)
    )
    defense: str = option(
        "One defense of the counts, such as noise:0.5.", Text("SPEC"), default="none"
    )
    users: int = option("Users in each trial.", Whole(2), default=10_000)
    trials: int = option("Trials at each point.", Whole(1, MAX_TRIALS), default=20)

    def check(self) -> None:
        super().check()
        require(
            {
                "--defense takes one level": _is_one_level(self.defense),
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
            return list(self._published_series())
        betas, rates = self.betas or DEFAULT_BETAS, self.rates or (0.1,)
        shapes: dict[str, dict[str, float]] = {f"k = {k}": {"degree": k} for k in self.degrees}
        shapes |= {f"N = {n}": {"capacity": n, "rate": rates[0]} for n in self.capacities}
        if len(rates) > len(betas):
            return [
                self._over_rates("chosen", f"{name}, β = {beta:g}", rates, beta=beta, **shape)
                for name, shape in shapes.items()
                for beta in betas
            ]
        return [
            self._over_betas("chosen", f"{name}, rate {rate:g}", rate, **shape)
            for name, shape in shapes.items()
            for rate in rates
        ]

    def _published_series(self) -> Iterator[Series]:
        """Su and Lu's four experiments."""
        for n in (5, 10, 20, 30):
            yield self._over_betas("capacity", f"N = {n}", 0.1, capacity=n, rate=0.1)
        for rate in (0.1, 0.2, 0.3):
            label, rates = f"design rate {rate}", _steps(0.02, 0.5, 0.01)
            yield self._over_rates("capacity-transition", label, rates, capacity=30, rate=rate)
        for k in range(2, 7):
            yield self._over_betas("regular", f"k = {k}", 0.1, degree=k)
        for beta in (0.1, 0.2, 0.3):
            label, rates = f"β = {beta}", _steps(0.0025, 0.125, 0.0025)
            yield self._over_rates("regular-transition", label, rates, degree=3, beta=beta)

    def _over_betas(self, experiment: str, label: str, rate: float, /, **shape: Any) -> Series:
        betas = sorted(self.betas or DEFAULT_BETAS)
        points = [(self._design(beta=beta, **shape), rate) for beta in betas]
        return Series(experiment, label, "beta", points)

    def _over_rates(
        self, experiment: str, label: str, rates: Sequence[float], **shape: Any
    ) -> Series:
        design = self._design(**shape)
        return Series(experiment, label, "rate", [(design, rate) for rate in sorted(rates)])

    def _design(self, **shape: Any) -> DesignSettings:
        """`shape` has the fields of `DesignSettings` that set the degrees and beta."""
        return DesignSettings(users=self.users, coupled=self.coupled, **shape)


@dataclass(frozen=True)
class Series:
    """The points of one curve of an experiment. They differ only in their `axis`."""

    experiment: str
    label: str
    axis: str  # "beta" or "rate"
    points: list[tuple[DesignSettings, float]]  # each is a design and a rate


def _is_one_level(text: str) -> bool:
    return len(parse_defenses([text])) == 1 and not searched_kinds([text])


def _steps(first: float, last: float, step: float) -> tuple[float, ...]:
    return tuple(round(first + step * at, 6) for at in range(round((last - first) / step) + 1))


DEFAULT_BETAS = (*_steps(0.2, 0.4, 0.01), *_steps(0.425, 0.8, 0.025))
