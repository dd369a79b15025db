"""What a user may choose about an attribute-inference audit."""

from __future__ import annotations

from dataclasses import dataclass
from math import isfinite

from leakgauge.errors import require

METHOD_NAMES = ("random", "behavior", "social", "ensemble", "attriinfer")
HOMOPHILY_RULES = ("spectral", "max-degree", "average-degree")
ENGINE_NAMES = ("tiled", "pregel")
MAX_VALUES = 1_000


@dataclass(frozen=True, kw_only=True)
class InferSettings:
    """The options of `infer`, under the same names."""

    attribute: str
    methods: tuple[str, ...] = ("all",)
    top_k: int = 3
    top_values: int = 50
    homophily: str | float = "spectral"
    clip: bool = False
    as_published: bool = False
    engine: str = "tiled"
    holdout: float = 0.25
    min_behaviors: int = 0
    tolerance: float = 1e-3
    max_steps: int = 50
    prior_c: float = 1.0
    prior_iterations: int = 1_000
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
                f"--engine takes {' or '.join(ENGINE_NAMES)}": self.engine in ENGINE_NAMES,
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
    def method_names(self) -> tuple[str, ...]:
        """The chosen methods, and always the baseline."""
        chosen = {"random", *(METHOD_NAMES if "all" in self.methods else self.methods)}
        return tuple(name for name in METHOD_NAMES if name in chosen)
