"""The warnings of an audit: what a reader must know before trusting its figures.

A *doubt* is a reason why a low risk would mean nothing, and any doubt keeps the gate from passing.
The other warnings leave the verdict as it is. None of them is marked as a note, since each tells of
a way in which the real risk could be higher.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from leakgauge.attributes.loading import LoadedGraph
from leakgauge.attributes.scoring.evaluation import Measurement
from leakgauge.attributes.scoring.judging import AttributeJudgement
from leakgauge.attributes.settings import InferSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.sentences import NOTE, as_note, counted, is_note
from leakgauge.tables.schema import MISSING_MARKS, quoted

FEW_SCORED_USERS = 100
# A table's ids are doubted if it has under this fraction of the labelled users that it would have
# if they were as likely to be in it as anyone.
MIN_OVERLAP = 0.1
MAX_TAIL_SHARE = 0.2  # of the labelled targets, who may have no modelled value in a pass
MAX_HOLDOUT = 0.75  # in a pass, so that the attack has a quarter of the labels to learn from

_STACKED = "stacked, which learns to weigh all the evidence,"


def doubts(judgement: AttributeJudgement) -> list[str]:
    """Reasons why a low risk would mean nothing. With any of them, the gate cannot pass."""
    return [
        *_cannot_be_judged(judgement),
        *_weakened(judgement.categories),
        *_too_many_in_the_tail(judgement),
        *_protected_but_too_rare(judgement),
        *_misread_tables(judgement.categories),
        *_leak_by_direction(judgement),
        *unconverged(judgement),
    ]


def caveats(judgement: AttributeJudgement) -> list[str]:
    """One attribute's doubts, and then its other warnings."""
    return [*doubts(judgement), *_other_warnings(judgement)]


def ordered_warnings(
    loaded: LoadedGraph,
    judgements: Sequence[AttributeJudgement],
    more: Sequence[str] = (),
    more_doubts: Sequence[str] = (),
) -> list[str]:
    """The warnings on the input and on each attribute, and `more`, of which some may be doubts.

    The doubts come first, and the notes last.
    """
    doubted = {*loaded.doubts, *_of_each_attribute(doubts, judgements), *more_doubts}
    warnings = [*loaded.warnings, *_of_each_attribute(caveats, judgements), *more]
    return sorted(warnings, key=lambda warning: (warning not in doubted, is_note(warning)))


def _of_each_attribute(
    warnings_of: Callable[[AttributeJudgement], list[str]], judgements: Sequence[AttributeJudgement]
) -> Iterator[str]:
    """With several attributes, each warning starts with the name of its attribute."""
    for judgement in judgements:
        prefix = f"On {quoted([judgement.attribute])}: " if len(judgements) > 1 else ""
        for warning in warnings_of(judgement):
            named = prefix + warning.removeprefix(NOTE)
            yield as_note(named) if is_note(warning) else named


def _cannot_be_judged(judgement: AttributeJudgement) -> Iterator[str]:
    measured = judgement.most_scored
    scored = measured.counts["scored_users"]
    advice = "Name more --targets who disclosed the attribute, or score everyone with --folds."
    if not scored:
        yield (
            "No target has a known value to check the guesses against, so the attack cannot be "
            f"judged. {advice}"
        )
    elif scored < LEAST_PEOPLE:
        yield (
            f"Under {LEAST_PEOPLE} targets have a known value to check the guesses against, so "
            f"the attack cannot be judged. {advice}"
        )
    elif list(measured.tallies) == ["random"]:
        yield (
            "Only the baseline, which guesses the commonest value, was run, so the risk cannot be "
            "judged. Add an attack to --methods."
        )
    elif judgement.assessment.risk is None:
        yield (
            "No attack can be judged: either every scored user has the commonest value, or too "
            "few were scored for the measures that --risk names. Score more users, with --folds "
            "or more --targets."
        )
    elif 2 * measured.informed_users < scored:
        yield (
            f"The attacks had evidence on only {measured.informed_users:,} of the {scored:,} "
            "scored users, so a low risk says little about users who have friends or behaviors "
            "to go on. Check that the tables are complete."
        )


def _weakened(measured: Measurement) -> Iterator[str]:
    """Options under which the attack can fail a gate, but is too weak to pass one."""
    settings = measured.settings
    if "stacked" not in settings.method_names:
        yield (
            f"The method {_STACKED} was not run. It is usually the strongest, so the audit "
            "cannot pass without it; add it to --methods."
        )
    if settings.holdout > MAX_HOLDOUT:
        yield (
            f"--holdout {settings.holdout:g} leaves the attack far fewer users to learn from than "
            "a real attacker has, so the audit cannot pass. To score more users, give --folds in "
            "its place."
        )
    is_narrowed = settings.top_values < InferSettings.top_values
    if is_narrowed and measured.counts["labelled_users_left_out"]:
        yield (
            f"--top-values {settings.top_values} leaves values to weak attacks that are modelled "
            "by default, so the audit cannot pass; raise --top-values."
        )
    if settings.min_behaviors:
        yield (
            "--min-behaviors leaves users unscored who may be exposed in other ways, so the audit "
            "cannot pass. Leave it out to judge a release."
        )


def _too_many_in_the_tail(judgement: AttributeJudgement) -> Iterator[str]:
    # `--risk average` alone does not judge a number at its cuts, so only the categories count. It
    # also keeps the first release's rule, which allows the tail up to half of the targets.
    is_average_only = judgement.categories.settings.views == ("average",)
    counts = (judgement.categories if is_average_only else judgement.most_scored).counts
    scored, left_out = counts["scored_users"], counts["targets_left_out"]
    if is_average_only:
        if left_out > scored:
            yield (
                f"Most targets with a known value ({left_out:,}) could not be scored, because "
                "their values are too rare to have been modelled. A low risk says nothing about "
                "them; raise --top-values."
            )
    elif left_out > MAX_TAIL_SHARE * (scored + left_out):
        yield (
            f"For {left_out:,} of the {counted(scored + left_out, 'target')} with a known value, "
            "that value is too rare to have been modelled. Only weak attacks were tried on them, "
            "so a low risk says little; raise --top-values."
        )


def _protected_but_too_rare(judgement: AttributeJudgement) -> Iterator[str]:
    if judgement.unjudged_protected:
        yield (
            f"--protect names {quoted(judgement.unjudged_protected)}, but under {LEAST_PEOPLE} "
            "scored users have that value, or under that many lack it, so it cannot be judged. "
            "Score more users, with --folds or more --targets."
        )


def _leak_by_direction(judgement: AttributeJudgement) -> Iterator[str]:
    """Edges that were read as undirected are still published with one end first."""
    leak, risk = judgement.by_direction, judgement.assessment.risk
    if leak and risk and leak.low > 0 and leak.estimate > risk.estimate:
        yield (
            "The edges look directed: how often a user stands first in an edge is enough for a "
            f"risk of {leak}, which is more than the attacks found. Give --directed, or shuffle "
            "each edge's two ends before you publish."
        )


def _misread_tables(measured: Measurement) -> Iterator[str]:
    counts = measured.counts
    for kind, table in [("friends", "edges"), ("behaviors", "behaviors")]:
        reached = counts[f"labelled_users_with_{kind}"]
        expected = counts["labelled_users"] * counts[f"users_with_{kind}"] / counts["users"]
        if reached < MIN_OVERLAP * expected:
            yield (
                f"Of the users who disclosed the attribute, only {reached:,} in "
                f"{counts['labelled_users']:,} appear in the {table}, so the attacks had little "
                "to go on. If the tables write ids differently, the risk is understated."
            )
    if (commonest := next(iter(measured.values))).casefold() in MISSING_MARKS:
        yield _may_mean_missing(commonest)


def _may_mean_missing(value: str) -> str:
    return (
        f"'{value}' was taken for a real value, but it often stands for a missing one, which "
        f"would distort the risk. If it means undisclosed, give --missing '{value}' where the "
        "tables are read; if not, give it a plainer name."
    )


def unconverged(judgement: AttributeJudgement) -> list[str]:
    """The doubts about attacks whose computation stopped before it had settled."""
    found = (doubt for measured in judgement.measurements for doubt in _unconverged(measured))
    return list(dict.fromkeys(found))


def _unconverged(measured: Measurement) -> Iterator[str]:
    if measured.settings.as_published:
        yield (
            "--as-published runs the attack with the settings of the AttriInfer paper, under which "
            "the scores diverge and understate the risk. Leave it out to judge a release."
        )
    if measured.unconverged_priors:
        yield (
            f"{measured.unconverged_priors} of the {counted(len(measured.values), 'model')} that "
            "guess a value from behaviors did not converge in "
            f"{counted(measured.settings.prior_iterations, 'iteration')}, so the risk may be "
            "understated; raise --prior-iterations."
        )
    if measured.stacking and not measured.stacking.converged:
        yield (
            f"The models of {_STACKED} did not converge, so the risk may be understated. Try "
            "another --seed."
        )
    for name, trace in measured.propagation.items():
        if not trace.converged:
            yield (
                f"The attack {name}, which spreads guesses along friendships, did not converge in "
                f"{counted(len(trace.errors), 'step')} (its last relative change was "
                f"{trace.errors[-1]:.2g}), so the risk may be understated. Raise --max-steps or "
                "lower --homophily."
            )


def _tried_on_the_tail(judgement: AttributeJudgement) -> str:
    if judgement.numbers and judgement.numbers.separations:
        return "Their values were judged as numbers, and by weak attacks on the exact value."
    if judgement.categories.tail:
        return "Only weak attacks were tried on their values."
    return "They were neither trained on nor scored."


def _other_warnings(judgement: AttributeJudgement) -> Iterator[str]:
    measured, risk = judgement.categories, judgement.assessment.risk
    counts, scored = measured.counts, judgement.most_scored.counts["scored_users"]
    if risk is not None:
        if risk.low == 0:
            yield as_note(
                "No attack clearly beats guessing. That is no proof of safety: a stronger attack "
                "may."
            )
        if scored < FEW_SCORED_USERS:
            yield (
                f"Only {scored} users were scored, so the intervals are wide. With --folds, every "
                "user who disclosed the attribute is scored."
            )
    if measured.stacking and measured.stacking.capped:
        yield (
            f"The method {_STACKED} reached its limit on features or training users, so an "
            "attacker with more memory may do better. Fewer --top-values leave room for more."
        )
    for value in list(measured.values)[1:]:
        if value.casefold() in MISSING_MARKS:
            yield _may_mean_missing(value)
    if left_out := counts["labelled_users_left_out"]:
        yield (
            f"{counted(left_out, 'user')} disclosed none of the "
            f"{counted(len(measured.values), 'value')} that the attacks modelled. "
            f"{_tried_on_the_tail(judgement)} Raise --top-values to model more."
        )
    if unknown := counts["targets_not_in_graph"]:
        yield (
            f"{unknown:,} of the {counted(counts['targets'], 'target')} could not be found in any "
            "other table, and got the commonest values as guesses. Check that their ids are "
            "written alike."
        )
    for name, score in measured.methods.items():
        if score.saturated_share:
            yield (
                f"For {score.saturated_share:.1%} of users, the attack {name}, which spreads "
                "guesses along friendships, had every score clipped to its limit. That weakens "
                "it; lower --homophily."
            )
