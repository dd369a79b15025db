"""Users who hide one attribute often hide the rest."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaks


def blanked(tables, kept=()):
    rows = tables["profiles"].astype("string")
    is_target = rows.user.astype(int) % 4 == 0
    rows.loc[is_target, rows.columns.difference(["user", "secret", *kept])] = None
    return tables | {"profiles": rows, "targets": rows.loc[is_target, ["user"]]}


def precision(judged):
    return judged[1].methods["stacked"].top_k[0].precision.estimate


def test_on_a_college_blank_targets_are_guessed_as_well_as_without_any_profiles(gate, data):
    edges = pd.read_csv(data / "college_amherst/edges.csv")
    rows = pd.read_csv(data / "college_amherst/profiles.csv", dtype=str)
    tables = blanked({"edges": edges, "profiles": rows.rename(columns={"gender": "secret"})})
    others = [name for name in rows if name not in ("user", "gender")]
    assert precision(gate(tables)) >= precision(gate(tables, withheld=others)) > 0.82


def test_blank_targets_are_still_given_away_by_their_friends_attributes(gate):
    assert precision(gate(blanked(leaks.friends_jobs(np.random.default_rng(0))))) > 0.85


def test_targets_who_keep_one_attribute_are_given_away_by_it(gate):
    """The training users have a second one too, which tells the same."""
    tables = leaks.city_by_postcode(np.random.default_rng(0))
    tables["profiles"]["branch"] = "of " + tables["profiles"].secret
    assert precision(gate(blanked(tables, kept=["postcode"]))) > 0.95


def test_undisclosed_users_with_blank_profiles_do_not_lower_the_risk_of_the_others(gate):
    tables = leaks.city_by_postcode(np.random.default_rng(0), users=2_000)
    many_more = leaks.background(np.random.default_rng(1), 6_000)
    assert precision(gate(tables | many_more)) > 0.95


def test_a_blank_user_is_explained_by_the_model_that_scored_them(spark):
    tables = blanked(leaks.friends_jobs(np.random.default_rng(0), users=800))
    options = {"attribute": "secret", "methods": "stacked", "explain": "4", "top_k": 1}
    with leakgauge.infer(**tables, **options) as result:
        (guess,) = result.predictions.where("method = 'stacked' and user = '4'").collect()
        reason = result.tables["explanations"].first()
    assert (reason.value, reason.probability) == (guess.value, pytest.approx(guess.score, abs=1e-5))
