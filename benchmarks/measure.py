"""Timing a command as a whole process, start-up included. Linux and macOS."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds, user and system, with the children that it waited for
    peak_mb: float  # of the largest single process; on Linux never under the caller's own, so keep the caller small
    output: str


def measure(command: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Measured:
    """Run `command` with `env` added to the environment. A failure ends the benchmark: its time would mean nothing."""
    words, environment = [str(word) for word in command], {**os.environ, **(env or {})}
    # An installed package has its bytecode; without this an editable one would be compiled in every run.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=output, stderr=errors, env=environment, cwd=cwd)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} exited {process.returncode}:\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measured(wall, usage.ru_utime + usage.ru_stime, peak / 1e6, output.read())
