"""A real standalone cluster on loopback, which loses an executor and then the driver."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
import time
import tomllib
from contextlib import closing, suppress
from importlib.metadata import packages_distributions

import psutil
import pytest

from leakgauge.runs import installation
from leakgauge.runs.session import WORKER_PACKAGES
from leakgauge.runs.submission import QUICK_JAVA
from running import (
    ROOT,
    SUBMIT,
    assert_same_predictions,
    predictions_of,
    run_here,
    summary_of,
)

JAVA = QUICK_JAVA  # most of this test is Java starting, six times


def wait_for(condition, what, process=None):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, f"no sign of {what}"
        assert process is None or process.poll() is None, f"the job ended before {what}"
        time.sleep(0.05)
    return found


def kill_family(pid):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def free_port():
    with closing(socket.create_server(("127.0.0.1", 0))) as server:
        return str(server.getsockname()[1])


class Cluster:
    def __init__(self, folder):
        self.folder, self.daemons, self.jobs = folder, [], []
        self.port = free_port()
        self.url = f"spark://127.0.0.1:{self.port}"
        self.environment = os.environ | {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_HOME": str(installation.spark_home()),
        }
        self.environment.pop("PYTHONPATH", None)
        self.python = self._python_without_leakgauge()

    def start(self):
        self._start("master.Master", "--port", self.port)
        room = "--cores", "2", "--memory", "2g"  # for two executors
        self._start("worker.Worker", *room, "--work-dir", self.folder / "worker", self.url)

    def _python_without_leakgauge(self):
        """It sees our other packages, but not the path file by which pip installed leakgauge."""
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", self.folder / "python"], check=True
        )
        packages = next((self.folder / "python").glob("lib/*/site-packages"))
        (packages / "others.pth").write_text(sysconfig.get_path("purelib"))
        python = self.folder / "python/bin/python"
        probe = subprocess.run(
            [python, "-c", "import leakgauge.errors"],
            env=self.environment,
            capture_output=True,
            check=False,
        )
        assert probe.returncode != 0
        return python

    def _start(self, kind, *arguments):
        command = [installation.spark_home() / "bin/spark-class", f"org.apache.spark.deploy.{kind}"]
        command += ["--host", "127.0.0.1", "--webui-port", "0", *arguments]
        options = {"SPARK_DAEMON_JAVA_OPTS": f"{JAVA} -Dspark.master.rest.enabled=false"}
        log = self.folder / f"daemon-{len(self.daemons)}.log"
        with log.open("w") as output:
            self.daemons.append(
                subprocess.Popen(
                    command, env=self.environment | options, stdout=output, stderr=output
                )
            )
        wait_for(
            lambda: re.search("ALIVE|Successfully registered", log.read_text()),
            kind,
            self.daemons[-1],
        )

    def submit(self, *arguments, **details):
        command = [
            SUBMIT,
            "--master",
            self.url,
            "--executor-memory",
            "1g",
            "--executor-cores",
            "1",
            "--driver-java-options",
            JAVA,
        ]
        for setting in (
            "driver.host=127.0.0.1",
            f"executor.extraJavaOptions={JAVA}",
            f"pyspark.python={self.python}",
            f"pyspark.driver.python={sys.executable}",
        ):
            command += ["--conf", f"spark.{setting}"]
        command += map(str, arguments)
        self.jobs.append(subprocess.Popen(command, env=self.environment, **details))
        return self.jobs[-1]

    def executors(self):
        worker = psutil.Process(self.daemons[1].pid)
        return [child for child in worker.children() if child.name() == "java"]

    def stop(self):
        for process in self.jobs + self.daemons:
            if process.poll() is None:
                kill_family(process.pid)
                process.wait()


@pytest.fixture
def cluster(tmp_path):
    running = Cluster(tmp_path)
    try:
        running.start()
        yield running
    finally:
        running.stop()


def test_a_cluster_that_loses_machines_gives_the_result_of_one_task(
    spark, town_store, cluster, tmp_path
):
    options = ["--graph", town_store.location, "--attribute=city", "--methods=attriinfer"]
    options += ["--top-values=2", "--tolerance=1e-5"]
    out = tmp_path / "on the cluster"
    stages = out / "_work/stages"

    def steps():
        return len(list(stages.glob("propagate-attriinfer/call-*.json")))

    job = cluster.submit("infer", *options, "--engine=tiled", "--out", out)
    wait_for(lambda: steps() >= 2, "the second step", job)
    victim, _ = cluster.executors()
    kill_family(victim.pid)
    before = steps()
    wait_for(lambda: steps() >= before + 3, "further steps", job)
    kill_family(job.pid)
    job.wait()
    assert not (out / "_SUCCESS").exists()

    # Another session, of another size, takes the run up.
    assert run_here(spark, "infer", *options, "--engine=tiled", "--out", out) == 0
    summary = summary_of(out)
    assert "fit priors" in summary["resumed"]
    (kept,) = (stage for stage in summary["resumed"] if stage.startswith("propagate attriinfer"))
    assert int(kept.removeprefix("propagate attriinfer, to step ")) >= before + 3
    assert not [path for path in out.iterdir() if path.name in ("_work", "_lease")]
    assert run_here(spark, "infer", *options, "--engine=task", "--out", tmp_path / "local") == 0
    assert_same_predictions(predictions_of(out), predictions_of(tmp_path / "local"), atol=1e-3)
    assert summary["methods"] == summary_of(tmp_path / "local")["methods"]


@pytest.mark.spark
def test_a_folder_that_the_executors_do_not_share_is_refused_before_the_work(cluster, tmp_path):
    (tmp_path / "people.csv").write_text("age\n30\n41\n")
    options = ["--table", tmp_path / "people.csv", "--keys=age"]
    # This path leads each process to its own working folder.
    options += ["--out", "/proc/self/cwd/out"]
    job = cluster.submit("reidentify", *options, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    message = job.communicate()[1]
    assert (job.returncode, "does not share the folder" in message) == (2, True)
    assert not (tmp_path / "out").exists()


def test_the_executors_are_asked_for_every_package_that_a_task_may_import():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    asked = {name for module in WORKER_PACKAGES for name in packages_distributions()[module]}
    unasked = {
        re.match(r"[\w-]+", line)[0] for line in requirements if "== 'darwin'" not in line
    } - asked
    # Spark ships its own Python code, and only the driver reads files, draws and publishes.
    for_driver = {"click", "jinja2", "matplotlib", "opendp", "javaproperties", "tqdm"}
    for_driver |= {"python-calamine", "pyreadstat", "openpyxl", "xlrd", "pyxlsb"}
    assert unasked <= {"pyspark", "packaging", "typing_extensions", *for_driver}
