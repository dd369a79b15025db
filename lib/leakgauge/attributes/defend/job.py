"""Running `defend`: from the search to the chosen level, its tables and the findings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from leakgauge.attributes.defend.copies import open_copy
from leakgauge.attributes.defend.findings import DefendedAttribute, DefendFindings
from leakgauge.attributes.defend.page import page
from leakgauge.attributes.defend.publishing import publish
from leakgauge.attributes.defend.search import search
from leakgauge.attributes.defend.settings import Choice, DefendSettings
from leakgauge.attributes.defend.trials import UNDEFENDED, RemedyTrials
from leakgauge.attributes.defend.writing import PRIVATE, PUBLIC
from leakgauge.attributes.rounds import load, open_inputs
from leakgauge.attributes.settings import BASELINE
from leakgauge.caveats import warning
from leakgauge.errors import InputError
from leakgauge.graph.network import describe_engine
from leakgauge.levels import Level, passing
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.ledger import open_ledger
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record

MAX_WRITES = 3  # levels that may fail as written; each is a further try at passing by chance
USE_RULE = "the rule that a release be of use"


def run(settings: DefendSettings, run: Run) -> Outcome:
    """Save `trials`, and if asked the tables of a release."""
    spark = run.workspace.spark
    ledger = open_ledger(spark, settings.ledger) if settings.write_tables else None
    copies = {
        folder: open_copy(Location.of(spark, folder), settings.paths(), settings.read_options())
        for folder in settings.named_folders().get("defense", ())
    }
    loaded = load(*open_inputs(settings, run), settings, run.workspace)
    trials = RemedyTrials(loaded, settings, copies)
    best, skipped = _find_best(trials, ledger, run.result)
    kinds = list(dict.fromkeys(choice.kind for choice in trials.levels))
    levels = sorted(
        trials.levels.values(), key=lambda each: (kinds.index(each.defense), each.level)
    )
    undefended = levels[0]
    rows = pd.DataFrame([_trial_row(level, undefended) for level in levels])
    (run.result / "trials").write_rows(rows)
    # A doubt about a level that was not chosen does not keep the chosen one from passing.
    caveats = [*best.caveats] + [
        warning(caveat.text) if caveat.severity == "doubt" else caveat
        for level in levels
        for caveat in level.caveats
        if caveat not in best.caveats
    ]
    public, private = ([n for n in each if (run.result / n).exists()] for each in (PUBLIC, PRIVATE))
    if settings.write_tables and not public:
        caveats.append(warning(_why_unwritten(best, levels, settings)))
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
        structure_is_secret=_is_structure_secret(levels, settings),
    )
    is_refused = (
        not settings.defense and bool(_passing([best], settings)) and best.utility.is_useless
    )
    return Outcome(
        findings, page(findings, settings), rules={USE_RULE: False} if is_refused else {}
    )


def _find_best(
    trials: RemedyTrials, ledger: Location | None, out: Location
) -> tuple[Level, dict[str, str]]:
    """The level that the result is about, and the skipped remedies. With a ledger, it is written.

    A level that fails as written counts as failed, and the search goes on without it.
    """
    for _ in range(MAX_WRITES):
        skipped = search(trials)
        choice, may_be_written = _choose(trials.levels, trials.settings)
        if not (ledger and may_be_written):
            break
        trials.levels[choice] = publish(trials, choice, ledger, out)
        if _passing([trials.levels[choice]], trials.settings):
            break
    return trials.levels[choice], skipped


def _passing(levels: Sequence[Level], settings: DefendSettings) -> list[Level]:
    return [] if settings.max_risk is None else passing(levels, settings.max_risk)


def _choose(levels: dict[Choice, Level], settings: DefendSettings) -> tuple[Choice, bool]:
    """The most useful level that passes, or else the least risky, and whether it may be written.

    If levels are named, the graph as it is does not stand in for them in a release or for a copy.
    """
    by_spec = {level.spec: choice for choice, level in levels.items()}
    named = [each for each in settings.remedies if each.level is not None]
    is_aside = any(each.folder or settings.write_tables for each in named)
    wanted = [level for choice, level in levels.items() if choice != UNDEFENDED or not is_aside]
    if not (wanted := [level for level in wanted if not level.refused]):
        raise InputError(f"{named[0].spec} could not be audited: {levels[named[0]].refused}")
    passed = _passing(wanted, settings)
    if useful := [level for level in passed if settings.defense or not level.utility.is_useless]:
        return by_spec[useful[0].spec], True
    # A level without a risk comes after any that has one, since no risk is above 1.
    least = min(passed or wanted, key=lambda level: level.risk.estimate if level.risk else 2)
    return by_spec[least.spec], False


def _is_structure_secret(levels: Sequence[Level], settings: DefendSettings) -> bool:
    """Whether `blend` leaves nothing of use before it passes, and no other level does better."""
    if settings.max_risk is None or not levels[0].trusted:
        return False
    if passed := _passing(levels, settings):
        is_thorough = not settings.defense or any(each.defense == "blend" for each in passed)
        return is_thorough and all(level.utility.is_useless for level in passed)
    blends = [level for level in levels if level.defense == "blend" and level.utility]
    return Choice("blend", None) in settings.remedies and any(
        each.utility.is_useless for each in blends
    )


def _why_unwritten(best: Level, levels: Sequence[Level], settings: DefendSettings) -> str:
    if failed := [level.spec for level in levels if level.as_written]:
        return (
            f"The tables of {', '.join(failed)} were written and audited again on fresh targets. "
            "They did not pass, and were deleted."
        )
    if _passing([best], settings):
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
