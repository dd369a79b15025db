"""Running all of an attribute's rounds, and judging its risk and how far that can be trusted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakgauge.arrays import Floats
from leakgauge.attributes.attacker import GraphAttacker, Scores
from leakgauge.attributes.further.row_order import BY_ORDER
from leakgauge.attributes.labels import label_caveats
from leakgauge.attributes.matching_ids import overlap_doubts
from leakgauge.attributes.rounds import AttributePlan
from leakgauge.attributes.scoring import Measurement, measure, pool_folds
from leakgauge.attributes.settings import BASELINE, AttackSettings
from leakgauge.attributes.values import Numbers
from leakgauge.caveats import Caveat, doubt, is_trusted, note, warning
from leakgauge.graph.chunks import Dense
from leakgauge.graph.network import Graph
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import ENOUGH_HOLDERS, Assessment, TalliedAttack, assess
from leakgauge.risk.tally import Tally
from leakgauge.sentences import counted, quoted
from leakgauge.statistics import Estimate, strongest_known

FEW_SCORED_USERS = 100
MAX_UNSEEN_SHARE = 0.2  # of the labelled targets in a pass, whose values no attack has tried
LIMIT_OF_ENOUGH = 0.2  # the --max-risk within which `ENOUGH_HOLDERS` keep an interval
MAX_HOLDOUT = 0.75  # in a pass, so that the attack has a quarter of the labels to learn from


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
    caveats: list[Caveat]
    # Whether the attacks ran to their end and could be judged. It says nothing of the input.
    is_settled: bool
    order_risk: Estimate | None = None  # of the order of rows alone, if that tells anything

    @property
    def not_covered(self) -> NotCovered:
        holders, covered = self.categories.values, self.assessment.covered_values
        left = [value for value in holders if value not in covered]
        shown = [value for value in left if holders[value] >= LEAST_PEOPLE]
        return NotCovered(
            shown,
            len(left) - len(shown),
            self.categories.counts["labelled_users_left_out"],
            self.assessment.least_surest_share,
        )


def attack_attribute(
    plan: AttributePlan,
    graph: Graph,
    scores_of: Callable[[GraphAttacker], Mapping[str, Scores]],
) -> AttributeJudgement:
    """Run and measure each round of one attribute, and judge the attribute by them all.

    If a holdout leaves the verdict open or a value uncovered, all other labelled users are scored
    too. `scores_of` runs the methods, as `run_methods` does. Signals are large, so unless they are
    needed again it should do that on a copy of the attacker, which is let go after the round.
    """
    settings = plan.categories[0].attacker.settings
    measured = _measure_folds(plan, graph, scores_of)
    judgement = judge(plan.attribute, plan.protected, *_pooled(*measured), settings)
    if plan.later_folds is None or _is_decided(judgement, settings):
        return judgement
    later = plan.later_folds()
    if not all(each.attacker.training.users for each in later.rounds):
        return judgement
    for first, more in zip(measured, _measure_folds(later, graph, scores_of), strict=True):
        first += more
    return judge(plan.attribute, plan.protected, *_pooled(*measured), settings)


def _is_decided(judgement: AttributeJudgement, settings: AttackSettings) -> bool:
    """Whether scoring more users could neither change the verdict nor show a first leak."""
    risk, limit = judgement.assessment.risk, settings.max_risk
    if limit is None and "stacked" not in settings.attack_names:  # which alone can clear a graph
        return True
    if risk and risk.low > (limit or 0):
        return True
    if risk is None:
        return limit is None or not settings.attack_names
    if limit is not None and (risk.high > limit or not judgement.is_settled):
        return False
    if "value" not in settings.views:
        return True
    wanted = {*judgement.categories.values, *judgement.categories.tail_values}
    if judgement.categories.tail_tallies:
        wanted.add(_tail_name(judgement.categories))
    return wanted <= {group.value for group in judgement.assessment.covered}


def _pooled(
    as_categories: list[Measurement], as_number: list[Measurement]
) -> tuple[Measurement, Measurement | None]:
    return pool_folds(as_categories), pool_folds(as_number) if as_number else None


def _measure_folds(
    plan: AttributePlan, graph: Graph, scores_of: Callable[[GraphAttacker], Mapping[str, Scores]]
) -> tuple[list[Measurement], list[Measurement]]:
    """Each fold's measurement of the exact value, and any of a number's band."""
    as_categories, as_number = [], []
    for fold, exact in enumerate(plan.categories):
        scores = scores_of(exact.attacker)
        as_categories.append(measure(exact, scores, graph))
        if plan.numbers:
            banded = plan.numbers[fold]
            if plan.few_numbers is None:
                del scores
                scores = scores_of(banded.attacker)
            else:
                with banded.attacker.stage("put values in order") as stage:
                    scores = _in_bands(stage, scores, plan.few_numbers)
            as_number.append(measure(banded, scores, graph))
        del scores
    return as_categories, as_number


def _in_bands(
    attacker: GraphAttacker, scores: Mapping[str, Scores], numbers: Numbers
) -> dict[str, Scores]:
    """Turn scores for a number's few values into scores for its bands, without a second attack."""
    scale = attacker.training.scale
    assert scale is not None
    band_of_value = scale.bands(numbers).astype(np.float32)

    def banded(exact: Scores) -> Scores:
        def times(weights: Floats) -> Dense:
            return attacker.engine.map(lambda matrix: matrix @ weights, exact.matrix)

        if not exact.is_calibrated:  # a band's score is the mean of its values' scores
            sizes = np.maximum(band_of_value.sum(axis=0), 1)
            return replace(exact, matrix=times(band_of_value / sizes))
        ranks = times(np.nan_to_num(scale.ranks(numbers) - 0.5)[:, None])
        return replace(exact, matrix=times(band_of_value), ranks=ranks)

    return {name: banded(exact) for name, exact in scores.items()}


def judge(
    attribute: str,
    protected: Sequence[str],
    categories: Measurement,
    numbers: Measurement | None,
    settings: AttackSettings,
) -> AttributeJudgement:
    """Assess the risk from every attack's tally, and find all that qualifies it."""
    attacks = list(_tallied_attacks(categories, numbers))
    scored, must_cover_average, must_cover = categories.counts["scored_users"], True, [*protected]
    if numbers and numbers.scale:
        # Among thousands of distinct numbers, few users have one of the commonest. A pass then need
        # not cover the average over those few, since the cuts cover everyone.
        must_cover_average = scored >= min(ENOUGH_HOLDERS, numbers.counts["scored_users"])
        must_cover += filter(None, [numbers.scale.deciding_side])
    must_cover += _largest_value(categories, settings.max_risk)
    assessment = assess(attacks, settings.views, must_cover, must_cover_average=must_cover_average)
    order_risk = assess((each for each in attacks if each.name == BY_ORDER), settings.views).risk
    unsettled = [
        *_too_rare([value for value in protected if value in assessment.unjudged_protected]),
        *_of_coverage(assessment, must_cover, _tail_name(categories), settings.max_risk),
        *categories.caveats,
        *(numbers.caveats if numbers else ()),
    ]
    most_scored = numbers if numbers and numbers.counts["scored_users"] > scored else categories
    caveats = [
        *_of_the_sample(most_scored, assessment.risk),
        *_of_the_options(settings, categories),
        *_of_the_tail(categories, numbers),
        *overlap_doubts(categories.counts),
        *label_caveats(categories.counts, list(categories.values)),
        *unsettled,
        *_of_saturation(categories),
    ]
    is_settled = assessment.risk is not None and is_trusted(unsettled)
    return AttributeJudgement(
        attribute, categories, numbers, assessment, caveats, is_settled, order_risk
    )


def _largest_value(categories: Measurement, limit: float | None) -> list[str]:
    """The value that splits the scored users most evenly, if a lax limit lets a pass cover it.

    An interval narrows with the root of the people, so twice the limit takes a quarter of them.
    """
    if not limit or limit <= LIMIT_OF_ENOUGH:
        return []
    holders = categories.counted[BASELINE].by_holder.sum(axis=1)
    sizes = np.minimum(holders, categories.counts["scored_users"] - holders)
    is_enough = sizes.max() >= ENOUGH_HOLDERS * (LIMIT_OF_ENOUGH / limit) ** 2
    return [list(categories.values)[sizes.argmax()]] if is_enough else []


def _tallied_attacks(
    categories: Measurement, numbers: Measurement | None
) -> Iterator[TalliedAttack]:
    values, people = list(categories.values), _people_per_scored(categories)
    for name, counts in categories.counted.items():
        if name != BASELINE and counts.pairs.sum() >= LEAST_PEOPLE:
            yield TalliedAttack(name, Tally(outcomes=counts.pairs[None]), (), people)
    for name, tally in categories.tallies.items():
        yield TalliedAttack(name, tally, values, people)
    for name, tally in categories.tail_tallies.items():
        whole, each = replace(tally, flags=tally.flags[:, :1]), Tally(flags=tally.flags[:, 1:])
        yield TalliedAttack(name, whole, [_tail_name(categories)], people, ["value"])
        yield TalliedAttack(name, each, categories.tail_values, people)
    if numbers and numbers.scale:
        people = _people_per_scored(numbers)
        for name, tally in numbers.tallies.items():
            yield TalliedAttack(name, tally, numbers.scale.sides, people, ["value", "surest"])


def _tail_name(measured: Measurement) -> str:
    return f"beyond the {len(measured.values)} commonest"


def _people_per_scored(measured: Measurement) -> float:
    """How many users of the graph each labelled target stands for."""
    counts = measured.counts
    return counts["users"] / max(1, counts["scored_users"] + counts["targets_left_out"])


def _of_the_sample(measured: Measurement, risk: Estimate | None) -> Iterator[Caveat]:
    """Whether enough users were scored, on enough evidence, for the risk to mean something."""
    scored = measured.counts["scored_users"]
    informed = max(counts.informed for counts in measured.counted.values())
    if scored < LEAST_PEOPLE:
        few = f"Under {LEAST_PEOPLE} targets have" if scored else "No target has"
        yield doubt(
            f"{few} a known value to check the guesses against, so the attack cannot be judged. "
            "Name more --targets who disclosed the attribute, or score everyone with --folds."
        )
    elif list(measured.counted) == [BASELINE]:
        yield doubt(
            "Only the baseline, which guesses the commonest value, was run, so the risk cannot be "
            "judged. Add an attack to --methods."
        )
    elif risk is None:
        yield doubt(
            "No attack can be judged: either every scored user has the commonest value, or too "
            "few were scored for the measures that --risk names. Score more users, with --folds "
            "or more --targets."
        )
    elif 2 * informed < scored:
        yield doubt(
            f"The attacks had evidence on only {informed:,} of the {scored:,} scored users, so a "
            "low risk says little about users who have friends or behaviors to go on. Check that "
            "the tables are complete."
        )
    if risk is not None and risk.low == 0:
        yield note(
            "No attack clearly beats guessing. That is no proof of safety: a stronger attack may."
        )
    if risk is not None and scored < FEW_SCORED_USERS:
        yield warning(
            f"Only {scored} users were scored, so the intervals are wide. With --folds, every "
            "user who disclosed the attribute is scored."
        )


def _of_the_options(settings: AttackSettings, measured: Measurement) -> Iterator[Caveat]:
    """Options under which the attack can fail a gate, but is too weak to pass one."""
    if "stacked" not in settings.attack_names:
        yield doubt(
            "The method stacked, which learns to weigh all the evidence, was not run. It is "
            "usually the strongest, so the audit cannot pass without it; add it to --methods."
        )
    if settings.holdout > MAX_HOLDOUT:
        yield doubt(
            f"--holdout {settings.holdout:g} leaves the attack far fewer users to learn from than "
            "a real attacker has, so the audit cannot pass. To score more users, give --folds in "
            "its place."
        )
    is_narrowed = settings.top_values < AttackSettings.top_values
    if is_narrowed and measured.counts["labelled_users_left_out"]:
        yield doubt(
            f"--top-values {settings.top_values} leaves values to weak attacks that are modelled "
            "by default, so the audit cannot pass; raise --top-values."
        )
    if settings.min_behaviors:
        yield doubt(
            "--min-behaviors leaves users unscored who may be exposed in other ways, so the audit "
            "cannot pass. Leave it out to judge a release."
        )
    if settings.as_published:
        yield doubt(
            "--as-published runs the attack with the settings of the AttriInfer paper, under which "
            "the scores diverge and understate the risk. Leave it out to judge a release."
        )


def _of_coverage(
    assessment: Assessment, must_cover: Sequence[str], tail: str, limit: float | None
) -> Iterator[Caveat]:
    """A pass that covers no value is no pass. A number's cuts count, but the long tail does not."""
    could_pass = limit is not None and assessment.risk and assessment.risk.high <= limit
    covers_one = any(
        group.value in must_cover or (group.scored >= ENOUGH_HOLDERS and group.value != tail)
        for group in assessment.covered
        if group.view == "value"
    )
    if could_pass and "value" in assessment.risks and not covers_one:
        yield doubt(
            f"No value is held by {ENOUGH_HOLDERS} of the scored users and lacked by as many, so a "
            "pass would cover none. Leave out any --targets to score everyone, or name the values "
            "that matter in --protect."
        )


def _of_the_tail(categories: Measurement, numbers: Measurement | None) -> Iterator[Caveat]:
    # A number is judged at its cuts only in the views `value` and `surest`.
    is_judged_as_number = bool(numbers and numbers.tallies.keys() - {BY_ORDER})
    scored, left_out = (categories.counts[name] for name in ("scored_users", "targets_left_out"))
    if left_out > MAX_UNSEEN_SHARE * (scored + left_out) and not categories.tail_tallies:
        yield doubt(
            f"For {left_out:,} of the {counted(scored + left_out, 'target')} with a known value, "
            "that value is too rare to have been modelled, so the view average says little; raise "
            "--top-values, or leave out --risk."
        )
    if is_judged_as_number:
        tried = "Their values were judged as numbers, and by weak attacks on the exact value."
    elif categories.tail_tallies:
        tried = "Only simple lookups were tried on their values."
    else:
        tried = "They were neither trained on nor scored."
    if users := categories.counts["labelled_users_left_out"]:
        yield warning(
            f"{counted(users, 'user')} disclosed none of the "
            f"{counted(len(categories.values), 'value')} that the attacks modelled. {tried} Raise "
            "--top-values to model more."
        )


def _too_rare(protected: Sequence[str]) -> Iterator[Caveat]:
    if protected:
        yield doubt(
            f"--protect names {quoted(protected)}, but under {LEAST_PEOPLE} scored users have "
            "that value, or under that many lack it, so it cannot be judged. Score more users, "
            "with --folds or more --targets."
        )


def _of_saturation(measured: Measurement) -> Iterator[Caveat]:
    for name, score in measured.methods.items():
        if score.saturated_share:
            yield warning(
                f"For {score.saturated_share:.1%} of users, the attack {name}, which spreads "
                "guesses along friendships, had every score clipped to its limit. That weakens "
                "it; lower --homophily."
            )


def caveats_of_all(judgements: Sequence[AttributeJudgement]) -> list[Caveat]:
    """With several attributes, each caveat starts with the name of its attribute."""
    if len(judgements) == 1:
        return judgements[0].caveats
    return [
        replace(caveat, text=f"On {quoted([judgement.attribute])}: {caveat.text}")
        for judgement in judgements
        for caveat in judgement.caveats
    ]


def worst_of(judgements: Sequence[AttributeJudgement]) -> AttributeJudgement:
    """The judgement on the riskiest attribute, but with the risks of all together."""
    each = [judgement.assessment for judgement in judgements]
    estimates = [one.risk.estimate if one.risk else -1 for one in each]
    worst = judgements[estimates.index(max(estimates))]
    together = replace(
        worst.assessment,
        risk=strongest_known([one.risk for one in each]),
        risks={view: strongest_known([one.risks[view] for one in each]) for view in each[0].risks},
    )
    return replace(worst, assessment=together)
