import numpy as np
import pandas as pd
import pytest

from leakgauge import InputError
from leakgauge.tables.columns import MAX_ATTRIBUTES, select_columns
from leakgauge.tables.reader import check_headers, open_frame, open_table
from leakgauge.tables.schema import ATTRIBUTES, PROFILES, Reading, ReadOptions

ODD = "a.b `c`, 'd' |\n${e}"


@pytest.fixture
def read(spark, workspace, tmp_path):
    def read(name, **options):
        table = open_table(spark, str(tmp_path / name), PROFILES, ReadOptions(**options))
        rows = table.save(workspace)
        found = rows.location.read_arrow(["user", "attribute", "value"]).to_pylist()
        assert len(found) == rows.count
        return {tuple(row.values()) for row in found}

    return read


def test_each_filled_cell_of_text_files_is_a_row(read, tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/a.csv").write_text(
        f'""; Town ;id;"{ODD}";\n1;Oslo ;001;NA;\n2;;1; ;\n3;;2;"x;y";'
    )
    (tmp_path / "t/b.csv").write_text("Export\nid,town\n3,Zoë\n")
    assert read("t", columns={"profiles.user": "id"}, missing=("NA",)) == {
        ("001", "Town", "Oslo"),
        ("1", "Town", None),
        ("2", ODD, "x;y"),
        ("3", "Town", "Zoë"),
    }


def test_typed_cells_give_the_text_of_a_csv_file(read, tmp_path):
    columns = {"user": [1.0, 2.0, 3.0], ODD: [7.0, np.nan, 2.5], "mass": [None, 1e17, None]}
    columns["pets"] = [["cat", " dog", None], None, []]
    pd.DataFrame(columns, index=[5, 3, 8]).to_parquet(tmp_path / "t.parquet")
    assert read("t.parquet") == {
        ("1", ODD, "7"),
        ("1", "pets", "cat"),
        ("1", "pets", "dog"),
        ("2", "mass", "1.0E17"),
        ("3", ODD, "2.5"),
    }


def test_three_hundred_columns(read, tmp_path):
    cells = np.random.default_rng(0).choice(["", "a", "b"], (20, 300))
    table = pd.DataFrame(cells).add_prefix("q").assign(user=[f"u{at}" for at in range(20)])
    table.to_csv(tmp_path / "t.csv.gz")
    long = table.melt("user").query("value != ''")
    assert read("t.csv.gz") == set(long.itertuples(index=False, name=None))


def test_a_bad_row_counts_once(read, tmp_path):
    (tmp_path / "t.csv").write_text("user,a,b,\n1,x,y,\n,x,y,\n3,x,y,z\n")
    with pytest.raises(InputError, match=r"1 row has an empty 'user'.*1 row .* without a heading"):
        read("t.csv")


def test_nested_columns_are_refused(spark):
    with pytest.raises(InputError, match="column 'home' of the profiles table holds map"):
        open_frame(spark.sql("select 1 user, map(1, 2) home"), PROFILES, ReadOptions())


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "__index_level_0__", "_c0", "...1"])
def test_an_index_is_no_attribute(index):
    selection = select_columns([index, "user", "age"], Reading(PROFILES, ReadOptions(), "t"))
    assert selection.attributes == {2: "age"}


@pytest.mark.parametrize(
    ("schema", "header", "message"),
    [
        (PROFILES, "user,age,Age ", "two columns named 'age'"),
        (PROFILES, ",user", "no named column beside 'user'"),
        (PROFILES, "id,role", "no column 'user'.*--columns profiles.user="),
        (PROFILES, "user,attribute,value", "as --attributes"),
        (PROFILES, ",".join(["user", *map(str, range(MAX_ATTRIBUTES + 1))]), "limit of 5,000"),
        (ATTRIBUTES, "user,age,city", "as --profiles"),
    ],
    ids=["twice", "alone", "no user", "long", "too many", "wide"],
)
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_wrong_headers_are_refused_before_java_starts(tmp_path, schema, header, message, kind):
    names = header.split(",")
    table = pd.DataFrame([["1", *["user"] * (len(names) - 1)]], columns=names)
    getattr(table, f"to_{kind}")(tmp_path / "t", index=False)
    with pytest.raises(InputError, match=message):
        check_headers(tmp_path / "t", schema, ReadOptions())
