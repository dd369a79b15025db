import numpy as np
import pandas as pd
import pytest

from leakgauge.attributes.matching_ids import twin_doubts

NUMBERS = np.arange(1, 401)


def doubts(in_memory, usual, odd, share=0.1, table="behaviors"):
    """One table writes a share of the ids in the `odd` way."""
    names = np.array([usual.format(number) for number in NUMBERS])
    mixed = np.where(share * len(NUMBERS) >= NUMBERS, [odd.format(n) for n in NUMBERS], names)
    tables = {
        "behaviors": pd.DataFrame({"user": mixed if table == "behaviors" else names, "item": "a"}),
        "profiles": pd.DataFrame({"user": names, "secret": "x"}),
        "targets": pd.DataFrame({"user": mixed if table == "targets" else names}),
    }
    loaded = in_memory(**tables)
    return twin_doubts(loaded.engine, loaded.graph, loaded.targets)


@pytest.mark.parametrize("table", ["behaviors", "targets"])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("User{}", "user{}"),
        ("{}", "{:06}"),
        ("{}", "{}.0"),
        ("{}", "id_{}"),
        ("u{}", "{}"),
        ("{}", "{}_old"),
        ("k{}m", "forum:k{}m"),
        ("a-b-{}", "AB{}"),
        ("zoë{}", "zoe{}"),
        ("kim{}@example.org", "kim{}"),
    ],
)
def test_ids_that_match_in_part_are_doubted_without_naming_anyone(in_memory, usual, odd, table):
    (doubt,) = doubts(in_memory, usual, odd, table=table)
    assert (doubt.severity, "40 ids without any attribute" in doubt.text) == ("doubt", True)
    assert odd.format(7) not in doubt.text


@pytest.mark.parametrize(
    ("usual", "odd", "share"),
    [("{}", "{}000", 0.5), ("ann{}", "bob{}", 0.5), ("User{}", "user{}", 0.003)],
)
def test_other_users_and_a_stray_likeness_are_not(in_memory, usual, odd, share):
    assert doubts(in_memory, usual, odd, share) == []
