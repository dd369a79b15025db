"""The job `anonymize`."""

from __future__ import annotations

from dataclasses import replace

from leakgauge.microdata.anonymize.anonymization import anonymize
from leakgauge.microdata.anonymize.hierarchy_files import read_hierarchies
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.outcome import Outcome, Run
from leakgauge.report.pages.anonymization import page
from leakgauge.sentences import as_note
from leakgauge.tables.spreadsheets import write_csv

TABLE = "table"
MAX_CSV_ROWS = 20_000_000  # which the driver copies, a few at a time


def run(settings: AnonymizeSettings, run: Run) -> Outcome:
    table, workspace = run.open_tables()["table"], run.workspace
    folder = settings.paths().get("hierarchies")
    files = read_hierarchies(workspace.spark, folder, settings.keys, table.options)
    found = anonymize(table, files, settings, (run.per_person or workspace.root) / TABLE, workspace)
    written = []
    if found.is_met and run.per_person:
        written = [f"{TABLE}/"]
        if found.rows <= MAX_CSV_ROWS:
            written.append(f"{TABLE}.csv")
            workspace.stage(
                "write CSV", lambda: write_csv(run.result / TABLE, run.result / written[1])
            )
        else:
            note = f"No CSV file was written, as the table has over {MAX_CSV_ROWS:,} rows."
            found = replace(found, warnings=[*found.warnings, as_note(note)])
    return Outcome(found, page(found, settings, written), rules=found.rules)
