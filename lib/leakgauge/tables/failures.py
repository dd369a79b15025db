"""Plain messages for the faults of a file that show only while Spark reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from leakgauge.errors import InputError
from leakgauge.tables.text.spark_reading import MAX_FIELD_CHARACTERS

# From a pattern in Java's error to what that error says about the file.
_MEANINGS = {
    "BrotliCodec|LzoCodec": "is Parquet that is compressed with Brotli or LZO, which this Spark "
    "lacks. Write it again with Snappy or Zstandard",
    "BYTE_STREAM_SPLIT": "is Parquet with the encoding BYTE_STREAM_SPLIT, which Spark cannot read. "
    "Write it again without that encoding",
    r"(?s)\A(?!.*OutOfMemory).*while reading file.*(ParquetDecodingException|PageHeader|"
    r"VectorizedColumnReader)": "is Parquet with a page that cannot be decoded, so it is probably "
    "damaged. Copy it or write it again",
    "TextParsingException": "has a stray or unclosed quote, or a field of over "
    f"{MAX_FIELD_CHARACTERS:,} characters. Quote such fields, and double the quotes in them. If "
    'the file writes a quote within quotes as \\", as Spark does, give --escape backslash',
    "Unexpected end of input stream": "is cut short: its compressed data ends early",
    "EOFException": "is cut short",
    "CANNOT_READ_FILE_FOOTER|is not a Parquet file": "holds a file that is not complete Parquet",
    "UnsupportedEncodingException": "needs an --encoding that Java knows by that name",
    "Permission denied|AccessDenied": "may not be read by this user",
    "not a gzip file|incorrect header check|ZipException|crc check": "is not complete gzip data",
    "Illegal file pattern": "is neither a file nor a valid wildcard pattern",
    "native zStandard library": "is compressed with Zstandard, which this Spark lacks; unpack it",
}


@contextmanager
def explaining_read_failures(source: str) -> Iterator[None]:
    """Turn the Java errors that a bad file causes into an `InputError` that names the file."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        for sign, meaning in _MEANINGS.items():
            if re.search(sign, str(error)):
                line = re.search(r"\bline=(\d+)", str(error))
                near = f" (near line {int(line[1]) + 1})" if line else ""
                raise InputError(f"{source}{near} {meaning}.") from error
        raise
