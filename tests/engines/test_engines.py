"""What every engine must do alike, and what only the tiled one promises."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from leakgauge import InputError
from leakgauge.engines import tiled, transport
from leakgauge.engines.choice import MAX_TASK_CELLS, MAX_TASK_ROWS, choose_engine
from leakgauge.engines.engine import PieceAndAnswer, SavedTable, numbers
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace


@pytest.fixture
def elsewhere(spark, tmp_path):
    """A folder that only Hadoop can open, as with hdfs:// and s3a://."""
    link = f"fs.viewfs.mounttable.{tmp_path.name.replace('_', '')}.link./data"
    spark.conf.set(link, tmp_path.as_uri())
    yield Workspace(Location.of(spark, f"viewfs://{link.split('.')[3]}/data/work"))
    spark.conf.unset(link)


@pytest.mark.spark
@pytest.mark.parametrize("kind", [TaskEngine, TiledEngine])
@pytest.mark.parametrize("place", ["workspace", "elsewhere"])
def test_pieces_are_made_mailed_shared_and_saved(kind, place, request):
    engine, length = kind(request.getfixturevalue(place)), transport.PART_BYTES // 3
    made = engine.map(lambda key: PieceAndAnswer(np.arange(length) + key, -key), numbers(5))
    assert list(made.answers) == [0, -1, -2, -3, -4]
    mail = engine.send(
        lambda key, piece: [(key % 2, piece[-1:]), (7, piece[:0])], made.numbers(), made
    )

    def rows(key, received, whole, shared):
        assert shared == range(4)
        assert [int(piece[0]) for piece in whole] == [0, 1, 2, 3, 4]
        yield pa.table({"key": [key], "total": [sum(int(piece[0]) for piece in received)]})

    schema, saved = pa.schema({"key": pa.int64(), "total": pa.int64()}), engine.workspace / "saved"
    one = engine.map(lambda _: range(4), numbers(1)).shared()
    engine.save(rows, numbers(3), mail, made.whole(), one, schema=schema, location=saved)
    table = [SavedTable("totals", saved, saved.read_table(), 3)]
    found = engine.reduce(lambda batch: batch.table.to_pylist(), lambda a, b: a + b, table)
    totals = {row["key"]: row["total"] for row in found}
    assert totals == {0: 3 * (length - 1) + 6, 1: 2 * (length - 1) + 4, 2: 0}


def test_a_stopped_stage_goes_on_from_its_last_call(workspace, tmp_path):
    def run(steps):
        with TiledEngine(workspace).stage("count") as engine:
            state = engine.map(lambda key: np.array([key]), numbers(2))
            for step in range(steps):
                before = state

                def advance(piece, mark=str(tmp_path / f"step-{step}")):
                    with open(mark, "a") as file:  # noqa: PTH123
                        file.write("x")
                    return PieceAndAnswer(piece + 1, int(piece[0]))

                state = engine.map(advance, before)
                engine.drop(before)
            return state.answers

    assert [run(2), run(3)] == [[1, 2], [2, 3]]
    assert [path.read_text() for path in tmp_path.glob("step-*")] == ["xx"] * 3
    assert workspace.resumed == ["count, to step 3"]
    assert [path.name for path in (tmp_path / "work/count").iterdir() if path.is_dir()] == [
        "call-4"
    ]


def test_two_attempts_at_a_task_write_apart(tmp_path):
    for _ in range(2):
        list(transport.ByReference().keep(0, [(0, np.ones(3))], str(tmp_path)))
    assert len(list(tmp_path.iterdir())) == 2


def test_only_the_accepted_attempt_is_in_a_saved_table(spark, workspace):
    """A slower attempt at the same task ends before the commit, and another after it."""
    schema, folder, table = pa.schema({"n": pa.int64()}), workspace / "parts", workspace / "50% é"
    folder.make_folder()

    def attempt(n):
        return tiled.write_part(str(folder), schema, 0, rows_of(n))

    def rows_of(n):
        yield 0, pa.table({"n": [n]})
        if n == 3:
            tiled.commit_parts(spark.createDataFrame(accepted.to_pandas()), folder, table)

    (accepted,), _ = attempt(1), list(attempt(2))
    list(attempt(3))
    saved = [SavedTable("saved", table, table.read_table(), 1)]
    assert TiledEngine(workspace).ask(lambda batch: batch.table.to_pylist(), saved) == [[{"n": 1}]]


def test_less_task_memory_gives_more_blocks(spark, workspace):
    engine = TiledEngine(workspace)
    usual = engine.blocks(40, key_bytes=1 << 20)
    spark.conf.set("spark.leakgauge.taskMemory", "1m")
    try:
        assert usual <= spark.sparkContext.defaultParallelism
        assert engine.blocks(40, key_bytes=1 << 20) == 40
    finally:
        spark.conf.unset("spark.leakgauge.taskMemory")


def test_auto_goes_by_size_alone():
    assert choose_engine("auto", MAX_TASK_ROWS, MAX_TASK_CELLS) == "task"
    assert choose_engine("auto", MAX_TASK_ROWS + 1) == "tiled"
    assert choose_engine("auto", 1, MAX_TASK_CELLS + 1) == "tiled"
    assert choose_engine("tiled", 1) == "tiled"
    assert choose_engine("task", MAX_TASK_ROWS + 1) == "task"
    with pytest.raises(InputError, match="past the limit of --engine task"):
        choose_engine("task", 100 * MAX_TASK_ROWS)


def test_keys_are_spread_evenly_without_a_job_of_their_own(spark):
    jobs = spark.sparkContext.statusTracker().getJobIdsForGroup
    before = set(jobs())
    spread = transport.spread_by_key(spark.range(14), F.col("id"), 7).select(
        "id", F.spark_partition_id()
    )
    assert set(jobs()) <= before
    assert all(task == key % 7 for key, task in spread.collect())
