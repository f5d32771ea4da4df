"""All that needs torch: the modules that give unit vectors, the GPU back end, and VideoScore's network."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.torch import load_file

from framejury.metrics.embedding.engine import Floats, Network, OutOfMemory, Vectors, batched, finite
from framejury.metrics.embedding.texts import inert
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


def load(network: Network) -> Any:
    """The module. Its `example(rows, length)` gives inputs by name."""
    kind: Any = {"Tokens": Tokens, "TextTower": TextTower, "ImageTower": ImageTower}[network.kind]
    return kind(network.source, network.option)


def _dual_encoder(source: Checkpoint, checkpoint: Path | None) -> Any:
    model = loading.model(transformers.AutoModel, source, "float32")
    if checkpoint:
        apply_checkpoint(model, checkpoint, source.name)
    return model


def _unit(vectors: Any) -> Any:
    vectors = vectors.float()
    return vectors / (vectors * vectors).sum(-1, keepdim=True).sqrt()


class TorchEngine:
    workers = 1

    def __init__(self, module: Any, device: str, precision: str) -> None:
        self._device, self._dtype = device, getattr(torch, precision)
        self.budget, self.room = (32768, 262144) if self._device == "cuda" else (1024, 32768)
        with within_memory():
            self._module = module.to(self._device, self._dtype)

    def run(self, **inputs: NDArray[Any]) -> Vectors:
        with torch.inference_mode(), within_memory():
            return self._module(**{name: self._tensor(array) for name, array in inputs.items()}).to(self._dtype)

    def match(self, pairs: Sequence[tuple[Vectors, Vectors]]) -> list[tuple[Floats, Floats]]:
        lengths = [(left.shape[0], right.shape[0]) for left, right in pairs]

        def work(batch: list[int]) -> tuple[Floats, Floats]:
            with torch.inference_mode(), within_memory():
                left, right = (self._stacked([pairs[n][side] for n in batch]) for side in (0, 1))
                cosines = left @ right.transpose(1, 2)
                return self.host(cosines.amax(2)), self.host(cosines.amax(1))

        found: dict[int, tuple[Floats, Floats]] = {}
        for batch, (lefts, rights) in batched(self, [max(pair) for pair in lengths], work):
            for n, left, right in zip(batch, lefts, rights, strict=True):
                found[n] = left[: lengths[n][0]], right[: lengths[n][1]]
        return [found[n] for n in range(len(pairs))]

    def host(self, vectors: Vectors) -> Floats:
        return finite(vectors.cpu().float().numpy())

    def _stacked(self, texts: list[Vectors]) -> Vectors:
        """Padded by repeating each text's last vector, which changes no maximum and so needs no mask."""
        lengths = np.array([text.shape[0] for text in texts])[:, None]
        starts = lengths.cumsum(axis=0) - lengths
        places = starts + np.minimum(np.arange(lengths.max()), lengths - 1)
        # Half precision would round a cosine near 1 by up to 2e-4.
        return torch.cat(texts)[self._tensor(places)].float()

    def _tensor(self, array: NDArray[Any]) -> Any:
        tensor = torch.from_numpy(array).to(self._device, non_blocking=True)
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise OutOfMemory from None


_OUTPUTS = 5
_ALIGNMENT = 3


class _WithHead(transformers.Idefics2PreTrainedModel):  # type: ignore[misc]
    """Its attributes are named as the weights of the released checkpoints are."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = transformers.Idefics2Model(config)
        self.score = torch.nn.Linear(config.text_config.hidden_size, _OUTPUTS)
        self.post_init()


class Regressor:
    workers = 1

    def __init__(self, source: Checkpoint, device: str, precision: str) -> None:
        self._device = device
        self.budget = 16 if self._device == "cuda" else 2  # frames in a batch
        self._processor = loading.processor(source)
        with within_memory():
            self._network = loading.model(_WithHead, source, precision).to(self._device)

    def inert(self, text: str) -> str:
        return inert(text, self._processor.tokenizer)

    def prepare(self, frames: Sequence[Any]) -> Any:
        return len(frames), self._processor.image_processor([frames], return_tensors="pt")

    def watch(self, prepared: Any) -> tuple[int, Any]:
        """The number of frames, and their vectors, which every caption of the video shares."""
        count, images = prepared

        def work(batch: list[int]) -> Any:
            with torch.inference_mode(), within_memory():
                given = (images[name][:, batch].to(self._device) for name in ("pixel_values", "pixel_attention_mask"))
                found = self._network.model.get_image_features(*given, return_dict=True).pooler_output
                return torch.cat([one.reshape(-1, one.shape[-1]) for one in found])

        return count, torch.cat([part for _, part in batched(self, [1] * images["pixel_values"].shape[1], work)])

    def alignment(self, prompt: str, seen: tuple[int, Any]) -> float | None:
        """None if the prompt and frames do not fit the context. One row of 48 frames is a batch in itself."""
        (count, frames), model = seen, self._network.model
        ids = self._processor(text=prompt + "<image> " * count, return_tensors="pt")["input_ids"].to(self._device)
        if ids.shape[1] > model.config.text_config.max_position_embeddings:
            return None
        with torch.inference_mode(), within_memory():
            embedded = model.get_input_embeddings()(ids)
            embedded[ids == model.config.image_token_id] = frames
            last = model.text_model(inputs_embeds=embedded, use_cache=False).last_hidden_state[0, -1]
            # In bfloat16 the head's outputs would come in steps of 1/64.
            head = self._network.score
            outputs = head.weight.float() @ last.float() + head.bias.float()
            return float(finite(outputs.cpu().numpy())[_ALIGNMENT])
