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
class Format:
    name: str  # as a message calls a file of it
    start: bytes  # a pattern for its first bytes
    ending: str = ""  # a pattern for the end of its name, where those do not tell
    remedy: str = _ALONE


PARQUET = Format(
    "a Parquet file", PARQUET_MAGIC, remedy="Keep it in a folder of Parquet files alone."
)
WORKBOOK = Format("a workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0", r"\.(xls[xmb]?|ods)")
STATA = Format("a Stata file", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01")
SPSS = Format("an SPSS file", rb"\$FL[23]@")
SAS = Format("a SAS file", rb"\x00{12}\xc2\xea\x81\x60")
SAS_TRANSPORT = Format("a SAS transport file", rb"HEADER RECORD\*{7}LIB")
MATRIX_MARKET = Format("a Matrix Market file", rb"%%?MatrixMarket")

READ_WHOLE = (WORKBOOK, STATA, SPSS, SAS, SAS_TRANSPORT, MATRIX_MARKET)  # by the driver

_FORMATS = (
    PARQUET,
    *READ_WHOLE,
    Format("an R data file", rb"RD[XA]\d\n|\x1f\x8b|BZh|\xfd7z|X\n\0", r"\.r(ds|data|da)", _EXPORT),
    Format(
        "a zip archive", rb"PK\x03\x04", remedy=f"{_UNPACK} A workbook's name must end in .xlsx."
    ),
    Format("a 7z, RAR or xz archive", rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ", remedy=_UNPACK),
    Format("a tar archive", rb".{257}ustar[\0 ]", remedy=_UNPACK),
    Format("a gzip file", rb"\x1f\x8b", remedy="Unpack it, or end its name in .gz."),
    Format("a bzip2 file", rb"BZh\d1AY", remedy="Unpack it, or end its name in .bz2."),
    Format("a Zstandard file", rb"\x28\xb5\x2f\xfd", remedy=_UNPACK),
    Format("an SQLite database", rb"SQLite format 3\0", remedy=_EXPORT),
    Format("an Access database", rb"\0\x01\0\0Standard ", remedy=_EXPORT),
    Format("an Arrow or Feather file", rb"ARROW1\0|FEA1", remedy=_EXPORT),
    Format("an ORC file", b"ORC", r"\.orc", _EXPORT),
    Format("an Avro file", rb"Obj\x01", remedy=_EXPORT),
    Format("an HDF5 file", rb"\x89HDF", remedy=_EXPORT),
    Format("a NumPy file", rb"\x93NUMPY", remedy=_EXPORT),
    Format("a MATLAB file", rb"MATLAB \d\.\d MAT", remedy=_EXPORT),
    Format("a Python pickle", rb"\x80[\x02-\x05]", remedy=_EXPORT),
    Format("a portable SPSS file", rb".{0,200}SPSS PORT FILE", remedy="Save it as a .sav file."),
    Format("a PDF document", rb"%PDF-\d", remedy=_EXPORT),
    Format("JSON", rb'\s*(\{\s*"[^"\n]*"\s*:|\[\s*[\[{])', remedy=_EXPORT),
    Format("a GraphML or GEXF file", rb"\s*(<\?xml.{0,500})?<(graphml|gexf)", remedy=_LIST_EDGES),
    Format("XML or a web page", rb"(?i:\s*<(\?xml|!doctype|html))", remedy=_EXPORT),
    Format("a GML file", rb"(Creator [^\n]*\n)?\s*graph\s*\[", remedy=_LIST_EDGES),
    Format("a Pajek file", rb"(?i:\*(network|vertices) )", remedy=_LIST_EDGES),
    Format("a DOT file", rb"(strict )?(di)?graph[^\n{]*\{\s*\n", remedy=_LIST_EDGES),
    Format("a pointer of Git LFS", rb"version \S+git-lfs", remedy="Fetch it with: git lfs pull"),
)


def format_of(head: bytes, name: str) -> Format | None:
    """None stands for a text table."""
    start = head[:START_BYTES].removeprefix(b"\xef\xbb\xbf")
    for own in _FORMATS:
        if re.match(own.start, start, re.DOTALL) and re.search(f"{own.ending}$", name.lower()):
            return own
    return None


def refuse_unless_text(head: bytes, source: str) -> None:
    if found := format_of(head, source):
        raise InputError(f"{source} is {found.name}, and no text table. {found.remedy}")
