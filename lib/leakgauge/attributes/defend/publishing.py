"""Writing a level's release with secret randomness, and keeping it only if it passes as written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

from leakgauge.attributes.defend.copies import open_written, read_copy
from leakgauge.attributes.defend.history import History, history_of, sketch_of
from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.settings import Choice
from leakgauge.attributes.defend.trials import UNDEFENDED, RemedyTrials
from leakgauge.attributes.defend.writing import PRIVATE, PUBLIC, ReleaseWriter
from leakgauge.caveats import Caveat, note, warning
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.rows import columns_of
from leakgauge.levels import Level
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record
from leakgauge.sentences import quoted


@dataclass(frozen=True)
class Publisher:
    trials: RemedyTrials
    ledger: Location
    sketch: list[int]  # by which the ledger knows the graph
    out: Location

    @classmethod
    def of(cls, trials: RemedyTrials, ledger: Location, out: Location) -> Publisher:
        with trials.engine.stage("sketch") as stage:
            sketch = sketch_of(stage, trials.original.graph, trials.original.tables)
        return cls(trials, ledger, sketch, out)

    def earlier_remedies(self) -> list[str]:
        """The kinds of remedy under which this graph has been written."""
        with history_of(self.ledger, self.sketch) as history:
            return [kind for kind in history.releases if kind != UNDEFENDED.kind]

    def publish(self, choice: Choice) -> Level:
        """The level as it was written. Its tables stay only if it is accepted."""
        saved = self.trials.once("write", choice, partial(self._write, choice))
        return self.trials.level_of(choice, saved)

    def _write(self, choice: Choice, engine: Engine) -> Record:
        trials, original, settings = self.trials, self.trials.original, self.trials.settings
        engine.workspace.root.delete()  # the ledger may have changed since an earlier try
        self._delete_tables()
        with history_of(self.ledger, self.sketch) as history:
            with engine.stage("recall") as stage:
                marks = Marks.of(stage, original.graph, history.key)
                chunking = original.graph.links.shape.chunking
                groups = history.groups(stage, choice.kind, marks, chunking)
            keyed = replace(original, engine=engine, marks=marks, earlier=groups)
            making = replace(engine, workspace=engine.workspace.part("make"))
            release = trials.make(making, keyed, choice)
            shape = release.graph.links.shape
            if not (shape.edges or shape.behaviors):
                raise InputError(f"{choice.spec} leaves no edge and no behavior to write")
            withholds_items = not columns_of(original.graph, "behaviors", "items")
            renamed = ["user"] * (not settings.keep_ids)
            renamed += ["item"] * bool(withholds_items and shape.behaviors)
            with engine.stage("write tables") as stage:
                writer = ReleaseWriter(stage, marks, history.key + choice.kind, self.out)
                rows = {**original.tables, **release.change.tables}
                writer.write(original.graph, release.graph, rows, renamed, settings.attribute)
            tables = open_written(self.out, original.graph.decimal)
            graph = read_copy(engine, tables, original.graph, settings.like_value)
            written = replace(release, graph=graph, is_from_files=True, is_fresh=True)
            saved = trials.audit(engine, written)
            if stays := trials.accepts(trials.level_of(choice, saved)):
                with engine.stage("remember") as stage:
                    finest = release.change.finest
                    history.add(stage, choice.kind, settings.attribute, marks, finest)
            else:
                self._delete_tables()
        saved["caveats"] += map(astuple, _of_history(history, choice, settings.attribute, stays))
        return saved

    def _delete_tables(self) -> None:
        for name in (*PUBLIC, *PRIVATE):
            (self.out / name).delete()


def _of_history(
    history: History, choice: Choice, audited: Sequence[str], stays: bool
) -> Iterator[Caveat]:
    others = [
        f"{kind} for {quoted(release['attributes'])}"
        for kind, release in history.releases.items()
        if (kind, release["attributes"]) != (choice.kind, sorted(audited))
    ]
    if stays and others:
        yield warning(
            f"The ledger shows other releases of this graph: {'; '.join(others)}. Beside one of "
            "those, this one may give away what neither does alone. If one was published, keep to "
            "its remedy and audit its attributes too."
        )
    if "folders" in history.releases.get(choice.kind, {}):
        yield (note if stays else warning)(
            "The groups follow those of this graph's earlier releases, which the ledger has, since "
            "new ones would show whose rows are whose. If none of those was published, another "
            "--ledger forms them anew."
        )
