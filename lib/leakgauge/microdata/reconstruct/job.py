"""The job `reconstruct`: sweep the defenses of a table's counts, and report what gets through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leakgauge.caveats import is_trusted
from leakgauge.counts.defenses import Defense
from leakgauge.counts.publishing import digest_of_frame
from leakgauge.counts.sweep import Sweep, worst_views
from leakgauge.errors import InputError
from leakgauge.levels import Level
from leakgauge.microdata.cells import load_tidy_frames, typed_name
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reconstruct.known_patterns import describe_pattern
from leakgauge.microdata.reconstruct.page import page
from leakgauge.microdata.reconstruct.queries import QueryRelease
from leakgauge.microdata.reconstruct.released import ReleasedCounts
from leakgauge.microdata.reconstruct.scoring import (
    Reconstruction,
    SecretRelease,
    advise,
    leaks_again,
)
from leakgauge.microdata.reconstruct.settings import RELEASED, ReconstructSettings
from leakgauge.microdata.reconstruct.tables import TableRelease
from leakgauge.options import InMemory
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.ledger import open_ledger
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import quoted

MOST_TRIED_BEYOND_PATTERN = 3  # levels


def run(settings: ReconstructSettings, run: Run) -> Outcome:
    """The table's distinct rows come to the driver, and the trials run as Spark tasks."""
    workspace, released = run.workspace, None
    ledger = open_ledger(workspace.spark, settings.ledger) if settings.write_release else None
    for given in settings.given("released"):
        released = ReleasedCounts.of(
            run.open_table(given, RELEASED).save(workspace), settings.secret
        )
        settings = _with_released(settings, released)
    try:
        tables = [
            run.open_table(given, schema)
            for schema in settings.schemas[:2]
            for given in settings.given(schema.name)
        ]
    except InputError as error:
        if not (released and settings.has_tables):
            raise
        raise InputError(
            f"{error} (The table needs each column that --released has beside its counts: "
            f"{quoted(released.headings)}. A column of other figures cannot be audited.)"
        ) from error
    as_typed = (
        column_names([*settings.known_columns, settings.secret]) if settings.has_tables else []
    )
    frames = load_tidy_frames(tables, workspace, as_typed)
    kind = (
        TableRelease.read(frames, settings, run, released)
        if settings.has_tables
        else QueryRelease.read(frames, settings, run, released)
    )
    if ledger:
        kind.input_digest = digest_of_frame(frames[0].frame.drop(*map(typed_name, as_typed)))
    found = reconstruct(kind, workspace, run.result, ledger)
    return Outcome(found, page(found, settings), rules=found.rules(settings), needs_proof=False)


def _with_released(settings: ReconstructSettings, released: ReleasedCounts) -> ReconstructSettings:
    """The settings with the file's columns, or with its predicates in its place."""
    if (lines := released.predicates) is None:
        return replace(settings, public=[*settings.public, *released.headings])
    if not settings.known_columns:
        raise InputError("--released has predicates; name the columns that they use with --public")
    return replace(
        settings,
        released=None,
        crosstab=(),
        public=settings.known_columns,
        predicates=InMemory(lines, "those of --released"),
    )


def reconstruct(
    kind: SecretRelease, workspace: Workspace, out: Location, ledger: Location | None = None
) -> Reconstruction:
    settings, table = kind.settings, kind.table
    sweep = Sweep(kind, settings, workspace)
    levels, own_findings = kind.finish(sweep.search_and_run(kind.defenses), workspace)
    if ledger and is_trusted(kind.caveats):
        levels = [sweep.as_drawn(level, ledger) for level in levels]

    # On large tables a pattern is slow to learn, and it matters only if something leaks.
    leaks = any(level.risk and level.risk.high > settings.threshold for level in levels)
    pattern = kind.pattern if leaks or not settings.has_tables else kind.known_pattern
    pattern_risks = kind.pattern_risks(pattern) if pattern else {}
    in_words, of_pattern = None, max(filter(None, pattern_risks.values()), default=0.0)
    if settings.baseline == "common" and of_pattern > settings.threshold / 2:
        headings = {column_name(heading): heading for heading in settings.known_columns}
        in_words = describe_pattern(table, settings.secret, headings)
        levels = _measure_beyond_pattern(kind, levels, of_pattern, workspace)

    protection, common = advise(levels)
    # Where accurate counts fail only by so strong a pattern, those that pass have lost most of it.
    must_drown = of_pattern > 2 * settings.threshold and any(
        level.figures.get("only_pattern_fails") for level in levels
    )
    caveats = [*kind.caveats, *leaks_again(protection)]
    concluded = sweep.conclude(levels, caveats, out, ledger, is_useless=lambda _: must_drown)
    return Reconstruction(
        **concluded,
        **worst_views(concluded["levels"]),
        **own_findings,
        rows=kind.people,
        rare_rows=kind.rare_people,
        rare_value=table.names[table.rarest],
        # An unnamed value comes last, since its place in the order would hint at it.
        values=sorted(table.names, key=lambda name: name not in table.spellings),
        baseline=settings.baseline,
        baselines=kind.baselines(pattern),
        pattern_risks=pattern_risks,
        pattern=in_words,
        margin=settings.threshold,
        protection=protection,
        common=common,
    )


def _measure_beyond_pattern(
    kind: SecretRelease, levels: Sequence[Level], of_pattern: float, workspace: Workspace
) -> list[Level]:
    """Audit again, as --baseline pattern would, the most accurate levels that might then pass.

    Such a level gets its risk `beyond_pattern`, and whether `only_pattern_fails`.
    """
    limit, other = kind.settings.threshold, kind.beyond_pattern()
    sweep, figures = Sweep(other, other.settings, workspace.part("beyond the pattern")), {}
    hopeful = [
        level
        for level in sorted(levels, key=Level.cost_order)
        if level.risk and not level.breaks_rule and level.risk.high > limit
        if level.risk.low <= of_pattern + limit
    ]
    for level in hopeful[:MOST_TRIED_BEYOND_PATTERN]:
        again = sweep.try_level(Defense.of(level))
        figures[level.spec] = {
            "beyond_pattern": again.risk,
            "only_pattern_fails": again.stops_attack,
        }
        if again.stops_attack:
            break
    return [level.adding(**figures.get(level.spec, {})) for level in levels]
