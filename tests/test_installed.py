"""The wheel, in a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from leakgauge.runs import installation
from running import ROOT, predictions_of, summary_of


def lend_compiled_loops(package):
    """Compiling them again would take a minute. numba trusts them if the sources' times agree."""
    for compiled in installation.PACKAGE.rglob("*.nb[ic]"):
        copy = package / compiled.relative_to(installation.PACKAGE)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(compiled, copy)
    for source in package.rglob("*.py"):
        if (original := installation.PACKAGE / source.relative_to(package)).exists():
            shutil.copystat(original, source)


@pytest.mark.spark
def test_the_demo_from_a_wheel_with_a_gate(tmp_path):
    def run(*command, check=True, **details):
        return subprocess.run(command, capture_output=True, text=True, check=check, **details)

    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        tmp_path,
        ROOT,
    )
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "env/bin/python",
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    # It borrows the other packages, but not the path file by which pip linked in the checkout.
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "others.pth").write_text(sysconfig.get_path("purelib"))
    jars = ",".join(map(str, installation.graphframes_jars()))
    folder = tmp_path / "my audits"
    folder.mkdir()
    variables = {"LEAKGAUGE_JARS": jars, "PYTHONPATH": ""}
    details = {"cwd": folder, "env": os.environ | variables}
    assert (
        str(packages)
        in run(
            tmp_path / "env/bin/python", "-c", "import leakgauge as l; print(l)", **details
        ).stdout
    )

    lend_compiled_loops(packages / "leakgauge")
    command = [tmp_path / "env/bin/leakgauge", "--master", "local[1]", "demo"]
    command += ["--max-risk", "0.05", "--all"]
    first = run(*command, check=False, **details)
    assert first.returncode == 3, first.stderr
    assert "generated network" in first.stdout
    assert "Verdict at --max-risk 0.05: fail" in first.stdout
    assert not any(
        noise in first.stdout + first.stderr for noise in ("\r", "\x1b", " WARN ", "Exception")
    )
    assert [path.name for path in folder.iterdir()] == ["demo-result"]

    out = folder / "demo-result"
    assert list(predictions_of(out))[:5] == ["method", "user", "value", "score", "rank"]
    assert list(summary_of(out)["methods"]) == ["random", "attriinfer", "stacked"]
    assert (out / "run.log").stat().st_mode & 0o077 == 0
    assert "This is generated data" in (out / "report.html").read_text()
    for job in ("", "recover/", "reidentify/", "reconstruct/", "membership/"):
        assert f'href="{job}report.html"' in (out / "index.html").read_text()
        assert "This is generated data" in (out / job / "report.html").read_text()
        assert summary_of(out / job)["risk"]["low"] > 0.2
