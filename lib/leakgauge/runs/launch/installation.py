"""Where this installation keeps its files, and the GraphFrames jars that go with its Spark."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from leakgauge.errors import InputError
from leakgauge.runs.launch import jar_download

PACKAGE = Path(__file__).resolve().parents[2]
JARS_VARIABLE = "LEAKGAUGE_JARS"


def bundled(folder: str) -> Path:
    """The folder `conf` or `jobs`: in the package if that came as a wheel, else in the checkout."""
    copy = PACKAGE / "bundled" / folder
    return copy if copy.is_dir() else PACKAGE.parent.parent / folder


def cache_folder() -> Path:
    """The folder for downloads.

    It is inside any writable virtual environment, to be removed with it.
    """
    if sys.prefix != sys.base_prefix and os.access(sys.prefix, os.W_OK):
        return Path(sys.prefix) / "share" / "leakgauge"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leakgauge"


def spark_home() -> Path:
    """SPARK_HOME if that is set, as on a cluster's gateway, and otherwise pyspark's own."""
    return Path(
        os.environ.get("SPARK_HOME") or str(metadata.distribution("pyspark").locate_file("pyspark"))
    )


def spark_submit() -> Path:
    return spark_home() / "bin" / "spark-submit"


def spark_version() -> tuple[int, ...]:
    """The version of the Spark that will run. With SPARK_HOME that need not be pip's pyspark."""
    return tuple(map(int, _core_jar()["spark"].split(".")))


def graphframes_coordinate() -> str:
    """The Maven coordinate of the jar for the installed Spark, Scala and graphframes-py."""
    artifact = f"graphframes-spark{spark_version()[0]}_{_core_jar()['scala']}"
    return f"io.graphframes:{artifact}:{metadata.version('graphframes-py')}"


def hadoop_version() -> str | None:
    """The version of the Hadoop among Spark's jars. Some builds of Spark come without one."""
    names = " ".join(jar.name for jar in (spark_home() / "jars").glob("hadoop-client-api-*.jar"))
    version = re.search(r"\d+\.\d+\.\d+", names)
    return version[0] if version else None


def _core_jar() -> re.Match[str]:
    for jar in sorted((spark_home() / "jars").glob("spark-core_*.jar")):
        if name := re.match(r"spark-core_(?P<scala>[\d.]+)-(?P<spark>\d+\.\d+\.\d+)", jar.name):
            return name
    raise InputError(f"{spark_home()} holds no Spark; correct or unset SPARK_HOME")


def may_be_our_graphframes(name: str) -> bool:
    """Whether a jar or coordinate is GraphFrames, of graphframes-py's version or of none stated."""
    versions = re.findall(r"[-:](0\.\d+\.\d+)", name)
    return "graphframes" in name and set(versions) <= {metadata.version("graphframes-py")}


def check_java(variables: Mapping[str, str] = os.environ) -> None:
    """Refuse a Java on which this Spark cannot run a job. `variables` are those Spark will see."""
    spark = spark_version()
    # The Arrow library in Spark 3.5 fails from Java 21 on, and the Hadoop in Spark 4.1 on Java 25.
    oldest, newest, named = (11, 20, "11 or 17") if spark < (4,) else (17, 21, "17 or 21")
    found = _java_version(variables)
    if found and oldest <= found <= newest:
        return
    remedy = "set JAVA_HOME"
    if variables.get("JAVA_HOME") != os.environ.get("JAVA_HOME"):
        remedy += (
            " in spark-env.sh, which chose this one. If that file is not yours, change it in a "
            "copy of its folder, and name the copy in SPARK_CONF_DIR"
        )
    raise InputError(
        f"Spark {spark[0]}.{spark[1]} needs Java {named}, and found "
        f"{f'Java {found}' if found else 'none'}. Install it (such as with: conda install -c "
        f"conda-forge openjdk=17) and {remedy}."
    )


def _java_version(variables: Mapping[str, str]) -> int | None:
    home = variables.get("JAVA_HOME")
    java = shutil.which(Path(home) / "bin" / "java" if home else "java", path=variables.get("PATH"))
    if java is None:
        return None
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)  # Java 8 calls itself 1.8
    return int(version[1]) if version else None


def graphframes_jars(properties: Mapping[str, str] | None = None) -> list[Path]:
    """The jars that LEAKGAUGE_JARS names, or else those in the cache, which are fetched once.

    `properties` are the Spark properties that direct the download, such as a Maven mirror.
    """
    if given := os.environ.get(JARS_VARIABLE):
        paths = [Path(part).resolve() for part in given.split(",")]
        jars = [
            jar
            for path in paths
            for jar in (sorted(path.glob("*.jar")) if path.is_dir() else [path])
        ]
        if not jars or not all(jar.is_file() for jar in jars):
            raise InputError(f"{JARS_VARIABLE} should name jars or a folder of them, not '{given}'")
        return jars
    coordinate = graphframes_coordinate()
    folder = cache_folder() / coordinate.partition(":")[2].replace(":", "-")
    if not folder.is_dir():
        jar_download.fetch(coordinate, folder, spark_home(), properties or {})
    return sorted(folder.glob("*.jar"))


def package_archive() -> Path:
    """This package as a zip file, which is how executors get it."""
    sources = sorted(
        path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    archive = cache_folder() / f"leakgauge-{digest}.zip"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_suffix(f".{os.getpid()}")
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as zipped:
            for path in sources:
                zipped.write(path, path.relative_to(PACKAGE.parent))
        partial.replace(archive)
    return archive
