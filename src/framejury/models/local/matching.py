"""A dual encoder as a judge: it picks the lettered option whose text lies closest to the image."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
import transformers

from framejury.media import frames
from framejury.models.faults import Unanswered
from framejury.models.local import loading, readout
from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.encoding import Encoder, Tokens, Unreadable
from framejury.models.local.network import not_numbers
from framejury.models.local.readout import Job
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError


class Matcher:
    """Texts and frames are embedded one at a time, so a score does not depend on what else was asked."""

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name = found.name
        # From tokenizer.json, since SigLIP's own tokenizer class needs sentencepiece and protobuf.
        self._encoder = Encoder(loading.pretrained(transformers.PreTrainedTokenizerFast, found), encoder_decoder=False)
        self._pixels = loading.pretrained(transformers.AutoImageProcessor, found)
        self._model = loading.judge_model(transformers.SiglipModel, found, precision, pulse)
        self._limit = self._model.config.text_config.max_position_embeddings
        # A sequence's frames share their captions, and systems share their frames.
        self._text, self._image = lru_cache(4096)(self._embed_text), lru_cache(4096)(self._embed_image)

    def answer(self, jobs: Sequence[Job]) -> None:
        with torch.inference_mode():
            for job in jobs:
                try:
                    if job.wanted and not loading.fits(partial(self._answer, job)):
                        raise loading.too_long(self._name)
                except Unreadable as error:
                    job.settle(text=str(error), finish="refusal")
                except (InputError, Unanswered) as error:
                    job.fail(error)

    def _answer(self, job: Job) -> None:
        kind = job.question.answer
        texts = [self._tokens(text) for text in kind.texts[: -1 if kind.none_option else None]]
        if (longest := max(map(len, texts))) > self._limit:
            job.settle(text="", finish="too-long", input_tokens=longest)
            return
        image = self._image(job.question.frames[0])
        logits = torch.stack([self._text(tokens) @ image for tokens in texts]) * self._model.logit_scale.exp()
        if not logits.isfinite().all():
            raise not_numbers(self._name)
        shares = [round(share, 6) for share in logits.softmax(0).tolist()] + ([0.0] if kind.none_option else [])
        chances = {"answer": dict(zip(kind.options, shares, strict=True))}
        text = json.dumps({"answer": readout.choose(kind, chances, job.temperature, job.seed)})
        job.settle(text=text, probabilities=chances, input_tokens=sum(map(len, texts)))

    def _tokens(self, text: str) -> Tokens:
        # SigLIP was trained on lower case, and not every checkpoint's tokenizer applies it.
        plain = self._encoder.legible(" ".join(text.lower().split()))
        return tuple(self._encoder.tokenizer(plain, truncation=False, padding=False)["input_ids"])

    def _embed_text(self, tokens: Tokens) -> Any:
        # As in training: padded to the limit, with no mask.
        padded = tokens + (self._encoder.tokenizer.pad_token_id,) * (self._limit - len(tokens))
        return _unit(self._model.get_text_features(input_ids=torch.tensor([padded], device=self._model.device)))

    def _embed_image(self, frame: Frame) -> Any:
        pixels = self._pixels(frames.load([frame]), return_tensors="pt")
        return _unit(self._model.get_image_features(**pixels.to(self._model.device, self._model.dtype)))


def _unit(output: Any) -> Any:
    return torch.nn.functional.normalize(output.pooler_output[0].float(), dim=0)
