"""The judges that read a premise and a hypothesis: entailment classifiers and sentence encoders."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import torch
import transformers

from framejury.models.faults import Unanswered
from framejury.models.local import loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.encoding import Encoder, Unreadable
from framejury.models.local.lanes import Lanes
from framejury.models.local.network import batches, not_numbers
from framejury.models.local.readout import LONGEST, SENTENCE_END, SPARE, Job, Shares, settle, windows
from framejury.models.local.shortcuts import near_positions_only

# An entailment classifier as a judge: does the premise entail the hypothesis, contradict it, or neither?

Row = dict[str, list[int]]  # a premise's window and the hypothesis, as the model's input


class Classifier:
    """Answers a question from its `pair`. A long premise is read in overlapping windows, and nothing is cut."""

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name, self._labels = found.name, found.entailment_labels
        self._encoder = Encoder(loading.tokenizer(found), encoder_decoder=False)
        self._model = loading.judge_model(transformers.AutoModelForSequenceClassification, found, precision, pulse)
        near_positions_only(self._model)
        tokenizer, on_cpu = self._encoder.tokenizer, self._model.device.type == "cpu"
        limit = min(LONGEST, tokenizer.model_max_length, getattr(self._model.config, "max_position_embeddings", 512))
        self._room = limit - tokenizer.num_special_tokens_to_add(pair=True)
        self._budget, self._lanes = (640 if on_cpu else 16384), Lanes(on_cpu)

    def answer(self, jobs: Sequence[Job]) -> None:
        """Settle every job, a few batches at a time, so that a run that is stopped keeps what was done."""
        ready = [(job, ways) for job in jobs if job.wanted and (ways := self._prepare(job))]
        for batch in batches(ready, lambda one: _tokens(one[1]), 16 * self._budget):
            if not (batch := [one for one in batch if one[0].wanted]):
                continue
            try:
                shares = iter(self._classify([row for _, ways in batch for rows in ways for row in rows]))
            except Unanswered as error:
                for job, _ in batch:
                    job.fail(error)
                continue
            for job, ways in batch:
                settle(job, max(strongest([next(shares) for _ in rows]) for rows in ways), _tokens(ways))

    def _prepare(self, job: Job) -> list[list[Row]] | None:
        """The rows for each direction, or None after settling a job that the model cannot or need not take."""
        pair = job.question.pair
        assert pair  # LocalJudge.check has seen to it
        try:
            texts = [self._encoder.legible(text.strip()) for text in (pair.premise, pair.hypothesis)]
        except Unreadable as error:
            job.settle(text=str(error), finish="refusal")
            return None
        if pair.either_way and not all(texts):  # any text entails an empty one, which the model was never taught
            settle(job, (1.0, 0.0, 0.0), tokens=0)
            return None
        ways, tokenizer = [], self._encoder.tokenizer
        for premise, hypothesis in [texts, texts[::-1]] if pair.either_way else [texts]:
            ours, theirs = (
                tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
                for text in (premise, hypothesis)
            )
            room = self._room - len(theirs)
            if room < min(len(ours), self._room // 4):  # a hypothesis holds or fails as a whole, so it has no windows
                job.settle(text="", finish="too-long", input_tokens=len(ours) + len(theirs))
                return None
            parts = [premise] if len(ours) <= room else list(windows(premise, [at for at, _ in ours], room - SPARE))
            rows = tokenizer(parts, [hypothesis] * len(parts))
            ways.append([{name: column[n] for name, column in rows.items()} for n in range(len(parts))])
        return ways

    def _classify(self, rows: list[Row]) -> list[Shares]:
        def work(own: Sequence[list[int]]) -> dict[int, Shares]:
            found: dict[int, Shares] = {}
            for batch in own:
                if not loading.fits(partial(self._read, rows, batch, found)):
                    raise loading.too_long(self._name)
            return found

        passes = list(batches(range(len(rows)), lambda n: len(rows[n]["input_ids"]), self._budget))
        found = {n: shares for part in self._lanes.share(work, passes) for n, shares in part.items()}
        return [found[n] for n in range(len(rows))]

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _read(self, rows: list[Row], batch: list[int], found: dict[int, Shares]) -> None:
        inputs: Any = self._encoder.tokenizer.pad([rows[n] for n in batch], return_tensors="pt")
        logits = self._model(**inputs.to(self._model.device)).logits.float()
        if not logits.isfinite().all():
            raise not_numbers(self._name)
        for n, shares in zip(batch, logits.softmax(-1).tolist(), strict=True):
            entailed, neutral, contradicted = (0.0 if at is None else shares[at] for at in self._labels)
            found[n] = entailed, neutral, contradicted


def strongest(read: Sequence[Shares]) -> Shares:
    """One window that entails the hypothesis is enough. Failing that, so is one that contradicts it."""
    entailed = max(shares[0] for shares in read)
    contradicted = min(max(shares[2] for shares in read), 1 - entailed)
    return entailed, 1 - entailed - contradicted, contradicted


def _tokens(ways: list[list[Row]]) -> int:
    return sum(len(row["input_ids"]) for rows in ways for row in rows)


# A sentence encoder, as part of a judge: how close is the hypothesis to the nearest sentence of the premise?
# It tells a related text from an unrelated one, which the other models do poorly. It cannot see a negation, so it never
# judges alone.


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
