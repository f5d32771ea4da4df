"""The loaded model: log-probabilities of continuations, and generation."""

import copy
import hashlib
import inspect
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, TypeVar

import torch
import transformers
from PIL import Image
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from framejury.models.local import cpu, loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.encoding import Encoded, Encoder, Tokens
from framejury.models.local.readout import complete
from framejury.schemas.errors import InputError

T = TypeVar("T")
_Row = tuple[int, Tokens]  # which prompt, and the stem that follows it

# For models with relative positions, which have no hard limit. Flan-T5 was tuned on inputs this long.
DEFAULT_CONTEXT = 2048
_REMEMBERED_IMAGES = 4
_WORTH_A_PASS = 128  # tokens saved; below this, a pass of its own for a shared prefix costs more than it saves


class Network:
    """`pulse` is called before each layer, and may raise to abandon the work."""

    def __init__(self, found: Checkpoint, precision: str, pulse: Callable[[], None]) -> None:
        self._name, self._seq2seq = found.name, found.encoder_decoder
        kind: Any = transformers.AutoModelForSeq2SeqLM if self._seq2seq else transformers.AutoModelForCausalLM
        if found.sees_images:
            processor, kind = loading.processor(found), transformers.AutoModelForImageTextToText
            if self._seq2seq or not getattr(processor, "chat_template", None):
                raise InputError(f"{found.name} is not a chat model. Use a vision model that has a chat template.")
        else:
            processor = loading.pretrained(transformers.AutoTokenizer, found)
        model = loading.judge_model(kind, found, precision, pulse)
        self.encoder = Encoder(processor, self._seq2seq)
        self._model, self._device, self._default = model, model.device.type, cpu.is_default(model, found, cpu.T5)
        self.budget = 16384 if self._device == "cuda" else 2048  # tokens in a batch, padding included
        self.context = getattr(model.config.get_text_config(), "max_position_embeddings", DEFAULT_CONTEXT)
        self._pad = self.encoder.tokenizer.pad_token_id or 0
        # Of the model's own generation settings only the tokens are kept: the rest is not in the cache key.
        own = model.generation_config
        ends = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
        self._ends = {*ends, self.encoder.tokenizer.eos_token_id} - {None}
        self._start = own.decoder_start_token_id
        model.generation_config = transformers.GenerationConfig(
            eos_token_id=sorted(self._ends), pad_token_id=self._pad, decoder_start_token_id=self._start
        )
        # transformers renamed it within version 5, and a model passes over an argument that it does not know.
        self._past = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        self._resumes = not (self._seq2seq or found.sees_images) and self._can_resume()
        self.score_blind = lru_cache(4096)(self._score_blind)  # the frames of a sequence share their options
        if hasattr(model.base_model, "get_image_features"):
            model.base_model.get_image_features = _remembering(model.base_model.get_image_features)

    def room(self, prompt: Encoded) -> int:
        """How many tokens can follow the prompt."""
        left = self.context - len(prompt.tokens)
        return int(self.context if self._seq2seq and left >= 0 else left)

    @contextmanager
    def row_by_row(self) -> Iterator[None]:
        """Give each row a pass of its own, which takes the least memory."""
        budget, self.budget = self.budget, 0
        try:
            yield
        finally:
            self.budget = budget

    def alike(self, items: Sequence[T], tokens: Callable[[T], Tokens]) -> list[tuple[Tokens, list[T]]]:
        """Groups, each with the prefix that can be read once for all of it."""
        return by_prefix(items, tokens) if self._resumes else [((), list(items))]

    def score(self, asked: Sequence[tuple[Encoded, Sequence[Tokens]]]) -> list[dict[Tokens, float]]:
        """For each prompt, the log-probability that the reply begins with each of its continuations."""
        # One row serves every continuation that, but for its last token, is a prefix of the row's stem.
        rows = [(n, stem) for n, (_, endings) in enumerate(asked) for stem in _stems(endings)]
        scores: list[dict[Tokens, float]] = [{} for _ in asked]
        for (n, stem), logits in self._logits([prompt for prompt, _ in asked], rows):
            logs = logits.float().log_softmax(-1)
            for ending in asked[n][1]:
                if stem[: len(ending) - 1] == ending[:-1]:
                    scores[n][ending] = float(logs[range(len(ending)), list(ending)].sum())
        if not all(math.isfinite(value) for score in scores for value in score.values()):
            raise loading.not_numbers(self._name)
        return scores

    def _score_blind(
        self, text: str, sizes: tuple[tuple[int, int], ...], endings: tuple[Tokens, ...]
    ) -> dict[Tokens, float]:
        """`score` for one prompt, with plain grey in place of each image."""
        blanks = [Image.new("RGB", size, "grey") for size in sizes]
        return self.score([(self.encoder.encode(text, blanks, closed=True), endings)])[0]

    def generate(
        self, prompts: Sequence[Encoded], counts: Sequence[int | None], cap: int, temperature: float, seed: int
    ) -> list[tuple[str, int, bool]]:
        """For each prompt: the text, its length in tokens, and whether it ended. A list ends at its count."""
        inputs = self._inputs(prompts, [()] * len(prompts), left=not self._seq2seq)
        start = 1 if self._seq2seq else inputs["input_ids"].shape[1]
        ended: dict[int, tuple[str, int, bool]] = {}

        def written(n: int, row: list[int]) -> str:
            return prompts[n].opening + str(self.encoder.tokenizer.decode(row, skip_special_tokens=True))

        def stop(made: Any, _: Any, **__: Any) -> Any:
            for n, row in enumerate(made[:, start:].tolist()):
                if n in ended:
                    continue
                if row[-1] in self._ends:
                    ended[n] = written(n, row[:-1]).strip(), len(row) - 1, True
                elif prompts[n].opening and (text := complete(written(n, row), counts[n])):
                    ended[n] = text.strip(), len(row), True
            return self._tensor([n in ended for n in range(len(prompts))])

        def checked(_: Any, scores: Any) -> Any:
            if not scores.amax(-1).isfinite().all():  # a NaN anywhere in a row is its maximum
                raise loading.not_numbers(self._name)
            return scores

        steps = [checked, _sampler(temperature, seed)] if temperature else [checked]
        made = self._model.generate(
            **inputs, max_new_tokens=cap, do_sample=False, stopping_criteria=[stop], logits_processor=steps
        )
        rows = enumerate(made[:, start:].tolist())
        return [ended.get(n) or (written(n, row).strip(), len(row), False) for n, row in rows]

    def _logits(self, prompts: Sequence[Encoded], rows: Sequence[_Row]) -> Iterator[tuple[_Row, Any]]:
        """Each row, with the logits of each token of its stem and of the one after."""
        states = self._encoder_states(prompts) if self._seq2seq else {}
        # A prompt with images goes alone, since each model has its own layout for a batch of pixels.
        budget = 0 if prompts[0].visual else self.budget
        for prefix, group in self.alike(rows, lambda row: prompts[row[0]].tokens):
            past = self._read_prefix(prefix) if prefix else None
            for batch in batches(group, lambda row: len(prompts[row[0]].tokens), budget):
                stems = [stem for _, stem in batch]
                if self._seq2seq:
                    logits = self._decode([states[n] for n, _ in batch], stems)
                else:
                    logits = self._continue([prompts[n] for n, _ in batch], stems, len(prefix), past)
                yield from zip(batch, logits, strict=True)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _read_prefix(self, tokens: Tokens) -> Any:
        """A decoder's keys and values for the start of several prompts."""
        return self._model(input_ids=self._tensor([tokens]), use_cache=True, logits_to_keep=1).get(self._past)

    def _can_resume(self) -> bool:
        """Whether the decoder goes on from a stored prefix as if it had read the whole prompt at once."""
        if "longrope" in str(getattr(self._model.config, "rope_parameters", "")):  # positions depend on the length
            return False
        kinds = {type(layer) for layer in getattr(self._read_prefix((0,)), "layers", ())}
        return bool(kinds) and kinds <= {DynamicLayer, DynamicSlidingWindowLayer}  # a recurrent state is neither

    def _continue(self, prompts: Sequence[Encoded], stems: Sequence[Tokens], shared: int, past: Any) -> list[Any]:
        """`past` stands in for the first `shared` tokens of each prompt."""
        inputs: dict[str, Any] = self._inputs(prompts, stems) | {"use_cache": bool(shared)}
        if shared:
            inputs["input_ids"] = inputs["input_ids"][:, shared:]
            inputs[self._past] = copy.deepcopy(past)  # a pass adds to it
            inputs[self._past].batch_repeat_interleave(len(prompts))
        ends = [len(prompt.tokens) - shared for prompt in prompts]
        spans = [range(end - 1, end + len(stem)) for end, stem in zip(ends, stems, strict=True)]
        kept = sorted({position for span in spans for position in span})
        width = inputs["input_ids"].shape[1]
        # With several GPUs, a tensor of positions would lie on the first, and the last layer on another.
        keep = width - kept[0] if torch.cuda.device_count() > 1 else self._tensor(kept)
        logits = self._model(**inputs, logits_to_keep=keep).logits
        if logits.shape[1] != len(kept):  # also a model that ignores `logits_to_keep`
            logits = logits[:, [at - width for at in kept]]
        return [row[[kept.index(at) for at in span]] for row, span in zip(logits, spans, strict=True)]

    def _encoder_states(self, prompts: Sequence[Encoded]) -> dict[int, Any]:
        states = {}
        budget = self.budget if self._device == "cuda" else min(self.budget, cpu.TOKENS)
        for batch in batches(range(len(prompts)), lambda n: len(prompts[n].tokens), budget):
            inputs = self._inputs([prompts[n] for n in batch], [()] * len(batch))
            for n, state in zip(batch, self._model.get_encoder()(**inputs).last_hidden_state, strict=True):
                states[n] = state[: len(prompts[n].tokens)]
        return states

    def _decode(self, states: list[Any], stems: Sequence[Tokens]) -> Any:
        read = torch.nn.utils.rnn.pad_sequence(states, batch_first=True)
        mask = self._padded([(1,) * len(state) for state in states], 0)
        ids = self._padded([(self._start, *stem) for stem in stems], self._pad)
        if self._default and ids.shape[1] <= 16:
            return cpu.t5_logits(self._model, read, mask, ids)
        return self._model(encoder_outputs=(read,), attention_mask=mask, decoder_input_ids=ids, use_cache=False).logits

    def _inputs(self, prompts: Sequence[Encoded], stems: Sequence[Tokens], left: bool = False) -> dict[str, Any]:
        rows = [prompt.tokens + stem for prompt, stem in zip(prompts, stems, strict=True)]
        inputs = {
            "input_ids": self._padded(rows, self._pad, left),
            "attention_mask": self._padded([(1,) * len(row) for row in rows], 0, left),
        }
        for name, value in prompts[0].visual.items():
            if name.endswith("token_type_ids"):
                value = torch.nn.functional.pad(value, (0, len(stems[0])))
            inputs[name] = value.to(self._device, self._model.dtype if value.is_floating_point() else None)
        return inputs

    def _padded(self, rows: Sequence[Tokens], fill: int, left: bool = False) -> Any:
        width = max(map(len, rows))
        gaps = [(fill,) * (width - len(row)) for row in rows]
        return self._tensor([gap + row if left else row + gap for row, gap in zip(rows, gaps, strict=True)])

    def _tensor(self, values: Any) -> Any:
        return torch.tensor(values, device=self._device)


def batches(items: Sequence[T], size: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Shortest first, each batch within `budget` once padded. An item over the budget goes alone."""
    batch: list[T] = []
    for item in sorted(items, key=size):
        if batch and (len(batch) + 1) * size(item) > budget:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def by_prefix(items: Sequence[T], tokens: Callable[[T], Tokens]) -> list[tuple[Tokens, list[T]]]:
    """Groups that begin alike, each with what it shares. The rest come first, sharing nothing."""
    groups: list[tuple[Tokens, list[T]]] = []
    for item in sorted(items, key=tokens):
        own = tokens(item)[:-1]  # the last token is never shared, as the answer is read there
        prefix, members = groups[-1] if groups else ((), [])
        shared = tuple(os.path.commonprefix([prefix, own]))  # noqa: RUF071
        # Sharing less with one more must not cost the members more than starting afresh costs the newcomer.
        if members and 2 * len(shared) > len(prefix) and len(members) * (len(prefix) - len(shared)) <= len(shared):
            members.append(item)
            groups[-1] = shared, members
        else:
            groups.append((own, [item]))
    kept = {prefix for prefix, members in groups if len(prefix) * (len(members) - 1) >= _WORTH_A_PASS}
    rest = [item for prefix, members in groups if prefix not in kept for item in members]
    return [((), rest), *((prefix, members) for prefix, members in groups if prefix in kept)]


def _stems(endings: Sequence[Tokens]) -> list[Tokens]:
    stems = {ending[:-1] for ending in endings}
    return sorted(stems - {stem[:n] for stem in stems for n in range(len(stem))})


def _sampler(temperature: float, seed: int) -> Callable[[Any, Any], Any]:
    """Gumbel noise, which turns greedy decoding into sampling without torch's process-wide generator."""
    generator = torch.Generator().manual_seed(seed % 2**63)

    def perturb(_: Any, scores: Any) -> Any:
        noise = torch.empty(scores.shape).exponential_(generator=generator).log()
        return scores / temperature - noise.to(scores.device)

    return perturb


def _remembering(features: Callable[..., Any]) -> Callable[..., Any]:
    """The vision tower is most of a call's cost, and rotations, dimensions and systems share their frames."""
    seen: dict[str, Any] = {}

    @wraps(features)  # `generate` reads its signature
    def remembered(*args: Any, **kwargs: Any) -> Any:
        hashed = hashlib.sha256()
        for value in (*args, *kwargs.values()):
            if torch.is_tensor(value):
                hashed.update(str(value.shape).encode())
                hashed.update(value.cpu().contiguous().view(torch.uint8).numpy())
        key = hashed.hexdigest()
        seen[key] = seen.pop(key) if key in seen else features(*args, **kwargs)
        if len(seen) > _REMEMBERED_IMAGES:
            del seen[next(iter(seen))]
        return copy.copy(seen[key])

    return remembered
