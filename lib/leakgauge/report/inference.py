"""An attribute-inference audit in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.attributes.audit import Findings
from leakgauge.attributes.breakdown import Band
from leakgauge.attributes.exposure import Exposure
from leakgauge.attributes.methods import METHODS
from leakgauge.attributes.settings import InferSettings
from leakgauge.report import wording
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable, flat
from leakgauge.statistics import wilson

MOST_VALUES = 20
ASSUMPTIONS = (
    "Nothing from outside this data, and no other attribute. An attacker who has more can do "
    "better.",
    "The score comes from users who disclosed the attribute, who may differ from those who did "
    "not.",
)


def page(findings: Findings, settings: InferSettings, generated: bool) -> Page:
    shape, origin = findings.graph, "a generated network" if generated else "a network"
    return Page(
        f"Inferring {settings.attribute!r} in {origin} of {shape['users']:,} users",
        list(_verdict(findings, settings.attribute)),
        [*_scores(findings), *_for_whom(findings), *_convergence(findings, settings.tolerance)],
        [table for table in _tables(findings) if table.rows],
        [
            f"All {shape['edges']:,} friendships and all {shape['behaviors']:,} behaviors.",
            f"The attribute of {findings.counts['training_users']:,} users who disclosed it.",
            *ASSUMPTIONS,
        ],
    )


def _verdict(findings: Findings, attribute: str) -> Iterator[str]:
    risk, name = findings.risk, findings.strongest_method
    if risk is None or name is None:
        yield wording.UNJUDGED
        return
    attack, guess = (findings.methods[method].top_k[0].precision for method in (name, "random"))
    yield (
        f"The strongest attack, {name}, is right for {attack.estimate:.1%} of users; guessing, "
        f"for {guess.estimate:.1%}."
    )
    yield wording.risk_sentence(risk)
    for least, found in findings.exposure.at_precision.items() if findings.exposure else ():
        if found and float(least) > guess.estimate:
            yield (
                f"Keeping its surest guesses, stacked infers {found.coverage.percent(0)} of users "
                f"at {float(least):.0%} precision: {found.predicted_users:,} of those predicted "
                "for."
            )
    yield (
        f"Publishing this data gives away {attribute!r} for users who hid it. "
        "The defend job finds how much must be withheld."
        if risk.low > 0
        else wording.NO_PROOF
    )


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


def _confidence(exposure: Exposure, baseline: float) -> Iterator[Lines]:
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
