"""What a reader must know before trusting an audit's figures."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.attributes.evaluation import Measurement

FEW_SCORED_USERS = 100
LEAST_OVERLAP = 0.1  # of a table's reach among labelled users, relative to its reach among all
MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "null", "\\n"}


def doubts(measured: Measurement) -> list[str]:
    """Reasons why a low risk would mean nothing. With any of them, the gate cannot pass."""
    return [*_unjudged(measured), *_misread(measured), *unconverged(measured)]


def caveats(measured: Measurement) -> list[str]:
    """The doubts, and then all lesser warnings."""
    return [*doubts(measured), *_remarks(measured)]


def _unjudged(measured: Measurement) -> Iterator[str]:
    scored, left_out = measured.counts["scored_users"], measured.counts["targets_left_out"]
    if not scored:
        yield "No target has a known value to check against, so the attack cannot be judged."
    elif list(measured.methods) == ["random"]:
        yield "Only the baseline was run, so the risk cannot be judged."
    elif measured.risk is None:
        yield "Every scored user has the commonest value, so no attack can be judged against it."
    elif 2 * measured.informed_users < scored:
        yield (
            f"The attacks had evidence on only {measured.informed_users:,} of the {scored:,} "
            "scored users, so a low risk says little about users who leave more."
        )
    if left_out > scored:
        yield f"Most labelled targets ({left_out:,}) could not be scored; raise --top-values."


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


def unconverged(measured: Measurement) -> Iterator[str]:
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


def _remarks(measured: Measurement) -> Iterator[str]:
    counts = measured.counts
    if measured.risk is not None:
        if measured.risk.low == 0:
            yield "No attack clearly beats guessing. That is no proof: a stronger one may."
        if "stacked" not in measured.methods:
            yield "stacked was not run, and is usually the strongest attack."
        if counts["scored_users"] < FEW_SCORED_USERS:
            yield f"Only {counts['scored_users']} users were scored, so the intervals are wide."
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
            f"{len(measured.values)} values that were modelled, and were neither trained on nor "
            "scored (see --top-values)."
        )
    if counts["targets_not_in_graph"]:
        yield (
            f"{counts['targets_not_in_graph']:,} of the {counts['targets']:,} targets are in no "
            "other table, and get the commonest values. Check that their ids are written alike."
        )
    for name, score in measured.methods.items():
        if score.saturated_share:
            yield f"{score.saturated_share:.1%} of users have every {name} score clipped."
