import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from leakgauge.runs.hashing import xxhash64


def test_the_hash_is_sparks(spark):
    rows = [(0, 0.5, ""), (-7, -3.25, "Zoë 東京"), (2**31 - 1, 1e30, "x" * 70)]
    seed = F.lit(2**40)
    expected = (
        spark.createDataFrame(rows, "id int, value float, text string")
        .select(
            F.xxhash64(seed, F.lit("edges"), "id", "value"),
            F.xxhash64(seed, F.lit(3), "text"),
        )
        .collect()
    )
    ids, values, texts = zip(*rows, strict=True)
    ids, values, texts = (
        np.array(ids, np.int32),
        np.array(values, np.float32),
        pa.chunked_array([texts]),
    )
    found = [
        xxhash64(np.int64(2**40), "edges", ids, values).view(np.int64),
        xxhash64(np.int64(2**40), np.int32(3), texts).view(np.int64),
    ]
    assert np.transpose(found).tolist() == list(map(list, expected))
