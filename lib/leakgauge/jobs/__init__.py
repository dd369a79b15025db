"""What happens around every job, in the same way for a command and for a Python call.

`catalog` says where each job lives. `command_line` and `python_calls` turn flags or keywords into
its settings. `running` runs it into a result folder, `gate` gives the verdict, and `next_step`
suggests what to do then. `result` is what a Python caller gets back.
"""
