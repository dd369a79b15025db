"""An audit of statistics about a secret column in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.microdata.reconstruction import Reconstruction
from leakgauge.microdata.sweep import AttackScore, ReconstructionLevel
from leakgauge.report import wording
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable, flat

RMSE = "RMSE of the answers"


def page(found: Reconstruction, secret: str, max_risk: float | None) -> Page:
    queries = "the holder's own queries" if found.own_queries else "random queries"
    return Page(
        f"Reconstructing {secret!r} for {found.rows:,} rows from {found.queries:,} answers",
        list(_verdict(found)),
        list(_charts(found)),
        [table for table in _tables(found, max_risk) if table.rows],
        [
            f"Every row's public columns, and the answers to {found.queries:,} of {queries}. More "
            "queries would average a defense away.",
            "The defense and its level, and which rows a fixed sample holds; not the noise drawn.",
            "Nothing of how the secret goes with the public columns. --reference measures that "
            "apart.",
        ],
    )


def _best(level: ReconstructionLevel) -> AttackScore:
    return level.attacks[level.strongest_attack]


def _verdict(found: Reconstruction) -> Iterator[str]:
    assert found.risk is not None
    worst = wording.riskiest(found.levels)
    answers = f"answers under {worst.spec}" if worst.level else "exact answers"
    yield (
        f"From {answers}, {worst.strongest_attack} gets {_best(worst).accuracy.estimate:.1%} of "
        f"the secrets right, and finds {_best(worst).rare_recall.estimate:.0%} of the "
        f"{found.rare_rows:,} rows with the rarer value. Always guessing the commoner one gets "
        f"{found.baselines['commoner value'].accuracy.estimate:.1%}, and finds none."
    )
    yield wording.risk_sentence(found.risk)
    stopping = [f"{p.spec} (RMSE {p.rmse:.3g})" for p in found.protection.values() if p.spec]
    if stopping:
        yield (
            f"The most accurate levels at which the risk's upper bound is under {found.margin:g}: "
            f"{', '.join(stopping)}. Use only a level that was run."
        )
    else:
        yield (
            f"No level tried holds the risk's upper bound under {found.margin:g}. Try higher "
            "ones, or more --trials."
        )
    if found.common:
        yield (
            "Rounding, noise and subsampling all stop the attack at an RMSE of "
            f"{found.common.rmse:.3g}: {', '.join(found.common.specs)}."
        )


def _charts(found: Reconstruction) -> Iterator[Bars | Lines]:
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


def _tables(found: Reconstruction, max_risk: float | None) -> Iterator[TextTable]:
    yield TextTable(
        "Without any release",
        ["guess from", "right", "rarer value found"],
        [
            [name, b.accuracy.percent(), b.rare_recall.percent(0)]
            for name, b in found.baselines.items()
        ],
        printed=True,
    )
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
    yield wording.levels_table("Share of secrets recovered", found.levels, columns, max_risk)
