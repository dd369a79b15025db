"""Choosing the homophily strength: how far friends are taken to be alike.

Too strong a one makes Equation 8 diverge. Theorems 2 and 3 of the paper bound it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.errors import InputError
from leakgauge.graph.network import GraphShape
from leakgauge.graph.propagation import HomophilyRule, StoppingRule

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings

PUBLISHED_STEPS = 10  # that the paper runs, whatever the error


def theorem_2_bound(shape: GraphShape) -> float | None:
    """Equation 8 converges if and only if the strength is below this. None without edges."""
    return 1 / (2 * shape.spectral_radius) if shape.edges else None


def theorem_3_bound(shape: GraphShape) -> float | None:
    """Equation 8 converges if the strength is below this. None without edges."""
    return 1 / (2 * shape.max_degree) if shape.edges else None


def rule_name(settings: InferSettings) -> str:
    if settings.as_published:
        return "as-published"
    return settings.homophily if isinstance(settings.homophily, str) else "given"


def choose_rule(settings: InferSettings, shape: GraphShape) -> HomophilyRule:
    """The strength that the settings ask for on this graph. Refuses a number that would diverge."""
    necessary, sufficient = theorem_2_bound(shape), theorem_3_bound(shape)
    if necessary is None or sufficient is None:
        return HomophilyRule(0.0, settings.clip)
    rules = {
        "spectral": HomophilyRule(0.5 * necessary, settings.clip),
        "max-degree": HomophilyRule(0.99 * sufficient, settings.clip),
        "average-degree": HomophilyRule(1 / (2 * shape.average_degree), clipped=True),
        "as-published": HomophilyRule(1 / (2 * shape.average_degree), clipped=False),
    }
    if isinstance(settings.homophily, str):
        return rules[rule_name(settings)]
    is_unbounded = "linearly" in settings.propagates and not settings.clip
    if is_unbounded and settings.homophily >= necessary * (1 - 1e-6):
        raise InputError(
            f"--homophily {settings.homophily:g} would diverge: Theorem 2 needs it below "
            f"{necessary:.6g} on this graph (spectral radius {shape.spectral_radius:.4g}; the "
            "theorem is the AttriInfer paper's). Lower it, or add --clip."
        )
    return HomophilyRule(settings.homophily, settings.clip)


def choose_stopping(settings: InferSettings) -> StoppingRule:
    if settings.as_published:
        return StoppingRule(settings.tolerance, PUBLISHED_STEPS, early=False)
    return StoppingRule(settings.tolerance, settings.max_steps)
