"""What `defend` finds, for each level and in all. The fields are the keys of summary.json."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from leakgauge.attributes.defend.utility import Utility
from leakgauge.attributes.judging import NotCovered
from leakgauge.levels import Findings
from leakgauge.risk.assessment import Group
from leakgauge.statistics import Estimate


@dataclass(frozen=True, kw_only=True)
class LevelFigures:
    """The `figures` of a level.

    The risks are the worst of all attributes, and the attacks' other figures the riskiest one's.
    """

    changed_rows: int = 0
    utility: Utility | None = None
    reidentified: Estimate | None = None  # the share of users who are found, unless ids are kept
    risks: dict[str, Estimate | None] = field(default_factory=dict)  # by view
    attribute_risks: dict[str, Estimate | None] = field(default_factory=dict)
    attribute: str | None = None
    headline: Group | None = None
    not_covered: dict[str, NotCovered] = field(default_factory=dict)  # by attribute
    strongest_method: str | None = None
    precision: dict[str, Estimate] = field(default_factory=dict)  # top-1, of each method
    dealt_apart: Sequence[str] = ()  # the columns that `blend` did not keep with their rows
    as_written: bool = False  # whether the figures are those of files that were read back
    refused: str | None = None  # why the level could not be audited


@dataclass(frozen=True)
class DefendedAttribute:
    """One attribute, under the remedy that was chosen for all."""

    risk: Estimate | None
    trusted: bool
    undefended_risk: Estimate | None
    not_covered: NotCovered
    counts: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class DefendFindings(Findings):
    """The risk is that of `remedy`: the most useful level that passes, or else the least risky."""

    risks: dict[str, Estimate | None]
    headline: Group | None
    remedy: str
    undefended_risk: Estimate | None
    written: str | None  # the remedy whose tables were written
    counts: dict[str, int]
    engine: dict[str, Any]
    attributes: dict[str, DefendedAttribute]  # by name, if there are several
    publish: Sequence[str] = ()  # the written folders that may be published
    private: Sequence[str] = ()  # and those that must not be
    skipped: dict[str, str] = field(default_factory=dict)  # why each remedy could not compete
    structure_is_secret: bool = False  # so that hiding it leaves nothing of use
