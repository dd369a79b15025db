"""The charts and tables in the report of `reconstruct` on queries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.microdata.reconstruct.findings import (
    AttackScore,
    Reconstruction,
    ReconstructionLevel,
    RiskAtQueries,
)
from leakgauge.report.page import Bars, Chart, Line, Lines, Section, TextTable, flat
from leakgauge.report.phrases import basics, counts, patterns, terms

MOST_BARS = 12
ERROR_AXIS = "error of an answer"
SINGLE_TARGET_FORMS = {
    "as-written": "a random multiple of the hash",
    "with-offset": "a random multiple of the hash, plus a random number",
}


def _best(level: ReconstructionLevel) -> AttackScore:
    return level.attacks[level.strongest_attack]


def levels_table(found: Reconstruction, max_risk: float | None) -> TextTable:
    return counts.levels_table(
        found.levels,
        {
            "right": lambda level: f"{_best(level).accuracy.estimate:.1%}",
            "certain": lambda level: f"{level.certain:,}",
        },
        max_risk,
        f"{counts.RIGHT} {counts.CERTAIN}",
    )


def growth_chart(found: Reconstruction) -> Iterator[Lines]:
    grown, lines = [level for level in found.levels if len(level.growth) > 1], []
    for level in grown:
        if points := [(step.queries, step.risk) for step in level.growth if step.risk]:
            lines.append(Line(level.spec, [x for x, _ in points], [risk for _, risk in points]))
    if lines:
        yield Lines(
            "How the risk grows with the number of queries",
            "queries",
            "risk",
            [*lines, flat("limit", lines, found.margin)],
            log_x=True,
            whole_scale=True,
            caption=counts.defenses_caption(grown),
        )


def growth_table(found: Reconstruction) -> TextTable:
    def cell(step: RiskAtQueries | None) -> str:
        if step is None or step.risk is None:
            return "-"
        is_undecided = step.risk.estimate <= found.margin < step.risk.high
        return f"{step.risk.estimate:.2f}{'?' if is_undecided else ''}"

    grown = [level for level in found.levels if len(level.growth) > 1]
    asked = sorted({step.queries for level in grown for step in level.growth})
    rows = []
    for level in grown:
        steps = {step.queries: step for step in level.growth}
        most = basics.number(level.holds_up_to, ",")
        rows.append([level.spec, *(cell(steps.get(queries)) for queries in asked), most])
    return TextTable(
        "The risk with each number of queries",
        ["defense", *(f"{queries:,}" for queries in asked), "withstands"],
        rows,
        printed=True,
        caption=f"A question mark means that the interval reaches past {found.margin:g}. The last "
        "column is the most queries tried at which the risk stays within that.",
    )


def accuracy_charts(found: Reconstruction) -> Iterator[Bars]:
    guessing = found.baselines["commoner value"].accuracy
    if len(found.levels) == 1:
        right = {name: score.accuracy for name, score in found.levels[0].attacks.items()}
        caption = terms.explain_attacks(right, terms.COUNT_ATTACKS)
        title = "Each attack beside blind guessing"
    elif len(found.levels) <= MOST_BARS:
        right = {level.spec: _best(level).accuracy for level in found.levels}
        caption = counts.defenses_caption(found.levels)
        title = "The most accurate attack under each defense"
    else:
        return
    bars = {"guessing": guessing} | right
    yield Bars(title, "secrets that are right", bars, "guessing", caption=caption)


def attacks_in_detail(found: Reconstruction) -> Section:
    attacks = list(found.levels[0].attacks)
    by_attack = TextTable(
        "The secrets that each attack gets right",
        ["defense", *attacks, "rarer value found by the best"],
        [
            [
                level.spec,
                *(f"{level.attacks[name].accuracy.estimate:.1%}" for name in attacks),
                f"{_best(level).rare_recall.estimate:.0%}",
            ]
            for level in found.levels
        ],
    )
    tables = [
        counts.views_table(found.levels),
        patterns.baselines_table(found),
        *_single_target_table(found),
        by_attack,
    ]
    explained = terms.explain_attacks(attacks, terms.COUNT_ATTACKS)
    charts = list(_against_error(found))
    return Section("The attacks in detail", [explained, terms.COUNT_ERROR], charts, tables)


def _against_error(found: Reconstruction) -> Iterator[Chart]:
    kinds, attacks = counts.by_kind(found.levels), list(found.levels[0].attacks)
    if not kinds:
        return
    guessing = found.baselines["commoner value"].accuracy.estimate

    def line(
        label: str,
        levels: Sequence[ReconstructionLevel],
        attack: str | None = None,
        figure: str = "accuracy",
    ) -> Line:
        scores = [level.attacks[attack] if attack else _best(level) for level in levels]
        return Line(
            label,
            [level.cost for level in levels],
            [getattr(score, figure) for score in scores],
            joined=MECHANISMS[levels[0].defense].is_monotone,
        )

    def chart(title: str, lines: list[Line]) -> Lines:
        lines.append(flat("guessing", lines, guessing))
        return Lines(title, ERROR_AXIS, "share of secrets right", lines, log_x=True)

    yield chart(
        "The most accurate attack, against each defense",
        [line(kind, levels) for kind, levels in kinds.items()],
    )
    yield Lines(
        "Rows with the rarer value that it finds",
        ERROR_AXIS,
        "share of those rows",
        [line(kind, levels, figure="rare_recall") for kind, levels in kinds.items()],
        log_x=True,
    )
    if "least-squares" in attacks:
        lines = [line(kind, levels, "least-squares") for kind, levels in kinds.items()]
        yield chart("The attack “least-squares”, against each defense", lines)
    for kind, levels in kinds.items():
        lines = [line(attack, levels, attack) for attack in attacks]
        yield chart(f"Each attack, against “{kind}”", lines)


def _single_target_table(found: Reconstruction) -> Iterator[TextTable]:
    if attack := found.single_target:
        yield TextTable(
            "An attacker who knows the public columns of only one person",
            ["each query is built from", "secrets right"],
            [
                [SINGLE_TARGET_FORMS[form], accuracy.percent()]
                for form, accuracy in attack.accuracy.items()
            ],
            caption=f"It asks {attack.queries:,} queries about a hash of the public columns, and "
            f"gets exact answers. {attack.colliding.estimate:.0%} of the rows share their hash "
            "with another. This attack does not count towards the risk.",
        )
