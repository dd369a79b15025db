"""Fetching the GraphFrames jars with Spark's own resolver, Ivy, as --packages would."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from leakgauge.errors import InputError
from leakgauge.runs.launch.properties import format_properties

# A Java from conda has its own certificate authorities, without those that a site has added.
SYSTEM_TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))
# These say where to look, and how to get there: a proxy is named in Java's options.
_DOWNLOAD_PROPERTIES = (
    "spark.jars.repositories",
    "spark.jars.ivySettings",
    "spark.driver.defaultJavaOptions",
    "spark.driver.extraJavaOptions",
    "spark.driver.extraClassPath",
)
_ERROR_LINE = re.compile(r"error|exception|caused by|^\s*(file|https?):\S+\.pom$", re.IGNORECASE)
_MAX_SHOWN_LINES = 8


def fetch(coordinate: str, folder: Path, spark_home: Path, configured: Mapping[str, str]) -> None:
    """Download a Maven coordinate's jars into the new `folder`.

    `configured` holds the user's and the site's Spark properties.
    """
    print(f"Fetching {coordinate} (once)", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        properties = resolver_properties(configured, scratch)
        output = _resolve(coordinate, properties, spark_home, scratch)
        # graphframes-X and graphframes-graphx-X. Spark has its own of the other dependencies.
        ending = coordinate.partition(":graphframes-")[2].replace(":", "-")
        jars = list(Path(properties["spark.jars.ivy"]).glob(f"jars/io.graphframes_*-{ending}.jar"))
        if not jars:
            raise InputError(
                f"could not fetch {coordinate}. Spark's resolver said:\n{error_lines(output)}\n"
                "Before the job's name, give your Maven mirror as --repositories URL, or your Ivy "
                "settings as --conf spark.jars.ivySettings=FILE; both are also read from "
                "spark-defaults.conf. Or get that jar and its graphframes-graphx jar another way, "
                "and set LEAKGAUGE_JARS to their folder."
            )
        complete = scratch / "whole"
        complete.mkdir()
        for jar in jars:
            shutil.copy(jar, complete)
        if not folder.is_dir():
            complete.rename(folder)


def resolver_properties(configured: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """The Spark properties for the download. Any others could send it to a cluster."""
    cache = configured.get("spark.jars.ivy", "")  # it may hold the jars already
    return {key: configured[key] for key in _DOWNLOAD_PROPERTIES if configured.get(key)} | {
        "spark.master": "local",
        "spark.submit.deployMode": "client",
        "spark.pyspark.python": sys.executable,
        "spark.jars.ivy": cache if os.access(cache, os.W_OK) else str(scratch),
    }


def error_lines(output: str) -> str:
    """The lines of Ivy's long report that say what went wrong and where it looked."""
    lines = [line.strip() for line in output.splitlines() if not line.startswith("\tat ")]
    relevant = list(dict.fromkeys(filter(_ERROR_LINE.search, lines))) or list(filter(None, lines))
    shown = "\n".join(f"    {line}" for line in relevant[-_MAX_SHOWN_LINES:])
    return re.sub(r"(?<=://)[^/\s]+@", "", shown)  # a repository's address may hold a password


def _resolve(
    coordinate: str, properties: Mapping[str, str], spark_home: Path, scratch: Path
) -> str:
    """Submit an empty script that needs the package, and return all that Spark printed."""
    empty_script, file = scratch / "nothing.py", scratch / "resolver.properties"
    empty_script.touch()
    file.write_text(format_properties(properties))
    trust = [f"-Djavax.net.ssl.trustStore={path}" for path in SYSTEM_TRUST_STORES if path.exists()]
    java = " ".join([*trust[:1], os.environ.get("SPARK_SUBMIT_OPTS", "")])
    submit = spark_home / "bin" / "spark-submit"
    return subprocess.run(
        [submit, "--properties-file", file, "--packages", coordinate, empty_script],
        env={**os.environ, "SPARK_HOME": str(spark_home), "SPARK_SUBMIT_OPTS": java},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    ).stdout
