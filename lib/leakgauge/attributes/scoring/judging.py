"""One attribute's risk, from all of its rounds; and the worst of several attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.attributes.methods.long_tail import CONFIDENCE_THRESHOLDS
from leakgauge.attributes.scoring.evaluation import Measurement
from leakgauge.attributes.scoring.separating import BY_DIRECTION
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import ENOUGH_HOLDERS, Assessment, Group
from leakgauge.risk.candidates import average_candidates, surest_candidates, value_candidates
from leakgauge.risk.judging import assess
from leakgauge.statistics import Estimate, strongest_known


@dataclass(frozen=True)
class NotCovered:
    """What a pass leaves out."""

    values: list[str]  # that were modelled, but too few scored users have them, or lack them
    unnamed_values: int  # how many more such values there are, which are too rare to be named
    users_beyond_top_values: int  # labelled users with no modelled value
    least_surest_share: float | None  # the share of users in the smallest covered `surest` group


@dataclass(frozen=True)
class AttributeJudgement:
    """One attribute's risk, and the measurements that it comes from."""

    attribute: str
    categories: Measurement  # of the guesses at the exact value
    numbers: Measurement | None  # of the guesses at a number's band
    assessment: Assessment
    by_direction: Estimate | None  # the risk from how often each user stands first in an edge
    unjudged_protected: list[str]  # values that --protect names, but that could not be judged

    @property
    def measurements(self) -> list[Measurement]:
        return [self.categories, *filter(None, [self.numbers])]

    @property
    def most_scored(self) -> Measurement:
        """Whichever of the measurements scores more users."""
        return max(self.measurements, key=lambda measured: measured.counts["scored_users"])

    @property
    def not_covered(self) -> NotCovered:
        covered, holders = self.assessment.covered, self.categories.values
        named = {group.value for group in covered if group.is_one_value}
        left = [value for value in holders if value not in named]
        shown = [value for value in left if holders[value] >= LEAST_PEOPLE]
        return NotCovered(
            shown,
            len(left) - len(shown),
            self.categories.counts["labelled_users_left_out"],
            min((group.share for group in covered if group.share), default=None),
        )


def judge(
    attribute: str, protected: Sequence[str], categories: Measurement, numbers: Measurement | None
) -> AttributeJudgement:
    """Make a candidate of each attack, value and group of users, and assess the risk from them."""
    scored, tallies = categories.counts["scored_users"], categories.tallies
    population = _population(categories)
    # Among thousands of distinct numbers, few users have one of the commonest. A pass then need not
    # cover the average over those few, since the cuts cover everyone.
    is_large = numbers is None or scored >= min(ENOUGH_HOLDERS, numbers.counts["scored_users"])
    candidates = [
        candidate
        for name, tally in tallies.items()
        if name != "random"
        for candidate in average_candidates(name, tally.pairs, population, is_large)
    ]
    beyond = [f"beyond the {len(categories.values)} commonest"] * len(CONFIDENCE_THRESHOLDS)
    for attack, separation in categories.separations.items():
        candidates += value_candidates(
            attack, separation.flags, list(categories.values), population
        )
        candidates += surest_candidates(attack, separation, population)
    for attack, separation in categories.tail.items():
        candidates += value_candidates(
            attack, separation.flags, beyond, population, is_one_value=False
        )
        candidates += surest_candidates(attack, separation, population)
    if numbers and numbers.scale:
        sides, people = numbers.scale.sides, _population(numbers)
        for attack, separation in numbers.separations.items():
            candidates += value_candidates(
                attack, separation.flags, sides, people, is_one_value=False
            )
            candidates += surest_candidates(attack, separation, people, is_one_value=False)

    deciding_side = numbers.scale.deciding_side if numbers and numbers.scale else None

    def is_protected(group: Group) -> bool:
        if group.is_one_value:
            return group.value in protected
        return deciding_side is not None and group.value == deciding_side

    attacks = [candidate for candidate in candidates if candidate.group.attack != BY_DIRECTION]
    assessment = assess(attacks, categories.settings.views, is_protected)
    by_direction = assess(
        [candidate for candidate in candidates if candidate.group.attack == BY_DIRECTION]
    ).risk
    covered = {group.value for group in assessment.covered if is_protected(group)}
    unjudged = [value for value in protected if value not in covered]
    return AttributeJudgement(attribute, categories, numbers, assessment, by_direction, unjudged)


def _population(measured: Measurement) -> float:
    """How many users of the graph each labelled target stands for."""
    counts = measured.counts
    return counts["users"] / max(1, counts["scored_users"] + counts["targets_left_out"])


def worst_of(judgements: Sequence[AttributeJudgement]) -> tuple[AttributeJudgement, Assessment]:
    """The riskiest attribute, and the risk of all together."""
    each = [judgement.assessment for judgement in judgements]

    def estimate(judgement: AttributeJudgement) -> float:
        return judgement.assessment.risk.estimate if judgement.assessment.risk else -1

    worst = max(judgements, key=estimate)
    return worst, Assessment(
        strongest_known([one.risk for one in each]),
        worst.assessment.headline,
        {view: strongest_known([one.risks[view] for one in each]) for view in each[0].risks},
        worst.assessment.groups,
        worst.assessment.covered,
    )
