"""What a user may choose about an attribute-inference audit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite

from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.engine_setups import ENGINE_SETUPS
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import SIGNALS, with_needs
from leakgauge.errors import InputError, require
from leakgauge.levels import MAX_LEVELS, parse_specs, split_specs
from leakgauge.risk import VIEWS, chosen_views, view_rules

METHOD_NAMES = tuple(METHODS)
HOMOPHILY_RULES = ("spectral", "max-degree", "average-degree")
ENGINE_NAMES = ("auto", *ENGINE_SETUPS)
MAX_VALUES = 1_000
MAX_EXPLAINED = 100
MAX_FOLDS = 20
MAX_PROTECTED = 100


@dataclass(frozen=True, kw_only=True)
class InferSettings:
    """The options of `infer`, under the same names."""

    attribute: str | Sequence[str]
    methods: tuple[str, ...] = ("attriinfer", "stacked")
    top_k: int = 3
    top_values: int = 50
    homophily: str | float = "spectral"
    clip: bool = False
    as_published: bool = False
    engine: str = "auto"
    holdout: float = 0.25
    min_behaviors: int = 0
    tolerance: float = 1e-3
    max_steps: int = 50
    prior_c: float = 1.0
    prior_iterations: int = 1_000
    explain: tuple[str, ...] = ()
    risk: tuple[str, ...] = VIEWS
    protect: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    folds: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        unknown = [name for name in self.methods if name not in (*METHOD_NAMES, "all")]
        strength = self.homophily
        known_strength = (
            strength in HOMOPHILY_RULES if isinstance(strength, str) else 0 < strength <= 0.5
        )
        require(
            {
                f"--methods takes {', '.join(METHOD_NAMES)} or all, not '{','.join(unknown)}'": (
                    bool(self.methods) and not unknown
                ),
                f"--homophily takes {', '.join(HOMOPHILY_RULES)} or a number above 0 and at most "
                f"0.5, not '{strength}'": known_strength,
                "--as-published sets its own homophily and never clips; leave out --homophily and "
                "--clip": not self.as_published or (strength == "spectral" and not self.clip),
                f"--engine takes {', '.join(ENGINE_NAMES)}": self.engine in ENGINE_NAMES,
                "--explain needs the method stacked": not self.explain
                or "stacked" in self.method_names,
                f"--explain takes up to {MAX_EXPLAINED} users": len(self.explain) <= MAX_EXPLAINED,
                "--attribute must name an attribute": bool(self.attributes),
                **view_rules(self.risk, self.protect),
                f"--protect takes up to {MAX_PROTECTED} values": len(self.protect) <= MAX_PROTECTED,
                f"--folds must be from 2 to the limit of {MAX_FOLDS}": self.folds is None
                or self.folds in range(2, MAX_FOLDS + 1),
                "--folds holds out each fold in turn, so leave out --holdout": not self.folds
                or self.holdout == InferSettings.holdout,
                "--top-k must be at least 1": self.top_k >= 1,
                f"--top-values must be from 2 to the limit of {MAX_VALUES:,}": (
                    2 <= self.top_values <= MAX_VALUES
                ),
                "--holdout must be between 0 and 1": 0 < self.holdout < 1,
                "--min-behaviors must not be negative": self.min_behaviors >= 0,
                "--tolerance must be between 0 and 1": 0 < self.tolerance < 1,
                "--max-steps must be at least 1": self.max_steps >= 1,
                "--prior-c must be above 0": self.prior_c > 0 and isfinite(self.prior_c),
                "--prior-iterations must be at least 1": self.prior_iterations >= 1,
            }
        )

    @property
    def attributes(self) -> tuple[str, ...]:
        several = isinstance(self.attribute, Iterable) and not isinstance(self.attribute, str)
        return tuple(dict.fromkeys(map(str, self.attribute if several else [self.attribute])))

    @property
    def views(self) -> tuple[str, ...]:
        return chosen_views(self.risk)

    @property
    def method_names(self) -> tuple[str, ...]:
        """The chosen methods, and always the baseline."""
        chosen = {"random", *(METHOD_NAMES if "all" in self.methods else self.methods)}
        return tuple(name for name in METHOD_NAMES if name in chosen)

    @property
    def signal_names(self) -> list[str]:
        """The signals that the chosen methods need, in an order in which they can be computed."""
        return with_needs(
            *(signal for name in self.method_names for signal in METHODS[name].signals)
        )

    @property
    def propagates(self) -> set[str]:
        """The ways in which those signals propagate: `linearly`, `by messages`, or both."""
        return {way for name in self.signal_names if (way := SIGNALS[name].propagates)}


@dataclass(frozen=True, kw_only=True)
class DefendSettings(InferSettings):
    """The options of `defend`, under the same names."""

    defense: tuple[str, ...] = ()
    max_risk: float | None = None
    write_tables: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = [share for _, share in self.remedies]
        is_chosen = self.max_risk is not None or (len(shares) == 1 and None not in shares)
        require(
            {
                "--write-tables needs --max-risk, or a single level of --defense": (
                    is_chosen or not self.write_tables
                ),
                "--max-risk must be from 0 to 1": self.max_risk is None or 0 <= self.max_risk <= 1,
                "only infer takes --explain": not self.explain,
            }
        )

    @property
    def remedies(self) -> list[tuple[str, float | None]]:
        """Each remedy and the share of rows that it changes, or None if the job is to choose."""
        remedies: list[tuple[str, float | None]] = []
        for text in split_specs(self.defense or tuple(REMEDIES)):
            if text.lower() in REMEDIES:
                remedies.append((text.lower(), None))
                continue
            for spec in parse_specs([text], ("none", *REMEDIES)):
                if share := spec.level / 100 if spec.is_percent else spec.level:
                    _check_share(spec.kind, share)
                    remedies.append((spec.kind, share))
        if len(remedies) > MAX_LEVELS:
            raise InputError(f"the defenses have more levels than the limit of {MAX_LEVELS:,}")
        return list(dict.fromkeys(remedies))


def _check_share(kind: str, share: float) -> None:
    remedy = REMEDIES[kind]
    if share > remedy.max_share or (share == 1 and "disclosures" in remedy.tables):
        raise InputError(
            f"the defense {kind} takes a share up to {remedy.max_share:g}, such as 0.5 or 50%, and "
            "some users must still disclose"
        )
