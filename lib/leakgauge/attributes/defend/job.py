"""Running `defend`: from the search to the chosen level, its tables and the findings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from math import inf

import pandas as pd

from leakgauge.attributes.defend.copies import open_copy
from leakgauge.attributes.defend.findings import DefendedAttribute, DefendFindings
from leakgauge.attributes.defend.page import page
from leakgauge.attributes.defend.publishing import Publisher
from leakgauge.attributes.defend.search import NOT_THE_EARLIER, search
from leakgauge.attributes.defend.settings import Choice, DefendSettings
from leakgauge.attributes.defend.trials import UNDEFENDED, RemedyTrials
from leakgauge.attributes.defend.writing import PRIVATE, PUBLIC
from leakgauge.attributes.rounds import load, open_inputs
from leakgauge.attributes.settings import BASELINE
from leakgauge.caveats import Caveat, note, warning
from leakgauge.errors import InputError
from leakgauge.graph.network import describe_engine
from leakgauge.levels import Level
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.ledger import open_ledger
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record
from leakgauge.sentences import quoted

MAX_WRITES = 3  # levels that may fail as written; each is a further try at passing by chance
USE_RULE = "the rule that a release be of use"


def run(settings: DefendSettings, run: Run) -> Outcome:
    """Save `trials`, and if asked the tables of a release."""
    spark = run.workspace.spark
    ledger = open_ledger(spark, settings.ledger) if settings.write_tables else None
    copies = {
        folder: open_copy(
            Location.of(spark, folder), dict(settings.paths()), settings.read_options()
        )
        for folder in settings.named_folders().get("defense", ())
    }
    loaded = load(*open_inputs(settings, run), settings, run.workspace)
    trials = RemedyTrials(loaded, settings, copies)
    publisher = Publisher.of(trials, ledger, run.result) if ledger else None
    earlier = publisher.earlier_remedies() if publisher else []
    best, skipped = _find_best(trials, publisher, earlier)
    kinds = list(dict.fromkeys(choice.kind for choice in trials.levels))
    levels = sorted(
        trials.levels.values(), key=lambda each: (kinds.index(each.defense), each.level)
    )
    undefended = levels[0]
    rows = pd.DataFrame([_trial_row(level, undefended) for level in levels])
    (run.result / "trials").write_rows(rows)
    caveats = _caveats(best, levels)
    public, private = ([n for n in each if (run.result / n).exists()] for each in (PUBLIC, PRIVATE))
    if settings.write_tables and not public:
        caveats.append(warning(_why_unwritten(trials, best)))
    if NOT_THE_EARLIER in skipped.values():
        caveats.append(
            (note if public else warning)(
                f"The ledger shows that this graph was written under {quoted(earlier)}, so the "
                "search tried no other remedy: the two releases could be joined. If the earlier "
                "one was never published, give another --ledger."
            )
        )
    counts = {each.attribute: each.categories.counts for each in trials.judge.undefended}
    by_attribute = {
        name: DefendedAttribute(
            risk,
            best.trusted,
            undefended.attribute_risks[name],
            best.not_covered[name],
            counts[name],
        )
        for name, risk in best.attribute_risks.items()
    }
    findings = DefendFindings(
        risk=best.risk,
        caveats=caveats,
        levels=levels,
        risks=best.risks,
        headline=best.headline,
        remedy=best.spec,
        undefended_risk=undefended.risk,
        written=best.spec if public else None,
        counts=counts[best.attribute],
        engine=describe_engine(loaded.engine_name, loaded.engine, loaded.graph.links.shape),
        attributes=by_attribute if len(by_attribute) > 1 else {},
        publish=public,
        private=private,
        skipped=skipped,
        structure_is_secret=_is_structure_secret(trials),
    )
    rules = {USE_RULE: False} if trials.passes(best) and not trials.accepts(best) else {}
    return Outcome(findings, page(findings, settings), rules=rules)


def _find_best(
    trials: RemedyTrials, publisher: Publisher | None, earlier: Sequence[str]
) -> tuple[Level, dict[str, str]]:
    """The level that the result is about, which any publisher writes, and the skipped remedies.

    A level that fails as written counts as failed, and the search goes on without it.
    """
    for _ in range(MAX_WRITES):
        skipped = search(trials, earlier)
        choice = _choose(trials)
        if not (publisher and trials.accepts(trials.levels[choice])):
            break
        trials.levels[choice] = publisher.publish(choice)
        if trials.accepts(trials.levels[choice]):
            break
    return trials.levels[choice], skipped


def _choose(trials: RemedyTrials) -> Choice:
    """The most useful level that is accepted, or else the least risky, if possible one that passes.

    If levels are named, the graph as it is does not stand in for them in a release or for a copy.
    """
    levels, settings = trials.levels, trials.settings
    named = [each for each in settings.remedies if each.level is not None]
    is_aside = any(each.folder or settings.write_tables for each in named)
    wanted = [choice for choice in levels if choice != UNDEFENDED or not is_aside]
    if not (wanted := [choice for choice in wanted if not levels[choice].refused]):
        raise InputError(f"{named[0].spec} could not be audited: {levels[named[0]].refused}")
    if accepted := [choice for choice in wanted if trials.accepts(levels[choice])]:
        return min(accepted, key=lambda choice: levels[choice].cost_order())

    def risk_order(choice: Choice) -> tuple[bool, float]:
        level = levels[choice]
        return not trials.passes(level), level.risk.estimate if level.risk else inf

    return min(wanted, key=risk_order)


def _is_structure_secret(trials: RemedyTrials) -> bool:
    """Whether `blend` leaves nothing of use before it passes, and no other level does better."""
    levels, settings = trials.levels.values(), trials.settings
    if settings.max_risk is None or not trials.levels[UNDEFENDED].trusted:
        return False
    blends = [level for level in levels if level.defense == "blend" and level.utility]
    if passed := [*filter(trials.passes, levels)]:
        is_thorough = any(map(trials.passes, blends)) if settings.defense else bool(blends)
        return is_thorough and all(level.utility.is_useless for level in passed)
    return Choice("blend", None) in settings.remedies and any(
        each.utility.is_useless for each in blends
    )


def _caveats(best: Level, levels: Sequence[Level]) -> list[Caveat]:
    """A doubt about a level that was not chosen does not keep the chosen one from passing."""
    own = {caveat.text for caveat in best.caveats}
    others = [caveat for level in levels for caveat in level.caveats if caveat.text not in own]
    return [*best.caveats] + [
        warning(caveat.text) if caveat.severity == "doubt" else caveat for caveat in others
    ]


def _why_unwritten(trials: RemedyTrials, best: Level) -> str:
    written = [level for level in trials.levels.values() if level.as_written]
    if failed := [level.spec for level in written if not trials.passes(level)]:
        return (
            f"The tables of {', '.join(failed)} were written and audited again on fresh targets. "
            "They did not pass, and were deleted."
        )
    if trials.passes(best):
        return "No remedy that passes leaves anything of use, so no tables were written."
    return "No remedy passes, so no tables were written."


def _trial_row(level: Level, undefended: Level) -> Record:
    """A level's row of the table `trials`."""
    risk, precision = level.risk, level.precision.get(level.strongest_method or BASELINE)
    is_alike = level.attribute in (None, undefended.attribute)
    baseline = (undefended if is_alike else level).precision.get(BASELINE)
    return {
        "defense": level.defense,
        "level": level.level,
        "share_changed": level.cost,
        "changed_rows": level.changed_rows,
        "method": level.strongest_method,
        "precision": precision and precision.estimate,
        "baseline": baseline and baseline.estimate,
        "risk": risk and risk.estimate,
        "risk_low": risk and risk.low,
        "risk_high": risk and risk.high,
        "view": level.headline and level.headline.view,
        "reidentified": level.reidentified and level.reidentified.estimate,
        **(asdict(level.utility) if level.utility else {}),
    }
