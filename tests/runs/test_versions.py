"""Which versions are refused. Only the names of Spark's jars and Java's banner are looked at."""

import sys

import pytest

from leakgauge import InputError
from leakgauge.runs.launch import versions
from leakgauge.runs.launch.settings import SparkSettings


@pytest.fixture
def install(tmp_path, monkeypatch):
    def settings(spark, java):
        (tmp_path / "jars").mkdir()
        (tmp_path / f"jars/spark-core_2.13-{spark}.jar").touch()
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{java}\"' >&2\n")
        (tmp_path / "bin/java").chmod(0o755)
        monkeypatch.setenv("SPARK_HOME", str(tmp_path))
        monkeypatch.setenv("JAVA_HOME", str(tmp_path))
        return SparkSettings.read()

    return settings


@pytest.mark.parametrize(
    ("spark", "java", "message"),
    [
        ("3.5.10", "21.0.2", "Spark 3.5 needs Java 11 or 17, and found Java 21"),
        ("3.5.2-vendor-1", "1.8.0_392", "found Java 8"),
        ("4.0.5", "11.0.2", "Spark 4.0 needs Java 17 or 21, and found Java 11"),
        ("4.1.4", "25", "found Java 25"),
        ("3.4.4", "17.0.1", "Spark 3.5 or later, and .* holds Spark 3.4.4"),
    ],
)
def test_pairs_that_fail_are_refused(install, spark, java, message):
    with pytest.raises(InputError, match=message):
        versions.check(install(spark, java))


def test_spark_3_takes_java_11_but_needs_distutils(install, monkeypatch):
    monkeypatch.setitem(sys.modules, "distutils", None)
    with pytest.raises(InputError, match="-m pip install setuptools"):
        versions.check(install("3.5.10", "11.0.2"))


def test_a_java_that_the_site_chose_is_traced_to_its_script(install, monkeypatch):
    settings = install("4.1.4", "11.0.2")
    variables = dict(settings.variables)
    monkeypatch.delenv("JAVA_HOME")
    with pytest.raises(InputError, match=r"found Java 11.*JAVA_HOME in spark-env\.sh"):
        versions.check(SparkSettings({}, {}, variables))


def test_a_notebook_needs_the_pyspark_of_spark_home(install):
    install("4.9.1", "17")
    with pytest.raises(InputError, match=r"pip install pyspark==4\.9\.1"):
        versions.check_imported_pyspark()
