"""The report of a sweep: who is exposed, each level's risk, its guarantee, and which to choose.

A job gives `sweep_page` only what it alone has to say, as `OwnParts`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from leakgauge.counts.decoding import DECODERS
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.publishing import Published
from leakgauge.counts.settings import ReleaseSettings, SweepSettings
from leakgauge.counts.sweep import SecretFindings, SweepFindings, grouped
from leakgauge.levels import Level, deciding, largest_passing_epsilon, passing, riskiest
from leakgauge.report import phrases, views
from leakgauge.report.page import (
    Advice,
    AuditPage,
    Bars,
    Chart,
    Line,
    Lines,
    NextStep,
    Section,
    TextTable,
    flat,
)
from leakgauge.risk.assessment import ENOUGH_HOLDERS
from leakgauge.sentences import counted, quoted
from leakgauge.statistics import Estimate

LOW_RISK = 0.05  # what the advice aims for without --max-risk
MORE_TRIALS = 4  # times as many trials halve an interval
MOST_ADVISED_TRIALS = 200

SECRET_ATTACKS = {
    **DECODERS,
    "least-squares": "finds the numbers that fit the counts best",
    "pattern": "learns one rate for each kind of person",
    "features": "learns how the secret goes with the public columns, from how the cells differ",
    "linked": "adds up what the counts say about all the rows of one person",
    "audience": "gives each user the rate of the audiences that they are in",
    "overlap": "pools the counts of audiences that share users",
    "overlap-wide": "pools the counts of audiences that are linked by chains of shared users",
    "differences": "subtracts the counts of audiences that differ by few users",
    "bayes-alike": "works out each person's probability, taking all people to be alike",
}
DEFENSES = {kind: mechanism.meaning for kind, mechanism in MECHANISMS.items()}
ERROR = "The error is how far a published count typically lies from the true one (its RMSE)."
CERTAIN = "The column “certain” counts the people whom the counts disclose beyond any doubt."
NO_USEFUL_LEVEL = (
    "Any accurate counts show how the groups differ. Publish counts of more mixed groups, or raise "
    "--max-risk if you mean to publish that."
)
EPSILON = (
    "A smaller ε means more noise and a stronger guarantee. The ceiling is the most risk that the "
    "guarantee leaves to an attack on one person; a pattern about many can give more."
)


@dataclass(frozen=True)
class Accuracy:
    """The share of the secrets that an attack gets right at each level, beside guessing."""

    attack: str  # what to call it in a sentence
    of_level: Callable[[Level], Estimate]
    guessing: Estimate
    column: str = "right"  # of the table of levels


@dataclass(frozen=True, kw_only=True)
class OwnParts:
    """What only one kind of release has to say. Most of it goes after what all of them say."""

    title: str
    people: int  # in the data
    assumptions: Sequence[str]
    not_covered: Sequence[str]  # by a pass, beginning with which counts it is for
    # Differential privacy makes the counts look almost the same if ...
    hidden_change: str
    not_hidden: str  # ... but does not hide this.
    risk_meaning: str = views.RISK_MEANING
    secret: str = "the secret"  # what to call it, if the attacks guess one
    noun: str = "people"  # what to call those who have it
    accuracy: Accuracy | None = None
    exposed: Sequence[str] = ()

    sentences: Sequence[str] = ()
    first_charts: Sequence[Chart] = ()  # which go before the charts of the risk
    charts: Sequence[Chart] = ()
    tables: Sequence[TextTable] = ()
    folded: Sequence[Section] = ()

    margin: float = LOW_RISK  # the risk that the advice aims for without --max-risk
    can_write: bool = False  # whether --write-release could write these counts
    can_narrow: bool = True  # whether more trials would narrow the intervals
    before_writing: str = ""  # what to consider before a release is drawn
    advice: Advice | None = None  # in place of the usual choice among the levels


def sweep_page(found: SweepFindings, settings: SweepSettings, own: OwnParts) -> AuditPage:
    levels, judged, max_risk = found.levels, deciding(found.levels), settings.max_risk
    limit = own.margin if max_risk is None else max_risk
    exposed, not_covered, sentences, charts, folded = [], [], [], [], []
    if isinstance(found, SecretFindings):
        exposed, not_covered = _exposed(judged, own), list(_not_covered(found))
        worst = riskiest(judged)
        if attack := found.headline and found.headline.attack:
            sentences = [
                f"The risk is that of the attack “{attack}”, which {SECRET_ATTACKS[attack]}."
            ]
        charts = [
            views.views_chart(worst.risks, max_risk, f"Who is at risk {under(worst)}"),
            views.against_guessing_chart(
                worst.groups, f"The attack beside guessing, {under(worst)}"
            ),
        ]
        table = views.views_table(
            worst.risks, worst.groups, f"The risk in each view {under(worst)}"
        )
        folded = [Section("The three views of the risk", tables=[table])]
    if own.accuracy and len(levels) <= phrases.MOST_SHOWN_LEVELS:
        charts.append(_accuracy_chart(levels, own.accuracy))
    if found.certain:
        people = counted(found.certain, "person", "people")
        not_covered.insert(0, f"The pass does not protect the {people} disclosed for certain.")
    return AuditPage(
        title=own.title,
        risk_subject=_risk_subject(judged),
        is_defended=all(level.level for level in judged),
        rule_meaning=_certain_rule(judged, settings),
        risk_meaning=own.risk_meaning,
        outcome=list(_outcome(found, settings)),
        exposed=[*exposed, *own.exposed],
        not_covered=[
            *not_covered,
            *_too_large_delta(levels, own.people),
            *own.not_covered,
            phrases.STRONGER_ATTACKER,
        ],
        assumptions=own.assumptions,
        advice=own.advice or _advice(settings, found, limit, own),
        main=Section(
            phrases.EVIDENCE,
            [*sentences, *own.sentences],
            [*own.first_charts, *_risk_charts(levels, max_risk), *charts, *own.charts],
            [_levels_table(found, own, max_risk), *own.tables],
        ),
        folded=[
            Section(
                "What differential privacy guarantees here",
                [*_guarantees(found, limit, own), *_too_large_delta(levels, own.people)],
                list(_epsilon_chart(levels, limit)),
            ),
            *folded,
            *own.folded,
        ],
    )


def _outcome(found: SweepFindings, settings: SweepSettings) -> Iterator[str]:
    """Why no release was written, or else which levels the verdict is about, if not all."""
    if isinstance(settings, ReleaseSettings) and settings.write_release and not found.release:
        what = "nothing of use" if found.useless_level else "nothing"
        yield f"No release was written, because {what} passed."
    elif len(deciding(found.levels)) < (tried := len(found.levels)):
        if found.release:
            yield "The verdict is that of the counts that were written."
        else:
            yield f"The search for a level tried {tried}, and the verdict is that of its choice."


def _certain_rule(levels: Sequence[Level], settings: SweepSettings) -> str:
    if not (settings.has_gate and (broken := [level for level in levels if level.breaks_rule])):
        return ""
    worst = max(broken, key=lambda level: level.nearly_certain)
    people = counted(worst.nearly_certain, "person", "people")
    if worst.is_slight:
        return (
            f"The noise of {worst.spec} is too slight beside what one person adds to a count, and "
            f"the exact counts disclose {people} for certain."
        )
    if worst.nearly_certain > worst.certain:
        return (
            f"For {people}, the counts {under(worst)} prove either the secret, or that it lies in "
            "a narrow range or family of values."
        )
    return f"The counts disclose {people} for certain {under(worst)}."


def under(level: Level) -> str:
    if level.defense == "released":
        return "as they were released"
    return f"under {level.spec}" if level.level else "without a defense"


def with_meaning(level: Level) -> str:
    return f"{level.spec}, which {_meaning(level)}"


def _meaning(level: Level) -> str:
    return DEFENSES[level.defense].format(level=f"{level.level:g}")


def defenses_caption(levels: Sequence[Level]) -> str:
    return phrases.explain_defenses((level.defense for level in levels), DEFENSES)


def error_of(level: Level) -> str:
    return "-" if level.cost is None else phrases.amount(level.cost)


def by_kind(levels: Sequence[Level]) -> dict[str, list[Level]]:
    """The levels that change the counts, for each kind of defense, from the least error up."""
    changing = sorted((level for level in levels if level.cost), key=Level.cost_order)
    return grouped(changing, lambda level: level.defense)


def against_error(label: str, levels: Sequence[Level], figure: Callable[[Level], Any]) -> Line:
    """A figure of one kind's levels. The points are joined only if those between them follow."""
    errors, figures = [level.cost or 0 for level in levels], list(map(figure, levels))
    return Line(label, errors, figures, joined=MECHANISMS[levels[0].defense].is_monotone)


def _risk_subject(levels: Sequence[Level]) -> str:
    worst = riskiest(levels)
    if worst.defense == "released":
        return "The risk of the released counts"
    if not worst.level:
        return "The risk of the exact counts"
    if len(levels) > 1:
        return f"The riskiest defense tried is {with_meaning(worst)}. With it, the risk"
    return f"The defense {worst.spec} {_meaning(worst)}. With it, the risk"


def _levels_table(found: SweepFindings, own: OwnParts, max_risk: float | None) -> TextTable:
    columns: dict[str, Callable[[Level], str]] = {"error": error_of}
    captions = [defenses_caption(found.levels), ERROR]
    if accuracy := own.accuracy:
        columns[accuracy.column] = lambda level: f"{accuracy.of_level(level).estimate:.2%}"
        captions.append(
            f"The column “{accuracy.column}” is the share of secrets that {accuracy.attack} gets, "
            f"where guessing gets {accuracy.guessing.estimate:.2%}."
        )
    if found.certain is not None:
        columns["certain"] = lambda level: f"{level.certain:,}"
        captions.append(CERTAIN)
    if any(level.ceiling is not None for level in found.levels):
        columns["ε"] = lambda level: phrases.number(level.epsilon)
        columns["ceiling"] = lambda level: phrases.number(level.ceiling, ".3f")
        captions.append(EPSILON)
    return phrases.levels_table(found.levels, columns, max_risk, " ".join(captions))


def _risk_charts(levels: Sequence[Level], max_risk: float | None) -> Iterator[Chart]:
    """The risk of each level by its name, and against the error that it costs."""
    yield phrases.levels_chart(levels, max_risk, defenses_caption(levels))
    lines = [
        against_error(kind, of_kind, lambda level: level.risk)
        for kind, of_kind in by_kind([level for level in levels if level.risk]).items()
    ]
    if lines:
        limits = [] if max_risk is None else [flat("limit", lines, max_risk)]
        yield Lines(
            "The risk that is left for each amount of error",
            "error of a count",
            "risk",
            [*lines, *limits],
            log_x=True,
            whole_scale=True,
            caption=f"Lower and further left is better. {ERROR}",
        )


# The risk to a secret, in its three views.


def _exposed(levels: Sequence[Level], own: OwnParts) -> list[str]:
    """Those who are disclosed for certain come first, if there are any."""
    worst, most = riskiest(levels), max(levels, key=lambda level: level.certain)
    guessed = [phrases.UNJUDGED]
    if worst.risk and worst.headline:
        guessed = [views.exposure(worst.headline, worst.risk, own.secret, own.noun)]
        if worst.headline.view != "average":
            guessed += views.overall(worst.groups, worst.risks)
    if not most.certain:
        is_nearly = any(level.nearly_certain for level in levels)
        return guessed if is_nearly else [*guessed, "No attack discloses anybody for certain."]
    who = "1 person is" if most.certain == 1 else f"{most.certain:,} people are"
    which = (
        f"{most.certain_rare:,} of them with a value other than the commonest"
        if most.certain_rare
        else "all with the commonest value"
    )
    return [f"{who} disclosed for certain {under(most)}, {which}.", *guessed]


def _not_covered(found: SecretFindings) -> Iterator[str]:
    yield from views.left_out_by_choice(found.risks)
    if unmeasured := [view for view, risk in found.risks.items() if risk is None]:
        yield f"The risk for {views.named(unmeasured)} could not be judged."
    gaps = [level.not_covered for level in deciding(found.levels)]
    values = list(dict.fromkeys(value for gap in gaps for value in gap.values))
    if found.risks.get("value") and values:
        yield (
            f"A leak about the holders of {quoted(values, most=10)} could go unseen, because they "
            f"were scored under {ENOUGH_HOLDERS} times. --protect VALUE makes a pass cover one."
        )
    if "surest" in found.risks:
        least = max(gap.least_surest_share or 1 for gap in gaps)
        if least < 1:
            yield f"A leak that affects under {least:.0%} of the people could go unseen."
        else:
            yield "Too few people were scored to rule out a leak about only some of them."


def _accuracy_chart(levels: Sequence[Level], accuracy: Accuracy) -> Bars:
    return Bars(
        f"The secrets that {accuracy.attack} gets right",
        "share of secrets right",
        {"guessing": accuracy.guessing} | {each.spec: accuracy.of_level(each) for each in levels},
        baseline="guessing",
        caption=defenses_caption(levels),
    )


# Differential privacy.


def _private(levels: Sequence[Level]) -> list[Level]:
    return [level for level in levels if MECHANISMS[level.defense].is_private]


def _too_large_delta(levels: Sequence[Level], people: int) -> Iterator[str]:
    if any(level.delta * people >= 1 for level in _private(levels)):
        yield (
            "δ, the chance that the guarantee fails, is too large to mean much. Set --delta well "
            f"below 1 in {people:,}, the number of people."
        )


def _guarantees(found: SweepFindings, limit: float, own: OwnParts) -> Iterator[str]:
    levels = found.levels
    lacking = (level.defense for level in levels if level.level and level.epsilon is None)
    if kinds := [f"“{kind}”" for kind in dict.fromkeys(lacking)]:
        yield (
            f"There is no guarantee for {' or '.join(kinds)}. The only evidence that such a "
            "defense works is that these attacks fail."
        )
    if not (private := _private(levels)):
        return
    yield (
        "Differential privacy is a proof that holds against any attacker. It says that all these "
        f"counts together, published once, look almost the same if {own.hidden_change}. Such a "
        f"change moves the counts by up to {private[0].sensitivity:,} in all."
    )
    if best := largest_passing_epsilon(levels, limit):
        delta = f" with δ = {best.delta:g}" if best.delta else ""
        yield (
            f"The largest ε tried that keeps the risk within {limit:g} is {best.epsilon:.3g}"
            f"{delta} ({best.spec}). It typically changes a count by {error_of(best)}, and its "
            f"ceiling is {best.ceiling:.3f}."
        )
    else:
        yield f"No ε tried is shown to keep the risk within {limit:g}."
    yield (
        "The guarantee does not cover patterns, such as a rate that differs between groups, so a "
        f"measured risk can lie above the ceiling. Nor does it hide {own.not_hidden}, or cover "
        "other releases, this report, or a choice of ε that was made by looking at the data."
    )
    if isinstance(found, SecretFindings) and any(level.defense == "gaussian" for level in private):
        yield (
            "Under gaussian noise, the ceiling holds for the risk to everyone and to the holders "
            "of one value. An attacker's few surest guesses can do better."
        )


def _epsilon_chart(levels: Sequence[Level], limit: float) -> Iterator[Lines]:
    """ε against the measured risk, the ceiling and the error, if a level is private."""
    private = sorted(_private(levels), key=lambda level: level.level)
    lines: list[Line] = []
    for colour, kind in enumerate(dict.fromkeys(level.defense for level in private)):
        of_kind = [level for level in private if level.defense == kind and level.risk]
        epsilons = [level.level for level in of_kind]
        risks = [level.risk for level in of_kind if level.risk]
        ceilings = [level.ceiling for level in of_kind]
        lines += [
            Line(f"{kind}: measured risk", epsilons, risks, colour=colour),
            Line(f"{kind}: proven ceiling", epsilons, ceilings, dashed=True, colour=colour),
        ]
        # Normal noise leaves a few guesses far surer than the rest, which its ceiling allows.
        by_value = [level.figures.get("risks", {}).get("value") for level in of_kind]
        if kind == "gaussian" and by_value and all(by_value):
            lines.append(Line(f"{kind}: risk to one value", epsilons, by_value, colour=colour + 4))
        if any(errors := [level.cost or 0 for level in of_kind]):
            lines.append(Line(f"{kind}: error", epsilons, errors, colour=colour + 2, on_right=True))
    if any(line.x for line in lines):
        yield Lines(
            "The risk and the error at each ε",
            "ε of the whole release",
            "risk",
            [*lines, flat("limit", lines, limit)],
            log_x=True,
            right_axis="error of a count",
            caption=defenses_caption(private),
        )


# What to do next.


def _advice(settings: SweepSettings, found: SweepFindings, limit: float, own: OwnParts) -> Advice:
    job, levels = settings.job, found.levels
    if found.release:
        return Advice.always(_publish(found.release))
    if found.useless_level:
        return Advice.always(NextStep(NO_USEFUL_LEVEL))
    passed = passing(levels, limit)
    if passed and (len(levels) > 1 or own.can_write):
        return Advice.always(_keep(job, passed[0], limit, len(levels) > 1, own))
    trials = MORE_TRIALS * max(level.trials for level in levels)
    narrow = NextStep("More trials narrow the interval:", job, {"trials": trials}, "more-trials")
    can_narrow = own.can_narrow and trials <= MOST_ADVISED_TRIALS
    step = more_noise(job, limit)
    if "laplace" in settings.searched:
        step = NextStep(
            f"No amount of noise is shown to keep the risk within {limit:g}. Publish fewer or "
            "coarser counts. If the intervals are wide, audit more people or raise --trials."
        )
    return Advice(step, if_too_wide=narrow if can_narrow else None)


def more_noise(job: str, limit: float) -> NextStep:
    return NextStep(
        f"Nothing that was tried is shown to pass at a limit of {limit:g}. Publish fewer or "
        "coarser counts, or search for the least noise that is enough:",
        job,
        {"defense": ["laplace", "gaussian"], "max_risk": limit},
        "noisier",
    )


def limit_queries(job: str, example: object) -> Advice:
    step = NextStep(
        "Enough queries defeat any of these defenses, so nothing passes while their number is "
        "open. State the most that you will ever answer, and enforce that limit. For example:",
        job,
        {"queries": example},
        "limited",
    )
    return Advice.always(step)


def _keep(job: str, best: Level, limit: float, had_choice: bool, own: OwnParts) -> NextStep:
    if not best.level:
        found = f"The exact counts keep the risk within {limit:g}, so no defense is needed."
    else:
        which = "The most accurate defense" if had_choice else "A defense"
        found = (
            f"{which} that keeps the risk within {limit:g} is {with_meaning(best)}. It typically "
            f"changes a count by {error_of(best)}."
        )
    step = NextStep(
        f"{found} Audit this choice alone:",
        job,
        {"defense": [best.spec], "max_risk": limit},
        "chosen",
    )
    if not own.can_write or Defense.of(best).is_fixed_sample:  # which --write-release refuses
        return step
    before_writing = own.before_writing if Defense.of(best).adds_noise else ""
    return replace(
        step,
        advice=" ".join(filter(None, [found, before_writing, "To write the counts to publish:"])),
        changes={**step.changes, "write_release": True},
    )


def _publish(release: Published) -> NextStep:
    counts = counted(release.counts, "count" if release.level else "exact count")
    defense = f" under {release.spec}" if release.level else ""
    hidden = f", of which {release.hidden:,} are hidden" if release.hidden else ""
    guarantee = (
        "no guarantee of differential privacy"
        if release.epsilon is None
        else f"differential privacy at ε = {release.epsilon:.3g}"
    )
    return NextStep(
        f"The counts to publish are in release.csv and release/, in the result folder: {counts}"
        f"{defense}{hidden}, with {guarantee}. That choice passed. The same request gives the "
        "same counts again. Publish no other version, because several can be combined to undo a "
        "defense."
    )
