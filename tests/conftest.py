import os
from pathlib import Path

import pytest
from hypothesis import settings

import leakgauge
from leakgauge.graph.ingest import Sources, build_store
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES
from networks import town
from running import QUICK_JAVA

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def spark():
    # On tiny tables, compiling a query takes longer than running it. Jobs that the tests submit
    # keep Spark's own code generation.
    compile_less = "-Dspark.sql.codegen.wholeStage=false -Dspark.sql.codegen.cache.maxEntries=3000"
    os.environ["JAVA_TOOL_OPTIONS"] = f"{QUICK_JAVA} {compile_less}"
    session = leakgauge.local_session()
    del os.environ["JAVA_TOOL_OPTIONS"]
    session.conf.set("spark.sql.shuffle.partitions", 2)
    yield session
    session.stop()


@pytest.fixture
def workspace(spark, tmp_path):
    return Workspace(Location.of(spark, str(tmp_path / "work")))


@pytest.fixture(scope="session")
def town_store(spark, tmp_path_factory):
    """The test network, stored in chunks so small that it has several."""
    folder = Location.of(spark, str(tmp_path_factory.mktemp("town")))
    tables = map(Table.of, town().frames(spark), (EDGES, BEHAVIORS, ATTRIBUTES))
    store = build_store(Sources(*tables), folder / "store", Workspace(folder / "work"), 64)
    (store.location / "_SUCCESS").write_bytes(b"")
    return store


@pytest.fixture(scope="session")
def data():
    if "LEAKGAUGE_DATA" not in os.environ:
        pytest.skip("LEAKGAUGE_DATA does not name the folder of public data sets")
    return Path(os.environ["LEAKGAUGE_DATA"]).resolve()
