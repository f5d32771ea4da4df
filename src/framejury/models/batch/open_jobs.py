"""The batch jobs that any run on this cache has open, so that no other command buys their replies too."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from framejury.models.batch import BATCHES
from framejury.schemas.hashing import digest

_STATE, _REQUESTS = ".job.json", ".requests.jsonl"


class OpenJobs:
    """While a job is open, the cache has a copy of its state and its requests, in a folder for its server."""

    def __init__(self, cache: Path) -> None:
        self._home = cache / BATCHES
        self._keys: dict[Path, set[str]] = {}  # by each job's state file

    def folder(self, server: str | None) -> Path:
        return self._home / f"open-{digest(server)[:16]}"

    def holding(self, key: str, server: str | None) -> Path | None:
        """The state file of the open job that has this request."""
        for state in [*self.folder(server).glob(f"*{_STATE}"), *self._unlisted]:
            with suppress(FileNotFoundError):  # it is collected
                if state not in self._keys:
                    with requests_of(state).open(encoding="utf-8") as file:
                        self._keys[state] = {json.loads(line)[0] for line in file}
                if key in self._keys[state] and state.exists():
                    return state
        return None

    def remove(self, job: str, server: str | None) -> None:
        for state in [self.folder(server) / f"{job}{_STATE}", *self._unlisted]:
            if state.name == f"{job}{_STATE}":
                state.unlink(missing_ok=True)
                requests_of(state).unlink(missing_ok=True)

    @cached_property
    def _unlisted(self) -> list[Path]:
        """Open jobs that 0.1.0 filed in the cache by their run's identity, which has changed since."""
        found = []
        for state in self._home.glob(f"*/*{_STATE}"):
            with suppress(OSError, ValueError):
                if (job := json.loads(state.read_bytes()))["file_id"] and "alone" not in job:  # it lacked that field
                    found.append(state)
        return found


def requests_of(state: Path) -> Path:
    """The file of a job's requests."""
    return state.with_name(state.name.removesuffix(_STATE) + _REQUESTS)
