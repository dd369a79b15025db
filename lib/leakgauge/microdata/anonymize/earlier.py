"""The tables of earlier runs: those that --compare names, and those that the ledger knows of.

The ledger's entry `tables/ROWS` lists what was written from inputs of so many rows. For each table
it has a digest, and one of each column of its input.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, SparkSession

from leakgauge.caveats import Caveat, doubt, note
from leakgauge.counts.publishing import digest_of_frame
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import row_hashes
from leakgauge.microdata.cells import TidyTable
from leakgauge.options import InMemory
from leakgauge.outcome import read_result
from leakgauge.runs.lease import Lease
from leakgauge.runs.ledger import add_record, latest_record
from leakgauge.runs.storage import Location

TABLE = "table"  # its folder in a result

UNAUDITED = doubt(
    "The ledger shows that another table was written from this input. The two could be joined, and "
    "were not audited together, so this one cannot pass."
)


@dataclass(frozen=True)
class EarlierTables:
    frames: list[DataFrame]  # the latest first
    paths: list[str]  # of those that lie in a result folder, for the next run to follow
    caveats: list[Caveat]

    @classmethod
    def of(cls, spark: SparkSession, compare: str | InMemory | None) -> EarlierTables:
        """The table of that result, and all that it was itself audited with."""
        if compare is None:
            return cls([], [], [])
        name, summary = read_result(spark, compare)
        frames, paths, caveats = [], list(summary.get("earlier_tables", ())), []
        if len(paths) < summary.get("audited_with", 0):
            caveats.append(_lost(f"A table that {name} was audited with was never saved"))
        # A result that is older than the key `written` has a table whenever it met its rules.
        is_met = all(summary["rules"].values()) and not summary["settings"]["summary_only"]
        if not summary.get("written", is_met):
            caveats.append(
                note(f"The earlier result {name} wrote no table to audit with this one.")
            )
        elif isinstance(compare, InMemory):
            frames.append(compare.content.tables[TABLE])
        else:
            paths.insert(0, (Location.of(spark, compare) / TABLE).uri)
        paths = list(dict.fromkeys(paths))
        for location in (Location.of(spark, path) for path in paths):
            if location.exists():
                frames.append(location.read_table())
            else:
                caveats.append(_lost(f"The earlier table {location} is gone"))
        return cls(frames, paths, caveats)

    def admit(self, ledger: Location, engine: Engine, source: TidyTable, new: DataFrame) -> bool:
        """Enter the new table in the ledger, unless that has others of its source than these."""

        def column_sums(batch: pa.Table) -> NDArray[np.uint64]:
            return np.array([row_hashes(batch, [name]).sum() for name in source.headings])

        columns = set(engine.reduce(column_sums, np.add, source.batches).tolist())
        digest, *audited = (
            digest_of_frame(frame.toDF(*map(str, range(len(frame.columns)))))
            for frame in (new, *self.frames)
        )
        entry = ledger / "tables" / str(source.rows)
        with Lease(ledger / "tables", waits=True) as lease:
            written = (latest_record(entry) or {}).get("tables", [])
            # Most columns are enough, since other options read some of them in another way.
            of_source = {
                each["digest"]
                for each in written
                if 2 * len(columns & set(each["columns"])) > min(len(columns), len(each["columns"]))
            }
            if digest in of_source:
                return True
            if not of_source.issubset(audited):
                return False
            lease.confirm()
            add_record(entry, {"tables": [*written, {"digest": digest, "columns": [*columns]}]})
        return True


def _lost(what: str) -> Caveat:
    return doubt(
        f"{what}, so the new one cannot be audited with it, and cannot pass. Put it back or, if it "
        "was never published, compare with a result that was."
    )
