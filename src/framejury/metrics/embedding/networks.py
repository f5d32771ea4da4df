"""The torch modules that both back ends run, with a tuned checkpoint laid over them. Each gives unit vectors."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from framejury.models.local import loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.errors import InputError

# From the names in OpenAI's CLIP package, which FactVC's checkpoint has, to those in transformers.
_RENAMES = [
    (r"^visual\.conv1", "vision_model.embeddings.patch_embedding"),
    (r"^visual\.class_embedding", "vision_model.embeddings.class_embedding"),
    (r"^visual\.positional_embedding", "vision_model.embeddings.position_embedding.weight"),
    (r"^visual\.ln_pre", "vision_model.pre_layrnorm"),
    (r"^visual\.ln_post", "vision_model.post_layernorm"),
    (r"^visual\.transformer\.resblocks", "vision_model.encoder.layers"),
    (r"^token_embedding", "text_model.embeddings.token_embedding"),
    (r"^positional_embedding", "text_model.embeddings.position_embedding.weight"),
    (r"^ln_final", "text_model.final_layer_norm"),
    (r"^transformer\.resblocks", "text_model.encoder.layers"),
    (r"\.ln_([12])\.", r".layer_norm\1."),
    (r"\.mlp\.c_fc\.", ".mlp.fc1."),
    (r"\.mlp\.c_proj\.", ".mlp.fc2."),
    (r"\.attn\.", ".self_attn."),
]
_TRANSPOSED = {"visual.proj": "visual_projection.weight", "text_projection": "text_projection.weight"}
_NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "position_ids")


def apply_checkpoint(model: Any, path: Path, base: str) -> None:
    """The file may hold all the weights or only some, such as the projections. Each must have its place."""
    own, tuned = model.state_dict(), dict(_renamed(_tensors(path)))
    for name, tensor in tuned.items():
        if name not in own or own[name].squeeze().shape != tensor.squeeze().shape:
            problem = f"has the shape {tuple(tensor.shape)}" if name in own else "is unknown"
            raise InputError(
                f"--checkpoint {path} does not fit {base}: '{name}' {problem}. "
                "Name the model that it was tuned from with --encoder."
            )
    model.load_state_dict({name: tensor.reshape(own[name].shape) for name, tensor in tuned.items()}, strict=False)


def _tensors(path: Path) -> dict[str, Any]:
    """Only tensors are read: no code is unpickled."""
    try:
        with warnings.catch_warnings(action="ignore"):
            found = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        found = found.get("state_dict", found)
        tensors = {name.removeprefix("module."): v for name, v in found.items() if not name.endswith(_NOT_WEIGHTS)}
    except Exception:  # the unpickler, zip and safetensors each raise their own
        tensors = {}
    if not tensors or not all(map(torch.is_tensor, tensors.values())):
        raise InputError(
            f"--checkpoint {path} is not a file of tensors alone, and code in it is never run. "
            "Write it with torch.save(model.state_dict(), ...) or as .safetensors."
        )
    return tensors


def _renamed(tensors: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, tensor in tensors.items():
        if name in _TRANSPOSED:
            yield _TRANSPOSED[name], tensor.T
            continue
        for old, new in _RENAMES:
            name = re.sub(old, new, name)
        if ".self_attn.in_proj_" in name:
            for part, third in zip("qkv", tensor.chunk(3), strict=False):
                yield name.replace("in_proj_", f"{part}_proj."), third
        else:
            yield name, tensor


class _ReadsText(torch.nn.Module):  # type: ignore[misc]
    def example(self, rows: int, length: int) -> dict[str, Any]:
        """With padding, so that a trace takes the path that masks it."""
        mask = (torch.arange(length) < length - torch.arange(rows)[:, None]).long()
        return {"ids": 4 + torch.arange(rows * length).reshape(rows, length) % 7, "mask": mask}


class Tokens(_ReadsText):
    """A text encoder's vector for each token, after `layer` layers. The later layers are not even loaded."""

    def __init__(self, source: Checkpoint, layer: int) -> None:
        super().__init__()
        config = loading.pretrained(transformers.AutoConfig, source)
        config.num_hidden_layers = layer
        model = loading.model(transformers.AutoModel, source, "float32", ("pooler.", "decoder."), config=config)
        self.model = model.get_encoder() if config.is_encoder_decoder else model
        self.eval()

    def forward(self, ids: Any, mask: Any) -> Any:
        return _unit(self.model(input_ids=ids, attention_mask=mask).last_hidden_state)


class TextTower(_ReadsText):
    """Every position of CLIP or SigLIP in the joint space. The end token's place holds the sentence vector."""

    def __init__(self, source: Checkpoint, checkpoint: Path | None) -> None:
        super().__init__()
        model = _dual_encoder(source, checkpoint)
        self.model, self.siglip = model.text_model, model.config.model_type == "siglip"
        self.project = self.model.head if self.siglip else model.text_projection
        self.eval()

    def forward(self, ids: Any, mask: Any) -> Any:
        # Neither takes the mask: CLIP looks only backwards, and SigLIP was trained to see its padding.
        states = self.model(input_ids=ids).last_hidden_state
        if self.siglip:  # it reads the sentence off the last position of all
            states = torch.where((mask.cumsum(1) == mask.sum(1, keepdim=True))[..., None], states[:, -1:], states)
        return _unit(self.project(states))


class ImageTower(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, source: Checkpoint, checkpoint: Path | None) -> None:
        super().__init__()
        model = _dual_encoder(source, checkpoint)
        self.model, self.project = model.vision_model, getattr(model, "visual_projection", torch.nn.Identity())
        self.eval()

    def forward(self, pixels: Any) -> Any:
        return _unit(self.project(self.model(pixel_values=pixels).pooler_output))

    def example(self, rows: int, length: int) -> dict[str, Any]:
        side = self.model.config.image_size
        return {"pixels": torch.randn(rows, 3, side, side, generator=torch.Generator().manual_seed(length))}


def _dual_encoder(source: Checkpoint, checkpoint: Path | None) -> Any:
    model = loading.model(transformers.AutoModel, source, "float32")
    if checkpoint:
        apply_checkpoint(model, checkpoint, source.name)
    return model


def _unit(vectors: Any) -> Any:
    vectors = vectors.float()
    return vectors / (vectors * vectors).sum(-1, keepdim=True).sqrt()
