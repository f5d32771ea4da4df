"""A sentence encoder, as part of a judge: how close is the hypothesis to the nearest sentence of the premise?

It tells a related text from an unrelated one, which the other models do poorly. It cannot see a negation, so it never
judges alone.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
import transformers

from framejury.models.local import loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.encoding import Encoder, Unreadable
from framejury.models.local.job import Job
from framejury.models.local.network import not_numbers
from framejury.models.local.pairs import LONGEST, SENTENCE_END, SPARE, settle, windows


class Similarity:
    """Sentences are embedded one at a time, so a score does not depend on what else was asked."""

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name, self._encoder = found.name, Encoder(loading.tokenizer(found), encoder_decoder=False)
        self._model = loading.judge_model(transformers.AutoModel, found, precision, pulse)
        self._room = min(LONGEST, self._model.config.max_position_embeddings) - SPARE
        self._vectors = lru_cache(16384)(self._embed)  # the claims of a row share their premise

    def answer(self, jobs: Sequence[Job]) -> None:
        with torch.inference_mode():
            for job in jobs:
                try:
                    if job.wanted:
                        self._answer(job)
                except Unreadable as error:
                    job.settle(text=str(error), finish="refusal")

    def _answer(self, job: Job) -> None:
        pair = job.question.pair
        assert pair  # LocalJudge.check has seen to it
        ends = [0, *(found.end() for found in SENTENCE_END.finditer(pair.premise)), len(pair.premise)]
        sentences = [text for start, end in pairwise(ends) if (text := pair.premise[start:end].strip())]
        stated = torch.cat([self._vectors(text) for text in sentences or [""]])
        # A hypothesis with several windows is as close as its furthest one.
        closeness = (stated @ self._vectors(pair.hypothesis).T).amax(0).min().clamp(0, 1)
        if not closeness.isfinite():
            job.fail(not_numbers(self._name))
            return
        settle(job, (float(closeness), 1 - float(closeness), 0.0), tokens=0)

    def _embed(self, text: str) -> Any:
        """The mean of the tokens' states, at unit length: one vector for each window."""
        tokenizer, text = self._encoder.tokenizer, self._encoder.legible(text)
        starts = [at for at, _ in tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping]
        parts = list(windows(text, starts, self._room)) if starts else [text]
        inputs = (tokenizer(part, return_tensors="pt").to(self._model.device) for part in parts)
        means = [self._model(**one).last_hidden_state.float().mean(1) for one in inputs]
        return torch.nn.functional.normalize(torch.cat(means))
