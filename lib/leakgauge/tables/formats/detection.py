"""What kind of file an input is, by its first bytes or by the ending of its name."""

from __future__ import annotations

import re
from dataclasses import dataclass

from leakgauge.errors import InputError
from leakgauge.runs.storage import PARQUET_MAGIC

START_BYTES = 1024

_EXPORT = "Export the table as CSV or Parquet, and give that file."
_UNPACK = "Unpack it, and give the table that it holds."
_LIST_EDGES = "Export its edges as CSV with the columns src and dst, and give that file."
_ALONE = "Give it alone, and not among other files."


@dataclass(frozen=True)
class FileFormat:
    name: str  # as a message calls a file of it
    start: bytes  # a pattern for its first bytes
    ending: str = ""  # a pattern for the end of its name, where the bytes are not enough
    remedy: str = _ALONE  # what to do with such a file where a text table is expected


PARQUET = FileFormat(
    "a Parquet file", PARQUET_MAGIC, remedy="Keep it in a folder of Parquet files alone."
)
WORKBOOK = FileFormat("a workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0", r"\.(xls[xmb]?|ods)")
STATA = FileFormat("a Stata file", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01")
SPSS = FileFormat("an SPSS file", rb"\$FL[23]@")
SAS = FileFormat("a SAS file", rb"\x00{12}\xc2\xea\x81\x60")
SAS_TRANSPORT = FileFormat("a SAS transport file", rb"HEADER RECORD\*{7}LIB")
MATRIX_MARKET = FileFormat("a Matrix Market file", rb"%%?MatrixMarket")

READ_BY_DRIVER = (WORKBOOK, STATA, SPSS, SAS, SAS_TRANSPORT, MATRIX_MARKET)

_FORMATS = (
    PARQUET,
    *READ_BY_DRIVER,
    FileFormat(
        "an R data file", rb"RD[XA]\d\n|\x1f\x8b|BZh|\xfd7z|X\n\0", r"\.r(ds|data|da)", _EXPORT
    ),
    FileFormat(
        "a zip archive", rb"PK\x03\x04", remedy=f"{_UNPACK} A workbook's name must end in .xlsx."
    ),
    FileFormat("a 7z, RAR or xz archive", rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ", remedy=_UNPACK),
    FileFormat("a tar archive", rb".{257}ustar[\0 ]", remedy=_UNPACK),
    FileFormat("a gzip file", rb"\x1f\x8b", remedy="Unpack it, or end its name in .gz."),
    FileFormat("a bzip2 file", rb"BZh\d1AY", remedy="Unpack it, or end its name in .bz2."),
    FileFormat("a Zstandard file", rb"\x28\xb5\x2f\xfd", remedy=_UNPACK),
    FileFormat("an SQLite database", rb"SQLite format 3\0", remedy=_EXPORT),
    FileFormat("an Access database", rb"\0\x01\0\0Standard ", remedy=_EXPORT),
    FileFormat("an Arrow or Feather file", rb"ARROW1\0|FEA1", remedy=_EXPORT),
    FileFormat("an ORC file", b"ORC", r"\.orc", _EXPORT),
    FileFormat("an Avro file", rb"Obj\x01", remedy=_EXPORT),
    FileFormat("an HDF5 file", rb"\x89HDF", remedy=_EXPORT),
    FileFormat("a NumPy file", rb"\x93NUMPY", remedy=_EXPORT),
    FileFormat("a MATLAB file", rb"MATLAB \d\.\d MAT", remedy=_EXPORT),
    FileFormat("a Python pickle", rb"\x80[\x02-\x05]", remedy=_EXPORT),
    FileFormat(
        "a portable SPSS file", rb".{0,200}SPSS PORT FILE", remedy="Save it as a .sav file."
    ),
    FileFormat("a PDF document", rb"%PDF-\d", remedy=_EXPORT),
    FileFormat("JSON", rb'\s*(\{\s*"[^"\n]*"\s*:|\[\s*[\[{])', remedy=_EXPORT),
    FileFormat(
        "a GraphML or GEXF file", rb"\s*(<\?xml.{0,500})?<(graphml|gexf)", remedy=_LIST_EDGES
    ),
    FileFormat("XML or a web page", rb"(?i:\s*<(\?xml|!doctype|html))", remedy=_EXPORT),
    FileFormat("a GML file", rb"(Creator [^\n]*\n)?\s*graph\s*\[", remedy=_LIST_EDGES),
    FileFormat("a Pajek file", rb"(?i:\*(network|vertices) )", remedy=_LIST_EDGES),
    FileFormat("a DOT file", rb"(strict )?(di)?graph[^\n{]*\{\s*\n", remedy=_LIST_EDGES),
    FileFormat(
        "a pointer of Git LFS", rb"version \S+git-lfs", remedy="Fetch it with: git lfs pull"
    ),
)


def format_of(head: bytes, name: str) -> FileFormat | None:
    """The format of a file that starts with the bytes `head`, or None for a text table."""
    start = head[:START_BYTES].removeprefix(b"\xef\xbb\xbf")
    for candidate in _FORMATS:
        if re.match(candidate.start, start, re.DOTALL) and re.search(
            f"{candidate.ending}$", name.lower()
        ):
            return candidate
    return None


def refuse_unless_text(head: bytes, source: str) -> None:
    if found := format_of(head, source):
        raise InputError(f"{source} is {found.name}, not a text table. {found.remedy}")
