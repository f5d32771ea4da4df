"""What a back end offers, and the batches that it is fed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.errors import InputError, RunStopped

T = TypeVar("T")
R = TypeVar("R")
Floats = NDArray[np.floating[Any]]
Vectors = Any  # an array of unit vectors, wherever the engine keeps it. It can be sliced.


class Network(NamedTuple):
    """A torch module from arrays to unit vectors, not yet loaded."""

    kind: str  # its class in networks.py
    source: Checkpoint
    option: int | Path | None  # its last layer, or a tuned checkpoint
    identity: tuple[Any, ...]  # all that its output depends on


class OutOfMemory(RunStopped):
    """A batch does not fit on the device. It reaches the user only if no smaller one can be tried."""

    def __str__(self) -> str:
        return (
            "The GPU has too little free memory for even one input. Free some, or use the CPU by setting "
            "CUDA_VISIBLE_DEVICES to nothing. The rows scored so far are cached."
        )


class Budgeted(Protocol):
    budget: int  # tokens in a batch, padding included
    workers: int  # batches to run at once


class Engine(Budgeted, Protocol):
    room: int  # token vectors to hold at once

    def run(self, **inputs: NDArray[Any]) -> Vectors: ...

    def match(self, pairs: Sequence[tuple[Vectors, Vectors]]) -> list[tuple[Floats, Floats]]:
        """For each pair: each left vector's best cosine with a right one, and each right one's with a left one."""

    def host(self, vectors: Vectors) -> Floats: ...


def batched(engine: Budgeted, sizes: Sequence[int], work: Callable[[list[int]], T]) -> Iterator[tuple[list[int], T]]:
    """Give `work` the indices of `sizes`, largest first, in batches that fit the budget and hold little padding.

    When a batch does not fit in memory the budget is halved, for good, and the work goes on.
    """
    left = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    while left:
        batches, done = list(_filled(left, sizes, engine.budget)), 0
        results = ahead(work, batches, engine.workers) if engine.workers > 1 else map(work, batches)
        try:
            for result in results:
                yield batches[done], result
                done += 1
        except OutOfMemory:
            if len(failed := batches[done]) == 1:
                raise
            engine.budget = len(failed) * sizes[failed[0]] // 2
        left = [n for batch in batches[done:] for n in batch]


def _filled(order: list[int], sizes: Sequence[int], budget: int) -> Iterator[list[int]]:
    batch, padding = order[:1], 0
    for n in order[1:]:
        padding += sizes[batch[0]] - sizes[n]
        if (len(batch) + 1) * sizes[batch[0]] > budget or padding > budget // 32:
            yield batch
            batch, padding = [], 0
        batch.append(n)
    yield batch


def ahead(work: Callable[[T], R], jobs: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on other threads, each of which is at most two jobs ahead of the reader."""
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[R]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) >= 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise InputError("The model gave values that are not numbers. Try --precision fp32, or check its weights.")
    return values
