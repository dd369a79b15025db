"""The audit of a holder's cross-tabulations: what they give away of a secret, all together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd

from leakgauge.counts.defenses.defense import Defense, defenses_for
from leakgauge.counts.defenses.privacy import Accountant
from leakgauge.counts.defenses.publishing import Publisher, release_warnings
from leakgauge.errors import InputError
from leakgauge.levels import over_levels, unconverged_warning
from leakgauge.microdata.crosstabs import estimates as per_person
from leakgauge.microdata.crosstabs.baseline import Groups, with_pattern
from leakgauge.microdata.crosstabs.classes import Classes, check_values, collect, collect_reference
from leakgauge.microdata.crosstabs.naming import Naming
from leakgauge.microdata.crosstabs.scoring import CrosstabLevel, Fault, ValueScorer, faults
from leakgauge.microdata.crosstabs.tables import Columns, Tables, check_size, with_margins
from leakgauge.microdata.crosstabs.trials import Trials
from leakgauge.microdata.frames import load_cells
from leakgauge.microdata.reconstruct import sweep
from leakgauge.microdata.reconstruct.audit import Reconstruction
from leakgauge.microdata.reconstruct.baselines import Baseline
from leakgauge.microdata.reconstruct.secrets import protected_values, secret_doubts
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.bits import Truth
from leakgauge.risk.values import Holders
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace, shuffles_for
from leakgauge.statistics import wilson
from leakgauge.tables.table import Table, doubts_of, notes_of

MAX_LEVELS = 100


@dataclass(frozen=True)
class TableSize:
    name: str
    cells: int
    smallest_cell: int  # its people


@dataclass(frozen=True, kw_only=True)
class CrosstabAudit(Reconstruction):
    """Its queries are the published counts, and its rare rows lack the commonest value."""

    levels: Sequence[CrosstabLevel]
    tables: list[TableSize]  # with the margins
    classes: int
    values: list[str]


def audit_crosstabs(
    table: Table,
    reference: Table | None,
    settings: ReconstructSettings,
    out: Location,
    estimates: Location | None,
    workspace: Workspace,
) -> CrosstabAudit:
    """The classes come to the driver, and each trial is a Spark task."""
    cells, *others = load_cells([table, *filter(None, [reference])], workspace)
    named = defenses_for(settings.defense or ["none"], cells.rows)
    if len(named) > MAX_LEVELS:
        raise InputError(f"{len(named):,} levels of defense are past the limit of {MAX_LEVELS}")
    with shuffles_for(workspace.spark, cells.rows):
        classes = collect(cells, settings)
        outsiders = collect_reference(others[0], classes, settings) if others else None
    spelt = dict(zip(classes.values, classes.spellings, strict=True))
    protected = {spelt[value] for value in protected_values(classes.values, settings)}
    margins = with_margins(settings.crosstab)
    check_size(len(margins), len(classes.holders))
    check_values(len(margins), classes)
    columns = Columns.of(classes.public, classes.numbers, classes.people)
    tables = Tables.of([columns.cells(names) for names in margins], classes.people)
    naming = Naming(tables, margins, classes, settings)
    # A changed secret leaves one count of each table, and joins another.
    accountant = Accountant(2 * len(margins), settings.delta)

    groups = Groups.whole(classes)
    if settings.baseline == "pattern":
        groups = with_pattern(classes, outsiders, settings.seed)
    truth = Holders(groups.holders, _judged(classes, protected), groups.known)
    trials = Trials(
        tables, columns.pools(margins, tables), classes.holders, groups, truth, settings
    )
    read = [own.saved for own in (cells, *others)]
    doubts = [*doubts_of(*read), *secret_doubts(classes.values, settings)]
    scorer = _scorer(truth, classes, protected, settings, accountant, not doubts)
    by_class = workspace / "class-estimates" if estimates else None
    records = []
    for number, defense in enumerate(map(accountant.calibrate, named)):
        attack = partial(_attack, trials, defense, scorer, naming, by_class, number, workspace)
        records.append(workspace.stage(f"attack {defense}".replace(":", " "), attack))
    rows = pd.DataFrame([row for record in records for row in record["rows"]])
    (out / "trials").write_rows(rows.drop(columns="tally"))
    if estimates and by_class:
        save = partial(per_person.save_estimates, cells.frame, by_class, settings, estimates)
        with shuffles_for(workspace.spark, cells.rows):
            workspace.stage("save estimates", save)

    levels = [_level(record, scorer) for record in records]
    release = None
    if settings.write_release:
        publisher = Publisher(accountant, cells.rows, out / "release", workspace)
        release = publisher.publish(levels, settings.max_risk, naming.exact_counts)
    protection, common = sweep.advise(levels)
    return CrosstabAudit(
        **over_levels(levels),
        warnings=[
            *doubts,
            *_warnings(levels, scorer, bool(reference)),
            *release_warnings(release),
            *notes_of(*read),
        ],
        rows=cells.rows,
        rare_value=scorer.rare_value,
        rare_rows=round(scorer.truth.ones.sum()),
        queries=len(tables.sizes) * len(classes.values),
        queries_limited=True,
        own_queries=True,
        predicates=None,
        baseline=settings.baseline,
        baselines=_baselines(truth),
        pattern_risks={},
        margin=settings.threshold,
        protection=protection,
        common=common,
        single_target=None,
        release=release,
        tables=[
            TableSize(name, len(tables.sizes[own]), int(tables.sizes[own].min()))
            for name, (own, _) in zip(naming.names, tables, strict=True)
        ],
        classes=len(classes.holders),
        values=classes.spellings,
    )


def _judged(classes: Classes, protected: set[str]) -> dict[str, int]:
    """Of two values the rarer, which stands for both. Of more, all that enough people hold."""
    totals = classes.holders.sum(axis=0)
    if len(totals) == 2:
        rarer = int(totals[1] <= totals[0])
        return {classes.spellings[rarer]: rarer}
    return {
        value: place
        for place, value in enumerate(classes.spellings)
        if totals[place] >= LEAST_PEOPLE or value in protected
    }


def _attack(
    trials: Trials,
    defense: Defense,
    scorer: ValueScorer,
    naming: Naming,
    by_class: Location | None,
    number: int,
    workspace: Workspace,
) -> Record:
    rows, found = trials.run(workspace.spark, defense)
    first, limit = scorer.levels(rows)[0], trials.settings.threshold
    is_open = first.trusted and first.risk and first.risk.low <= limit < first.risk.high
    if is_open and defense.draws_noise(int(trials.holders.sum())) and trials.affordable_draws > 1:
        rows = trials.run_again(workspace.spark, defense)
    if by_class:
        by_class.write_part(per_person.of_classes(defense, found, naming), number)
    return {
        "rows": rows,
        "hidden": found.hidden,
        "at_fault": [asdict(fault) for fault in faults(found, naming)],
        "is_complete": found.is_complete,
    }


def _scorer(
    truth: Holders,
    classes: Classes,
    protected: set[str],
    settings: ReconstructSettings,
    accountant: Accountant,
    is_sound: bool,
) -> ValueScorer:
    totals = classes.holders.sum(axis=0)
    common = truth.counts[:, totals.argmax()] * 1.0
    rest = Truth(truth.counts.sum(axis=1) - common, common, is_about_ones=True)
    rarest = classes.spellings[len(totals) - 1 - totals[::-1].argmin()]
    if protected and len(totals) == 2:
        protected = set(classes.spellings)
    named = list(truth.judged) if len(totals) == 2 else classes.spellings
    return ValueScorer(rest, rarest, settings, is_sound, accountant, truth, named, protected)


def _level(record: Record, scorer: ValueScorer) -> CrosstabLevel:
    return CrosstabLevel(
        **vars(scorer.levels(record["rows"])[0]),
        hidden=record["hidden"],
        at_fault=[Fault(**fault) for fault in record["at_fault"]],
        certain_is_complete=record["is_complete"],
    )


def _baselines(truth: Holders) -> dict[str, Baseline]:
    counts, common = truth.counts, truth.counts.sum(axis=0).argmax()
    guesses = {"commoner value": np.full(len(counts), common)}
    if truth.known is not None:
        guesses["pattern"] = truth.known.argmax(axis=1)
    people, rare = int(counts.sum()), int(counts.sum() - counts[:, common].sum())
    baselines = {}
    for name, guess in guesses.items():
        right = counts[np.arange(len(counts)), guess]
        shares = float(right.sum() / people), float(right @ (guess != common) / rare)
        baselines[name] = Baseline(wilson(shares[0], people), wilson(shares[1], rare))
    return baselines


def _warnings(
    levels: Sequence[CrosstabLevel], scorer: ValueScorer, has_reference: bool
) -> Iterator[str]:
    if restless := [level.spec for level in levels if not level.converged]:
        yield unconverged_warning(", ".join(restless))
    if scorer.hides_certainty and any(level.certain for level in levels):
        yield (
            "With --baseline pattern, a level that discloses anybody for certain cannot pass: a "
            "large cell in which everyone has one value would count as a known pattern."
        )
    if has_reference and scorer.settings.baseline != "pattern":
        yield "--reference was not used. With --crosstab it serves --baseline pattern alone."
