"""The settings of the three audits of a table, each of which lies beside its job."""

from leakgauge.microdata.membership.settings import (
    PROBABILITY_RULES,
    THRESHOLD_RULES,
    MembershipSettings,
)
from leakgauge.microdata.reconstruct.settings import (
    ATTACK_NAMES,
    BASELINE_NAMES,
    ReconstructSettings,
)
from leakgauge.microdata.reidentify.settings import ReidentifySettings

__all__ = [
    "ATTACK_NAMES",
    "BASELINE_NAMES",
    "PROBABILITY_RULES",
    "THRESHOLD_RULES",
    "MembershipSettings",
    "ReconstructSettings",
    "ReidentifySettings",
]
