"""What batch jobs remember between commands, so that no other command buys their replies too."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from framejury.models.batch import BATCHES
from framejury.models.faults import Fault, overflows_context, refused_default
from framejury.schemas.hashing import digest
from framejury.schemas.privacy import WITHHELD

_STATE, _REQUESTS = ".job.json", ".requests.jsonl"


class Job(BaseModel):
    """The state of one batch job."""

    name: str
    judge: str
    dropped: list[str]
    max_tokens: int | None = None  # for requests that were saved without a cap of their own
    requests: int = 0
    size: int = 0
    file_id: str | None = None
    batch_id: str | None = None
    status: str = "spooled"
    alone: bool = True  # no other job of this judge was with the provider when it was submitted
    adopted: bool = False  # another run submitted it, and pays for it
    collected: bool = False
    faults: dict[str, Fault] = {}  # why a request has no reply; kept until the run ends, which may take many commands

    def with_ids(self, old: str, new: str) -> "Job":
        """A copy with `new` for `old` in the provider's ids."""
        ids = {"file_id": self.file_id, "batch_id": self.batch_id}
        return self.model_copy(update={name: value.replace(old, new) for name, value in ids.items() if value})

    def public(self) -> "Job":
        """A copy for the run folder. Of each error's words, it keeps only what decides how to ask again."""
        faults = {key: one._replace(message=_gist(one)) for key, one in self.faults.items()}
        return self.model_copy(update={"faults": faults})


def _gist(fault: Fault) -> str:
    return refused_default(fault) or ("longer than the context" if overflows_context(fault) else WITHHELD)


class Room(BaseModel):
    """What a provider's queue takes from one judge. No provider says, so it is learnt from the jobs it refuses."""

    requests: int  # in a job
    jobs: int = 1  # at once
    refusals: int = 0  # in a row, of a job that cannot be split


class Ledger(BaseModel):
    """What an unfinished run has learnt, over all its commands."""

    rooms: dict[str, Room] = {}
    costs: dict[str, float] = {}  # by job, in USD; only in folders from before the budget kept its own ledger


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
