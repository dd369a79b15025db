"""Writing a level's release with secret randomness, and keeping it only if it passes as written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from leakgauge.attributes.defend.copies import open_written, read_copy
from leakgauge.attributes.defend.history import (
    History,
    Terms,
    history_of,
    protected_in_other_tables,
)
from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.settings import Choice
from leakgauge.attributes.defend.sketch import Sketch, sketch_of
from leakgauge.attributes.defend.trials import UNDEFENDED, RemedyTrials
from leakgauge.attributes.defend.writing import PRIVATE, PUBLIC, ReleaseWriter
from leakgauge.attributes.rounds import attribute_rows
from leakgauge.caveats import Caveat, doubt, note, warning
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.rows import columns_of
from leakgauge.levels import Level
from leakgauge.runs.storage import Location
from leakgauge.sentences import counted, quoted, shell_option


@dataclass(frozen=True)
class Publisher:
    trials: RemedyTrials
    ledger: Location
    sketch: Sketch  # by which the ledger knows the graph
    out: Location

    @classmethod
    def of(cls, trials: RemedyTrials, ledger: Location, out: Location) -> Publisher:
        with trials.engine.stage("sketch") as stage:
            sketch = sketch_of(stage, trials.original.graph, trials.original.tables)
        return cls(trials, ledger, sketch, out)

    def earlier_remedies(self) -> list[str]:
        """The kinds of remedy under which this graph has been written.

        A run that would publish what one of those releases protects is refused.
        """
        with history_of(self.ledger, self.sketch) as history:
            earlier = history.terms
        audited = self.trials.settings.attribute
        protected = {name for terms in earlier.values() for name in terms.attributes}
        # Many graphs number their users alike, so the ids count only beside the same attribute.
        if elsewhere := sorted(protected_in_other_tables(self.ledger, self.sketch)):
            with self.trials.engine.stage("find protected attributes") as stage:
                sizes = attribute_rows(stage, self.trials.original.graph, elsewhere)
            protected.update(filter(sizes.get, elsewhere))
        if dropped := sorted(protected - set(audited)):
            both = shell_option("--attribute", *audited, *dropped)
            raise InputError(
                f"the ledger shows a release of this graph that protects {quoted(dropped)}, which "
                f"this one could give away. Keep those values in the input, and give {both}. If "
                "that release was never published, give another --ledger."
            )
        return [kind for kind in earlier if kind != UNDEFENDED.kind]

    def publish(self, choice: Choice) -> Level:
        """The level as it was written. Its tables stay only if it is accepted."""
        return self.trials.once("write", choice, partial(self._write, choice))

    def _write(self, choice: Choice, engine: Engine) -> Level:
        trials, original, settings = self.trials, self.trials.original, self.trials.settings
        whole = original.graph.links.shape
        engine.workspace.root.delete()  # the ledger may have changed since an earlier try
        self._delete_tables()
        with history_of(self.ledger, self.sketch) as history:
            with engine.stage("recall") as stage:
                marks = Marks.of(stage, original.graph, history.key)
                groups, exposed = history.groups(stage, choice.kind, marks, whole)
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
            level = trials.audit(engine, choice, written)
            if exposed := exposed + ceil(history.strays * whole.users):
                level = level.adding(self._of_exposed(exposed, level))
            terms = Terms(sorted(settings.attribute), settings.keep_ids)
            if stays := trials.accepts(level):
                with engine.stage("remember") as stage:
                    history.add(stage, choice.kind, terms, marks, whole, release.change.finest)
            else:
                self._delete_tables()
        return level.adding(*_of_history(history, choice.kind, terms, stays))

    def _of_exposed(self, users: int, level: Level) -> Caveat:
        """One user can be found in what a pool lost or gained, and each who was drawn twice."""
        share = users / self.trials.original.graph.links.shape.users
        text = (
            "Since an earlier release, users have left, joined groups or been drawn anew. Whoever "
            f"compares the two may find the real rows of about {counted(users, 'user')}."
        )
        found = level.reidentified.high if level.reidentified else 0
        if share + found <= (self.trials.settings.max_risk or 0):
            return warning(f"{text} Even with those, the share who are found is within the limit.")
        return doubt(f"{text} With those, too many are found for {level.spec} to pass.")

    def _delete_tables(self) -> None:
        for name in (*PUBLIC, *PRIVATE):
            (self.out / name).delete()


def _of_history(history: History, kind: str, terms: Terms, stays: bool) -> Iterator[Caveat]:
    others = [
        other + " with the users' own ids" * earlier.keeps_ids
        for other, earlier in history.terms.items()
        if (other, earlier.keeps_ids) != (kind, terms.keeps_ids)
    ]
    if stays and others:
        yield warning(
            f"The ledger shows other releases of this graph: {', '.join(others)}. Joined with one "
            "of those, this one may undo a remedy or the pseudonyms. If one was published, keep to "
            "its remedy and its choice of --keep-ids."
        )
    if stays and not history.releases:
        yield note(
            "The ledger shows no earlier release of this graph. If one was published, under other "
            "user ids or with another ledger, the two could be joined."
        )
    if "folders" in history.releases.get(kind, {}):
        yield (note if stays else warning)(
            "The groups follow those of this graph's earlier releases, which the ledger has, since "
            "new ones would show whose rows are whose. If none of those was published, another "
            "--ledger forms them anew."
        )
