"""The SparkSession, result folders, checkpoints and progress."""
