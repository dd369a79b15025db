"""The sweep and its page, on a made-up kind of release whose risk is 1 / (1 + its noise)."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest

from leakgauge.caveats import doubt, note
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.publishing import Publication, drawn_one_by_one
from leakgauge.counts.search import ladder
from leakgauge.counts.settings import RecoverSettings
from leakgauge.counts.sweep import ReleaseKind, Sweep, SweepFindings, Trial, attack_in_tasks
from leakgauge.counts.sweep_page import OwnParts, sweep_page
from leakgauge.errors import InputError
from leakgauge.runs.storage import Location
from leakgauge.statistics import Estimate
from sweeping import Memory, without_spark

SETTINGS = RecoverSettings(max_risk=0.2, write_release=True)


class MadeUp(ReleaseKind):
    people, sensitivity, first_trials = 100, 4, 2

    def __init__(self, further=(), unconverged=(), certain=()):
        self.further, self.unconverged, self.certain, self.ran = further, unconverged, certain, []

    def run_trials(self, trials, workspace, part):
        self.ran += trials
        return [
            {"rows": [self.row(trial) | {"attack": "only", "part": part, "tally": [1, 2]}]}
            for trial in trials
        ]

    def row(self, trial):
        return {
            "rmse": trial.defense.mechanism(self.people).level * trial.draws,
            "converged": str(trial.defense) not in self.unconverged,
            "certain": 3 * (str(trial.defense) in self.certain),
        }

    def judge(self, level, records):
        risk = 1 / (1 + level.cost)
        return replace(level, risk=None if level.level == 7 else Estimate(risk, risk, risk))

    def further_trials(self, levels, records, round_number):
        return list(self.further) if round_number == 1 else []

    def publication(self, defense):
        counts = [pa.table({"cell": ["a", "b"], "count": [2, 60]})]
        return Publication("input", "counts", lambda: drawn_one_by_one(counts, defense, 100))


def swept(kind, specs, caveats=(), memory=None, out=None, ledger=None, useless=False, **options):
    memory = memory or Memory()
    sweep = Sweep(kind, replace(SETTINGS, defense=[specs], **options), memory)
    with without_spark():
        levels = sweep.search_and_run(defenses_for([specs], kind.people))
        found = sweep.conclude(levels, caveats, out or memory, ledger, lambda _: useless)
        return SweepFindings(**found), memory.kept


@pytest.fixture
def written(spark, tmp_path):
    """Sweeps and writes a release. It gives the findings, and the counts if there are any."""

    def write(kind, specs, caveats=(), **options):
        out, ledger = (Location.of(spark, str(tmp_path / name)) for name in ("out", "ledger"))
        out.delete()
        found = swept(kind, specs, caveats, out=out, ledger=ledger, **options)[0]
        file = tmp_path / "out/release.csv"
        return found, list(pd.read_csv(file)["count"].fillna(-1)) if file.exists() else None

    return write


def test_each_level_is_calibrated_judged_and_listed():
    found, kept = swept(MadeUp(), "none laplace:0.5 round:20")
    assert [level.cost for level in found.levels] == pytest.approx([0, 8, 20])
    assert [level.epsilon for level in found.levels] == [None, 0.5, None]
    assert (found.risk.estimate, found.trusted) == (1, True)
    assert " ".join(kept["trials/"]) == "defense level trial rmse converged certain attack part"
    assert list(kept["trials/"].trial) == [0, 1] * 3


def test_further_trials_add_levels_and_trials_or_replace_them():
    noise, rounding = Defense("noise", 1), Defense("round", 4)
    further = [Trial(noise, 0, draws=4), Trial(noise, 2), Trial(rounding, 0)]
    found, kept = swept(MadeUp(further), "noise:1")
    assert [(level.spec, level.trials, level.cost) for level in found.levels] == [
        ("noise:1", 3, 2),
        ("round:4", 1, 4),
    ]
    assert list(kept["trials/"].part) == [1, 0, 1, 1]


def test_a_resumed_sweep_runs_no_trial_again():
    kind, memory = MadeUp(), Memory()
    kind.has_stage_per_level = True
    first, kept = swept(kind, "noise:1,9", memory=memory)
    del kept["run trials of noise 1"], kind.ran[:]
    assert swept(kind, "noise:1,9", memory=memory)[0] == first
    assert [str(trial.defense) for trial in kind.ran] == ["noise:1"] * 2


def test_a_doubt_about_a_level_stops_it_and_one_about_the_audit_stops_all(written):
    found, _ = swept(MadeUp(unconverged=["round:10"]), "round:7,10,20", [note("Harmless.")])
    assert [level.trusted for level in found.levels] == [False, False, True]
    assert not found.trusted
    assert [text.rpartition(": ")[2] for text in found.warnings] == [
        "round:7.",
        "round:10.",
        "Harmless.",
    ]
    found, counts = written(MadeUp(), "round:10,20", [doubt("Wrong input.")])
    assert not any(level.trusted for level in found.levels)
    assert found.release is counts is None


def test_what_is_written_alone_decides_the_verdict(written):
    kind = MadeUp(unconverged=["round:10"], certain=["none"])
    found, counts = written(kind, "none round:10,24")
    assert (found.release.spec, counts, found.release.epsilon_spent) == ("round:24", [0, 72], None)
    assert (found.risk.estimate, found.trusted, found.certain) == (1 / 25, True, 0)
    assert found.rules(SETTINGS) == {"--max-certain 0": True}


def test_a_level_that_discloses_somebody_fails_unless_that_is_allowed(written):
    kind = MadeUp(certain=["suppress:5"])
    found = swept(kind, "suppress:5 round:25")[0]
    assert [level.verdict(0.2) for level in found.levels] == ["fail", "pass"]
    assert found.rules(SETTINGS) == {"--max-certain 0": False}
    assert written(kind, "suppress:5", max_certain=2)[1] is None
    found, counts = written(kind, "suppress:5 round:25", max_certain=3)
    assert (counts, found.release.hidden, found.release.certain) == ([-1, 60], 1, 3)


def test_releases_that_could_be_averaged_must_pass_at_their_summed_epsilon(written):
    """The made-up risk is within the limit up to ε = 1."""
    first = written(MadeUp(), "laplace:0.5")[1]
    assert written(MadeUp(), "laplace:0.25")[0].release.epsilon_spent == 0.75
    found, counts = written(MadeUp(), "laplace:0.4")
    assert (counts, found.release, found.trusted) == (None, None, False)
    assert "as much as the defense laplace:1.15" in found.warnings[0]
    assert written(MadeUp(), "gaussian:0.4")[1] is None
    assert written(MadeUp(), "laplace:0.2,0.4")[0].release.epsilon_spent == 0.95
    assert written(MadeUp(), "laplace:0.5")[1] == first


def test_a_second_version_of_counts_without_a_guarantee_needs_the_exact_ones_to_pass(written):
    assert written(MadeUp(), "round:24")[1] == [0, 72]
    assert written(MadeUp(), "round:25")[1] is written(MadeUp(), "laplace:0.1")[1] is None
    assert written(MadeUp(), "round:25", max_risk=1)[1] == [0, 50]


def test_a_useless_level_is_written_only_if_it_is_named(written):
    found, counts = written(MadeUp(), "laplace", useless=True)
    assert (counts, all(found.rules(SETTINGS).values())) == (None, False)
    assert f"give --defense {found.useless_level}" in found.warnings[0]
    assert "nothing of use" in page_of(found).outcome[0]
    found, _ = written(MadeUp(), "laplace laplace:0.1", useless=True)
    assert (found.release.spec, all(found.rules(SETTINGS).values())) == ("laplace:0.1", True)


def test_counts_that_are_all_0_are_not_written_and_spend_nothing(written):
    found, counts = written(MadeUp(), "round:200")
    assert (counts, found.trusted) == (None, False)
    assert "no count above 0" in found.warnings[0]
    assert written(MadeUp(), "round:100,200")[1] == [0, 100]


@pytest.mark.parametrize(("people", "delta"), [(100_000, 1e-6), (10**6, 1e-7), (2 * 10**9, 1e-11)])
def test_the_default_delta_is_well_below_one_over_the_people(people, delta):
    kind = MadeUp()
    kind.people = people
    assert swept(kind, "gaussian:1")[0].levels[0].delta == delta
    assert swept(kind, "gaussian:1", delta=0.01)[0].levels[0].delta == 0.01


def test_slight_noise_hides_nobody_whom_the_exact_counts_disclose():
    levels = swept(MadeUp(certain=["none"]), "noise:0.01,1 laplace:100,1")[0].levels
    assert [level.verdict(1) for level in levels] == ["fail", "pass"] * 2
    assert [(level.certain, level.nearly_certain) for level in levels] == [(0, 3), (0, 0)] * 2


@pytest.mark.parametrize("kind", ["laplace", "gaussian", "noise", "round", "suppress"])
@pytest.mark.parametrize("limit", [0.03, 0.3, 0.9])
def test_the_search_finds_the_level_that_trying_all_would(kind, limit):
    every = " ".join(map(str, ladder(kind, 100)))
    best = next(own for own in swept(MadeUp(), every)[0].levels if own.verdict(limit) == "pass")
    found = swept(MadeUp(), kind, max_risk=limit)[0]
    assert [level.spec for level in found.levels if level.decides] == [best.spec]
    assert found.risk == best.risk
    assert len(found.levels) <= 8


def test_a_search_needs_a_limit_and_fails_if_nothing_passes():
    with pytest.raises(InputError, match="give --max-risk"):
        RecoverSettings(defense=["laplace"])
    assert swept(MadeUp(), "noise", max_risk=0.001)[0].levels[0].verdict(0.001) == "fail"


@pytest.mark.parametrize(("slots", "batches"), [(1, 2), (4, 4), (99, 6)])
def test_trials_that_share_work_stay_together_unless_tasks_would_be_idle(slots, batches):
    trials = [Trial(Defense("noise", level), number) for level in (1, 2, 3) for number in (0, 1)]
    seen = []

    def attack(batch):
        seen.append({trial.number for trial in batch})
        return [{"trial": trial} for trial in batch]

    with without_spark(slots):
        records = attack_in_tasks(None, attack, trials, lambda trial: trial.number)
    assert [record["trial"] for record in records] == trials
    assert list(map(len, seen)) == [1] * batches


def page_of(found):
    own = OwnParts(
        title="Made up",
        people=10**7,
        assumptions=[],
        not_covered=[],
        hidden_change="one bit changes",
        not_hidden="the rest",
        can_write=True,
    )
    return sweep_page(found, SETTINGS, own)


def test_the_page_advises_more_noise_then_the_best_level_then_publishing(written):
    page = page_of(swept(MadeUp(), "laplace:4")[0])
    assert page.advice.if_leaking.changes["defense"] == ["laplace", "gaussian"]
    assert page.advice.if_too_wide.changes == {"trials": 8}
    assert page.outcome == ["No release was written, because nothing passed."]
    changes = page_of(swept(MadeUp(), "round:2 gaussian:0.5,1")[0]).advice.if_leaking.changes
    assert changes == {"defense": ["gaussian:1"], "max_risk": 0.2, "write_release": True}
    page = page_of(written(MadeUp(), "round:2 gaussian:0.5,1")[0])
    assert "release.csv" in page.advice.if_leaking.advice
    assert "no guarantee for “round”" in page.folded[0].sentences[0]
    assert "Set --delta" in page.not_covered[0]
    assert page.main.tables[0].header[:5] == ["defense", "error", "certain", "ε", "ceiling"]
