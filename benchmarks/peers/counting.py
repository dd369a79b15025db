"""The peer of `benchmark small`, for spark-submit: start Spark, and count some files' rows."""

import sys

from pyspark.sql import SparkSession

if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    for path in sys.argv[1:]:
        print(spark.read.csv(path, header=True).count())
    spark.stop()
