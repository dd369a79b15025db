"""Spark's settings: the site's and the user's, ours for what they leave open, and cautions.

The order of precedence is spark-submit's; see docs/clusters.md.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import javaproperties
import psutil

from leakgauge.errors import InputError
from leakgauge.runs import installation
from leakgauge.runs.spark import TASK_SHARE_OF_HEAP, is_local_master, mebibytes

# The options of spark-submit that take no value.
SWITCHES = ("--verbose", "-v", "--supervise", "--load-spark-defaults")
_FLAG_PROPERTIES = {
    "--master": "spark.master",
    "--deploy-mode": "spark.submit.deployMode",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--repositories": "spark.jars.repositories",
    "--py-files": "spark.submit.pyFiles",
    "--driver-class-path": "spark.driver.extraClassPath",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--driver-memory": "spark.driver.memory",
    "--executor-memory": "spark.executor.memory",
}
_VARIABLE_PROPERTIES = {
    "MASTER": "spark.master",
    "DEPLOY_MODE": "spark.submit.deployMode",
    "SPARK_DRIVER_MEMORY": "spark.driver.memory",
    "SPARK_EXECUTOR_MEMORY": "spark.executor.memory",
}
_MASTER = re.compile(r"local(-cluster)?(\[.*\])?|yarn|(spark|k8s|mesos)://.+")

_FILE_BY_MASTER = {"local": "local", "spark": "standalone", "yarn": "yarn", "k8s": "kubernetes"}
# Each of these properties of ours would override or break the others listed, so it is left out if
# one of those is set.
_YIELDS_TO = {
    "spark.driver.host": {"spark.driver.bindAddress"},
    "spark.driver.bindAddress": {"spark.driver.host"},
    "spark.driver.memoryOverhead": {
        "spark.driver.memoryOverheadFactor",
        "spark.yarn.driver.memoryOverhead",
    },
}
# Jobs need throughput on rows of megabytes, at which Java's parallel garbage collector is best.
_COLLECTOR = "-XX:+UseParallelGC"
_LARGE_PAGES = "-XX:+UseTransparentHugePages"
# Java stops if it is given two collectors. A file of options may name one too.
_NAMES_COLLECTOR = re.compile(
    r"-XX:[+-]Use(Serial|Parallel|ParallelOld|ConcMarkSweep|G1|Z|Shenandoah|Epsilon)GC"
    r"|-XX:(VMOptionsFile|Flags)=|(^|\s)[\"']?@"
)
_JAVA_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")

_MIN_OVERHEAD_MB = 384  # Spark's default minimum


@dataclass(frozen=True)
class SparkSettings:
    """Every Spark setting that does not come from leakgauge."""

    site: Mapping[str, str]  # from environment variables, and spark-defaults.conf, which beats them
    user: Mapping[str, str]  # from the options of spark-submit
    variables: Mapping[str, str]  # the environment, as spark-env.sh leaves it
    site_file: Path | None = None  # spark-defaults.conf
    user_file: Path | None = None  # --properties-file

    @classmethod
    def read(
        cls, options: Sequence[str] = (), variables: Mapping[str, str] = os.environ
    ) -> SparkSettings:
        variables = _after_spark_env(variables)
        site = {
            key: variables[name]
            for name, key in _VARIABLE_PROPERTIES.items()
            if variables.get(name)
        }
        if not _MASTER.fullmatch(site.get("spark.master", "")):  # other programs use MASTER too
            site.pop("spark.master", None)
        site_file = find_site_file("spark-defaults.conf", variables)
        if site_file:
            site |= read_properties(site_file)

        flags = list(_flags(options))
        files = [Path(value) for flag, value in flags if flag == "--properties-file"]
        user = read_properties(files[-1]) if files else {}
        user |= dict(value.partition("=")[::2] for flag, value in flags if flag in ("--conf", "-c"))
        user |= {_FLAG_PROPERTIES[flag]: value for flag, value in flags if flag in _FLAG_PROPERTIES}
        return cls(site, user, variables, site_file, files[-1] if files else None)

    @property
    def properties(self) -> dict[str, str]:
        return {**self.site, **self.user}

    @property
    def master(self) -> str:
        return self.properties.get("spark.master") or "local[*]"

    @property
    def runs_here(self) -> bool:
        """Whether the driver starts on this machine. Only YARN and Kubernetes can move it."""
        wants_cluster = self.properties.get("spark.submit.deployMode") == "cluster"
        return not (wants_cluster and self.master.startswith(("yarn", "k8s")))


def find_site_file(name: str, variables: Mapping[str, str]) -> Path | None:
    """A file in Spark's configuration folder. As in Spark, an unreadable folder has none."""
    path = Path(variables.get("SPARK_CONF_DIR") or installation.spark_home() / "conf") / name
    try:
        return path if path.is_file() else None
    except OSError:
        return None


def _flags(options: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option that takes a value, with that value."""
    words = iter(options)
    for word in words:
        if word not in SWITCHES:
            flag, equals, value = word.partition("=")
            yield flag, value if equals else next(words, "")


def _after_spark_env(variables: Mapping[str, str]) -> Mapping[str, str]:
    """The environment once the site's spark-env.sh has run. Spark's own loader has to run it."""
    if not find_site_file("spark-env.sh", variables):
        return variables
    listing = subprocess.run(
        ["bash", "-c", '. "$SPARK_HOME/bin/load-spark-env.sh" >&2; command -p env -0'],
        env={**variables, "SPARK_HOME": str(installation.spark_home())},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    ).stdout
    # A script that fails lists nothing here, and spark-submit then shows its error.
    entries = filter(None, os.fsdecode(listing).split("\0"))
    return dict(entry.partition("=")[::2] for entry in entries) or variables


def read_properties(path: Path) -> dict[str, str]:
    """A file in Java's properties format, with its values trimmed as Spark trims them."""
    try:
        properties = javaproperties.loads(path.read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise InputError(f"cannot read the Spark properties {path}: {error.strerror}") from error
    except javaproperties.InvalidUEscapeError:
        raise InputError(
            f"the Spark properties {path} hold a \\u that four hexadecimal digits do not follow. "
            "Write a backslash as two."
        ) from None
    return {key: value.strip(" \t\f") for key, value in properties.items()}


def local_heap_mb() -> int:
    """Java's heap in local mode: a quarter of the memory of the machine or container.

    Python's workers need as much again.
    """
    total = psutil.virtual_memory().total
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        total = min(total, int(limit.read_text()))
    return max(1024, total // 4 >> 20)


def our_properties(master: str) -> dict[str, str]:
    """leakgauge's properties for this kind of master, from the files in conf/."""
    kind = _FILE_BY_MASTER.get(re.split(r"[\[:]", master)[0], "standalone")
    conf = installation.bundled("conf")
    ours = read_properties(conf / "common.properties")
    ours |= read_properties(conf / f"{kind}.properties")
    if kind == "local":
        ours["spark.driver.memory"] = f"{local_heap_mb()}m"
    return ours


def missing_properties(
    master: str, configured: Mapping[str, str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Those of leakgauge's properties that override nothing of the user's or the site's.

    `configured` holds their Spark properties, and `variables` their environment.
    """
    ours = our_properties(master)
    if master.startswith("k8s") and "spark.kubernetes.memoryOverheadFactor" in configured:
        ours.pop("spark.executor.memoryOverheadFactor", None)  # it would override theirs
    for role in ("driver", "executor"):
        has_collector = any(
            map(_NAMES_COLLECTOR.search, _java_options(role, configured, variables))
        )
        ours[f"spark.{role}.defaultJavaOptions"] = (
            _LARGE_PAGES if has_collector else f"{_COLLECTOR} {_LARGE_PAGES}"
        )
    return {
        key: value
        for key, value in ours.items()
        if configured.keys().isdisjoint({key, *_YIELDS_TO.get(key, ())})
    }


def _java_options(
    role: str, configured: Mapping[str, str], variables: Mapping[str, str]
) -> list[str]:
    """All the options that may reach the Java of the driver, or of an executor."""
    found = [configured.get(f"spark.{role}.extraJavaOptions", "")]
    # Executors may well inherit the variables that are set here.
    found += [variables.get(name, "") for name in _JAVA_VARIABLES]
    if role == "driver":
        found.append(variables.get("SPARK_SUBMIT_OPTS", ""))
        prefixes = ["spark.yarn.appMasterEnv", "spark.kubernetes.driverEnv"]
    else:
        prefixes = ["spark.executorEnv"]
    return found + [
        configured.get(f"{prefix}.{name}", "") for prefix in prefixes for name in _JAVA_VARIABLES
    ]


def about_settings(settings: SparkSettings) -> Iterator[str]:
    """What the user of the command should know before a job starts."""
    if "spark.master" not in settings.user and not is_local_master(settings.master):
        yield (
            f"Your site's Spark settings send this job to {settings.master}. To run it on this "
            "machine instead, put --master 'local[*]' before the job's name."
        )
    if not settings.runs_here and "spark.submit.deployMode" not in settings.user:
        yield (
            "warning: Your site's Spark settings choose cluster mode, where the exit code comes "
            "from the cluster manager and does not show the verdict. To gate on the exit code, "
            "put --deploy-mode client before the job's name."
        )
    memory = about_memory(settings.master, settings.properties, settings.runs_here)
    for text in (*_about_connectors(settings.properties), *memory):
        yield f"warning: {text}"


def _about_connectors(configured: Mapping[str, str]) -> Iterator[str]:
    """Warn of a storage connector for another Hadoop version, whose failure is late and obscure."""
    named = ",".join(configured.get(key, "") for key in ("spark.jars", "spark.jars.packages"))
    hadoop = installation.hadoop_version()
    for connector, version in re.findall(r"(hadoop-(?:aws|azure))[-:](\d+\.\d+\.\d+)", named):
        if hadoop and version != hadoop:
            yield (
                f"{connector} {version} does not match this Spark's Hadoop, which is {hadoop}, and "
                f"may fail. Use org.apache.hadoop:{connector}:{hadoop} in its place."
            )


def about_memory(
    master: str, configured: Mapping[str, str], runs_here: bool = True
) -> Iterator[str]:
    """Warn if too little memory is set aside for Python, beside Java's heap.

    YARN and Kubernetes kill a container whose Python outgrows that overhead. `runs_here` says that
    the driver is on this machine, and so in no container.
    """
    if not master.startswith(("yarn", "k8s")):
        return
    recommended, properties = (
        our_properties(master),
        {**missing_properties(master, configured, {}), **configured},
    )
    with suppress(ValueError):  # Spark refuses a malformed size in its own words
        heap = mebibytes(properties.get("spark.executor.memory", "1g"))
        wanted = int(float(recommended["spark.executor.memoryOverheadFactor"]) * heap)
        if task_memory := properties.get("spark.leakgauge.taskMemory"):
            arrays = mebibytes(task_memory, "b") * int(properties.get("spark.executor.cores", "1"))
            wanted += arrays - int(TASK_SHARE_OF_HEAP * heap)  # in place of the default
        wanted -= mebibytes(properties.get("spark.executor.pyspark.memory", "0"))
        yield from _about_overhead("executor", wanted, properties)
        if not runs_here:
            wanted = mebibytes(recommended["spark.driver.memoryOverhead"])
            yield from _about_overhead("driver", wanted, properties)


def _about_overhead(role: str, wanted: int, properties: Mapping[str, str]) -> Iterator[str]:
    setting, overhead = _overhead(role, properties)
    if overhead < wanted:
        yield (
            f"{setting}={properties[setting]} leaves {overhead:,} MB beside the {role}'s heap, "
            f"where Python may need {wanted:,} MB, so the cluster may kill the {role}. Submit with "
            f"--conf spark.{role}.memoryOverhead={wanted}m."
        )


def _overhead(role: str, properties: Mapping[str, str]) -> tuple[str, int]:
    """The setting that decides the memory overhead, and the overhead in MB.

    A size beats a factor.
    """
    sizes = [f"spark.{role}.memoryOverhead", f"spark.yarn.{role}.memoryOverhead"]
    factors = [f"spark.{role}.memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor"]
    setting = next(key for key in sizes + factors if key in properties)
    if setting in sizes:
        return setting, mebibytes(properties[setting])
    heap = mebibytes(properties.get(f"spark.{role}.memory", "1g"))
    least = mebibytes(properties.get(f"spark.{role}.minMemoryOverhead", f"{_MIN_OVERHEAD_MB}m"))
    return setting, max(least, int(float(properties[setting]) * heap))
