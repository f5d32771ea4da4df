"""The store for a disk that several machines may share, where they would corrupt an SQLite database.

Each entry is a file of its own. It appears whole or not at all, and never changes, so writing it needs no lock.
"""

import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil
from filelock import FileLock

_ENTRIES = "entries"
# Any other kind is taken to be shared: that mistake only costs speed.
_LOCAL = {"apfs", "bcachefs", "btrfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "hfs", "ntfs", "overlay", "refs"}
_LOCAL |= {"tmpfs", "ufs", "vfat", "xfs", "zfs"}


def may_be_shared(folder: Path) -> bool:
    """A folder that has been used as one stays so, also on the machine that serves the disk, and in a copy."""
    folder.mkdir(parents=True, exist_ok=True)  # which also mounts a disk that is mounted on demand
    if (folder / _ENTRIES).is_dir():
        return True
    place = folder.resolve()
    disks = [disk for disk in psutil.disk_partitions(all=True) if place.is_relative_to(disk.mountpoint)]
    disk = max(reversed(disks), key=lambda disk: len(disk.mountpoint), default=None)  # a later mount hides an earlier
    return disk is None or disk.fstype.lower() not in _LOCAL or "remote" in disk.opts.split(",")


class FileStore:
    """It has the methods of `diskcache.Cache` that `TextStore` uses, and takes over that class's database."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / _ENTRIES
        self._folder.mkdir(exist_ok=True)
        self._take_over([path for path in (folder / "cache.db", folder / "cache.db-wal") if path.exists()])

    def get(self, key: str, retry: bool = True) -> str | None:
        try:
            return self._read(self._path(key))[1]
        except FileNotFoundError:
            return None

    def add(self, key: str, value: str, retry: bool = True) -> bool:
        if (path := self._path(key)).exists():
            return False
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f"{uuid4().hex}.draft")
        try:
            with draft.open("w", encoding="ascii") as file:
                json.dump([key, value], file)
                file.flush()
                os.fsync(file.fileno())
            return _publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[str]:
        """The keys, oldest first."""
        return (self._read(path)[0] for path in sorted(self._folder.glob("*/*.json"), key=os.path.getmtime))

    def transact(self, retry: bool = True) -> FileLock:
        return FileLock(self._folder / "transaction.lock")

    def close(self) -> None:
        """Nothing stays open."""

    def _path(self, key: str) -> Path:
        name = hashlib.sha256(key.encode()).hexdigest()
        return self._folder / name[:2] / f"{name}.json"

    def _read(self, path: Path) -> tuple[str, str]:
        with suppress(ValueError):
            match json.loads(path.read_bytes()):
                case [str(key), str(value)]:
                    return key, value
        raise sqlite3.DatabaseError(f"{path} is not an entry")

    def _take_over(self, files: list[Path]) -> None:
        """The database is only copied, and never opened here. It is read again if an earlier release adds to it."""
        state = "-".join(f"{stat.st_size}-{stat.st_mtime_ns}" for stat in map(os.stat, files))
        if not files or (done := self._folder / f"database-{state}").exists():
            return
        with TemporaryDirectory() as scratch:
            for path in files:
                shutil.copyfile(path, Path(scratch, path.name))
            with closing(sqlite3.connect(Path(scratch, "cache.db"))) as database:
                if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'Cache'").fetchone():
                    for key, value in database.execute("SELECT key, value FROM Cache ORDER BY rowid"):
                        if not (isinstance(key, str) and isinstance(value, str)):
                            raise sqlite3.DatabaseError("an entry is not text")
                        self.add(key, value)
        done.touch()


def _publish(draft: Path, path: Path) -> bool:
    """Give the draft its name, unless another writer came first. A link does that in one step, even over NFS."""
    try:
        path.hardlink_to(draft)
    except OSError:  # the name is taken, or the disk has no links, as with some Windows shares
        if path.exists():
            return path.samefile(draft)  # NFS may repeat a request that has succeeded
        draft.replace(path)
    return True
