"""Every kind of workbook gets the same safeguards, and what is no person is not read as one."""

import datetime
import struct
import zipfile

import openpyxl
import pytest
import xlwt

import leakgauge
from caveat_texts import others
from leakgauge import InputError
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.tables import sheets
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import ReadOptions

PEOPLE = ReidentifySettings(keys=("town", "sex")).schemas[0]
RELEASE = AnonymizeSettings(keys=("town", "sex"), k=2).schemas[0]
# Each writer merges A2:A3, hides the last row and the column C, and formats numbers as dates.
ROWS = [["town", "sex", "born"], ["Genf", "f", 9], [None, "m", -9], [None, "f", 9]]


def write_xlsx(path, code="yyyy-mm-dd"):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("people")
    for row in ROWS:
        sheet.append(row)
        sheet.cell(sheet.max_row, 3).number_format = code
    sheet.merge_cells("A2:A3")
    sheet.row_dimensions[4].hidden = sheet.column_dimensions["C"].hidden = True
    book.save(path)


def write_xls(path, code="yyyy-mm-dd"):
    book = xlwt.Workbook()
    sheet = book.add_sheet("people", cell_overwrite_ok=True)
    for number, row in enumerate(ROWS):
        for column, cell in enumerate(row):
            sheet.write(number, column, cell, xlwt.easyxf("", code if column == 2 else None))
    sheet.merge(1, 2, 0, 0)
    sheet.row(3).hidden = sheet.col(2).hidden = True
    book.save(path)


def write_ods(path, code=None):
    def cell(value):
        if value is None:
            return "<table:covered-table-cell/>"
        if code and isinstance(value, int):
            number = f'office:value-type="float" office:value="{value}"'
            return f"<table:table-cell {number}><text:p/></table:table-cell>"
        span = ' table:number-rows-spanned="2"' if value == "Genf" else ""
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string"{span}>{text}</table:table-cell>'

    rows = "".join(
        f'<table:table-row table:visibility="{shown}">{"".join(map(cell, row))}</table:table-row>'
        for row, shown in zip(ROWS, ["visible"] * 3 + ["filter"], strict=True)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content xmlns:office="o" xmlns:table="t" xmlns:text="x">'
            '<table:table table:name="people">'
            '<table:table-column table:number-columns-repeated="2"/>'
            f'<table:table-column table:visibility="collapse"/>{rows}'
            "</table:table></office:document-content>",
        )


def write_xlsb(path, code="yyyy-mm-dd"):
    def record(kind, layout="", *fields, texts=()):
        body = struct.pack(f"<{layout}", *fields)
        body += b"".join(struct.pack("<I", len(text)) + text.encode("utf-16le") for text in texts)
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + (
            bytes([len(body)]) + body
        )

    sheet = record(129) + record(148, "4I", 0, 3, 0, 2)
    sheet += record(390) + record(60, "4IH", 2, 2, 2560, 0, 1) + record(391) + record(145)
    for number, row in enumerate(ROWS):
        sheet += record(0, "IIHBBBI", number, 0, 300, 0, 0x10 * (number == 3), 0, 0)
        for column, cell in enumerate(row):
            if isinstance(cell, str):
                sheet += record(6, "II", column, 0, texts=[cell])
            elif cell:
                sheet += record(5, "IId", column, 1, cell)
    sheet += record(146) + record(177, "I", 1) + record(176, "4I", 1, 2, 0, 0) + record(178)
    book = record(131) + record(143) + record(156, "II", 0, 1, texts=["rId1", "people"])
    plain, coded = record(47, "HH12x", 0, 0), record(47, "HH12x", 0, 164)
    styles = record(615, "I", 1) + record(44, "H", 164, texts=[code]) + record(616)
    styles += record(626, "I", 1) + plain + record(627)
    styles += record(617, "I", 2) + plain + coded + record(618)
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    links += '<Relationship Id="rId1" Target="{}" Type="http://schemas.openxmlformats.org/'
    links += 'officeDocument/2006/relationships/{}"/></Relationships>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", links.format("xl/workbook.bin", "officeDocument"))
        archive.writestr("xl/workbook.bin", book + record(144) + record(157, "26x") + record(132))
        archive.writestr(
            "xl/_rels/workbook.bin.rels", links.format("worksheets/s.bin", "worksheet")
        )
        archive.writestr("xl/styles.bin", record(278) + styles + record(279))
        archive.writestr("xl/worksheets/s.bin", sheet + record(130))


WRITERS = {"xlsx": write_xlsx, "xls": write_xls, "ods": write_ods, "xlsb": write_xlsb}


@pytest.mark.parametrize("ending", WRITERS)
def test_merged_and_hidden_cells(load, tmp_path, ending):
    WRITERS[ending](tmp_path / (name := f"t.{ending}"))
    rows, checked = load(name, PEOPLE)
    assert rows == [("Genf", "f"), ("Genf", "m"), (None, "f")]
    assert "read 1 hidden row" in others(checked)[-1]
    with pytest.raises(InputError, match=r"hides 1 row \(from row 4\) and 1 column \('born'\)"):
        load(name, RELEASE)


@pytest.mark.parametrize("ending", ["xlsx", "xls", "xlsb"])
def test_a_date_before_1900_is_refused_where_it_is_needed(load, tmp_path, ending):
    WRITERS[ending](tmp_path / (name := f"t.{ending}"))
    with pytest.raises(InputError, match=r"cell C3 .* a date before 1900"):
        load(name, ReidentifySettings(keys=("born",)).schemas[0])


def test_dates_before_1900_in_a_column_without_a_role_tell_people_apart(spark, tmp_path):
    book = openpyxl.Workbook()
    for row in [["town", "born"], *(["Genf", -days] for days in range(1, 31))]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = "yyyy-mm-dd"
    book.save(tmp_path / "t.xlsx")
    with leakgauge.reidentify(table=tmp_path / "t.xlsx", keys="town", max_risk=0.2) as result:
        assert result.verdict == "fail"


@pytest.mark.parametrize("ending", WRITERS)
def test_cells_that_their_format_hides_are_not_published(spark, tmp_path, ending):
    WRITERS[ending](path := str(tmp_path / f"t.{ending}"), ";;;")
    with pytest.raises(InputError, match=r"hides 3 cells \(from C2\) by a format.* --drop"):
        open_table(spark, path, RELEASE, ReadOptions())
    by_birth = ReidentifySettings(keys=("born",)).schemas[0]
    assert "hides 3 cells" in str(open_table(spark, path, by_birth, ReadOptions()).caveats)
    dropping = AnonymizeSettings(keys=("town",), k=2, drop=("born",)).schemas[0]
    with pytest.raises(InputError, match=r"hides 1 row \(from row 4\)\. "):  # and no cells
        open_table(spark, path, dropping, ReadOptions())


def write_rows(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, cell in cells.items():
        book.active[address] = cell
    book.save(path)
    return str(path)


def test_durations_keep_their_days(load, tmp_path):
    write_rows(tmp_path / "t.xlsx", [ROWS[0], ["Genf", datetime.timedelta(hours=48)]])
    assert load("t.xlsx", PEOPLE)[0] == [("Genf", "48:00:00")]


def test_a_stray_cell_cannot_take_all_the_memory(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "BASE_MEMORY", 300 << 20)
    for address, message in [("Z90000", "reaches to Z90000"), ("CA1000000", "needs more memory")]:
        path = write_rows(tmp_path / "t.xlsx", ROWS, **{address: "x"})
        with pytest.raises(InputError, match=message):
            open_table(spark, path, PEOPLE, ReadOptions())


def test_notes_that_stand_apart_below_a_sheet_are_skipped(spark, workspace, tmp_path):
    write_rows(tmp_path / "t.xlsx", [*ROWS, [], ["Source: made up"], [], ["* provisional"]])
    rows = open_table(spark, str(tmp_path / "t.xlsx"), PEOPLE, ReadOptions()).save(workspace)
    assert rows.count == 3
    assert any("2 lines of notes" in warning for warning in others(rows))


def test_any_other_footnote_in_a_sheet_is_refused_with_its_row(load, tmp_path):
    write_rows(tmp_path / "t.xlsx", [["Visits"], *ROWS, ["Source: made up"]])
    with pytest.raises(InputError, match=r"row 6 of .*'Source: made up'.* Delete all notes"):
        load("t.xlsx", PEOPLE)


def test_numbers_that_differ_in_their_sixteenth_digit_stay_apart(load, tmp_path):
    write_rows(tmp_path / "t.xlsx", [ROWS[0], *(["Genf", 1234567890123450 + n] for n in range(4))])
    assert [
        float(row[1]) % 10
        for row in sorted(load("t.xlsx", PEOPLE)[0], key=lambda row: float(row[1]))
    ] == [0, 1, 2, 3]


def test_a_hidden_sheet_is_read_only_by_name(load, tmp_path):
    book = openpyxl.load_workbook(write_rows(tmp_path / "t.xlsx", ROWS))
    book.active.sheet_state = "hidden"
    book.active = book.create_sheet("shown")
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="is hidden"):
        load("t.xlsx", PEOPLE)
    assert len(load("t.xlsx", PEOPLE, "--sheet 1")[0]) == 3
