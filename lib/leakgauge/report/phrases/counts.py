"""What the audits of published counts all say: who is exposed, and which defense to choose."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.sweep import Published
from leakgauge.levels import AnyLevel, BitFindings, BitLevel, CountLevel, Level, passing, riskiest
from leakgauge.report.page import Advice, Bars, Line, Lines, NextStep, TextTable, flat
from leakgauge.report.phrases import basics, sweeps, terms, views
from leakgauge.risk.assessment import ENOUGH_HOLDERS
from leakgauge.sentences import counted
from leakgauge.tables.schema import quoted

LOW_RISK = 0.05  # what the advice aims for without --max-risk
FIRST_EPSILON = 1.0  # where the advised search for enough noise starts
MORE_TRIALS = 4  # times as many trials halve an interval
MOST_ADVISED_TRIALS = 200
RIGHT = "The column “right” is the share of secrets that the most accurate attack gets."
CERTAIN = "The column “certain” counts the people whom the counts disclose beyond any doubt."


def under(level: Level) -> str:
    return f"under {level.spec}" if level.level else "without a defense"


def _meaning(level: Level) -> str:
    return terms.COUNT_DEFENSES[level.defense].format(level=f"{level.level:g}")


def with_meaning(level: Level) -> str:
    return f"{level.spec}, which {_meaning(level)}"


def risk_subject(levels: Sequence[Level]) -> str:
    worst = riskiest(levels)
    if not worst.level:
        return "The risk of the exact counts"
    if len(levels) > 1:
        return f"The riskiest defense tried is {with_meaning(worst)}. With it, the risk"
    return f"The defense {worst.spec} {_meaning(worst)}. With it, the risk"


def exposed(levels: Sequence[BitLevel], secret: str, people: str = "people") -> list[str]:
    """Those who are disclosed for certain come first, if there are any."""
    worst, most = riskiest(levels), max(levels, key=lambda level: level.certain)
    guessed = [basics.UNJUDGED]
    if worst.risk and worst.headline:
        guessed = [views.exposure(worst.headline, worst.risk, secret, people)]
        if worst.headline.view != "average":
            guessed += views.overall(worst.groups, worst.risks)
    if not most.certain:
        return [*guessed, "No attack discloses anybody for certain."]
    who = "1 person is" if most.certain == 1 else f"{most.certain:,} people are"
    which = (
        f"{most.certain_rare:,} of them with a value other than the commonest"
        if most.certain_rare
        else "all with the commonest value"
    )
    return [f"{who} disclosed for certain {under(most)}, {which}.", *guessed]


def not_covered(found: BitFindings, levels: Sequence[BitLevel]) -> Iterator[str]:
    if found.certain:
        people = counted(found.certain, "person", "people")
        yield f"The pass does not protect the {people} whose value is disclosed for certain."
    yield from views.left_out_by_choice(found.risks)
    if unmeasured := [view for view, risk in found.risks.items() if risk is None]:
        yield f"The risk for {views.named(unmeasured)} could not be judged."
    values = list(dict.fromkeys(value for level in levels for value in level.not_covered.values))
    if found.risks.get("value") and values:
        yield (
            f"A leak about the holders of {quoted(values, most=10)} could go unseen, because they "
            f"were scored under {ENOUGH_HOLDERS} times. --protect VALUE makes a pass cover one."
        )
    if "surest" in found.risks:
        least = max(level.not_covered.least_surest_share or 1 for level in levels)
        if least < 1:
            yield f"A leak that affects under {least:.0%} of the people could go unseen."
        else:
            yield "Too few people were scored to rule out a leak about only some of them."


def missing_release(is_wanted: bool, release: Published | None) -> list[str]:
    return ["No release was written, because nothing passed."] if is_wanted and not release else []


def defenses_caption(levels: Sequence[Level]) -> str:
    return terms.explain_defenses((level.defense for level in levels), terms.COUNT_DEFENSES)


def levels_table(
    levels: Sequence[AnyLevel],
    columns: Mapping[str, Callable[[AnyLevel], str]],
    max_risk: float | None,
    caption: str,
) -> TextTable:
    """Each level's error, the job's own `columns`, and any guarantee."""
    cells: dict[str, Callable[[AnyLevel], str]] = {"error": _error, **columns}
    captions = [defenses_caption(levels), terms.COUNT_ERROR, caption]
    if any(isinstance(level, CountLevel) and level.ceiling is not None for level in levels):
        cells["ε"] = lambda level: basics.number(getattr(level, "epsilon", None))
        cells["ceiling"] = lambda level: basics.number(getattr(level, "ceiling", None), ".3f")
        captions.append(terms.EPSILON)
    return sweeps.levels_table(levels, cells, max_risk, " ".join(filter(None, captions)))


def _error(level: Level) -> str:
    return "-" if level.cost is None else basics.amount(level.cost)


def risk_charts(levels: Sequence[Level], max_risk: float | None) -> Iterator[Bars | Lines]:
    """The risk of each level by its name, and against the error that it costs."""
    yield sweeps.levels_chart(levels, max_risk, defenses_caption(levels))
    lines = [
        Line(
            kind,
            [level.cost or 0 for level in of_kind],
            [level.risk for level in of_kind if level.risk],
            joined=MECHANISMS[kind].is_monotone,
        )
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
            caption=f"Lower and further left is better. {terms.COUNT_ERROR}",
        )


def by_kind(levels: Sequence[AnyLevel]) -> dict[str, list[AnyLevel]]:
    """The levels that change the counts, for each kind of defense, from the least error up."""
    kinds: dict[str, list[AnyLevel]] = {}
    for level in sorted(levels, key=lambda level: level.cost or 0):
        if level.cost:
            kinds.setdefault(level.defense, []).append(level)
    return kinds


def views_charts(levels: Sequence[BitLevel], max_risk: float | None) -> Iterator[Bars]:
    worst = riskiest(levels)
    yield views.views_chart(worst.risks, max_risk, f"Who is at risk {under(worst)}")
    yield views.against_guessing_chart(worst.groups, f"The attack beside guessing, {under(worst)}")


def views_table(levels: Sequence[BitLevel]) -> TextTable:
    worst = riskiest(levels)
    return views.views_table(worst.risks, worst.groups, f"The risk in each view {under(worst)}")


def best_attack(levels: Sequence[BitLevel]) -> Iterator[str]:
    if headline := riskiest(levels).headline:
        yield (
            f"The risk is that of the attack “{headline.attack}”, which "
            f"{terms.COUNT_ATTACKS[headline.attack]}."
        )


def advice(
    job: str,
    levels: Sequence[Level],
    limit: float,
    trials: int,
    can_write: bool = False,
    release: Published | None = None,
) -> Advice:
    """`can_write` says whether the job could write the counts with --write-release."""
    if release:
        return Advice.always(_publish(release))
    passed = passing(levels, limit)
    if passed and (len(levels) > 1 or can_write):
        return Advice.always(_keep(job, passed[0], limit, len(levels) > 1, can_write))
    more_trials = NextStep(
        "More trials narrow the interval:",
        job,
        {"trials": MORE_TRIALS * trials},
        "more-trials",
    )
    can_narrow = MORE_TRIALS * trials <= MOST_ADVISED_TRIALS
    return Advice(more_noise(job, levels, limit), if_too_wide=more_trials if can_narrow else None)


def more_noise(job: str, levels: Sequence[Level], limit: float) -> NextStep:
    tried = [level.level for level in levels if level.defense == "laplace"]
    largest = min(tried) / 2 if tried else FIRST_EPSILON
    epsilons = ",".join(f"{largest / step:.10f}".rstrip("0").rstrip(".") for step in (8, 4, 2, 1))
    return NextStep(
        f"Nothing that was tried is shown to keep the risk within {limit:g}. Publish fewer or "
        "coarser counts, or look for enough noise (a smaller number after “laplace” adds more):",
        job,
        {"defense": [f"laplace:{epsilons}"], "max_risk": limit},
        "noisier",
    )


def _keep(job: str, best: Level, limit: float, is_sweep: bool, can_write: bool) -> NextStep:
    if not best.level:
        found = f"The exact counts keep the risk within {limit:g}, so no defense is needed."
    else:
        which = "The most accurate defense" if is_sweep else "A defense"
        found = (
            f"{which} that keeps the risk within {limit:g} is {with_meaning(best)}. It typically "
            f"changes a count by {_error(best)}."
        )
    step = NextStep(
        f"{found} A verdict covers every defense that was tried, so audit this choice alone:",
        job,
        {"defense": [best.spec], "max_risk": limit},
        "chosen",
    )
    if not can_write or best.defense == "subsample-fixed":  # which --write-release refuses
        return step
    return replace(
        step,
        advice=f"{found} Audit that choice alone, and write the counts to publish:",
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
        f"{defense}{hidden}, with {guarantee}. That choice passed. Publish only this one "
        "version, because several can be combined to undo a defense."
    )
