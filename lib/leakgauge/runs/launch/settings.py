"""The Spark settings of the site and of the user, in spark-submit's order of precedence."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from leakgauge.runs.launch import installation
from leakgauge.runs.launch.properties import read_properties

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
