"""Frames to vectors: each distinct frame once, decoded a few at a time while the model works."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from framejury.metrics.embedding import pixels
from framejury.metrics.embedding.engine import Engine, Floats, ahead, batched
from framejury.schemas.call import Frame

_PIECE = 16  # frames decoded in one go
_DECODERS = 3


def embedded(
    frames: Iterable[Frame], processor: Any, engine: Engine, tokens: int
) -> Iterator[tuple[list[Frame], Floats]]:
    """Some of the frames at a time, with their vectors. The model reads a frame as so many `tokens`."""

    def prepare(piece: list[Frame]) -> tuple[list[Frame], Floats]:
        return piece, np.asarray(processor(pixels.load(piece))["pixel_values"], np.float32)

    for piece, images in ahead(prepare, _pieces(frames), _DECODERS):

        def work(batch: list[int], images: Floats = images) -> Floats:
            return engine.host(engine.run(pixels=images[batch]))

        for batch, vectors in batched(engine, [tokens] * len(piece), work):
            yield [piece[n] for n in batch], vectors


def _pieces(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Each video's frames in time order, so that it is decoded in one pass. Image files go together."""

    def video(frame: Frame) -> str:
        return "" if frame.time is None else frame.sha256

    for _, run in groupby(sorted(frames, key=lambda frame: (video(frame), frame.time or 0)), video):
        listed = list(run)
        yield from (listed[first : first + _PIECE] for first in range(0, len(listed), _PIECE))
