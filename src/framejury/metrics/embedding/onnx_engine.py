"""The CPU back end: a network is exported once, kept in the cache, and run by ONNX Runtime."""

import gc
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from filelock import FileLock
from numpy.typing import NDArray

from framejury.cache.store import default_folder
from framejury.files import replacing
from framejury.metrics.embedding.engine import Floats, Network, finite
from framejury.metrics.embedding.store import key
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.settings import SHORT

_EXPORT_TOLERANCE = 1e-4
_MOST_WORKERS = 8


class OnnxEngine:
    budget = 512
    room = 32768

    def __init__(self, network: Network, precision: str, cache: Path | None) -> None:
        graph = _made(_folder(network, "float32", cache), lambda path: _export(network, path))
        if precision == "int8":
            exact = graph
            graph = _made(_folder(network, "int8", cache), lambda path: _quantise(exact, path))
        # Whole batches side by side lose less than threads that wait for each other after every operator.
        cores = _cores()
        self.workers = min(cores, _MOST_WORKERS)
        try:
            self._session = _session(graph, cores - self.workers + 1)
        except Exception as error:  # ONNX Runtime's errors share no base
            raise RunStopped(
                f"{graph} cannot be loaded ({type(error).__name__}). Delete {graph.parents[1]} and rerun."
            ) from None

    def run(self, **inputs: NDArray[Any]) -> Floats:
        return finite(_run(self._session, inputs))

    def match(self, pairs: Sequence[tuple[Floats, Floats]]) -> list[tuple[Floats, Floats]]:
        # Pair by pair: on a CPU this is a thousandth of the work, and padding the pairs would only add to it.
        cosines = (left @ right.T for left, right in pairs)
        return [(cosine.max(axis=1), cosine.max(axis=0)) for cosine in cosines]

    def host(self, vectors: Floats) -> Floats:
        return vectors


def _cores() -> int:
    """Those that this process may use, which under a scheduler are fewer than the machine has."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _session(graph: Path, threads: int = 1) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads
    options.enable_mem_pattern = False  # it plans a block for each shape, and every batch has its own
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave the cores to the decoder
    return onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])


def _run(session: Any, inputs: dict[str, NDArray[Any]]) -> Floats:
    # An input that the network never reads is not in its graph.
    vectors: Floats = session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})[0]
    return vectors


def _folder(network: Network, precision: str, cache: Path | None) -> Path:
    """Where a graph belongs. One that the default cache holds already is used there, as it can take gigabytes."""
    name = Path("onnx", key(*network.identity)[:24], SHORT[precision])
    usual = default_folder().expanduser() / name
    return usual if cache is None or os.path.isdir(usual) else cache.expanduser() / name  # noqa: PTH112 (never raises)


def _made(folder: Path, make: Callable[[Path], None]) -> Path:
    """The graph in `folder`. One process makes it, aside, so that a half-written one is never used."""
    if not folder.is_dir():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name("lock")):
                for abandoned in folder.parent.glob("*.partial"):  # by a process that was killed
                    shutil.rmtree(abandoned, ignore_errors=True)
                if not folder.is_dir():
                    with replacing(folder) as draft:
                        draft.mkdir()
                        make(draft / "model.onnx")
        except OSError as error:
            raise RunStopped(
                f"Cannot write the compiled model to {folder} ({error.strerror}). "
                "Free some space, or give another --cache."
            ) from None
        gc.collect()
    return folder / "model.onnx"


def _export(network: Network, path: Path) -> None:
    import torch

    from framejury.metrics.embedding.networks import load

    module = load(network)
    traced, other = module.example(2, 5), module.example(3, 9)
    axes = {name: {0: "rows"} | ({1: "length"} if value.dim() == 2 else {}) for name, value in traced.items()}
    try:
        with _quiet(), torch.no_grad():
            expected = module(**other).numpy()
            torch.onnx.export(
                module,
                tuple(traced.values()),
                str(path),
                input_names=list(traced),
                dynamic_axes=axes,
                opset_version=20,
                dynamo=False,  # tracing takes seconds where the newer exporter takes minutes
            )
        del module
        gc.collect()
        # A trace can freeze a shape or a branch, so the graph is tried on inputs of another shape.
        found = _run(_session(path), {name: value.numpy() for name, value in other.items()})
        if not (gap := np.abs(finite(found) - expected).max()) <= _EXPORT_TOLERANCE:
            raise ValueError(f"the graph is off by {gap:.1e}")
    except (OSError, InputError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{network.source.name} could not be compiled for the CPU ({cause}). "
            "Choose another --encoder, or run it in PyTorch with --precision fp16."
        ) from None


def _quantise(exact: Path, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    with _quiet():
        # Weights take seven bits: with eight, sums overflow on processors without VNNI.
        quantize_dynamic(
            exact,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            use_external_data_format=True,
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's and quantiser's advice is for those who wrote the model."""
    root, silent = logging.getLogger(), logging.NullHandler()
    root.addHandler(silent)  # the quantiser logs on the root logger, which would otherwise be given a handler
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        root.removeHandler(silent)
