"""Whisper on one piece of sound. One encoder pass serves the language, the test for speech and the text."""

import re
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from framejury.models.local import loading
from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.errors import InputError
from framejury.transcription.recording import RATE, Line, Samples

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


class Decoded(NamedTuple):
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
        kind = transformers.WhisperForConditionalGeneration
        self._model = loading.on_device(loading.model(kind, found, "float32", use_safetensors=True), found)
        self._config = self._model.generation_config
        if getattr(self._config, "no_timestamps_token_id", None) is None:
            raise InputError(
                f"{found.name} cannot give times. Copy generation_config.json from the Whisper that it was tuned from."
            )
        self._first_time = self._config.no_timestamps_token_id + 1
        known = getattr(self._config, "lang_to_id", None) or {}  # an English-only model has none
        self._languages: dict[str, int] = {name.strip("<|>"): token for name, token in known.items()}

    def language_code(self, name: str) -> str | None:
        """For "German", "de" or "de-AT", if the model knows the language."""
        code: str = TO_LANGUAGE_CODE.get(name.lower(), re.split("[-_]", name.lower())[0])
        return code if code in (self._languages or ["en"]) else None

    def hear(self, samples: Samples) -> Heard:
        features = self._processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        start = torch.tensor([[self._config.decoder_start_token_id]], device=self._model.device)
        with torch.inference_mode():
            made = self._model(features.to(self._model.device), decoder_input_ids=start, use_cache=False)
        first = made.logits[0, -1]
        languages = dict(zip(self._languages, first[list(self._languages.values())].softmax(0).tolist(), strict=True))
        no_speech = float(first.softmax(0)[self._config.no_timestamps_token_id - 1])
        return Heard(made.encoder_last_hidden_state, len(samples) / RATE, languages or {"en": 1.0}, no_speech)

    def read(self, heard: Heard, language: str) -> Decoded:
        """The likeliest words, up to any loop. Failing that it draws others, which are the same each time."""
        best = self._decode(heard, language, 0.0)
        if heard.no_speech > NO_SPEECH and (best.loops or best.log_probability < _SURE):
            return Decoded([])
        if kept := before_loop(best.lines):
            return best._replace(lines=kept, unfinished=True)
        for temperature in _RETRIES:
            if best.doubtful:
                again = self._decode(heard, language, temperature)
                best = max(best, again, key=lambda one: (not one.loops, one.log_probability))
        return best._replace(lines=without_loops(best.lines)) if best.loops else best

    def _decode(self, heard: Heard, language: str, temperature: float) -> Decoded:
        end = self._config.eos_token_id
        task = {"language": f"<|{language}|>", "task": "transcribe"} if self._languages else {}
        prompt = 1 + len(task)  # tokens

        def is_looping(made: Any, _: Any, **__: Any) -> Any:
            """Left alone, a loop would run for hundreds of tokens past the end of the sound."""
            tokens = made[0, prompt:].tolist()
            loops = len(tokens) % 8 == 0 and _loops(self._lines(tokens, heard.seconds), heard.seconds)
            return torch.tensor([loops], device=made.device)

        with torch.random.fork_rng():  # the caller's random numbers stay as they were
            torch.manual_seed(round(100 * temperature))
            made = self._model.generate(
                encoder_outputs=transformers.modeling_outputs.BaseModelOutput(heard.states),
                **task,
                return_timestamps=True,
                force_unique_generate_call=True,  # the caller decides whether to hear the rest of the piece again
                temperature=temperature,
                top_k=0,
                num_beams=1,
                max_new_tokens=self._model.config.max_target_positions - prompt,
                suppress_tokens=[*(self._config.suppress_tokens or ()), *range(end + 1, self._first_time)],
                stopping_criteria=[is_looping],
                return_dict_in_generate=True,
                output_scores=True,
            )
        drawn = made.sequences[0, prompt:].tolist()
        logs = (torch.cat(made.scores) * (temperature or 1)).log_softmax(-1)  # as they were before the temperature
        tokens = [token for token in drawn if token != end]
        lines = self._lines(tokens, heard.seconds)
        # Two times in a row, and then the end, is how Whisper says that it has left a sentence for the next pass.
        unfinished = drawn[-1] != end or min(tokens[-2:], default=0) >= self._first_time
        mean = float(logs[range(len(drawn)), drawn].sum()) / (len(tokens) + 1)
        return Decoded(lines, mean, _loops(lines, heard.seconds), unfinished)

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
    kept = (line for line in lines if first[line.text] is line and line.start < line.end)
    return [line._replace(text=_LOOP.sub(r"\1", line.text)) for line in kept]
