import pytest

from leakgauge import InputError
from leakgauge.runs.launch import defaults, installation, submission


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
    assert shipped == ["extra.zip", installation.package_archive().as_uri()]
    assert arguments[-3:] == [str(installation.bundled("jobs") / "infer.py"), "--seed", "1"]


def test_local_mode_binds_to_loopback_and_sizes_its_heap():
    arguments, environment = submission.command([], "demo.py", [])
    assert {"spark.master=local[*]", f"spark.driver.memory={defaults.local_heap_mb()}m"} <= {
        *arguments
    }
    assert environment["SPARK_LOCAL_IP"] == "127.0.0.1"


def test_local_jars_replace_the_download(monkeypatch, tmp_path):
    monkeypatch.setenv("LEAKGAUGE_JARS", str(tmp_path))
    with pytest.raises(InputError, match="LEAKGAUGE_JARS"):
        installation.graphframes_jars()
    (tmp_path / "graphframes.jar").touch()
    assert installation.graphframes_jars() == [tmp_path / "graphframes.jar"]


def test_no_java_is_one_message(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"needs Java \d+ or \d+, and found none"):
        installation.check_java()
