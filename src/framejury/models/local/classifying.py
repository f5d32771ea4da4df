"""The judges that write nothing: entailment classifiers, sentence encoders and dual encoders."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import torch
import transformers

from framejury.media import frames
from framejury.models.local import cpu, loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.encoding import Encoder, Tokens
from framejury.models.local.network import batches
from framejury.models.local.readout import SENTENCE_END, Job, failing_only, windows
from framejury.schemas.call import Frame

Row = dict[str, list[int]]  # a premise's window and the hypothesis, as the model's input
Shares = tuple[float, float, float]  # entailment, neutral, contradiction

LONGEST = 512  # tokens; these models were trained on no more, whatever their position tables allow
SPARE = 8  # tokens kept in hand, as they can merge differently at a window's edges


class Classifier:
    """Does the premise entail the hypothesis? A long premise is read in overlapping windows, and nothing is cut."""

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name, self._labels = found.name, found.entailment_labels
        self._encoder = Encoder(loading.tokenizer(found), encoder_decoder=False)
        self._model = loading.judge_model(transformers.AutoModelForSequenceClassification, found, precision, pulse)
        tokenizer = self._encoder.tokenizer
        limit = min(LONGEST, tokenizer.model_max_length, getattr(self._model.config, "max_position_embeddings", 512))
        self._room = limit - tokenizer.num_special_tokens_to_add(pair=True)
        self._default, self._pulse = cpu.is_default(self._model, found, cpu.DEBERTA), pulse
        self._budget = cpu.TOKENS if self._model.device.type == "cpu" else 16384  # tokens in a pass

    def answer(self, jobs: Sequence[Job]) -> None:
        """Settle every job, a few batches at a time, so that a run that is stopped keeps what was done."""
        ready = []
        for job in jobs:
            with failing_only(job):
                if job.wanted and (ways := self._prepare(job)):
                    ready.append((job, ways))
        for batch in batches(ready, lambda one: _tokens(one[1]), 16 * self._budget):
            wanted = [(job, ways) for job, ways in batch if job.wanted]
            with failing_only(*(job for job, _ in wanted)):
                shares = iter(self._classify([row for _, ways in wanted for rows in ways for row in rows]))
                for job, ways in wanted:
                    settle(job, max(strongest([next(shares) for _ in rows]) for rows in ways), _tokens(ways))

    def _prepare(self, job: Job) -> list[list[Row]] | None:
        """The rows for each direction, or None after settling a job that the model cannot or need not take."""
        pair = job.question.pair
        assert pair  # LocalJudge.check has seen to it
        texts = [self._encoder.legible(text.strip()) for text in (pair.premise, pair.hypothesis)]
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
        found: dict[int, Shares] = {}
        for batch in batches(range(len(rows)), lambda n: len(rows[n]["input_ids"]), self._budget):
            if not loading.fits(partial(self._read, rows, batch, found)):
                raise loading.too_long(self._name)
        return [found[n] for n in range(len(rows))]

    def _read(self, rows: list[Row], batch: list[int], found: dict[int, Shares]) -> None:
        inputs: Any = self._encoder.tokenizer.pad([rows[n] for n in batch], return_tensors="pt")
        if self._default:
            logits = cpu.deberta_logits(self._model, inputs["input_ids"], inputs["attention_mask"], self._pulse)
        else:
            logits = self._model(**inputs.to(self._model.device)).logits.float()
        if not logits.isfinite().all():
            raise loading.not_numbers(self._name)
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


def settle(job: Job, shares: Shares, tokens: int) -> None:
    """Reply with the options that the step gives to the three classes."""
    kind, pair = job.question.answer, job.question.pair
    assert pair
    chances = {
        option: round(sum(share for one, share in zip(pair.options, shares, strict=True) if one == option), 6)
        for option in kind.options or ("true", "false")
    }
    job.answer({"answer": chances}, tokens)


def one_at_a_time(answer: Callable[[Job], None], jobs: Sequence[Job]) -> None:
    """With no batches, a score does not depend on what else was asked."""
    for job in jobs:
        with failing_only(job):
            if job.wanted and not loading.fits(partial(answer, job)):
                raise loading.too_long(job.served_model)


class Similarity:
    """A sentence encoder: how close is the hypothesis to the nearest sentence of the premise?

    It tells a related text from an unrelated one, which the other models do poorly. It cannot see a negation, so it
    never judges alone.
    """

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name, self._encoder = found.name, Encoder(loading.tokenizer(found), encoder_decoder=False)
        self._model = loading.judge_model(transformers.AutoModel, found, precision, pulse)
        self._room = min(LONGEST, self._model.config.max_position_embeddings) - SPARE
        self._vectors = lru_cache(16384)(self._embed)  # the claims of a row share their premise

    def answer(self, job: Job) -> None:
        pair = job.question.pair
        assert pair  # LocalJudge.check has seen to it
        ends = [0, *(found.end() for found in SENTENCE_END.finditer(pair.premise)), len(pair.premise)]
        sentences = [text for start, end in pairwise(ends) if (text := pair.premise[start:end].strip())]
        stated = torch.cat([self._vectors(text) for text in sentences or [""]])
        # A hypothesis with several windows is as close as its furthest one.
        closeness = (stated @ self._vectors(pair.hypothesis).T).amax(0).min().clamp(0, 1)
        if not closeness.isfinite():
            raise loading.not_numbers(self._name)
        settle(job, (float(closeness), 1 - float(closeness), 0.0), tokens=0)

    def _embed(self, text: str) -> Any:
        """The mean of the tokens' states, at unit length: one vector for each window."""
        tokenizer, text = self._encoder.tokenizer, self._encoder.legible(text)
        starts = [at for at, _ in tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping]
        parts = list(windows(text, starts, self._room)) if starts else [text]
        inputs = (tokenizer(part, return_tensors="pt").to(self._model.device) for part in parts)
        means = [self._model(**one).last_hidden_state.float().mean(1) for one in inputs]
        return torch.nn.functional.normalize(torch.cat(means))


class Matcher:
    """A dual encoder: it picks the lettered option whose text lies closest to the image."""

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name = found.name
        # From tokenizer.json, since SigLIP's own tokenizer class needs sentencepiece and protobuf.
        self._encoder = Encoder(loading.pretrained(transformers.PreTrainedTokenizerFast, found), encoder_decoder=False)
        self._pixels = loading.pretrained(transformers.AutoImageProcessor, found)
        self._model = loading.judge_model(transformers.SiglipModel, found, precision, pulse)
        self._limit = self._model.config.text_config.max_position_embeddings
        # A sequence's frames share their captions, and systems share their frames.
        self._text, self._image = lru_cache(4096)(self._embed_text), lru_cache(4096)(self._embed_image)

    def answer(self, job: Job) -> None:
        kind = job.question.answer
        texts = [self._tokens(text) for text in kind.texts[: -1 if kind.none_option else None]]
        if (longest := max(map(len, texts))) > self._limit:
            job.settle(text="", finish="too-long", input_tokens=longest)
            return
        image = self._image(job.question.frames[0])
        logits = torch.stack([self._text(tokens) @ image for tokens in texts]) * self._model.logit_scale.exp()
        if not logits.isfinite().all():
            raise loading.not_numbers(self._name)
        shares = [round(share, 6) for share in logits.softmax(0).tolist()] + ([0.0] if kind.none_option else [])
        job.answer({"answer": dict(zip(kind.options, shares, strict=True))}, sum(map(len, texts)))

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
