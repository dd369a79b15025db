import os
from pathlib import Path

import pytest
from hypothesis import settings

import leakgauge
from leakgauge.graph import chunks
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from networks import town
from running import QUICK_START

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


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
