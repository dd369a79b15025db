"""Tables with noise: that they add up, which values they list, and what their guarantee costs."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.crosstabs.fitting import fit_counts, round_counts, sum_to
from leakgauge.microdata.crosstabs.listing import ListedValues
from leakgauge.microdata.crosstabs.noisy import NoisyTables
from leakgauge.microdata.crosstabs.tables import margins_of

DELTA = 1e-6


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["abc", "ab bc", "ab bc cd da", "abc abd acd bcd", "a b", "ba a cb"]),
    st.sampled_from([0, 0.5, 5, 500]),
)
def test_written_counts_are_whole_and_not_negative_and_agree(seed, names, deviation):
    random = np.random.default_rng(seed)
    joint = random.poisson(random.exponential(4, (*random.integers(1, 5, 4), 2)) ** 2 / 8)
    exact = {tuple(own): sum_to(joint, tuple("abcd"), tuple(own)) for own in names.split()}
    noisy = {own: random.normal(table, deviation) for own, table in exact.items()}
    written = round_counts(fit_counts(noisy))
    for one, other in combinations(written, 2):
        shared = tuple({*one} & {*other})
        assert (sum_to(written[one], one, shared) == sum_to(written[other], other, shared)).all()
    for own, table in written.items():
        assert table.dtype.kind == "i"
        assert table.min() >= 0
        assert np.abs(table - sum_to(joint, tuple("abcd"), own)).max() <= 25 * deviation


def test_with_large_counts_the_fit_is_that_of_least_squares():
    random = np.random.default_rng(0)
    joint, margins = random.integers(100, 200, (2, 3, 4, 1)), [("a", "b"), ("b", "c")]
    noisy = {own: random.normal(sum_to(joint, tuple("abc"), own), 9) for own in margins}

    def tables_of(cells):
        return {own: sum_to(cells.reshape(joint.shape), tuple("abc"), own) for own in margins}

    def loss(cells):
        return sum(((table - noisy[own]) ** 2).sum() for own, table in tables_of(cells).items())

    best = tables_of(minimize(loss, joint.ravel()).x)
    for own, table in fit_counts(noisy).items():
        assert table == pytest.approx(best[own], abs=0.1)


def test_the_noise_in_empty_cells_does_not_swell_the_total():
    exact = np.append(np.full(10, 1_000), np.zeros(990)).reshape(-1, 1)
    noisy = np.random.default_rng(0).normal(exact, 10)
    total = round_counts(fit_counts({("a",): noisy}))["a",].sum()
    assert total == round(noisy.sum()) < noisy.clip(0).sum() - 3_000


def request_of(given=(), rows=1):
    listed = {name: ListedValues.of(texts, name == "s") for name, texts in dict(given).items()}
    return NoisyTables(margins_of([("a", "b"), ("a",)]), "s", listed, DELTA, rows, 7)


def drawn(request, people, defense, seed=0):
    random, defense = np.random.default_rng(seed), request.calibrated(defense)
    rows = people.value_counts().reset_index()

    def simulate(noise, counts):
        return noise.publish(counts, random)

    return request.draw(rows, request.list_values(rows, defense, simulate), defense, simulate)


PEOPLE = pd.DataFrame({"a": ["1", "2"] * 3_000, "b": ["x", "y", ""] * 2_000, "s": "No"})
LISTED = {"a": ["2.0", "1", "3"], "b": ["x", "y", ""], "s": ["no", "yes"]}


@pytest.mark.parametrize("given", [{}, LISTED])
@pytest.mark.parametrize(
    "defense", [Defense("laplace", 1), Defense("gaussian", 8), Defense("noise", 2)]
)
def test_one_person_changes_no_label(given, defense):
    odd = pd.DataFrame({"a": ["97", "1.0"], "b": ["X", "z"], "s": ["maybe", "NO"]})
    labels = drawn(request_of(given), PEOPLE, defense).labels
    assert labels["b"] == ["(missing)", "x", "y"] + ["(other)"] * (not given)
    for seed in range(6):
        with_one = pd.concat([PEOPLE, odd.iloc[[seed % 2]]])
        assert drawn(request_of(given), with_one, defense, seed).labels == labels


def test_many_people_without_a_listed_value_are_pooled():
    listed = drawn(request_of(LISTED | {"b": ["x"]}), PEOPLE, Defense("laplace", 1))
    assert listed.labels == {"a": ["1", "2.0", "3"], "b": ["x", "(other)"], "s": ["no", "yes"]}
    assert listed.tables["a", "b"].sum(axis=(0, 2)) == pytest.approx([2_000, 4_000], abs=40)


@pytest.mark.parametrize("rows", [1, 10])
@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_by_opendp_the_lists_and_the_tables_together_keep_the_guarantee(kind, rows):
    from opendp import combinators, domains, measurements, metrics, mod

    mod.enable_features("contrib")
    request = request_of(rows=rows)
    defense = request.calibrated(Defense(kind, 0.8))
    noise, threshold = request.threshold(defense)
    counts, apart = domains.atom_domain(T=int), metrics.absolute_distance(T=int)
    by_value, vector = (
        domains.map_domain(domains.atom_domain(T=str), counts),
        domains.vector_domain(counts),
    )
    scale, least = defense.guarantee.scale, int(threshold) + 1
    if kind == "laplace":
        lists = measurements.make_laplace_threshold(
            by_value, metrics.l01inf_distance(apart), noise.level, least
        )
        epsilon, delta = lists.map((6 * rows, 6 * rows, rows))
        epsilon += measurements.make_laplace(vector, metrics.l1_distance(T=int), scale).map(
            2 * rows
        )
    else:
        epsilon, delta = 0, 0.75 * DELTA
        for own, moved, share in [(noise.level, 6, 0.25), (scale, 2, 0.5)]:
            normal = measurements.make_gaussian(vector, metrics.l2_distance(T=float), own)
            curve = combinators.make_zCDP_to_approxDP(normal).map(rows * moved**0.5)
            epsilon += curve.epsilon(share * DELTA)
        steps = np.arange(-20 * least, 20 * least)
        chances = np.exp(-(steps**2) / 2 / noise.level**2)
        delta += 3 * rows * (1 + np.e**0.4) * chances[steps >= least - rows].sum() / chances.sum()
    assert epsilon == pytest.approx(0.8, rel=1e-3)
    assert 0 < delta <= DELTA
    assert (defense.guarantee.epsilon, defense.guarantee.delta) == (0.8, DELTA)


def test_plain_noise_has_an_epsilon_only_with_listed_values_and_for_all_of_a_person_s_rows():
    assert request_of().calibrated(Defense("noise", 50)).guarantee is None
    assert request_of(LISTED).calibrated(Defense("noise", 50)).guarantee.sensitivity == 2 * 4 * 7
    assert request_of(LISTED).calibrated(Defense("laplace", 1)).guarantee.delta == 0
