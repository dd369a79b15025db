"""How a site's and a user's settings shape the spark-submit command. No Java starts here."""

import sys
from importlib import metadata
from itertools import pairwise
from pathlib import Path

import pytest

from leakgauge import InputError
from leakgauge.runs import installation, packing, spark_settings, submission
from leakgauge.runs.spark_settings import SparkSettings, read_properties

G1 = "-XX:+UseG1GC"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The settings that these options, lines of spark-defaults.conf and variables make."""
    (tmp_path / "ours.jar").touch()
    monkeypatch.setenv("LEAKGAUGE_JARS", str(tmp_path / "ours.jar"))

    def settings(*options, site="", **variables):
        (tmp_path / "spark-defaults.conf").write_text(site)
        return SparkSettings.read(options, {"SPARK_CONF_DIR": str(tmp_path), **variables})

    return settings


@pytest.fixture
def added(read):
    """What leakgauge adds to the command: its properties by key, and its other options by flag."""

    def words(*options, **others):
        full = submission.full_options([], read(*options, **others))
        pairs = list(pairwise(full))[::2]
        return dict(
            value.split("=", 1) if flag == "--conf" else (flag, value) for flag, value in pairs
        )

    return words


def test_the_master_is_ranked_as_spark_ranks_it(read):
    site = {"site": "spark.master: yarn", "MASTER": "spark://a:1"}
    assert read().master == "local[*]"
    assert read(MASTER="another-programs-host").master == "local[*]"
    assert read(MASTER="spark://a:1").master == "spark://a:1"
    assert read(**site).master == "yarn"
    assert read("-c", "spark.master=local[3]", **site).master == "local[3]"
    assert read("--master=local[2]", "--conf", "spark.master=local[3]", **site).master == "local[2]"
    assert read("--name", "--master", "--queue", "q", **site).master == "yarn"


def test_spark_env_is_run_for_its_variables(read, tmp_path):
    (tmp_path / "spark-env.sh").write_text("echo hello\nMASTER=$(echo yarn)\nSPARK_SUBMIT_OPTS=x\n")
    settings = read(MASTER="local")
    assert (settings.master, settings.variables["SPARK_SUBMIT_OPTS"]) == ("yarn", "x")


def test_the_sites_properties_win_and_stay_off_the_command_line(added):
    ours = added(site="spark.master yarn\nspark.ui.enabled true\nspark.authenticate.secret s3cret")
    assert (ours["spark.master"], ours["spark.yarn.maxAppAttempts"]) == ("yarn", "1")
    assert "spark.ui.enabled" not in ours
    assert "s3cret" not in str(ours)
    assert "127.0.0.1" not in str(ours)


@pytest.mark.parametrize(
    ("theirs", "yielding"),
    [
        ({"SPARK_DRIVER_MEMORY": "2g"}, "spark.driver.memory"),
        ({"site": "spark.driver.host gateway"}, "spark.driver.bindAddress"),
        (
            {"site": "spark.driver.memoryOverheadFactor 2", "MASTER": "yarn"},
            "spark.driver.memoryOverhead",
        ),
        (
            {"site": "spark.kubernetes.memoryOverheadFactor 2", "MASTER": "k8s://a"},
            "spark.executor.memoryOverheadFactor",
        ),
    ],
)
def test_ours_do_not_defeat_a_setting_of_another_name(added, theirs, yielding):
    assert yielding in added(MASTER=theirs.get("MASTER", ""))
    assert yielding not in added(**theirs)


def test_the_sites_jars_and_code_are_kept_beside_ours(added, tmp_path):
    ours = added(site="spark.master yarn\nspark.jars a.jar,\\\n  b.jar\nspark.submit.pyFiles c.zip")
    assert ours["--jars"] == f"{(tmp_path / 'ours.jar').as_uri()},a.jar,b.jar"
    assert ours["--py-files"] == f"c.zip,{packing.package_archive().as_uri()}"


def test_the_sites_graphframes_serves_unless_it_is_another_version(added):
    fitting = f"io.graphframes:graphframes-spark4_2.13:{metadata.version('graphframes-py')}"
    assert "--jars" not in added(site=f"spark.jars.packages {fitting}")
    assert "ours.jar" in added(site="spark.jars /lib/graphframes-0.8.4-spark3.5.jar")["--jars"]
    assert "--jars" not in added("--jars", "/lib/graphframes-0.8.4-spark3.5.jar")


def test_a_properties_file_adds_to_the_sites(added, tmp_path):
    (tmp_path / "mine").write_text("spark.a: mine")
    ours = added(f"--properties-file={tmp_path}/mine", site="spark.a site\nspark.authenticate true")
    joined = read_properties(Path(ours["--properties-file"]))
    assert joined == {"spark.a": "mine", "spark.authenticate": "true"}


def test_the_driver_keeps_the_python_that_has_leakgauge(added):
    site = "spark.pyspark.python /site/python\nspark.submit.deployMode cluster"
    here = added(site=site)
    assert here["spark.pyspark.driver.python"] == here["spark.pyspark.python"] == sys.executable
    assert here["spark.submit.deployMode"] == "client"
    client = added("--master=yarn", "--deploy-mode=client", site=site)
    assert client["spark.pyspark.driver.python"] == sys.executable
    assert "spark.pyspark.python" not in client
    assert "spark.pyspark.driver.python" not in added("--master=yarn", site=site)


@pytest.mark.parametrize(
    ("options", "others", "keeping_ours"),
    [
        ([], {}, "driver executor"),
        (["--driver-java-options", "-XX:+UseGCOverheadLimit"], {}, "driver executor"),
        (["--driver-java-options", f"-Da=b {G1}"], {}, "executor"),
        (["--driver-java-options=@options.txt"], {}, "executor"),
        (["--conf", "spark.executor.extraJavaOptions=-XX:+UseZGC"], {}, "driver"),
        (["--conf", f"spark.driver.defaultJavaOptions={G1}"], {}, "executor"),
        ([], {"site": f"spark.driver.extraJavaOptions: {G1}"}, "executor"),
        ([], {"site": f"spark.executorEnv.JAVA_TOOL_OPTIONS {G1}"}, "driver"),
        ([], {"SPARK_SUBMIT_OPTS": "-XX:+UseSerialGC"}, "executor"),
        ([], {"JAVA_TOOL_OPTIONS": G1}, ""),
        ([], {"JDK_JAVA_OPTIONS": G1}, ""),
        ([], {"_JAVA_OPTIONS": G1}, ""),
    ],
)
def test_our_collector_is_never_a_second_one(added, options, others, keeping_ours):
    keys = [key for key, value in added(*options, **others).items() if "ParallelGC" in value]
    assert keys == [f"spark.{role}.defaultJavaOptions" for role in keeping_ours.split()]


@pytest.mark.parametrize(
    ("site", "told"),
    [
        ("spark.executor.memoryOverhead 1024", "memoryOverhead=1024 leaves 1,024 MB"),
        ("spark.executor.memoryOverheadFactor 0.1", "Factor=0.1 leaves 819 MB"),
        ("spark.kubernetes.memoryOverheadFactor 0.01", "Factor=0.01 leaves 384 MB"),
        ("spark.driver.memoryOverhead 1g", "leaves 1,024 MB beside the driver's heap"),
    ],
)
def test_too_little_overhead_gets_advice_that_ends_the_warning(read, site, told):
    options = ["--master=k8s://a", "--executor-memory=8g", "--deploy-mode=cluster"]
    (warning,) = spark_settings.about_settings(read(*options, site=site))
    assert told in warning
    advice = warning.partition("Submit with ")[2].removesuffix(".").split()
    assert not list(spark_settings.about_settings(read(*options, *advice, site=site)))


def test_enough_overhead_gets_no_warning(read):
    site = "spark.executor.memory 8g\nspark.executor.memoryOverhead 3g\n"
    for options in (
        ["--master=spark://a:1"],
        ["--master=yarn", "--executor-memory=2g"],
        ["--master=yarn", "--conf=spark.leakgauge.taskMemory=1g"],
        ["--master=yarn", "--conf=spark.executor.pyspark.memory=4g"],
    ):
        assert not list(spark_settings.about_settings(read(*options, site=site)))


def test_a_connector_must_match_sparks_hadoop(read):
    (warning,) = spark_settings.about_settings(
        read("--packages", "org.apache.hadoop:hadoop-aws:3.2.0")
    )
    advice = warning.partition("Use ")[2].split()[0]
    hadoop = advice.rpartition(":")[2]
    assert (installation.spark_home() / f"jars/hadoop-client-api-{hadoop}.jar").exists()
    assert not list(spark_settings.about_settings(read("--packages", advice)))


def test_the_user_is_told_where_the_site_sends_a_job(read):
    site = "spark.master yarn\nspark.submit.deployMode cluster"
    master, mode = spark_settings.about_settings(read(site=site))
    assert "to yarn" in master
    assert "--deploy-mode client" in mode
    assert not list(spark_settings.about_settings(read("--master", "local[*]", site=site)))


def test_the_download_takes_their_route_and_never_their_cluster(read, tmp_path):
    site = "spark.master yarn\nspark.jars hdfs:///a.jar\nspark.jars.ivySettings: /etc/ivy.xml"
    settings = read("--repositories", "file:///mirror", "--driver-java-options=-Da=b", site=site)
    properties = installation.resolver_properties(settings.properties, tmp_path)
    assert properties["spark.jars.repositories"] == "file:///mirror"
    assert properties["spark.jars.ivySettings"] == "/etc/ivy.xml"
    assert properties["spark.driver.extraJavaOptions"] == "-Da=b"
    assert properties["spark.master"] == "local"
    assert "spark.jars" not in properties


def test_spark_options_end_at_the_jobs_name():
    arguments = ["--master", "yarn", "-v", "--conf=a=b", "--name", "demo", "infer", "--out", "x"]
    assert submission.split_arguments(arguments) == (arguments[:6], arguments[6:])


def test_the_users_properties_win(tmp_path):
    (tmp_path / "site.properties").write_text(
        "# ours\nspark.master = yarn\nspark.ui.enabled true\n"
    )
    options = ["--properties-file", str(tmp_path / "site.properties"), "--py-files=extra.zip"]
    arguments, _ = submission.command(
        options, installation.bundled("jobs") / "infer.py", ["--seed", "1"]
    )
    assert "spark.ui.enabled=false" not in arguments
    assert not any("127.0.0.1" in argument for argument in arguments)
    shipped = arguments[arguments.index("--py-files") + 1].split(",")
    assert shipped == ["extra.zip", packing.package_archive().as_uri()]
    assert arguments[-3:] == [str(installation.bundled("jobs") / "infer.py"), "--seed", "1"]


def test_local_mode_binds_to_loopback_and_sizes_its_heap():
    arguments, environment = submission.command([], "demo.py", [])
    assert {"spark.master=local[*]", f"spark.driver.memory={spark_settings.local_heap_mb()}m"} <= {
        *arguments
    }
    assert environment["SPARK_LOCAL_IP"] == "127.0.0.1"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nb:2\nc = 3 \nd\t4\n  e : =5", {"a": "1", "b": "2", "c": "3", "d": "4", "e": "=5"}),
        ("m spark://host:7077 # no comment", {"m": "spark://host:7077 # no comment"}),
        ("# a=1\\\nb=2\n ! c=3", {"b": "2"}),
        ("a=1,\\\r\n    #2\rb=x\\\\\nc", {"a": "1,#2", "b": "x\\", "c": ""}),
        ("a\\:b\\ c=\\u00e9\\t\\q\\ud83d\\ude00", {"a:b c": "é\tq😀"}),
        ("a=1\na=2\\", {"a": "2"}),
        ("a=\nb=2", {"a": "", "b": "2"}),
    ],
)
def test_javas_format_is_read_as_spark_reads_it(text, expected, tmp_path):
    (tmp_path / "mine").write_text(text, encoding="utf-8", newline="")
    assert read_properties(tmp_path / "mine") == expected


def test_a_file_that_java_would_refuse_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*mine"):
        read_properties(tmp_path / "mine")
    (tmp_path / "mine").write_text("spark.local.dir C:\\users")
    with pytest.raises(InputError, match=r"mine .* Write a backslash as two"):
        read_properties(tmp_path / "mine")
