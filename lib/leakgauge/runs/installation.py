"""What is installed here: our own files, a suitable Spark and Java, and GraphFrames' jars.

All this is found out before Java starts. The jars are downloaded once.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import javaproperties
import pyspark

from leakgauge.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
JARS_VARIABLE = "LEAKGAUGE_JARS"
OLDEST_SPARK = (3, 5)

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


def check_versions(variables: Mapping[str, str]) -> None:
    """Refuse a Spark, Java and Python that do not run together, under these variables."""
    spark = spark_version()
    if spark < OLDEST_SPARK:
        raise InputError(
            f"leakgauge needs Spark {_dotted(OLDEST_SPARK)} or later, and "
            f"{spark_home()} holds Spark {_dotted(spark)}. Point SPARK_HOME at a "
            "newer one, or unset it to use the Spark that was installed with leakgauge."
        )
    _check_java(variables)
    if spark < (4,) and find_spec("distutils") is None:
        raise InputError(
            f"Spark {_dotted(spark[:2])} needs distutils, which Python 3.12 and later lack. Add it "
            f"with: {_pip_install('setuptools')}"
        )


def check_imported_pyspark() -> None:
    """spark-submit brings its own pyspark, but a notebook has imported the one from pip."""
    spark = spark_version()
    if not pyspark.__version__.startswith(f"{_dotted(spark[:2])}."):
        raise InputError(
            f"SPARK_HOME holds Spark {_dotted(spark)}, which this Python's pyspark "
            f"{pyspark.__version__} cannot drive. Unset SPARK_HOME, or run "
            f"{_pip_install(f'pyspark=={_dotted(spark)}')} and start Python again."
        )


def _check_java(variables: Mapping[str, str]) -> None:
    """Refuse a Java on which this Spark cannot run a job."""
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


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _pip_install(requirement: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", requirement])


def may_be_our_graphframes(name: str) -> bool:
    """Whether a jar or coordinate is GraphFrames, of graphframes-py's version or of none stated."""
    versions = re.findall(r"[-:](0\.\d+\.\d+)", name)
    return "graphframes" in name and set(versions) <= {metadata.version("graphframes-py")}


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
        _download(coordinate, folder, properties or {})
    return sorted(folder.glob("*.jar"))


def _download(coordinate: str, folder: Path, configured: Mapping[str, str]) -> None:
    """Fetch a Maven coordinate's jars into the new `folder`, with Ivy, as --packages would."""
    print(f"Fetching {coordinate} (once)", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        properties = resolver_properties(configured, scratch)
        output = _resolve(coordinate, properties, scratch)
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


def _resolve(coordinate: str, properties: Mapping[str, str], scratch: Path) -> str:
    """Submit an empty script that needs the package, and return all that Spark printed."""
    empty_script, file = scratch / "nothing.py", scratch / "resolver.properties"
    empty_script.touch()
    file.write_text(javaproperties.dumps(properties))
    trust = [f"-Djavax.net.ssl.trustStore={path}" for path in SYSTEM_TRUST_STORES if path.exists()]
    java = " ".join([*trust[:1], os.environ.get("SPARK_SUBMIT_OPTS", "")])
    return subprocess.run(
        [spark_submit(), "--properties-file", file, "--packages", coordinate, empty_script],
        env={**os.environ, "SPARK_HOME": str(spark_home()), "SPARK_SUBMIT_OPTS": java},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    ).stdout
