"""Which command is requesting which question, so that commands that share a cache pay for each once."""

from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from framejury.cache.store import TextStore
from framejury.schemas.errors import RunStopped


class Claims:
    """A claim holds while its command holds a lock file. The system frees that lock however the command ends."""

    def __init__(self, cache_folder: Path) -> None:
        self._folder, self._name = cache_folder / "claims", uuid4().hex
        self._store = TextStore(self._folder)
        self._lock = self._lock_of(self._name)
        self._lock.acquire()
        self._held: set[str] = set()

    def take(self, key: str) -> bool:
        """Claim a question, unless a running command has."""
        while key not in self._held and not self._store.add(key, self._name):
            if owner := self._store.get(key):
                if self._is_running(owner):
                    return False
                self._store.discard([key], owner)
        self._held.add(key)
        return True

    def release(self, key: str) -> None:
        """For a question that got no answer. An answered one is found in the cache, so its claim waits for `close`."""
        self._held.discard(key)
        self._store.discard([key], self._name)

    def release_all(self) -> None:
        self._store.discard(self._held, self._name)
        self._held.clear()

    def close(self) -> None:
        with suppress(RunStopped, OSError):  # claims that stay are void once the lock is free
            self.release_all()
        self._lock.release()
        self._store.close()
        self._is_running(self._name)

    def _is_running(self, name: str) -> bool:
        """If it is not, its lock file is removed."""
        try:
            with (lock := self._lock_of(name)).acquire(blocking=False):
                pass
        except Timeout:
            return True
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        return False

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self._folder / f"{Path(name).name}.lock", thread_local=False)
