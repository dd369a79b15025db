"""The report of `reconstruct`: what the answers to counting queries give away of a secret."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.levels import riskiest
from leakgauge.microdata.reconstruct.findings import Reconstruction
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.report.page import Advice, AuditPage, NextStep, Section
from leakgauge.report.pages import reconstruction_figures as figures
from leakgauge.report.phrases import basics, counts, patterns, privacy
from leakgauge.sentences import counted


def page(found: Reconstruction, settings: ReconstructSettings) -> AuditPage:
    levels, secret, max_risk = found.levels, repr(settings.secret), settings.max_risk
    answers = counted(found.queries, "answer")
    queries = "your own queries" if found.own_queries else "random queries"
    return AuditPage(
        title=f"Reconstructing {secret} for {counted(found.rows, 'row')} from {answers}",
        risk_subject=counts.risk_subject(levels),
        is_defended=all(level.level for level in levels),
        risk_meaning=patterns.risk_meaning(found),
        outcome=counts.missing_release(settings.write_release, found.release),
        exposed=list(counts.exposed(levels, secret)),
        not_covered=[
            *counts.not_covered(found, levels),
            *privacy.not_covered(levels, found.rows),
            f"The pass is for {answers}. More would give more away.",
            *patterns.not_covered(found),
            basics.STRONGER_ATTACKER,
        ],
        assumptions=[
            f"The attacker knows every row's public columns, and gets {answers} to {queries}.",
            "It knows the defense and which rows a fixed sample holds, but not the noise that was "
            "drawn.",
            patterns.assumption(found),
        ],
        advice=_advice(found, settings),
        main=Section(
            basics.EVIDENCE,
            [*counts.best_attack(levels), *_accuracy(found), *_pattern(found), *_growth(found)],
            [
                *figures.growth_chart(found),
                *counts.risk_charts(levels, max_risk),
                *counts.views_charts(levels, max_risk),
                *figures.accuracy_charts(found),
            ],
            [figures.levels_table(found, max_risk), figures.growth_table(found)],
        ),
        folded=[
            Section("The least of each defense that is enough", list(_enough(found))),
            privacy.section(levels, found.margin, privacy.CHANGED_SECRET, found.rows),
            figures.attacks_in_detail(found),
        ],
    )


def _advice(found: Reconstruction, settings: ReconstructSettings) -> Advice:
    if found.queries_limited:
        return counts.advice(
            "reconstruct",
            found.levels,
            found.margin,
            settings.trials,
            found.own_queries,
            found.release,
        )
    return Advice.always(
        NextStep(
            "Enough queries defeat any of these defenses, so nothing passes while their number is "
            "open. State the most that you will ever answer, and enforce that limit. For example:",
            "reconstruct",
            {"queries": found.queries},
            "limited",
        )
    )


def _accuracy(found: Reconstruction) -> Iterator[str]:
    worst = riskiest(found.levels)
    best = worst.attacks[worst.strongest_attack]
    yield (
        f"{counts.under(worst).capitalize()}, the most accurate attack gets "
        f"{best.accuracy.estimate:.1%} of the secrets right, and finds "
        f"{best.rare_recall.estimate:.0%} of the {counted(found.rare_rows, 'row')} with the rarer "
        "value. Always guessing the commoner value gets "
        f"{found.baselines['commoner value'].accuracy.estimate:.1%} right, and finds none of them."
    )


def _pattern(found: Reconstruction) -> Iterator[str]:
    """How much of the risk anyone could have who knew only how the columns go together."""
    alone = {view: risk for view, risk in found.pattern_risks.items() if risk is not None}
    if not alone:
        yield "The public columns show no pattern in the secret, so all of the risk is individual."
        return
    view = found.headline.view if found.headline and found.headline.view in alone else None
    risk = alone[view] if view else max(alone.values())
    known = (
        "Somebody who knew only the pattern, which is how the secret differs between kinds of "
        f"people, would reach a risk of {risk:.2f}"
    )
    if found.baseline == "pattern":
        yield f"{known}. It is taken to be known, so the verdict is on what the answers add to it."
        return
    if view and found.risk and found.risk.low > 0:
        known += f", or {min(1, risk / found.risk.estimate):.0%} of the risk that was measured"
    yield f"{known}. If you mean to publish that pattern, --baseline pattern measures the rest."


def _growth(found: Reconstruction) -> Iterator[str]:
    grown = [level for level in found.levels if len(level.growth) > 1]
    if any(level.holds_up_to for level in grown):
        yield "More queries give more away. The last table shows how many each defense withstands."
    elif grown:
        yield f"No defense keeps the risk within {found.margin:g} at any number of queries tried."


def _enough(found: Reconstruction) -> Iterator[str]:
    advised = {protection.spec for protection in found.protection.values()}
    enough = [level for level in found.levels if level.spec in advised]
    if enough:
        yield (
            f"With {counted(found.queries, 'answer')}, these are the most accurate levels "
            "that keep "
            f"the risk within {found.margin:g}. Use only a level that was run."
        )
    for level in enough:
        certain = counted(level.certain, "person", "people")
        yield (
            f"With {counts.with_meaning(level)}, an answer typically changes by "
            f"{basics.amount(level.cost)}."
            + (f" It discloses {certain} for certain." if level.certain else "")
        )
    if found.common:
        yield (
            "Rounding, noise and subsampling all stop the attack once they typically change an "
            f"answer by {found.common.rmse:.3g}: {', '.join(found.common.specs)}."
        )
