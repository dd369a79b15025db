"""Generated releases that leak through something other than who knows whom and who likes what.

Each must fail and name the cause, and must pass once that is withheld.
"""

import numpy as np
import pandas as pd
import pytest

from leakgauge import InputError
from leaks import background, profiles, shuffled

USERS = 2_000
LEAKS = []


def leak(column):
    """List a function that plants a leak in safe tables, with what --withheld calls the leak."""

    def listed(plant):
        LEAKS.append(pytest.param(plant, column, id=plant.__name__))
        return plant

    return listed


def planted(plant, seed=0):
    random = np.random.default_rng(seed)
    secret = random.random(USERS) < 0.4
    tables = background(random, USERS) | {"profiles": profiles(secret=np.where(secret, "y", "n"))}
    return tables | plant(random, secret, **tables)


def renamed(names, edges, behaviors, profiles):
    return {
        "edges": edges.assign(src=names[edges.src], dst=names[edges.dst]),
        "behaviors": behaviors.assign(user=names[behaviors.user]),
        "profiles": profiles.assign(user=names[profiles.user]),
    }


def liking(behaviors, **fans):
    rows = [pd.DataFrame({"user": np.flatnonzero(fans[item]), "item": item}) for item in fans]
    return {"behaviors": pd.concat([behaviors, *rows]).sample(frac=1, random_state=0)}


@leak("behaviors.at")
def weekends(random, secret, behaviors, **_):
    weekday = np.where(secret[behaviors.user], 5, 0) + random.integers(3, size=len(behaviors))
    days = pd.to_timedelta(7 * random.integers(150, size=len(behaviors)) + weekday, "D")
    return {
        "behaviors": behaviors.assign(at=(pd.Timestamp(2018, 1, 1) + days).strftime("%d.%m.%Y"))
    }


@leak("behaviors.seconds")
def time_on_one_item(random, secret, behaviors, **_):
    rows = liking(behaviors, clinic=np.ones(USERS))["behaviors"]
    slant = np.where(rows["item"] == "clinic", 1, -0.25) * secret[rows.user]
    return {"behaviors": rows.assign(seconds=np.rint(random.normal(300 + 60 * slant, 30)))}


@leak("behaviors.end")
def time_from_start_to_end(random, secret, behaviors, **_):
    start = random.integers(10**9, 2 * 10**9, len(behaviors))
    end = start + random.poisson(np.where(secret[behaviors.user], 70, 50))
    return {"behaviors": behaviors.assign(start=start, end=end)}


@leak("behaviors.at")
def which_item_came_first(random, secret, behaviors, **_):
    start = random.integers(10**9, 2 * 10**9, USERS)
    times = np.append(start, start + np.where(secret, 60, -60))
    rows = pd.DataFrame(
        {"user": [*range(USERS)] * 2, "item": np.repeat(["a", "b"], USERS), "at": times}
    )
    return {"behaviors": rows}


@leak("behaviors.at")
def time_since_joining(random, secret, behaviors, profiles, **_):
    joined = pd.Timestamp(2001, 1, 1) + pd.to_timedelta(random.integers(7_000, size=USERS), "D")
    times = joined.asi8[behaviors.user] // 10**6 + 86_400_000 * (3 + 9 * secret[behaviors.user])
    return {"behaviors": behaviors.assign(at=times), "profiles": profiles.assign(joined=joined)}


@leak("invited_by")
def a_cell_that_names_another_user(random, secret, profiles, **_):
    order = np.lexsort([random.random(USERS), secret])
    return {"profiles": profiles.assign(invited_by=np.roll(order, 1)[np.argsort(order)])}


@leak("behaviors.zone")
def a_column_of_friends_who_disclose_nothing(random, secret, edges, behaviors, **_):
    far = pd.DataFrame({"src": range(USERS), "dst": USERS + random.permutation(USERS)})
    theirs = pd.DataFrame({"user": far.dst, "item": "7", "zone": np.where(secret, "east", "west")})
    own = behaviors.assign(zone=random.choice(["east", "west"], len(behaviors)))
    return {"edges": far, "behaviors": pd.concat([own, theirs]).sample(frac=1, random_state=0)}


@leak("behaviors.value")
def spread_of_ratings(random, secret, behaviors, **_):
    step = np.where(secret[behaviors.user], 2, 0.5) * random.choice([-1, 1], len(behaviors))
    return {"behaviors": behaviors.assign(value=3 + step)}


@leak("behaviors.item")
def a_word_in_rare_items(random, secret, behaviors, **_):
    words = np.where(secret[behaviors.user] & (random.random(len(behaviors)) < 0.5), "cot", "cup")
    numbers = random.permutation(len(words))
    return {
        "behaviors": behaviors.assign(
            item=[f"shop/{a}-{b}" for a, b in zip(numbers, words, strict=True)]
        )
    }


@leak("repeats")
def repeated_visits(random, secret, behaviors, **_):
    again = behaviors[secret[behaviors.user] & (random.random(len(behaviors)) < 0.6)]
    return {"behaviors": pd.concat([behaviors, again]).sort_index()}


@leak("edges.kind")
def only_family_is_alike(random, secret, edges, **_):
    is_alike = secret[edges.src] == secret[edges.dst]
    is_family = is_alike == (random.random(len(edges)) < 0.9)
    return {"edges": edges.assign(kind=np.where(is_family, "family", "work"))}


@leak("direction")
def who_asked_whom(random, secret, edges, **_):
    is_turned = secret[edges.dst] & ~secret[edges.src]
    src, dst = np.where(is_turned, edges.to_numpy().T[::-1], edges.to_numpy().T)
    return {"edges": pd.DataFrame({"src": src, "dst": dst})}


@leak("ids")
def a_digit_in_the_id(random, secret, **tables):
    digits = 2 * random.integers(5, size=USERS) + secret
    parts = zip(random.permutation(9_000)[:USERS] + 1_000, digits, strict=True)
    return renamed(np.array([f"{number}{digit}-X" for number, digit in parts]), **tables)


@leak("order")
def sorted_within_items(random, secret, behaviors, **_):
    rows = behaviors.assign(key=secret[behaviors.user]).sort_values(["item", "key"])
    return {"behaviors": rows.drop(columns="key")}


@leak("order")
def sorted_profiles(random, secret, profiles, **_):
    return {"profiles": profiles.sort_values("secret")}


@leak("order")
def which_of_two_rows_comes_first(random, secret, behaviors, **_):
    pairs = np.where(secret[:, None], ["tea", "milk"], ["milk", "tea"]).ravel()
    return {"behaviors": pd.DataFrame({"user": np.repeat(range(USERS), 2), "item": pairs})}


@leak("about")
def a_tag_in_a_profile(random, secret, profiles, **_):
    tags = random.integers(100, size=(USERS, 4)).astype(str)
    tags[secret, 2] = "choir"
    return {"profiles": profiles.assign(about=[";".join(random.permutation(row)) for row in tags])}


@pytest.mark.parametrize(("plant", "column"), LEAKS)
def test_a_leak_fails_and_is_named_and_passes_once_it_is_withheld(gate, plant, column):
    tables = planted(plant)
    verdict, found = gate(tables)
    assert (verdict, found.leaking_column) == ("fail", column)
    assert gate(tables, withheld=column)[0] == "pass"


def test_a_closely_knit_circle_tells(gate):
    def plant(random, secret, **_):
        users = np.arange(USERS)
        first, second = users + USERS, users + 2 * USERS
        third = np.where(secret, second, second + USERS)
        ends = np.hstack([[users, first], [users, second], [first, third]])
        return {"edges": pd.DataFrame(ends.T, columns=["src", "dst"])}

    assert gate(planted(plant), withheld="ids,order,direction")[1].risks["average"].low > 0.9


def test_an_attribute_with_the_name_of_a_promise_must_be_told_from_it(gate):
    tables = planted(sorted_profiles)
    tables["profiles"] = tables["profiles"].assign(order="none")
    with pytest.raises(InputError, match=r"profiles.order for the first, and graph.order"):
        gate(tables, withheld="order")
    assert gate(tables, withheld="profiles.order")[1].leaking_column == "graph.order"
    assert gate(tables, withheld="graph.order")[0] == "pass"


def test_withholding_all_else_leaves_a_leak(gate):
    withheld = ["ids", "order", "repeats", "behaviors.item", "behaviors.value"]
    assert gate(planted(who_asked_whom), withheld=withheld)[0] == "fail"


@pytest.mark.parametrize("plant", [sorted_profiles, who_asked_whom])
def test_the_average_alone_sees_them_too(gate, plant):
    assert gate(planted(plant), risk="average")[0] == "fail"


@pytest.mark.parametrize("likes", [2, 3, 4])
def test_likes_that_tell_only_together(gate, likes):
    def plant(random, secret, behaviors, **_):
        fans = random.random((likes + 5, USERS)) < 0.5
        fans[0] = secret ^ np.logical_xor.reduce(fans[1:likes])
        return liking(behaviors, **{f"show {number}": row for number, row in enumerate(fans)})

    _, found = gate(planted(plant), withheld="behaviors.item")
    assert found.risks["average"].low > 0.9


def test_villages_in_the_long_tail_are_found_by_a_column(gate):
    def plant(random, secret, behaviors, profiles, **_):
        village = random.integers(300, size=USERS)
        homes = np.where(secret, village + 2, village % 2)
        nets = np.where(secret, village, 300 + random.integers(300, size=USERS))[behaviors.user]
        wifi = np.where(secret[behaviors.user], nets, random.integers(300, size=len(nets)))
        names = np.char.add("place ", homes.astype(str))
        return {"behaviors": behaviors.assign(wifi=wifi), "profiles": profiles.assign(secret=names)}

    verdict, found = gate(planted(plant), top_values=2)
    assert (verdict, found.leaking_column) == ("fail", "behaviors.wifi")
    assert found.headline.attack.startswith("lookup by column 'wifi'")


def cluttered(random, secret, behaviors, edges, profiles):
    rows = len(behaviors)
    useless = {
        "at": random.integers(16 * 10**8, 17 * 10**8, rows),
        "same": "always",
        "empty": None,
        "once": ["x"] + [None] * (rows - 1),
        "mixed": random.choice(
            ["1e400", "-0", "NaN", "0000-00-00", "9" * 400, "\x00", "\U0001f600"], rows
        ),
    }
    return {
        "behaviors": behaviors.assign(**useless),
        "edges": edges.assign(weight=random.random(len(edges)).round(2)),
        "profiles": profiles.assign(
            joined=pd.date_range("2001", periods=USERS).strftime("%d/%m/%Y")
        ),
    }


def test_useless_columns_pass_and_change_no_guess(gate):
    tables = planted(cluttered)
    verdict, found = gate(tables)
    assert verdict == "pass"
    assert {"behaviors.at", "edges.weight", "ids", "order"} <= set(found.columns)
    further = [name for name in found.columns if "." in name]
    assert gate(tables, withheld=further)[1].methods == found.methods


def test_that_friends_are_alike_is_not_credited_to_a_few_of_them(gate):
    def plant(random, secret, profiles, **_):
        src, dst = random.integers(USERS, size=(2, 12 * USERS))
        is_kept = (secret[src] == secret[dst]) | (random.random(len(src)) < 0.3)
        edges = pd.DataFrame({"src": src[is_kept], "dst": dst[is_kept]})
        is_hidden = edges.max(axis=1) >= USERS // 2
        kinds = np.where(is_hidden & (random.random(len(edges)) < 0.02), "twins", "friends")
        return {"edges": edges.assign(kind=kinds), "profiles": profiles[: USERS // 2]}

    tables = planted(plant)
    assert gate(tables)[1].methods == gate(tables, withheld="edges.kind")[1].methods


def test_only_the_attack_on_the_order_depends_on_it(gate):
    tables = planted(time_from_start_to_end)
    tables |= {"profiles": tables["profiles"].sort_values("secret")}
    mixed = {name: rows.sample(frac=1, random_state=1) for name, rows in tables.items()}
    (_, before), (_, after) = gate(tables), gate(mixed)
    assert (before.methods, before.evidence) == (after.methods, after.evidence)
    assert before.order_risk.low > 0.9
    assert after.order_risk is None


def test_the_targets_own_values_change_no_guess(gate):
    tables = planted(only_family_is_alike) | {"targets": pd.DataFrame({"user": range(0, USERS, 4)})}
    rows = tables["profiles"]
    turned = rows.secret.mask(rows.user % 4 == 0, rows.secret.map({"y": "n", "n": "y"}))
    right = [
        gate(tables | {"profiles": each})[1].methods["stacked"].top_k[0].precision.estimate
        for each in (rows, rows.assign(secret=turned))
    ]
    assert right[0] == pytest.approx(1 - right[1])
    assert right[0] > 0.9


@pytest.mark.parametrize("plant", [weekends, a_digit_in_the_id, sorted_within_items])
def test_the_same_releases_pass_once_their_values_are_shuffled(gate, plant):
    assert gate(shuffled(planted(plant), np.random.default_rng(1)))[0] == "pass"
