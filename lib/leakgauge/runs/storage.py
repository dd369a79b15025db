"""Files and Parquet tables on any file system that Hadoop knows, such as hdfs:// and s3a://."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from leakgauge.errors import InputError
from leakgauge.runs import scratch
from leakgauge.runs.spark import hadoop_path, hadoop_settings, jvm_of

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

PARQUET_MAGIC = b"PAR1"
ROW_COUNT = "_rows.json"  # in a table that tasks wrote: how many rows they wrote
MIN_GROUP_ROWS = 1 << 16  # so that a file does not end up with many tiny row groups
DICTIONARY_BYTES = 1 << 16  # a column whose dictionary would be larger is written without one
# The most bytes to send to Java in one call. py4j sends them as text, which fills the heap.
PY4J_BYTES = 1 << 18
# While these hold, Spark saves dates and times as Arrow does, whatever their year.
DATES_AS_ARROW = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}
_WILDCARD = re.compile(r"[\[\]{}*?\\]")


@dataclass(frozen=True)
class Entry:
    """One file or folder in a folder's listing."""

    location: Location
    is_folder: bool
    size: int
    modified_ms: int


class Location:
    """A fully qualified path, with the few operations that jobs need on the driver."""

    def __init__(self, spark: SparkSession, system: Any, path: Any) -> None:
        self.spark = spark
        self._system = system
        self._path = path
        self.uri: str = path.toString()

    @classmethod
    def of(cls, spark: SparkSession, text: str) -> Location:
        """Resolve a path or URI as Spark would."""
        try:
            path = hadoop_path(spark, text)
            system = path.getFileSystem(hadoop_settings(spark))
        except Exception as error:  # py4j and pyspark each wrap Java's errors in their own classes
            cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
            raise InputError(
                f"cannot open '{text}': {cause}. Check the path; a scheme such as s3a:// needs its "
                "connector in --jars or --packages."
            ) from error
        return cls(spark, system, system.makeQualified(path))

    def __truediv__(self, name: str) -> Location:
        path = hadoop_path(self.spark, f"{self.uri.removesuffix('/')}/{name}")
        return Location(self.spark, self._system, path)

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return self.uri.startswith("file:")

    @property
    def resolved(self) -> str:
        """The URI with a local disk's links followed."""
        return f"file:{os.path.realpath(str(self))}".rstrip("/") if self.is_local else self.uri

    @property
    def pattern(self) -> str:
        """The URI for Spark's readers, with the characters escaped that they take for wildcards."""
        return _WILDCARD.sub(r"\\\g<0>", self.uri)

    def parents(self) -> Iterator[Location]:
        """The folders above it, the nearest first."""
        path = self._path
        while (path := path.getParent()) is not None:
            yield Location(self.spark, self._system, path)

    def exists(self) -> bool:
        return bool(self._system.exists(self._path))

    def is_folder(self) -> bool:
        return bool(self._system.isDirectory(self._path))

    def entries(self) -> list[Entry]:
        """A folder's entries in order of name. A file gives itself, and a missing path nothing."""
        return self._entries(self._system.listStatus(self._path)) if self.exists() else []

    def matches(self) -> list[Entry]:
        """The files and folders that the path matches as a wildcard pattern."""
        expander = getattr(jvm_of(self.spark), "org.apache.hadoop.fs.GlobExpander")
        patterns = [Location.of(self.spark, pattern) for pattern in expander.expand(self.uri)]
        found = {
            entry.location.uri: entry
            for pattern in patterns
            for entry in pattern._matches_of_one_pattern()
        }
        return [found[uri] for uri in sorted(found)]

    def _matches_of_one_pattern(self) -> list[Entry]:
        """Match folder by folder, since Hadoop's globStatus fails beside a name with a colon."""
        parent = next(self.parents(), None)
        if parent is None or not _WILDCARD.search(self.uri):
            return self._entries([self._system.getFileStatus(self._path)] if self.exists() else [])
        accepted = getattr(jvm_of(self.spark), "org.apache.hadoop.fs.GlobFilter")(self.name)
        folders = [entry.location for entry in parent._matches_of_one_pattern() if entry.is_folder]
        return [
            entry
            for folder in folders
            for entry in self._entries(self._system.listStatus(folder._path, accepted))
        ]

    def overlaps(self, other: Location) -> bool:
        """Whether one path lies in the other. As a wildcard pattern, whether any match could."""
        ours, theirs = self.resolved.split("/"), other.resolved.split("/")
        if all(one == another for one, another in zip(ours, theirs, strict=False)):
            return True
        if self.exists() or not _WILDCARD.search(self.uri):
            return False
        hadoop = jvm_of(self.spark).org.apache.hadoop.fs
        return any(
            all(
                hadoop.GlobPattern(step).matches(name)
                for step, name in zip(pattern.split("/"), path.split("/"), strict=False)
            )
            for text, path in [(self.uri, other.uri), (self.resolved, other.resolved)]
            for pattern in hadoop.GlobExpander.expand(text)
        ) or any(match.location.overlaps(other) for match in self.matches() if match.is_folder)

    def files(self) -> list[Entry]:
        """Every file at or below the path."""
        return [
            file
            for entry in self.entries()
            for file in (entry.location.files() if entry.is_folder else [entry])
        ]

    def _entries(self, statuses: Any) -> list[Entry]:
        found = [
            Entry(
                Location(self.spark, self._system, status.getPath()),
                status.isDirectory(),
                status.getLen(),
                status.getModificationTime(),
            )
            for status in statuses
        ]
        return sorted(found, key=lambda entry: entry.location.uri)

    def make_folder(self) -> None:
        self._system.mkdirs(self._path)

    def keep_private(self) -> None:
        """Let only the owner read this file or folder. An object store ignores that."""
        permission = jvm_of(self.spark).org.apache.hadoop.fs.permission.FsPermission
        self._system.setPermission(self._path, permission("700" if self.is_folder() else "600"))

    def delete(self) -> None:
        self._system.delete(self._path, True)

    def delete_at_exit(self) -> None:
        self._system.deleteOnExit(self._path)

    def delete_if_empty(self) -> None:
        with suppress(Py4JJavaError):  # Hadoop's answer to a folder that holds something
            self._system.delete(self._path, False)

    def move_to(self, target: Location) -> None:
        """Move one file. On an object store this is a copy and a delete, and can stop half way."""
        target.delete()
        self._system.mkdirs(target._path.getParent())
        if not self._system.rename(self._path, target._path):
            raise OSError(f"could not move {self} to {target}")

    def copy_to(self, target: Location) -> None:
        """Copy a file or a whole folder to a new path, on any file system."""
        if self.is_local and target.is_local:  # where Hadoop could add its checksum files
            if self.is_folder():
                shutil.copytree(str(self), str(target), ignore=shutil.ignore_patterns(".*.crc"))
            else:
                shutil.copyfile(str(self), str(target))
            return
        files = getattr(jvm_of(self.spark), "org.apache.hadoop.fs.FileUtil")
        settings = self._system.getConf()
        if not files.copy(self._system, self._path, target._system, target._path, False, settings):
            raise OSError(f"could not copy {self} to {target}")

    def read_bytes(self, limit: int = 2**31 - 9) -> bytes:
        """The file's first bytes, decompressed by its ending as Spark's readers would."""
        codec, stream = self._codec(), self._system.open(self._path)
        try:
            return bytes((codec.createInputStream(stream) if codec else stream).readNBytes(limit))
        finally:
            stream.close()

    def read_large(self, limit: int) -> bytes:
        """As `read_bytes`, but via the driver's disk if possible: py4j is slow with many bytes."""
        if self.is_compressed():
            return self.read_bytes(limit)
        with self._local_copy() as path, Path(path).open("rb") as file:
            return file.read(limit)

    def read_end(self, limit: int) -> bytes:
        """As `read_bytes`, but the last ones. A compressed file is first unpacked for its size."""
        java, codec = jvm_of(self.spark), self._codec()

        def opened() -> closing[Any]:
            stream = self._system.open(self._path)
            return closing(codec.createInputStream(stream) if codec else stream)

        size = self._system.getFileStatus(self._path).getLen()
        if codec:
            with opened() as stream:
                size = stream.transferTo(java.java.io.OutputStream.nullOutputStream())
        with opened() as stream:
            java.org.apache.hadoop.io.IOUtils.skipFully(stream, max(0, size - limit))
            return bytes(stream.readNBytes(limit))

    def is_compressed(self) -> bool:
        return self._codec() is not None

    def _codec(self) -> Any:
        codecs = jvm_of(self.spark).org.apache.hadoop.io.compress.CompressionCodecFactory
        return codecs(self._system.getConf()).getCodec(self._path)

    def write_bytes(self, content: bytes) -> None:
        self.write_chunks([content])

    def write_chunks(self, chunks: Iterable[bytes]) -> None:
        """Write one file from its pieces, in turn."""
        if self.is_local:
            Path(str(self)).parent.mkdir(parents=True, exist_ok=True)
            with Path(str(self)).open("wb") as file:
                file.writelines(chunks)
            return
        stream = self._system.create(self._path, True)
        try:
            for chunk in chunks:
                for start in range(0, len(chunk), PY4J_BYTES):
                    stream.write(chunk[start : start + PY4J_BYTES])
        finally:
            stream.close()

    def read_json(self) -> dict[str, Any] | None:
        """The file's JSON object, or None if it is missing or was cut short by a killed run."""
        if not self.exists():
            return None
        try:
            content = json.loads(self.read_bytes())
        except ValueError:
            return None
        return content if isinstance(content, dict) else None

    def write_json(self, content: dict[str, Any]) -> None:
        text = json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False)
        self.write_bytes(f"{text}\n".encode())

    # Parquet. A table is a folder of files, which Spark or the driver may write.

    def parquet_schema(self) -> Any:
        """The schema in one Parquet file's footer, as Java's MessageType."""
        return self._footer().getFileMetaData().getSchema()

    def parquet_rows(self) -> int | None:
        """The rows of one Parquet file, or None if its footer is damaged."""
        try:
            return sum(block.getRowCount() for block in self._footer().getBlocks())
        except Py4JJavaError:
            return None

    def _footer(self) -> Any:
        reader = getattr(jvm_of(self.spark), "org.apache.parquet.hadoop.ParquetFileReader")
        return reader.readFooter(self._system.getConf(), self._path)

    def read_table(self, schema: StructType | str | None = None) -> DataFrame:
        """Open the Parquet table here. Giving its schema saves Spark a job."""
        self._check_rows()
        reader = self.spark.read.schema(schema) if schema else self.spark.read
        # The table may be read after a job's settings are undone, and Spark 3.5 would then refuse
        # ancient dates.
        return reader.option("datetimeRebaseMode", "CORRECTED").parquet(self.pattern)

    def write_table(self, frame: DataFrame, *aggregates: Column, **options: str) -> dict[str, Any]:
        """Have Spark write the table here. Returns named aggregates of it, from the same pass."""
        observation = Observation()
        observed = frame.observe(observation, F.count("*").alias("_written"), *aggregates)
        observed.write.options(**options).parquet(self.uri, mode="overwrite")
        totals = dict(observation.get)
        self.record_rows(totals.pop("_written"))
        return totals

    def record_rows(self, rows: int) -> None:
        """Say how many rows tasks wrote to the table here. That is checked now and at each read."""
        (self / ROW_COUNT).write_json({"rows": rows})
        self._check_rows()

    def count_rows(self) -> int | None:
        """The rows of the Parquet table here, by its files' footers; None if one is damaged."""
        rows = [part.parquet_rows() for part in self._parts()]
        return None if None in rows else sum(filter(None, rows))

    def _check_rows(self) -> None:
        written = (self / ROW_COUNT).read_json()
        if written and (found := self.count_rows()) != written["rows"]:
            raise InputError(
                f"{written['rows']:,} rows were written to {self}, but "
                f"{'not all' if found is None else f'{found:,}'} can be read back. Either an "
                "executor does not share that folder, or files in it were changed. Run the job "
                "again in a new folder that every executor shares."
            )

    def _parts(self) -> list[Location]:
        return [each.location for each in self.entries() if each.location.name.endswith(".parquet")]

    def write_rows(
        self,
        rows: pd.DataFrame | pa.Table | Iterable[pa.Table],
        part: int | None = None,
        schema: pa.Schema | None = None,
    ) -> None:
        """Write rows that the driver holds as the Parquet table here, or as one numbered part.

        The parts are read back in the order of their numbers. Several Arrow tables need a `schema`.
        """
        import pandas as pd
        import pyarrow as pa

        if isinstance(rows, pd.DataFrame):
            rows = pa.Table.from_pandas(rows, preserve_index=False)
        if isinstance(rows, pa.Table):
            schema = rows.schema if schema is None else schema
            rows = [rows]
        content = io.BytesIO()
        write_parquet(content, rows, schema)
        if part is None:
            self.delete()
        self.part(part or 0).write_bytes(content.getvalue())

    def part(self, number: int) -> Location:
        """One file of the table here."""
        return self / f"part-{number:05}.parquet"

    def read_batches(self) -> Iterator[pa.Table]:
        """The Parquet table here in its order, a few rows at a time. The first batch is empty."""
        import pyarrow as pa
        from pyarrow import parquet

        self._check_rows()
        for part in self._parts():
            with part._local_copy() as path, parquet.ParquetFile(path) as file:
                yield file.schema_arrow.empty_table()
                yield from map(pa.table, file.iter_batches())

    def read_arrow(self, columns: Sequence[str]) -> pa.Table:
        """Some columns of the Parquet table here, in the driver's memory."""
        from pyarrow import parquet

        self._check_rows()
        with self._local_copy() as folder:
            return parquet.read_table(folder, columns=list(columns), partitioning=None)

    @contextmanager
    def _local_copy(self) -> Iterator[str]:
        """Its path if it is on the driver's disk, or else that of a temporary copy there."""
        if self.is_local:
            yield str(self)
            return
        with scratch.temporary_folder() as folder:
            copy = hadoop_path(self.spark, f"file:{folder}/copy")
            self._system.copyToLocalFile(False, self._path, copy, True)
            yield f"{folder}/copy"


def write_parquet(file: Path | io.BytesIO, tables: Iterable[pa.Table], schema: pa.Schema) -> int:
    """Write Arrow tables as one Parquet file, in the driver or a task. Returns how many rows."""
    from pyarrow import parquet

    rows = 0
    with parquet.ParquetWriter(file, schema, dictionary_pagesize_limit=DICTIONARY_BYTES) as writer:
        for table in merge_small_tables((table.cast(schema) for table in tables), MIN_GROUP_ROWS):
            writer.write_table(table)
            rows += len(table)
    return rows


def merge_small_tables(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Concatenate tables that follow each other, until each has at least so many rows."""
    import pyarrow as pa

    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= rows:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
