"""The types of the functions' keywords, under the names that the signatures show."""

from collections.abc import Iterable, Mapping
from os import PathLike

import pandas as pd
from pyspark.sql import DataFrame

Path = str | PathLike[str]
Data = pd.DataFrame | DataFrame | Path
Names = str | Iterable[str]  # text is split at its commas, as on the command line
Values = str | float | Iterable[str | float]
Numbers = str | float | Iterable[float]
Renames = Names | Mapping[str, str | int]
TextByTable = str | Mapping[str, str]
NumberByTable = int | Mapping[str, int]
