"""What every job needs to run: the SparkSession, files, result folders, resuming and progress."""
