from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaks
from leakgauge import InputError
from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.defend import job
from leakgauge.attributes.defend.job import search_shares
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
    with leakgauge.defend(graph=store, attribute="city", targets=targets, **options) as result:
        return result.findings, {name: table.toPandas() for name, table in result.tables.items()}


def made_up(share, high=0.1, caveats=()):
    risk = Estimate(high, high, high)
    return Level(defense="hide-edges", level=share, cost=share, risk=risk, caveats=caveats)


@pytest.mark.parametrize("lightest", range(1, 17))
def test_the_search_finds_the_lightest_level_that_passes_in_few_tries(lightest):
    def run(share):
        return made_up(share, 0.1 if share >= lightest else 0.9)

    tried = search_shares(run, range(1, 17), made_up(0, 0.9), 0.2)
    assert (passing(tried, 0.2)[0].level, len(tried) <= 5) == (lightest, True)


def test_the_search_goes_on_below_a_level_that_cannot_be_trusted():
    def run(share):
        return made_up(share, 0.9, [doubt("It did not converge.")] * (share == 3))

    assert [level.level for level in search_shares(run, [1, 2, 3], made_up(0, 0.9), 0.2)] == [2, 3]


def test_a_remedy_that_hides_more_is_not_the_cheapest_by_chance(spark, town_store):
    defense = "hide-edges:0.11 hide-both:0.1 hide-behaviors:0.1"
    _, edges, both, likes = defend(spark, town_store, defense=defense, methods="social")[0].levels
    assert sorted([edges, both, likes], key=Level.cost_order) == [likes, both, edges]


@pytest.mark.parametrize(
    "defense", ["hide-edges:0.6", "hide-behaviors:0.8", "hide-disclosures:0.5", "decoys:1"]
)
def test_a_level_with_stacked_is_the_audit_of_the_tables_that_it_writes(spark, town_store, defense):
    """So nothing that it took over from the undefended audit was out of date."""
    found, tables = defend(spark, town_store, defense=defense, write_tables=True, methods="all")
    assert (found.remedy, found.written, len(tables.pop("trials"))) == (defense, defense, 2)
    cities, written = town().attributes.query("attribute == 'city'"), tables["attributes"]
    assert len(written.merge(cities)) == len(written)
    assert not written.user.isin(town().targets.user).any()
    # The targets' values are needed to score, and the pets were published too.
    rest = town().attributes.query("attribute == 'pet' or user in @town().targets.user")
    tables["attributes"] = pd.concat([written, rest])
    frames = {
        name: spark.createDataFrame(t) for name, t in {**tables, "targets": town().targets}.items()
    }
    with leakgauge.infer(**frames, attribute="city", methods="all") as again:
        precision = {name: score.top_k[0].precision for name, score in again.methods.items()}
    assert found.levels[0].precision != found.levels[1].precision == precision
    # The view `surest` goes by the values' shares, which a level takes from the undefended graph.
    views = ["average", "value", *([] if "disclosures" in defense else ["surest"])]
    assert [again.risks[view] for view in views] == [found.risks[view] for view in views]


def test_with_folds_no_scored_users_value_is_written(spark, town_store):
    options = {"defense": "hide-edges:0.6", "methods": "social", "folds": 2, "min_behaviors": 4}
    with leakgauge.defend(graph=town_store, attribute="city", write_tables=True, **options) as run:
        written = set(run.tables["attributes"].toPandas().user)
    likes = town().behaviors.drop_duplicates(["user", "item"]).user.value_counts()
    disclosers = set(town().attributes.query("attribute == 'city'").user)
    assert set() < written == disclosers - set(likes.index[likes >= 4]) < disclosers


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
    search_shares = REMEDIES["hide-both"].search_shares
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
    remedy = replace(REMEDIES["hide-disclosures"], search_shares=(0.9, 0.99999))
    monkeypatch.setitem(REMEDIES, "hide-disclosures", remedy)
    monkeypatch.setattr(job, "MIN_TRAINING_USERS", 0)
    found, _ = defend(spark, town_store, defense="hide-disclosures", max_risk=0.5)
    assert [bool(level.refused) for level in found.levels] == [False, False, True]


def test_tables_cannot_be_written_for_a_level_that_is_refused(spark, town_store):
    with pytest.raises(InputError, match="no training user"):
        defend(spark, town_store, defense="hide-disclosures:0.99999", write_tables=True)


def test_a_level_that_changes_the_homophily_propagates_again(town_store, monkeypatch):
    """Users without friends leave the average degree when their behaviors are hidden."""
    computed = record_signals(monkeypatch)
    options = {"attribute": "city", "methods": "social", "homophily": "average-degree"}
    leakgauge.defend(graph=town_store, **options, defense="hide-behaviors:1").close()
    settings = DefendSettings(**options)
    before, after = (choose_rule(settings, attacker.links.shape) for _, attacker in computed)
    assert after.homophily < before.homophily


def test_a_graph_that_is_safe_needs_no_search(spark, town_store):
    options = {"attribute": "pet", "withheld": "order", "max_risk": 0.5}  # the pets take turns
    with leakgauge.defend(graph=town_store, **options) as result:
        assert (
            [level.spec for level in result.findings.levels] == [result.findings.remedy] == ["none"]
        )
        assert result.trusted


def test_a_refused_level_leaves_the_others_and_cannot_pass(spark, town_store, tmp_path):
    town().targets.to_csv(tmp_path / "targets.csv", index=False)
    options = ["--graph", town_store.location, "--targets", tmp_path / "targets.csv"]
    options += ["--attribute=city", "--methods=stacked", "--max-risk=0.35", "--write-tables"]
    options += ["--risk=average"]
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


def test_the_tiled_engine_finds_and_writes_the_same(spark, town_store):
    options = {
        "methods": "social",
        "holdout": 0.3,
        "tolerance": 0.1,
        "write_tables": True,
    }
    options["defense"] = "hide-revealing-both:0.95"
    (task, ours), (tiled, theirs) = (
        defend(spark, town_store, engine=name, **options) for name in ("task", "tiled")
    )
    assert (tiled.levels, tiled.written) == (task.levels, "hide-revealing-both:0.95")
    for name, table in ours.items():
        assert sorted(table.to_numpy().tolist()) == sorted(theirs[name].to_numpy().tolist())


@pytest.mark.parametrize(
    "options",
    [
        {"defense": ("hide-edges:50",)},
        {"defense": ("hide-disclosures:100%",)},
        {"write_tables": True},
        {"write_tables": True, "defense": ("decoys",)},
    ],
)
def test_impossible_remedies_are_refused(options):
    with pytest.raises(InputError, match=r"takes a share|needs --max-risk"):
        DefendSettings(attribute="a", **options)


@pytest.mark.parametrize("name", ["ids", "behaviors.item"])
def test_what_is_withheld_is_never_written(spark, town_store, name):
    with pytest.raises(InputError, match=f"would write '{name}' as the input has it"):
        defend(spark, town_store, defense="hide-edges:0.5", write_tables=True, withheld=name)


def test_no_level_passes_while_ids_leak_and_each_scores_more_users_if_it_must(spark):
    random = np.random.default_rng(0)
    tables = leaks.background(random, 1_000)
    tables["profiles"] = leaks.profiles(secret=np.repeat(["early", "late"], 500))
    tables["profiles"] = tables["profiles"].sample(frac=1, random_state=0)
    options = {"attribute": "secret", "methods": "stacked", "max_risk": 0.2, **tables}
    with leakgauge.defend(**options, defense="hide-both:0.9") as result:
        assert [level.risk.low > 0.8 for level in result.findings.levels] == [True, True]

    tables = leaks.with_like(tables, tables["profiles"].sort_index().secret == "early")
    options |= tables | {"withheld": "ids,order,behaviors.item"}
    with leakgauge.defend(**options, defense="hide-revealing-behaviors:0.3") as result:
        before, after = (level.headline.scored for level in result.findings.levels)
        assert result.verdict == "pass"
        assert before < 300 < 500 < after
