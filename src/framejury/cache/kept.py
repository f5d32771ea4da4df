"""Results that are kept in the cache's memo, so that the same work is never done twice.

A result has a `name`, and each name holds only its latest result. It is used while its `sources` are the same: all that
it was computed from, by content. Our own files and the installed libraries are sources of every result.
"""

import hashlib
import json
import logging
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from framejury.cache.store import TextStore, default_folder
from framejury.files import file_sha256
from framejury.schemas import versions
from framejury.schemas.errors import Notice, RunStopped
from framejury.schemas.hashing import digest

T = TypeVar("T")

log = logging.getLogger("framejury")

PACKAGE = Path(__file__).parents[1]
_LARGEST = 200_000_000  # characters; SQLite refuses a text of five times as many
_current: ContextVar["Kept | None"] = ContextVar("kept", default=None)


class Kept(NamedTuple):
    """Results are JSON, with the warnings that go with them. A memo that cannot be used only costs time."""

    memo: TextStore
    code: str | None  # see `code_fingerprint`

    def find(self, name: Any, sources: Any) -> Any:
        """The result, or None. It logs the result's warnings again."""
        with suppress(RunStopped):
            seal, _, text = (self.memo.get(f"kept:{digest(name)}") or "").partition(" ")
            if self.code and seal == self._seal(sources, text):
                result, warnings = json.loads(text)
                for words, *problem in warnings:
                    log.warning(Notice(words, *problem) if problem else words)
                return result
        return None

    def keep(self, name: Any, sources: Any, result: Any, warnings: Sequence[str]) -> None:
        text = json.dumps([result, [[one, one.problem] if isinstance(one, Notice) else [one] for one in warnings]])
        if len(text) < _LARGEST and self.code and self.code == code_fingerprint():
            with suppress(RunStopped):
                self.memo.replace(f"kept:{digest(name)}", f"{self._seal(sources, text)} {text}")

    def _seal(self, sources: Any, text: str) -> str:
        """It fits no other sources, and no damaged text."""
        sha256 = hashlib.sha256(digest([self.code, sources]).encode())
        sha256.update(text.encode(errors="replace"))
        return sha256.hexdigest()


@contextmanager
def keeping(cache: Path | None) -> Iterator[None]:
    """In this block, `kept` uses that cache. Anywhere else, as in `replay`, it computes."""
    with closing(TextStore(Path(cache or default_folder()).expanduser() / "memo")) as memo:
        token = _current.set(Kept(memo, code_fingerprint()))
        try:
            yield
        finally:
            _current.reset(token)


def kept(name: Any, sources: Any, compute: Callable[[], T]) -> T:
    """What `compute` gives, which must come back from JSON as it was."""
    if (store := _current.get()) is None:
        return compute()
    sources, thread, warnings = [sources, log.isEnabledFor(logging.WARNING)], threading.get_ident(), []
    if (found := store.find(name, sources)) is not None:
        return found  # type: ignore[no-any-return]

    def hear(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno == logging.WARNING:
            warnings.append(record.msg if isinstance(record.msg, Notice) else record.getMessage())
        return True

    log.filters.insert(0, hear)  # ahead of those that hold a warning back, or reword it
    try:
        result = compute()
    finally:
        log.removeFilter(hear)
    store.keep(name, sources, result, warnings)
    return result


def code_fingerprint() -> str | None:
    """A hash of the package's files and of every library's version, as an editable install changes with no release.

    It is None if any has changed since this process imported us: the code that runs may then be other than the files.
    """
    libraries: list[os.DirEntry[str]] = []
    for folder in sys.path:
        with suppress(OSError), os.scandir(folder or ".") as entries:
            libraries += [entry for entry in entries if entry.name.endswith((".dist-info", ".egg-info"))]
    try:
        own = tuple(sorted((entry.path, _changed(entry)) for entry in _files(PACKAGE)))
        if max([*(time for _, time in own), *map(_changed, libraries)], default=versions.IMPORTED) >= versions.IMPORTED:
            return None
        return digest([sys.version, platform.machine(), sorted({one.name for one in libraries}), _contents(own)])
    except OSError:  # as when the package is in a zip
        return None


def _files(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        if entry.name != "__pycache__":
            yield from _files(entry.path) if entry.is_dir() else [entry]


def _changed(entry: os.DirEntry[str]) -> float:
    return max(entry.stat().st_mtime, entry.stat().st_ctime)


@lru_cache(maxsize=1)
def _contents(files: tuple[tuple[str, float], ...]) -> str:
    return digest({os.path.relpath(path, PACKAGE): file_sha256(Path(path)) for path, _ in files})
