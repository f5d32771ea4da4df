"""Which model, at which revision, on which back end. All is settled without loading the model."""

import ctypes
import json
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from framejury.models.local import checkpoint
from framejury.schemas.errors import InputError, missing_extra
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
    folder = Path(name).expanduser().resolve()
    if is_folder := folder.is_dir():
        if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
            raise InputError(f"{name} needs config.json and .safetensors weights. Write them with save_pretrained().")
        file, revision = folder / "config.json", checkpoint.folder_hash(folder)
    else:
        file = checkpoint.hub_config(Model(name="--encoder"), name, offline=False)
        revision = file.parent.name
    try:
        config = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is not a model's config ({error}). Copy or download it again.") from None
    if is_folder:
        return Source(folder.name, str(folder), revision, True, config)
    return Source(name, name, revision, False, config)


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
