"""What a provider's batch protocol must offer."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from framejury.models.hosted.provider import connection, litellm
from framejury.schemas.settings import Model


class Progress(NamedTuple):
    """How far a batch is. Its status is "failed" if the provider refused it as a whole."""

    status: str
    ended: bool
    files: tuple[str, ...] = ()  # where its results are
    error: str = ""
    queue_full: bool = False


class Rejected(Exception):
    """A provider's error, in the shape that `classify` reads."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


class Undecided(Exception):
    """A batch that is still running may be the one that is looked for."""


class BatchApi(ABC):
    """The batches of one model. Nothing here retries: a batch that is created twice is paid for twice."""

    key: str

    def __init__(self, model: Model) -> None:
        given = connection(model)
        self.name, self.host, *_ = litellm.get_llm_provider(model.name, api_base=model.api_base)
        self.given: dict[str, str] = {name: given[name] for name in ("api_base", "api_key") if name in given}
        self.headers: dict[str, str] = given.get("extra_headers", {})

    def parameters(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings under the provider's names, as litellm would send them live."""
        named = litellm.utils.get_optional_params(self.name, custom_llm_provider=self.host, **settings)
        return {name: value for name, value in named.items() if name not in ("stream", "json_mode", "max_retries")}

    def request_id(self, job: str, key: str) -> str:
        """What the request with this cache key is called in a job."""
        return key

    @abstractmethod
    def line(self, request_id: str, messages: list[Any], parameters: dict[str, Any]) -> dict[str, Any]:
        """One request, as a job holds it."""

    @abstractmethod
    async def upload(self, job: str, content: bytes) -> str:
        """Do what is free, and return the id by which `find` would know the batch."""

    @abstractmethod
    async def create(self, file_id: str, content: bytes) -> str:
        """Start the batch, and return its id."""

    @abstractmethod
    def is_queue_full(self, error: Exception) -> bool:
        """Whether `create` failed because the account has no room for this batch."""

    @abstractmethod
    async def find(self, file_id: str, requests: int, others: set[str]) -> str | None:
        """The batch that `create` started, if its answer was lost. The ids in `others` are known not to be it."""

    @abstractmethod
    async def progress(self, batch_id: str) -> Progress:
        """Ask about a batch."""

    @abstractmethod
    def results(self, file: str) -> AsyncIterator[tuple[str | None, dict[str, Any]]]:
        """Each result with its request's id, in any order."""

    @abstractmethod
    def response(self, result: dict[str, Any]) -> Any:
        """A result as litellm gives a live one. Raises `Rejected` for a request that failed."""
