"""What the embedding metrics share: a back end, the batches that it is fed, and their rows' scores."""

import ctypes
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from framejury.models.local.checkpoint import Checkpoint, find
from framejury.schemas.errors import InputError, Notice, RunStopped, counted, missing_extra
from framejury.schemas.score import UNDEFINED, Score
from framejury.schemas.settings import SHORT, Model, ScoreSettings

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

    def load(self) -> Any:
        """The module. Its `example(rows, length)` gives inputs by name."""
        from framejury.metrics.embedding import networks

        return getattr(networks, self.kind)(self.source, self.option)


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

    def copy(self, vectors: Vectors) -> Vectors:
        """A slice that no longer keeps its batch alive."""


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


_LACKS = {
    "no-reference": "have no reference. Add 'references', or join them with --references",
    "no-video": "have no 'video' or 'frames'. Add one, or map it with --column video=COLUMN",
    "too-long": "do not fit the model's context. Shorten the candidate, or use fewer --frames",
}
_KINDS = {"bertscore": "text", "factvc": "dual", "emscore": "dual", "videoscore": "regression"}


@dataclass(frozen=True)
class Runtime:
    backend: str  # "onnx-cpu", "torch-cuda" or "torch-cpu"
    precision: str

    @property
    def device(self) -> str:
        return self.backend.partition("-")[2]

    @property
    def key(self) -> tuple[str, str]:
        return self.backend, SHORT[self.precision]


def choose_runtime(precision: str | None) -> Runtime:
    if precision != "int8" and has_gpu():
        return Runtime("torch-cuda", precision or "float16")
    # ONNX Runtime has few half-precision kernels for a CPU.
    return Runtime("torch-cpu" if precision == "float16" else "onnx-cpu", precision or "float32")


def start(network: Network, runtime: Runtime, settings: ScoreSettings) -> Engine:
    if runtime.backend == "onnx-cpu":
        from framejury.metrics.embedding.onnx_engine import OnnxEngine

        # A scheduler's workers may be on machines where --cache names nothing, so each uses its own default.
        return OnnxEngine(network, runtime.precision, None if settings.scheduler else settings.cache)
    from framejury.metrics.embedding.networks import TorchEngine

    return TorchEngine(network.load(), runtime.device, runtime.precision)


def has_gpu() -> bool:
    try:  # without a driver there is no need to import torch, which takes seconds
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return bool(torch.cuda.is_available())


def find_encoder(metric: str, name: str, settings: ScoreSettings) -> Checkpoint:
    """A folder, if there is one of that name, else a hub model. At most its config is fetched."""
    asked = [one for one in settings.metrics if one in _KINDS]
    if settings.encoder and len({_KINDS[one] for one in asked}) > 1:
        raise InputError(f"One --encoder cannot serve {' and '.join(asked)}. Score them in separate runs.")
    if not all(map(find_spec, ("torch", "transformers", "onnx", "onnxruntime", "sentencepiece"))):
        raise missing_extra(f"'{metric}'", "embed")
    found = find(Model(name="--encoder"), name, offline=False)
    return replace(found, name=Path(found.source).name if found.is_folder else name)


def unscored(state: str) -> Score:
    """The score of a row that was not matched: `state` is "empty", or a status."""
    return Score(0.0, flags=("empty-candidate",)) if state == "empty" else Score(None, state)


def scored(value: float | None, cut: bool) -> Score:
    score = UNDEFINED.flagged("no-weight") if value is None else Score(value)
    return score.flagged("cut") if cut else score


def advice(metric: str, column: Iterable[Score], runtime: Runtime) -> Iterator[str]:
    for status, count in Counter(score.status for score in column if score.status in _LACKS).items():
        yield f"{metric}: {counted(count, 'rows ' + _LACKS[status])}."
    if runtime == Runtime("torch-cpu", "float16"):
        yield f"{metric}: no GPU was found, and half precision is slow on a CPU. --precision int8 is the fast one."


def cuts(metric: str, counts: Sequence[Sequence[int]], fix: str) -> list[str]:
    """`counts` has, for each row, how many of its candidate and references were cut."""
    candidates, references = (sum(row[side] for row in counts) for side in (0, 1))
    if not candidates + references:
        return []
    texts = f"{counted(candidates, 'candidates')} and {counted(references, 'references')}"
    return [Notice(f"{metric}: {texts} were cut to fit the model. {fix}", f"cut for {metric}")]
