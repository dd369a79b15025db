"""What every job needs in order to run.

Before Java starts, installation.py checks what is installed, and submission.py makes the command
from spark_settings.py and packing.py. session.py then starts Spark, which spark.py and workers.py
help to use. A run keeps its files (storage.py) in a workspace from which it can resume, in private
scratch folders, and at last in a result folder, which it holds by a lease and knows again by its
identity. monitoring.py shows how it is going.
"""
