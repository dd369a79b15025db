from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaks
from leakgauge import InputError
from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.defend import search
from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.methods import choose_rule
from leakgauge.caveats import doubt, note
from leakgauge.levels import Level, passing
from leakgauge.statistics import Estimate
from networks import town
from running import run_here, summary_of


def defend(spark, store, **options):
    targets = spark.createDataFrame(town().targets)
    options = {"attribute": "city", "targets": targets, "keep_ids": True} | options
    with leakgauge.defend(graph=store, **options) as result:
        return result.findings, {name: table.toPandas() for name, table in result.tables.items()}


def made_up(share, high=0.1, caveats=()):
    risk = Estimate(high, high, high)
    return Level(defense="hide-edges", level=share, cost=share, risk=risk, caveats=caveats)


def tried_by(search_levels, levels, level_of):
    tried = []
    search_levels(
        lambda level: tried.append(level_of(level)) or tried[-1], levels, made_up(0, 0.9), 0.2
    )
    return sorted(tried, key=lambda level: level.level)


@pytest.mark.parametrize("lightest", range(1, 17))
def test_the_search_finds_the_lightest_level_that_passes_in_few_tries(lightest):
    tried = tried_by(
        search.search_shares, range(1, 17), lambda at: made_up(at, 0.1 if at >= lightest else 0.9)
    )
    assert (passing(tried, 0.2)[0].level, len(tried) <= 5) == (lightest, True)


def test_the_search_goes_on_below_a_level_that_cannot_be_trusted():
    def run(share):
        return made_up(share, 0.9, [doubt("It did not converge.")] * (share == 3))

    assert [level.level for level in tried_by(search.search_shares, [1, 2, 3], run)] == [2, 3]


def test_the_search_passes_over_groups_that_are_far_too_small():
    def run(size):
        level = made_up(size, 1.5 / size**0.5)
        return level.adding(utility=None, attribute_risks={"city": level.risk})

    tried = tried_by(search.search_sizes, [6, 12, 25, 50, 100, 200], run)
    assert [level.level for level in tried] == [6, 100]


@pytest.mark.parametrize("defense", ["hide-edges:0.6", "hide-behaviors:0.8", "decoys:1", "blend:6"])
def test_a_level_takes_over_nothing_that_is_out_of_date(trials_of, defense):
    trials = trials_of(vars(town()), attribute="city", methods="all", keep_ids=True)
    ((kind, level, _),) = DefendSettings(attribute="city", defense=defense).remedies
    before = trials.judge.undefended[0].categories.methods
    release = trials.release(kind, level)
    kept, anew = (
        trials.judged(each)[1] for each in (release, replace(release, is_from_files=True))
    )
    if "edges" not in release.change.tables:  # or else its spectral radius would come from files
        assert kept.precision == anew.precision
    assert kept.precision["stacked"] == anew.precision["stacked"]
    assert any(kept.precision[name] != score.top_k[0].precision for name, score in before.items())


def record_signals(monkeypatch):
    """A list that gets the stage and the attacker of each signal that is computed from now on."""
    computed, get = [], GraphAttacker.get

    def recording(attacker, wanted):
        if wanted not in attacker.computed:
            computed.append((wanted.stage, attacker))
        return get(attacker, wanted)

    monkeypatch.setattr(GraphAttacker, "get", recording)
    return computed


def test_a_level_repeats_only_the_work_that_it_changes(spark, town_store, monkeypatch):
    computed = record_signals(monkeypatch)
    defend(
        spark,
        town_store,
        defense="hide-edges:0.3,0.6 decoys:1",
        methods="social,attriinfer,stacked",
    )
    stages = ["assign folds", "fit priors", "propagate social", "score stacked"]
    assert [[stage for stage, _ in computed].count(stage) for stage in stages] == [1, 2, 3, 4]


def test_the_search_finds_a_level_that_passes_above_one_that_does_not(spark, town_store):
    found, _ = defend(
        spark,
        town_store,
        defense="hide-both,decoys",
        methods="stacked",
        max_risk=0.4,
        risk="average",
    )
    search_shares = REMEDIES["hide-both"].search_levels
    passes = {
        level.level: level.risk.high <= 0.4
        for level in found.levels
        if level.defense == "hide-both"
    }
    cheapest = min(share for share in passes if passes[share])
    assert found.remedy == f"hide-both:{cheapest}"
    assert not passes[search_shares[search_shares.index(cheapest) - 1]]
    assert len(passes) <= 5
    # Decoys do nothing against friendships, which their strongest level alone shows.
    assert [level.spec for level in found.levels if level.defense == "decoys"] == ["decoys:3"]


def test_the_search_goes_on_below_a_level_that_is_refused(spark, town_store, monkeypatch):
    remedy = replace(REMEDIES["hide-disclosures"], search_levels=(0.9, 0.99999))
    monkeypatch.setitem(REMEDIES, "hide-disclosures", remedy)
    monkeypatch.setattr(search, "MIN_TRAINING_USERS", 0)
    found, _ = defend(spark, town_store, defense="hide-disclosures", max_risk=0.5)
    assert [bool(level.refused) for level in found.levels] == [False, False, True]


def test_tables_cannot_be_written_for_a_level_that_is_refused(spark, town_store):
    with pytest.raises(InputError, match="no training user"):
        defend(spark, town_store, defense="hide-disclosures:0.99999", write_tables=True, max_risk=1)


def test_a_level_that_changes_the_homophily_propagates_again(town_store, monkeypatch):
    """Users without friends leave the average degree when their behaviors are hidden."""
    computed = record_signals(monkeypatch)
    options = {"attribute": "city", "methods": "social", "homophily": "average-degree"}
    leakgauge.defend(graph=town_store, **options, defense="hide-behaviors:1").close()
    settings = DefendSettings(**options)
    before, after = (choose_rule(settings, attacker.links.shape) for _, attacker in computed)
    assert after.homophily < before.homophily


def test_a_graph_that_is_safe_needs_no_search(spark, town_store):
    options = {"attribute": "pet", "max_risk": 0.5, "keep_ids": True}
    with leakgauge.defend(graph=town_store, **options) as result:
        assert (
            [level.spec for level in result.findings.levels] == [result.findings.remedy] == ["none"]
        )
        assert result.trusted


def test_a_refused_level_leaves_the_others_and_cannot_pass(spark, town_store, tmp_path):
    town().targets.to_csv(tmp_path / "targets.csv", index=False)
    options = ["--graph", town_store.location, "--targets", tmp_path / "targets.csv"]
    options += ["--attribute=city", "--methods=stacked", "--max-risk=0.35", "--write-tables"]
    options += ["--risk=average", "--keep-ids"]
    options += ["--defense", "hide-both:99%", "hide-disclosures:99.999%", "decoys:1"]
    assert run_here(spark, "defend", *options, "--out", tmp_path / "out") == 0
    summary = summary_of(tmp_path / "out")
    assert [level["verdict"] for level in summary["levels"]] == [
        "fail",
        "pass",
        "inconclusive",
        "fail",
    ]
    assert "no training user" in summary["levels"][2]["refused"]
    assert summary["warnings"][-1].startswith(
        str(note("The remedy hide-disclosures:0.99999 could not be audited"))
    )
    assert summary["written"] == summary["cheapest_passing"] == "hide-both:0.99"
    assert len(pd.read_parquet(tmp_path / "out/trials")) == 4


@pytest.mark.parametrize(
    "options",
    [
        {"defense": ("hide-edges:50",)},
        {"defense": ("hide-disclosures:100%",)},
        {"defense": "blend:1"},
        {"defense": "blend:50%"},
        {"defense": "given"},
        {"defense": "hide-disclosures:0.5"},
        {"keep_ids": True, "withheld": "ids"},
        {"write_tables": True, "defense": "blend:6"},
    ],
)
def test_impossible_remedies_are_refused(options):
    with pytest.raises(InputError, match=r" takes |needs --max-risk|--keep-ids"):
        DefendSettings(attribute="a", **options)


def test_a_folder_keeps_its_case_commas_and_spaces():
    settings = DefendSettings(attribute="a", defense=["blend:6, given:My Files, a", "decoys:1"])
    assert [each.spec for each in settings.remedies] == ["blend:6", "given:My Files, a", "decoys:1"]


def test_ids_that_are_kept_are_evidence_and_a_level_scores_more_users_if_it_must(trials_of):
    tables = leaks.background(np.random.default_rng(0), 1_000)
    tables["profiles"] = leaks.profiles(secret=np.repeat(["early", "late"], 500))
    trials = trials_of(tables, keep_ids=True)
    assert trials.judged(trials.release("hide-both", 0.9))[1].risk.low > 0.8

    trials = trials_of(tables)
    verdict, level = trials.judged(trials.release("hide-both", 0.98))
    assert (verdict, level.headline.scored > 400) == ("pass", True)
