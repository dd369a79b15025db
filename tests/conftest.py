import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

import leakgauge
from leakgauge.graph import chunks
from leakgauge.runs.storage import Location
from leakgauge.runs.submission import QUICK_JAVA
from leakgauge.runs.workspace import Workspace
from networks import town

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def spark():
    """The session of a notebook, with Java started as the command starts it for little data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_SUBMIT_OPTS", QUICK_JAVA)
        session = leakgauge.local_session()
    yield session
    session.stop()


@pytest.fixture(autouse=True)
def ledger(tmp_path_factory, monkeypatch):
    """Each test has a ledger of its own, which is made only if it writes a release."""
    folder = tmp_path_factory.getbasetemp() / "ledgers" / uuid.uuid4().hex
    monkeypatch.setenv("LEAKGAUGE_LEDGER", str(folder))
    return folder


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
