"""Refusing, before Java starts, versions of Spark, Java and Python that do not run together."""

from __future__ import annotations

import shlex
import sys
from importlib.util import find_spec

import pyspark

from leakgauge.errors import InputError
from leakgauge.runs.launch import installation
from leakgauge.runs.launch.settings import SparkSettings

OLDEST_SPARK = (3, 5)


def check(settings: SparkSettings) -> None:
    spark = installation.spark_version()
    if spark < OLDEST_SPARK:
        raise InputError(
            f"leakgauge needs Spark {_dotted(OLDEST_SPARK)} or later, and "
            f"{installation.spark_home()} holds Spark {_dotted(spark)}. Point SPARK_HOME at a "
            "newer one, or unset it to use the Spark that was installed with leakgauge."
        )
    installation.check_java(settings.variables)
    if spark < (4,) and find_spec("distutils") is None:
        raise InputError(
            f"Spark {_dotted(spark[:2])} needs distutils, which Python 3.12 and later lack. Add it "
            f"with: {_pip_install('setuptools')}"
        )


def check_imported_pyspark() -> None:
    """spark-submit brings its own pyspark, but a notebook has imported the one from pip."""
    spark = installation.spark_version()
    if not pyspark.__version__.startswith(f"{_dotted(spark[:2])}."):
        raise InputError(
            f"SPARK_HOME holds Spark {_dotted(spark)}, which this Python's pyspark "
            f"{pyspark.__version__} cannot drive. Unset SPARK_HOME, or run "
            f"{_pip_install(f'pyspark=={_dotted(spark)}')} and start Python again."
        )


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _pip_install(requirement: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", requirement])
