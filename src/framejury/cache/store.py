"""The cache on disk: text only, and it only grows."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import diskcache
from diskcache.core import MODE_RAW

from framejury.schemas.call import Call
from framejury.schemas.errors import RunStopped


def default_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("FRAMEJURY_CACHE") or user_cache_path("framejury"))


class _TextDisk(diskcache.Disk):  # type: ignore[misc]
    """The stock classes unpickle what they read. This one keeps text, inside the database."""

    def store(self, value: str, read: bool, key: Any = None) -> tuple[int, int, None, str]:
        return 0, MODE_RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> str:
        return self.get(value, mode == MODE_RAW)

    def get(self, key: Any, raw: bool) -> str:
        if not raw or not isinstance(key, str):
            raise sqlite3.DatabaseError("an entry is not text")
        return key


class TextStore:
    """Text under text keys, safe across processes. The first value written under a key stays."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._guarded():
            self._cache = diskcache.Cache(str(folder), disk=_TextDisk, eviction_policy="none", cull_limit=0)

    def get(self, key: str) -> str | None:
        try:  # not `_guarded`, as a run from the cache would feel its cost
            value: str | None = self._cache.get(key, retry=True)
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._explained(error) from None
        return value

    def add(self, key: str, value: str) -> bool:
        with self._guarded():
            return bool(self._cache.add(key, value, retry=True))

    def discard(self, keys: Iterable[str], value: str) -> None:
        """Remove those of `keys` that still hold `value`."""
        with self.transaction():
            for key in keys:
                if self._cache.get(key) == value:
                    self._cache.delete(key)

    def keys(self) -> Iterator[str]:
        with self._guarded():
            yield from self._cache

    def close(self) -> None:
        self._cache.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Many writes as one, which is quicker. Other processes cannot write until the block ends."""
        with self._guarded(), self._cache.transact(retry=True):
            yield

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> RunStopped:
        if isinstance(error, sqlite3.OperationalError | OSError):
            return RunStopped(
                f"The cache in {self.folder} cannot be used ({error}). Check that the disk has room and the "
                "folder is writable, then run the same command again. What it already holds is kept."
            )
        return _damaged(self.folder, error)


class Cache:
    """Raw replies by key, and beside them a memo of what is only slow to recompute, such as file hashes."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or default_folder()).expanduser()
        self._calls = TextStore(self.folder / "calls")
        self.memo = TextStore(self.folder / "memo")

    def get(self, key: str) -> Call | None:
        line = self._calls.get(key)
        try:
            return None if line is None else Call.load(line, key)
        except ValueError as error:
            raise _damaged(self.folder, f"entry {key[:12]}: {error}") from None

    def add(self, call: Call) -> Call:
        """Store a call, and return the one now under its key: `call` itself, unless another came first."""
        return call if self._calls.add(call.key, call.line) else self.get(call.key) or call

    def lines(self) -> Iterator[str]:
        """Every stored call, unchecked, oldest first."""
        return filter(None, map(self._calls.get, self._calls.keys()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.close()
        self.memo.close()


def _damaged(folder: Path, cause: object) -> RunStopped:
    return RunStopped(
        f"The cache in {folder} is damaged ({cause}), and was left as it is. Choose a new one with --cache DIR, "
        "and refill it from your run folders or an export with 'framejury cache import'."
    )
