"""METEOR without Java: version 1.5 (Denkowski and Lavie 2014) and the original (Banerjee and Lavie 2005)."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

# Numba would import SciPy if it could, and METEOR has no use for it.
_PROGRAM = f"import gc, sys; gc.disable(); sys.modules['scipy'] = None; from {__name__}.scores import serve; serve()"
_idle: list[Popen[bytes]] = []


@contextmanager
def second_process(metrics: Iterable[str]) -> Iterator[None]:
    """For the command line: it loads Numba while this process reads the data, and then takes one job of `submit`.

    A thread would not help, as most of that work holds the interpreter's lock.
    """
    names = {name.strip().lower() for listed in metrics for name in listed.split(",")}
    wanted = names & {"meteor", "meteor-2005", "soda-c"} == {"meteor"}  # the others would load Numba here as well
    with ExitStack() as stack:
        if wanted and (os.cpu_count() or 1) > 1 and "numpy" not in sys.modules:  # else there is no start-up to overlap
            env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
            command = [sys.executable, "-P", "-c", _PROGRAM]
            with suppress(OSError):
                process = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env))
                _idle.append(process)
                stack.callback(process.kill)
                stack.callback(_idle.clear)
        yield


def submit(*job: Any) -> Callable[[], Any]:
    """A function that waits for the result. It gives None after any failure: the caller then meets the error itself."""
    if not _idle:
        return lambda: None
    process: Any = _idle.pop()
    with suppress(OSError), process.stdin:
        process.stdin.write(pickle.dumps(job))

    def result() -> Any:
        with suppress(Exception):
            return pickle.load(process.stdout)

    return result
