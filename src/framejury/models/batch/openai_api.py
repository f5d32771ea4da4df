"""OpenAI's batch protocol, which Azure also speaks, through litellm."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from typing import Any

from framejury.models.batch.api import BatchApi, Progress, Rejected
from framejury.models.hosted.provider import litellm
from framejury.models.servers import key_variable
from framejury.schemas.settings import Model

_ENDED = ("completed", "expired", "cancelled", "failed")
_QUEUE_FULL = "token_limit_exceeded"


class OpenAIBatches(BatchApi):
    """A file of requests goes up, and files of results and errors come back."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.key = self.given.get("api_key") or os.getenv(key_variable(model) or "", "")
        self._endpoint = "/chat/completions" if self.host == "azure" else "/v1/chat/completions"
        self._arguments: dict[str, Any] = {"custom_llm_provider": self.host, "max_retries": 0, **self.given}
        # litellm makes a client for each call and never closes it. Its connection would outlive the event loop.
        self._arguments["extra_headers"] = {"Connection": "close", **self.headers}
        if self.host == "azure":  # litellm would reuse a client that an earlier run in this process has closed
            litellm.in_memory_llm_clients_cache.flush_cache()

    def line(self, request_id: str, messages: list[Any], parameters: dict[str, Any]) -> dict[str, Any]:
        extra = parameters.pop("extra_body", None) or {}
        body = {"model": self.name, **parameters, **extra, "messages": messages}
        return {"custom_id": request_id, "method": "POST", "url": self._endpoint, "body": body}

    async def upload(self, job: str, content: bytes) -> str:
        upload = (f"{job}.jsonl", content, "application/jsonl")
        file = await litellm.acreate_file(file=upload, purpose="batch", **self._arguments)
        while file.status in ("pending", "running"):  # Azure takes no batch until it has read the file
            await asyncio.sleep(1)
            file = await litellm.afile_retrieve(file_id=file.id, **self._arguments)
        return str(file.id)

    async def create(self, file_id: str, content: bytes) -> str:
        batch = await litellm.acreate_batch(
            completion_window="24h", endpoint=self._endpoint, input_file_id=file_id, **self._arguments
        )
        return str(batch.id)

    def is_queue_full(self, error: Exception) -> bool:
        # Some Azure regions say so at once.
        return _QUEUE_FULL in f"{error} {getattr(error, 'body', None)}"

    async def find(self, file_id: str, requests: int, others: set[str]) -> str | None:
        after = None
        while (page := await litellm.alist_batches(after=after, limit=100, **self._arguments)).data:
            for batch in page.data:
                if batch.input_file_id == file_id:
                    return str(batch.id)
            if not getattr(page, "has_more", False):
                break
            after = page.data[-1].id
        return None

    async def progress(self, batch_id: str) -> Progress:
        unlogged = {"batch_ignore_default_logging": True}  # or litellm downloads the results too, to price them
        batch = await litellm.aretrieve_batch(batch_id=batch_id, litellm_metadata=unlogged, **self._arguments)
        errors = (batch.errors and batch.errors.data) or []
        return Progress(
            str(batch.status),
            batch.status in _ENDED,
            tuple(filter(None, (batch.output_file_id, batch.error_file_id))),
            "; ".join(error.message or "" for error in errors[:3]),
            batch.status == "failed" and any(error.code == _QUEUE_FULL for error in errors),
        )

    async def results(self, file: str) -> AsyncIterator[tuple[str | None, dict[str, Any]]]:
        content = (await litellm.afile_content(file_id=file, **self._arguments)).content
        for result in map(json.loads, filter(bytes.strip, content.splitlines())):
            yield result.get("custom_id"), result

    def response(self, result: dict[str, Any]) -> Any:
        response = result.get("response") or {}
        if (status := response.get("status_code") or 500) != 200:
            error = result.get("error") or (response.get("body") or {}).get("error") or {}
            raise Rejected(status, str(error.get("message") or error))
        return litellm.utils.convert_to_model_response_object(response["body"], litellm.ModelResponse())
