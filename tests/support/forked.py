"""A command in a process of its own, forked from one that has already spent seconds importing litellm."""

import gc
import multiprocessing
import os
import resource
import runpy
import signal
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_ON_FIRST_CALL = ["litellm.litellm_core_utils.default_encoding", "litellm.proxy._types", "openai.resources"]
_ON_FIRST_CALL += ["framejury.models.hosted.calls", "numpy.random"]
_FORKS.set_forkserver_preload(
    ["framejury.cli", "framejury.engine.run", "framejury.engine.batch_rounds", *_ON_FIRST_CALL]
)


class Forked:
    """Starts at once, in a process group of its own.

    `program` is an installed command or a Python file. `room` is the size in bytes that no file may grow past.
    `terminal` is the name of one to write to.
    """

    def __init__(self, *words, program="framejury", room=None, terminal=None):
        home = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self._streams = [terminal or home / name for name in ("out", "err")]
        arguments = [program, *map(str, words)], dict(os.environ), self._streams, room
        self._process = _FORKS.Process(target=_main, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    stdout = property(lambda self: self._streams[0].read_text())
    stderr = property(lambda self: self._streams[1].read_text())
    returncode = property(lambda self: self._process.exitcode)

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, f"It still runs after {timeout} seconds."
        return self

    def until(self, condition):
        while not condition():
            assert self.returncode is None, self.stderr
            time.sleep(0.002)

    def kill(self):
        self._process.kill()

    def kill_when(self, condition, pause=0):
        """kill -9, `pause` seconds after `condition()` comes true."""
        self.until(condition)
        time.sleep(pause)
        self.kill()
        return self.wait()


def _main(words, environment, streams, room):
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the suite itself may be under nohup
    multiprocessing.current_process().daemon = False  # or it could start no workers
    gc.freeze()  # a collection would copy every page that is shared with the parent
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:  # of the test that forked first
        del os.environ[name]
    os.environ.update(environment)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOCTTY), number)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
    if room:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    sys.argv = words
    if words[0].endswith(".py"):
        runpy.run_path(words[0], run_name="__main__")
    else:
        sys.exit(entry_points(group="console_scripts")[words[0]].load()())
