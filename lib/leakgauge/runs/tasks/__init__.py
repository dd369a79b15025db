"""Running NumPy code in Spark's tasks."""
