import os
from pathlib import Path

import pytest
from hypothesis import settings

import leakgauge
import shortcuts
from leakgauge.graph import chunks
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from networks import town
from running import QUICK_START

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="run the slow tests, without shortcuts"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)
    if not config.getoption("thorough"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session", autouse=True)
def _shortcuts(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if not pytestconfig.getoption("thorough"):
            shortcuts.remember_java_names(patch)
            shortcuts.draw_like_charts_once(patch)
        yield


@pytest.fixture(scope="session")
def spark():
    # On tiny tables, compiling a query takes longer than running it. Jobs that the tests submit
    # keep Spark's own code generation.
    compile_less = "-Dspark.sql.codegen.wholeStage=false -Dspark.sql.codegen.cache.maxEntries=3000"
    # A heap that is left to grow keeps touching new memory, which is slow on a virtual machine.
    reuse_memory = "-Xms768m -Xmn256m"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", f"{QUICK_START} {compile_less}")
        patch.setenv("SPARK_SUBMIT_OPTS", reuse_memory)
        session = leakgauge.local_session()
    session.conf.set("spark.sql.shuffle.partitions", 2)
    yield session
    session.stop()


@pytest.fixture
def workspace(spark, tmp_path):
    return Workspace(Location.of(spark, str(tmp_path / "work")))


@pytest.fixture(scope="session")
def town_store(spark, tmp_path_factory):
    """The test network, stored in chunks so small that it has several."""
    tables = dict(zip(("edges", "behaviors", "attributes"), town().frames(spark), strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_ROWS", 64)
        return leakgauge.ingest(**tables, out=tmp_path_factory.mktemp("town") / "store")


@pytest.fixture(scope="session")
def data():
    if "LEAKGAUGE_DATA" not in os.environ:
        pytest.skip("LEAKGAUGE_DATA does not name the folder of public data sets")
    return Path(os.environ["LEAKGAUGE_DATA"]).resolve()
