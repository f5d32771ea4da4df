"""Timing a command as a whole process, start-up included. Linux and macOS."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds, user and system, with the children that it waited for
    peak_mb: float  # see `measure`; on Linux never under the caller's own, so keep the caller small
    output: str


def _sample(pid: int, sums: list[int], ended: threading.Event) -> None:
    """Add the resident bytes of a process and all its children to `sums`, every 10 ms."""
    family: list[psutil.Process] = []
    for turn in count():
        with suppress(psutil.Error):
            if turn % 20 == 0:  # finding the children is slow
                family = [first := psutil.Process(pid), *first.children(recursive=True)]
            sums.append(sum(one.memory_info().rss for one in family))
        if ended.wait(0.01):
            return


def measure(
    command: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path | None = None, together: bool = False
) -> Measured:
    """Run `command` with `env` added to the environment. A failure ends the benchmark: its time would mean nothing.

    The peak is that of its largest process or, with `together`, of all its processes at once.
    """
    words, environment = [str(word) for word in command], {**os.environ, **(env or {})}
    # An installed package has its bytecode; without this an editable one would be compiled in every run.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=output, stderr=errors, env=environment, cwd=cwd)
        sums, ended = [0], threading.Event()
        if together:
            threading.Thread(target=_sample, args=(process.pid, sums, ended), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} exited {process.returncode}:\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        peak = max(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), *sums)
        return Measured(wall, usage.ru_utime + usage.ru_stime, peak / 1e6, output.read())
