"""Whatever the reader leaves out is reported, and keeps an audit from passing if it may matter."""

import csv
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

import leakgauge
from caveat_texts import doubts, others
from leakgauge import InputError
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.tables import odd_lines, table
from leakgauge.tables.columns import column_caveats, select_columns
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import BEHAVIORS, EDGES, PUSHES, TARGETS, Reading, ReadOptions
from running import run_here, summary_of

PEOPLE = ReidentifySettings(keys=("town", "year")).schemas[0]


def test_every_kind_of_skipped_line_is_counted(load, tmp_path):
    (tmp_path / "t.csv").write_bytes(
        b'An export\r\n\r\ntown;"net\r\npay, EUR";year;\r\nname;EUR;;\r\n'
        b'Bern;1;1980\r\n;;\r\n\r\ntown;"net\r\npay, EUR";year\r\nGraz;2;1975\r\n'
    )
    rows, checked = load("t.csv", PEOPLE, "--skip-rows 3")
    assert (rows, doubts(checked)) == ([("Bern", "1980"), ("Graz", "1975")], [])
    assert checked.further[0] == "net\npay, EUR"
    warnings = sorted(each.text for each in checked.caveats if each.severity == "warning")
    assert [warning.partition(". ")[0] for warning in warnings] == [
        "The job skipped 1 line at the top of --table, as --skip-rows asks",
    ]
    assert sorted(str(each) for each in checked.caveats if each.severity == "note") == [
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
    assert "skipped 1 line of --edges as comments that could also be edges" in doubts(checked)[0]
    assert "skipped 2 lines of --edges as comments" in others(checked)[0]
    assert "In 1 line of --edges, a text such as NA" in doubts(checked)[-1]
    assert [each.severity for each in checked.caveats] == ["note", "doubt", "doubt"]
    assert "#jazz lee" in caplog.text
    assert "jazz" not in str(checked.caveats)


@pytest.mark.parametrize(("schema", "note"), [(TARGETS, True), (PUSHES, False)])
def test_an_ignored_column_is_only_a_note_if_no_attacker_could_use_it(schema, note):
    selection = select_columns(["user", "article", "seen"], Reading(schema, ReadOptions(), "t"))
    (caveat,) = column_caveats([selection])
    assert caveat.severity == ("note" if note else "warning")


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
    assert len(checked.further) == 2_000


@pytest.mark.parametrize("heading", ["rating", "stars"])
def test_ratings_that_give_the_secret_away_fail_under_any_heading(spark, tmp_path, heading):
    """Everyone has the same two items, so only the third column can tell anything."""
    users = pd.DataFrame({"user": range(600), "side": ["left", "right"] * 300})
    rows = [(user, item, 1 + 4 * ((user + item) % 2)) for user in users.user for item in (0, 1)]
    pd.DataFrame(rows, columns=["user", "item", heading]).to_csv(tmp_path / "b.csv", index=False)
    users.to_csv(tmp_path / "p.csv", index=False)
    tables = "--behaviors", tmp_path / "b.csv", "--profiles", tmp_path / "p.csv"
    options = "--attribute=side", "--risk=average", "--max-risk=0.5", "--withheld=ids,order"
    assert run_here(spark, "infer", *tables, *options, "--out", tmp_path / "out") == 3
    command = summary_of(tmp_path / "out")["next_step"]["command"]
    assert f"--withheld ids,order,behaviors.{heading}" in command


BY_SEX = ReidentifySettings(keys=("town", "sex")).schemas[0]
TABLE = [["Genf", "f", 10], ["Graz", "m", 20], ["Graz", "f", 40]]


@pytest.mark.parametrize(
    "footer",
    [
        [["* provisional"]],
        [[], ["Made up"]],
        [[], [1, "provisional"]],
        [["Grand Total", 3, "-"]],
        [["Provisional figures"]],
        [["Graz Total", None, 60], ["Linz", "m", 1]],
        [["Average", None, 23]],
        [["Subtotal", None, 5], ["Linz", "m", 1]],
        [["Yhteensä", None, 70]],
        [[None, None, 70.0], []],
    ],
    ids=str,
)
def test_footers_are_refused(footer):
    with pytest.raises(InputError, match="footnote or of totals"):
        odd_lines.refuse_footers(pd.DataFrame(TABLE + footer, dtype=object), "t")


@pytest.mark.parametrize(
    "end",
    [
        [["Genf"]],
        [[], ["Genf", "m", 5]],
        [["Total", "f", 5]],
        [["Genf", "f", 70]],
        [["Total", 1, 5], ["Total", 2, 6]],
        [["Sum", 1, 5]],
    ],
    ids=str,
)
def test_people_are_not_taken_for_footers(end):
    odd_lines.refuse_footers(pd.DataFrame(TABLE + end, dtype=object), "t")


def test_total_is_a_value_if_several_whole_rows_have_it(load, tmp_path):
    people = "town,sex\nSum,1\nSome long name of a small town,\nTotal,1\n"
    (tmp_path / "t").write_text(people)
    with pytest.raises(InputError, match=r"'Total,1' .* footnote or of totals"):
        load("t", BY_SEX)
    (tmp_path / "t").write_text(f"{people}Total,2\n")
    assert len(load("t", BY_SEX)[0]) == 4


def test_footers_in_a_text_file_are_refused(load, tmp_path):
    people = "town;sex;pay\nTotal;f;1\nLa Paz;;\n*;;\n"
    (tmp_path / "t").write_text(f"{people};TOTAL;1.234,5\nSource: made up;;\n")
    with pytest.raises(InputError, match=r"2 rows have the form of .* a footnote or of totals"):
        load("t", BY_SEX)


def test_a_lone_row_is_no_sum():
    odd_lines.refuse_footers(pd.DataFrame([["Genf", None, 70]], dtype=object), "t")


STAFF = "id,age,sex,pay\n1,31,M,100\n2,45,F,250\n3,,F,\n4,52,M,300\n5,45,F,120\n6,28,M,90\n"
CODED = STAFF.replace("M", "1").replace("F", "2")
NAMED = "id,name,sex,boss\n1,Al,M,7\n2,Bo,F,8\n3,Cy,F,7\n4,Di,M,8\n5,Ed,M,7\n"
TOWNS = "sex,town,age\nM,Bern,31\nF,Bern,45\nF,Graz,52\nM,Graz,28\nM,Bern,45\n"
ANSWERS = "ok,sex,n\n1 = yes,M,1\n2 = no,F,1\n1 = yes,F,1\n"


@pytest.fixture(params=["csv", "xlsx"])
def open_people(request, spark, tmp_path):
    """Opens some lines of CSV as a text file, or as a sheet."""

    def open_people(text):
        path = tmp_path / f"t.{request.param}"
        if request.param == "csv":
            path.write_text(text)
        else:
            book = openpyxl.Workbook()
            for row in csv.reader(text.splitlines()):
                book.active.append([int(cell) if cell.isdigit() else cell or None for cell in row])
            book.save(path)
        schema = ReidentifySettings(keys=("sex",)).schemas[0]
        return open_table(spark, str(path), schema, ReadOptions())

    return open_people


@pytest.mark.parametrize(
    ("people", "end"),
    [
        (STAFF, "M = male,,,\nF = female,,,\n"),
        (STAFF, "\n,,M=male,F=female\n"),
        (STAFF, "M,male,,\nF,female,,\n"),
        (STAFF, ",,,\nCode,Meaning,,\nM,male,,\nF,female,,\n"),
        (STAFF, "\n,,M,male\n,,F,female\n"),
        (STAFF, "sex,M,male,\nsex,F,female,\n"),
        (CODED, "1,male,,\n2,female,,\n"),
        (NAMED, "M,=,male,\nF,=,female,\n"),
        ("age,sex\n31,M\n45,F\n52,F\n28,M\n", "\nM,male\nF,female\n"),
        (STAFF, ",,,860\n"),
        (STAFF, "-,NA,NA,$860.00\n\n"),
        (CODED, "21,201,9,860\n"),
    ],
    ids=lambda text: text[:12],
)
def test_legends_and_bare_totals_are_refused(open_people, people, end):
    with pytest.raises(InputError, match=r"row \d+ of .* a legend, of a footnote or of totals"):
        open_people(people + end)


@pytest.mark.parametrize(
    ("people", "end"),
    [
        (STAFF, "7,,M,\n8,,F,\n"),
        (STAFF, "\n7,33,M,860\n"),
        (NAMED, "7,Flo,,\n8,Gus,,\n"),
        (TOWNS, "M,Linz,\nF,Genf,\n"),
        ("sex,pay\n1,50\n2,50\n1,50\n2,70\n", "\n1,1.5e+07\n2,2.5e+07\n"),
        (ANSWERS, "2 = no,,\n"),
        (ANSWERS, ",,3\n"),
        ("sex,name\nM,Al\nF,Bo\nF,Cy\nM,Di\n", "\nM,Ed\nF,Flo\n"),
    ],
    ids=lambda text: text[:12],
)
def test_last_people_are_no_legend_and_no_totals(open_people, people, end):
    open_people(people + end)


@pytest.mark.parametrize(("name", "encoding"), [("t.csv", "utf-16"), ("t.csv.gz", "utf-8")])
def test_the_end_of_a_large_text_file_is_checked(spark, tmp_path, monkeypatch, name, encoding):
    monkeypatch.setattr("leakgauge.tables.text.MAX_END_CHECK_BYTES", 1 << 14)
    monkeypatch.setattr("leakgauge.tables.text.END_BYTES", 1 << 13)
    people = "id,town,sex,pay\n" + "".join(
        f"{at},{20 + at % 50},{'MF'[at % 2]},{at}\n" for at in range(3_000)
    )

    def open_with(end):
        content = (people + end).encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        open_table(spark, str(tmp_path / name), BY_SEX, ReadOptions())

    open_with("3000,,,90000\n")
    for end in ("M = male,,,\n", "M,male,,\nF,female,,\n", f",,,{sum(range(3_000))}\n"):
        with pytest.raises(InputError, match=r"the last MB of .* a legend, of a footnote"):
            open_with(end)


@pytest.mark.parametrize(("mark", "verdict"), [("None", "inconclusive"), ("Nona", "pass")])
def test_people_who_share_a_mark_as_their_id_do_not_pass(spark, mark, verdict):
    table = pd.DataFrame({"name": [*"abcdefgh", mark, mark], "town": "Genf"})
    with leakgauge.reidentify(table=table, keys="town", id="name", min_k=2) as result:
        assert result.verdict == verdict
