"""One attribute's risk, from all of its rounds; and the worst of several attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.attributes.methods.rare_values import LEAST_CONFIDENCES
from leakgauge.attributes.scoring.evaluation import Measurement
from leakgauge.attributes.scoring.separating import BY_DIRECTION
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.candidates import (
    ENOUGH_HOLDERS,
    Group,
    average_candidates,
    surest_candidates,
    value_candidates,
)
from leakgauge.risk.judging import Assessment, assess
from leakgauge.statistics import Estimate, strongest_known


@dataclass(frozen=True)
class Coverage:
    """What a pass leaves out."""

    values: list[str]  # modelled, but with too few scored holders, or too few others
    unnamed_values: int  # more of those, which so few users have that they are not shown
    users_beyond_top_values: int  # labelled users with no modelled value
    least_surest_share: float | None  # the smallest of the surest groups that is covered


@dataclass(frozen=True)
class Judgement:
    attribute: str
    categories: Measurement
    numbers: Measurement | None
    assessment: Assessment
    by_direction: Estimate | None  # the risk from which end of their edges users stand at
    unprotected: list[str]  # values that --protect names, but that could not be judged

    @property
    def measurements(self) -> list[Measurement]:
        return [self.categories, *filter(None, [self.numbers])]

    @property
    def widest(self) -> Measurement:
        """That which scores more users."""
        return max(self.measurements, key=lambda own: own.counts["scored_users"])

    @property
    def not_covered(self) -> Coverage:
        covered, holders = self.assessment.covered, self.categories.values
        named = {group.value for group in covered if group.is_one_value}
        left = [value for value in holders if value not in named]
        shown = [value for value in left if holders[value] >= LEAST_PEOPLE]
        return Coverage(
            shown,
            len(left) - len(shown),
            self.categories.counts["labelled_users_left_out"],
            min((group.share for group in covered if group.share), default=None),
        )


def judge(
    attribute: str, protected: Sequence[str], categories: Measurement, numbers: Measurement | None
) -> Judgement:
    scored, tallies = categories.counts["scored_users"], categories.tallies
    population = _population(categories)
    # Among thousands of numbers, few users have one of the commonest. The cuts then speak for all.
    is_large = numbers is None or scored >= min(ENOUGH_HOLDERS, numbers.counts["scored_users"])
    candidates = [
        candidate
        for name, tally in tallies.items()
        if name != "random"
        for candidate in average_candidates(name, tally.pairs, population, is_large)
    ]
    beyond = [f"beyond the {len(categories.values)} commonest"] * len(LEAST_CONFIDENCES)
    for attack, own in categories.separations.items():
        candidates += value_candidates(attack, own.flags, list(categories.values), population)
        candidates += surest_candidates(attack, own, population)
    for attack, own in categories.tail.items():
        candidates += value_candidates(attack, own.flags, beyond, population, is_one_value=False)
        candidates += surest_candidates(attack, own, population)
    if numbers and numbers.scale:
        sides, people = numbers.scale.sides, _population(numbers)
        for attack, own in numbers.separations.items():
            candidates += value_candidates(attack, own.flags, sides, people, is_one_value=False)
            candidates += surest_candidates(attack, own, people, is_one_value=False)

    deciding_side = numbers.scale.deciding_side if numbers and numbers.scale else None

    def is_protected(group: Group) -> bool:
        if group.is_one_value:
            return group.value in protected
        return deciding_side is not None and group.value == deciding_side

    attacks = [own for own in candidates if own.group.attack != BY_DIRECTION]
    assessment = assess(attacks, categories.settings.views, is_protected)
    by_direction = assess([own for own in candidates if own.group.attack == BY_DIRECTION]).risk
    judged = {group.value for group in assessment.covered if is_protected(group)}
    unprotected = [value for value in protected if value not in judged]
    return Judgement(attribute, categories, numbers, assessment, by_direction, unprotected)


def _population(measured: Measurement) -> float:
    """The users of the graph for whom each labelled target stands."""
    counts = measured.counts
    return counts["users"] / max(1, counts["scored_users"] + counts["targets_left_out"])


def worst_of(judgements: Sequence[Judgement]) -> tuple[Judgement, Assessment]:
    """The riskiest attribute, and the risk of all together."""
    each = [own.assessment for own in judgements]
    worst = max(judgements, key=lambda own: r.estimate if (r := own.assessment.risk) else -1)
    return worst, Assessment(
        strongest_known([own.risk for own in each]),
        worst.assessment.headline,
        {view: strongest_known([own.risks[view] for own in each]) for view in each[0].risks},
        worst.assessment.groups,
        worst.assessment.covered,
    )
