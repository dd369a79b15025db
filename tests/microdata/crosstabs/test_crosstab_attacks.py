"""What tables prove, against enumeration; and what they suggest, against exact answers."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge.counts.defenses import Defense
from leakgauge.errors import InputError
from leakgauge.microdata.crosstabs import certainty
from leakgauge.microdata.crosstabs.attacks import attack
from leakgauge.microdata.crosstabs.certainty import CertaintyProver, TableDifferences
from leakgauge.microdata.crosstabs.tables import CellEvidence, CellPooling, Crosstabs, RankedColumns
from leakgauge.microdata.query_settings import CROSSTAB_ATTACKS
from leakgauge.microdata.reconstruct.persons import Persons
from leakgauge.microdata.reconstruct.tables import check_fitting_size

DEFENSES = [Defense(), Defense("suppress", 3), Defense("suppress", 5), Defense("round", 3)]


def published(codes, holders, defense=DEFENSES[0], seed=0):
    holders = np.array(holders)
    tables = Crosstabs.of(
        [np.unique(own, return_inverse=True)[1] for own in codes], holders.sum(axis=1)
    )
    exact, people = tables.counts(holders), holders.sum()
    numbers = defense.publish(exact.ravel(), people, defense.random(seed))
    evidence = defense.read(numbers, np.repeat(tables.sizes, exact.shape[1]), people)
    return CertaintyProver(
        tables, CellEvidence.of(evidence, np.ones(exact.shape, bool), tables.sizes), holders
    )


def certain_by_enumeration(prover, defense, cells=slice(None)):
    """The classes that are all one value in every table whose release looks the same."""
    holders, matrix = prover.holders, prover.tables.matrix().toarray()[cells]
    splits = [
        [own for own in product(range(size + 1), repeat=holders.shape[1]) if sum(own) == size]
        for size in holders.sum(axis=1)
    ]
    every = np.array(list(product(*splits)))

    def release(table):
        counts = matrix @ table
        if defense.kind == "round":
            return np.floor(counts / defense.level + 0.5)
        return np.where((counts > 0) & (counts < defense.level), -1, counts)

    alike = every[(release(every) == release(holders)).all(axis=(1, 2))]
    return (alike == holders).all(axis=(0, 2)) & ((holders > 0).sum(axis=1) == 1)


def check_against_enumeration(prover, defense):
    certain, reasons = certain_by_enumeration(prover, defense), prover.reasons()
    assert prover.certainty.is_complete
    assert list(prover.certainty.is_certain) == list(certain)
    assert prover.certainty.possible[prover.holders > 0].all()
    assert sorted(reasons) == list(np.flatnonzero(certain))
    for own, cells in reasons.items():
        assert certain_by_enumeration(prover, defense, cells)[own]


@settings(max_examples=120)
@given(st.integers(0, 10**6), st.sampled_from([(8, 2), (5, 3)]), st.sampled_from(DEFENSES))
def test_certainty_is_sound_and_complete_and_its_cells_are_enough(seed, shape, defense):
    random, (classes, values) = np.random.default_rng(seed), shape
    holders = random.multinomial(random.integers(1, 3, classes), random.dirichlet([1] * values))
    codes = [np.zeros(classes), *random.integers(2, size=(random.integers(2, 6), classes))]
    check_against_enumeration(published(codes, holders, defense), defense)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from(DEFENSES))
def test_with_a_value_for_each_person_certainty_is_that_of_enumeration(seed, values, defense):
    random = np.random.default_rng(seed)
    owners, one_each = (
        np.append(np.arange(5), random.integers(5, size=4)),
        np.eye(values, dtype=int),
    )
    holders = one_each[random.integers(values, size=5)[owners]] * random.integers(1, 3, (9, 1))
    prover = published(random.integers(3, size=(2, 9)), holders, defense)
    members, low, high = prover.tables.matrix(), prover.cell_evidence.low, prover.cell_evidence.high
    persons, every = Persons(owners, holders.sum(axis=1)), list(product(range(values), repeat=5))
    tables = one_each[np.array(every)[:, owners]]
    counts = members.toarray() @ (tables * persons.rows[:, None])
    possible = tables[((low <= counts) & (counts <= high)).all(axis=(1, 2))].any(axis=0)
    found = persons.settled(members, low, high, np.ones(holders.shape, bool), holders)
    assert found.possible[possible].all()
    assert list(found.is_certain) == list(possible.sum(axis=1) == 1)


def test_a_presolve_that_wrongly_finds_no_table_makes_nobody_certain(monkeypatch):
    solve, wrong_answers = certainty.milp, []

    def with_faulty_presolve(*problem, options, **more):
        solution = solve(*problem, options=options, **more)
        if options.get("presolve", True):
            wrong_answers.append(solution.x is not None)
            solution.x, solution.status = None, certainty.INFEASIBLE
        return solution

    monkeypatch.setattr(certainty, "milp", with_faulty_presolve)
    check_against_enumeration(published([[0, 0, 1]], [[1, 0], [0, 1], [2, 0]]), DEFENSES[0])
    assert any(wrong_answers)


def test_the_difference_of_two_tables_discloses_people_whom_no_cell_does():
    ages, adults = [0, 0, 1], [0, 1, 1]  # up to 20 and above; up to 17 and above
    prover = published([ages, adults], [[6, 7], [0, 3], [8, 9]], Defense("suppress", 5))
    assert not prover.one_value_cells.any()
    assert prover.reasons() in ({1: [0, 2]}, {1: [1, 3]})


def test_a_hidden_count_comes_back_from_its_margin_and_gives_a_person_away():
    """A row of three hides both its counts, and the other tables give them back."""
    holders, defense = [[0, 1], [2, 0], [9, 9]], Defense("suppress", 5)
    rows, total, all_but_first = [0, 0, 1], [0, 0, 0], [0, 1, 1]
    assert not published([rows], holders, defense).certainty.is_certain.any()
    prover = published([total, rows, all_but_first], holders, defense)
    assert list(prover.certainty.is_certain) == [True, True, False]
    check_against_enumeration(prover, defense)


def test_whole_numbers_disclose_what_fractions_would_not():
    """Three people in pairs: half a holder each would fit as well as a fourth person does."""
    codes = [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]
    prover = published(codes, [[1, 0], [1, 0], [1, 0], [0, 1]])
    hidden = prover.tables.sizes == 1
    prover.cell_evidence.low[hidden], prover.cell_evidence.high[hidden] = 0, 1
    assert prover.certainty.is_certain.all()
    assert prover.reasons()[3] == [0, 2, 4]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([(8, 2), (5, 3)]), st.sampled_from(DEFENSES))
def test_differences_rule_out_only_what_their_cells_do(seed, shape, defense):
    random, (classes, values) = np.random.default_rng(seed), shape
    holders = random.multinomial(random.integers(1, 3, classes), [1 / values] * values)
    codes = [np.arange(classes) >= cut for cut in random.permutation(classes)[:4]]
    prover = published(codes, holders, defense)
    found = TableDifferences(prover.tables, prover.cell_evidence, np.ones(holders.shape, bool))
    assert found.possible[holders > 0].all()
    for own in np.flatnonzero(found.possible.sum(axis=1) == 1):
        cells = sorted(frozenset().union(*found.reasons[own]))
        assert certain_by_enumeration(prover, defense, cells)[own]


def test_tables_too_large_for_a_program_still_give_up_the_difference_of_two_bandings():
    random = np.random.default_rng(0)
    holders = random.multinomial(np.ones(20_000, int), [0.5, 0.3, 0.2])
    bands = np.arange(20_000) // 5_000
    shifted = np.where(np.arange(20_000) == 4_999, 1, bands)
    codes = [bands, shifted, *random.integers(500, size=(4, 20_000))]
    prover = published(codes, holders, Defense("suppress", 5))
    assert prover._full_proof is None
    assert not prover.certainty.is_complete
    assert prover.reasons() in ({4_999: [0, 4]}, {4_999: [1, 5]})


@pytest.mark.parametrize("moved", [[], [4_999]])
def test_they_also_give_up_a_difference_of_several_cells_on_each_side(moved):
    random, people = np.random.default_rng(0), np.arange(20_000)
    holders = random.multinomial(np.ones(20_000, int), [0.5, 0.3, 0.2])
    crossing = np.where(np.isin(people, moved), 7, people // 5_000 * 2 + people % 2)
    others = [random.permutation(people) % 500 for _ in range(12)]
    prover = published([people // 2_500, crossing, *others], holders)
    assert prover._full_proof is None
    assert list(np.flatnonzero(prover.certainty.is_certain)) == list(prover.reasons()) == moved
    assert prover.certainty.possible[holders > 0].all()


def test_a_proof_too_long_to_list_still_discloses_and_names_every_table(monkeypatch):
    monkeypatch.setattr(certainty, "MAX_LISTED_CELLS", 1)
    holders = [[6, 7], [0, 3], [8, 9], [3, 0], [7, 7]]
    prover = published([[0] * 5, [0, 0, 1, 1, 2], [0, 1, 1, 2, 2]], holders)
    reasons = prover.reasons()
    assert list(reasons) == list(np.flatnonzero(prover.certainty.is_certain)) == [1, 3]
    assert len(reasons[1]) > 1
    assert reasons[3] == []
    assert prover.tables.tables_of_proof(reasons[3]) == [0, 1, 2]


def test_too_many_tables_times_classes_times_values_are_refused():
    holders = np.ones((40_000, 100), np.int8)
    check_fitting_size(25, holders)
    with pytest.raises(InputError, match=r"26 tables .* past the limit of 100,000,000"):
        check_fitting_size(26, holders)


def attacked(prover, pools=None):
    tables = prover.tables
    whole = [CellPooling(at, np.arange(own.stop - own.start)) for at, (own, _) in enumerate(tables)]
    found = attack(
        CROSSTAB_ATTACKS, tables, pools or whole, prover.cell_evidence, prover.certainty.possible
    )
    assert all(own.converged for own in found.values())
    return {name: own.chances for name, own in found.items()}


def advantage(chances, holders):
    flagged = chances[:, 1] > np.average(chances[:, 1], weights=holders.sum(axis=1))
    others, ones = flagged @ holders / holders.sum(axis=0)
    return ones - others


def test_from_exact_tables_bayes_fits_them_all():
    random = np.random.default_rng(0)
    holders, codes = (
        random.integers(4, size=(200, 3)) + np.eye(3, dtype=int)[0],
        random.integers(9, size=(3, 200)),
    )
    prover = published(codes, holders)
    expected = attacked(prover)["bayes"] * holders.sum(axis=1, keepdims=True)
    assert prover.tables.matrix() @ expected == pytest.approx(
        prover.tables.counts(holders), abs=0.3
    )


@pytest.mark.parametrize(("kind", "epsilon"), [("laplace", 1), ("gaussian", 3)])
def test_no_attack_on_tables_beats_the_ceiling(kind, epsilon):
    holders = np.random.default_rng(0).multinomial(1, [0.5, 0.5], 10_000)
    defense = Defense(kind, epsilon).calibrated(2, 1e-6)
    found = attacked(published([np.arange(10_000)], holders, defense))
    ceiling = defense.guarantee.ceiling
    assert max(advantage(own, holders) for own in found.values()) < ceiling + 0.03
    # Two counts with half of ε each tell less than one count with all of it.
    best = np.tanh(epsilon / 4) if kind == "laplace" else ceiling
    assert advantage(found["bayes"], holders) > best - 0.03


def test_bands_find_a_pattern_that_noise_hides_in_single_cells():
    ages = np.arange(400)
    holders = np.random.default_rng(0).multinomial(
        10, np.where(ages[:, None] < 100, [0.2, 0.8], [0.8, 0.2])
    )
    prover = published([ages], holders, Defense("noise", 20))
    columns = RankedColumns.of(pd.DataFrame({"age": ages.astype(str)}), holders.sum(axis=1))
    found = attacked(prover, columns.pools([["age"]], prover.tables))
    simplest = prover.cell_evidence.balanced(prover.tables.sizes)[0]
    assert advantage(simplest, holders) < 0.15 < 0.4 < advantage(found["bayes"], holders)
