"""Where this installation keeps its files, and the GraphFrames jars that go with its Spark."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from leakgauge.errors import InputError

PACKAGE = Path(__file__).resolve().parent.parent
JARS_VARIABLE = "LEAKGAUGE_JARS"
# A Java from conda has its own list of authorities, without those that a site has added.
SYSTEM_TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))
JAVA_VERSIONS = range(17, 22)  # Spark 4.1 runs on 17 and 21


def bundled(folder: str) -> Path:
    """`conf` or `jobs`: inside the package once installed from a wheel, else in the checkout."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parent.parent / folder


def cache_folder() -> Path:
    """Downloads live in the environment if that can be written to, and so go when it goes."""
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


def graphframes_coordinate() -> str:
    """The Maven coordinate of the jar for the installed Spark, Scala and graphframes-py."""
    cores = sorted((spark_home() / "jars").glob("spark-core_*.jar"))
    if not cores:
        raise InputError(f"{spark_home()} holds no Spark; correct or unset SPARK_HOME")
    scala, spark = re.findall(r"spark-core_([\d.]+)-(\d+)", cores[0].name)[0]
    return f"io.graphframes:graphframes-spark{spark}_{scala}:{metadata.version('graphframes-py')}"


def may_be_our_graphframes(name: str) -> bool:
    """Whether a jar or a coordinate is GraphFrames, and shows no version but graphframes-py's."""
    versions = re.findall(r"[-:](0\.\d+\.\d+)", name)
    return "graphframes" in name and set(versions) <= {metadata.version("graphframes-py")}


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(str(Path(home) / "bin" / "java") if home else "java")
    banner = (
        subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        if java
        else ""
    )
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) not in JAVA_VERSIONS:
        raise InputError(
            f"Spark needs Java 17 or 21, and found {f'Java {version[1]}' if version else 'none'}. "
            "Install it (such as with: conda install -c conda-forge openjdk=17) and set JAVA_HOME."
        )


def graphframes_jars() -> list[Path]:
    """The user's own jars if they name some; else those from Maven Central, fetched once."""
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
        _fetch(coordinate, folder)
    return sorted(folder.glob("*.jar"))


def _fetch(coordinate: str, folder: Path) -> None:
    """Spark's own resolver does the download, as it would for --packages."""
    print(f"Fetching {coordinate} (once)", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        nothing = Path(scratch) / "nothing.py"
        nothing.touch()
        trust = [
            f"-Djavax.net.ssl.trustStore={path}" for path in SYSTEM_TRUST_STORES if path.exists()
        ]
        java = " ".join([*trust[:1], os.environ.get("SPARK_SUBMIT_OPTS", "")])
        subprocess.run(
            [
                spark_submit(),
                "--packages",
                coordinate,
                "--conf",
                f"spark.jars.ivy={scratch}",
                nothing,
            ],
            env={
                **os.environ,
                "PYSPARK_PYTHON": sys.executable,
                "SPARK_HOME": str(spark_home()),
                "SPARK_SUBMIT_OPTS": java,
            },
            capture_output=True,
            check=False,
        )
        fetched = Path(scratch) / "jars"
        for jar in fetched.glob("*.jar"):
            if not jar.name.startswith("io.graphframes"):  # Spark has its own of the rest
                jar.unlink()
        if not any(fetched.glob("*.jar")):
            raise InputError(
                f"could not fetch {coordinate} from Maven Central; Java may lack a route to it, or "
                "your proxy's certificate. Get that jar and its "
                f"graphframes-graphx jar another way, and set {JARS_VARIABLE} to their folder."
            )
        if not folder.is_dir():
            fetched.rename(folder)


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
