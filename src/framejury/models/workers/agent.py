"""A Dask worker's side of a run: its GPU, its view of the media, and the agent that answers the driver."""

import asyncio
import itertools
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framejury.models.servers import address
from framejury.schemas.call import Frame, Question, Reply
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.files import file_sha256
from framejury.schemas.settings import Model

if TYPE_CHECKING:
    from framejury.models.hosted.transport import Outgoing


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
                from framejury.models.local import local_judge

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
