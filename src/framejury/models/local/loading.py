"""Reading a checkpoint's weights, and refusing those that would answer wrongly."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars

from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.errors import InputError


def quieten() -> None:
    """Silence transformers, but for downloads: a gigabyte deserves a progress bar."""
    transformers.logging.set_verbosity_error()
    downloads_shown = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # which also hides the hub's
    if downloads_shown:
        enable_progress_bars()


def load(found: Checkpoint, precision: str, offline: bool, pulse: Callable[[], None]) -> tuple[Any, Any]:
    """The processor or tokenizer, and the model on its device, which calls `pulse` before each layer."""
    quieten()
    reader: Any
    kind: Any
    if found.dual_encoder:
        # From tokenizer.json, since SigLIP's own tokenizer class needs sentencepiece and protobuf.
        reader, kind = transformers.PreTrainedTokenizerFast, transformers.SiglipModel
    elif found.sees_images:
        reader, kind = transformers.AutoProcessor, transformers.AutoModelForImageTextToText
    elif found.encoder_decoder:
        reader, kind = transformers.AutoTokenizer, transformers.AutoModelForSeq2SeqLM
    else:
        reader, kind = transformers.AutoTokenizer, transformers.AutoModelForCausalLM
    where: dict[str, Any] = {"local_files_only": offline, "trust_remote_code": False}
    if not found.is_folder:
        where["revision"] = found.revision
    try:
        processor = reader.from_pretrained(found.source, **where)
        if found.dual_encoder:
            pixels = transformers.AutoImageProcessor.from_pretrained(found.source, **where)
            processor = SimpleNamespace(tokenizer=processor, image_processor=pixels)
        model, report = kind.from_pretrained(
            found.source,
            dtype=getattr(torch, precision),
            use_safetensors=True,
            output_loading_info=True,
            **where,
        )
    except Exception as error:  # transformers, the hub and safetensors each raise their own
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{found.name} could not be loaded ({cause}). "
            "It needs safetensors weights, downloaded or reachable, and no code of its own."
        ) from None
    found.check_unchanged()
    if missing := report["missing_keys"]:  # transformers would fill them with random numbers
        raise InputError(f"{found.name} has no weights for '{min(missing)}'. Save or download it again, whole.")
    chats = not found.encoder_decoder and getattr(processor, "chat_template", None)
    if found.sees_images and not (chats or found.dual_encoder):
        raise InputError(f"{found.name} is not a chat model. Use a vision model that has a chat template.")
    for layers in model.modules():
        for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
            layer.register_forward_pre_hook(lambda *_: pulse())
    return processor, model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
