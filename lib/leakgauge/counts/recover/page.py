"""The findings of `recover`, and what its report says beyond that of every sweep."""

from __future__ import annotations

from dataclasses import dataclass

from leakgauge.counts.defenses import Defense
from leakgauge.counts.settings import RecoverSettings
from leakgauge.counts.sweep import SecretFindings
from leakgauge.counts.sweep_page import LOW_RISK, Accuracy, OwnParts, more_noise, sweep_page
from leakgauge.counts.theory import TheoryPrediction
from leakgauge.levels import deciding, riskiest
from leakgauge.report import phrases
from leakgauge.report.page import Advice, AuditPage, Bars, NextStep, Section
from leakgauge.sentences import counted

ASSUMPTIONS = (
    "The attacker knows which articles went to which users, and each article's published count.",
    "It knows how the counts were made, but not the noise that was drawn or who was sampled.",
    "It takes each user to read all of their articles (1) or none (0), and knows nobody's value "
    "beforehand. It allows for audiences that differ in their rates.",
)
SCOPE = "The pass is for these articles, each count published once. Later counts add to the leak."
AUDIENCES_DIFFER = "The counts show that audiences differ in their rates, and the attack uses that."


@dataclass(frozen=True, kw_only=True)
class Recovery(SecretFindings):
    """The findings of `recover`. `job.judge_trials` gives its levels their figures."""

    decoder: str
    scored: bool  # whether the attacks were scored against the truth
    counts: dict[str, int]  # how many users, articles and pushes were read, matched and scored
    threshold: TheoryPrediction
    blocks: int  # into which the decoding was cut; 1 if each release fitted one task


def page(found: Recovery, settings: RecoverSettings) -> AuditPage:
    users, first = found.counts["users"], found.levels[0]
    is_simulated = first.cost is not None
    details = Section(
        "The counts beside theory",
        [_against_theory(found.threshold)],
        tables=[phrases.counts_table(found.counts)],
    )
    own = OwnParts(
        title=f"Recovering the values (0 or 1) of {counted(users, 'user')} from "
        f"{counted(found.counts['articles'], 'count')}",
        people=users,
        assumptions=ASSUMPTIONS,
        not_covered=[SCOPE],
        hidden_change="one user's value changes",
        not_hidden="who got which article",
        secret="the value",
        noun="users",
        sentences=[AUDIENCES_DIFFER] if riskiest(deciding(found.levels)).audiences_differ else [],
        accuracy=Accuracy(
            f"the attack “{found.decoder}”",
            lambda level: level.accuracy,
            first.baseline,
            "right" if found.scored else "expected right",
        ),
        charts=[_rare_users_chart(found)] if len(found.levels) <= phrases.MOST_SHOWN_LEVELS else [],
        folded=[details],
        can_write=is_simulated,
        can_narrow=any(Defense.of(level).draws_noise for level in found.levels),
        advice=None if is_simulated else _advice_on_given_counts(found, settings.max_risk),
    )
    return sweep_page(found, settings, own)


def _advice_on_given_counts(found: Recovery, max_risk: float | None) -> Advice:
    search = more_noise("recover", LOW_RISK if max_risk is None else max_risk)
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


def _rare_users_chart(found: Recovery) -> Bars:
    return Bars(
        "Users with the rarer value who are found",
        "share of those users",
        {level.spec: level.rare_recall for level in found.levels if level.rare_recall},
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
