import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leakgauge
from leakgauge.graph.generate import shuffle
from leakgauge.graph.settings import PRESETS, NetworkSize
from running import run_here, summary_of


@pytest.fixture(scope="module")
def network(spark, tmp_path_factory):
    out = tmp_path_factory.mktemp("generated") / "out"
    assert (
        run_here(spark, "generate", "--users", 60_000, "--disclosed", 1, "--seed", 3, "--out", out)
        == 0
    )
    assert summary_of(out)["generated"]
    return {name: pd.read_parquet(out / name) for name in ("edges", "behaviors", "attributes")}


@given(st.integers(1, 3000), st.integers(0, 2**66))
def test_shuffle_is_a_permutation(count, key):
    assert sorted(shuffle(np.arange(count), count, key)) == list(range(count))


def test_sizes_hold_after_merging(network):
    edges = np.sort(network["edges"].astype(int).to_numpy())
    assert len(np.unique(edges)) == 60_000
    assert len(np.unique(edges, axis=0)) == pytest.approx(300_000, rel=0.01)
    assert len(network["behaviors"]) == 360_000
    assert 1.05 < len(network["attributes"]) / 60_000 < 1.15


def test_degrees_and_popularity_have_heavy_tails(network):
    for counts in (
        network["edges"].stack().value_counts(),
        network["behaviors"].item.value_counts(),
    ):
        assert counts.max() > 20 * counts.median()


def test_cities_shape_friendships_and_likes_but_not_ids(network):
    city = network["attributes"].groupby("user").value.first()
    chance = (city.value_counts(normalize=True) ** 2).sum()
    edges, likes = network["edges"], network["behaviors"]
    assert (edges.src.map(city) == edges.dst.map(city)).mean() > 3 * chance
    likers = likes.assign(city=likes.user.map(city)).sort_values("item", kind="stable").city
    assert (likers == likers.shift()).mean() > 1.3 * chance
    by_id = city.rename(int).sort_index()
    assert (by_id == by_id.shift()).mean() == pytest.approx(chance, abs=0.01)
    assert abs(np.corrcoef(edges.src.astype(int), edges.dst.astype(int))[0, 1]) < 0.02


def test_the_seed_alone_decides(spark, network):
    same, other = (
        leakgauge.generate(spark, users=60_000, disclosed=1, seed=seed).edges.toPandas()
        for seed in (3, 4)
    )
    assert set(zip(same.src, same.dst, strict=True)) == set(map(tuple, network["edges"].to_numpy()))
    assert not same.equals(other)


def test_a_preset_scales_with_its_users():
    assert PRESETS["paper"].resized(users=573_517).edges == pytest.approx(3_064_491, abs=5)


def test_all_impossible_sizes_are_named_together():
    with pytest.raises(leakgauge.InputError, match=r"--edges.*--disclosed"):
        NetworkSize(users=100, edges=10**6, behaviors=10, disclosed=2)
