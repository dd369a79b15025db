"""Tidy tables of people in memory, on which the audits of a table run without Spark."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Pieces, SavedTable
from leakgauge.engines.task import TaskEngine
from leakgauge.microdata.cells import TidyTable
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reidentify.audit import measure
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.release import published
from leakgauge.microdata.release.audit import audit
from leakgauge.microdata.release.inputs import Loader, Original
from leakgauge.runs.workspace import Workspace


def task_engine():
    return TaskEngine(Workspace(Path("never-written")))


def tidy_table(people, pieces=1, numbers=()):
    """The cells of a pandas table as they are, in so many pieces."""
    table = pa.table({column_name(name): people[name].astype(str) for name in people})
    ends = np.linspace(0, len(people), pieces + 1).astype(int)
    batches = [table[start:end] for start, end in itertools.pairwise(ends) if end > start]
    stored = Pieces(range(len(batches)), "piece", {at: [own] for at, own in enumerate(batches)})
    file = SimpleNamespace(read_arrow=lambda _: table)
    saved = SavedTable("table", file, SimpleNamespace(columns=()), len(table))
    headings = {column_name(name): name for name in people}
    return TidyTable(saved, stored, frozenset(map(column_name, numbers)), {}, (), headings)


def audited(people, released=(), control=None, pieces=1, **options):
    """The risk of publishing the `released` pandas tables, or else the people's own."""
    settings, engine = ReidentifySettings(**options), task_engine()
    table, *files = (tidy_table(each, pieces) for each in [people, *released])
    control = None if control is None else tidy_table(control, pieces)
    original = Original.of(Loader(engine, settings, {}, ()), table, control)
    files = [published.measured(engine, "--released", each, settings) for each in files or [table]]
    return audit(engine, original, files)[0]


def measured(people, parts=1, numbers=(), **options):
    """The findings of `reidentify` about a pandas table, without those that explain the risk."""
    settings = ReidentifySettings(**options)
    return measure(task_engine(), tidy_table(people, parts, numbers), settings, parts)[0]
