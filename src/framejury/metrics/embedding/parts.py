"""The arithmetic of FactVC (Liu and Wan, EMNLP 2023) and EMScore (Shi et al., CVPR 2022), on unit vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejury.metrics.embedding.engine import Floats
from framejury.metrics.embedding.texts import best, harmonic, weighted


class Side(NamedTuple):
    """A text or a video."""

    vectors: Floats  # of its tokens or frames
    whole: Floats
    weights: Floats  # FactVC's
    em_weights: Floats  # EMScore's, which differ under idf


class Parts(NamedTuple):
    """A part is None where nothing has weight."""

    coarse: float | None
    precision: float | None  # FactVC's
    f1: float | None  # EMScore's

    def factvc(self, alpha: float) -> float | None:
        if self.coarse is None or self.precision is None:
            return None
        return (1 - alpha) * self.coarse + alpha * self.precision

    def emscore(self) -> float | None:
        return None if self.coarse is None or self.f1 is None else (self.coarse + self.f1) / 2


def video(frames: Floats) -> Side:
    even = np.ones(len(frames))
    return Side(frames, _centre(frames), even, even)


def joined(sentences: Sequence[Side]) -> Side:
    """A reference from its sentences, as a video is from its frames."""
    vectors, wholes, weights, em_weights = zip(*sentences, strict=True)
    return Side(np.concatenate(vectors), _centre(np.stack(wholes)), np.concatenate(weights), np.concatenate(em_weights))


def against(text: Side, truths: Sequence[Side]) -> Parts:
    """Each part takes its own best of the `truths`: the one video, or the references."""
    found = []
    for truth in truths:
        cosines = text.vectors @ truth.vectors.T
        own, theirs = cosines.max(axis=1), cosines.max(axis=0)
        f1 = harmonic(weighted(own, text.em_weights), weighted(theirs, truth.em_weights))
        found.append((float(text.whole @ truth.whole), weighted(own, text.weights), f1))
    return Parts(*map(best, zip(*found, strict=True)))


def mean(several: Sequence[Parts]) -> Parts:
    """Over sentences and modes. What is undefined is left out."""
    columns = ([value for value in column if value is not None] for column in zip(*several, strict=True))
    return Parts(*(sum(column) / len(column) if column else None for column in columns))


def _centre(vectors: Floats) -> Floats:
    centre = vectors.mean(axis=0)
    unit: Floats = centre / np.linalg.norm(centre)
    return unit
