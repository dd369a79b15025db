from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest

from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.settings import Choice, DefendSettings
from leakgauge.attributes.defend.trials import RemedyTrials
from leakgauge.attributes.rounds import as_published
from leakgauge.statistics import verdict


class Trials(RemedyTrials):
    """Levels without Spark, and their rows by name."""

    def release(self, kind, level, key=None, **changes):
        if key:
            changes["marks"] = Marks.of(self.engine, self.original.graph, key)
        original = replace(self.original, **changes) if changes else self.original
        return self.make(self.engine, original, Choice(kind, level))

    def judged(self, release):
        level = self.audit(self.engine, Choice("blend", 6), release)
        return verdict(level.risk, self.settings.max_risk, level.trusted, level.risks), level

    def names(self, kind):
        graph = self.original.graph
        pieces = self.engine.fetch(graph.users if kind == "user" else graph.items)
        return pd.Series(pa.concat_tables(pieces)[kind].to_pylist())

    def rows(self, table, release=None):
        pieces = (release.change if release else self.original).tables[table]
        rows = pa.concat_tables(self.engine.fetch(pieces)).to_pandas()
        rows["user"] = rows["id"].map(self.names("user"))
        if "other" in rows:
            rows["name"] = rows["other"].map(self.names("user" if table == "edges" else "item"))
        return rows


@pytest.fixture(scope="session")
def trials_of(in_memory):
    def load(tables, directed=False, chunk_rows=500, **options):
        defaults = {"attribute": "secret", "methods": "stacked", "max_risk": 0.2}
        settings = DefendSettings(**defaults | options)
        loaded = in_memory(**tables, chunk_rows=chunk_rows)
        loaded = replace(loaded, graph=replace(loaded.graph, directed=directed))
        return Trials(as_published(loaded, settings), settings)

    return load
