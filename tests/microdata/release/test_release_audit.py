"""Releases of generated people that leak and must fail, and safe ones that must pass. No Spark."""

import numpy as np
import pandas as pd
import pytest

from leakgauge.engines import tables
from leakgauge.microdata.release import people as scored
from tidy import audited

KEYS = ("town", "age", "sex")
LIMIT = 0.2


def town(seed=0, size=3_000):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "town": random.choice([f"town {letter}" for letter in "abcdefghijklmnopqrst"], size),
            "age": random.integers(20, 80, size),
            "sex": random.choice(["f", "m"], size),
            "ill": random.choice(["yes", "no"], size, p=[0.3, 0.7]),
        }
    )


PEOPLE, RANDOM = town(), np.random.default_rng(9)
DECADES = (PEOPLE.age // 10 * 10).map(lambda low: f"[{low}, {low + 10}[")
SAFE = PEOPLE.assign(town="*", age=DECADES)


@pytest.fixture(autouse=True)
def _same_draws_in_any_order_of_the_tests():
    RANDOM.bit_generator.state = np.random.default_rng(5).bit_generator.state


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def audit(table=PEOPLE, *released, **options):
    options = {"keys": KEYS, "sensitive": ("ill",)} | options
    return audited(table, [shuffled(each) for each in released], **options)


def passes(risk):
    has_doubt = any(caveat.severity == "doubt" for caveat in risk.caveats)
    return risk.risk.high <= LIMIT and not (has_doubt or risk.giveaways)


def test_a_copy_gives_what_the_table_itself_does_and_what_pandas_counts():
    classes = PEOPLE.groupby(list(KEYS)).ill
    share = classes.transform(lambda own: (own == "yes").mean())
    misses = np.minimum(share, 1 - share).mean()
    for risk in (audit(), audit(PEOPLE, PEOPLE)):
        assert risk.risks["singled_out"].estimate == pytest.approx(
            (classes.transform("size") == 1).mean()
        )
        assert risk.risks["average"].estimate == pytest.approx(
            1 - misses / (PEOPLE.ill == "yes").mean()
        )
        assert risk.risk.low == risk.risk.high == 1


@pytest.mark.parametrize(
    "release",
    [
        SAFE,
        SAFE.assign(town="", age=(PEOPLE.age // 10 * 10).map(lambda low: f"({low - 1},{low + 9}]")),
        SAFE.drop(columns="town"),
        SAFE.sample(frac=0.5, random_state=0),
    ],
)
def test_large_mixed_classes_pass_in_any_spelling(release):
    risk = audit(PEOPLE, release)
    assert passes(risk)
    assert (risk.risks["singled_out"].high, risk.smallest_crowd > 100) == (0, True)


@pytest.mark.parametrize(
    "release",
    [
        pytest.param(
            pd.concat([PEOPLE, PEOPLE.assign(town="*", age="*", sex="*")[:900]]), id="rows of stars"
        ),
        pytest.param(pd.concat([PEOPLE] * 5), id="five of each row"),
        pytest.param(
            PEOPLE.assign(age=PEOPLE.age + RANDOM.choice([0, 0, 0.25], 3_000)), id="noise"
        ),
        pytest.param(
            PEOPLE.assign(town=PEOPLE.town.str.upper(), age=PEOPLE.age * 1.0), id="respelt"
        ),
    ],
)
def test_a_disguise_hides_nobody(release):
    assert audit(PEOPLE, release, sensitive=()).risks["singled_out"].low > LIMIT


@pytest.mark.parametrize(
    ("release", "words"),
    [
        (PEOPLE.assign(age=PEOPLE.age + 0.5, town="*"), "fit anybody"),
        (SAFE.assign(town=np.where(PEOPLE.town < "town c", "north", "*")), "such as 'north'"),
    ],
)
def test_what_matches_nobody_or_cannot_be_read_does_not_pass(release, words):
    assert any(words in caveat.text for caveat in audit(PEOPLE, release).caveats)


def with_secret(secret):
    """Classes of about 75 people."""
    return PEOPLE.drop(columns="age").assign(ill=secret)


NUMBER, IS_NORTH = pd.factorize(PEOPLE.town, sort=True)[0], PEOPLE.town < "town g"
DIGITS = RANDOM.integers(1_000, size=3_000).astype(str)
SECRETS = {
    "nearly all": np.where(RANDOM.random(3_000) < np.where(IS_NORTH, 0.9, 0.05), "yes", "no"),
    "near numbers": 1_000 * NUMBER + RANDOM.random(3_000),
    "families of codes": np.char.add(
        np.where(IS_NORTH, "E11.", RANDOM.choice(["A", "B", "C"], 3_000)), DIGITS
    ),
    "a word": np.char.add(
        np.char.add(DIGITS, np.where(IS_NORTH, " days of tremor ", " days of cough ")), DIGITS
    ),
    "a rare value": np.where((NUMBER == 3) & (PEOPLE.age < 26), "rare", np.char.add("v", DIGITS)),
    "the hour of a time": pd.Timestamp("2024-01-01")
    + pd.to_timedelta(
        RANDOM.integers(300, size=3_000) * 24 + np.where(IS_NORTH, 1, 9) + 6 * RANDOM.random(3_000),
        "h",
    ).round("s"),
    "the last digit of a code": RANDOM.integers(100, 900, 3_000) * 10
    + np.where(IS_NORTH, 7, RANDOM.integers(5, size=3_000)),
    "filled in or not": np.where(IS_NORTH & (PEOPLE.age < 70), "yes", ""),
}


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_that_follows_the_keys_fails_and_passes_once_it_is_shuffled(name):
    secret, keys = SECRETS[name], KEYS[::2]
    assert audit(with_secret(secret), keys=keys).risk.low > 0.5
    assert passes(audit(with_secret(np.random.default_rng(0).permutation(secret)), keys=keys))


def test_a_rare_secret_passes_in_large_classes_and_fails_in_small_ones():
    table = town(size=20_000).assign(ill=np.random.default_rng(1).random(20_000) < 0.005)
    assert passes(audit(table.assign(age=table.age // 12)))
    assert audit(table.assign(age=table.age // 2)).risks["value"].low > 0.6


def test_a_pattern_that_no_class_shows_alone_is_learned_across_them():
    table = town(size=20_000).assign(age=lambda own: own.age // 4)
    table["ill"] = np.random.default_rng(1).random(20_000) < np.where(table.age > 14, 0.04, 0.005)
    risk = audit(table)
    assert (risk.headline.attack, risk.risk.low > 0.35) == (
        "ill: the pattern in the own class",
        True,
    )


def test_only_a_pattern_is_accepted_by_its_baseline():
    table, keys = with_secret(SECRETS["nearly all"]), KEYS[::2]
    risk = audit(table, keys=keys)
    assert risk.baseline_risks["pattern"].high < LIMIT < 0.8 < risk.baseline_risks["common"].low
    assert "'ill' is 'yes' for 9" in risk.pattern
    assert "whose 'town' is 'town a', 'town b'" in risk.pattern
    assert passes(audit(table, keys=keys, baseline="pattern"))
    assert not passes(audit(table.assign(age=PEOPLE.age), baseline="pattern"))


def test_what_a_small_class_shares_is_no_pattern():
    homes = np.arange(600) // 5
    table = pd.DataFrame({"town": homes, "ill": np.isin(homes, RANDOM.permutation(120)[:10])})
    risk = audit(table, keys=("town",), baseline="pattern")
    assert (risk.risk.low, risk.pattern) == (1, None)


@pytest.mark.parametrize("keep", [(), ("status",)])
def test_a_column_under_another_heading_is_not_taken_to_be_left_out(keep):
    risk = audit(PEOPLE, SAFE.rename(columns={"ill": "status"}), keep=keep)
    assert (passes(risk), risk.renamed_columns) == (False, {"ill": "status"})
    assert not passes(
        audit(PEOPLE, SAFE.assign(status=SAFE.ill == "yes").drop(columns="ill"), keep=keep)
    )
    assert passes(audit(PEOPLE, SAFE.drop(columns="ill")))


def test_neither_a_shuffle_nor_row_numbers_after_it_give_anything_away():
    table = PEOPLE.drop(columns=["town", "age"])
    release = table.assign(sex=table.sex.mask(table.index % 100 == 0, "*"))
    for seed in range(12):
        rows = release.sample(frac=1, random_state=seed).assign(row=np.arange(3_000))
        assert passes(audited(table, [rows], keys=("sex",), sensitive=("ill",)))


def test_a_pattern_that_is_nearly_always_right_is_accepted_too():
    assert passes(audit(with_secret(SECRETS["near numbers"]), keys=KEYS[::2], baseline="pattern"))


def test_a_secret_in_other_codes_or_shown_by_who_is_released_is_still_attacked():
    table, keys = with_secret(SECRETS["nearly all"]), KEYS[::2]
    swapped = table.assign(ill=table.ill.map({"yes": "no", "no": "yes"}))
    for release in (
        swapped,
        table[table.ill == "yes"],
        table[table.ill == "yes"].drop(columns="ill"),
    ):
        assert audit(table, release, keys=keys).risk.low > 0.7
    table = with_secret(SECRETS["near numbers"] + 1_000)
    assert (
        "another unit"
        in audit(table, table.assign(ill=table.ill / 1_000), keys=keys).caveats[0].text
    )


def test_ranges_that_are_laid_around_the_true_values_hide_nobody():
    table = PEOPLE.assign(age=RANDOM.permutation(3_000))
    release = table.assign(age=table.age.map(lambda age: f"[{age - 500}, {age + 500}]"))
    assert audit(table, release, sensitive=()).singled_out.risk.low > 0.7


@pytest.mark.parametrize("link", ["ids under two names", "one order", "none"])
def test_files_are_joined_by_links_that_no_heading_shows(link):
    ids = [RANDOM.permutation(3_000) for _ in range(2)]
    by_age = PEOPLE.assign(town="*", sex="*", a=ids[0])
    by_town = PEOPLE.assign(age="*", b=ids[link != "ids under two names"]).drop(columns="ill")
    files = [shuffled(by_age), by_town.sample(frac=1, random_state=int(link != "one order"))]
    risk = audited(PEOPLE, files, keys=KEYS, sensitive=("ill",), keep=("a", "b"))
    assert passes(risk) == (link == "none")


def test_a_coarser_secret_is_still_attacked():
    table = with_secret(SECRETS["near numbers"].round())
    bands = table.assign(
        ill=(table.ill // 5_000 * 5_000).map(lambda low: f"{low:.0f}-{low + 4_999:.0f}")
    )
    assert audit(table, bands, keys=KEYS[::2]).risk.low > 0.8


@pytest.mark.parametrize("has_changed", [False, True])
def test_two_safe_files_fail_together_where_a_kept_column_joins_them(has_changed):
    table = PEOPLE.assign(pay=RANDOM.permutation(3_000), score=RANDOM.integers(99, size=3_000))
    by_age, by_town = table.assign(town="*", sex="*"), table.assign(age="*").drop(columns="ill")
    by_town["score"] += has_changed
    risk = audit(table, by_age, by_town, keep=("pay", "score"))
    unique = ~table.duplicated(list(KEYS), keep=False)
    assert risk.separate_risk.high < LIMIT
    assert risk.risks["singled_out"].estimate == pytest.approx(unique.mean())
    assert passes(audit(table, by_age, by_age, keep=("pay", "score")))


def test_two_files_that_share_only_the_secret_are_intersected():
    table = PEOPLE.assign(ill=RANDOM.integers(1_000, size=3_000))
    risk = audit(table, table.assign(town="*", sex="*"), table.assign(age="*"))
    assert (risk.separate_risk.high < LIMIT, risk.risk.low > 0.5) == (True, True)


def test_files_that_only_a_third_one_links_cannot_pass():
    table = PEOPLE.assign(a=RANDOM.permutation(3_000), b=RANDOM.permutation(3_000))
    files = table[["town", "a"]], table[["a", "b"]], table[["b", "ill"]]
    assert "Such a chain" in audit(table, *files, keep=("a", "b")).caveats[-1].text


def with_pay(seed):
    table = town(seed, 4_000)
    random = np.random.default_rng(seed)
    is_ill = random.random(4_000) < table.age / 100
    return table.assign(pay=random.integers(10**5, size=4_000), ill=np.where(is_ill, "yes", "no"))


def against_control(release, control=None):
    control = with_pay(2) if control is None else control
    return audit(with_pay(1), release, control=control, keep=("pay",))


@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.parametrize("noise", [0, 30])
def test_the_risk_beside_a_control_is_the_share_of_copied_rows(share, noise):
    copied = round(4_000 * share)
    release = pd.concat([with_pay(1)[:copied], with_pay(3)[copied:]])
    risk = against_control(
        release.assign(pay=release.pay + RANDOM.integers(-noise, noise + 1, 4_000))
    )
    assert risk.risks["singled_out"].estimate == pytest.approx(share, abs=0.05)


def test_other_people_and_columns_drawn_apart_pass_beside_a_control():
    assert passes(against_control(with_pay(3)))
    assert passes(against_control(with_pay(1).apply(lambda own: RANDOM.permutation(own))))


def test_a_control_that_had_a_part_in_the_release_cannot_pass():
    assert "in the table too" in against_control(with_pay(1), with_pay(1)).caveats[0].text
    both = pd.concat([with_pay(1), with_pay(2)])
    assert "nearer to the people of --control" in against_control(both).caveats[0].text


def test_a_few_near_copies_are_the_attackers_surest_guesses():
    def with_kinds(seed):
        return with_pay(seed).assign(
            ill=np.random.default_rng([seed, 8]).integers(8, size=4_000).astype(str) + "x"
        )

    release = pd.concat([with_kinds(1)[:160], with_kinds(3)[160:]]).assign(
        pay=lambda own: own.pay + 1
    )
    risk = audit(with_kinds(1), release, control=with_kinds(2), keys=(*KEYS, "pay"))
    assert risk.risks["surest"].low > LIMIT


@pytest.mark.parametrize("is_own", [True, False])
def test_a_column_without_a_role_is_known_and_counts_only_if_it_tells(is_own):
    def with_column(cells, **roles):
        tables = (
            [SAFE.assign(more=cells)]
            if is_own
            else [PEOPLE.assign(more=cells), SAFE.assign(more=cells)]
        )
        return audit(*tables, **roles)

    names = RANDOM.permutation(3_000)
    risk = with_column(names)
    assert (risk.risk.low, risk.named_risk.high < LIMIT, risk.unnamed_columns) == (
        1,
        True,
        ["more"],
    )
    assert passes(with_column(names % 2))
    assert passes(with_column(names, drop=("more",)))
    assert passes(with_column(names, keep=("more",)))


def test_a_column_that_only_the_release_has_is_known_too():
    assert audit(PEOPLE, SAFE.assign(code=RANDOM.permutation(3_000))).risk.low == 1


def test_real_ids_in_a_release_are_known_and_new_ones_are_not():
    table = PEOPLE.assign(name=np.arange(3_000))
    assert audit(table, SAFE.assign(name=table.name), id="name").risk.low == 1
    assert passes(audit(table, SAFE.assign(name=RANDOM.permutation(3_000)), id="name"))


HOMES = np.sort(RANDOM.integers(1_200, size=3_000))
KEPT = {
    "'age'": (
        pd.Timestamp("2020-06-30")
        - pd.to_timedelta(PEOPLE.age * 365.25 + RANDOM.integers(365, size=3_000), "D")
    ).dt.date,
    "'town'": np.array(list("xyzw"))[NUMBER % 4],
    "the size of a household": (100 / np.bincount(HOMES)[HOMES]).round(2),
    "which rows are one household's": np.char.add(
        np.char.add(RANDOM.permutation(1_200)[HOMES].astype(str), "/"), DIGITS
    ),
    "the order of the input's rows": np.char.add("case ", np.arange(3_000).astype(str)),
}


@pytest.mark.parametrize("what", KEPT)
def test_a_kept_column_fails_if_it_gives_something_away_and_passes_once_it_is_shuffled(what):
    def with_column(cells):
        table, release = PEOPLE.assign(more=cells, home=HOMES), SAFE.assign(more=cells)
        return audit(table, release, keep=("more",), household=("home",))

    assert [each.what for each in with_column(np.asarray(KEPT[what])).giveaways] == [what]
    assert passes(with_column(np.random.default_rng(0).permutation(KEPT[what])))


def test_a_kept_column_may_repeat_what_the_release_shows_but_not_what_it_changed():
    table = PEOPLE.assign(decade=PEOPLE.age // 10, drug=PEOPLE.ill.map({"yes": "pill", "no": "-"}))
    release, kept = SAFE.assign(decade=table.decade, drug=table.drug), {"keep": ("decade", "drug")}
    assert passes(audit(table, release, **kept))
    swapped = release.assign(ill=RANDOM.permutation(release.ill))
    assert [each.column for each in audit(table, swapped, **kept).giveaways] == ["drug"]


@pytest.mark.parametrize("cells", [2020 - PEOPLE.age, np.arange(3_000)])
def test_a_kept_column_that_only_the_release_has_is_looked_at(cells):
    assert audit(PEOPLE, SAFE.assign(more=cells), keep=("more",)).giveaways


def test_rows_that_stay_in_the_order_of_a_hidden_key_give_it_away():
    options, order = {"keys": KEYS, "sensitive": ("ill",)}, PEOPLE.sort_values("town").index
    assert "'town'" in audited(PEOPLE.loc[order], [SAFE.loc[order]], **options).giveaways[0].what
    by_age = SAFE.loc[PEOPLE.sort_values("age").index]
    assert "'age'" in audited(PEOPLE, [by_age], **options).giveaways[0].what
    assert passes(audited(PEOPLE, [SAFE.sort_values(list(SAFE))], **options))
    assert not passes(audited(PEOPLE.assign(home=HOMES), [SAFE], household=("home",), **options))
    table = PEOPLE.assign(home=HOMES, member=PEOPLE.groupby(HOMES).cumcount())
    by_home = SAFE.assign(member=table.member).iloc[np.argsort(-HOMES, kind="stable")]
    options |= {"household": ("home",), "keep": ("member",)}
    assert (
        audited(table, [by_home], **options).giveaways[0].what == "which rows are one household's"
    )
    assert passes(audited(table, [shuffled(by_home)], **options))


ORDERS = {
    "the same": SAFE,
    "backwards": SAFE[::-1],
    "a few rows left out": SAFE.drop(index=range(3, 3_000, 40)),
    "half of the rows, backwards": SAFE.sample(frac=0.5, random_state=0).sort_index()[::-1],
    "sorted by class": SAFE.sort_values(["age", "sex"], kind="stable"),
    "no keys": SAFE.assign(age="*", sex="*"),
    "other secrets": SAFE.assign(ill=town(1).ill),
    "rotated": SAFE.iloc[np.roll(np.arange(3_000), 700)],
    "shuffled blocks": SAFE.iloc[
        np.random.default_rng(0).permutation(np.arange(3_000).reshape(-1, 50)).ravel()
    ],
    "interleaved": SAFE.iloc[np.arange(3_000).reshape(2, -1).T.ravel()],
    "down by row numbers as text": SAFE.iloc[np.argsort(np.arange(3_000).astype(str))[::-1]],
    "numbered rows": SAFE.assign(row=np.arange(3_000)),
}


@pytest.mark.parametrize("order", ORDERS)
def test_rows_in_the_tables_order_fail_and_pass_once_they_are_shuffled(order):
    options, release = {"keys": KEYS, "sensitive": ("ill",)}, ORDERS[order]
    for pieces in (1, 3):
        (found,) = audited(PEOPLE, [release], pieces=pieces, **options).giveaways
        assert (found.column, found.what.startswith("whose each row is")) == (None, True)
    assert passes(audit(PEOPLE, release.drop(columns="row", errors="ignore")))


def test_people_who_left_are_exposed_though_the_secret_has_other_codes():
    options, recoded = {"keys": KEYS, "sensitive": ("ill",)}, SAFE.assign(ill=SAFE.ill.str[0])
    for rows, is_safe in [(recoded, True), (recoded[1:], False)]:
        files = [shuffled(SAFE), rows.sample(frac=1, random_state=7)]
        assert passes(audited(PEOPLE, files, **options)) == is_safe


@pytest.mark.parametrize("by", [["sex"], ["sex", "age"], ["sex", "age", "ill"]])
def test_two_tables_may_be_sorted_by_what_is_published(by):
    table, release = PEOPLE.loc[SAFE.sort_values(by).index], shuffled(SAFE).sort_values(by)
    assert passes(audited(table, [release], keys=KEYS, sensitive=("ill",)))


@pytest.mark.parametrize("kind", ["bits", "codes", "numbers"])
def test_two_secrets_fail_if_the_keys_tell_how_they_combine(kind):
    one, other = RANDOM.integers(2, size=3_000), RANDOM.integers(8, size=3_000)
    first, second = {
        "bits": (one, one ^ IS_NORTH),
        "codes": (
            np.array(list("abcdefgh"))[other],
            np.array(list("abcdefgh"))[(other + NUMBER) % 8],
        ),
        "numbers": (one + RANDOM.random(3_000), (one ^ IS_NORTH) + RANDOM.random(3_000)),
    }[kind]
    table, options = with_secret(first).assign(more=second), {"keys": KEYS[::2]}
    for alone, dropped in (("ill", "more"), ("more", "ill")):
        assert passes(audit(table, sensitive=(alone,), drop=(dropped,), **options))
    for released in ([], [table]):
        risk = audit(table, *released, sensitive=("ill", "more"), **options)
        assert (risk.risk.low > 0.5, risk.headline.attack[:13]) == (True, "ill and more:")
    related = table.assign(
        **table[["ill", "more"]].sample(frac=1, random_state=0).reset_index(drop=True)
    )
    assert passes(audit(related, sensitive=("ill", "more"), **options))


FEWER = {
    "one left": (SAFE, SAFE[1:]),
    "a few left": (SAFE[5:], SAFE),
    "some left and some joined": (SAFE[3:], SAFE[:-3]),
    "many left who were ill": (SAFE, SAFE.drop(index=SAFE[SAFE.ill == "yes"].index[:60])),
    "a key is gone too": (SAFE, SAFE[2:].drop(columns="sex")),
}


@pytest.mark.parametrize("change", FEWER)
def test_two_files_fail_if_their_difference_shows_who_joined_or_left(change):
    risk = audit(PEOPLE, *FEWER[change])
    assert risk.separate_risk.high < LIMIT < 0.4 < risk.risk.low
    assert risk.smallest_crowd < 5
    assert (risk.headline or risk.singled_out).attack.endswith("rows that one file lacks")


@pytest.mark.parametrize(
    "files",
    [
        pytest.param((SAFE, SAFE[1_000:]), id="a third left"),
        pytest.param((SAFE[:2_000], SAFE[1_000:]), id="many left and joined"),
        pytest.param((SAFE, SAFE.assign(ill=town(1).ill)), id="new noise"),
        pytest.param((SAFE, SAFE.assign(age=SAFE.age.mask(SAFE.index < 3, "*"))), id="recoded"),
    ],
)
def test_two_files_pass_if_their_difference_is_nobodys_row(files):
    assert passes(audit(PEOPLE, *files))


def test_two_files_fail_if_their_bands_differ_by_single_people():
    table = PEOPLE.assign(age=RANDOM.permutation(3_000))[["age", "ill"]]

    def banded(shift):
        ages = table.age.groupby(((table.age - shift) // 100).clip(0))
        labels = ages.transform(lambda own: f"{own.min()}-{own.max()}")
        return table.assign(age=labels).sample(frac=1, random_state=shift)

    risk = audit(table, banded(0), banded(1), keys=("age",))
    assert (risk.separate_crowd, risk.smallest_crowd) == (99, 1)
    assert risk.singled_out.share == pytest.approx(29 / 3_000)
    assert risk.headline.attack == "ill: subtracted classes"
    assert risk.separate_risk.high < LIMIT < 0.5 < risk.risk.low
    risk = audit(table, banded(0), banded(50), keys=("age",))
    assert (passes(risk), risk.smallest_crowd) == (True, 50)


def test_two_kept_numbers_may_give_a_key_between_them():
    since = RANDOM.integers(200, size=3_000)
    kept = {"since": since, "then": PEOPLE.age - since}
    (found,) = audit(PEOPLE.assign(**kept), SAFE.assign(**kept), keep=tuple(kept)).giveaways
    assert found.what.startswith("'age', together with")


def test_a_secret_that_a_household_shares_ties_it_together():
    table = SAFE.assign(home=HOMES, ill=RANDOM.permutation(1_200)[HOMES])
    risk = audit(table, household=("home",), drop=("home",), baseline="pattern")
    assert (risk.singled_out.attack, risk.risk.low > LIMIT) == ("rows tied by 'ill'", True)


VISITS = PEOPLE[:600].assign(name=np.arange(600)).loc[np.repeat(np.arange(600), 5)]
VISITS = VISITS.assign(ill=PEOPLE.ill.to_numpy(), ward=RANDOM.integers(30, size=3_000)).reset_index(
    drop=True
)


def test_one_persons_rows_make_no_crowd():
    assert audit(VISITS, drop=("name", "ward")).repeating_column == "name"
    release = VISITS.drop(columns=["name", "ward"])
    unique = ~PEOPLE[:600].duplicated(list(KEYS), keep=False)
    risk = audit(VISITS, release, id="name")
    assert (risk.risks["singled_out"].estimate, risk.smallest_crowd) == (
        pytest.approx(unique.mean()),
        1,
    )
    coded = VISITS.assign(name=VISITS.name.astype(str) + "-" + (VISITS.index % 5).astype(str))
    for roles in ({"keep": ("name", "ward")}, {"id": "name"}):
        assert "before its last separator" in audit(coded, **roles).caveats[0].text
    county = PEOPLE.assign(county=NUMBER // 2, street=RANDOM.integers(900, size=3_000))
    assert audit(county, drop=("county", "street")).repeating_column is None


def test_whole_traces_count_while_ids_tie_the_rows_together():
    table, options = VISITS[["name", "ward", "ill"]], {"keys": ("ward",), "id": "name"}
    table = table.assign(ill=RANDOM.choice(["a", "b", "c"], 3_000))
    traces = table.groupby("name").ward.agg(frozenset)
    assert (
        audit(table, **options).risks["singled_out"].estimate
        == (~traces.duplicated(keep=False)).mean()
    )
    assert (
        audit(table, table.assign(name=table.name + 999), **options).risks["singled_out"].low > 0.9
    )
    assert passes(audit(table, drop=("name",), **options))
    assert audit(table, table.rename(columns={"name": "card"}), keep=("card",), **options).giveaways


def test_a_secret_that_follows_whole_traces_fails_though_no_single_row_shows_it():
    first, second = RANDOM.integers(2, size=(2, 800))
    rows = pd.DataFrame({"name": np.tile(np.arange(800), 2), "ward": np.append(first, second + 2)})
    table = rows.assign(ill=np.tile(first ^ second, 2))
    assert audit(table, keys=("ward",), id="name").risk.low == 1
    assert passes(audit(table, keys=("ward",), id="name", drop=("name",)))


def test_a_value_that_everyone_has_cannot_pass():
    table = pd.concat([VISITS, VISITS.assign(ill="asthma")])[["name", "sex", "ill"]]
    for risk in (audit(table, keys=("sex",), id="name"), audit(SAFE.assign(ill="flu"))):
        assert "same value of 'ill'" in risk.caveats[0].text


def test_neither_the_order_of_rows_nor_the_parts_change_the_audit_of_a_sample(monkeypatch):
    release = PEOPLE.assign(age=PEOPLE.age.where(PEOPLE.age < 50, DECADES))
    everyone = audit(PEOPLE, release)
    monkeypatch.setattr(scored, "MAX_ROWS", 1_000)
    sampled = audit(PEOPLE, release)
    assert 900 < sampled.scored_rows < 1_100
    for view in ("singled_out", "average"):
        assert sampled.risks[view].low < everyone.risks[view].estimate < sampled.risks[view].high
    monkeypatch.setattr(tables, "BATCH_ROWS", 800)
    in_parts = audit(shuffled(PEOPLE), release, pieces=3)
    for view, risk in sampled.risks.items():
        assert vars(in_parts.risks[view]) == pytest.approx(vars(risk))
