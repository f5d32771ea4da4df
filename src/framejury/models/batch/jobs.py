"""Batch jobs, whatever their protocol: spool requests, submit them, and collect the replies.

Each job is three files in the run's batches/ folder: what is uploaded, the requests as the cache knows them, and its
state. The state is saved before and after every step that the provider could charge for.
"""

import asyncio
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from framejury.files import replacing
from framejury.models.attempts import Attempts
from framejury.models.batch.anthropic_api import AnthropicBatches
from framejury.models.batch.api import BatchApi, Progress, Rejected, Undecided
from framejury.models.batch.gemini_api import GeminiBatches
from framejury.models.batch.openai_api import OpenAIBatches
from framejury.models.batch.state import Job, Ledger, OpenJobs, Room, requests_of
from framejury.models.budget import Budget
from framejury.models.faults import FIXES, Fault
from framejury.models.hosted import prompt_caches, transport
from framejury.models.hosted.provider import litellm
from framejury.models.hosted.spending import is_accounted
from framejury.models.hosted.transport import Transport
from framejury.models.judge_models import JudgeModel
from framejury.models.servers import HIDDEN
from framejury.schemas.call import Call, Question, Reply
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.settings import BATCH_DISCOUNT, Model

# Within every provider's limits. The lowest are OpenAI's: 50,000 requests and 200 MB.
MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000
QUEUE_WAITS = (1.0, 4.0, 16.0)  # seconds, while the queue has no room for even one request
_APIS: dict[str, Callable[[Model], BatchApi]] = {
    "openai": OpenAIBatches,
    "azure": OpenAIBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
}


class Request(NamedTuple):
    """A request as its job's file holds it."""

    key: str
    asked: dict[str, Any]
    cap: int | None = None
    worst_case: float = 0  # in USD, under --max-cost
    closed: bool = False  # its answer is one of a fixed set


def batch_api(model: Model) -> BatchApi:
    """The batch protocol of this model's provider."""
    host = litellm.get_llm_provider(model.name, api_base=model.api_base)[1]
    if host == "hosted_vllm":  # for a gateway that speaks OpenAI's protocol
        return OpenAIBatches(model)
    if host not in _APIS:
        raise InputError(
            f"--batch cannot be used with {model.name}: it works with {', '.join(f'{one}/' for one in _APIS)} models. "
            "Leave out --batch, or judge with that model in another run."
        )
    return _APIS[host](model)


class Batches:
    """The jobs in one folder. Those that are `open` are spooled, or with the provider."""

    def __init__(self, folder: Path, judge_models: list[JudgeModel], budget: Budget, open_jobs: OpenJobs) -> None:
        self._budget, self._open_jobs = budget, open_jobs
        self._folder, self._judge_models = folder, {one.identity.name: one for one in judge_models}
        self._transport = Transport([judge_model.model for judge_model in judge_models])
        self._apis = {name: batch_api(judge_model.model) for name, judge_model in self._judge_models.items()}
        self._dropped: dict[str, set[str]] = {name: set() for name in self._judge_models}
        saved = [Job.model_validate_json(path.read_bytes()) for path in sorted(folder.glob("*.job.json"))]
        saved = [job.with_ids(HIDDEN, self._key(job)) for job in saved]
        self.open = [job for job in saved if not job.collected]
        self.faulty = [job for job in saved if job.faults and job.judge in self._judge_models]
        if strangers := {job.judge for job in self.open} - set(self._judge_models):
            raise InputError(
                f"{folder} holds batch jobs of {min(strangers)}. Collect them first, with their own command."
            )
        self._ledger_file = ledger = folder / "ledger.json"
        self._ledger = Ledger.model_validate_json(ledger.read_bytes()) if ledger.exists() else Ledger()
        self.discard_spooled()  # by a process that was killed
        for name, cost in self._ledger.costs.items():
            budget.count_job(name, cost)
        for job in self.submitted():  # the budget or the cache may be new to them
            self._count_at_worst(job)
            self._save(job)

    def submitted(self, judge: str | None = None) -> list[Job]:
        """The open jobs that are, or may be, with the provider."""
        return [job for job in self.open if job.file_id and judge in (None, job.judge)]

    def discard_spooled(self, judge: str | None = None) -> None:
        """Delete the requests that were never uploaded, and the folder if that is all it held."""
        self.open = [job for job in self.open if job.file_id or judge not in (None, job.judge)]
        for path in self._folder.glob("*.jsonl"):
            if path.name.partition(".")[0] not in {job.name for job in self.open}:
                path.unlink()
        with suppress(OSError):
            self._folder.rmdir()

    def finish(self) -> None:
        """Forget the faults, so that the next command asks for those requests again, as it would after a live run."""
        self._ledger_file.unlink(missing_ok=True)
        while self.faulty:
            self._save(self.faulty.pop().model_copy(update={"faults": {}}))

    def adopt(self, state: Path) -> None:
        """Follow the job that another run submitted. Either run may collect it."""
        with suppress(FileNotFoundError):  # that run has just collected it
            job = Job.model_validate_json(state.read_bytes())
            if job.name not in {other.name for other in self.open}:
                self._folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(requests_of(state), self._folder)
                job.adopted = True
                self.open.append(job := job.with_ids(HIDDEN, self._key(job)))
                self._save(job)

    def spool(
        self,
        attempts: Attempts,
        turns: list[Any],
        response_format: Any,
        without: set[str],
        cap: int | None,
        worst_case: float,
    ) -> None:
        """`without` are defaults of ours to leave out of this request. Once one is answered so, all leave them out."""
        judge = attempts.judge.name
        request = Request(attempts.key, attempts.next_request(), cap, worst_case, attempts.question.answer.closed)
        question, parameters = self._as_sent(judge, attempts.question, response_format, cap, without)
        api, dropped = self._apis[judge], sorted(self._dropped[judge] | without)
        asked = [transport.message(question), *turns]

        def line(job: Job) -> str:
            return json.dumps(api.line(api.request_id(job.name, request.key), asked, dict(parameters))) + "\n"

        most = self._ledger.rooms[judge].requests if judge in self._ledger.rooms else MAX_REQUESTS
        alike = (j for j in reversed(self.open) if (j.status, j.judge, j.dropped) == ("spooled", judge, dropped))
        job = next(alike, None)
        if job is None or job.requests >= most or job.size + len(upload := line(job)) > MAX_BYTES:
            self._folder.mkdir(parents=True, exist_ok=True)
            self.open.append(job := Job(name=uuid4().hex[:12], judge=judge, dropped=dropped))
            upload = line(job)
        job.requests, job.size = job.requests + 1, job.size + len(upload)
        for kind, text in (("upload", upload), ("requests", json.dumps(request) + "\n")):
            with self._path(job, kind).open("a", encoding="utf-8", newline="\n") as file:
                file.write(text)

    async def submit(self) -> None:
        """Submit the spooled jobs that the providers have room for."""
        for job in [job for job in self.open if not job.file_id]:
            room, ahead = self._ledger.rooms.get(job.judge), len(self.submitted(job.judge))
            if job not in self.open or (room and ahead >= room.jobs):
                continue
            api, content = self._apis[job.judge], self._path(job, "upload").read_bytes()
            with self._stopping(job):
                job.file_id, job.status, job.alone = await api.upload(job.name, content), "uploaded", not ahead
                self._save(job)
                self._path(job, "upload").unlink()
                self._count_at_worst(job)
                try:
                    job.batch_id = await api.create(job.file_id, content)
                except Exception as error:
                    if api.is_queue_full(error):
                        await self._make_room(job, str(error))
                        continue
                    if getattr(error, "status_code", None) in (400, 401, 402, 403, 404, 422):
                        self._withdraw(job)  # a plain refusal: there is no batch to look for
                    raise
            self._save(job)

    async def collect(self, job: Job, keep: Callable[[str, Call], object]) -> None:
        """If the job has ended, hand over its replies and note its `faults`."""
        if (progress := await self._progress(job)) is None:
            return
        job.status = self._transport.secrets.message(progress.status)
        if progress.queue_full and not progress.files:
            await self._make_room(job, progress.error)
        elif progress.ended:
            faults = await self._read(job, progress, keep)
            job.collected, job.faults = True, {} if job.status == "failed" else faults
            self.faulty += [job] if job.faults else []
            if room := self._ledger.rooms.get(job.judge):
                room.jobs, room.refusals = room.jobs + 1, 0
                self._save_ledger()
            self._unlist(job)
            self._save(job)
            self._path(job, "requests").unlink()
            self.open.remove(job)
            if job.status == "failed":
                batch_id, cause = map(self._transport.secrets.message, (str(job.batch_id), progress.error))
                raise RunStopped(
                    f"{job.judge}: the provider refused batch {batch_id} ({cause}). The same command submits it again."
                )

    async def _progress(self, job: Job) -> Progress | None:
        """None if it cannot be known yet, or if the job never became a batch."""
        api = self._apis[job.judge]
        if job.batch_id is None:  # an earlier process may have created it, and ended before it could say so
            with self._stopping(job):
                try:
                    others = {other.batch_id for other in self.open if other.batch_id}
                    job.batch_id = await api.find(str(job.file_id), job.requests, others)
                except Undecided:
                    return None
            if job.batch_id is None:
                self._withdraw(job)
                return None
            self._save(job)
        with self._stopping(job):
            try:
                return await api.progress(job.batch_id)
            except Exception as error:
                if self._transport.fault(error).kind not in ("busy", "transient"):
                    raise
        return None

    async def _read(self, job: Job, progress: Progress, keep: Callable[[str, Call], object]) -> dict[str, Fault]:
        api, cost = self._apis[job.judge], 0.0
        requests = {api.request_id(job.name, request.key): request for request in self._requests(job)}
        missing = Fault("transient", f"its batch ended as '{job.status}' without it")
        faults = {request.key: missing for request in requests.values()}
        for name in progress.files:  # an expired or cancelled job still has, and charges for, what it finished
            with self._stopping(job):
                results = [one async for one in api.results(name)]
            for request_id, result in results:
                if (request := requests.pop(str(request_id), None)) is None:
                    continue
                try:
                    reply = self._reply(job, result, request)
                except Exception as error:  # as for a live call
                    faults[request.key] = self._transport.fault(error)
                    cost += 0 if isinstance(error, Rejected) else request.worst_case
                else:
                    keep(job.judge, Call.make(request.asked, reply))
                    cost += (reply.cost_usd or 0) if is_accounted(reply) else request.worst_case
                    self._dropped[job.judge].update(job.dropped)
                    del faults[request.key]
        self._budget.count_job(job.name, 0 if job.adopted else cost)
        return faults

    def _requests(self, job: Job) -> Iterator[Request]:
        with self._path(job, "requests").open(encoding="utf-8") as file:
            yield from (Request(*json.loads(line)) for line in file)

    async def _make_room(self, job: Job, cause: str) -> None:
        """The queue did not take this job. Later ones go one by one; if it was alone, they are also half its size."""
        room = self._ledger.rooms.setdefault(job.judge, Room(requests=MAX_REQUESTS))
        room.jobs = 1
        self._withdraw(job)
        if job.alone:
            room.requests, room.refusals = (job.requests + 1) // 2, room.refusals + 1 if job.requests == 1 else 0
            self.discard_spooled(job.judge)
        if room.refusals > len(QUEUE_WAITS):
            del self._ledger.rooms[job.judge]
        self._save_ledger()
        if job.judge not in self._ledger.rooms:
            raise RunStopped(
                f"{job.judge}: the provider's batch queue has no room for even one request. Wait for the account's "
                "other batches, or raise its limit, then run the same command again.\n"
                f"The error was: {self._transport.secrets.message(cause)}"
            )
        if room.refusals:
            await asyncio.sleep(QUEUE_WAITS[room.refusals - 1])

    def _withdraw(self, job: Job) -> None:
        """Forget a job that cost nothing. The next round spools its requests again, within that round's limits."""
        self._budget.count_job(job.name, 0)
        self._unlist(job)
        self._state(job).unlink()
        self._path(job, "requests").unlink()
        self.open.remove(job)

    def _as_sent(
        self, judge: str, question: Question, response_format: Any, cap: int | None, without: set[str]
    ) -> tuple[Question, dict[str, Any]]:
        judge_model = self._judge_models[judge]
        asked, sent = transport.as_sent(judge_model, question, response_format, cap, self._dropped[judge] | without)
        try:
            return asked, self._apis[judge].parameters(prompt_caches.with_options(judge_model.model, sent))
        except litellm.UnsupportedParamsError as error:
            if "temperature" in sent and judge_model.model.temperature is None and "temperature" in str(error):
                self._dropped[judge].add("temperature")
                return self._as_sent(judge, question, response_format, cap, without)
            raise InputError(f"{judge} does not take these settings: {self._transport.fault(error).message}") from None

    def _reply(self, job: Job, result: dict[str, Any], request: Request) -> Reply:
        model = self._judge_models[job.judge].model
        reply = transport.stored_reply(self._apis[job.judge].response(result), model, job.dropped, request.closed)
        reply.cost_usd = reply.cost_usd and reply.cost_usd * BATCH_DISCOUNT
        reply.max_tokens = request.cap or job.max_tokens
        return self._transport.secrets.reply(reply, str(request.asked))

    @contextmanager
    def _stopping(self, job: Job) -> Iterator[None]:
        """A call about a job is not tried again. The next command picks up where this one ends."""
        try:
            yield
        except RunStopped:
            raise
        except Exception as error:  # classes vary
            fault = self._transport.fault(error)
            if fault.kind != "model":
                fix = f"{FIXES.get(fault.kind, 'A batch call failed')}. The same command resumes"
            elif job.file_id and job in self.open:
                self._unlist(job)  # or, once it is given up, this run would adopt it
                unknown = self._transport.secrets.message(job.batch_id or job.file_id)
                fix = (
                    f"The server does not know {unknown}, or has no batch API. Use the key and the "
                    f"address that submitted it; or, to pay for its requests again, delete {self._state(job)}"
                )
            else:
                fix = "The server has no batch API for this model. Check its name and --api-base, or leave out --batch"
            raise RunStopped(f"{job.judge}: {fix}.\nThe error was: {fault.message}") from None

    def _path(self, job: Job, kind: str) -> Path:
        return self._folder / f"{job.name}.{kind}.jsonl"

    def _state(self, job: Job) -> Path:
        return self._folder / f"{job.name}.job.json"

    def _key(self, job: Job) -> str:
        """A server may build its ids from the key. They are saved without it, and get it back when they are read."""
        key = self._apis[job.judge].key if job.judge in self._apis else ""
        return key if len(key) >= 6 else HIDDEN  # a shorter one is in many an id by chance

    def _count_at_worst(self, job: Job) -> None:
        if not job.adopted:
            self._budget.count_job(job.name, sum(request.worst_case for request in self._requests(job)))

    def _save(self, job: Job) -> None:
        """In this run's folder, and while the job is open, where other commands on the cache look for it."""
        states = [self._state(job)]
        if not (job.collected or job.adopted):
            states.append(listed := self._open_jobs.folder(self._judge_models[job.judge].server) / states[0].name)
            if not requests_of(listed).exists():
                listed.parent.mkdir(parents=True, exist_ok=True)
                with replacing(requests_of(listed)) as draft:
                    shutil.copy(self._path(job, "requests"), draft)
        for state in states:
            with replacing(state) as draft:
                text = job.with_ids(self._key(job), HIDDEN).public().model_dump_json(indent=2)
                draft.write_text(text + "\n", "utf-8")

    def _unlist(self, job: Job) -> None:
        self._open_jobs.remove(job.name, self._judge_models[job.judge].server)

    def _save_ledger(self) -> None:
        self._folder.mkdir(exist_ok=True)
        with replacing(self._ledger_file) as draft:
            draft.write_text(self._ledger.model_dump_json(indent=2) + "\n", "utf-8")
