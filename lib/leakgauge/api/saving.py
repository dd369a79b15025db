"""Writing a function's result as the folder that its command would have written."""

from __future__ import annotations

import json
from dataclasses import dataclass

from leakgauge.api.messages import warn
from leakgauge.commands.job import Job, Outcome
from leakgauge.commands.options.releasing import RELEASE, REPLACED, SPENT_TWICE
from leakgauge.commands.running.comparison import Summary
from leakgauge.commands.running.identity import InputFiles, default_settings
from leakgauge.commands.running.summaries import write_summary
from leakgauge.errors import InputError
from leakgauge.runs import scratch
from leakgauge.runs.results import result_folder
from leakgauge.runs.results.inventory import losses, take_inventory
from leakgauge.runs.results.lease import Lease
from leakgauge.runs.results.result_folder import ResultFolder
from leakgauge.runs.results.run_identity import RunIdentity
from leakgauge.runs.results.soundness import LOG, SUMMARY
from leakgauge.runs.storage import Location


@dataclass(frozen=True)
class UnsavedRun:
    """A finished run whose tables lie in a scratch folder, and whose report is not drawn yet."""

    job: Job
    identity: RunIdentity  # of the inputs as they were when it ran
    input_files: InputFiles
    summary: Summary
    outcome: Outcome
    scratch: Location
    files: dict[str, int]  # the inventory of the scratch folder
    log: str

    def read_summary(self) -> Summary:
        """A copy of the summary, as reading summary.json would give it."""
        summary: Summary = json.loads(json.dumps(self.summary))
        return summary

    def save(self, out: Location, overwrite: bool) -> None:
        folder = ResultFolder(out)
        self._check_scratch(out)
        result_folder.check_apart(out, self.input_files)
        folder.check_ours()
        if not folder.work.exists() and self._is_saved_in(folder):
            return
        is_new = not out.exists()
        try:
            with Lease(out) as lease:
                folder.move_into_place()
                if not self._is_saved_in(folder):
                    self._begin(folder, overwrite)
                    self._copy_to_staging(folder, lease)
                    folder.publish(self.identity)
        finally:
            if is_new:
                out.delete_if_empty()

    def _check_scratch(self, out: Location) -> None:
        if not self.scratch.exists() or any(losses(self.files, take_inventory(self.scratch))):
            raise InputError(
                "this result was closed, or its scratch files were removed, so its tables are "
                "gone. Call the function again, and save the result before you close it."
            )
        if f"{out.resolved}/".startswith(f"{self.scratch.resolved}/"):
            raise InputError(
                f"{out} would be deleted with the scratch files; choose another folder"
            )

    def _is_saved_in(self, folder: ResultFolder) -> bool:
        """Whether the folder holds this result, or an intact one of the same files and settings."""
        if not folder.is_finished_by(self.identity, default_settings(self.job), overwrite=True):
            return False
        ours, theirs = self.read_summary(), (folder.out / SUMMARY).read_json() or {}
        keys = ["verdict", "risk", "comparison"]
        if ours.get("release") or theirs.get("release"):  # each call draws new noise for it
            keys += ["release", "finished_at", "timings"]
        return all(ours.get(key) == theirs.get(key) for key in keys)

    def _begin(self, folder: ResultFolder, overwrite: bool) -> None:
        if not folder.begin(self.identity, default_settings(self.job), overwrite) and not overwrite:
            raise InputError(
                f"{folder.out} holds another result of the same files and settings, or a damaged "
                "one; add --overwrite to replace it, or choose another --out"
            )
        folder.start_afresh(self.identity)  # a stopped command's work must not get mixed in

    def _copy_to_staging(self, folder: ResultFolder, lease: Lease) -> None:
        summary = self.read_summary()
        if (folder.out / RELEASE).exists():
            warn(f"This deletes the release in {folder.out}. {SPENT_TWICE}")
            if summary.get("release"):
                summary["warnings"].append(REPLACED)
        try:
            folder.staged.make_folder()
            for entry in self.scratch.entries():
                if entry.location.name != scratch.MARKER:
                    entry.location.copy_to(folder.staged / entry.location.name)
            write_summary(summary, self.outcome, folder.staged)
            if not summary["settings"].get("summary_only"):
                (folder.staged / LOG).write_bytes(self.log.encode())
        except BaseException:
            lease.confirm()
            folder.discard_work()
            raise
        lease.confirm()
