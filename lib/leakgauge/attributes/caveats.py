"""What a reader must know before trusting an audit's figures."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.attributes.audit import Findings

FEW_SCORED_USERS = 100
LEAST_OVERLAP = 0.1  # of a table's reach among labelled users, relative to its reach among all
MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "null", "\\n"}


def doubts(findings: Findings) -> list[str]:
    """Reasons why a low risk would mean nothing. With any of them, the gate cannot pass."""
    return [*_unjudged(findings), *_misread(findings), *unconverged(findings)]


def caveats(findings: Findings) -> list[str]:
    """The doubts, and then all lesser warnings."""
    return [*doubts(findings), *_remarks(findings)]


def _unjudged(findings: Findings) -> Iterator[str]:
    scored, left_out = findings.counts["scored_users"], findings.counts["targets_left_out"]
    if not scored:
        yield "No target has a known value to check against, so the attack cannot be judged."
    elif list(findings.methods) == ["random"]:
        yield "Only the baseline was run, so the risk cannot be judged."
    elif findings.risk is None:
        yield "Every scored user has the commonest value, so no attack can be judged against it."
    elif 2 * findings.informed_users < scored:
        yield (
            f"The attacks had evidence on only {findings.informed_users:,} of the {scored:,} "
            "scored users, so a low risk says little about users who leave more."
        )
    if left_out > scored:
        yield f"Most labelled targets ({left_out:,}) could not be scored; raise --top-values."


def _misread(findings: Findings) -> Iterator[str]:
    counts = findings.counts
    for kind, table in [("friends", "edges"), ("behaviors", "behaviors")]:
        reached = counts[f"labelled_users_with_{kind}"]
        expected = counts["labelled_users"] * counts[f"users_with_{kind}"] / counts["users"]
        if reached < LEAST_OVERLAP * expected:
            yield (
                f"Only {reached:,} of the {counts['labelled_users']:,} labelled users appear in "
                f"the {table}. Check that the tables write ids alike."
            )
    if (commonest := next(iter(findings.values))).casefold() in MISSING_MARKS:
        yield _mark_warning(commonest)


def _mark_warning(value: str) -> str:
    return (
        f"'{value}' was taken for a value. If it means undisclosed, ingest with --missing "
        f"'{value}'; if not, give it a plainer name."
    )


def unconverged(findings: Findings) -> Iterator[str]:
    if findings.settings.as_published:
        yield (
            "--as-published uses the paper's homophily without clipping, which breaks its own "
            "Theorem 2: the scores diverge and understate the risk."
        )
    if findings.unconverged_priors:
        yield (
            f"{findings.unconverged_priors} of the {len(findings.values)} priors did not converge "
            f"in {findings.settings.prior_iterations} iterations; raise --prior-iterations."
        )
    if findings.stacking and not findings.stacking.converged:
        yield "The models of stacked did not converge."
    for name, trace in findings.propagation.items():
        if not trace.converged:
            yield (
                f"{name} did not converge: its error was {trace.errors[-1]:.2g} at the last step, "
                f"{len(trace.errors)}. Raise --max-steps or lower --homophily."
            )


def _remarks(findings: Findings) -> Iterator[str]:
    counts = findings.counts
    if findings.risk is not None:
        if findings.risk.low == 0:
            yield "No attack clearly beats guessing. That is no proof: a stronger one may."
        if "stacked" not in findings.methods:
            yield "stacked was not run, and is usually the strongest attack."
        if counts["scored_users"] < FEW_SCORED_USERS:
            yield f"Only {counts['scored_users']} users were scored, so the intervals are wide."
    if findings.stacking and findings.stacking.capped:
        yield (
            "stacked reached its limit on features or training users, so an attacker with more "
            "memory may do better. Fewer --top-values leave room for more."
        )
    for value in list(findings.values)[1:]:
        if value.casefold() in MISSING_MARKS:
            yield _mark_warning(value)
    if counts["labelled_users_left_out"]:
        yield (
            f"{counts['labelled_users_left_out']:,} labelled users have none of the "
            f"{len(findings.values)} values that were modelled, and were neither trained on nor "
            "scored (see --top-values)."
        )
    if counts["targets_not_in_graph"]:
        yield (
            f"{counts['targets_not_in_graph']:,} of the {counts['targets']:,} targets are in no "
            "other table, and get the commonest values. Check that their ids are written alike."
        )
    for name, score in findings.methods.items():
        if score.saturated_share:
            yield f"{score.saturated_share:.1%} of users have every {name} score clipped."
