"""The report of `infer`: who is exposed in a graph. Its charts and tables are in their own file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from leakgauge.attributes.audit import InferFindings
from leakgauge.attributes.settings import InferSettings
from leakgauge.report.page import Advice, AuditPage, NextStep
from leakgauge.report.pages import inference_figures
from leakgauge.report.phrases import basics, graphs, views
from leakgauge.sentences import counted
from leakgauge.tables.schema import quoted

# The keys of `at_precision`, in words.
HOW_OFTEN = {"0.9": "9 times in 10", "0.99": "99 times in 100"}
MOST_NAMED_KINDS = 3


def page(
    findings: InferFindings, settings: InferSettings, generated: bool, max_risk: float | None
) -> AuditPage:
    by_attribute = findings.attributes or {findings.attribute: findings}
    network = "a generated network" if generated else "a network"
    coverage = {name: found.not_covered for name, found in by_attribute.items()}
    riskiest = by_attribute[findings.attribute]
    several = len(by_attribute) > 1
    return AuditPage(
        title=f"Inferring {quoted(list(by_attribute))} in {network} of "
        f"{counted(findings.graph['users'], 'user')}",
        risk_subject=f"The highest risk, that of {riskiest.attribute!r},"
        if several
        else "The risk",
        risk_meaning=views.RISK_MEANING,
        exposed=list(_exposed(riskiest, by_attribute)),
        not_covered=list(graphs.not_covered(coverage, settings)),
        assumptions=list(_assumptions(by_attribute, settings)),
        advice=Advice(_defend(max_risk), if_too_wide=graphs.score_more_users("infer", settings)),
        main=inference_figures.evidence(riskiest, by_attribute, max_risk),
        folded=list(inference_figures.details(by_attribute, settings.tolerance)),
    )


def _exposed(riskiest: InferFindings, by_attribute: Mapping[str, InferFindings]) -> Iterator[str]:
    yield _headline(riskiest)
    confident = list(_confident_guesses(riskiest))
    yield from confident
    if riskiest.headline and riskiest.headline.view != "average" and not confident:
        yield from views.overall(riskiest.groups, riskiest.risks)
    yield from _typical_error(riskiest)
    if kinds := riskiest.evidence[:MOST_NAMED_KINDS] if _leaks(riskiest) else ():
        shares = ", ".join(f"{kind.kind} ({kind.share:.0%})" for kind in kinds)
        yield f"Most of the leak comes from this evidence: {shares}."
    for name, found in by_attribute.items():
        if found is not riskiest:
            risk = "unknown" if found.risk is None else f"{found.risk.estimate:.3f}"
            yield f"For {name!r} the risk is {risk}. {_headline(found)}"


def _leaks(findings: InferFindings) -> bool:
    return findings.risk is not None and findings.risk.low > 0


def _headline(findings: InferFindings) -> str:
    if findings.risk is None or findings.headline is None:
        return basics.UNJUDGED
    return views.exposure(findings.headline, findings.risk, repr(findings.attribute), "users")


def _confident_guesses(findings: InferFindings) -> Iterator[str]:
    """How many users an attacker can be nearly sure of, if the headline has not said all."""
    if not (findings.exposure and findings.headline and _leaks(findings)):
        return
    guessing = findings.methods["random"].top_k[0].precision.estimate
    # With --targets, the attack does not guess about the other users who disclosed nothing.
    only_targets = findings.counts["predicted_users"] == findings.counts["targets"]
    whom = "those it was tested on" if only_targets else "those it was not told"
    for least, found in findings.exposure.at_precision.items():
        is_said = findings.headline.view == "average" and findings.headline.right >= float(least)
        if found and float(least) > guessing and not is_said:
            yield (
                f"An attacker can name the hidden {findings.attribute!r} of "
                f"{views.about(found.predicted_users)} ({found.coverage.estimate:.0%} of {whom}), "
                f"and be right at least {HOW_OFTEN[least]}."
            )


def _typical_error(findings: InferFindings) -> Iterator[str]:
    errors = dict(findings.numbers.typical_error) if findings.numbers else {}
    if len(errors) > 1:
        guessing = errors.pop("random").estimate
        least = min(error.estimate for error in errors.values())
        yield (
            f"If {findings.attribute!r} is a quantity, an attacker's estimate is typically off by "
            f"{basics.amount(least)}. Guessing the median is off by {basics.amount(guessing)}."
        )


def _assumptions(
    by_attribute: Mapping[str, InferFindings], settings: InferSettings
) -> Iterator[str]:
    first = next(iter(by_attribute.values()))
    published = {
        "links, with who follows whom" if first.directed else "friendships": first.graph["edges"],
        "behaviors (likes, ratings or counts)": first.graph["behaviors"],
    }
    seen = " and ".join(f"all {count:,} {what}" for what, count in published.items() if count)
    yield f"The attacker sees {seen or 'no friendships and no behaviors'}."
    for name, found in by_attribute.items():
        hidden = found.counts["scored_users"] + found.counts["targets_left_out"]
        users = found.counts["labelled_users"] - hidden // (settings.folds or 1)
        others = quoted(found.other_attributes)
        yield (
            f"It knows the {name!r} of {counted(users, 'user')} who disclosed it, and "
            + (f"everyone's other attributes: {others}." if others else "no other attribute.")
        )
    yield graphs.NOTHING_ELSE


def _defend(max_risk: float | None) -> NextStep:
    limit = basics.EXAMPLE_LIMIT if max_risk is None else max_risk
    return NextStep(
        f"Find the smallest change to the data that brings the risk within {limit:g}:",
        "defend",
        {"max_risk": limit},
        "defended",
    )
