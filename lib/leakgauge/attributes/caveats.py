"""What a reader must know before trusting an audit's figures."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.attributes.audit import Findings
from leakgauge.attributes.settings import METHOD_NAMES

FEW_SCORED_USERS = 100


def caveats(findings: Findings) -> list[str]:
    return [*_about_the_score(findings), *_about_the_users(findings), *_about_convergence(findings)]


def _about_the_score(findings: Findings) -> Iterator[str]:
    scored, risk = findings.counts["scored_users"], findings.risk
    skipped = [name for name in METHOD_NAMES if name not in findings.methods]
    if not scored:
        yield "No target has a known value to check against, so the attack cannot be judged."
    elif list(findings.methods) == ["random"]:
        yield "Only the baseline was run, so the risk cannot be judged."
    elif risk is None:
        yield "Every scored user has the commonest value, so no attack can be judged against it."
    else:
        if risk.low == 0:
            yield "No attack clearly beats guessing. That is no proof: a stronger one may."
        if skipped:
            yield f"Not run, and perhaps stronger: {', '.join(skipped)}. Use --methods all."
        if scored < FEW_SCORED_USERS:
            yield f"Only {scored} users could be scored, so the intervals are wide."


def _about_the_users(findings: Findings) -> Iterator[str]:
    counts = findings.counts
    if findings.blind:
        yield (
            f"{counts['scored_users_unlinked']:,} of the {counts['scored_users']:,} scored users "
            "have no friend and no behavior, so the risk says little about the users who do, and "
            "the gate cannot pass."
        )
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


def _about_convergence(findings: Findings) -> Iterator[str]:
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
    for name, trace in findings.propagation.items():
        if not trace.converged:
            yield (
                f"{name} did not converge: its error was {trace.errors[-1]:.2g} at the last step, "
                f"{len(trace.errors)}. Raise --max-steps or lower --homophily."
            )
    for name, score in findings.methods.items():
        if score.saturated_share:
            yield f"{score.saturated_share:.1%} of users have every {name} score clipped."
