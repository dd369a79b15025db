"""The report of `recover`: what published counts give away of each user's own value."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.counts.recover.audit import Recovery
from leakgauge.counts.recover.theory import TheoryPrediction
from leakgauge.counts.settings import RecoverSettings
from leakgauge.levels import riskiest
from leakgauge.report.page import Advice, AuditPage, Bars, NextStep, Section, TextTable
from leakgauge.report.phrases import basics, counts, privacy, sweeps, terms, views
from leakgauge.sentences import counted

ASSUMPTIONS = (
    "The attacker knows which articles went to which users, and each article's published count.",
    "It knows how the counts were made, but not the noise that was drawn or who was sampled.",
    "It takes each user to read all of their articles (1) or none (0), and knows nobody's value "
    "beforehand. It allows for audiences that differ in their rates.",
)
SCOPE = "The pass is for these articles, each count published once. Later counts add to the leak."


def page(found: Recovery, settings: RecoverSettings) -> AuditPage:
    levels, max_risk, users = found.levels, settings.max_risk, found.counts["users"]
    limit = counts.LOW_RISK if max_risk is None else max_risk
    return AuditPage(
        title=f"Recovering the values (0 or 1) of {counted(users, 'user')} from "
        f"{counted(found.counts['articles'], 'count')}",
        risk_subject=counts.risk_subject(levels),
        is_defended=all(level.level for level in levels),
        risk_meaning=views.RISK_MEANING,
        outcome=counts.missing_release(settings.write_release, found.release),
        exposed=list(counts.exposed(levels, "the value", "users")),
        not_covered=[
            *counts.not_covered(found, levels),
            *privacy.not_covered(levels, users),
            SCOPE,
            basics.STRONGER_ATTACKER,
        ],
        assumptions=ASSUMPTIONS,
        advice=_advice(found, limit),
        main=Section(
            basics.EVIDENCE,
            list(_how(found)),
            [
                *counts.risk_charts(levels, max_risk),
                *counts.views_charts(levels, max_risk),
                *_accuracy_charts(found),
            ],
            [_levels_table(found, max_risk)],
        ),
        folded=[
            privacy.section(levels, limit, privacy.CHANGED_BIT, users),
            Section(
                "The attack in detail",
                [_against_theory(found.threshold)],
                tables=[counts.views_table(levels), basics.counts_table(found.counts)],
            ),
        ],
    )


def _how(found: Recovery) -> Iterator[str]:
    yield from counts.best_attack(found.levels)
    if riskiest(found.levels).audiences_differ:
        yield "The counts show that audiences differ in their rates, and the attack uses that."


def _advice(found: Recovery, limit: float) -> Advice:
    is_simulated = found.levels[0].cost is not None
    if is_simulated:
        trials = max(level.trials for level in found.levels)
        return counts.advice("recover", found.levels, limit, trials, True, found.release)
    search = counts.more_noise("recover", found.levels, limit)
    changes = {**search.changes, "counts": None, "released_with": None}
    if found.scored:
        advice = "Make the counts from the true values instead, and see how much noise is enough:"
        return Advice(NextStep(advice, "recover", changes, "noisier"))
    with_truth = NextStep(
        "Put each user's true value in truth.csv, with the columns user and value. Then see how "
        "much noise the counts need:",
        "recover",
        changes | {"truth": "truth.csv"},
        "noisier",
    )
    return Advice.always(with_truth)


def _levels_table(found: Recovery, max_risk: float | None) -> TextTable:
    right = "right" if found.scored else "expected right"
    return counts.levels_table(
        found.levels,
        {
            right: lambda level: f"{level.accuracy.estimate:.2%}",
            "certain": lambda level: f"{level.certain:,}",
        },
        max_risk,
        f"The column “{right}” is the share of users whose value the attack gets, where guessing "
        f"gets {found.levels[0].baseline.estimate:.2%}. {counts.CERTAIN}",
    )


def _accuracy_charts(found: Recovery) -> Iterator[Bars]:
    levels = found.levels
    if len(levels) > sweeps.MOST_SHOWN_LEVELS:
        return
    decoder = terms.explain_attacks([found.decoder], terms.COUNT_ATTACKS)
    right = {"guessing": levels[0].baseline} | {level.spec: level.accuracy for level in levels}
    title = f"Values that the attack “{found.decoder}” gets right"
    yield Bars(title, "share of users", right, "guessing", caption=decoder)
    yield Bars(
        "Users with the rarer value who are found",
        "share of those users",
        {level.spec: level.rare_recall for level in levels if level.rare_recall},
        caption="Always guessing the commoner value finds none of them.",
    )


def _against_theory(threshold: TheoryPrediction) -> str:
    theory = (
        "Theory predicts how far plain deduction from exact counts can get. With these numbers "
        "of articles for each user, it finds every value if the rarer one is held by up to "
        f"{threshold.threshold_rate:.1%} of users. The counts put that share at "
        f"{min(threshold.rate, 1 - threshold.rate):.1%}"
    )
    articles = (
        f"There are {threshold.beta:.3f} articles for each user, and deduction would need "
        f"{threshold.threshold_beta:.3f} if all audiences had one size."
    )
    if threshold.recoverable:
        return f"{theory}, so exact counts give everyone away. {articles}"
    return (
        f"{theory}, so deduction should leave {threshold.unresolved_share:.1%} of users open. "
        f"An attack that weighs probabilities can get further. {articles}"
    )
