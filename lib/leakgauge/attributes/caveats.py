"""What a reader must know before trusting an audit's figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.attributes.scoring.evaluation import Measurement
from leakgauge.attributes.scoring.judging import Judgement
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.tables.schema import MISSING_MARKS, quoted

FEW_SCORED_USERS = 100
LEAST_OVERLAP = 0.1  # of a table's reach among labelled users, relative to its reach among all
MOST_BEYOND = 0.2  # the share of labelled targets with no modelled value, up to which one may pass


def doubts(judged: Judgement) -> list[str]:
    """Reasons why a low risk would mean nothing. With any of them, the gate cannot pass."""
    misread = [*_misread(judged.categories), *_direction(judged)]
    return [*_unjudged(judged), *misread, *unconverged(judged)]


def caveats(judged: Judgement) -> list[str]:
    """The doubts, and then all lesser warnings."""
    return [*doubts(judged), *_remarks(judged)]


def all_caveats(judgements: Sequence[Judgement]) -> list[str]:
    """With several attributes, each names its own."""
    several = len(judgements) > 1
    return [
        f"On {quoted([own.attribute])}: " * several + caveat
        for own in judgements
        for caveat in caveats(own)
    ]


def _unjudged(judged: Judgement) -> Iterator[str]:
    measured = judged.widest
    scored, left_out = measured.counts["scored_users"], measured.counts["targets_left_out"]
    if not scored:
        yield "No target has a known value to check against, so the attack cannot be judged."
    elif scored < LEAST_PEOPLE:
        yield f"Under {LEAST_PEOPLE} targets have a known value, so the attack cannot be judged."
    elif list(measured.tallies) == ["random"]:
        yield "Only the baseline was run, so the risk cannot be judged."
    elif judged.assessment.risk is None:
        yield (
            "Every scored user has the commonest value, or too few were scored for the views in "
            "--risk, so no attack can be judged."
        )
    elif 2 * measured.informed_users < scored:
        yield (
            f"The attacks had evidence on only {measured.informed_users:,} of the {scored:,} "
            "scored users, so a low risk says little about users who leave more."
        )
    if measured.settings.views == ("average",):  # which has no cuts, and keeps its first rule
        scored, left_out = (
            judged.categories.counts[n] for n in ("scored_users", "targets_left_out")
        )
        if left_out > scored:
            yield f"Most labelled targets ({left_out:,}) could not be scored; raise --top-values."
    elif left_out > MOST_BEYOND * (scored + left_out):
        yield (
            f"{left_out:,} of the {scored + left_out:,} labelled targets have no value that was "
            "modelled, and only simple lookups were tried on them; raise --top-values."
        )
    if judged.unprotected:
        yield (
            f"--protect names {quoted(judged.unprotected)}, but under {LEAST_PEOPLE} scored users "
            "have that value, or lack it, so it cannot be judged."
        )


def _direction(judged: Judgement) -> Iterator[str]:
    """Edges that were read as undirected are still published with one end first."""
    leak, risk = judged.by_direction, judged.assessment.risk
    if leak and risk and leak.low > 0 and leak.estimate > risk.estimate:
        yield (
            f"The edges look directed: the share of a user's edges in which they stand first gives "
            f"a risk of {leak}. Give --directed, or shuffle each edge's two ends before you "
            "publish."
        )


def _misread(measured: Measurement) -> Iterator[str]:
    counts = measured.counts
    for kind, table in [("friends", "edges"), ("behaviors", "behaviors")]:
        reached = counts[f"labelled_users_with_{kind}"]
        expected = counts["labelled_users"] * counts[f"users_with_{kind}"] / counts["users"]
        if reached < LEAST_OVERLAP * expected:
            yield (
                f"Only {reached:,} of the {counts['labelled_users']:,} labelled users appear in "
                f"the {table}. Check that the tables write ids alike."
            )
    if (commonest := next(iter(measured.values))).casefold() in MISSING_MARKS:
        yield _mark_warning(commonest)


def _mark_warning(value: str) -> str:
    return (
        f"'{value}' was taken for a value. If it means undisclosed, ingest with --missing "
        f"'{value}'; if not, give it a plainer name."
    )


def unconverged(judged: Judgement) -> list[str]:
    return list(dict.fromkeys(text for own in judged.measurements for text in _unconverged(own)))


def _unconverged(measured: Measurement) -> Iterator[str]:
    if measured.settings.as_published:
        yield (
            "--as-published uses the paper's homophily without clipping, which breaks its own "
            "Theorem 2: the scores diverge and understate the risk."
        )
    if measured.unconverged_priors:
        yield (
            f"{measured.unconverged_priors} of the {len(measured.values)} priors did not converge "
            f"in {measured.settings.prior_iterations} iterations; raise --prior-iterations."
        )
    if measured.stacking and not measured.stacking.converged:
        yield "The models of stacked did not converge."
    for name, trace in measured.propagation.items():
        if not trace.converged:
            yield (
                f"{name} did not converge: its error was {trace.errors[-1]:.2g} at the last step, "
                f"{len(trace.errors)}. Raise --max-steps or lower --homophily."
            )


def _tried(judged: Judgement) -> str:
    """What was tried on the values beyond those that were modelled."""
    if judged.numbers and judged.numbers.separations:
        return "Their values were judged as numbers, and by simple lookups."
    if judged.categories.tail:
        return "Only simple lookups were tried on their values."
    return "They were neither trained on nor scored."


def _remarks(judged: Judgement) -> Iterator[str]:
    measured, risk = judged.categories, judged.assessment.risk
    counts, scored = measured.counts, judged.widest.counts["scored_users"]
    if risk is not None:
        if risk.low == 0:
            yield "No attack clearly beats guessing. That is no proof: a stronger one may."
        if "stacked" not in measured.tallies:
            yield "stacked was not run, and is usually the strongest attack."
        if scored < FEW_SCORED_USERS:
            yield f"Only {scored} users were scored, so the intervals are wide."
    if measured.stacking and measured.stacking.capped:
        yield (
            "stacked reached its limit on features or training users, so an attacker with more "
            "memory may do better. Fewer --top-values leave room for more."
        )
    for value in list(measured.values)[1:]:
        if value.casefold() in MISSING_MARKS:
            yield _mark_warning(value)
    if counts["labelled_users_left_out"]:
        yield (
            f"{counts['labelled_users_left_out']:,} labelled users have none of the "
            f"{len(measured.values)} values that were modelled (see --top-values). {_tried(judged)}"
        )
    if counts["targets_not_in_graph"]:
        yield (
            f"{counts['targets_not_in_graph']:,} of the {counts['targets']:,} targets are in no "
            "other table, and get the commonest values. Check that their ids are written alike."
        )
    for name, score in measured.methods.items():
        if score.saturated_share:
            yield f"{score.saturated_share:.1%} of users have every {name} score clipped."
