"""Files of Stata, SPSS and SAS lose nothing on the way, or are refused by name."""

import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from caveat_texts import doubts
from leakgauge import InputError
from leakgauge.microdata.anonymize.hierarchies import range_paths
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from running import run_here, summary_of

DAY = 86_400
SPSS_1960 = (datetime.date(1960, 1, 1) - datetime.date(1582, 10, 14)).days * DAY
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
TIMES = {
    "sav": [
        ("TIME8", 26 * 3600, "26:00:00"),
        ("DTIME11", -90.5, "-00:01:30.500000"),
        ("MOYR8", SPSS_1960 + 40 * DAY, "1960-02-10"),
        ("DATE11", SPSS_1960 + 60, "1960-01-01 00:01:00"),
        ("F8.2", 1.5, "1.5"),
    ],
    "dta": [
        ("%tm", 300, "1985-01"),
        ("%tq", -1, "1959-Q4"),
        ("%thCCYY!hh", 3, "1961-H2"),
        ("%tw", 53, "1961-01-08"),
        ("%tdDD/NN/CCYY", 3_000_000, "10173-09-20"),
        ("%tcHH:MM", 3_600_000, "01:00:00"),
        ("%tcHH:MM", 90_000_000, "1960-01-02 01:00:00"),
        ("%ty", 1999, "1999"),
    ],
    "xpt": [
        ("TIME8.", 50 * 3600, "50:00:00"),
        ("YYQ6.", 91, "1960-04-01"),
        ("DATETIME20.", DAY + 1, "1960-01-02 00:00:01"),
        ("DATE9.", 1e20, "1.0E20"),
    ],
}


def keyed_by(*keys):
    return ReidentifySettings(keys=keys).schemas[0]


@pytest.mark.parametrize("ending", TIMES)
def test_times_are_read_by_their_declared_formats(load, tmp_path, ending):
    cases = {f"c{number}": case for number, case in enumerate(TIMES[ending])}
    table = pd.DataFrame({name: [float(case[1]), np.nan] for name, case in cases.items()})
    formats = {name: case[0] for name, case in cases.items()}
    WRITERS[ending](table, tmp_path / "t", variable_format=formats)
    rows, _ = load("t", keyed_by(*cases))
    assert rows == [tuple(case[2] for case in cases.values()), (None,) * len(cases)]


@pytest.mark.parametrize(
    ("ordered", "first_range"),
    [
        (["1985-01", "1985-03", "1995-01"], "1985-01-01 to 1985-03-31"),
        (["1985-Q3", "1985-Q4", "1995-Q1"], "1985-01-01 to 1985-12-31"),
        (["9999-12-30", "9999-12-31", "10173-09-20"], "9999-12-01 to 9999-12-31"),
        (["26:00:00", "26:30:00", "100:00:00"], "26:00:00 to under 27:00:00"),
    ],
)
def test_periods_and_durations_have_ranges(ordered, first_range):
    paths = range_paths("key", ordered[::-1])
    assert (list(paths[0]), paths[1][0]) == (ordered, first_range)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_must_hold_one_whole_data_set(load, tmp_path, version):
    def written(name):
        table = pd.DataFrame({"a": range(30), "b": 1.0, "c": 2.0})
        pyreadstat.write_xport(table, tmp_path / "t", table_name=name, file_format_version=version)
        return (tmp_path / "t").read_bytes()

    whole = written("PEOPLE")
    faults = [(whole + written("VISITS")[240:], "data sets 'PEOPLE', 'VISITS'")]
    cuts = [24, 80, 240] if version == 8 else [24, 80]  # only version 8 states its number of rows
    for content, message in faults + [(whole[:-cut], "is cut short") for cut in cuts]:
        (tmp_path / "t").write_bytes(content)
        with pytest.raises(InputError, match=message):
            load("t", keyed_by("a"))


def test_kinds_of_missing_value_in_a_transport_file_are_told_apart(load, tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"age": [30, np.nan, np.nan]}), tmp_path / "t")
    content = (tmp_path / "t").read_bytes()
    tagged = content[-80:].replace(b".\0", b"A\0", 1).replace(b".\0", b"Z\0", 1)
    (tmp_path / "t").write_bytes(content[:-80] + tagged)
    assert "give --missing .A,.Z;" in doubts(load("t", keyed_by("age"))[1])[0]


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_a_file_that_states_its_encoding_keeps_it(load, tmp_path, ending):
    WRITERS[ending](pd.DataFrame({"town": ["Zürich"]}), tmp_path / "t")
    assert load("t", keyed_by("town"), "--encoding windows-1252")[0] == [("Zürich",)]


def test_a_file_that_states_no_encoding_takes_the_option(load, tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"town": ["Z?rich"]}), tmp_path / "t")
    (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes().replace(b"Z?", b"Z\xfc"))
    assert load("t", keyed_by("town"), "--encoding windows-1252")[0] == [("Zürich",)]


def test_copies_keep_the_missing_values_of_stata(load, tmp_path):
    table = pd.DataFrame({"town": "Genf", "pay": [1.5, "a", np.nan], "born": [300, "b", 301]})
    codes = {"pay": ["a"], "born": ["b"]}
    pyreadstat.write_dta(
        table, tmp_path / "t", missing_user_values=codes, variable_format={"born": "%tm"}
    )
    rows, _ = load("t", AnonymizeSettings(keys=("town",), k=2, sensitive=("pay",)).schemas[0])
    assert set(rows) == {
        ("Genf", "1.5", "1.5", "1985-01"),
        ("Genf", None, ".a", ".b"),
        ("Genf", None, None, "1985-02"),
    }


def test_a_plain_missing_integer_after_a_coded_one_stays_missing(load, tmp_path):
    pd.DataFrame({"town": "Genf", "kids": np.int8([1, 78, 77, 0])}).to_stata(
        tmp_path / "t", write_index=False, version=118
    )
    dot, dot_a = bytes([101]), bytes([102])
    content = (tmp_path / "t").read_bytes()
    (tmp_path / "t").write_bytes(content.replace(b"fN", b"f" + dot_a).replace(b"fM", b"f" + dot))
    rows, _ = load("t", AnonymizeSettings(keys=("town",), k=2).schemas[0])
    assert {row[1] for row in rows} == {"1", ".a", None, "0"}


def test_codes_for_no_answer_are_written_but_do_not_make_secrets_varied(spark, tmp_path):
    table = pd.DataFrame({"town": "Genf", "party": [1, 98, 99], "pay": [97, 5, 5]})
    codes = {"party": [{"lo": 98, "hi": 99}], "pay": [97]}
    pyreadstat.write_sav(table, tmp_path / "t", missing_ranges=codes)
    options = ["--table", tmp_path / "t", "--keys", "town", "--sensitive", "party", "--k", 3]
    options += ["--keep", "pay"]
    run_here(spark, "anonymize", *options, "--out", tmp_path / "out")
    written = pd.read_csv(tmp_path / "out/table.csv")
    assert sorted(zip(written.party, written.pay, strict=True)) == [(1, 97), (98, 5), (99, 5)]
    assert summary_of(tmp_path / "out")["after"]["sensitive"]["party"]["distinct_l"] == 1


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_a_code_that_is_labelled_as_no_answer_hides_nobody(spark, tmp_path, ending):
    def audited(label):
        table = pd.DataFrame({"town": np.repeat(range(20), 2), "party": [1, 9, 2, 9] * 10})
        labels = {"party": {1: "left", 2: "right", 8: "Don't know", 9: label}}
        WRITERS[ending](table, tmp_path / "t", variable_value_labels=labels)
        options = ["--table", tmp_path / "t", "--keys=town", "--sensitive=party", "--max-risk=0.6"]
        code = run_here(spark, "reidentify", *options, "--out", tmp_path / label)
        return code, summary_of(tmp_path / label)["sensitive"]["party"]["distinct_l"]

    assert audited("Refused") == (3, 1)
    assert audited("green") == (0, 2)
