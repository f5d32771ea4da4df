"""Loading with transformers: quietly, at the revision in the signature, and running no code of the model's own."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars

from framejury.models.faults import Unanswered
from framejury.models.local import cpu
from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.errors import InputError

# On a CPU, torch raises a plain RuntimeError.
_SIGNS = ("can't allocate memory", "cannot allocate memory", "not enough memory", "out of memory", "bad_alloc")
_FIX = "Set its precision to bfloat16, or use a smaller model or a machine with more memory"


def ran_out(error: BaseException) -> bool:
    """Whether this error means that memory ran out."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error).lower() for sign in _SIGNS)


def fits(work: Callable[[], object]) -> bool:
    """Do the work, and say whether there was memory for it."""
    try:
        work()
    except (MemoryError, RuntimeError) as error:
        if not ran_out(error):
            raise
    else:
        return True
    torch.cuda.empty_cache()  # only here has the traceback let go of the tensors
    return False


def too_long(name: str) -> Unanswered:
    """A counted failure that is never cached, since another machine may have room."""
    return Unanswered("too-long", f"{name} ran out of memory on this question alone. {_FIX}")


def not_numbers(name: str) -> Unanswered:
    """A counted failure that is never cached, so that the same command asks again."""
    return Unanswered("error", f"{name} gave scores that are not numbers. Set its precision to float32")


def too_large(name: str) -> InputError:
    """The weights themselves do not fit."""
    return InputError(f"{name} does not fit in memory. {_FIX}.")


def pretrained(kind: Any, found: Checkpoint, **options: Any) -> Any:
    """`kind.from_pretrained`, showing only downloads."""
    transformers.logging.set_verbosity_error()
    downloads_shown = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # which also hides the hub's
    if downloads_shown:
        enable_progress_bars()
    if not found.is_folder:
        options["revision"] = found.revision
    try:
        return kind.from_pretrained(found.source, local_files_only=found.offline, trust_remote_code=False, **options)
    except Exception as error:  # transformers, the hub and safetensors each raise their own
        if ran_out(error):
            raise too_large(found.name) from None
        if "torchvision" in str(error).lower():
            raise InputError(f"{found.name} needs torchvision to read images. Run: pip install torchvision") from None
        raise InputError(
            f"{found.name} could not be loaded ({' '.join(str(error).split())[:300]}). Check the network, or give a "
            "folder that holds the whole model, with safetensors weights and no code of its own."
        ) from None


def model(kind: Any, found: Checkpoint, precision: str, unused: tuple[str, ...] = (), **options: Any) -> Any:
    """Weights whose names start with one of `unused` may be absent. A .bin, as CLIP has, is read as tensors alone."""
    dtype = getattr(torch, precision)
    loaded, report = pretrained(kind, found, dtype=dtype, output_loading_info=True, weights_only=True, **options)
    # transformers would fill them with random numbers.
    if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
        raise InputError(f"{found.name} has no weights for '{min(missing)}'. Save or download it again, whole.")
    return loaded.eval()


def judge_model(kind: Any, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> Any:
    """A judge's model on its device, or spread over several GPUs. It calls `pulse` before each layer."""
    spread = {"device_map": "auto"} if torch.cuda.device_count() > 1 else {}
    loaded = model(kind, found, precision, (), use_safetensors=True, **spread)
    found.check_unchanged()
    if not spread:
        cpu.use_faster_layers(on_device(loaded, found))
    for layers in loaded.modules():
        for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
            layer.register_forward_pre_hook(lambda *_: pulse())
    return loaded


def on_device(loaded: Any, found: Checkpoint) -> Any:
    """The model on the GPU, if there is one."""
    if not fits(lambda: loaded.to("cuda" if torch.cuda.is_available() else "cpu")):
        raise too_large(found.name)
    return loaded


def tokenizer(found: Checkpoint) -> Any:
    """An encoder's tokenizer, which cuts a long text at its end."""
    loaded = pretrained(transformers.AutoTokenizer, found)
    if len(loaded) <= len(loaded.all_special_tokens):  # transformers makes an empty one when the files are absent
        raise InputError(f"{found.name} has no tokenizer files. Save the tokenizer beside the model.")
    loaded.truncation_side = "right"
    return loaded


def processor(found: Checkpoint) -> Any:
    """What turns both text and images into a vision model's input."""
    return pretrained(transformers.AutoProcessor, found)
