"""Which versions are refused, by the names of Spark's jars and Java's banner; and finding jars."""

import os
import sys

import pytest

from leakgauge import InputError
from leakgauge.runs import installation
from leakgauge.runs.spark_settings import SparkSettings


@pytest.fixture
def install(tmp_path, monkeypatch):
    def variables(spark, java):
        (tmp_path / "jars").mkdir()
        (tmp_path / f"jars/spark-core_2.13-{spark}.jar").touch()
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{java}\"' >&2\n")
        (tmp_path / "bin/java").chmod(0o755)
        monkeypatch.setenv("SPARK_HOME", str(tmp_path))
        monkeypatch.setenv("JAVA_HOME", str(tmp_path))
        return dict(SparkSettings.read().variables)

    return variables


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
        installation.check_versions(install(spark, java))


def test_spark_3_takes_java_11_but_needs_distutils(install, monkeypatch):
    monkeypatch.setitem(sys.modules, "distutils", None)
    with pytest.raises(InputError, match="-m pip install setuptools"):
        installation.check_versions(install("3.5.10", "11.0.2"))


def test_a_java_that_the_site_chose_is_traced_to_its_script(install, monkeypatch):
    variables = install("4.1.4", "11.0.2")
    monkeypatch.delenv("JAVA_HOME")
    with pytest.raises(InputError, match=r"found Java 11.*JAVA_HOME in spark-env\.sh"):
        installation.check_versions(variables)


def test_a_notebook_needs_the_pyspark_of_spark_home(install):
    install("4.9.1", "17")
    with pytest.raises(InputError, match=r"pip install pyspark==4\.9\.1"):
        installation.check_imported_pyspark()


def test_local_jars_replace_the_download(monkeypatch, tmp_path):
    monkeypatch.setenv("LEAKGAUGE_JARS", str(tmp_path))
    with pytest.raises(InputError, match="LEAKGAUGE_JARS"):
        installation.graphframes_jars()
    (tmp_path / "graphframes.jar").touch()
    assert installation.graphframes_jars() == [tmp_path / "graphframes.jar"]


def test_no_java_is_one_message(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"needs Java \d+ or \d+, and found none"):
        installation.check_versions(os.environ)


def test_a_failed_download_shows_ivys_reason_without_a_password():
    reason = "Server access error at url https://{}mirror/a.pom (Connection refused)"
    output = f":: resolving\n\t{reason.format('me:s3cret@')}\n\tat org.Errors.raise(E.java)\n"
    assert installation.error_lines(output).strip() == reason.format("")
