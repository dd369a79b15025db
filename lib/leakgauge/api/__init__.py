"""The jobs as Python functions.

Each checks its keywords as its job's options, and runs that job.
"""
