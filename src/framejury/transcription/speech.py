"""A video's speech as timed lines. Silero VAD finds where people speak, and that is cut into pieces for Whisper.

Each piece is cached as soon as it is transcribed, so a killed job loses only one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from framejury.media.sampling import Memo, remembered
from framejury.models.local.checkpoint import find
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model
from framejury.transcription.recording import RATE, Line, NotTranscribed, Samples, SoundReader, Transcript, memo_key

if TYPE_CHECKING:
    from framejury.transcription.whisper import Heard, Whisper

Span = tuple[float, float]  # seconds

LONGEST_PIECE = 28.0  # seconds; Whisper takes 30, and is less sure of the last ones
_WINDOW = 512  # samples for each probability
_STEP = _WINDOW / RATE
_BLOCK, _LEAD_IN = 2000 * _WINDOW, 60 * _WINDOW  # about a minute at a time, after two seconds of the one before
_LONG_PAUSE = 2.0  # seconds; Whisper never hears a longer one, in which it would invent words or lose the time
_MARGIN = 0.4  # seconds kept around a piece, because the detector is late for soft sounds

DEFAULT_MODEL = "openai/whisper-base"
_VERSION = 2  # raise it with any change that gives other words or times
_ENOUGH_FOR_LANGUAGE, _MOST_FOR_LANGUAGE = 20, 8  # seconds of speech; pieces
_LEAST_FOR_LANGUAGE = 0.3  # probability; noisy English from an old film gets 0.4
_SHORTEST = 0.1  # seconds; a WebVTT cue must end after it starts
_SKIPPED = 2  # seconds of speech without words, which is more than an error in the times
_NOT_WORDS = re.compile(r"\W*|\[[^]]*\]\W*|\([^)]*\)\W*|\*[^*]*\*")  # as in "[Music]"


class Piece(NamedTuple):
    start: float
    end: float
    spoken: list[Span]


def find_pieces(path: Path) -> list[Piece]:
    """The parts of a file that hold speech, in order. They never overlap."""
    probabilities, loudness = _listen(path)
    spoken = _silero()[0].get_speech_timestamps_from_probs(
        probabilities.tolist(), neg_threshold=0.25, min_speech_duration_ms=200, min_silence_duration_ms=250
    )
    return cut([(span["start"] / RATE, span["end"] / RATE) for span in spoken], probabilities * loudness)


def cut(spoken: Sequence[Span], voice: Samples) -> list[Piece]:
    """`voice` says how much speech each window holds. A piece that is too long is cut where there is least."""
    return [
        Piece(round(start, 3), round(end, 3), [(max(a, start), min(b, end)) for a, b in run if a < end and b > start])
        for run in _between_long_pauses(spoken)
        for start, end in _parts(max(run[0][0] - _MARGIN, 0), min(run[-1][1] + _MARGIN, len(voice) * _STEP), voice)
    ]


def _between_long_pauses(spoken: Sequence[Span]) -> list[list[Span]]:
    runs: list[list[Span]] = []
    for span in spoken:
        if not runs or span[0] - runs[-1][-1][1] > _LONG_PAUSE:
            runs.append([])
        runs[-1].append(span)
    return runs


def _parts(start: float, end: float, voice: Samples) -> Iterator[Span]:
    while end - start > LONGEST_PIECE:
        first, last = int((start + LONGEST_PIECE / 2) / _STEP), int(min(start + LONGEST_PIECE, end - 4) / _STEP)
        # Summed over half a second, so that the end of a sentence wins over the closure of a "p" or a "t".
        around = np.convolve(voice[first:last], np.bartlett(17), "valid")
        middle = (first + 8 + int(around.argmin()) + 0.5) * _STEP
        yield start, middle
        start = middle
    yield start, end


def _listen(path: Path) -> tuple[Samples, Samples]:
    """For each window, the probability of speech and the loudness."""
    reader, probabilities, loudness = SoundReader(path), [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
    for start in count(0, _BLOCK):
        lead_in = min(start, _LEAD_IN)
        samples = reader.read(start - lead_in, start + _BLOCK)
        if len(samples) <= lead_in:
            break
        samples = np.pad(samples, (0, -len(samples) % _WINDOW))
        probabilities.append(_silero()[1].audio_forward(samples)[lead_in // _WINDOW :])
        loudness.append(samples[lead_in:].reshape(-1, _WINDOW).std(axis=1))
    return np.concatenate(probabilities), np.concatenate(loudness)


@cache
def _silero() -> tuple[Any, Any]:
    """The library, and its model for ONNX Runtime."""
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing it leaves torch with one thread
    return silero_vad, silero_vad.load_silero_vad(sequence=True)


class Speech:
    needs_sound = True

    def __init__(self, memo: Memo, model: str | None, offline: bool) -> None:
        name = (model or DEFAULT_MODEL).removeprefix("local/")
        self._memo, self._found = memo, find(Model(name=name), name, offline)
        if self._found.model_type != "whisper":
            raise InputError(
                f"{name} is not a Whisper model. Give one such as {DEFAULT_MODEL} or openai/whisper-small."
            )
        self.identity = {"from": "speech", "model": str(self._found), "version": _VERSION}
        self._key = [_VERSION, self._found.revision]
        self._heard: dict[float, Heard] = {}  # by the piece's start, so that finding the language costs no pass

    @cached_property
    def _whisper(self) -> "Whisper":
        from framejury.transcription.whisper import Whisper

        return Whisper(self._found)

    def read(self, path: Path, sha256: str, language: str | None, reached: Callable[[float], None]) -> Transcript:
        """`reached` is told how many seconds of the video are done."""
        code = self._whisper.language_code(language) if language else None
        if language and not code:
            raise NotTranscribed(
                "unknown-language",
                f"{self._found.name} does not know the language '{language}'. Give a code such as en or de.",
            )
        found = remembered(self._memo, memo_key("pieces", _VERSION, sha256), lambda: find_pieces(path))
        if not (pieces := [Piece(*piece) for piece in found]):
            return Transcript([])
        self._heard.clear()
        spoken_in, probability = (code, None) if code else self._language(path, sha256, pieces)
        reader, lines, doubtful = SoundReader(path), [], []
        for piece in pieces:
            key = memo_key("piece", *self._key, sha256, spoken_in, piece.start, piece.end)
            said, unsure = remembered(self._memo, key, partial(self._piece, reader, piece, spoken_in))
            lines += [Line(*line) for line in said]
            doubtful += [piece.start] if unsure else []
            reached(piece.end)
        return Transcript(lines, spoken_in, probability, doubtful) if lines else Transcript([], doubtful=doubtful)

    def segment(self, stored: Any, start: float, end: float) -> Transcript:
        """The lines whose middle is from `start` to `end`, as a judge's run would choose them."""
        lines, *rest = stored
        return Transcript([Line(a, b, text) for a, b, text in lines if start <= (a + b) / 2 < end], *rest)

    def _language(self, path: Path, sha256: str, pieces: list[Piece]) -> tuple[str, float | None]:
        key = memo_key("language", *self._key, sha256)
        code, probability = remembered(self._memo, key, lambda: self._detect(path, pieces))
        if probability is not None and probability < _LEAST_FOR_LANGUAGE:
            raise NotTranscribed(
                "unknown-language",
                f"The language of {path} is unclear: the best guess is '{code}', at {probability:.0%}. "
                "Name it with --language, or use a larger model.",
            )
        return code, probability

    def _detect(self, path: Path, pieces: list[Piece]) -> tuple[str, float | None]:
        """The language of the first speech, and its probability. That is None if Whisper hears no speech."""
        from framejury.transcription.whisper import NO_SPEECH

        reader, seconds, weights = SoundReader(path), 0.0, dict[str, float]()
        for piece in pieces[:_MOST_FOR_LANGUAGE]:
            heard = self._heard[piece.start] = self._whisper.hear(_samples(reader, piece.start, piece.end))
            weight = heard.seconds * (1 if heard.no_speech <= NO_SPEECH else 1e-6)
            weights = {code: weights.get(code, 0) + weight * share for code, share in heard.languages.items()}
            if (seconds := seconds + weight) >= _ENOUGH_FOR_LANGUAGE:
                break
        code = max(weights, key=weights.__getitem__)
        return code, round(weights[code] / seconds, 3) if seconds > 0.1 else None

    def _piece(self, reader: SoundReader, piece: Piece, language: str) -> tuple[list[Line], bool]:
        """Its lines, and whether they are doubtful. If Whisper stops early, it hears the rest afresh."""
        lines, doubtful, start = [], False, piece.start
        while True:
            heard = self._heard.pop(start, None) or self._whisper.hear(_samples(reader, start, piece.end))
            decoded = self._whisper.read(heard, language)
            doubtful |= decoded.doubtful
            placed = [Line(start + line.start, start + line.end, line.text) for line in decoded.lines]
            lines += [fitted(line, piece) for line in placed if not _NOT_WORDS.fullmatch(line.text)]
            if not placed or placed[-1].end < start + 0.5:
                break
            start = placed[-1].end
            if _spoken(piece, start, piece.end) < (0.3 if decoded.unfinished else _SKIPPED):
                break
        gaps = zip([piece.start, *(one.end for one in lines)], [*(one.start for one in lines), piece.end], strict=True)
        return lines, doubtful or any(_spoken(piece, *gap) >= _SKIPPED for gap in gaps)


def _spoken(piece: Piece, start: float, end: float) -> float:
    """The seconds of speech that the detector found between two times."""
    return sum(max(min(b, end) - max(a, start), 0) for a, b in piece.spoken)


def fitted(line: Line, piece: Piece) -> Line:
    """Whisper lets a line run on through the pauses beside it. Keep the time in which someone speaks."""
    parts = [(max(a, line.start), min(b, line.end), b - a) for a, b in piece.spoken]
    own = [(a, b) for a, b, whole in parts if b - a >= min(0.5, whole / 2)] or [(line.start, line.end)]
    return Line(round(own[0][0], 2), round(max(own[-1][1], own[0][0] + _SHORTEST), 2), line.text)


def _samples(reader: SoundReader, start: float, end: float) -> Samples:
    return reader.read(round(start * RATE), round(end * RATE))
