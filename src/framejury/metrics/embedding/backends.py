"""What the embedding metrics share: choosing and starting a back end, and their rows and settings."""

import ctypes
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from framejury.metrics.embedding.engine import Engine, Network
from framejury.models.local.checkpoint import Checkpoint, find
from framejury.schemas.errors import InputError, Notice, counted, missing_extra
from framejury.schemas.score import UNDEFINED, Score
from framejury.schemas.settings import SHORT, Model, ScoreSettings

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
    from framejury.metrics.embedding.networks import TorchEngine, load

    return TorchEngine(load(network), runtime.device, runtime.precision)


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
