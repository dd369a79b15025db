"""Releases that must fail though a retrained attacker would pass them, and some that must pass."""

import numpy as np
import pandas as pd
import pytest

import leaks
from leakgauge.attributes import judging
from leakgauge.attributes.defend import judge
from leakgauge.attributes.defend.judge import Release
from leakgauge.attributes.defend.remedies import Change
from leakgauge.attributes.stacked.scoring import held_out_lifts
from leakgauge.graph.rows import gather_rows, with_columns, with_rows


@pytest.fixture(scope="module")
def clubs(trials_of):
    return trials_of(leaks.clubs(np.random.default_rng(0)))


def test_blend_passes_and_keeps_what_the_secret_has_no_part_in(clubs):
    assert clubs.judge.undefended[0].assessment.risk.low > 0.2
    verdict, level = clubs.judged(clubs.release("blend", 25))
    assert (verdict, set(level.precision)) == ("pass", {"random", "stacked", "outside", "informed"})
    assert level.reidentified.estimate < 1 / 25 + 0.02
    assert min(level.utility.recommendation, level.utility.communities) > 0.85


@pytest.mark.parametrize(("kind", "level"), [("blend", 25), ("hide-edges", 0.5)])
def test_a_large_graphs_rotation_on_one_fit_finds_the_same_risk(
    trials_of, monkeypatch, kind, level
):
    """One fit flatters the attack on few users, since their labels helped to choose its model."""
    tables = leaks.clubs(np.random.default_rng(0), 8_000, leak=0.1)
    trials = trials_of(tables, keep_ids=True, risk="value", chunk_rows=3_000)
    release = trials.release(kind, level)
    monkeypatch.setattr(judging, "_is_decided", lambda *_: False)
    refitted = trials.judged(release)[1]
    monkeypatch.setattr(judge, "MAX_REFITTED_USERS", 0)
    once = trials.judged(release)[1]
    assert once.precision["stacked"] != refitted.precision["stacked"]
    assert once.risk.high == pytest.approx(refitted.risk.high, abs=0.03)


def test_a_training_users_chances_do_not_rest_on_their_own_label(trials_of):
    trials = trials_of(leaks.clubs(np.random.default_rng(1), leak=0))
    attacker = trials.judge.plans[0].rounds[0].attacker
    lifts, labels = (
        np.vstack(trials.engine.fetch(each))
        for each in (attacker.get(held_out_lifts), attacker.training.has_value)
    )
    is_training = labels.any(axis=1)
    assert abs(np.corrcoef(lifts[is_training, 0], labels[is_training, 0])[0, 1]) < 0.1


def test_blogcatalog_fails_at_groups_of_six_against_whoever_knows_them(trials_of, data):
    files = {"edges": "edges.csv", "behaviors": "behaviors.csv.gz", "attributes": "attributes.csv"}
    tables = {name: pd.read_csv(data / "blogcatalog" / file) for name, file in files.items()}
    trials = trials_of(tables, attribute="group", chunk_rows=3_000)
    verdict, level = trials.judged(trials.release("blend", 6))
    assert (verdict, level.headline.attack, level.risk.low > 0.5) == ("fail", "informed", True)
    assert level.precision["stacked"].estimate < 0.25
    assert level.reidentified.high < 0.2


def changed(trials, change, *tables):
    engine, original = trials.engine, trials.original
    chunking, rows = original.graph.links.shape.chunking, {}

    def send(own):
        own = change(own)
        return chunking.scatter(own["id"].to_numpy(), own)

    for name in tables:
        rows[name] = gather_rows(
            engine, engine.send(send, original.tables[name]), original.tables[name]
        )
    return Release(with_rows(engine, original.graph, rows), Change(rows))


def test_a_change_that_only_misleads_the_training_fails_against_the_outside_model(trials_of):
    tables = leaks.clubs(np.random.default_rng(0), leak=0.5)
    targets = tables["profiles"][["user"]][:500]
    trials = trials_of(tables | {"targets": targets}, keep_ids=True)
    is_target = trials.names("user").astype(int).to_numpy() < 500
    is_telling = trials.names("item").astype(int).to_numpy() >= 300

    def spare_targets(rows):
        return rows.filter(is_target[rows["id"].to_numpy()] | ~is_telling[rows["other"].to_numpy()])

    verdict, level = trials.judged(changed(trials, spare_targets, "behaviors"))
    assert (verdict, level.headline.attack, level.reidentified) == ("fail", "outside", None)
    assert level.precision["stacked"].estimate < 0.6


@pytest.mark.parametrize("table", ["behaviors", "edges"])
def test_rows_that_merely_change_hands_are_still_found(trials_of, table):
    tables = leaks.clubs(np.random.default_rng(0), 800)
    trials = trials_of({name: tables[name] for name in (table, "profiles")})
    swapped = np.random.default_rng(0).permutation(800).astype(np.int32)

    def swap(rows):
        ends = ["id", "other"] if table == "edges" else ["id"]
        return with_columns(rows, **{end: swapped[rows[end].to_numpy()] for end in ends})

    assert trials.judge.reidentify(trials.engine, changed(trials, swap, table).graph).low > 0.5


def test_a_release_in_which_users_are_found_fails_though_it_hides_the_secret(clubs):
    verdict, level = clubs.judged(clubs.release("hide-revealing-behaviors", 0.4))
    assert level.attribute_risks["secret"].low < 0.1
    assert (verdict, level.risk.estimate) == ("fail", level.reidentified.estimate)


def test_several_attributes_and_a_number_are_blended_at_once(trials_of):
    random = np.random.default_rng(0)
    tables = leaks.clubs(random, 1_500)
    ages = random.integers(18, 70, 1_500)
    tables["profiles"] = tables["profiles"].assign(
        age=ages, joined=ages + random.integers(40, size=1_500)
    )
    trials = trials_of(tables, attribute=["secret", "age"], top_values=60, risk="value", folds=2)
    assert all(each.assessment.risk.low > 0.2 for each in trials.judge.undefended)
    level = trials.judged(trials.release("blend", 50))[1]
    assert all(risk.low < 0.05 for risk in level.attribute_risks.values())
