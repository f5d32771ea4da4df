"""An installed command in a process of its own, forked from one that has already spent seconds importing litellm."""

import gc
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_ON_FIRST_CALL = ["litellm.litellm_core_utils.default_encoding", "litellm.proxy._types", "openai.resources"]
_FORKS.set_forkserver_preload(
    ["framejury.cli", "framejury.engine.run", "framejury.engine.batch_rounds", *_ON_FIRST_CALL]
)


class Forked:
    """Starts at once. `room` is the size in bytes that no file may grow past."""

    def __init__(self, *words, program="framejury", room=None):
        self._home = Path(tempfile.mkdtemp(dir=Path.cwd()))
        arguments = [program, *map(str, words)], dict(os.environ), self._home, room
        self._process = _FORKS.Process(target=_main, args=arguments, daemon=True)
        self._process.start()

    def wait(self):
        self._process.join()
        self.returncode = self._process.exitcode
        self.stdout, self.stderr = ((self._home / name).read_text() for name in ("out", "err"))
        return self

    def kill(self):
        self._process.kill()

    def kill_when(self, condition, pause=0):
        """kill -9, `pause` seconds after `condition()` comes true."""
        while not condition():
            assert self._process.is_alive(), self.wait().stderr
            time.sleep(0.002)
        time.sleep(pause)
        self.kill()
        return self.wait()


def _main(words, environment, home, room):
    gc.freeze()  # a collection would copy every page that is shared with the parent
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:  # of the test that forked first
        del os.environ[name]
    os.environ.update(environment)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(home / name, os.O_WRONLY | os.O_CREAT), number)
    if room:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    sys.argv = words
    sys.exit(entry_points(group="console_scripts")[words[0]].load()())
