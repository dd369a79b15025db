from types import SimpleNamespace

import pytest
from pyspark import SparkConf

from leakgauge.runs.tasks.slots import MAX_DYNAMIC_EXECUTORS, task_slots

DYNAMIC = {"dynamicAllocation.enabled": "true", "executor.cores": "4"}


@pytest.mark.parametrize(
    ("master", "settings", "slots"),
    [
        ("local[2]", DYNAMIC, 2),
        ("yarn", DYNAMIC | {"dynamicAllocation.maxExecutors": "10"}, 40),
        ("yarn", DYNAMIC | {"dynamicAllocation.maxExecutors": "10", "task.cpus": "2"}, 20),
        ("spark://master:7077", DYNAMIC, 4 * MAX_DYNAMIC_EXECUTORS),
        ("yarn", DYNAMIC | {"default.parallelism": "2"}, 2),
        ("k8s://master", {"executor.instances": "6"}, 6),
        ("spark://master:7077", {"cores.max": "12"}, 12),
        ("spark://master:7077", {}, 2),
    ],
)
def test_tasks_are_planned_for_the_cores_that_may_come(spark, master, settings, slots):
    """Two cores have registered so far."""
    properties = SparkConf(False).setAll(
        [(f"spark.{key}", value) for key, value in settings.items()]
    )
    context = SimpleNamespace(master=master, defaultParallelism=2, getConf=lambda: properties)
    assert task_slots(SimpleNamespace(sparkContext=context)) == slots
