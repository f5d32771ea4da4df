"""Whisper on one piece of sound.

The decoding loop is here because `generate` cannot share one encoder pass between the language, the test for speech
and the text, and lets a loop run for hundreds of tokens past the end of the sound.
"""

import inspect
import re
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from framejury.models.local import loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.models.local.shortcuts import widen_products
from framejury.schemas.errors import InputError
from framejury.transcription.recording import RATE, Samples
from framejury.transcription.transcript import Line

NO_SPEECH = 0.6  # this limit and the next are OpenAI's
_UNSURE = -1.0  # the mean log-probability of a token
_SURE = -0.5
_RETRIES = (0.2, 0.4, 0.6)  # temperatures
_TICK = 0.02  # seconds from one time token to the next
_LOOP = re.compile(r"(\w.{4,200}?)(?:\W*\1){3,}", re.IGNORECASE)  # "no, no, no, no" is too short to count


class Heard(NamedTuple):
    """A piece after the encoder."""

    states: Any
    seconds: float
    languages: dict[str, float]  # probabilities
    no_speech: float


class Reading(NamedTuple):
    lines: list[Line]  # timed from the start of the piece
    log_probability: float = 0.0
    loops: bool = False
    unfinished: bool = False  # the model says that speech follows the last line

    @property
    def doubtful(self) -> bool:
        return self.loops or self.log_probability < _UNSURE


class Whisper:
    def __init__(self, found: Checkpoint) -> None:
        self._processor = loading.processor(found)
        self._model = loading.model(
            transformers.WhisperForConditionalGeneration, found, "float32", use_safetensors=True
        )
        if not loading.fits(lambda: self._model.to("cuda" if torch.cuda.is_available() else "cpu")):
            raise loading.too_large(found.name)
        widen_products(self._model)
        self._config = self._model.generation_config
        if getattr(self._config, "no_timestamps_token_id", None) is None:
            raise InputError(
                f"{found.name} cannot give times. Copy generation_config.json from the Whisper that it was tuned from."
            )
        # transformers renamed it within version 5.
        self._past = "cache" if "cache" in inspect.signature(self._model.forward).parameters else "past_key_values"
        self._first_time = self._config.no_timestamps_token_id + 1
        known = getattr(self._config, "lang_to_id", None) or {}  # an English-only model has none
        self._languages: dict[str, int] = {name.strip("<|>"): token for name, token in known.items()}

    def language_code(self, name: str) -> str | None:
        """For "German", "de" or "de-AT", if the model knows the language."""
        code: str = TO_LANGUAGE_CODE.get(name.lower(), re.split("[-_]", name.lower())[0])
        return code if code in (self._languages or ["en"]) else None

    def hear(self, samples: Samples) -> Heard:
        features = self._processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            states = self._model.get_encoder()(features.to(self._model.device)).last_hidden_state
        first = self._next(states, torch.tensor([[self._config.decoder_start_token_id]]), None)[0][0]
        languages = dict(zip(self._languages, first[list(self._languages.values())].softmax(0).tolist(), strict=True))
        no_speech = float(first.softmax(0)[self._config.no_timestamps_token_id - 1])
        return Heard(states, len(samples) / RATE, languages or {"en": 1.0}, no_speech)

    def read(self, heard: Heard, language: str) -> Reading:
        """The likeliest words, up to any loop. Failing that it draws others, which are the same each time."""
        best = self._decode(heard, language, 0.0)
        if heard.no_speech > NO_SPEECH and (best.loops or best.log_probability < _SURE):
            return Reading([])
        if kept := before_loop(best.lines):
            return best._replace(lines=kept, unfinished=True)
        for temperature in _RETRIES:
            if best.doubtful:
                again = self._decode(heard, language, temperature)
                best = max(best, again, key=lambda one: (not one.loops, one.log_probability))
        return best._replace(lines=without_loops(best.lines)) if best.loops else best

    def _next(self, states: Any, tokens: Any, past: Any) -> tuple[Any, Any]:
        """The logits of the next token, and the decoder's cache."""
        inputs = {"encoder_outputs": (states,), "decoder_input_ids": tokens.to(states.device), self._past: past}
        with torch.inference_mode():
            out = self._model(**inputs, use_cache=True)
        return out.logits[:, -1].cpu(), out[self._past]

    def _decode(self, heard: Heard, language: str, temperature: float) -> Reading:
        config, stop = self._config, self._config.eos_token_id
        task = [self._languages[language], config.task_to_id["transcribe"]] if self._languages else []
        prompt = [config.decoder_start_token_id, *task]
        times_pair_up = transformers.WhisperTimeStampLogitsProcessor(config, len(prompt))
        banned = torch.zeros(self._model.config.vocab_size, dtype=torch.bool)
        banned[list(config.suppress_tokens or ())] = banned[stop + 1 : self._first_time] = True
        tokens: list[int] = []
        total, past, dice = 0.0, None, torch.Generator().manual_seed(round(100 * temperature))
        for _ in range(self._model.config.max_target_positions - len(prompt)):
            logits, past = self._next(heard.states, torch.tensor([tokens[-1:] or prompt]), past)
            logits = times_pair_up(torch.tensor([prompt + tokens]), logits.masked_fill(banned, -torch.inf))[0]
            drawn = (logits / temperature).softmax(0).multinomial(1, generator=dice) if temperature else logits.argmax()
            total += float(logits.log_softmax(0)[token := int(drawn)])
            if token == stop:
                break
            tokens.append(token)
            if len(tokens) % 8 == 0 and _loops(self._lines(tokens, heard.seconds), heard.seconds):
                break
        lines = self._lines(tokens, heard.seconds)
        # Two times in a row, and then the end, is how Whisper says that it has left a sentence for the next pass.
        unfinished = token != stop or min(tokens[-2:], default=0) >= self._first_time
        return Reading(lines, total / (len(tokens) + 1), _loops(lines, heard.seconds), unfinished)

    def _lines(self, tokens: list[int], seconds: float) -> list[Line]:
        """Each line's words stand between two time tokens."""
        lines, start, words = [], 0.0, []
        for token in [*tokens, self._first_time + round(seconds / _TICK)]:
            if token < self._first_time:
                words.append(token)
                continue
            time = min((token - self._first_time) * _TICK, seconds)
            if text := " ".join(self._processor.tokenizer.decode(words).split()):
                lines.append(Line(start, time, text))
            start, words = time, []
        return lines


def _loops(lines: list[Line], seconds: float) -> bool:
    """Whether a phrase stands four times in a row, or a line starts after the sound has ended."""
    return any(line.start >= seconds for line in lines) or bool(_LOOP.search(_joined(lines)))


def _joined(lines: list[Line]) -> str:
    return " ".join(line.text for line in lines)


def before_loop(lines: list[Line]) -> list[Line]:
    """The lines that end before a loop first repeats itself. Heard afresh from there, Whisper seldom loops again."""
    if not (loop := _LOOP.search(_joined(lines))):
        return []
    repeat = loop.string.casefold().find(loop[1].casefold(), loop.end(1))
    return [line for n, line in enumerate(lines, 1) if len(_joined(lines[:n])) <= repeat]


def without_loops(lines: list[Line]) -> list[Line]:
    """Each repeated line or phrase once, and no line that takes no time."""
    first = {line.text: line for line in reversed(lines)}
    once = (line for line in lines if first[line.text] is line and line.start < line.end)
    return [line._replace(text=_LOOP.sub(r"\1", line.text)) for line in once]
