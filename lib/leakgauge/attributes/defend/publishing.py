"""Writing a level's release with secret randomness, and keeping it only if it passes as written."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import partial

from leakgauge.attributes.defend.copies import open_written, read_copy
from leakgauge.attributes.defend.history import History, history_of, sketch_of
from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.settings import Choice
from leakgauge.attributes.defend.trials import RemedyTrials
from leakgauge.attributes.defend.writing import PRIVATE, PUBLIC, ReleaseWriter
from leakgauge.caveats import Caveat, note, warning
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.rows import columns_of
from leakgauge.levels import Level, passing
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record
from leakgauge.sentences import quoted


def publish(trials: RemedyTrials, choice: Choice, ledger: Location, out: Location) -> Level:
    """The level as it was written. Its tables stay in `out` only if it passes."""
    return trials.level_of(
        choice, trials.once("write", choice, partial(_write, trials, choice, ledger, out))
    )


def _write(
    trials: RemedyTrials, choice: Choice, ledger: Location, out: Location, engine: Engine
) -> Record:
    settings, original = trials.settings, trials.original
    assert settings.max_risk is not None
    engine.workspace.root.delete()  # the ledger may have changed since an earlier try
    _delete_tables(out)
    name = json.dumps([choice.kind, *sorted(settings.attribute)])
    with engine.stage("sketch") as stage:
        sketch = sketch_of(stage, original.graph, original.tables)
    with history_of(ledger, sketch) as history:
        with engine.stage("recall") as stage:
            marks = Marks.of(stage, original.graph, history.key)
            groups = history.groups(stage, name, marks, original.graph.links.shape.chunking)
        keyed = replace(original, engine=engine, marks=marks, earlier=groups)
        release = trials.make(
            replace(engine, workspace=engine.workspace.part("make")), keyed, choice
        )
        if not (release.graph.links.shape.edges or release.graph.links.shape.behaviors):
            raise InputError(f"{choice.spec} leaves no edge and no behavior to write")
        withholds_items = not columns_of(original.graph, "behaviors", "items")
        renamed = ["user"] * (not settings.keep_ids)
        renamed += ["item"] * bool(withholds_items and release.graph.links.shape.behaviors)
        with engine.stage("write tables") as stage:
            writer = ReleaseWriter(stage, marks, history.key + name, out)
            rows = {**original.tables, **release.change.tables}
            writer.write(original.graph, release.graph, rows, renamed, settings.attribute)
        tables = open_written(out, original.graph.decimal)
        graph = read_copy(engine, tables, original.graph, settings.like_value)
        saved = trials.audit(
            engine, replace(release, graph=graph, is_from_files=True, is_fresh=True)
        )
        if passes := bool(passing([trials.level_of(choice, saved)], settings.max_risk)):
            with engine.stage("remember") as stage:
                history.add(stage, name, marks, release.change.finest)
        else:
            _delete_tables(out)
    saved["caveats"] += map(astuple, _of_history(history, name, passes))
    return saved


def _delete_tables(out: Location) -> None:
    for name in (*PUBLIC, *PRIVATE):
        (out / name).delete()


def _of_history(history: History, name: str, passes: bool) -> Iterator[Caveat]:
    others = [json.loads(each) for each in history.releases if each != name]
    if passes and others:
        listed = "; ".join(f"{spec} for {quoted(attributes)}" for spec, *attributes in others)
        yield warning(
            f"The ledger shows other releases of this graph: {listed}. Together, two remedies may "
            "give away what neither does alone. If one of those was published, keep to its remedy."
        )
    if history.releases.get(name):
        yield (note if passes else warning)(
            "The groups follow those of this graph's earlier releases, which the ledger has, since "
            "new ones would show whose rows are whose. If none of those was published, another "
            "--ledger forms them anew."
        )
