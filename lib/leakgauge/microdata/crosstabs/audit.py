"""The audit of a user's cross-tabulations: what they give away of a secret, all together."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.publishing import Accountant, Publisher, release_warnings
from leakgauge.errors import InputError
from leakgauge.levels import bit_findings_fields
from leakgauge.microdata.cells import load_tidy_frames
from leakgauge.microdata.crosstabs import estimates as per_person
from leakgauge.microdata.crosstabs.baseline import ScoredGroups, with_pattern
from leakgauge.microdata.crosstabs.caveats import crosstab_warnings
from leakgauge.microdata.crosstabs.classes import (
    ClassTable,
    check_values,
    collect_class_table,
    collect_reference,
)
from leakgauge.microdata.crosstabs.findings import CrosstabAudit, TableSize
from leakgauge.microdata.crosstabs.labels import TableLabels
from leakgauge.microdata.crosstabs.scoring import (
    CrosstabLevel,
    CrosstabScorer,
    TablesAtFault,
    faults,
)
from leakgauge.microdata.crosstabs.tables import Crosstabs, RankedColumns, check_size, with_margins
from leakgauge.microdata.crosstabs.trials import CrosstabTrials
from leakgauge.microdata.reconstruct.advice import advise
from leakgauge.microdata.reconstruct.baselines import BaselineScore
from leakgauge.microdata.reconstruct.caveats import secret_doubts
from leakgauge.microdata.reconstruct.secrets import protected_values, value_names
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.bits import Truth
from leakgauge.risk.values import Holders
from leakgauge.runs.spark import shuffles_for
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import wilson
from leakgauge.tables.table import Table, doubts_of, other_warnings_of

MAX_LEVELS = 100


def audit_crosstabs(
    table: Table,
    reference: Table | None,
    settings: ReconstructSettings,
    out: Location,
    estimates: Location | None,
    workspace: Workspace,
) -> CrosstabAudit:
    """Attack the tables at each level. The classes come to the driver, and each trial is a task."""
    frames = load_tidy_frames([table, reference] if reference else [table], workspace)
    tidy = frames[0]
    defenses = defenses_for(settings.defense or ["none"], tidy.rows)
    if len(defenses) > MAX_LEVELS:
        raise InputError(f"{len(defenses):,} levels of defense are past the limit of {MAX_LEVELS}")
    with shuffles_for(workspace.spark, tidy.rows):
        classes = collect_class_table(tidy, settings)
        reference_classes = collect_reference(frames[1], classes, settings) if reference else None
    named = protected_values(classes.values, settings)
    names = value_names(classes.values, classes.spellings, classes.holders.sum(axis=0), named)
    protected = {name for value, name in zip(classes.values, names, strict=True) if value in named}
    margins = with_margins(settings.crosstab)
    check_size(len(margins), len(classes.holders))
    check_values(len(margins), classes)
    columns = RankedColumns.of(classes.public, classes.numbers, classes.people)
    tables = Crosstabs.of([columns.cells(margin) for margin in margins], classes.people)
    table_labels = TableLabels(tables, margins, classes, settings)
    # Changing one person's secret lowers one count of each table, and raises another.
    accountant = Accountant(2 * len(margins), settings.delta)

    groups = ScoredGroups.whole(classes)
    if settings.baseline == "pattern":
        groups = with_pattern(classes, reference_classes, settings.seed)
    truth = Holders(groups.holders, _judged_values(classes, names, protected), groups.known)
    trials = CrosstabTrials(
        tables, columns.pools(margins, tables), classes.holders, groups, truth, settings
    )
    saved = [frame.saved for frame in frames]
    doubts = [*doubts_of(*saved), *secret_doubts(classes.values, names, settings)]
    doubts += settings.weaknesses(defenses, has_random_queries=False)
    scorer = _scorer(truth, classes, names, protected, settings, accountant, not doubts)
    by_class = workspace / "class-estimates" if estimates else None
    records = []
    for number, defense in enumerate(map(accountant.calibrate, defenses)):
        attack = partial(
            _attack_level, trials, defense, scorer, table_labels, by_class, number, workspace
        )
        records.append(workspace.stage(f"attack {defense}".replace(":", " "), attack))
    rows = pd.DataFrame([row for record in records for row in record["rows"]])
    (out / "trials").write_rows(rows.drop(columns="tally"))
    if estimates and by_class:
        save = partial(per_person.save_estimates, tidy.frame, by_class, settings, estimates)
        with shuffles_for(workspace.spark, tidy.rows):
            workspace.stage("save estimates", save)

    levels = [_level(record, scorer) for record in records]
    release = None
    if settings.write_release:
        publisher = Publisher(accountant, tidy.rows, out / "release", workspace)
        release = publisher.publish(levels, settings.max_risk, table_labels.exact_counts)
    protection, common = advise(levels)
    return CrosstabAudit(
        **bit_findings_fields(levels),
        warnings=[
            *doubts,
            *crosstab_warnings(levels, scorer, bool(reference)),
            *release_warnings(release),
            *other_warnings_of(*saved),
        ],
        rows=tidy.rows,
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
            TableSize(name, len(tables.sizes[cells]), int(tables.sizes[cells].min()))
            for name, (cells, _) in zip(table_labels.names, tables, strict=True)
        ],
        classes=len(classes.holders),
        # An unnamed value comes last, since its place in the order would hint at it.
        values=sorted(names, key=lambda name: name not in classes.spellings),
    )


def _judged_values(classes: ClassTable, names: list[str], protected: set[str]) -> dict[str, int]:
    """The values whose holders are judged as a group, each with its column.

    Of two values it is the rarer, whose figure holds for both. Of more, it is those that enough
    people hold or that --protect names.
    """
    totals = classes.holders.sum(axis=0)
    if len(totals) == 2:
        rarer = int(totals[1] <= totals[0])
        return {names[rarer]: rarer}
    return {
        value: place
        for place, value in enumerate(names)
        if totals[place] >= LEAST_PEOPLE or value in protected
    }


def _attack_level(
    trials: CrosstabTrials,
    defense: Defense,
    scorer: CrosstabScorer,
    table_labels: TableLabels,
    by_class: Location | None,
    number: int,
    workspace: Workspace,
) -> Record:
    """Run one level's trials, and save its estimates for the classes.

    If the risk's interval contains the limit, the trials are replaced by steadier ones.
    """
    rows, disclosures = trials.run(workspace.spark, defense)
    first_result = scorer.levels(rows)[0]
    limit = trials.settings.threshold
    is_undecided = (
        first_result.trusted
        and first_result.risk
        and first_result.risk.low <= limit < first_result.risk.high
    )
    if (
        is_undecided
        and defense.draws_noise(int(trials.holders.sum()))
        and trials.affordable_draws > 1
    ):
        rows = trials.run_again(workspace.spark, defense)
    if by_class:
        by_class.write_part(per_person.class_estimates(defense, disclosures, table_labels), number)
    return {
        "rows": rows,
        "hidden": disclosures.hidden,
        "at_fault": [asdict(fault) for fault in faults(disclosures, table_labels)],
        "is_complete": disclosures.is_complete,
    }


def _scorer(
    truth: Holders,
    classes: ClassTable,
    names: list[str],
    protected: set[str],
    settings: ReconstructSettings,
    accountant: Accountant,
    is_free_of_doubts: bool,
) -> CrosstabScorer:
    totals = classes.holders.sum(axis=0)
    common = truth.counts[:, totals.argmax()] * 1.0
    rest_against_commonest = Truth(truth.counts.sum(axis=1) - common, common, is_about_ones=True)
    rarest = names[len(totals) - 1 - totals[::-1].argmin()]
    if protected and len(totals) == 2:
        protected = set(names)
    judged_values = list(truth.judged) if len(totals) == 2 else names
    return CrosstabScorer(
        rest_against_commonest,
        rarest,
        settings,
        is_free_of_doubts,
        accountant,
        truth,
        judged_values,
        protected,
    )


def _level(record: Record, scorer: CrosstabScorer) -> CrosstabLevel:
    return CrosstabLevel(
        **vars(scorer.levels(record["rows"])[0]),
        hidden=record["hidden"],
        at_fault=[TablesAtFault(**fault) for fault in record["at_fault"]],
        certain_is_complete=record["is_complete"],
    )


def _baselines(truth: Holders) -> dict[str, BaselineScore]:
    counts, common = truth.counts, truth.counts.sum(axis=0).argmax()
    guesses = {"commoner value": np.full(len(counts), common)}
    if truth.pattern_probabilities is not None:
        guesses["pattern"] = truth.pattern_probabilities.argmax(axis=1)
    people = int(counts.sum())
    rare = int(counts.sum() - counts[:, common].sum())
    baselines = {}
    for name, guess in guesses.items():
        right = counts[np.arange(len(counts)), guess]
        shares = float(right.sum() / people), float(right @ (guess != common) / rare)
        baselines[name] = BaselineScore(wilson(shares[0], people), wilson(shares[1], rare))
    return baselines
