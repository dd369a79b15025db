"""Grouped thousands, and keys that are spelt in several ways."""

import pandas as pd
import pyarrow as pa
import pytest

import leakgauge
from leakgauge.attributes.values import scale_of
from leakgauge.graph.store import open_graph
from leakgauge.microdata.cells import tidy_tables
from leakgauge.microdata.headings import column_name, schema_of
from leakgauge.microdata.misreads import secret_value_caveats
from leakgauge.tables.reader import open_pandas
from leakgauge.tables.schema import ReadOptions
from running import run_here, summary_of


@pytest.mark.parametrize(
    ("decimal", "columns"),
    [
        (
            "comma",
            [
                (["1.000", "1", "1.234,50"], ["1000", "1", "1234.5"]),
                ([1.234, 1234.0, 2.5], ["1.234", "1234", "2.5"]),
                ([1.234, "1.234", "1,234"], ["1.234", "1234", "1.234"]),
            ],
        ),
        ("point", [(["1.000", "1", "1,000"], ["1", "1", "1000"])]),
        (
            None,
            [
                (["1.000", "1", "2,5"], ["1.000", "1", "2,5"]),
                (["1.000", "1", "2.5"], ["1", "1", "2.5"]),
            ],
        ),
    ],
)
def test_thousands_are_never_taken_for_decimals(spark, workspace, decimal, columns):
    frame = pd.DataFrame({f"c{number}": typed for number, (typed, _) in enumerate(columns)})
    table = open_pandas(spark, frame, schema_of("table", *frame), ReadOptions(decimal=decimal))
    engine, (tidy,) = tidy_tables([table], workspace)
    with engine.stage("collect") as stage:
        rows = pa.concat_tables(stage.ask(lambda batch: batch, tidy.batches))
    for heading, (_, expected) in zip(frame, columns, strict=True):
        assert sorted(rows[column_name(heading)].to_pylist()) == sorted(expected)


def test_a_store_remembers_the_decimal_mark_that_orders_its_attributes(spark, tmp_path):
    (tmp_path / "edges").write_text("src,dst\na,b\n")
    (tmp_path / "people").write_text("user;pay\na;12.000\nb;800\n")
    tables = ["--edges", tmp_path / "edges", "--profiles", tmp_path / "people"]
    run_here(spark, "ingest", *tables, "--decimal", "comma", "--out", tmp_path / "out")
    decimal = open_graph(spark, tmp_path / "out").decimal
    scale = scale_of(pa.chunked_array([["12.000", "800", "5"]]), decimal)
    assert list(scale.sample) == [5, 800, 12_000]


def test_keys_in_several_spellings_are_named(spark, tmp_path):
    rows = "a,b,c,d\nGenf,La Paz,é,x\ngenf,La\u00a0Paz,e\u0301,y\n"
    (tmp_path / "t").write_text(rows, encoding="utf-8")
    options = ["--table", tmp_path / "t", "--keys", "a,b,c,d", "--out", tmp_path / "out"]
    run_here(spark, "reidentify", *options)
    notes = [note for note in summary_of(tmp_path / "out")["warnings"] if "no-break" in note]
    assert [note.split("'")[1] for note in notes] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("values", "doubts"),
    [(["no", "y", "yes"], 1), (["a b", "a\xa0b", "?"], 2), (["a+", "a-", "0"], 0), (["+", "-"], 0)],
)
def test_a_slip_that_would_make_a_cell_look_mixed_is_doubted(values, doubts):
    severities = [caveat.severity for caveat in secret_value_caveats(values, values)]
    assert severities == ["doubt"] * doubts


@pytest.mark.parametrize(
    ("twins", "verdict"),
    [
        (["flu", "flu."], "inconclusive"),
        (["1.5", "1.50"], "inconclusive"),
        (["10", "10.00"], "inconclusive"),
        (["10", "100"], "pass"),
        (["1.5", "1.05"], "pass"),
        (["e11.1", "e11.10"], "pass"),
    ],
)
def test_an_ending_that_makes_one_secret_look_like_two_stops_a_pass(spark, twins, verdict):
    secrets = [*twins, "cold", "gout"]
    people = pd.DataFrame({"town": list("aabb"), "ill": secrets})
    with leakgauge.reidentify(table=people, keys="town", sensitive="ill", max_risk=1) as result:
        assert result.verdict == verdict
    assert bool(list(secret_value_caveats(secrets, secrets))) == (verdict != "pass")
