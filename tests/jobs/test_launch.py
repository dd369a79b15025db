"""What is refused before Java starts."""

import gzip

import pandas as pd
import pytest

from leakgauge import InputError
from leakgauge.cli import submit_command
from leakgauge.jobs.catalog import load_job
from leakgauge.runs.submission import QUICK_JAVA
from leakgauge.tables import reader
from networks import town


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = town().save(tmp_path)
    (tmp_path / "tables.toml").write_text(
        "".join(
            f"{flag[2:]} = '{path}'\n" for flag, path in zip(tables[::2], tables[1::2], strict=True)
        )
    )
    options = ["--config=tables.toml", "--attribute=city", "--out=out"]
    return lambda *more, spark=(): submit_command(spark, load_job("infer"), [*options, *more])


@pytest.mark.parametrize(
    "name", ["likes.csv", "likes.csv.gz", "likes.parquet", "folder/part-0.csv"]
)
def test_a_wrong_header_is_named(launch, tmp_path, name):
    table = pd.DataFrame({"user": ["a"], "film": ["b"]})
    (tmp_path / "folder").mkdir()
    (table.to_parquet if name.endswith("parquet") else table.to_csv)(name, index=False)
    path = name.partition("/")[0]
    with pytest.raises(
        InputError, match=rf"{path}.* has no column 'item'.*--columns behaviors.item="
    ):
        launch("--behaviors", path)
    assert launch("--behaviors", path, "--columns=item=film")


def test_a_missing_file_is_named_where_it_is_surely_local(launch, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"{tmp_path}/none.csv does not exist"):
        launch("--edges=none.csv")
    for path in ("hdfs:///none.csv", "s3a://bucket/none.csv", "part-{1,2}.csv"):
        assert launch("--edges", path)
    assert launch("--edges=none.csv", spark=["--conf", "spark.hadoop.fs.defaultFS=hdfs://name"])
    assert launch("--edges=none.csv", spark=["--master=yarn", "--deploy-mode=cluster"])
    monkeypatch.setenv("HADOOP_CONF_DIR", "hadoop")
    assert launch("--edges=none.csv")
    with pytest.raises(InputError, match="does not exist"):
        launch(f"--edges={tmp_path.as_uri()}/none.csv")


def test_what_cannot_be_told_is_left_to_the_job(launch, tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"user,item\na,b\n")[:-12])
    (tmp_path / "packed.csv.bz2").write_bytes(b"BZh\xff")
    assert launch("--behaviors=cut.csv.gz")
    assert launch("--behaviors=packed.csv.bz2")


def test_java_starts_in_its_quick_mode_only_for_small_inputs(launch, monkeypatch):
    assert QUICK_JAVA in launch()[1]["SPARK_SUBMIT_OPTS"]
    monkeypatch.setattr(reader, "SMALL_BYTES", 100)
    assert QUICK_JAVA not in launch()[1]["SPARK_SUBMIT_OPTS"]
