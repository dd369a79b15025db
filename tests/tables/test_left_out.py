"""Whatever the reader leaves out is reported, and keeps an audit from passing if it may matter."""

import json

import numpy as np
import pandas as pd
import pytest

from leakgauge import InputError
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.sentences import is_note
from leakgauge.tables import table
from leakgauge.tables.columns.selection import ColumnSelection, warnings_about_columns
from leakgauge.tables.schema import BEHAVIORS, EDGES, TARGETS, ReadOptions
from running import run_here, summary_of

PEOPLE = ReidentifySettings(keys=("town", "year")).schemas[0]


def test_every_kind_of_skipped_line_is_counted(load, tmp_path):
    (tmp_path / "t.csv").write_bytes(
        b'An export\r\n\r\ntown;"net\r\npay, EUR";year;\r\nname;EUR;;\r\n'
        b'Bern;1;1980\r\n;;\r\n\r\ntown;"net\r\npay, EUR";year\r\nGraz;2;1975\r\n'
    )
    rows, checked = load("t.csv", PEOPLE, "--skip-rows 3")
    assert (rows, checked.doubts) == ([("Bern", "1980"), ("Graz", "1975")], ())
    warnings = sorted(warning for warning in checked.other_warnings if not is_note(warning))
    assert [warning.partition(". ")[0] for warning in warnings] == [
        "The job ignores 1 column of --table: 'net\\npay, EUR'",
        "The job skipped 1 line at the top of --table, as --skip-rows asks",
    ]
    assert sorted(filter(is_note, checked.other_warnings)) == [
        "Note: The job skipped 1 line above the header of --table.",
        "Note: The job skipped 1 line of --table in which every field is empty.",
        "Note: The job skipped 1 line of --table in which its header is repeated.",
    ]


@pytest.mark.parametrize("few", [200, 0])
def test_comments_that_may_be_edges_raise_a_doubt_and_name_nobody(
    load, tmp_path, caplog, monkeypatch, few
):
    monkeypatch.setattr(table, "FEW_ODD_LINES", few)
    (tmp_path / "t").write_text('#From To\n# by hand\n"K Oh" lee\n#jazz lee\nlee NA\n')
    with caplog.at_level("INFO", "leakgauge"):
        rows, checked = load("t", EDGES)
    assert rows == [("K Oh", "lee"), ("lee", "NA")]
    assert "skipped 1 line of --edges as comments that could also be edges" in checked.doubts[0]
    assert "skipped 2 lines of --edges as comments" in checked.other_warnings[0]
    assert "In 1 line of --edges, a text such as NA" in checked.other_warnings[1]
    assert [is_note(text) for text in checked.doubts + checked.other_warnings] == [
        False,
        True,
        False,
    ]
    assert "#jazz lee" in caplog.text
    assert "jazz" not in str(checked.doubts + checked.other_warnings)


@pytest.mark.parametrize(("schema", "note"), [(TARGETS, True), (BEHAVIORS, False)])
def test_an_ignored_column_is_only_a_note_if_no_attacker_could_use_it(schema, note):
    selection = ColumnSelection.from_names(["user", "item", "seen"], schema, ReadOptions(), "t")
    (warning,) = warnings_about_columns([selection], ReadOptions())
    assert is_note(warning) == note


def test_ids_that_are_missing_or_rounded_are_refused(load, tmp_path):
    (tmp_path / "t").write_text("src;dst\nNA;1\n9,87654E+17;2\n1e+05;3\n")
    with pytest.raises(InputError, match=r"1 row has an empty 'src' or.*1 row .* has rounded"):
        load("t", EDGES, "--missing NA")


def test_a_table_without_a_header_is_read_by_position(load, tmp_path):
    (tmp_path / "t.dat").write_text('made in May\n9::4::"a::b"::1\n8::2::c:d::2\n')
    flags = "--no-header behaviors --delimiter :: --skip-rows 1 --columns user=4,item=3,value=2"
    assert load("t.dat", BEHAVIORS, flags)[0] == [("1", "a::b", 4.0), ("2", "c:d", 2.0)]


def test_two_thousand_columns(load, tmp_path):
    wide = pd.DataFrame(np.arange(4000).reshape(2, -1)).add_prefix("a long heading " * 10)
    wide.assign(town=["Bern", "Graz"], year=[1980, 1975]).to_csv(tmp_path / "t.csv", index=False)
    rows, checked = load("t.csv", PEOPLE)
    assert rows == [("Bern", "1980"), ("Graz", "1975")]
    assert "ignores 2,000 columns" in checked.other_warnings[0]


@pytest.mark.parametrize(("heading", "code"), [("rating", 3), ("stars", 4), ("timestamp", 0)])
def test_ratings_that_give_the_secret_away_never_pass(spark, tmp_path, heading, code):
    """Everyone has the same two items, so only the third column can tell anything."""
    users = pd.DataFrame({"user": range(600), "side": ["left", "right"] * 300})
    rows = [(user, item, 1 + 4 * ((user + item) % 2)) for user in users.user for item in (0, 1)]
    pd.DataFrame(rows, columns=["user", "item", heading]).to_csv(tmp_path / "b.csv", index=False)
    users.to_csv(tmp_path / "p.csv", index=False)
    tables = "--behaviors", tmp_path / "b.csv", "--profiles", tmp_path / "p.csv"
    options = "--attribute=side", "--risk=average", "--max-risk=0.5"
    assert run_here(spark, "infer", *tables, *options, "--out", tmp_path / "out") == code
    assert f"'{heading}'" in json.dumps(summary_of(tmp_path / "out")["warnings"])
