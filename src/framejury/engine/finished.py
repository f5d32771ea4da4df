"""A finished run needs only its hashes checked, if nothing that it was made from has changed."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from framejury.cache.kept import Kept, code_fingerprint
from framejury.cache.store import Cache
from framejury.runs.privacy import recall
from framejury.runs.records import relative
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.schemas.call import Frame, key_in
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Manifest
from framejury.schemas.settings import FolderSettings

# Every other setting is a source. The references are in the rows, and --overwrite always computes.
_NO_SOURCES = {"references", "progress", "overwrite"}
_CHUNK = 1000  # rows


def hash_of_rows(items: Sequence[Item], home: Path) -> str:
    """Of all their fields, in their order, with each frame's content and its path from the run's folder."""

    def spelt(value: Any) -> Any:
        return [value.spec(), relative(value.path, home)] if isinstance(value, Frame) else repr(value)

    sha256 = hashlib.sha256()
    for start in range(0, len(items), _CHUNK):
        rows = [dict(item.items()) for item in items[start : start + _CHUNK]]
        sha256.update(json.dumps(rows, default=spelt, check_circular=False).encode())
    return sha256.hexdigest()


def settings_of(settings: FolderSettings) -> str:
    """Not their dump, which leaves out some paths."""
    return repr([(name, value) for name, value in settings if name not in _NO_SOURCES])


class Finished:
    """The note "these sources gave this folder". It lies in the cache, so a folder from elsewhere is never trusted."""

    def __init__(
        self, cache: Cache, out: str | Path, items: Sequence[Item], settings: FolderSettings, sources: Any
    ) -> None:
        self._cache, self._path, self._overwrite = cache, Path(out).expanduser(), settings.overwrite
        home = self._path.resolve()
        self._kept, self._name = Kept(cache.memo, code_fingerprint()), ["run", str(home)]
        self._sources = [hash_of_rows(items, home), settings_of(settings), sources]

    def find(self) -> Run | None:
        """What making the run again would return and log, if that is known."""
        if self._overwrite:
            return None
        with suppress(InputError, OSError):  # making the run says what is wrong with the folder
            stored = StoredRun(self._path).complete()
            if document := self._kept.find(self._name, self._all_sources(stored)):
                return Run(document, self._path, stored)
        return None

    def keep(self, run: Run, written: Manifest, late: Sequence[str]) -> None:
        """`late` are the warnings for `find` to log. A failed call may yet get its reply."""
        with suppress(InputError, OSError):
            stored, calls = StoredRun(self._path, check=False), run.calls
            if not calls["failed"] and stored.manifest.hashes == written.hashes:  # or another command has been here
                free = {"cost_usd": 0.0, "calls": {"sent": 0, "cached": calls["sent"] + calls["cached"], "failed": 0}}
                self._kept.keep(self._name, self._all_sources(stored), run.to_dict() | free, late)

    def _all_sources(self, stored: StoredRun) -> list[Any]:
        """The folder's listing shows a batch job, another command's draft, and a file that is in the way."""
        keys = map(key_in, stored.lines("calls.jsonl")) if stored.has("calls.jsonl") else ()
        folder = [stored.fingerprint, sorted(path.name for path in self._path.iterdir()), recall(stored.manifest)]
        return [self._sources, folder, self._cache.fingerprint(keys)]
