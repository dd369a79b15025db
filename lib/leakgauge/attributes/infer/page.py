"""The report of `infer`: who is exposed in a graph. `defend` shares what it says of a pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from operator import attrgetter

from leakgauge.attributes.infer.findings import ActivityBand, Breakdown, InferFindings
from leakgauge.attributes.judging import NotCovered
from leakgauge.attributes.settings import BASELINE, METHODS, InferSettings
from leakgauge.graph.published import promise
from leakgauge.levels import Level
from leakgauge.report import phrases, views
from leakgauge.report.page import (
    Advice,
    AuditPage,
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
from leakgauge.statistics import Estimate, verdict

# The keys of `at_precision`, in words.
HOW_OFTEN = {"0.9": "9 times in 10", "0.99": "99 times in 100"}
MOST_NAMED_KINDS = 3
MOST_VALUES = 20
STACKED = phrases.explain_attacks(["stacked"], METHODS)
# The AttriInfer paper's figures for an attacker who makes K guesses about each user.
TOP_K_FIGURES = {
    "precision": ("precision", "Precision is the share of the guesses that are right."),
    "recall": ("recall", "Recall is the share of users' true values that are among the guesses."),
    "f_score": ("F-score", "The F-score balances precision and recall; higher is a worse leak."),
}
MOST_NAMED_VALUES = 10
ADVISED_FOLDS = 5
NOTHING_ELSE = (
    "The attacker has nothing from outside this data. It is scored on users who disclosed the "
    "attribute, who may differ from those who hid it."
)


def page(findings: InferFindings, settings: InferSettings, generated: bool = False) -> AuditPage:
    by_attribute = findings.attributes or {findings.attribute: findings}
    network = "a generated network" if generated else "a network"
    coverage = {name: found.not_covered for name, found in by_attribute.items()}
    riskiest = by_attribute[findings.attribute]
    highest = f"The highest risk, that of {riskiest.attribute!r},"
    return AuditPage(
        title=f"Inferring {quoted(list(by_attribute))} in {network} of "
        f"{counted(findings.graph['users'], 'user')}",
        risk_subject=highest if findings.attributes else "The risk",
        risk_meaning=views.RISK_MEANING,
        exposed=list(_exposed(riskiest, by_attribute)),
        not_covered=list(not_covered(coverage, settings)),
        assumptions=list(_assumptions(by_attribute, settings)),
        advice=Advice(
            _if_leaking(riskiest.leaking_column, settings),
            if_too_wide=score_more_users("infer", settings),
        ),
        main=_evidence(riskiest, by_attribute, settings.max_risk),
        folded=list(_details(by_attribute, settings.tolerance)),
    )


def _exposed(riskiest: InferFindings, by_attribute: Mapping[str, InferFindings]) -> Iterator[str]:
    yield who_is_exposed(riskiest)
    confident = list(_confident_guesses(riskiest))
    yield from confident
    if riskiest.headline and riskiest.headline.view != "average" and not confident:
        yield from views.overall(riskiest.groups, riskiest.risks)
    yield from _typical_error(riskiest)
    if kinds := riskiest.evidence[:MOST_NAMED_KINDS] if _leaks(riskiest) else ():
        shares = ", ".join(f"{kind.kind} ({kind.share:.0%})" for kind in kinds)
        yield f"Most of the leak comes from this evidence: {shares}."
    if riskiest.order_risk and riskiest.order_risk.low > 0:
        yield f"The order of the rows alone is enough for a risk of {riskiest.order_risk}."
    if riskiest.leaking_column:
        yield f"Of all that can be withheld, {riskiest.leaking_column!r} gives most away."
    for name, found in by_attribute.items():
        if found is not riskiest:
            risk = "unknown" if found.risk is None else f"{found.risk.estimate:.3f}"
            yield f"For {name!r} the risk is {risk}. {who_is_exposed(found)}"


def _leaks(findings: InferFindings) -> bool:
    return findings.risk is not None and findings.risk.low > 0


def who_is_exposed(found: InferFindings | Level) -> str:
    if found.risk is None or found.headline is None:
        return phrases.UNJUDGED
    return views.exposure(found.headline, found.risk, repr(found.attribute), "users")


def _confident_guesses(findings: InferFindings) -> Iterator[str]:
    """How many users an attacker can be nearly sure of, if the headline has not said all."""
    if not (findings.exposure and findings.headline and _leaks(findings)):
        return
    guessing = findings.methods[BASELINE].top_k[0].precision.estimate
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
        guessing = errors.pop(BASELINE).estimate
        least = min(error.estimate for error in errors.values())
        yield (
            f"If {findings.attribute!r} is a quantity, an attacker's estimate is typically off by "
            f"{phrases.amount(least)}. Guessing the median is off by {phrases.amount(guessing)}."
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
    if first.columns:
        yield f"It also sees {quoted(first.columns)}. Name in --withheld any that stay private."
    if settings.withheld:
        promises = "; ".join(map(promise, settings.withheld))
        yield f"The audit holds only if you do this before you publish: {promises}."
    for name, found in by_attribute.items():
        hidden = found.counts["scored_users"] + found.counts["targets_left_out"]
        users = found.counts["labelled_users"] - hidden // found.folds
        others = quoted(found.other_attributes)
        yield (
            f"It knows the {name!r} of {counted(users, 'user')} who disclosed it, and "
            + (f"everyone's other attributes: {others}." if others else "no other attribute.")
        )
    yield NOTHING_ELSE


def _if_leaking(column: str | None, settings: InferSettings) -> NextStep:
    if column:
        advice = f"If you can {promise(column)} before you publish, see what the rest gives away:"
        return NextStep(advice, "infer", {"withheld": [*settings.withheld, column]}, "withheld")
    limit = phrases.EXAMPLE_LIMIT if settings.max_risk is None else settings.max_risk
    advice = f"Find the most useful release whose risk is within {limit:g}:"
    return NextStep(advice, "defend", {"max_risk": limit}, "defended")


def not_covered(by_attribute: Mapping[str, NotCovered], settings: InferSettings) -> Iterator[str]:
    for name, coverage in by_attribute.items():
        if gaps := list(_gaps(coverage, settings.views)):
            yield f"For {name!r}, the pass does not cover {'; nor '.join(gaps)}."
    yield from views.left_out_by_choice(settings.views)
    if "value" in settings.views and any(coverage.values for coverage in by_attribute.values()):
        yield "With --protect VALUE, a pass has to cover that value."
    yield phrases.STRONGER_ATTACKER


def _gaps(coverage: NotCovered, chosen_views: tuple[str, ...]) -> Iterator[str]:
    if "value" in chosen_views:
        if coverage.values:
            named = quoted(coverage.values, most=MOST_NAMED_VALUES)
            yield f"{named}, which under {ENOUGH_HOLDERS} of the scored users have (or lack)"
        if coverage.unnamed_values:
            yield f"{counted(coverage.unnamed_values, 'value')} too rare to name here"
    if users := coverage.users_beyond_top_values:
        yield f"each of the values beyond --top-values ({counted(users, 'user')} in all)"
    if "surest" in chosen_views:
        least = coverage.least_surest_share
        if least:
            yield f"a leak that affects under {least:.0%} of the users"
        else:
            yield "a leak that affects only some users, because too few were scored to see one"


def score_more_users(job: str, settings: InferSettings) -> NextStep | None:
    """The step that narrows the interval, unless every user with a known value is scored."""
    if not settings.targets:
        return None
    return NextStep(
        "Too few users were scored to decide. Score everyone who disclosed the attribute, a fifth "
        "of them at a time:",
        job,
        {"folds": ADVISED_FOLDS, "targets": None, "holdout": None},
        "folds",
    )


def _evidence(
    riskiest: InferFindings, by_attribute: Mapping[str, InferFindings], max_risk: float | None
) -> Section:
    """With several attributes, the charts are of the riskiest."""
    name = riskiest.attribute
    charts: list[Chart] = [
        views.views_chart(riskiest.risks, max_risk, f"Who is at risk for {name!r}"),
        views.against_guessing_chart(riskiest.groups, "The best attack beside guessing"),
        *_surest_guesses_chart(riskiest),
    ]
    if len(by_attribute) > 1:
        tables = [_attributes_table(by_attribute, max_risk)]
    else:
        tables = [replace(_first_guesses_table(riskiest), printed=True)]
    return Section(phrases.EVIDENCE, list(_best_attack(riskiest)), charts, tables)


def _details(by_attribute: Mapping[str, InferFindings], tolerance: float) -> Iterator[Section]:
    for name, findings in by_attribute.items():
        of = f" ({name!r})" if len(by_attribute) > 1 else ""
        yield _for_whom(findings, f"Which users are most at risk{of}")
        yield _attacks(findings, f"The attacks in detail{of}", len(by_attribute) > 1)
        yield Section(
            f"Checks on the run{of}",
            charts=[*_calibration_chart(findings), *_convergence_chart(findings, tolerance)],
            tables=[phrases.counts_table(findings.counts)],
        )


def _best_attack(findings: InferFindings) -> Iterator[str]:
    if headline := findings.headline:
        meaning = METHODS.get(headline.attack)
        yield (
            f"The {findings.attribute!r} of {counted(findings.counts['scored_users'], 'user')} "
            "was hidden from the attacks, and their guesses were scored against it. The risk is "
            f"that of the attack “{headline.attack}”" + (f", which {meaning}." if meaning else ".")
        )


def _attributes_table(
    by_attribute: Mapping[str, InferFindings], max_risk: float | None
) -> TextTable:
    header, rows = ["attribute", "highest for", "risk (95% interval)"], []
    if max_risk is not None:
        header.append("verdict")
    for name, found in by_attribute.items():
        row = [name, views.ABOUT[found.headline.view] if found.headline else "-"]
        row.append(str(found.risk or "-"))
        if max_risk is not None:
            row.append(verdict(found.risk, max_risk, found.trusted, found.risks))
        rows.append(row)
    return TextTable("The risk for each attribute", header, rows, printed=True)


def _first_guesses_table(findings: InferFindings) -> TextTable:
    return TextTable(
        "How often each attack's first guess is right",
        ["attack", "right (95% interval)", "what it does"],
        [
            [name, score.top_k[0].precision.percent(), METHODS[name]]
            for name, score in findings.methods.items()
            if score.top_k
        ],
    )


def _surest_guesses_chart(findings: InferFindings) -> Iterator[Lines]:
    if not (findings.exposure and (curve := findings.exposure.curve)):
        return
    shares = [point.coverage.estimate for point in curve]
    lines = [Line("stacked", shares, [point.precision for point in curve])]
    guessing = findings.methods[BASELINE].top_k[0].precision.estimate
    yield Lines(
        "An attacker who keeps only the surest guesses",
        "share of users for whom a guess is kept",
        "share that is right",
        [*lines, flat("guessing", lines, guessing)],
        whole_scale=True,
        caption=f"Towards the left, it keeps fewer and surer guesses. {STACKED}",
    )


def _for_whom(findings: InferFindings, title: str) -> Section:
    tables = [views.views_table(findings.risks, findings.groups, "The risk in each view")]
    if not (attack := findings.strongest_method):
        return Section(title, tables=tables)
    breakdown = findings.breakdowns[attack]
    rows = [
        [each.value, f"{each.training_users:,}", _percent(each.precision), _percent(each.found)]
        for each in breakdown.values[:MOST_VALUES]
    ]
    header = ["value", "users known to have it", "guesses of it that are right", "holders found"]
    tables += [
        TextTable("First guesses by value, for the commonest", header, rows),
        _bands_table("friends", breakdown.by_friends),
        _bands_table("behaviors", breakdown.by_behaviors),
    ]
    about = (
        f"The figures by value, friends and behaviors are those of the attack “{attack}”, which "
        f"{METHODS[attack]}. A behavior is a like, a rating or a count of something that a user "
        "did."
    )
    return Section(title, [about], list(correlation_chart(breakdown)), tables)


def _percent(share: Estimate | None) -> str:
    return share.percent() if share else "-"


def correlation_chart(breakdown: Breakdown) -> Iterator[Lines]:
    """The points, and the linear scale, are those on which the correlation was computed."""
    if not breakdown.correlation:
        return
    counted_values = [
        (score.training_users, score.precision.estimate)
        for score in breakdown.values
        if score.precision
    ]
    holders, right = zip(*counted_values, strict=True)
    yield Lines(
        "Are commoner values easier to guess?",
        "users who are known to have the value",
        "share of guesses right",
        [Line("", holders, right, joined=False)],
        caption=f"Each point is one of the {len(holders)} values that were guessed often enough "
        f"to be scored. Their correlation is {breakdown.correlation}.",
    )


def _bands_table(what: str, bands: list[ActivityBand]) -> TextTable:
    header, rows = [what, "users scored", "attack is right", "guessing is right", "risk"], []
    for band in bands if len(bands) > 1 else ():
        right = band.precision.percent(), f"{band.baseline.estimate:.1%}"
        rows.append([band.band, f"{band.users:,}", *right, str(band.risk or "-")])
    return TextTable(f"First guesses by number of {what}", header, rows)


def _attacks(findings: InferFindings, title: str, with_first_guesses: bool) -> Section:
    scored = {name: score.top_k for name, score in findings.methods.items() if score.top_k}
    charts, several = [], "With several guesses for each user"
    for figure, (axis, meaning) in TOP_K_FIGURES.items():
        lines = [
            Line(name, [top.k for top in tops], [*map(attrgetter(figure), tops)], name == BASELINE)
            for name, tops in scored.items()
        ]
        charts.append(Lines(f"{several}: {axis}", "guesses", axis, lines, caption=meaning))
    header = ["attack", "guesses", "precision", "recall", "F-score"]
    rows = [
        [name, *map(str, (top.k, top.precision, top.recall, top.f_score))]
        for name, tops in scored.items()
        for top in tops
    ]
    tables = [_first_guesses_table(findings)] if with_first_guesses else []
    tables += [
        TextTable(
            several, header, rows, caption=" ".join(text for _, text in TOP_K_FIGURES.values())
        ),
        TextTable(
            "Which evidence gives most away",
            ["evidence", "share"],
            [[weight.kind, f"{weight.share:.0%}"] for weight in findings.evidence],
            caption="Each kind of evidence was shuffled in turn. Its share is of all that the "
            "attack “stacked” lost by that.",
        ),
    ]
    if number := findings.numbers:
        rows = [
            [name, "{} ({} to {})".format(*map(phrases.amount, astuple(error)))]
            for name, error in number.typical_error.items()
        ]
        header = ["attack", "mean absolute error (95% interval)"]
        users = counted(number.scored_users, "user")
        tables.append(TextTable(f"Estimates of the number, for {users}", header, rows))
    explained = [phrases.explain_attacks(findings.methods, METHODS)] if scored else []
    return Section(title, explained, charts, tables)


def _calibration_chart(findings: InferFindings) -> Iterator[Lines]:
    if not (exposure := findings.exposure):
        return
    claimed = [score for score, _ in exposure.reliability]
    yield Lines(
        "Does the attack know how sure it is?",
        "probability that it gives its guess",
        "share that is right",
        [
            Line("stacked", claimed, [right for _, right in exposure.reliability]),
            Line("ideal", claimed, claimed, dashed=True),
        ],
        caption=f"Its probabilities are off by {exposure.calibration_error:.3f} on average. "
        + STACKED,
    )


def _convergence_chart(findings: InferFindings, tolerance: float) -> Iterator[Lines]:
    lines = [
        Line(name, list(range(1, len(trace.errors) + 1)), trace.errors)
        for name, trace in findings.propagation.items()
        if any(trace.errors)
    ]
    if lines:
        yield Lines(
            "Did the attacks run to their end?",
            "step",
            "relative change",
            [*lines, flat("stopping rule", lines, tolerance)],
            log_y=True,
            caption="An attack that spreads its guesses along friendships has finished when its "
            "line falls below the stopping rule. "
            + phrases.explain_attacks(findings.propagation, METHODS),
        )
