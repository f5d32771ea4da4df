"""Finding where people speak, with Silero VAD, and cutting that into pieces that Whisper can take."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from framejury.transcription.recording import RATE, Samples, SoundReader

Span = tuple[float, float]  # seconds

LONGEST_PIECE = 28.0  # seconds; Whisper takes 30, and is less sure of the last ones
_WINDOW = 512  # samples for each probability
_STEP = _WINDOW / RATE
_BLOCK, _LEAD_IN = 2000 * _WINDOW, 60 * _WINDOW  # about a minute at a time, after two seconds of the one before
_LONG_PAUSE = 2.0  # seconds; Whisper never hears a longer one, in which it would invent words or lose the time
_MARGIN = 0.4  # seconds kept around a piece, because the detector is late for soft sounds


class Piece(NamedTuple):
    start: float
    end: float
    spoken: list[Span]


def pieces(path: Path) -> list[Piece]:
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
