"""OpenAI's batch protocol, through litellm: spool requests, submit them, and collect the replies.

Each job is three files in the run's batches/ folder: what is uploaded, the requests as the cache knows them, and its
state. The state is saved before and after every step that the provider could charge for.
"""

import json
import os
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

import litellm
from pydantic import BaseModel

from framejury.models import provider
from framejury.models.attempts import Attempts
from framejury.models.faults import FIXES, Fault
from framejury.models.roster import Seat
from framejury.models.wire import Wire
from framejury.schemas.call import Call
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.settings import BATCH_DISCOUNT, Model

MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000  # the limit is 200 MB
_ENDPOINT = "/v1/chat/completions"
_ENDED = ("completed", "expired", "cancelled", "failed")


class Job(BaseModel):
    name: str
    judge: str
    dropped: list[str]
    requests: int = 0
    size: int = 0
    file_id: str | None = None
    batch_id: str | None = None
    status: str = "spooled"
    collected: bool = False


class Rejected(Exception):
    """One request's error, in the shape that `classify` reads."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


def route(model: Model) -> tuple[str, dict[str, Any]]:
    """The model's name at its provider, and the arguments of each batch call."""
    given = provider.connection(model)
    name, host, *_ = litellm.get_llm_provider(model.name, api_base=model.api_base)
    if host != "openai" and not (host == "hosted_vllm" and model.api_base):
        raise InputError(
            f"--batch cannot be used with {model.name}: it needs OpenAI's batch protocol, from openai/ or from "
            "hosted_vllm/ with an api_base. Leave out --batch, or judge with that model in another run."
        )
    # For any provider, litellm's batch calls would fall back on OpenAI's key.
    own_key = {"api_key": os.environ.get("HOSTED_VLLM_API_KEY", "none")} if host == "hosted_vllm" else {}
    return name, {"custom_llm_provider": host, "max_retries": 0} | own_key | {
        n: given[n] for n in ("api_base", "api_key") if n in given
    }


class Batches:
    def __init__(self, folder: Path, seats: list[Seat]) -> None:
        self._folder, self._seats = folder, {seat.identity.name: seat for seat in seats}
        self._routes = {name: route(seat.model) for name, seat in self._seats.items()}
        self._wire = Wire([seat.model for seat in seats])
        self.dropped: dict[str, set[str]] = {name: set() for name in self._seats}
        saved = (Job.model_validate_json(path.read_bytes()) for path in sorted(folder.glob("*.job.json")))
        self.open = [job for job in saved if not job.collected]
        if strangers := {job.judge for job in self.open} - set(self._seats):
            raise InputError(
                f"{folder} holds batch jobs of {min(strangers)}. Collect them first, with their own command."
            )
        for path in folder.glob("*.jsonl"):  # spooled by a process that ended before it could upload them
            if path.name.partition(".")[0] not in {job.name for job in self.open}:
                path.unlink()

    def spool(self, attempts: Attempts, turns: list[Any], response_format: Any) -> None:
        judge = attempts.judge.name
        body = self._body(judge, response_format) | {"messages": [provider.message(attempts.question), *turns]}
        line = json.dumps({"custom_id": attempts.key, "method": "POST", "url": _ENDPOINT, "body": body}) + "\n"
        room = (j for j in self.open if j.status == "spooled" and j.judge == judge and j.requests < MAX_REQUESTS)
        if (job := next((j for j in room if j.size + len(line) <= MAX_BYTES), None)) is None:
            self._folder.mkdir(exist_ok=True)
            self.open.append(job := Job(name=uuid4().hex[:12], judge=judge, dropped=sorted(self.dropped[judge])))
        job.requests, job.size = job.requests + 1, job.size + len(line)
        for kind, text in (("upload", line), ("requests", json.dumps([attempts.key, attempts.next_request()]) + "\n")):
            with self._path(job, kind).open("a", encoding="utf-8", newline="\n") as file:
                file.write(text)

    async def submit(self, job: Job) -> None:
        if job.file_id is None:
            upload = (f"{job.name}.jsonl", self._path(job, "upload").read_bytes(), "application/jsonl")
            job.file_id = (await self._ask(job, litellm.acreate_file, file=upload, purpose="batch")).id
            job.status = "uploaded"
            self._save(job)
            self._path(job, "upload").unlink()
        elif job.batch_id is None:  # an earlier process may have created it, and ended before it could say so
            job.batch_id = await self._find(job)
        if job.batch_id is None:
            create = {"completion_window": "24h", "endpoint": _ENDPOINT, "input_file_id": job.file_id}
            job.batch_id = (await self._ask(job, litellm.acreate_batch, **create)).id
        self._save(job)

    async def collect(self, job: Job, keep: Callable[[str, Call], None]) -> dict[str, Fault] | None:
        """None while the job runs. Then hand over its replies, and return why each other request has none."""
        batch = await self._ask(job, litellm.aretrieve_batch, batch_id=job.batch_id)
        job.status = batch.status
        if job.status not in _ENDED:
            return None
        with self._path(job, "requests").open(encoding="utf-8") as file:
            requests = dict(map(json.loads, file))
        faults = dict.fromkeys(requests, Fault("transient", f"its batch ended as '{job.status}' without it"))
        # An expired or cancelled job still has, and charges for, what it finished. The order is arbitrary.
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for result in _results((await self._ask(job, litellm.afile_content, file_id=file_id)).content):
                if (key := result.get("custom_id")) in faults:
                    try:
                        reply = self._reply(job, result)
                    except Exception as error:  # as for a live call
                        faults[key] = self._wire.fault(error)
                    else:
                        keep(job.judge, Call.make(requests[key], reply))
                        del faults[key]
        job.collected = True
        self._save(job)
        self._path(job, "requests").unlink()
        self.open.remove(job)
        if job.status == "failed":
            cause = "; ".join(error.message or "" for error in ((batch.errors and batch.errors.data) or [])[:3])
            raise RunStopped(
                f"{job.judge}: the provider refused batch {job.batch_id} ({cause}). The same command submits it anew."
            )
        return faults

    def _body(self, judge: str, response_format: Any) -> dict[str, Any]:
        """The settings as litellm would send them live."""
        seat, (name, arguments) = self._seats[judge], self._routes[judge]
        wanted = {**seat.identity.settings, "response_format": response_format, "max_tokens": seat.cap}
        sent = {key: value for key, value in wanted.items() if value is not None and key not in self.dropped[judge]}
        try:
            body = litellm.utils.get_optional_params(name, custom_llm_provider=arguments["custom_llm_provider"], **sent)
        except litellm.UnsupportedParamsError as error:
            if "temperature" in sent and seat.model.temperature is None and "temperature" in str(error):
                self.dropped[judge].add("temperature")
                return self._body(judge, response_format)
            raise InputError(f"{judge} does not take these settings: {self._wire.fault(error).message}") from None
        extra = body.pop("extra_body", None) or {}
        return {"model": name, **{key: value for key, value in body.items() if key != "stream"}, **extra}

    def _reply(self, job: Job, result: dict[str, Any]) -> Any:
        response, model = result.get("response") or {}, self._seats[job.judge].model
        if (status := response.get("status_code") or 500) != 200:
            error = result.get("error") or (response.get("body") or {}).get("error") or {}
            raise Rejected(status, str(error.get("message") or error))
        whole = litellm.utils.convert_to_model_response_object(response["body"], litellm.ModelResponse())
        reply = self._wire.clean(provider.reply(whole, model, job.dropped))
        price = provider.price(model, reply.input_tokens, reply.output_tokens or 0) if reply.input_tokens else None
        reply.cost_usd = price and price * BATCH_DISCOUNT
        return reply

    async def _find(self, job: Job) -> str | None:
        after = None
        while (page := await self._ask(job, litellm.alist_batches, after=after, limit=100)).data:
            for batch in page.data:
                if batch.input_file_id == job.file_id:
                    return str(batch.id)
            if not getattr(page, "has_more", False):
                break
            after = page.data[-1].id
        return None

    async def _ask(self, job: Job, call: Callable[..., Awaitable[Any]], **arguments: Any) -> Any:
        """No retry here: creating a batch twice would pay for it twice. The next run picks up where this one ends."""
        try:
            return await call(**arguments, **self._routes[job.judge][1])
        except Exception as error:  # classes vary
            fault = self._wire.fault(error)
            if call is litellm.aretrieve_batch and fault.kind in ("busy", "transient"):
                return _StillUnknown(status=job.status)
            fix = (
                "The server has no batch API" if fault.kind == "model" else FIXES.get(fault.kind, "A batch call failed")
            )
            raise RunStopped(f"{job.judge}: {fix}. The same command resumes.\nThe error was: {fault.message}") from None

    def _path(self, job: Job, kind: str) -> Path:
        return self._folder / f"{job.name}.{kind}.jsonl"

    def _save(self, job: Job) -> None:
        staged = self._folder / f"{job.name}.partial"
        with staged.open("w", encoding="utf-8") as file:
            file.write(job.model_dump_json(indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        staged.replace(self._folder / f"{job.name}.job.json")


class _StillUnknown(BaseModel):
    status: str


def _results(content: bytes) -> Iterator[dict[str, Any]]:
    return (json.loads(line) for line in content.splitlines() if line.strip())
