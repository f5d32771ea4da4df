"""VideoScore's network, from transformers' own Idefics2 and a linear head."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from framejury.metrics.embedding import dual
from framejury.metrics.embedding.backends import Runtime
from framejury.metrics.embedding.engine import batched, finite
from framejury.metrics.embedding.texts import inert
from framejury.metrics.embedding.torch_engine import within_memory
from framejury.models.local import loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.call import Frame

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

    def __init__(self, source: Checkpoint, runtime: Runtime) -> None:
        self._device = runtime.device
        self.budget = 16 if self._device == "cuda" else 2  # frames in a batch
        self._processor = loading.processor(source)
        with within_memory():
            self._network = loading.model(_WithHead, source, runtime.precision).to(self._device)

    def inert(self, text: str) -> str:
        return inert(text, self._processor.tokenizer)

    def prepare(self, frames: Sequence[Frame]) -> Any:
        return len(frames), self._processor.image_processor([dual.load(frames)], return_tensors="pt")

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
