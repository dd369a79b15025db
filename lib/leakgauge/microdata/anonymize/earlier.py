"""The tables of earlier runs, which --compare names and which the new one is audited with."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from leakgauge.caveats import Caveat, doubt, note
from leakgauge.options import InMemory
from leakgauge.outcome import read_result
from leakgauge.runs.storage import Location

TABLE = "table"  # its folder in a result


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


def _lost(what: str) -> Caveat:
    return doubt(
        f"{what}, so the new one cannot be audited with it, and cannot pass. Put it back or, if it "
        "was never published, compare with a result that was."
    )
