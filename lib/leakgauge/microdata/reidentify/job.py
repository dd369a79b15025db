"""The job `reidentify`: audit what is published of a table, and find the keys to blame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from leakgauge.engines.tables import parts_for
from leakgauge.errors import InputError
from leakgauge.microdata.cells import TidyTable, output_cells, output_heading
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.misreads import auxiliary_caveats, spelling_caveats
from leakgauge.microdata.reidentify.audit import Reidentification, measure
from leakgauge.microdata.reidentify.keys import band_caveats, study_keys
from leakgauge.microdata.reidentify.linkage import in_labels_of, link
from leakgauge.microdata.reidentify.page import page
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.release.attacks import Attack
from leakgauge.microdata.release.audit import audit
from leakgauge.microdata.release.inputs import Loader, Original, within
from leakgauge.microdata.release.published import Published, measured, settings_for
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.storage import Location
from leakgauge.sentences import quoted


def run(settings: ReidentifySettings, run: Run) -> Outcome:
    if settings.is_graph:
        from leakgauge.graph.finding import job  # late, as its compiler loads slowly

        return job.run(settings, run)
    original, released, auxiliary = _load(settings, run)
    engine = original.loader.engine
    # The figures of classes are those of the first published table that has a key.
    first = next(name for name, table in released.items() if table.has(settings.keys))
    found = _describe(original.loader, released[first], auxiliary, settings, run.per_person)
    published = [
        Published(name, table, found)
        if name == first
        else measured(within(engine, name.strip("-")), name, table, settings)
        for name, table in released.items()
    ]
    risk, attacks = audit(engine, original, published)
    if settings.released and run.per_person:
        _save_matches(attacks, settings, run.per_person / "matches")

    rules, caveats = risk.gate(settings, "--min-k", settings.min_k)
    others = [each.figures for each in published if each.figures and each.figures is not found]
    if k := settings.min_k:
        caveats += risk.without_limit(settings)
        rules.setdefault(f"--min-k {k}", found.k_anonymity >= k)
        if found.household:
            stand_out = (each.households_stand_out(settings, k) for each in (found, *others))
            rules[f"--min-k {k} for households"] = not any(stand_out)
    for table in (original.table, original.control, *released.values()):
        caveats += table.caveats if table else ()
    caveats += [each for own in others for each in own.caveats if each.severity == "doubt"]
    caveats = [*found.caveats, *original.loader.caveats, *caveats]
    found = replace(found.with_risk(risk), caveats=caveats)
    return Outcome(found, page(found, settings, original, rules), rules=rules)


def _load(
    settings: ReidentifySettings, run: Run
) -> tuple[Original, dict[str, TidyTable], TidyTable | None]:
    """The original, the published tables by what messages call them, and the auxiliary table."""
    table, released, control, auxiliary = (
        [run.open_table(given, schema) for given in settings.given(schema.name)]
        for schema in settings.schemas
    )
    names = [f"released {number}" for number in range(1, len(released) + 1)]
    names = ["released"] if len(released) == 1 else names
    tables = {"": table[0], **dict(zip(names, released, strict=True))}
    tables |= dict(zip(["control"], control, strict=False))
    loader = Loader.of(tables, settings, run.workspace)
    loader = replace(loader, without_zeros=settings.ignore_zeros)
    keys = set(column_names(settings.keys))
    with_keys = (name for name in names if keys & tables[name].parts[0].selection.positions.keys())
    if (first := next(with_keys, None if released else "")) is None:
        raise InputError(
            f"--released has none of the keys {quoted(settings.keys)}. If the names differ there, "
            "give --columns released.KEY=NAME. If a title is above its header, give --skip-rows "
            "released=N."
        )
    tidy, linked = {}, None
    for name, each in tables.items():
        tidy[name], *rest = loader.load(name, each, *(auxiliary if name == first else ()))
        linked = rest[0] if rest else linked
    original = Original.of(loader, tidy[""], tidy.get("control"))
    return original, {f"--{name}": tidy[name] for name in names} or {"--table": tidy[""]}, linked


def _describe(
    loader: Loader,
    table: TidyTable,
    auxiliary: TidyTable | None,
    settings: ReidentifySettings,
    out: Location | None,
) -> Reidentification:
    """The figures of a published table's classes, the keys to blame, and the links."""
    engine, own = loader.engine, settings_for(table, settings)
    roles = {
        name: getattr(own, name) for name in ("keys", "sensitive", "id", "weights", "household")
    }
    ordered, region = table.has(settings.ordered), next(iter(table.has([settings.region])), None)
    settings = replace(settings, **roles, ordered=ordered, region=region, ignore_zeros=())
    parts = parts_for(max(table.rows, auxiliary.rows if auxiliary else 0))
    found, classes = measure(engine, table, settings, parts, settings.sampling_fraction, out)
    caveats = [*found.caveats, *band_caveats(() if settings.released else ordered, table.numbers)]
    with engine.stage("find the keys that expose most") as stage:
        combinations, remedies, regions = study_keys(stage, classes, table.numbers, settings)
        caveats += spelling_caveats(stage, table, keys=found.keys)
    linkage = None
    if auxiliary:
        with engine.stage("match the auxiliary table") as stage:
            labelled = in_labels_of(stage, table, classes, auxiliary, loader)
            linkage = link(stage, classes, table.rows, labelled, settings, out)
            caveats += auxiliary.caveats
            caveats += auxiliary_caveats(stage, table, auxiliary, found.keys)
            caveats += linkage.caveats()
    return replace(
        found,
        caveats=caveats,
        combinations=combinations,
        remedies=remedies,
        regions=regions,
        linkage=linkage,
    )


def _save_matches(attacks: Sequence[Attack], settings: ReidentifySettings, out: Location) -> None:
    """Write each scored row's id and keys, as the attack that singles out most has found it."""
    sought = [(attack.singled_out[0].share, attack.by_row) for attack in attacks if attack.by_row]
    people, crowds, chances = max(sought, key=lambda each: each[0])[1]
    ours = {"crowd": np.round(crowds, 6), "singled_out": chances > 0}
    theirs = {
        output_heading(heading, ours): output_cells(people.rows[column_name(heading)])
        for heading in distinct_headings([settings.id, *settings.keys])
    }
    out.write_rows(pa.table(theirs | ours).filter(~people.in_control))
