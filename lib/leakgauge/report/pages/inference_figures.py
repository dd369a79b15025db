"""The charts and tables in the report of `infer`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace

from leakgauge.attributes.audit import InferFindings
from leakgauge.attributes.scoring.breakdown import ActivityBand, Breakdown
from leakgauge.report.page import Bars, Chart, Line, Lines, Section, TextTable, flat
from leakgauge.report.phrases import basics, terms, views
from leakgauge.sentences import counted
from leakgauge.statistics import verdict, wilson

MOST_VALUES = 20
STACKED = terms.explain_attacks(["stacked"], terms.GRAPH_ATTACKS)
# The AttriInfer paper's figures for an attacker who makes K guesses about each user.
TOP_K_FIGURES = {
    "precision": ("precision", "Precision is the share of the guesses that are right."),
    "recall": ("recall", "Recall is the share of users' true values that are among the guesses."),
    "f_score": ("F-score", "The F-score balances precision and recall; higher is a worse leak."),
}


def evidence(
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
    return Section(basics.EVIDENCE, list(_best_attack(riskiest)), charts, tables)


def details(by_attribute: Mapping[str, InferFindings], tolerance: float) -> Iterator[Section]:
    for name, findings in by_attribute.items():
        of = f" ({name!r})" if len(by_attribute) > 1 else ""
        yield _for_whom(findings, f"Which users are most at risk{of}")
        yield _attacks(findings, f"The attacks in detail{of}", len(by_attribute) > 1)
        yield Section(
            f"Checks on the run{of}",
            charts=[*_calibration_chart(findings), *_convergence_chart(findings, tolerance)],
            tables=[basics.counts_table(findings.counts)],
        )


def _best_attack(findings: InferFindings) -> Iterator[str]:
    if headline := findings.headline:
        meaning = terms.GRAPH_ATTACKS.get(headline.attack)
        yield (
            f"The {findings.attribute!r} of {counted(findings.counts['scored_users'], 'user')} "
            "was hidden from the attacks, and their guesses were scored against it. The risk is "
            f"that of the attack “{headline.attack}”" + (f", which {meaning}." if meaning else ".")
        )


def _explained(findings: InferFindings) -> str:
    return terms.explain_attacks(findings.methods, terms.GRAPH_ATTACKS)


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
            [name, score.top_k[0].precision.percent(), terms.GRAPH_ATTACKS[name]]
            for name, score in findings.methods.items()
            if score.top_k
        ],
    )


def _first_guesses_chart(findings: InferFindings) -> Iterator[Bars]:
    right = {
        name: score.top_k[0].precision for name, score in findings.methods.items() if score.top_k
    }
    if right:
        title = "Each attack beside blind guessing"
        yield Bars(title, "first guesses that are right", right, "random")


def _surest_guesses_chart(findings: InferFindings) -> Iterator[Lines]:
    if not (findings.exposure and (curve := findings.exposure.curve)):
        return
    shares = [point.coverage.estimate for point in curve]
    lines = [Line("stacked", shares, [point.precision for point in curve])]
    guessing = findings.methods["random"].top_k[0].precision.estimate
    yield Lines(
        "An attacker who keeps only the surest guesses",
        "share of users for whom a guess is kept",
        "share that is right",
        [*lines, flat("guessing", lines, guessing)],
        whole_scale=True,
        caption=f"Towards the left, it keeps fewer and surer guesses. {STACKED}",
    )


def _for_whom(findings: InferFindings, title: str) -> Section:
    users = findings.counts["training_users"]
    holders = {value["value"]: value["training_users"] for value in findings.values[:MOST_VALUES]}
    shares = {value: wilson(count / users, users) for value, count in holders.items()}
    charts: list[Chart] = [Bars("The commonest values", "users whose value is known", shares)]
    tables = [views.views_table(findings.risks, findings.groups, "The risk in each view")]
    if not (attack := findings.strongest_method):
        return Section(title, charts=charts, tables=tables)
    breakdown = findings.breakdowns[attack]
    right = {
        score.value: score.precision
        for score in breakdown.values
        if score.precision and score.value in holders
    }
    charts.append(Bars("How often a guess of each value is right", "guesses that are right", right))
    charts += correlation_chart(breakdown)
    for what, bands in [("friends", breakdown.by_friends), ("behaviors", breakdown.by_behaviors)]:
        risks = {band.band: band.risk for band in bands if band.risk}
        charts.append(Bars(f"The risk by number of {what}", "risk", risks, is_risk=True))
        tables.append(_bands_table(what, bands))
    about = (
        f"The figures by value, friends and behaviors are those of the attack “{attack}”, which "
        f"{terms.GRAPH_ATTACKS[attack]}. {terms.BEHAVIORS}"
    )
    return Section(title, [about], charts, tables)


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
    rows = [
        [band.band, f"{band.users:,}", band.precision.percent(), f"{band.baseline.estimate:.1%}"]
        for band in bands
    ]
    header = [what, "users scored", "attack is right", "guessing is right"]
    return TextTable(f"First guesses by number of {what}", header, rows if len(rows) > 1 else [])


def _attacks(findings: InferFindings, title: str, with_first_guesses: bool) -> Section:
    scored = {name: score.top_k for name, score in findings.methods.items() if score.top_k}
    charts: list[Chart] = [*_first_guesses_chart(findings)]
    charts += [
        Lines(
            f"With several guesses for each user: {axis}",
            "guesses for each user",
            axis,
            [
                Line(
                    name,
                    [top.k for top in tops],
                    [getattr(top, figure) for top in tops],
                    dashed=name == "random",
                )
                for name, tops in scored.items()
            ],
            caption=meaning,
        )
        for figure, (axis, meaning) in TOP_K_FIGURES.items()
    ]
    tables = [_first_guesses_table(findings)] if with_first_guesses else []
    tables += [
        TextTable(
            "With several guesses for each user",
            ["attack", "guesses", "precision", "recall", "F-score"],
            [
                [name, *map(str, (top.k, top.precision, top.recall, top.f_score))]
                for name, tops in scored.items()
                for top in tops
            ],
            caption=" ".join(meaning for _, meaning in TOP_K_FIGURES.values()),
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
            [name, "{} ({} to {})".format(*map(basics.amount, astuple(error)))]
            for name, error in number.typical_error.items()
        ]
        header = ["attack", "mean absolute error (95% interval)"]
        users = counted(number.scored_users, "user")
        tables.append(TextTable(f"Estimates of the number, for {users}", header, rows))
    return Section(title, [_explained(findings)] if scored else [], charts, tables)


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
            + terms.explain_attacks(findings.propagation, terms.GRAPH_ATTACKS),
        )
