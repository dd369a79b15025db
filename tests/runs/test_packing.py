import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

from leakgauge.runs import packing


def test_all_dependencies_are_packed_but_spark_itself():
    names = {name.lower() for name in packing.needed_distributions()}
    assert {"numpy", "numba", "llvmlite"} <= names
    assert not names & {"pyspark", "py4j", "pytest"}


def test_the_archives_python_finds_its_packages_first(tmp_path, monkeypatch):
    one = {"threadpoolctl": metadata.distribution("threadpoolctl")}
    monkeypatch.setattr(packing, "needed_distributions", lambda: one)
    packing.pack(tmp_path / "environment.tar.gz")
    with tarfile.open(tmp_path / "environment.tar.gz") as archive:
        archive.extractall(tmp_path / "environment", filter="tar")
    found = subprocess.check_output(
        ["./environment/python", "-c", "import threadpoolctl; print(threadpoolctl.__file__)"],
        cwd=tmp_path,
        env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"},
        text=True,
    )
    assert Path(found.strip()).parent == tmp_path / "environment/packages"
