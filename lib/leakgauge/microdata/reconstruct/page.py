"""What only the report of `reconstruct` says: of any release, of queries, and of tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from leakgauge.counts.sweep_page import (
    ERROR,
    SECRET_ATTACKS,
    Accuracy,
    OwnParts,
    against_error,
    by_kind,
    defenses_caption,
    error_of,
    limit_queries,
    more_noise,
    sweep_page,
    under,
    with_meaning,
)
from leakgauge.levels import Level, deciding, passing, riskiest
from leakgauge.microdata.reconstruct.scoring import AttackScore, Reconstruction
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.table_estimates import TablesAtFault
from leakgauge.report import phrases
from leakgauge.report.page import (
    Advice,
    AuditPage,
    Bars,
    Line,
    Lines,
    NextStep,
    Section,
    TextTable,
    flat,
)
from leakgauge.sentences import counted, quoted
from leakgauge.statistics import Estimate

MOST_FAULTS = 12  # of each kind, that are listed
MOST_NAMED = 3  # tables in one sentence
ERROR_AXIS = "error of an answer"
PATTERN = "how the secret differs between kinds of people"
BASELINES = {
    "commoner value": "the commonest value, for everyone",
    "public columns": "a regression on the public columns, learned from --reference",
    "pattern": PATTERN,
}
SINGLE_TARGET_FORMS = {
    "as-written": "a random multiple of the hash",
    "with-offset": "a random multiple of the hash, plus a random number",
}


def page(found: Reconstruction, settings: ReconstructSettings) -> AuditPage:
    own = (_of_tables if settings.has_tables else _of_queries)(found, settings)
    is_known = found.baseline == "pattern" and "pattern" in found.baselines  # so one was found
    assumption = f"It learns {PATTERN} only from what is published."
    if is_known:
        assumption = f"It already knows {PATTERN} (the pattern)."
        meaning = f"A risk of 0 is no better than guessing from {PATTERN}, and 1 is always right."
        revealed = "The pattern itself was taken to be known, and the release may well reveal it."
        own = replace(own, risk_meaning=meaning, not_covered=[*own.not_covered, revealed])
    if found.pattern:
        alone = f"This pattern alone gives a risk of {_pattern_alone(found):.2f}: {found.pattern}"
        own = replace(own, exposed=[*own.exposed, alone])
    if found.queries_limited and (step := _accept_pattern(found, settings)):
        own = replace(own, advice=Advice(step, step if settings.searched else None, step))
    sentences = [_role_of_pattern(found, is_known), *own.sentences]
    own = replace(own, assumptions=[*own.assumptions, assumption], sentences=sentences)
    return sweep_page(found, settings, own)


def _role_of_pattern(found: Reconstruction, is_known: bool) -> str:
    """How much of the risk anyone could have who knew only how the columns go together."""
    alone = f"Somebody who knew only {PATTERN} would reach a risk of {_pattern_alone(found):.2f}."
    if is_known:
        return f"{alone} That is taken to be known, so the risk is what the counts add to it."
    if found.baseline == "pattern":
        return "The public columns show no pattern in the secret, so none was taken to be known."
    included = alone if found.pattern_risks else f"The risk includes {PATTERN}, if it does."
    return f"{included} If you mean to publish that, --baseline pattern measures the rest."


def _pattern_alone(found: Reconstruction) -> float:
    return max(filter(None, found.pattern_risks.values()), default=0.0)


def _accept_pattern(found: Reconstruction, settings: ReconstructSettings) -> NextStep | None:
    """The step to --baseline pattern, where no accurate counts could pass without it."""
    limit, job = found.margin, settings.job
    only = [level for level in found.levels if level.figures.get("only_pattern_fails")]
    is_passing = len(passing(deciding(found.levels), limit)) == len(deciding(found.levels))
    if not found.pattern or (is_passing and not settings.searched):
        return None
    if not only and _pattern_alone(found) <= limit:
        return None
    changes: dict[str, object] = {"baseline": "pattern", "max_risk": limit}
    accept = "If you mean to publish that pattern, accept it"
    if found.release:
        advice = (
            f"The counts in release.csv pass only because {found.release.spec} drowns a pattern: "
            f"{found.pattern} {accept}, and publish the more accurate counts that this writes "
            "in their place:"
        )
        return NextStep(advice, job, changes, "pattern")
    if only:
        if settings.defense and not settings.searched:
            changes["defense"] = [only[0].spec]
        advice = (
            f"Only the pattern fails {under(only[0])}: beyond it, the risk is "
            f"{only[0].beyond_pattern}. {found.pattern} {accept}:"
        )
        return NextStep(advice, job, changes, "pattern")
    if not settings.searched:
        changes |= _own_noise(found, settings).changes
    advice = (
        f"Any accurate counts show this pattern, which is over the limit: {found.pattern} "
        f"{accept}, and search for the least noise that protects individuals:"
    )
    return NextStep(advice, job, changes, "pattern")


def _own_noise(found: Reconstruction, settings: ReconstructSettings) -> NextStep:
    """A search for enough noise. Of --released, it takes the tables."""
    step = more_noise(settings.job, found.margin)
    if settings.released is None:
        return step
    changes = {**step.changes, "released": None, "crosstab": found.crosstabs}
    return replace(step, changes=changes)


def _of_any_release(found: Reconstruction, settings: ReconstructSettings, what: str) -> OwnParts:
    """`what` is published."""
    return OwnParts(
        title=f"Reconstructing {settings.secret!r} for {counted(found.rows, 'row')} from {what}",
        people=found.rows,
        assumptions=(),
        not_covered=(),
        hidden_change="one person's secret changes",
        not_hidden="who is in the table, their public columns, or which values the secret takes",
        secret=repr(settings.secret),
        accuracy=Accuracy(
            "the most accurate attack", lambda level: _best(level).accuracy, _guessing(found)
        ),
        charts=[_attacks_chart(found)] if len(found.levels) == 1 else [],
        margin=found.margin,
        can_write=found.own_queries and found.levels[0].defense != "released",
    )


def _best(level: Level) -> AttackScore:
    best: AttackScore = level.attacks[level.strongest_attack]
    return best


def _guessing(found: Reconstruction) -> Estimate:
    return found.baselines["commoner value"].accuracy


def _attacks_chart(found: Reconstruction) -> Bars:
    right = {name: score.accuracy for name, score in found.levels[0].attacks.items()}
    return Bars(
        "Each attack beside blind guessing",
        "share of secrets right",
        {"guessing": _guessing(found)} | right,
        baseline="guessing",
        caption=phrases.explain_attacks(right, SECRET_ATTACKS),
    )


def _baselines_table(found: Reconstruction) -> TextTable:
    rows = [
        [BASELINES[name], baseline.accuracy.percent(), baseline.rare_recall.percent(0)]
        for name, baseline in found.baselines.items()
    ]
    header = ["guessing from", "secrets right", "rarer value found"]
    return TextTable("What can be guessed without any release", header, rows)


# Queries.


def _of_queries(found: Reconstruction, settings: ReconstructSettings) -> OwnParts:
    answers = counted(found.queries, "answer")
    queries = "your own queries" if found.own_queries else "random queries"
    grown = [level for level in found.levels if len(level.growth) > 1]
    # Whoever names no defense asks how accuracy falls as the error grows, so that comes first.
    trade_off, details = _against_error(found)
    leading, details = ([], trade_off + details) if settings.defense else (trade_off, details)
    attacks = phrases.explain_attacks(found.levels[0].attacks, SECRET_ATTACKS)
    tables = [_baselines_table(found), *_single_target_table(found), _attacks_table(found)]
    return replace(
        _of_any_release(found, settings, answers),
        assumptions=[
            f"The attacker knows every row's public columns, and gets {answers} to {queries}.",
            "It knows the defense and which rows a fixed sample holds, but not the noise that was "
            "drawn.",
        ],
        not_covered=[f"The pass is for {answers}. More would give more away."],
        sentences=[_accuracy(found), *_growth(grown, found.margin)],
        first_charts=[*leading, *_growth_chart(grown, found.margin)],
        tables=[_growth_table(grown, found.margin)],
        folded=[
            Section("The least of each defense that is enough", list(_enough(found))),
            Section("The attacks in detail", [attacks, ERROR], details, tables),
        ],
        advice=None if found.queries_limited else limit_queries(settings.job, found.queries),
    )


def _accuracy(found: Reconstruction) -> str:
    worst = riskiest(deciding(found.levels))
    return (
        f"{under(worst).capitalize()}, the most accurate attack gets "
        f"{_best(worst).accuracy.estimate:.1%} of the secrets right, and finds "
        f"{_best(worst).rare_recall.estimate:.0%} of the {counted(found.rare_rows, 'row')} with "
        "the rarer value. Always guessing the commoner value gets "
        f"{_guessing(found).estimate:.1%} right, and finds none of them."
    )


def _enough(found: Reconstruction) -> Iterator[str]:
    advised = {protection.spec for protection in found.protection.values()}
    enough = [level for level in found.levels if level.spec in advised]
    if enough:
        yield (
            f"With {counted(found.queries, 'answer')}, these are the most accurate levels that "
            f"keep the risk within {found.margin:g}. Use only a level that was run."
        )
    for level in enough:
        certain = counted(level.certain, "person", "people")
        yield f"With {with_meaning(level)}, an answer typically changes by {error_of(level)}." + (
            f" It discloses {certain} for certain." if level.certain else ""
        )
    if found.common:
        yield (
            "Rounding, noise and subsampling all stop the attack once they typically change an "
            f"answer by {found.common.rmse:.3g}: {', '.join(found.common.specs)}."
        )


def _growth(grown: list[Level], margin: float) -> Iterator[str]:
    if any(level.holds_up_to for level in grown):
        yield "More queries give more away. The last table shows how many each defense withstands."
    elif grown:
        yield f"No defense keeps the risk within {margin:g} at any number of queries tried."


def _growth_chart(grown: list[Level], margin: float) -> Iterator[Lines]:
    lines = []
    for level in grown:
        if steps := [step for step in level.growth if step.risk]:
            queries, risks = [step.queries for step in steps], [step.risk for step in steps]
            lines.append(Line(level.spec, queries, risks))
    if lines:
        yield Lines(
            "How the risk grows with the number of queries",
            "queries",
            "risk",
            [*lines, flat("limit", lines, margin)],
            log_x=True,
            whole_scale=True,
            caption=defenses_caption(grown),
        )


def _growth_table(grown: list[Level], margin: float) -> TextTable:
    def cell(risk: Estimate | None) -> str:
        if risk is None:
            return "-"
        return f"{risk.estimate:.2f}{'?' if risk.estimate <= margin < risk.high else ''}"

    asked = sorted({step.queries for level in grown for step in level.growth})
    rows = []
    for level in grown:
        risks = {step.queries: step.risk for step in level.growth}
        most = phrases.number(level.holds_up_to, ",")
        rows.append([level.spec, *(cell(risks.get(queries)) for queries in asked), most])
    return TextTable(
        "The risk with each number of queries",
        ["defense", *(f"{queries:,}" for queries in asked), "withstands"],
        rows,
        printed=True,
        caption=f"A question mark means that the interval reaches past {margin:g}. The last "
        "column is the most queries tried at which the risk stays within that.",
    )


def _against_error(found: Reconstruction) -> tuple[list[Lines], list[Lines]]:
    """The rebuilt secrets against the answers' error: as CS208's homework plots them, and more."""
    if not (kinds := by_kind(found.levels)):
        return [], []

    def right(attack: str | None) -> Callable[[Level], Estimate]:
        return lambda level: (level.attacks[attack] if attack else _best(level)).accuracy

    def chart(title: str, lines: list[Line]) -> Lines:
        lines = [*lines, flat("guessing", lines, _guessing(found).estimate)]
        return Lines(title, ERROR_AXIS, "share of secrets right", lines, log_x=True, caption=ERROR)

    attacks = found.levels[0].attacks
    subjects = {"least-squares": "The attack “least-squares”", None: "The most accurate attack"}
    by_attack = [
        chart(
            f"{subject}, against each defense",
            [against_error(*each, right(name)) for each in kinds.items()],
        )
        for name, subject in subjects.items()
        if name is None or name in attacks
    ]
    by_defense = [
        chart(
            f"Each attack, against “{kind}”", [against_error(n, levels, right(n)) for n in attacks]
        )
        for kind, levels in kinds.items()
    ]
    rare = [against_error(*each, lambda level: _best(level).rare_recall) for each in kinds.items()]
    title = "Rows with the rarer value that the most accurate attack finds"
    return by_attack, [
        Lines(title, ERROR_AXIS, "share of those rows", rare, log_x=True),
        *by_defense,
    ]


def _attacks_table(found: Reconstruction) -> TextTable:
    rows = [
        [
            level.spec,
            *(f"{score.accuracy.estimate:.1%}" for score in level.attacks.values()),
            f"{_best(level).rare_recall.estimate:.0%}",
        ]
        for level in found.levels
    ]
    header = ["defense", *found.levels[0].attacks, "rarer value found by the best"]
    return TextTable("The secrets that each attack gets right", header, rows)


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


# Tables. The page names them, and never a cell.


def _of_tables(found: Reconstruction, settings: ReconstructSettings) -> OwnParts:
    most_disclosing = max(deciding(found.levels), key=lambda level: level.certain)
    sizes = TextTable(
        "The tables, and the totals that are published with them",
        ["table", "cells", "people in the smallest cell"],
        [[table.name, f"{table.cells:,}", f"{table.smallest_cell:,}"] for table in found.tables],
    )
    tables = f"{counted(len(found.tables), 'table')}, counting the totals"
    person = "with all their rows" if settings.id else "taking each row to be a person"
    before_writing = (
        f"A release with noise lists only the common values of {quoted(found.unlisted_columns)}, "
        "and pays for finding them. To keep all values and get less noise, first list those that "
        "are publicly known in a file for --values."
    )
    return replace(
        _of_any_release(found, settings, tables),
        hidden_change=f"one person is added, removed or changed, {person}",
        not_hidden="the values that --values lists",
        before_writing=before_writing if found.unlisted_columns else "",
        advice=None if settings.released is None else Advice(_own_noise(found, settings)),
        assumptions=[
            "The attacker knows which cell of each table every person is in, and sees every "
            "published count and total.",
            "It knows the defense, but not the noise that was drawn.",
        ],
        not_covered=[
            "The pass is for these tables and their totals, published once. Others add to the leak."
        ],
        exposed=list(_at_fault(found, most_disclosing)),
        sentences=_suppression(found),
        tables=[_faults_table(most_disclosing)],
        folded=[Section("The attack in detail", tables=[_baselines_table(found), sizes])],
    )


def _at_fault(found: Reconstruction, level: Level) -> Iterator[str]:
    if alone := [fault for fault in level.at_fault if fault.by_one_cell]:
        named = "; ".join(
            f"{fault.tables[0]} ({counted(fault.people, 'person', 'people')})"
            for fault in alone[:MOST_NAMED]
        )
        yield f"These tables have the most people in cells where everyone has one value: {named}."
    if together := [fault for fault in level.at_fault if not fault.by_one_cell]:
        people = counted(sum(fault.people for fault in together), "person", "people")
        yield f"Several cells together give away {people}, most often in {_named(together[0])}."
    if not all(each.certain_is_complete for each in deciding(found.levels)):
        yield "The tables are too large to search in full, so more may be disclosed for certain."


def _suppression(found: Reconstruction) -> list[str]:
    sentences = [
        f"{level.spec} hides {counted(level.hidden, 'count')}, and still discloses "
        f"{counted(level.certain, 'person', 'people')} for certain. It leaves the zeros, and an "
        "attacker who knows how many people a cell has can subtract its other counts."
        for level in found.levels
        if level.defense == "suppress" and level.certain
    ]
    return sentences[:1]


def _named(fault: TablesAtFault) -> str:
    more = len(fault.tables) - MOST_NAMED
    return "; ".join(fault.tables[:MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def _faults_table(level: Level) -> TextTable:
    rows = []
    for by_one_cell, how in [(True, "one cell"), (False, "several cells together")]:
        faults = [fault for fault in level.at_fault if fault.by_one_cell == by_one_cell]
        rows += [[_named(fault), how, f"{fault.people:,}"] for fault in faults[:MOST_FAULTS]]
    return TextTable(
        f"The tables that disclose most {under(level)}",
        ["tables", "through", "people disclosed for certain"],
        rows,
        caption="One person may be counted for several tables.",
    )
