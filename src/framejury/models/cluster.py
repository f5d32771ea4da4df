"""Dask workers that send the calls and hold the local models, from their side and from ours.

The driver keeps the protocol, the cache and every limit, so budgets and shared steps work as in one process. Calls go
to actors and not tasks: a worker has one slot for a task, and here it must wait on hundreds of requests at once.
"""

import asyncio
import itertools
import logging
import os
import signal
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framejury.files import file_sha256
from framejury.models.faults import Fault, WorkerLost, despite_lost_workers
from framejury.models.local import local_judge
from framejury.models.servers import address, origins_only
from framejury.schemas.call import Frame, Question, Reply
from framejury.schemas.errors import InputError, RunStopped, missing_extra
from framejury.schemas.settings import FolderSettings, Model

if TYPE_CHECKING:
    from framejury.models.hosted.transport import Outgoing

log = logging.getLogger("framejury")

CONNECT_SECONDS = 10
NO_WORKER = "Waiting for a Dask worker to join. Ctrl-C stops, and the same command resumes."
_TICK = 1.0  # seconds between looks at whether a worker is still there


def ranks(addresses: Iterable[str]) -> dict[str, int]:
    """Each worker's place among those of its host."""
    hosts = itertools.groupby(sorted(addresses), lambda address: address.rpartition(":")[0])
    return {address: rank for _, own in hosts for rank, address in enumerate(own)}


def take_a_gpu(rank: int) -> None:
    """Narrow this worker to one of the GPUs that it can see. It must come before CUDA starts."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",") if visible is not None else list(map(str, range(torch.cuda.device_count())))
    if len(devices) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = devices[rank % len(devices)]


def anywhere(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    """A worker's current folder is not the driver's."""
    return tuple(replace(frame, path=frame.path.absolute()) for frame in frames)


def check_visible(frames: Iterable[Frame]) -> None:
    """On a worker: another file under the same path would be judged in silence."""
    for path, sha256 in {(frame.path, frame.sha256) for frame in frames}:
        try:
            same = _sha256(path, path.stat().st_mtime_ns) == sha256
        except OSError:
            same = False
        if not same:
            raise RunStopped(
                f"A worker cannot see {path}, or sees another file there. Put the media at the same path on every "
                "machine, then run the same command again."
            )


@cache
def _sha256(path: Path, _changed: int) -> str:
    return file_sha256(path)


class Agent:
    """Lives on one worker for one run."""

    def __init__(self, models: list[Model], rank: int) -> None:
        self._local: dict[str, Any] = {}
        self._failure: Exception | None = None
        try:
            if hosted := [model for model in models if not model.is_local]:
                from framejury.models.hosted.transport import Transport

                self._transport = Transport(hosted)
                if stray := [model for model in hosted if not model.label and address(model) != model.api_base]:
                    raise RunStopped(
                        f"a variable there names a server for {stray[0].name}. Give its address with --api-base; "
                        "or, if the workers' servers all have the same model, give it a --label."
                    )
            if local := [model for model in models if model.is_local]:
                take_a_gpu(rank)
                self._local = {model.model_dump_json(): local_judge(model) for model in local}
        except (InputError, RunStopped, ImportError) as error:
            self._failure = RunStopped(f"On a worker: {error}")

    async def send(self, outgoing: "Outgoing") -> Any:
        return await self._guarded(outgoing.question, lambda: self._transport.send(outgoing))

    async def reply(self, model: Model, fingerprint: dict[str, str], question: Question, how: dict[str, Any]) -> Any:
        async def ask() -> Reply:
            judge = self._local[model.model_dump_json()]
            if judge.fingerprint != fingerprint:  # the reply is cached under the driver's
                raise RunStopped(
                    f"A worker has {model.name} as {judge.fingerprint}, and not {fingerprint}. Pin its 'revision' in a "
                    "TOML file, and install the same framejury on every machine."
                )
            reply: Reply = await judge.reply(question, **how)
            return reply

        return await self._guarded(question, ask)

    def close(self) -> None:
        for judge in self._local.values():
            judge.close()

    async def _guarded(self, question: Question, work: Any) -> Any:
        """Our own errors travel as values, so that Dask does not log them as crashes."""
        try:
            if question.frames:
                await asyncio.to_thread(check_visible, question.frames)
            return self._failure or await work()
        except (InputError, RunStopped) as error:
            return error


def dask_setup(_worker: object) -> None:
    """Dask runs this as each local worker starts. Signals reach workers too, but only the driver may end paid calls."""
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP"):
            signal.signal(number, signal.SIG_IGN)


def dask_client(settings: FolderSettings, asynchronous: bool) -> Any:
    """A client of the user's scheduler, or of a new local cluster that closes with it."""
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--workers or --scheduler", "dask") from None
    shared = {"asynchronous": asynchronous, "direct_to_workers": True, "set_as_default": False}
    if settings.scheduler:
        return Client(settings.scheduler, timeout=CONNECT_SECONDS, **shared)
    threads = str(max((os.cpu_count() or 1) // (settings.workers or 1), 1))
    return Client(
        n_workers=settings.workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # with no dashboard, it still serves HTTP on 8787
        memory_limit=0,  # a model is not a leak
        preload=[__name__],  # for `dask_setup`
        silence_logs=logging.CRITICAL,
        env={"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads},
        **shared,
    )


def unreachable(settings: FolderSettings) -> RunStopped:
    return RunStopped(
        f"The Dask scheduler at {origins_only(settings.scheduler or 'this machine')} cannot be reached. "
        "Check that it is running, then run the same command again."
    )


class Cluster:
    def __init__(self, settings: FolderSettings, models: list[Model]) -> None:
        self._settings, self._models = settings, models
        self._client: Any = None
        self._agents: dict[str, Any] = {}  # by address: the future of each worker's agent
        self._actors: dict[str, Any] = {}
        self._busy: dict[str, int] = {}
        self._looking = asyncio.Lock()
        self._looked = 0.0

    async def start(self) -> None:
        """Connect, and give each worker that has joined an agent. Called again, it finds the new and the lost."""
        async with self._looking:
            clock = asyncio.get_running_loop().time
            if self._agents and clock() - self._looked < _TICK:
                return
            try:
                if self._client is None:
                    self._client = dask_client(self._settings, asynchronous=True)  # kept first, so that it is closed
                    await self._client
                workers = await self._workers()
            except (OSError, ValueError):
                raise unreachable(self._settings) from None
            for worker, rank in ranks(workers).items():
                if worker not in self._agents:
                    submit = self._client.submit
                    self._agents[worker] = submit(Agent, self._models, rank, actor=True, workers=[worker], pure=False)
            self._agents = {worker: agent for worker, agent in self._agents.items() if worker in workers}
            self._looked = clock()

    async def send(self, outgoing: "Outgoing") -> Reply | Fault:
        """Raises WorkerLost: the lost call may be billed, so the caller has to reserve money for the next."""
        question = replace(outgoing.question, frames=anywhere(outgoing.question.frames))
        outcome: Reply | Fault = await self._call(question, "send", outgoing._replace(question=question))
        return outcome

    async def reply(self, model: Model, fingerprint: dict[str, str], question: Question, **how: Any) -> Reply:
        question = replace(question, frames=anywhere(question.frames))
        reply: Reply = await despite_lost_workers(self._call, question, "reply", model, fingerprint, question, how)
        return reply

    async def close(self) -> None:
        if self._client is not None:
            if self._settings.scheduler:  # its workers outlive the run, and should not keep our models
                closing = [asyncio.ensure_future(self._on(address, "close")) for address in self._actors]
                await asyncio.gather(*closing, return_exceptions=True)
            await self._client.close()

    async def _workers(self) -> list[str]:
        for waited in itertools.count():
            if self._client.status != "running":
                raise OSError
            if workers := list(await self._client.nthreads()):
                break
            if waited == 3:
                log.warning(NO_WORKER)
            await asyncio.sleep(_TICK)
        return workers

    async def _call(self, question: Question, method: str, *arguments: Any) -> Any:
        await self.start()
        if question.frames:  # one video stays on one worker, which then decodes it once
            address = max(self._agents, key=lambda address: hash((address, question.frames[0].sha256)))
        else:
            address = min(self._agents, key=lambda address: self._busy.get(address, 0))
        self._busy[address] = self._busy.get(address, 0) + 1
        try:
            outcome = await self._on(address, method, *arguments)
        finally:
            self._busy[address] -= 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _on(self, address: str, method: str, *arguments: Any) -> Any:
        async def call() -> Any:
            with self._client.as_current():  # an actor finds its client this way, and ours is not the default one
                if address not in self._actors:
                    self._actors[address] = await self._client.gather(self._agents[address])
                return await getattr(self._actors[address], method)(*arguments)

        task = asyncio.ensure_future(call())
        try:
            # A call to a worker that has died may never return.
            while not (await asyncio.wait([task], timeout=2 * _TICK))[0]:
                await self.start()
                if address not in self._agents:
                    raise WorkerLost
            return task.result()
        except (OSError, KeyError):
            raise WorkerLost from None
        except RuntimeError as error:
            if "Actor was lost" in str(error):  # Dask has no class for a call to a worker that it knows is gone
                raise WorkerLost from None
            raise
        finally:
            task.cancel()
