import gzip

import pandas as pd
import pytest

from leakgauge import InputError
from leakgauge.runs.spark import sql_settings
from leakgauge.tables import text
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, TARGETS, TRUTH, ReadOptions

CLEAN = "user,item,value\n001,Zoë,2.5\n1,東京,100000\n"
ROWS = [("001", "Zoë", 2.5), ("1", "東京", 100000.0)]


@pytest.fixture
def read(spark, workspace, tmp_path):
    def read(content, schema=BEHAVIORS, name="table.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        table = open_table(spark, str(tmp_path / name), schema, ReadOptions(**options))
        checked = table.save(workspace)
        further = [f"further_{at}" for at in range(len(checked.further))]
        rows = sorted(map(tuple, checked.frame.drop(*further).collect()), key=str)
        assert checked.count == len(rows)
        return rows

    return read


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("2.5", "2,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Likes, as of May\n\nfor the audit,,\n" + CLEAN,
    "title and mark": "\ufeffLikes;;\r\n;;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "header's case, order and extras": "VALUE,note, Item , User \n2.5,,Zoë,001\n1e+05,x,東京,1",
    "spaces and quotes": '"user", "item", "value"\n"001", "Zoë" , 2.50 \n 1 ,東京,"100000.0"\n',
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_forms_of_one_table(read, form):
    assert read(SAME_AS_CLEAN[form]) == ROWS


@pytest.fixture
def in_parts(spark, monkeypatch):
    """Every file counts as large, and is cut into parts of a few lines."""
    monkeypatch.setattr(text, "MIN_SPLIT_BYTES", 1)
    with sql_settings(spark, {"spark.sql.files.maxPartitionBytes": "32"}):
        yield


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_forms_of_a_large_table(read, in_parts, form):
    assert read(SAME_AS_CLEAN[form]) == ROWS


@pytest.mark.parametrize(("item", "is_shared"), [('a ""b"", c', True), ("a\nu,b\nc", False)])
def test_tasks_share_a_large_file_unless_a_quote_spans_lines(
    read, in_parts, tmp_path, item, is_shared
):
    rows = read("user,item\n" + "".join(f'{user},"{item}"\nuser,item\n' for user in range(5)))
    expected = [(str(user), item.replace('""', '"'), None) for user in range(5)]
    assert rows == expected + [("user", "item", None)] * 5
    assert (len(list(tmp_path.glob("work/behaviors-rows/*.parquet"))) > 1) == is_shared


def test_bits_as_numpy_and_spreadsheets_write_them(read):
    rows = read("user,value\na,1.000000e+00\nb,0E+00\nc,1.0\n", TRUTH)
    assert rows == [("a", 1), ("b", 0), ("c", 1)]


def test_ten_with_an_exponent_is_no_bit(read):
    with pytest.raises(InputError, match="neither 0 nor 1"):
        read("user,value\na,1e+01\n", TRUTH)


def test_gzip_under_an_awkward_name(read):
    assert read(gzip.compress(CLEAN.encode()), name="my likes [1] {a}.csv.gz") == ROWS


def test_columns_go_by_name_in_every_file_of_a_folder(read, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.csv").write_text("user,item,value\n001,Zoë,2.5\n")
    (tmp_path / "parts/b.csv").write_text("value;item;user\n1e5;東京;1\n")
    (tmp_path / "parts/c.csv").write_text("item,user\nlike,2\n")
    (tmp_path / "parts/_SUCCESS").touch()
    assert read(None, name="parts") == [*ROWS, ("2", "like", None)]


def test_quoted_text_is_intact(read):
    content = 'user,attribute,value\n"a,b",x,"say ""hi""\nagain"\nc\\,NULL,5" disk\n'
    assert read(content, ATTRIBUTES) == [
        ("a,b", "x", 'say "hi"\nagain'),
        ("c\\", "NULL", '5" disk'),
    ]


def test_a_user_named_like_the_header_is_kept(read):
    assert read("Targets\nuser\nuser\nAnn Lee\n", TARGETS) == [("Ann Lee",), ("user",)]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("user,item\nZoë,€\n".encode("cp1252"), {"encoding": "windows-1252"}, ("Zoë", "€", None)),
        (
            "who,what\na,b\n",
            {"columns": {"user": "WHO", "behaviors.item": "what"}},
            ("a", "b", None),
        ),
        ("user;item;value\na;b;1.234,5\n", {"decimal": "comma"}, ("a", "b", 1234.5)),
        ('user,item,value\na,b,"1,234"\n', {"decimal": "point"}, ("a", "b", 1234.0)),
        ("user,item,value\na,b,NA\n", {"missing": ("NA",)}, ("a", "b", None)),
        ("user:item\na:b\n", {"delimiter": ":"}, ("a", "b", None)),
    ],
)
def test_options_settle_what_is_unclear(read, content, options, expected):
    assert read(content, **options) == [expected]


@pytest.mark.parametrize(
    "content",
    [
        "# Nodes: 3, Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n# more\n2\t3\n",
        "% sym\n1 2\n2 \t  3\n",
        "1,2\n2,3",
        "1,2\r2,3\r",
        "1 2 {'a': 1, 'b': 2}\n2 3 {}\n",
        ",source,target\n0,1,2\n1,2,3\n",
        "\ufeff1 2 0.5\r\n2 3 0.7\r\n",
        "node_1,node_2\n1,2\n2,3\n",
        "# made in May\nFrom To\n1 2\n2 3\n",
        "dst,weight,src\n2,9,1\n# note\n3,9,2\n",
    ],
)
def test_edge_lists_as_published(read, content):
    assert read(content, EDGES) == [("1", "2"), ("2", "3")]


def test_a_hashtag_under_a_header_is_an_id(read):
    assert read("src,dst\n#a,#b\n", EDGES) == [("#a", "#b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "a,b\nc,d,1,2\n", r"2 rows have too few or too many fields.*'a,b'"),
        (CLEAN + "a,b,abc\na,b,NaN\na,b,inf\na,b,1e999\n", r"4 rows have a 'value' that.*'abc'"),
        (CLEAN + ",b,1\n", r"1 row has an empty 'user', such as ',b,1'"),
        ('user,item,value\na,b,"1,234"\n', "--decimal"),
        ('user,item\na,"b\nc,d\n', "unclosed quote"),
        ('user,item\na,"b\nc,"d\ne,f\n', "unclosed quote"),
        ("user,item\nZoë,b\n".encode("cp1252"), "--encoding windows-1252"),
        (
            ("user,item\n" + "a,b\n" * 70_000 + "Zoë,b\n").encode("cp1252"),
            "--encoding windows-1252",
        ),
        ("user,thing\na,b\n", r"no column 'item'.*'thing'.*--columns behaviors.item="),
        ("user,item,User\na,b,c\n", "two columns named 'user'"),
        ('user,item\na,"b\nc,d', "unclosed quote"),
        ("1,a\nuser,item\n2,b\n", "rows above its header on line 2"),
        ("user,item\n\n", "header but no rows"),
        ("", "is empty"),
        (None, "does not exist"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(content)
    assert "table.csv" in str(refusal.value)


def test_a_gzip_file_cut_short_is_refused(read):
    with pytest.raises(InputError, match="cut short"):
        read(gzip.compress(CLEAN.encode())[:-12], name="table.csv.gz")


def test_parquet_ids_become_the_text_that_csv_would_hold(read, tmp_path):
    pd.DataFrame({"a.b": [0], " User": [7.0], "item": [12]}).to_parquet(tmp_path / "t.parquet")
    assert read(None, name="t.parquet") == [("7", "12", None)]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("user", None, "empty 'user'"),
        ("user", 1e17, "float too large"),
        ("value", float("inf"), "finite"),
    ],
)
def test_parquet_gets_the_same_checks(read, tmp_path, column, cell, message):
    rows = [{"user": 1.0, "item": "a", "value": 1.0}] * 2
    pd.DataFrame([rows[0], rows[1] | {column: cell}]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        read(None, name="t.parquet")


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"value": "ratng"}, "no column 'ratng'"), ({"item": "user"}, "two roles")],
)
def test_a_mistaken_mapping_is_refused(read, columns, message):
    with pytest.raises(InputError, match=message):
        read("user,item,rating\na,b,1\n", columns=columns)


def test_plain_text_named_as_gzip_is_refused(read):
    with pytest.raises(InputError, match="not complete gzip"):
        read(CLEAN, name="table.csv.gz")


@pytest.mark.parametrize(
    ("parts", "shared"),
    [
        (["a.parquet", "more/b.parquet"], {"attribute": "x"}),
        (["attribute=x/a", "attribute=x/b"], {}),
    ],
)
def test_every_file_of_a_parquet_folder_is_read_and_checked(read, tmp_path, parts, shared):
    for user, part in enumerate(parts):
        (tmp_path / "t" / part).parent.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame([{"user": user, "value": "v", **shared}])
        table.to_parquet(tmp_path / "t" / part)
    assert read(None, ATTRIBUTES, name="t") == [("0", "x", "v"), ("1", "x", "v")]
    table.drop(columns="value").to_parquet(tmp_path / "t" / part)
    with pytest.raises(InputError, match="no column 'value'"):
        read(None, ATTRIBUTES, name="t")


def test_a_number_that_contradicts_the_decimal_mark_is_refused(read):
    with pytest.raises(InputError, match=r"not a number with a decimal comma, such as '2\.5'"):
        read("user;item;value\na;b;2.5\na;c;1.200\n", decimal="comma")


def test_a_resumed_run_has_the_same_rows_and_caveats(spark, workspace, tmp_path):
    (tmp_path / "t").write_text("1 2\n#jazz 2\n# a note\n2 NA\n")
    table = open_table(spark, str(tmp_path / "t"), EDGES, ReadOptions())
    first = table.save(workspace)
    (tmp_path / "t").unlink()
    again = table.save(workspace)
    assert [each.severity for each in again.caveats] == ["note", "doubt", "doubt"]
    assert (again.caveats, again.frame.collect()) == (first.caveats, first.frame.collect())
