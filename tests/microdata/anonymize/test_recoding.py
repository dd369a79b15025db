"""Recoding, from tidy cells to the written file, against properties and exact answers."""

import itertools
import re
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benchmarks.peers.suppression import fewest_suppressed_cells
from leakgauge.engines.engine import numbers
from leakgauge.engines.tiled import TiledEngine
from leakgauge.microdata.anonymize import local_recoding
from leakgauge.microdata.anonymize.findings import describe_changes
from leakgauge.microdata.anonymize.global_recoding import recode_globally, search_levels
from leakgauge.microdata.anonymize.hierarchies import build_hierarchies
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.anonymize.target import AnonymityTarget
from leakgauge.microdata.anonymize.writing import shuffle, written_rows
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.hierarchy_files import parse_hierarchy
from tidy import task_engine, tidy_table

PLACES = {"Oslo": "Norway", "Bergen": "Norway", "Lima": "Peru", "Cusco": "Peru", "Ica": "Peru"}
FILES = {"town": [f"{town};{country};*" for town, country in PLACES.items()]}
KEYS = ["town", "age", "job"]


def recode(people, k, recoding="local", keys=KEYS, files=FILES, needs=None, parts=1, spark_in=None):
    """The written table and the changes. With the workspace `spark_in`, Spark does the work."""
    engine, table = task_engine(), tidy_table(people, parts)
    ordered = ("age",) if keys == KEYS else ()
    hierarchies, _ = build_hierarchies(
        engine,
        table,
        {key: parse_hierarchy(key, lines) for key, lines in files.items()},
        AnonymizeSettings(keys=tuple(keys), k=k, ordered=ordered),
    )
    needs = {column_name(name): need for name, need in (needs or {}).items()}
    person = column_name("id") if needs.pop(column_name("id"), None) else None
    target = AnonymityTarget(hierarchies, k, needs, person)
    rows = table.batches
    if spark_in:
        batches = engine.ask(lambda batch: batch, rows)
        engine = TiledEngine(spark_in)
        rows = engine.map(batches.__getitem__, numbers(len(batches)))
    columns = {column_name(name): pa.field(name, pa.string()) for name in people}
    others = [name for name in columns if name not in [*hierarchies, *target.needs]]
    rows = target.encode(engine, rows, others)
    if recoding == "local":
        recoded = local_recoding.recode_locally(engine, rows, len(people), target, 0)
    else:
        recoded, _ = recode_globally(engine, rows, len(people), target, parts)
    changes = describe_changes(engine, recoded, hierarchies, k)
    shuffled = shuffle(engine, recoded, parts)
    written = engine.ask(partial(written_rows, hierarchies, columns), shuffled)
    written = pa.concat_tables(written).to_pandas().fillna("")
    return written.sort_values(list(written), ignore_index=True), changes


def loss_of(changes):
    return np.mean([change.information_loss for change in changes])


def town_of(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "town": random.choice(
                [*PLACES, "", "*"], rows, p=[0.4, 0.2, 0.2, 0.1, 0.04, 0.03, 0.03]
            ),
            "age": random.integers(-5, random.choice([3, 90]), rows).astype(str),
            "job": random.geometric(0.5, rows).astype(str),
            "illness": random.choice(["flu", "gout", "mumps", ""], rows, p=[0.7, 0.15, 0.05, 0.1]),
            "id": random.integers(rows, size=rows).astype(str),
            "row": np.arange(rows).astype(str),
        }
    )


def covers(key, label, value):
    if label in ("*", value):
        return True
    if key == "age":
        low, high = re.fullmatch(r"(-?\d+) to (-?\d+)", label).groups()
        return int(low) <= int(value) <= int(high)
    return key == "town" and PLACES[value] == label


@pytest.mark.parametrize("recoding", ["local", "global"])
@settings(max_examples=15)
@given(
    rows=st.integers(2, 70),
    seed=st.integers(0, 10**6),
    k=st.integers(2, 7),
    diverse=st.integers(0, 3),
    by_id=st.booleans(),
)
def test_classes_are_large_cells_are_true_and_the_order_of_the_input_changes_nothing(
    recoding, rows, seed, k, diverse, by_id
):
    people = town_of(rows, seed)
    needs = {name: need for name, need in [("illness", diverse), ("id", k if by_id else 0)] if need}
    assume(rows >= k and all(len({*people[own]} - {""}) >= need for own, need in needs.items()))
    written, changes = recode(people, k, recoding, needs=needs)

    classes = written.groupby(KEYS)
    assert classes.size().min() >= k
    for name, need in needs.items():
        assert min(len({*own} - {""}) for _, own in classes[name]) >= need
    true = people.set_index("row", drop=False).loc[written.row].reset_index(drop=True)
    assert written.row.is_unique
    assert recoding == "global" or len(written) == rows
    assert written.drop(columns=KEYS).equals(true.drop(columns=KEYS))
    for key, change in zip(KEYS, changes, strict=True):
        assert all(covers(key, *pair) for pair in zip(written[key], true[key], strict=True))
        assert change.suppressed_cells == (written[key] == "*").sum()
        for side in ("before", "after"):
            assert sum(getattr(own, side) for own in change.distribution) == rows
        assert all(own.before >= 10 or own.value[0] in "(*" for own in change.distribution)

    shuffled = people.sample(frac=1, random_state=seed)
    again, same = recode(shuffled, k, recoding, needs=needs, parts=3)
    assert same == changes
    assert again.equals(written)


def test_the_seed_and_a_class_do_not_tell_which_of_its_rows_hide_an_outlier():
    people = pd.DataFrame({"a": ["x"] * 40 + ["y"] + ["z"] * 5, "b": ["p"] * 41 + ["q"] * 5})
    hiding = []
    for note in ("one", "another"):  # of a person in a class that has nothing to do with them
        written, _ = recode(people.assign(row=[*range(45), note]), 5, keys=["a", "b"], files={})
        hiding.append(set(written.row[written.a == "*"]))
    assert [(len(own), "40" in own) for own in hiding] == [(5, True)] * 2
    assert hiding[0] != hiding[1]


def test_a_table_that_is_safe_already_is_left_as_it_is():
    people = pd.concat([town_of(40, 1)[KEYS].query("town != '*'")] * 3)
    for recoding in ("local", "global"):
        written, changes = recode(people, 3, recoding)
        assert loss_of(changes) == 0
        assert written.equals(people.sort_values(KEYS, ignore_index=True))


def test_blocks_lose_little_more_than_one_search_and_are_the_same_on_spark(workspace, monkeypatch):
    people, needs = town_of(1_500, 4), {"illness": 2}
    people = pd.concat([people, people[:1].iloc[[0] * 500]])  # one row, many times
    monkeypatch.setattr(local_recoding, "BLOCK_ROWS", 1_999)
    whole = loss_of(recode(people, 4, needs=needs)[1])
    monkeypatch.setattr(local_recoding, "BLOCK_ROWS", 600)
    written, changes = recode(people, 4, needs=needs)
    assert len(written) == len(people)
    assert written.groupby(KEYS).size().min() >= 4
    assert whole < loss_of(changes) < 1.25 * whole
    assert recode(people[::-1], 4, needs=needs, parts=2, spark_in=workspace)[0].equals(written)


def test_a_block_that_lacks_a_secret_joins_a_class_that_has_it(monkeypatch):
    people = town_of(600, 4).assign(illness=["gout"] * 4 + ["flu"] * 596)
    monkeypatch.setattr(local_recoding, "BLOCK_ROWS", 50)
    monkeypatch.setattr(local_recoding, "SAMPLED_PER_BLOCK", 50)
    written, _ = recode(people, 3, needs={"illness": 2})
    classes = written.groupby(KEYS).illness
    assert (len(written), classes.nunique().min()) == (600, 2)
    assert classes.ngroups > 1
    assert classes.size().min() >= 3
    assert (written[KEYS] == "*").all(axis=1).sum() > 300


def test_the_best_levels_are_those_of_an_enumeration_also_on_spark(workspace):
    people = town_of(150, 2).query("town not in ('', '*')")
    loss = people.town.map(PLACES).map({"Norway": 1 / 4, "Peru": 2 / 4})
    levels = {
        "town": [(people.town, 0), (people.town.map(PLACES), loss), ("*", 1)],
        "job": [(people.job, 0), ("*", 1)],
        "illness": [(people.illness, 0), ("*", 1)],
    }
    losses = []
    for chosen in itertools.product(*levels.values()):
        labels = people.assign(**{key: own[0] for key, own in zip(levels, chosen, strict=True)})
        is_kept = labels.groupby(list(levels)).id.transform("nunique") >= 6
        losses.append(np.where(is_kept, sum(own[1] for own in chosen) / 3, 1).mean())
    keys = {"keys": list(levels), "needs": {"id": 6}}
    changes = recode(people, 6, "global", **keys, parts=2, spark_in=workspace)[1]
    assert loss_of(changes) == pytest.approx(min(losses))


@given(st.lists(st.integers(2, 4), min_size=1, max_size=5), st.integers(0, 10**6))
def test_the_search_for_levels_finds_the_optimum_or_bounds_it(shape, seed):
    random = np.random.default_rng(seed)
    losses = [random.integers(0, 50, size).cumsum() for size in shape]
    penalties = random.integers(0, 9, shape)
    penalties.flat[-1] = 0
    for axis in range(len(shape)):
        penalties = np.flip(np.flip(penalties, axis).cumsum(axis), axis)
    totals = penalties + sum(np.ix_(*losses))

    def search(most):
        by_key = {f"key {number}": own for number, own in enumerate(losses)}
        chosen = search_levels(by_key, lambda levels: penalties[tuple(levels.T)], most, 1)
        return chosen, totals[tuple(chosen.levels.values())]

    best, loss = search(10_000)
    assert best.is_optimal
    assert best.least_loss == loss == totals.min()
    early, loss = search(1)
    assert early.least_loss <= totals.min() <= loss
    assert early.is_optimal == (early.least_loss == loss) == (not list(early.caveats()))


def test_it_suppresses_nearly_the_fewest_cells_that_an_integer_program_can():
    people = pd.DataFrame(np.random.default_rng(0).geometric(0.5, (120, 3)), columns=list("abc"))
    cells = (recode(people, 4, keys=list(people), files={})[0] == "*").sum().sum()
    assert 0 <= cells - fewest_suppressed_cells(people.astype(str), 4) <= 1


def test_on_the_survey_it_comes_near_the_optimum(data):
    keys = ["urbrur", "water", "sex", "age", "relat"]
    people = pd.read_csv(data / "household_survey/survey.csv", dtype=str)[keys]
    written, _ = recode(people, 5, keys=keys, files={})
    assert (len(written), written.groupby(keys).size().min()) == (4_580, 5)
    assert 1_876 <= (written == "*").sum().sum() <= 1.005 * 1_876  # as the benchmark proves


def test_on_adult_even_the_quick_search_beats_the_greedy_one(data, monkeypatch):
    people = pd.read_csv(data / "adult/adult.csv", sep=";").iloc[:, :8]
    files = {
        key: (data / f"adult/hierarchies/{key}.csv").read_text().splitlines() for key in people
    }
    monkeypatch.setattr(local_recoding, "THOROUGH_CELLS", 0)
    written, changes = recode(people, 5, keys=list(people), files=files)
    assert (len(written), written.value_counts().min()) == (30_162, 5)
    assert loss_of(changes) < 0.0502
