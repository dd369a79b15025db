from pyspark.sql import functions as F

from leakgauge.runs.tasks.mapping import run_tasks, spread_by_key


def test_answers_come_in_the_order_of_the_items(spark):
    assert run_tasks(spark, abs, range(0, -21, -1)) == list(range(21))


def test_keys_are_dealt_out_evenly(spark):
    dealt = spread_by_key(spark.range(14), F.col("id"), 7).select("id", F.spark_partition_id())
    assert all(task == key % 7 for key, task in dealt.collect())
