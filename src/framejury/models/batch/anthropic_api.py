"""Anthropic's Message Batches, through its own client. litellm writes the requests and reads the replies."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import httpx

from framejury.models.batch.api import BatchApi, Progress, Rejected, Undecided
from framejury.models.hosted.provider import litellm
from framejury.schemas.errors import missing_extra
from framejury.schemas.settings import Model

# A request's error has a type, and not the status that it would have had live.
_STATUS = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class AnthropicBatches(BatchApi):
    """There is no file, and a batch takes no label. So each request's id starts with the name of its job."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        try:
            from anthropic import AsyncAnthropic
        except ImportError:
            raise missing_extra(f"--batch with {model.name}", "anthropic") from None
        self._client_class, self._config = AsyncAnthropic, litellm.AnthropicConfig()
        self.key = self._config.get_api_key(self.given.get("api_key")) or ""
        self._base = re.sub(r"(/v1(/messages)?)?/*$", "", self._config.get_api_base(self.given.get("api_base")))

    def _client(self) -> Any:
        if not self.key:
            raise Rejected(401, "ANTHROPIC_API_KEY is not set")
        return self._client_class(api_key=self.key, base_url=self._base, max_retries=0, default_headers=self.headers)

    def request_id(self, job: str, key: str) -> str:
        return f"{job}-{key}"[:64]  # the longest that it takes

    def line(self, request_id: str, messages: list[Any], parameters: dict[str, Any]) -> dict[str, Any]:
        params = self._config.transform_request(self.name, messages, parameters, {}, {})
        return {"custom_id": request_id, "params": params}

    async def upload(self, job: str, content: bytes) -> str:
        return job

    async def create(self, file_id: str, content: bytes) -> str:
        requests, headers = list(map(json.loads, content.splitlines())), dict[str, str]()
        for request in requests:
            self._config.update_headers_with_optional_anthropic_beta(headers, request["params"])
        async with self._client() as client:
            return str((await client.messages.batches.create(requests=requests, extra_headers=headers)).id)

    def is_queue_full(self, error: Exception) -> bool:
        return getattr(error, "status_code", None) in (413, 429)

    async def find(self, file_id: str, requests: int, others: set[str]) -> str | None:
        running = False
        async with self._client() as client:
            async for batch in client.messages.batches.list(limit=100):
                if batch.id in others or batch.archived_at or sum(batch.request_counts.to_dict().values()) != requests:
                    continue
                if batch.processing_status != "ended":
                    running = True
                    continue
                async with aclosing(self.results(batch.id)) as results:  # type: ignore[type-var]
                    request_id, _ = await anext(results, ("", {}))
                if str(request_id).startswith(f"{file_id}-"):
                    return str(batch.id)
        if running:
            raise Undecided
        return None

    async def progress(self, batch_id: str) -> Progress:
        async with self._client() as client:
            status = (await client.messages.batches.retrieve(batch_id)).processing_status
        return Progress(status, status == "ended", (batch_id,))

    async def results(self, file: str) -> AsyncIterator[tuple[str | None, dict[str, Any]]]:
        async with self._client() as client:
            async for one in await client.messages.batches.results(file):
                yield one.custom_id, one.to_dict(mode="json", warnings=False)["result"]

    def response(self, result: dict[str, Any]) -> Any:
        if result["type"] == "errored":
            error = result["error"]["error"]
            raise Rejected(_STATUS.get(error["type"], 500), error["message"])
        if result["type"] != "succeeded":
            raise Rejected(500, f"the request ended as '{result['type']}'")
        return self._config.transform_parsed_response(
            result["message"], httpx.Response(200), litellm.ModelResponse(), json_mode=True
        )
