"""A message's advice works when it is followed. The flags are taken from the message itself."""

import re

import pytest

from leakgauge import InputError
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.tables.layout import first_row_doubts
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, Reading
from leakgauge.tables.text import detect_layout

PEOPLE = ReidentifySettings(keys=("town", "year")).schemas[0]
PATH = [("kim", "lee"), ("lee", "max")]
NUMBERED = [("5", "6"), ("6", "7")]
BORN = [("Bern", "1980"), ("Graz", "1975")]


def advised(message, flag, *blanks):
    """The flag with its value as the message gives them, with the blanks NAME and N filled in."""
    found = re.search(rf"{flag}('[^']*'|\S)*", message)[0].rstrip(".,;")
    for blank in blanks:
        found = re.sub(r"=N(AME)?\b", f"={blank}", found, count=1)
    return found


@pytest.fixture
def first_rows(typed):
    """The wanted fields of a text's first rows, and any doubts about them. It needs no Spark."""

    def first_rows(content, schema, flags=""):
        reading = Reading(schema, typed(flags, schema).of(schema), "the file")
        start = content if isinstance(content, bytes) else content.encode()
        layout = detect_layout(lambda size: start[:size], reading)
        positions = layout.selection.positions.values()
        rows = [tuple(row[position] for position in positions) for row in layout.sample.values()]
        return rows, [doubt.text for doubt in first_row_doubts(layout)]

    return first_rows


@pytest.mark.parametrize(
    ("content", "schema", "advice", "rows"),
    [
        ("ort,jahr\nBern,1980\nGraz,1975", PEOPLE, [("--columns ", "ort", "jahr")], BORN),
        ("1980|Bern\n1975|Graz", PEOPLE, [("--no-header ",), ("--columns ", 2, 1)], BORN),
        ("town,year\nGenève,1".encode("cp1252"), PEOPLE, [("--encoding ",)], [("Genève", "1")]),
        ("7,2\ntown,year\nBern,1980\nGraz,1975", PEOPLE, [("--skip-rows ",)], BORN),
        ("5,a,2,99\n", BEHAVIORS, [("--no-header ",)], [("5", "a", "2")]),
        ("0,1\nkim,lee\nlee,max", EDGES, [("--edges-header",)], PATH),
        ("kim,lee\nmax,zoe", EDGES, [("--no-edges-header",)], [PATH[0], ("max", "zoe")]),
        ("% size\n7 7 2\n5 6\n6 7", EDGES, [("--skip-rows ",)], NUMBERED),
        ("7\n5 6\n6 7", EDGES, [("--skip-rows ",)], NUMBERED),
        ("kim pp lee\nlee pp max", EDGES, [("--no-header ",), ("--columns ",)], PATH),
        ("5\tcites\t6\n6\tcites\t7", EDGES, [("--no-header ",), ("--columns ",)], NUMBERED),
        (
            "0,5,6\n1,6,7\n2,7,5",
            EDGES,
            [("--no-header ",), ("--columns ",)],
            [*NUMBERED, ("7", "5")],
        ),
        ("e 5 6\ne 6 7", EDGES, [("--no-header ",), ("--columns ",)], NUMBERED),
        ("fan,idol,since\n5,6,1\n6,7,1", EDGES, [("--columns ", "fan", "idol")], NUMBERED),
        (",0,1\n0,kim,lee\n1,lee,max", EDGES, [("--columns ", 0, 1)], PATH),
        ("1 2 3\n3 1 2\n2 3 1", EDGES, [("--no-header ",)], [("1", "2"), ("3", "1"), ("2", "3")]),
    ],
)
def test_a_refusal_names_flags_that_read_the_file(first_rows, content, schema, advice, rows):
    with pytest.raises(InputError) as refusal:
        first_rows(content, schema)
    flags = " ".join(advised(str(refusal.value), *arguments) for arguments in advice)
    assert first_rows(content, schema, flags) == (rows, [])


@pytest.mark.parametrize(
    ("content", "schema", "delimiter", "rows"),
    [
        ("town::year\nBern::1980\nGraz::1975", PEOPLE, "::", BORN),
        ('"town" "year"\n"Bern" 1980\n"Graz"  1975', PEOPLE, "space", BORN),
        ("5=>6\n6=>7", EDGES, "edges==>", NUMBERED),
    ],
)
def test_a_refusal_asks_for_the_delimiter(first_rows, content, schema, delimiter, rows):
    with pytest.raises(InputError, match="--delimiter"):
        first_rows(content, schema)
    assert first_rows(content, schema, f"--delimiter '{delimiter}'") == (rows, [])


def test_a_delimiter_for_one_table_does_not_spoil_the_others(first_rows):
    rows, _ = first_rows("user,attribute,value\na::b,c,d", ATTRIBUTES, "--delimiter ::")
    assert rows == [("a::b", "c", "d")]


@pytest.mark.parametrize(
    ("content", "schema", "advice", "mended", "rows"),
    [
        (
            "Kim Oh Lee Park\nLee Park Max Roth",
            EDGES,
            "in double quotes",
            '"Kim Oh" "Lee Park"\n"Lee Park" "Max Roth"',
            [("Kim Oh", "Lee Park"), ("Lee Park", "Max Roth")],
        ),
        (
            '"town","year"\n"1","Bern",1980\n"2","Graz",1975',
            PEOPLE,
            "add a heading in front",
            'row,"town","year"\n"1","Bern",1980\n"2","Graz",1975',
            BORN,
        ),
        ("0 1 0\n1 0 1\n0 1 0", EDGES, "a line for each edge", "5 6\n6 7", NUMBERED),
    ],
)
def test_a_refusal_says_how_to_mend_the_file(first_rows, content, schema, advice, mended, rows):
    with pytest.raises(InputError, match=advice):
        first_rows(content, schema)
    assert first_rows(mended, schema) == (rows, [])


@pytest.mark.parametrize("top", ["", "An export\n\n"])
def test_either_answer_settles_rows_that_look_like_headings(first_rows, top):
    content = f"{top}town,year\nWhere?,When?\nQ1,Q2\nBern,1980\nGraz,1975"
    _, (doubt,) = first_rows(content, PEOPLE)
    skip, keep = re.findall(r"--skip-rows table=\d+", doubt)
    assert first_rows(content, PEOPLE, skip) == (BORN, [])
    assert first_rows(content, PEOPLE, keep) == ([("Where?", "When?"), ("Q1", "Q2"), *BORN], [])


@pytest.mark.parametrize(
    ("content", "schema", "flags", "doubt"),
    [
        ("src,dst\n1,2.0\n2,3.0", EDGES, "", "final .0"),
        ("src,dst\n1,1e+05\n100000,3", EDGES, "", "an exponent"),
        ("src,dst\n1e1,10\n1.10,1.1", EDGES, "", None),
        ("town,year\n,-\nBern,1\nGraz,2", PEOPLE, "", "row looks like headings"),
        ("town,year\n,-\nBern,-\nGraz,2", PEOPLE, "", None),
        ("town,year\n----,----\nBern,1\nGraz,2", PEOPLE, "", "row looks like headings"),
        ("town,year\nYour town?,\nBern,old\nGraz,old", PEOPLE, "", "row looks like headings"),
        (",user,item,seen,title,\n0,a,b,978300760,Up high,", BEHAVIORS, "", None),
        ("town,year\nUlm,unknown\nBern,1\nGraz,2", PEOPLE, "", None),
    ],
)
def test_what_raises_a_doubt(first_rows, content, schema, flags, doubt):
    _, doubts = first_rows(content, schema, flags)
    assert [bool(re.search(doubt, text)) for text in doubts] == ([True] if doubt else [])


@pytest.mark.parametrize(
    ("content", "schema", "flag", "rows"),
    [
        ('town,year\n"a \\"b\\", c",1', PEOPLE, "--escape ", [('a "b", c', "1")]),
        ("9 2\n5 6\n6 7", EDGES, "--edges-header", NUMBERED),
        ("user,item,rating\na,b,PG", BEHAVIORS, "--columns ", [("a", "b", None)]),
        ('user,item,rating\na,b,"1,200"', BEHAVIORS, "--decimal ", [("a", "b", 1200.0)]),
    ],
)
def test_a_refusal_of_rows_names_a_flag_that_reads_them(
    load, tmp_path, content, schema, flag, rows
):
    (tmp_path / "t").write_text(content)
    with pytest.raises(InputError) as refusal:
        load("t", schema)
    assert load("t", schema, advised(str(refusal.value), flag))[0] == rows
