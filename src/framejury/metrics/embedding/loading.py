"""Loading with transformers: quietly, at the revision in the signature, and running no code of the model's own."""

from collections.abc import Callable
from typing import Any

import transformers

from framejury.metrics.embedding.source import Source
from framejury.models.local.loading import check_whole, reading
from framejury.schemas.errors import InputError


def pretrained(kind: Any, source: Source, **options: Any) -> Any:
    if not source.is_folder:
        options["revision"] = source.revision
    with reading(source.name, "Check the network, or give --encoder a folder that holds the whole model.", 200):
        return kind.from_pretrained(source.path, trust_remote_code=False, **options)


def model(kind: Any, source: Source, unused: Callable[[str], bool] = lambda name: False, **options: Any) -> Any:
    """`unused` tells the weights that may be absent. The hub's CLIP has only a .bin, which is read as tensors alone."""
    loaded, report = pretrained(kind, source, output_loading_info=True, weights_only=True, **options)
    check_whole(source.name, [name for name in report["missing_keys"] if not unused(name)])
    return loaded.eval()


def tokenizer(source: Source) -> Any:
    loaded = pretrained(transformers.AutoTokenizer, source)
    if len(loaded) <= len(loaded.all_special_tokens):  # transformers makes an empty one when the files are absent
        raise InputError(f"{source.name} has no tokenizer files. Save the tokenizer beside the model.")
    loaded.truncation_side = "right"
    return loaded


def image_processor(source: Source) -> Any:
    return pretrained(transformers.AutoProcessor, source).image_processor
