"""Loading with transformers: quietly, at the revision in the signature, and running no code of the model's own."""

from collections.abc import Callable
from typing import Any

import transformers

from framejury.metrics.embedding.source import Source
from framejury.models.local.loading import quieten
from framejury.schemas.errors import InputError


def pretrained(kind: Any, source: Source, **options: Any) -> Any:
    quieten()
    if not source.is_folder:
        options["revision"] = source.revision
    try:
        return kind.from_pretrained(source.path, trust_remote_code=False, **options)
    except Exception as error:  # transformers, the hub and safetensors each raise their own
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{source.name} could not be loaded ({cause}). Check the network, or give --encoder a folder "
            "that holds the whole model."
        ) from None


def model(kind: Any, source: Source, unused: Callable[[str], bool] = lambda name: False, **options: Any) -> Any:
    """`unused` tells the weights that may be absent. The hub's CLIP has only a .bin, which is read as tensors alone."""
    loaded, report = pretrained(kind, source, output_loading_info=True, weights_only=True, **options)
    if missing := [name for name in report["missing_keys"] if not unused(name)]:  # they would be random numbers
        raise InputError(f"{source.name} has no weights for '{min(missing)}'. Save or download it again, whole.")
    return loaded.eval()


def tokenizer(source: Source) -> Any:
    loaded = pretrained(transformers.AutoTokenizer, source)
    if len(loaded) <= len(loaded.all_special_tokens):  # transformers makes an empty one when the files are absent
        raise InputError(f"{source.name} has no tokenizer files. Save the tokenizer beside the model.")
    loaded.truncation_side = "right"
    return loaded


def image_processor(source: Source) -> Any:
    return pretrained(transformers.AutoProcessor, source).image_processor
