from pyspark.sql import functions as F

from leakgauge.runs.tasks.mapping import run_tasks, spread_by_key


def test_answers_come_in_the_order_of_the_items(spark):
    assert run_tasks(spark, abs, range(0, -21, -1)) == list(range(21))


def test_keys_are_spread_evenly_without_a_job_of_their_own(spark):
    jobs = spark.sparkContext.statusTracker().getJobIdsForGroup
    before = set(jobs())
    spread = spread_by_key(spark.range(14), F.col("id"), 7).select("id", F.spark_partition_id())
    assert set(jobs()) <= before
    assert all(task == key % 7 for key, task in spread.collect())
