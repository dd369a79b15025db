import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("flag", "code"), [("--help", 0), ("--no-such-flag", 2)])
def test_the_exit_code_outlives_a_closed_pipe(flag, code):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "leakgauge", "design", flag]
    done = subprocess.run(command, stdout=writing, stderr=writing, check=False)
    os.close(writing)
    assert done.returncode == code
