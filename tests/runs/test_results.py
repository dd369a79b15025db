"""The life of a result folder, with a job that only copies a file."""

import os
import stat
from pathlib import Path

import pytest

from leakgauge import Estimate, InputError, cli, options
from leakgauge.cli import execute
from leakgauge.jobs import running
from leakgauge.jobs.catalog import Job
from leakgauge.jobs.command_line import parse
from leakgauge.levels import Findings
from leakgauge.options import option
from leakgauge.outcome import Outcome
from leakgauge.runs.lease import Lease
from leakgauge.runs.monitoring import Progress
from leakgauge.runs.storage import Location
from leakgauge.settings import AuditSettings
from running import run_here, summary_of


class CopySettings(AuditSettings):
    job, example = "copy", ""
    source: str = option("", options.Path("folder"))
    colour: str = option("", options.Text(), default="red")


class Copier:
    def __init__(self, spark, folder):
        self.spark, self.out, self.source = spark, folder / "out", folder / "source.txt"
        self.source.write_text("first")
        self.copies, self.fault, self.risk = 0, None, Estimate(0.3, 0.2, 0.4)
        self.table = "people"
        self.settings = CopySettings

    def _run(self, settings, run):
        def copy():
            self.copies += 1
            for name in ("a", "b"):
                (run.result / f"{self.table}/{name}").write_bytes(self.source.read_bytes())

        run.workspace.stage("copy", copy)
        if self.fault:
            raise self.fault
        return Outcome(Findings(risk=self.risk, caveats=[]), lines=["copied"])

    def __call__(self, *arguments):
        job = Job(self.settings, self._run)
        arguments = ["--source", self.source, "--out", self.out, *arguments]
        return execute(job, *parse(job, list(map(str, arguments))), self.spark, Progress())

    def contents(self):
        return {
            str(path.relative_to(self.out)): path.read_bytes()
            for path in self.out.rglob("[!.]*")
            if path.is_file() and "_work" not in path.parts
        }


@pytest.fixture
def copier(spark, tmp_path):
    return Copier(spark, tmp_path)


@pytest.mark.parametrize(("limit", "code"), [(0.4, 0), (0.1, 3), (0.35, 4)])
def test_a_retry_computes_nothing_and_repeats_the_verdict(copier, limit, code):
    assert [copier("--max-risk", limit), copier("--max-risk", limit, "--overwrite")] == [code, code]
    assert copier.copies == 1
    assert {path.name for path in copier.out.iterdir()} == {
        "_SUCCESS",
        "_leakgauge.json",
        "summary.json",
        "people",
    }


def test_only_the_owner_reads_per_person_output(copier):
    copier()
    modes = [stat.S_IMODE((copier.out / name).stat().st_mode) for name in ("people", "people/a")]
    assert modes == [0o700, 0o600]


def test_changes_need_overwrite_which_keeps_the_users_own_files(copier):
    copier()
    (copier.out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="differs in --colour; add --overwrite"):
        copier("--colour", "blue")
    copier.source.write_text("second")
    with pytest.raises(InputError, match="the files of --source"):
        copier()
    copier("--overwrite")
    assert copier.contents()["people/a"] == b"second"
    assert copier.contents()["notes.txt"] == b"mine"


def test_overwrite_keeps_the_users_files_inside_a_table_too(copier):
    copier()
    for name in ("people/read me.txt", "people/part-1.parquet", "people/notes/.draft"):
        (copier.out / name).parent.mkdir(exist_ok=True)
        (copier.out / name).write_text("mine")
    copier.table = "others"
    copier("--overwrite", "--colour", "blue")
    left = [path for path in (copier.out / "people").rglob("*") if path.is_file()]
    assert [path.read_text() for path in left] == ["mine"] * 3


@pytest.mark.parametrize("name", ["others", "others/mine.txt"])
def test_a_result_takes_no_name_that_the_user_has_taken(copier, name):
    copier()
    (copier.out / name).parent.mkdir(exist_ok=True)
    (copier.out / name).write_text("mine")
    before, copier.table = copier.contents(), "others"
    with pytest.raises(InputError, match="others, which leakgauge did not write"):
        copier("--overwrite", "--colour", "blue")
    assert copier.contents() == before
    (copier.out / "others").rename(copier.out / "moved")
    assert (copier("--overwrite", "--colour", "blue"), copier.copies) == (0, 2)
    assert not (copier.out / "people").exists()


def test_a_spreadsheet_that_the_user_edited_is_theirs(spark, tmp_path):
    (tmp_path / "people.csv").write_text("age\n30\n30\n41\n41\n")
    options = ["--table", tmp_path / "people.csv", "--keys=age", "--out", tmp_path / "out"]
    run_here(spark, "anonymize", *options, "--k=2")
    (tmp_path / "out/table.csv").write_text("mine")
    with pytest.raises(InputError, match=r"table\.csv, which .* has been edited"):
        run_here(
            spark, "anonymize", *options, "--k=4", "--overwrite", "--ledger", tmp_path / "other"
        )
    run_here(spark, "reidentify", *options, "--overwrite")
    assert (tmp_path / "out/table.csv").read_text() == "mine"


@pytest.mark.parametrize("text", ["{}", '{"job": "co'])
def test_without_its_record_nothing_in_a_result_is_replaced(copier, text):
    copier()
    (copier.out / "_leakgauge.json").write_text(text)
    with pytest.raises(InputError, match=r"is damaged.*delete it"):
        copier("--overwrite")


@pytest.mark.parametrize(
    ("gate", "code", "stale_code"),
    [(["--max-risk=0.4"], 0, 4), (["--max-risk=0.1"], 3, 3), ([], 0, 0)],
)
def test_another_versions_pass_counts_no_more(copier, monkeypatch, capsys, gate, code, stale_code):
    with monkeypatch.context() as patch:
        for module in (cli, running):
            patch.setattr(module, "__version__", "0.9.0")
        assert copier(*gate) == code
    before = copier.contents()
    assert (copier(*gate), copier.contents()) == (stale_code, before)
    assert ("Verdict: inconclusive" in capsys.readouterr().out) == (stale_code == 4)
    assert (copier(*gate, "--overwrite"), copier.copies) == (code, 2)


def test_a_new_option_at_its_default_is_no_change(copier):
    copier()

    class LaterSettings(CopySettings):
        size: int = option("", options.Whole(), default=3)

    copier.settings = LaterSettings
    assert (copier(), copier.copies) == (0, 1)


def test_a_failed_overwrite_leaves_the_old_result_and_resumes(copier):
    copier()
    before = copier.contents()
    copier.source.write_text("second")
    copier.fault = OSError("No space left on device")
    with pytest.raises(OSError, match="No space"):
        copier("--overwrite")
    assert copier.contents() == before
    copier.fault = None
    copier("--overwrite")
    assert (copier.copies, summary_of(copier.out)["resumed"]) == (2, ["copy"])
    assert copier.contents()["people/b"] == b"second"


@pytest.mark.parametrize("moves", range(4))
def test_a_run_killed_while_moving_files_is_finished_by_the_next(copier, monkeypatch, moves):
    copier()
    copier.source.write_text("second")
    left, move = iter(range(moves)), Location.move_to

    def move_then_die(source, target):
        if next(left, None) is None:
            target.write_bytes(b"half a cop")  # as an object store may
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "move_to", move_then_die)
        with pytest.raises(KeyboardInterrupt):
            copier("--overwrite", "--max-risk", 0.1)
    assert not (copier.out / "_SUCCESS").exists()
    assert (copier("--overwrite", "--max-risk", 0.1), copier.copies) == (3, 2)
    assert copier.contents()["people/a"] == copier.contents()["people/b"] == b"second"


def test_bad_input_leaves_nothing_behind(copier):
    copier.fault = InputError("bad row")
    with pytest.raises(InputError):
        copier()
    assert not copier.out.exists()


@pytest.mark.parametrize("name", ["summary.json", "_work/draft.txt"])
def test_a_folder_of_someone_elses_is_never_replaced(copier, name):
    (copier.out / name).parent.mkdir(parents=True)
    (copier.out / name).write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        copier("--overwrite")
    assert (copier.out / name).read_text() == "mine"


def test_an_input_inside_the_result_is_refused_even_through_a_link(copier, tmp_path):
    copier()
    (tmp_path / "link").symlink_to(copier.out)
    copier.source = tmp_path / "link/people/a"
    with pytest.raises(InputError, match="overlap"):
        copier("--overwrite")


def test_an_input_that_a_wildcard_finds_inside_the_result_is_refused(copier, tmp_path):
    copier()
    copier.source = tmp_path / "*/people"
    with pytest.raises(InputError, match="overlap"):
        copier("--overwrite")


@pytest.mark.parametrize(
    ("pattern", "overlaps"),
    [("*", True), ("{source.txt,out}", True), ("[os]*", True), ("*.txt", False), ("s*", False)],
)
def test_a_wildcard_may_not_match_a_result_that_is_still_to_come(copier, pattern, overlaps):
    source, out = (
        Location.of(copier.spark, str(copier.out.with_name(name))) for name in (pattern, "out")
    )
    assert source.overlaps(out) == overlaps
    if overlaps:
        copier.source = copier.out.with_name(pattern)
        with pytest.raises(InputError, match="overlap"):
            copier()


def test_a_second_run_is_refused(spark, copier):
    with Lease(Location.of(spark, str(copier.out))), pytest.raises(InputError, match="another run"):
        copier()
    assert copier() == 0


def test_a_lease_from_another_host_lapses_with_time(copier):
    theirs = copier.out / "_lease/elsewhere_1-1_2-2_token"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    with pytest.raises(InputError, match="another run"):
        copier()
    os.utime(theirs, (0, theirs.stat().st_mtime - 600))
    assert copier() == 0


def test_a_run_that_lost_its_lease_knows(spark, tmp_path):
    with Lease(Location.of(spark, str(tmp_path))) as lease:
        next(Path(tmp_path / "_lease").iterdir()).unlink()
        with pytest.raises(RuntimeError, match="lapsed"):
            lease.confirm()


def test_a_result_can_be_compared_with_the_one_it_replaces(copier):
    copier()
    copier.risk = Estimate(0.7, 0.6, 0.8)
    copier("--colour", "blue", "--overwrite", "--compare", copier.out)
    summary = summary_of(copier.out)
    expected = {"estimate": 0.4, "low": 0.4 - 0.02**0.5, "high": 0.4 + 0.02**0.5}
    assert summary["comparison"]["change"] == pytest.approx(expected)
    assert summary["comparison"]["changed_settings"] == ["colour"]


def test_comparing_with_no_result_is_refused_before_the_work(copier, tmp_path):
    with pytest.raises(InputError, match="not a finished leakgauge result"):
        copier("--compare", tmp_path)
    assert copier.copies == 0


def remove_part(out):
    (out / "people/a").unlink()


def cut_part(out):
    (out / "people/a").write_text("fi")


def change_verdict(out):
    summary = (out / "summary.json").read_text()
    (out / "summary.json").write_text(summary.replace('"fail"', '"pass"') + " ")


@pytest.mark.parametrize("damage", [remove_part, cut_part, change_verdict])
@pytest.mark.parametrize(("limit", "code"), [(0.4, 0), (0.1, 3)])
def test_a_damaged_result_never_exits_0_and_overwrite_mends_it(copier, caplog, damage, limit, code):
    caplog.set_level("INFO", "leakgauge")
    copier("--max-risk", limit)
    damage(copier.out)
    if code and damage is not change_verdict:
        assert copier("--max-risk", limit) == code
        assert "is damaged, and so stale: the file people/a" in caplog.text
    else:
        with pytest.raises(InputError, match=r"is damaged.*--overwrite"):
            copier("--max-risk", limit)
    assert (copier("--max-risk", limit, "--overwrite"), copier.copies) == (code, 2)
    assert copier.contents()["people/a"] == b"first"
