"""An audit of statistics about a secret column in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.counts.defenses.mechanisms import MECHANISMS
from leakgauge.levels import riskiest
from leakgauge.microdata.reconstruct.audit import Reconstruction
from leakgauge.microdata.reconstruct.sweep import AttackScore, ReconstructionLevel
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable, flat
from leakgauge.report.phrases import bits, privacy, wording

RMSE = "RMSE of the answers"
PATTERN_KNOWN = " It does not cover the pattern, which was taken to be known."
NARROWER = "To narrow the interval, raise --trials."


def page(found: Reconstruction, settings: ReconstructSettings) -> Page:
    secret, max_risk = settings.secret, settings.max_risk
    queries = "the holder's own queries" if found.own_queries else "random queries"
    reach = f"The pass is for {found.queries:,} answers. More would give more away."
    if found.baseline == "pattern":
        reach += PATTERN_KNOWN
    return Page(
        f"Reconstructing {secret!r} for {found.rows:,} rows from {found.queries:,} answers",
        [
            *_verdict(found, secret),
            *privacy.sentences(found.levels, found.margin, privacy.CHANGED_SECRET, found.rows),
            *privacy.release_sentences(found.release, settings.write_release),
        ],
        [*privacy.charts(found.levels, found.margin), *_charts(found)],
        [table for table in _tables(found, max_risk) if table.rows],
        [
            f"Every row's public columns, and the answers to {found.queries:,} of {queries}. More "
            "queries would average a defense away.",
            "The defense and its level, and which rows a fixed sample holds; not the noise drawn.",
            "How the secret goes with the public columns, as far as other people show it."
            if found.baseline == "pattern"
            else "Of how the secret goes with the public columns, only what the answers teach.",
        ],
        on_verdict=bits.on_verdict(found, found.levels, reach, [NARROWER] * found.trusted),
    )


def _best(level: ReconstructionLevel) -> AttackScore:
    return level.attacks[level.strongest_attack]


def _verdict(found: Reconstruction, secret: str) -> Iterator[str]:
    worst = riskiest(found.levels)
    answers = f"answers under {worst.spec}" if worst.level else "exact answers"
    yield (
        f"From {answers}, {worst.strongest_attack} gets {_best(worst).accuracy.estimate:.1%} of "
        f"the secrets right, and finds {_best(worst).rare_recall.estimate:.0%} of the "
        f"{found.rare_rows:,} rows with the rarer value. Always guessing the commoner one gets "
        f"{found.baselines['commoner value'].accuracy.estimate:.1%}, and finds none."
    )
    yield from bits.risk_sentences(found, found.levels, repr(secret))
    yield from _pattern(found)
    yield from _growth(found)
    advised = {advice.spec for advice in found.protection.values()}
    stopping = [_advice(level) for level in found.levels if level.spec in advised]
    if stopping:
        yield (
            f"With {found.queries:,} answers, the most accurate levels that keep the risk within "
            f"{found.margin:g} are {', '.join(stopping)}. Use only a level that was run."
        )
    else:
        yield (
            f"No level tried keeps the risk within {found.margin:g}. Try higher "
            "ones, or more --trials."
        )
    if found.common:
        yield (
            "Rounding, noise and subsampling all stop the attack at an RMSE of "
            f"{found.common.rmse:.3g}: {', '.join(found.common.specs)}."
        )


def _advice(level: ReconstructionLevel) -> str:
    certain = f"; it discloses {level.certain:,} for certain" * bool(level.certain)
    return f"{level.spec if level.level else 'the exact answers'} (RMSE {level.cost:.3g}{certain})"


def _pattern(found: Reconstruction) -> Iterator[str]:
    """How much of the risk anyone could have who knew only how the columns go together."""
    alone = {view: risk for view, risk in found.pattern_risks.items() if risk is not None}
    figures = ", ".join(f"{risk:.2f} in {view}" for view, risk in alone.items())
    if not alone:
        yield "The public columns show no pattern in the secret, so none of the risk is pattern."
    elif found.baseline == "pattern":
        yield (
            f"The pattern of the secret in the public columns alone has a risk of {figures}. It is "
            "taken to be known, so the risk above is what the answers add about individuals."
        )
    else:
        view, risk = found.headline and found.headline.view, found.risk
        part = ""
        if view in alone and risk and risk.low > 0:
            part = f", which is {min(1, alone[view] / risk.estimate):.0%} of the risk above"
        yield (
            f"The pattern of the secret in the public columns alone has a risk of {figures}{part}. "
            "If you mean to publish that pattern, --baseline pattern measures the rest."
        )


def _growth(found: Reconstruction) -> Iterator[str]:
    grown = [level for level in found.levels if len(level.growth) > 1]
    if holding := [
        f"{level.spec} up to {level.holds_up_to:,}"
        + " (the most tried)" * (level.holds_up_to == level.growth[-1].queries)
        for level in grown
        if level.holds_up_to
    ]:
        yield (
            f"More queries give more away. The risk stays within {found.margin:g} for so many: "
            f"{', '.join(holding)}."
        )
    elif grown:
        yield f"With no number of queries tried does a level keep the risk within {found.margin:g}."


def _charts(found: Reconstruction) -> Iterator[Bars | Lines]:
    curves = [
        Line(level.spec, [own.queries for own in points], [own.risk for own in points if own.risk])
        for level in found.levels
        if len(points := [own for own in level.growth if own.risk]) > 1
    ]
    if curves:
        curves.append(flat("threshold", curves, found.margin))
        yield Lines("How the risk grows with the queries", "queries", "risk", curves, log_x=True)
    baseline = found.baselines["commoner value"].accuracy
    if len(found.levels) <= 12:
        bars = {"guessing": baseline} | {
            level.spec: _best(level).accuracy for level in found.levels
        }
        yield Bars("Secrets recovered by the strongest attack", "share of rows", bars, "guessing")
    kinds: dict[str, list[ReconstructionLevel]] = {}
    for level in sorted(found.levels, key=lambda level: level.cost):
        if level.cost > 0:
            kinds.setdefault(level.defense, []).append(level)
    if not kinds:
        return

    def line(
        label: str, levels: Sequence[ReconstructionLevel], attack: str | None, figure: str
    ) -> Line:
        scores = [level.attacks[attack] if attack else _best(level) for level in levels]
        costs, is_monotone = (
            [level.cost for level in levels],
            MECHANISMS[levels[0].defense].is_monotone,
        )
        return Line(label, costs, [getattr(score, figure) for score in scores], joined=is_monotone)

    def chart(title: str, lines: list[Line]) -> Lines:
        guessing = flat("guessing", lines, baseline.estimate)
        return Lines(title, RMSE, "share recovered", [*lines, guessing], log_x=True)

    yield chart(
        "All defenses: the strongest attack",
        [line(k, own, None, "accuracy") for k, own in kinds.items()],
    )
    recalls = [line(kind, own, None, "rare_recall") for kind, own in kinds.items()]
    yield Lines(
        "All defenses: rows with the rarer value found", RMSE, "share found", recalls, log_x=True
    )
    attacks = list(found.levels[0].attacks)
    if "least-squares" in attacks:
        lines = [line(kind, own, "least-squares", "accuracy") for kind, own in kinds.items()]
        yield chart("All defenses: the homework's least squares", lines)
    for kind, own in kinds.items():
        yield chart(f"Under {kind}", [line(attack, own, attack, "accuracy") for attack in attacks])


def baselines_table(found: Reconstruction) -> TextTable:
    return TextTable(
        "Without any release",
        ["guess from", "right", "rarer value found"],
        [
            [name, b.accuracy.percent(), b.rare_recall.percent(0)]
            for name, b in found.baselines.items()
        ],
        printed=True,
    )


def _tables(found: Reconstruction, max_risk: float | None) -> Iterator[TextTable]:
    yield baselines_table(found)
    if bonus := found.single_target:
        yield TextTable(
            f"One target at a time, from {bonus.queries:,} exact answers; "
            f"{bonus.colliding.estimate:.0%} share their hash with another row",
            ["form", "right"],
            [[form, accuracy.percent()] for form, accuracy in bonus.accuracy.items()],
            printed=True,
        )
    columns = {"RMSE": lambda level: f"{level.cost:.3g}"}
    for name in found.levels[0].attacks:
        columns[name] = lambda level, name=name: f"{level.attacks[name].accuracy.estimate:.3f}"  # type: ignore[misc]
    columns["rarer found"] = lambda level: f"{_best(level).rare_recall.estimate:.2f}"
    columns["certain"] = lambda level: f"{level.certain:,}"
    columns |= privacy.columns(found.levels)
    yield wording.levels_table("Share of secrets recovered", found.levels, columns, max_risk)
    yield bits.views_table(found.levels)
    yield _growth_table(found)


def _growth_table(found: Reconstruction) -> TextTable:
    grown = [level for level in found.levels if len(level.growth) > 1]
    asked = sorted({own.queries for level in grown for own in level.growth})
    rows = []
    for level in grown:
        cells = {
            own.queries: f"{risk.estimate:.2f}" + "?" * (risk.estimate <= found.margin < risk.high)
            for own in level.growth
            if (risk := own.risk)
        }
        most = wording.number(level.holds_up_to, ",")
        rows.append([level.spec, *(cells.get(queries, "-") for queries in asked), most])
    title = f"The risk with each number of queries (? may be above {found.margin:g})"
    header = ["defense", *(f"{queries:,}" for queries in asked), "holds up to"]
    return TextTable(title, header, rows, printed=True)
