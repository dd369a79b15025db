"""The jobs as Python functions. Each checks its keywords as options, and runs its job's code."""
