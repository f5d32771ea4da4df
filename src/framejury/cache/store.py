"""The cache on disk: text only, and it only grows."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import diskcache
from diskcache.core import MODE_RAW
from filelock import FileLock, Timeout

from framejury.cache.network_disk import FileStore, may_be_shared
from framejury.schemas.call import Call
from framejury.schemas.errors import RunStopped

# SQLite would fill up to 100 MB for each store as a long training goes on. The system caches the file anyway.
_LITTLE_MEMORY = {"sqlite_cache_size": 128, "sqlite_mmap_size": 0}
_AHEAD = 128  # entries read at once, at most
_FROM_KEY_ON = (
    "SELECT key, mode, value FROM Cache WHERE rowid >= (SELECT rowid FROM Cache WHERE key = ? AND raw = 1) "
    "AND raw = 1 ORDER BY rowid LIMIT ?"
)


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
    """Text under text keys, safe across processes and machines. The first value written under a key stays."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._guarded():
            self._cache: Any = (
                FileStore(folder)
                if may_be_shared(folder)
                else diskcache.Cache(
                    str(folder), disk=_TextDisk, eviction_policy="none", cull_limit=0, **_LITTLE_MEMORY
                )
            )

    def get(self, key: str) -> str | None:
        try:  # not `_guarded`, as a run from the cache would feel its cost
            value: str | None = self._cache.get(key, retry=True)
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._explained(error) from None
        return value

    def get_all(self, keys: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Those that have a value, with it. It is several times as quick as a `get` for each."""
        if isinstance(self._cache, FileStore):
            yield from ((key, value) for key in keys if (value := self.get(key)) is not None)
            return
        keys = iter(keys)
        with self._guarded(), closing(sqlite3.connect(self.folder / diskcache.core.DBNAME, timeout=60)) as database:
            while some := list(islice(keys, 900)):
                marks = ",".join("?" * len(some))
                yield from database.execute(f"SELECT key, value FROM Cache WHERE key IN ({marks}) ORDER BY key", some)

    def replace(self, key: str, value: str) -> None:
        """For the memo alone."""
        with self.transaction():
            self._cache.delete(key)
            self._cache.add(key, value)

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


class _ReadAhead(TextStore):
    """For values that never change. A run asks for them in about the order of writing, so one query serves many."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._ahead: dict[str, str] = {}
        self._hits = 0  # since the last read. The next is sized by them, so that any other order wastes little.

    def get(self, key: str) -> str | None:
        if (value := self._ahead.get(key)) is not None:
            self._hits += 1
            return value
        if not isinstance(self._cache, FileStore):
            with suppress(sqlite3.Error):  # the plain `get` explains it, if it is about this entry
                size = min(4 + 2 * self._hits, _AHEAD)
                if not (rows := self._cache._sql(_FROM_KEY_ON, (key, size)).fetchall()):
                    return None
                self._hits, self._ahead = 0, self._ahead if len(self._ahead) < 4 * _AHEAD else {}
                self._ahead |= {name: text for name, mode, text in rows if mode == MODE_RAW and isinstance(text, str)}
        return self._ahead.get(key) or super().get(key)

    def close(self) -> None:
        self._ahead = {}
        super().close()


class Cache:
    """Raw replies by key, and beside them a memo of what is only slow to recompute, such as file hashes.

    Servers may share a model's name, and so a key. Each one's reply has a slot of its own: KEY, KEY/1 and so on.
    The first may have no server, if it was imported from a run or stored before 0.2.0.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or default_folder()).expanduser()
        self._calls = _ReadAhead(self.folder / "calls")
        self._servers = _ReadAhead(self.folder / "servers")  # by slot
        self.memo = TextStore(self.folder / "memo")

    def get(self, key: str, server: str | None = None, claim: bool = True) -> Call | None:
        """That server's reply, or else one that has no server. With `claim`, it is that server's from now on."""
        if server is None:
            return self._load(key)
        for slot, owner in self._owned(key):
            if owner == server:
                return self._load(slot)
        call = self._load(key)
        return call if call and (self._take(key, server) if claim else not self._servers.get(key)) else None

    def add(self, call: Call, server: str | None = None) -> Call:
        """Store a call, and return the one now in its place: `call` itself, unless another came first."""
        slot = call.key
        if server is not None:
            first = None if self._servers.get(slot) else self._load(slot)
            skipped = 1 if first and not same_reply(first, call) else 0
            slot = next(one for one in _slots(call.key, skipped) if self._take(one, server))
        return call if self._calls.add(slot, call.line) else self._load(slot) or call

    def servers(self, key: str) -> list[str]:
        """Those that have replied to this request."""
        return [owner for _, owner in self._owned(key)]

    def fingerprint(self, keys: Iterable[str]) -> str:
        """A hash of every reply to these requests, and of the servers that they are from."""
        sha256, left = hashlib.sha256(), sorted(keys)
        for number in count():
            slots = {f"{key}/{number}" if number else key: key for key in left}
            owners = dict(self._servers.get_all(slots))
            for slot, line in self._calls.get_all(owners if number else slots):
                sha256.update(f"{slot} {owners.get(slot)} {line}\n".encode(errors="replace"))
            if not (left := [slots[slot] for slot in owners] if number else left):
                break
        return sha256.hexdigest()

    def entries(self) -> Iterator[tuple[str, str | None]]:
        """Every stored call, unchecked, oldest first, with its server."""
        return ((line, self._servers.get(slot)) for slot in self._calls.keys() if (line := self._calls.get(slot)))  # noqa: SIM118

    def lines(self) -> Iterator[str]:
        """As `entries`, without the servers."""
        return filter(None, map(self._calls.get, self._calls.keys()))

    def _owned(self, key: str) -> Iterator[tuple[str, str]]:
        for slot in _slots(key):
            if owner := self._servers.get(slot):
                yield slot, owner
            elif slot != key:
                return

    def _take(self, slot: str, server: str) -> bool:
        return self._servers.add(slot, server) or self._servers.get(slot) == server

    def _load(self, slot: str) -> Call | None:
        line = self._calls.get(slot)
        try:
            return None if line is None else Call.load(line, slot.partition("/")[0])
        except ValueError as error:
            raise _damaged(self.folder, f"entry {slot[:12]}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.close()
        self._servers.close()
        self.memo.close()


def same_reply(one: Call, other: Call) -> bool:
    return (one.reply.text, one.reply.finish) == (other.reply.text, other.reply.finish)


def _slots(key: str, start: int = 0) -> Iterator[str]:
    return (f"{key}/{number}" if number else key for number in count(start))


def _damaged(folder: Path, cause: object) -> RunStopped:
    return RunStopped(
        f"The cache in {folder} is damaged ({cause}), and was left as it is. Choose a new one with --cache DIR, "
        "and refill it from your run folders or an export with 'framejury cache import'."
    )


class Claims:
    """Which command is requesting which question, so that commands that share a cache pay for each once.

    A claim holds while its command holds a lock file. The system frees that lock however the command ends.
    """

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
