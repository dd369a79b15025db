import numpy as np
import pandas as pd
import pytest

import leaks


@pytest.fixture
def tables():
    return leaks.clubs(np.random.default_rng(0), 300)


def test_columns_that_name_users_stop_a_pass_until_they_are_withheld(trials_of, tables):
    random, users = np.random.default_rng(0), tables["profiles"].user
    likes, edges = tables["behaviors"], tables["edges"]
    tables["profiles"] = tables["profiles"].assign(
        mail=[f"{random.bytes(4).hex()}@x.example" for _ in users], key=users, days=3 * users + 999
    )
    tables["behaviors"] = likes.assign(
        item=likes.item.where(likes.item < 300, likes.user.map("blog of {}".format)),
        order=[f"{row}/{user}" for row, user in enumerate(likes.user, 5_000)],
        count=random.integers(300, size=len(likes)),
    )
    tables["edges"] = edges.assign(thread=edges.dst.map("to_{}".format))
    names = "behaviors.item,behaviors.order,edges.thread,profiles.key,profiles.mail"
    (caveat,) = trials_of(tables).doubts_of_release
    assert caveat.text.endswith(f"--withheld {names}.")
    assert not trials_of(tables, withheld=names).doubts_of_release


def test_one_row_that_names_its_user_is_found_among_hundreds(trials_of, tables):
    random, users = np.random.default_rng(0), tables["profiles"].user
    likers = np.repeat(users, 400)
    likes = pd.DataFrame({"user": likers, "item": random.zipf(1.1, len(likers)) % 5_000})
    likes["plays"] = random.geometric(0.1, len(likes))  # which equal many an id by chance
    assert not trials_of(tables | {"behaviors": likes}).doubts_of_release
    own = pd.DataFrame({"user": users, "item": users.map("watchlist of {}".format), "plays": 1})
    (caveat,) = trials_of(tables | {"behaviors": pd.concat([likes, own])}).doubts_of_release
    assert caveat.text.endswith("--withheld behaviors.item.")


def test_anyones_id_in_a_cell_names_users_if_it_is_no_bare_number(trials_of, tables):
    random, named = np.random.default_rng(0), "user{}".format
    likes = tables["behaviors"].assign(user=lambda rows: rows.user.map(named))
    likes["shared_with"] = "cc: " + random.permutation(likes.user)
    profiles = tables["profiles"].assign(user=lambda rows: rows.user.map(named))
    assert trials_of({"behaviors": likes, "profiles": profiles}).original.telltales.naming == [
        "behaviors.shared_with"
    ]


def test_columns_bind_if_one_users_cells_are_alike_in_any_form(trials_of, tables):
    random, likes, edges = np.random.default_rng(0), tables["behaviors"], tables["edges"]
    own, size = random.integers(10**6, size=300), len(likes)
    tables["behaviors"] = likes.assign(
        value=(random.integers(1, 5, size) + own[likes.user] % 2),
        phone=own[likes.user] % 3,
        event=[f"{row}-dev{tag}-{row}" for row, tag in enumerate(own[likes.user], 999)],
        genre=likes.item // 25,
        noise=random.random(size),
    )
    tables["edges"] = edges.assign(
        their_town=own[edges.dst] % 20, weight=random.integers(9, size=len(edges))
    )
    found = trials_of(tables).original.telltales.binding
    assert {column.name for column in found} == {
        "behaviors.phone",
        "behaviors.event",
        "edges.their_town",
    }


@pytest.mark.parametrize(
    ("kept", "apart"),
    [
        ("time genre mood", ""),
        ("genre mood", "time gap"),
        ("mood", "event previous"),
        ("genre", "previous_item"),
        ("genre mood", "colour"),
    ],
)
def test_columns_with_room_to_point_to_another_row_are_dealt_apart(trials_of, tables, kept, apart):
    random = np.random.default_rng(0)
    size = len(likes := tables["behaviors"])
    likes = likes.assign(time=random.integers(1_600_000_000, 1_700_000_000, size)).sort_values(
        "time"
    )
    likes["event"] = random.integers(10**6, size=size)
    before = likes.groupby("user").shift(fill_value=0)
    likes = likes.assign(
        gap=likes.time - before.time,
        previous=before.event,
        previous_item=before["item"],
        genre=likes.item // 5,
        mood=random.integers(5, size=size),
        colour=random.integers(20, size=size),
    )
    tables["behaviors"] = likes[["user", "item", *kept.split(), *apart.split()]]
    found = trials_of(tables).release("blend", 6).change.dealt_apart
    assert set(found) == {f"behaviors.{name}" for name in apart.split()}


def test_a_title_stays_with_its_item_though_few_items_have_two_users(trials_of, tables):
    items = np.random.default_rng(0).integers(20_000, size=len(tables["behaviors"]))
    tables["behaviors"] = tables["behaviors"].assign(item=items, title=items * 7 + 10**6)
    assert not trials_of(tables).original.telltales.dealt_apart
