from pyspark.sql import functions as F

from leakgauge.runs.tasks import deal, run_tasks


def test_answers_come_in_the_order_of_the_items(spark):
    assert run_tasks(spark, abs, range(0, -21, -1)) == list(range(21))


def test_keys_are_dealt_out_evenly(spark):
    dealt = deal(spark.range(14), F.col("id"), 7).select("id", F.spark_partition_id())
    assert all(task == key % 7 for key, task in dealt.collect())
