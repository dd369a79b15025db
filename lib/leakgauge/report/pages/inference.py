"""An attribute-inference audit in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace

from leakgauge.attributes.audit import Findings
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.scoring.breakdown import Band
from leakgauge.attributes.scoring.exposure import ConfidentGuesses
from leakgauge.attributes.settings import InferSettings
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable, flat
from leakgauge.report.phrases import coverage, views, wording
from leakgauge.statistics import verdict, wilson
from leakgauge.tables.schema import quoted

MOST_VALUES = 20
NAMED_KINDS = 3


def page(
    findings: Findings, settings: InferSettings, generated: bool, max_risk: float | None
) -> Page:
    """With several attributes each has its tables, and the riskiest has the charts."""
    shape, origin = findings.graph, "a generated network" if generated else "a network"
    each = findings.attributes or {findings.attribute: findings}
    riskiest, several = each[findings.attribute], len(each) > 1
    charts = [*_scores(riskiest), *_for_whom(riskiest), *_convergence(riskiest, settings.tolerance)]
    tables = [
        replace(table, title=f"{name!r}: {table.title}", printed=False) if several else table
        for name, own in each.items()
        for table in _tables(own)
        if table.rows
    ]
    not_covered = {name: own.not_covered for name, own in each.items()}
    return Page(
        f"Inferring {quoted(list(each))} in {origin} of {shape['users']:,} users",
        list(_verdict(findings)),
        [replace(own, title=f"{findings.attribute!r}: " * several + own.title) for own in charts],
        [_attributes_table(each, max_risk), *tables] if several else tables,
        list(_assumptions(each, settings)),
        on_verdict=coverage.on_verdict(not_covered, settings, findings.risk, max_risk),
    )


def _assumptions(each: Mapping[str, Findings], settings: InferSettings) -> Iterator[str]:
    first = next(iter(each.values()))
    edges = "links, and who follows whom," if first.directed else "friendships"
    yield f"All {first.graph['edges']:,} {edges} and all {first.graph['behaviors']:,} behaviors."
    for name, own in each.items():
        hidden = own.counts["scored_users"] + own.counts["targets_left_out"]
        users = own.counts["labelled_users"] - hidden // (settings.folds or 1)
        others = quoted(own.other_attributes)
        yield (
            f"The {name!r} of {users:,} users who disclosed it, and "
            + (f"everyone's other attributes: {others}." if others else "no other attribute.")
        )
    yield from coverage.ASSUMPTIONS


def _verdict(findings: Findings) -> Iterator[str]:
    if findings.risk is None:
        yield wording.UNJUDGED
        return
    riskiest = findings.attributes.get(findings.attribute, findings)
    yield from _headline(riskiest)
    yield wording.risk_sentence(findings.risk)
    yield from _details(riskiest)
    for name, own in findings.attributes.items():
        if own is not riskiest:
            said = [*_headline(own), *_typical_error(own), *_evidence(own)]
            yield f"On {name!r}: {' '.join(said)}"
    each = findings.attributes or {findings.attribute: findings}
    leaking = [name for name, own in each.items() if own.risk and own.risk.low > 0]
    yield (
        f"Publishing this data gives away {quoted(leaking)} for users who hid it. "
        "The defend job finds how much must be withheld."
        if leaking
        else wording.NO_PROOF
    )


def _headline(findings: Findings) -> Iterator[str]:
    if findings.risk and findings.headline:
        yield views.headline_sentence(findings.headline, findings.risk, repr(findings.attribute))
    else:
        yield wording.UNJUDGED


def _details(findings: Findings) -> Iterator[str]:
    yield from _typical_error(findings)
    if name := findings.strongest_method:
        attack, guess = (findings.methods[own].top_k[0].precision for own in (name, "random"))
        if findings.headline and findings.headline.view != "average":
            yield (
                f"On average the strongest attack, {name}, names the exact value for "
                f"{attack.estimate:.1%} of users; guessing, for {guess.estimate:.1%}."
            )
        for least, found in findings.exposure.at_precision.items() if findings.exposure else ():
            if found and float(least) > guess.estimate:
                yield (
                    f"Keeping its surest guesses, stacked infers {found.coverage.percent(0)} of "
                    f"users at {float(least):.0%} precision or more, as {found.scored_users:,} "
                    f"scored users show. That is {found.predicted_users:,} of those predicted for."
                )
    yield from _evidence(findings)


def _typical_error(findings: Findings) -> Iterator[str]:
    errors = dict(findings.numbers.typical_error) if findings.numbers else {}
    if len(errors) > 1:
        guessing = errors.pop("random").estimate
        name = min(errors, key=lambda own: errors[own].estimate)
        yield (
            f"Read as a number, the estimate of {name} is typically off by "
            f"{_amount(errors[name].estimate)}; guessing the median, by {_amount(guessing)}."
        )


def _amount(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e15 else f"{number:.3g}"


def _evidence(findings: Findings) -> Iterator[str]:
    if heaviest := findings.evidence[:NAMED_KINDS]:
        kinds = ", ".join(f"{own.kind} ({own.share:.0%})" for own in heaviest)
        yield f"The evidence that gives most away: {kinds}."


def _attributes_table(each: Mapping[str, Findings], max_risk: float | None) -> TextTable:
    header = ["attribute", "worst view", "risk (95% interval)"]
    rows = [
        [name, own.headline.view if own.headline else "-", str(own.risk or "-")]
        + ([] if max_risk is None else [verdict(own.risk, max_risk, own.trusted, own.risks)])
        for name, own in each.items()
    ]
    header += ["verdict"] * (max_risk is not None)
    return TextTable("The risk for each attribute", header, rows, printed=True)


def _scores(findings: Findings) -> Iterator[Bars | Lines]:
    scored = {name: score.top_k for name, score in findings.methods.items() if score.top_k}
    if not scored:
        return
    first = {name: top[0].precision for name, top in scored.items()}
    yield Bars("How often the first guess is right", "top-1 precision", first, "random")
    if findings.exposure:
        yield from _confidence(findings.exposure, first["random"].estimate)
    for figure, axis in [("precision", "precision"), ("recall", "recall"), ("f_score", "F-score")]:
        lines = [
            Line(
                name,
                [top.k for top in tops],
                [getattr(top, figure) for top in tops],
                name == "random",
            )
            for name, tops in scored.items()
        ]
        if len(scored["random"]) > 1:
            yield Lines(f"The K best guesses: {axis}", "K", axis, lines)


def _confidence(exposure: ConfidentGuesses, baseline: float) -> Iterator[Lines]:
    if not (exposure.curve and exposure.reliability):
        return
    curve = [
        Line(
            "stacked",
            [p.coverage.estimate for p in exposure.curve],
            [p.precision for p in exposure.curve],
        )
    ]
    title = "Precision when only the surest guesses are kept"
    yield Lines(
        title, "share of users guessed at", "precision", [*curve, flat("guessing", curve, baseline)]
    )
    scores = [score for score, _ in exposure.reliability]
    lines = [
        Line("stacked", scores, [right for _, right in exposure.reliability]),
        Line("ideal", scores, scores, True),
    ]
    yield Lines(
        f"Calibration (expected error {exposure.calibration_error:.3f})",
        "score",
        "share right",
        lines,
    )


def _for_whom(findings: Findings) -> Iterator[Bars | Lines]:
    users = findings.counts["training_users"]
    shown = {own["value"]: own["training_users"] for own in findings.values[:MOST_VALUES]}
    if shown:
        shares = {value: wilson(holders / users, users) for value, holders in shown.items()}
        yield Bars("The commonest values", "share of training users", shares)
    name = findings.strongest_method
    if name is None:
        return
    parts = findings.breakdowns[name]
    if precisions := {
        s.value: s.precision for s in parts.values if s.precision and s.value in shown
    }:
        yield Bars(f"Precision of {name} for each of them", "top-1 precision", precisions)
    if parts.correlation:
        known = [
            (s.training_users, s.precision.estimate)
            for s in parts.values
            if s.precision and s.training_users
        ]
        points = Line("", [x for x, _ in known], [y for _, y in known], joined=False)
        title = f"Precision against population: correlation {parts.correlation}"
        yield Lines(title, "training users with the value", "top-1 precision", [points], log_x=True)
    for what, bands in [("friends", parts.by_friends), ("behaviors", parts.by_behaviors)]:
        if len(risks := {band.band: band.risk for band in bands if band.risk}) > 1:
            yield Bars(f"Risk by number of {what}", f"risk under {name} (guessing is 0)", risks)


def _convergence(findings: Findings, tolerance: float) -> Iterator[Lines]:
    lines = [
        Line(name, list(range(1, len(trace.errors) + 1)), trace.errors)
        for name, trace in findings.propagation.items()
        if any(trace.errors)
    ]
    if lines:
        limit = flat("stopping rule", lines, tolerance)
        yield Lines("Convergence", "step", "relative change", [*lines, limit], log_y=True)


def _tables(findings: Findings) -> Iterator[TextTable]:
    methods, scored = findings.methods.items(), findings.counts["scored_users"]
    yield views.views_table(findings.risks, findings.groups)
    if number := findings.numbers:
        yield TextTable(
            f"Estimates of the number, for {number.scored_users:,} users",
            ["method", "mean absolute error (95% interval)"],
            [
                [name, "{} ({} to {})".format(*map(_amount, astuple(error)))]
                for name, error in number.typical_error.items()
            ],
        )
    yield TextTable(
        "What stacked loses when one kind of evidence is shuffled",
        ["evidence", "share of all that it loses"],
        [[own.kind, f"{own.share:.0%}"] for own in findings.evidence],
    )
    yield TextTable(
        f"First guesses for {scored:,} users whose answer was hidden from the attack",
        ["method", "what it uses", "right (95% interval)"],
        [
            [name, METHODS[name].knows, s.top_k[0].precision.percent()]
            for name, s in methods
            if s.top_k
        ],
        printed=True,
    )
    yield TextTable(
        "The K best guesses",
        ["method", "K", "precision", "recall", "F-score"],
        [
            [name, *map(str, (t.k, t.precision, t.recall, t.f_score))]
            for name, s in methods
            for t in s.top_k
        ],
    )
    if name := findings.strongest_method:
        parts = findings.breakdowns[name]
        yield _bands(f"{name} by number of friends", "friends", parts.by_friends)
        yield _bands(f"{name} by number of behaviors", "behaviors", parts.by_behaviors)
    yield wording.counts_table(findings.counts)


def _bands(title: str, what: str, bands: list[Band]) -> TextTable:
    rows = [
        [b.band, f"{b.users:,}", b.precision.percent(), f"{b.baseline.estimate:.1%}"] for b in bands
    ]
    return TextTable(title, [what, "users", "right", "guessing"], rows if len(rows) > 1 else [])
