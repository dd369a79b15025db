from types import SimpleNamespace

import pytest

from leakgauge.runs.spark import MAX_DYNAMIC_EXECUTORS, run_tasks, task_slots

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
def test_tasks_are_planned_for_the_cores_that_may_come(master, settings, slots):
    """Two cores have registered so far."""
    given = {f"spark.{key}": value for key, value in settings.items()}
    properties = SimpleNamespace(get=given.get, contains=given.__contains__)
    context = SimpleNamespace(master=master, defaultParallelism=2, getConf=lambda: properties)
    assert task_slots(SimpleNamespace(sparkContext=context)) == slots


def test_answers_come_in_the_order_of_the_items(spark):
    assert run_tasks(spark, abs, range(0, -21, -1)) == list(range(21))
