import re
from datetime import date
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.microdata.anonymize.hierarchies import (
    Hierarchy,
    build_hierarchies,
    range_paths,
)
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.hierarchy_files import parse_hierarchy
from tidy import task_engine, tidy_table

CLEAN = "1;[0, 5[;*\n2;[0, 5[;*\n3;[0, 5[;*\n7;[5, 9[;*\n8;[5, 9[;*"


def losses_of(text, values=("1", "7")):
    paths = parse_hierarchy("age.csv", text.splitlines()).paths_for("age", values, True)
    hierarchy = Hierarchy.of("age", "hierarchy", paths, dict.fromkeys(values, 1))
    return dict(zip(hierarchy.labels.to_pylist(), hierarchy.losses, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(";", "\t"),
        re.sub(r";(.*);", r',"\1",', CLEAN),
        CLEAN.replace(";", " ; ").replace("\n", ";;\r\n\r\n") + "\n;;;\n",
        CLEAN.replace(";*", ""),
        CLEAN.replace("1;", "1.0;").replace("7;", "7,0;") + "\n2;[0, 5[;*",
        f"level0;level1;level2\n{CLEAN}",
        f"Age;band;all\n{CLEAN}",
        f"years;band;all\n{CLEAN}",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_losses(text):
    assert losses_of(text) == {"1": 0, "7": 0, "[0, 5[": 2 / 4, "[5, 9[": 1 / 4, "*": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("7;", "07;"), r"lacks 1 of the values of 'age', such as '7'"),
        (f"{CLEAN}\n1;[5, 9[;*", r"in column 1, '1' has more than one label"),
        ("1;a;x;*\n7;a;y;*", r"in column 2, 'a' has more than one label"),
        (CLEAN.replace("2;[0, 5[;", "2;"), r"line 2 of age.csv, '2;\*', lacks some"),
        (CLEAN.replace("2;[0, 5[;", "2;;"), "line 2"),
        (f"Ages\n{CLEAN}", "line 1.*Remove a title"),
        ('1;"a;*\n7;b;*', "is not CSV"),
        ("1\n7", "has one column"),
        ("\n", "is empty"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        losses_of(text)


def test_a_missing_cell_loses_nothing_while_it_stays_and_may_have_a_line():
    assert losses_of(CLEAN, ("", "*", "1")) == {"": 0, "1": 0, "[0, 5[": 0.5, "*": 1}
    assert losses_of(f"{CLEAN}\n;[5, 9[;*", ("",)) == {"": 0, "[5, 9[": 0.4, "*": 1}


def assert_nested_and_true(values, read):
    paths = range_paths("key", values)
    assert sorted(paths[0]) == sorted(values)
    for level in paths.columns[1:]:
        assert (paths.groupby(level - 1)[level].nunique() == 1).all()
    for value, *labels in paths.iloc[:, :-1].to_numpy():
        for label in labels:
            low, is_open, high = re.fullmatch(r"(\S+) to (under )?(\S+)", label).groups()
            assert read(low) <= read(value) <= read(high)
            assert not is_open or read(value) < read(high)


@given(
    st.lists(st.integers(-30, 30), unique=True)
    | st.lists(st.integers(-(10**29), 10**29), unique=True)
    | st.lists(st.floats(-1e20, 1e20).filter(lambda own: abs(own) > 1e-20), unique=True)
)
def test_ranges_of_numbers_nest_and_hold_their_values(numbers):
    assert_nested_and_true([str(number) for number in numbers], Decimal)


@given(st.lists(st.dates(), unique=True))
def test_ranges_of_dates_nest_and_hold_their_values(dates):
    assert_nested_and_true([date.isoformat(own) for own in dates], str)


def test_ranges_are_round_and_keep_the_width_of_codes():
    ages = range_paths("age", [str(age) for age in range(17, 91)]).set_index(0)
    assert list(ages.loc["34"]) == ["30 to 34", "30 to 39", "20 to 39", "*"]
    assert list(range_paths("grade", list("12345")).iloc[2]) == ["3", "3 to 4", "1 to 4", "*"]
    assert range_paths("zip", ["01234", "01231", "90210"])[1][0] == "01230 to 01234"


def test_an_ordered_key_whose_points_may_group_thousands_is_refused():
    pay, settings = (
        pd.DataFrame({"pay": ["800", "1.000"]}),
        AnonymizeSettings(keys="pay", ordered="pay", k=2),
    )
    with pytest.raises(InputError, match=r"could group thousands.*--decimal"):
        build_hierarchies(task_engine(), tidy_table(pay), {}, settings)
    build_hierarchies(task_engine(), tidy_table(pay, numbers=["pay"]), {}, settings)


def test_an_ordered_key_of_words_is_refused():
    with pytest.raises(InputError, match=r"it has '90\+', 'NA'.*--missing"):
        range_paths("age", ["1", "2", "90+", "NA"])
