"""Reading a checkpoint's weights, and refusing those that would answer wrongly."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars

from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.shortcuts import widen_products
from framejury.schemas.errors import InputError


@contextmanager
def reading(name: str, fix: str, quoted: int) -> Iterator[None]:
    """Around `from_pretrained`: show only downloads, and word a failure with `quoted` characters of its cause."""
    transformers.logging.set_verbosity_error()
    downloads_shown = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # which also hides the hub's
    if downloads_shown:
        enable_progress_bars()
    try:
        yield
    except Exception as error:  # transformers, the hub and safetensors each raise their own
        raise InputError(f"{name} could not be loaded ({' '.join(str(error).split())[:quoted]}). {fix}") from None


def check_whole(name: str, missing: Collection[str]) -> None:
    if missing:  # transformers would fill them with random numbers
        raise InputError(f"{name} has no weights for '{min(missing)}'. Save or download it again, whole.")


def load(found: Checkpoint, precision: str, offline: bool, pulse: Callable[[], None]) -> tuple[Any, Any]:
    """The processor or tokenizer, and the model on its device, which calls `pulse` before each layer."""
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
    with reading(found.name, "It needs safetensors weights, downloaded or reachable, and no code of its own.", 300):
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
    found.check_unchanged()
    check_whole(found.name, report["missing_keys"])
    chats = not found.encoder_decoder and getattr(processor, "chat_template", None)
    if found.sees_images and not (chats or found.dual_encoder):
        raise InputError(f"{found.name} is not a chat model. Use a vision model that has a chat template.")
    for layers in model.modules():
        for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
            layer.register_forward_pre_hook(lambda *_: pulse())
    widen_products(model.to("cuda" if torch.cuda.is_available() else "cpu"))
    return processor, model.eval()
