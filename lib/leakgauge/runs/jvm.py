"""The Java side of a SparkSession: its virtual machine, its master and its Hadoop settings."""

from __future__ import annotations

from typing import Any

from pyspark.sql import SparkSession


def is_local_master(master: str | None) -> bool:
    """Whether Spark runs in local mode, where tasks run inside the driver and share its disk."""
    return str(master).partition("[")[0] == "local"


def skip_local_checksums(spark: SparkSession) -> None:
    """Stop Hadoop from keeping .crc files beside the files of a local disk.

    They cost an extra pass over all that a job saves, and litter the result folder. Naming
    RawLocalFileSystem in Spark's properties would do this too, but then writing to s3a:// fails.
    """
    local = jvm_of(spark).org.apache.hadoop.fs.FileSystem.getLocal(hadoop_settings(spark))
    local.setWriteChecksum(False)
    local.setVerifyChecksum(False)


def jvm_of(spark: SparkSession) -> Any:
    """The driver's Java virtual machine."""
    return spark.sparkContext._jvm


def hadoop_path(spark: SparkSession, text: str) -> Any:
    """A path as a Hadoop object.

    One `getattr` saves py4j a call to Java for each dot in the name.
    """
    return getattr(jvm_of(spark), "org.apache.hadoop.fs.Path")(text)


def hadoop_settings(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()
