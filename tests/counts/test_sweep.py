"""The sweep and its page, on a made-up kind of release whose risk is 1 / (1 + its noise)."""

from dataclasses import replace

import pyarrow as pa
import pytest

from leakgauge.caveats import doubt, note
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.settings import RecoverSettings
from leakgauge.counts.sweep import ReleaseKind, Sweep, SweepFindings, Trial, attack_in_tasks
from leakgauge.counts.sweep_page import OwnParts, sweep_page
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


def swept(kind, specs, caveats=(), memory=None):
    memory = memory or Memory()
    sweep = Sweep(kind, SETTINGS, memory)
    with without_spark():
        levels = sweep.run(defenses_for([specs], kind.people))
        counts = [pa.table({"cell": ["a", "b"], "count": [2, 60]})]
        return SweepFindings(**sweep.conclude(levels, caveats, memory, lambda: counts)), memory.kept


def test_each_level_is_calibrated_judged_and_listed():
    found, kept = swept(MadeUp(), "none laplace:0.5 round:20")
    assert [level.cost for level in found.levels] == pytest.approx([0, 8, 20])
    assert [level.epsilon for level in found.levels] == [None, 0.5, None]
    assert (found.risk.estimate, found.trusted, found.release.spec) == (1, True, "laplace:0.5")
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


def test_a_resumed_sweep_runs_no_trial_and_draws_no_release_again():
    kind, memory = MadeUp(), Memory()
    kind.has_stage_per_level = True
    first, kept = swept(kind, "noise:1,9", memory=memory)
    release = kept["release/"]
    del kept["run trials of noise 1"], kind.ran[:]
    assert swept(kind, "noise:1,9", memory=memory)[0] == first
    assert [str(trial.defense) for trial in kind.ran] == ["noise:1"] * 2
    assert kept["release/"] is release


def test_a_doubt_about_a_level_stops_it_and_one_about_the_audit_stops_all():
    found, _ = swept(MadeUp(unconverged=["round:10"]), "round:7,10,20", [note("Harmless.")])
    assert [level.trusted for level in found.levels] == [False, False, True]
    assert (found.trusted, found.release.spec) == (False, "round:20")
    assert [text.rpartition(": ")[2] for text in found.warnings] == [
        "round:7.",
        "round:10.",
        "Harmless.",
    ]
    found, kept = swept(MadeUp(), "round:10,20", [doubt("Wrong input.")])
    assert not any(level.trusted for level in found.levels)
    assert found.release is None
    assert "release/" not in kept


def test_a_level_that_discloses_somebody_is_released_last_and_with_a_warning():
    found, kept = swept(MadeUp(certain=["suppress:5"]), "suppress:5 round:25")
    assert (found.certain, found.release.spec, found.warnings) == (3, "round:25", [])
    assert kept["release/"]["count"].to_pylist() == [0, 50]
    found, kept = swept(MadeUp(certain=["suppress:5"]), "suppress:5")
    assert (kept["release/"]["count"].to_pylist(), found.release.hidden) == ([None, 60], 1)
    assert "3 people for certain" in found.warnings[0]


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


def test_the_page_advises_more_noise_then_the_best_level_then_publishing():
    page = page_of(swept(MadeUp(), "laplace:4")[0])
    assert page.advice.if_leaking.changes["defense"] == ["laplace:0.25,0.5,1,2"]
    assert page.advice.if_too_wide.changes == {"trials": 8}
    assert page.outcome == ["No release was written, because nothing passed."]
    found = swept(MadeUp(), "round:2 gaussian:0.5,1")[0]
    changes = page_of(replace(found, release=None)).advice.if_leaking.changes
    assert changes == {"defense": ["gaussian:1"], "max_risk": 0.2, "write_release": True}
    page = page_of(found)
    assert "release.csv" in page.advice.if_leaking.advice
    assert "no guarantee for “round”" in page.folded[0].sentences[0]
    assert "Set --delta" in page.not_covered[0]
    assert page.main.tables[0].header[:5] == ["defense", "error", "certain", "ε", "ceiling"]
