"""Which model, at which revision, on which back end. All is settled without loading the model."""

import ctypes
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from framejury.models.local import checkpoint
from framejury.schemas.errors import missing_extra
from framejury.schemas.settings import Model

_NEEDED = ("torch", "transformers", "onnx", "onnxruntime", "sentencepiece")


@dataclass(frozen=True)
class Source:
    name: str  # a hub id, or a folder's own name
    path: str  # a hub id, or an absolute folder
    revision: str  # the hub's commit, or a hash of the folder's files
    is_folder: bool
    config: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.name}@{self.revision[:8]}"


class Runtime(NamedTuple):
    backend: str  # "onnx-cpu", "torch-cuda" or "torch-cpu"
    precision: str

    def __str__(self) -> str:
        return f"{self.backend},{self.precision}"


def locate(name: str, metric: str) -> Source:
    """A folder, if there is one of that name, else a hub model. At most its config is fetched."""
    if not all(map(find_spec, _NEEDED)):
        raise missing_extra(f"'{metric}'", "embed")
    path, is_folder, revision, config = checkpoint.find(Model(name="--encoder"), name, offline=False)
    return Source(Path(path).name if is_folder else name, path, revision, is_folder, config)


def choose_runtime(precision: str | None) -> Runtime:
    if precision != "int8" and has_gpu():
        return Runtime("torch-cuda", precision or "fp16")
    # ONNX Runtime has few half-precision kernels for a CPU.
    return Runtime("torch-cpu", "fp16") if precision == "fp16" else Runtime("onnx-cpu", precision or "fp32")


def has_gpu() -> bool:
    try:  # without a driver there is no need to import torch, which takes seconds
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return bool(torch.cuda.is_available())
