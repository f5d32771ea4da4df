"""What the batches/ folder remembers between commands."""

from pydantic import BaseModel

from framejury.models.faults import Fault, overflows_context, refused_default
from framejury.schemas.privacy import WITHHELD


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
