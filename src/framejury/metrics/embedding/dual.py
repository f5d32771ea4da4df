"""CLIP or SigLIP: texts and frames as vectors in one space.

The arithmetic on them is that of FactVC (Liu and Wan, EMNLP 2023) and EMScore (Shi et al., CVPR 2022).
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from framejury.media import frames as files
from framejury.metrics.embedding import store
from framejury.metrics.embedding.backends import Runtime, start
from framejury.metrics.embedding.engine import Engine, Floats, Network, ahead, batched
from framejury.metrics.embedding.store import Store
from framejury.metrics.embedding.texts import Idf, Texts, best, harmonic, inert, weighted
from framejury.models.local.checkpoint import Checkpoint, weights_sha256
from framejury.progress import Display
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError
from framejury.schemas.settings import ScoreSettings

_PIECE = 16  # frames decoded in one go, while the model works
_DECODERS = 3
_CONTEXTS = {"clip": 77, "siglip": 64}  # where the config leaves them out
_WORD = re.compile(r"[^\W_](?:.*[^\W_])?")  # without the punctuation around it
_END = ""  # stands for the end token among words


@dataclass(frozen=True, slots=True)
class HeldFrame(Frame):
    image: Any = field(default=None, compare=False)


def held(image: Image.Image, max_side: int) -> HeldFrame:
    """The frame that the same image would give from a PNG file. The caller's image is not changed."""
    if image.mode == "F" or image.mode.startswith("I"):
        raise InputError(f"An image has the mode '{image.mode}', whose range is not known. Convert it to 8-bit RGB.")
    if not image.width * image.height:
        raise InputError("An image has no pixels. Leave it out.")
    shown = files.flattened(ImageOps.exif_transpose(image), max_side)  # a copy
    content = hashlib.sha256(str(shown.size).encode() + shown.tobytes()).hexdigest()
    return HeldFrame(content, None, max_side, image=shown)


def load(frames: Sequence[Frame]) -> list[Image.Image]:
    """The frames are all held, or all in files."""
    return [frame.image for frame in frames if isinstance(frame, HeldFrame)] or files.load(frames)


def _pieces(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Each video's frames in time order, so that it is decoded in one pass. Image files go together."""

    def video(frame: Frame) -> str:
        return "" if frame.time is None else frame.sha256

    for _, run in groupby(sorted(frames, key=lambda frame: (video(frame), frame.time or 0)), video):
        listed = list(run)
        yield from (listed[first : first + _PIECE] for first in range(0, len(listed), _PIECE))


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


class DualEncoder:
    """With --word-alone, each word is embedded as a text of its own, in place of its tokens in context."""

    def __init__(self, source: Checkpoint, runtime: Runtime, corpus: list[str] | None, settings: ScoreSettings) -> None:
        if (kind := source.model_type) not in _CONTEXTS:
            raise InputError(f"--encoder {source.name} is a '{kind}' model. factvc and emscore need CLIP or SigLIP.")
        self._source, self._runtime, self._settings = source, runtime, settings
        self._corpus, self._word_alone, self._siglip = corpus, settings.word_alone, kind == "siglip"
        self.context = source.config.get("text_config", {}).get("max_position_embeddings", _CONTEXTS[kind])
        self._checkpoint = settings.checkpoint and settings.checkpoint.expanduser()
        try:
            self._tuning = weights_sha256(self._checkpoint) if self._checkpoint else None
        except OSError as error:
            raise InputError(f"--checkpoint {self._checkpoint}: {error.strerror}. Give the path of a file.") from None
        self._model = store.key(source.revision, self._tuning, runtime.key)
        self.method = store.key(self._model, corpus, self._word_alone)
        self._token_count = lru_cache(1 << 14)(self._count_tokens)
        self._loaded: dict[str, Engine] | None = None

    def __str__(self) -> str:
        return f"{self._source},{f'tuned#{self._tuning[:8]}' if self._tuning else 'stock'}"

    @cached_property
    def texts(self) -> Texts:
        from framejury.models.local import loading

        return Texts(loading.tokenizer(self._source), self.context, fixed=self._siglip)

    @cached_property
    def _image_processor(self) -> Any:
        from framejury.models.local import loading

        return loading.processor(self._source).image_processor

    def stay_loaded(self) -> None:
        """Keep the towers between calls. Otherwise only one is in memory at a time."""
        self._loaded = {}

    def plain(self, text: str) -> str:
        """The text as the model is given it. Both kinds were trained on lower case."""
        return inert(" ".join(text.lower().split()), self.texts.tokenizer)

    def embed_frames(self, wanted: Iterable[Frame], kept: Store) -> None:
        """See that the store holds the vector of each."""
        new = [frame for frame in dict.fromkeys(wanted) if kept.get(self._frame_key(frame)) is None]
        if not new:
            return
        vision = self._source.config.get("vision_config", {})
        tokens = (vision.get("image_size", 224) // vision.get("patch_size", 32)) ** 2
        processor, engine = self._image_processor, self._start("ImageTower")

        def prepare(piece: list[Frame]) -> tuple[list[Frame], Floats]:
            return piece, np.asarray(processor(load(piece))["pixel_values"], np.float32)

        def embed(images: Floats, batch: list[int]) -> Floats:
            return engine.host(engine.run(pixels=images[batch]))

        with Display(len(new), "frame", self._settings.progress) as shown:
            for piece, images in ahead(prepare, _pieces(new), _DECODERS):
                for batch, vectors in batched(engine, [tokens] * len(piece), partial(embed, images)):
                    kept.add_vectors([self._frame_key(piece[n]) for n in batch], vectors)
                    shown.update(len(batch))

    def frame_vectors(self, wanted: Sequence[Frame], kept: Store) -> Floats:
        return kept.vectors([self._frame_key(frame) for frame in wanted])

    def sides(self, rows: Sequence[Sequence[str]], kept: Store) -> Iterator[tuple[range, dict[str, Side]]]:
        """Runs of rows, with their texts embedded. The texts are `plain`."""
        engine = self._start("TextTower")
        if self._word_alone:
            words = {word: None for row in rows for text in row for word in _words(text)}
            new = [word for word in words if kept.get(self._word_key(word)) is None]
            for run, vectors in self.texts.encoded([[word] for word in new], engine):
                kept.add_vectors([self._word_key(new[n]) for n in run], (engine.host(vectors[new[n]][-1]) for n in run))
        for run, vectors in self.texts.encoded(rows, engine):
            needed = dict.fromkeys(text for n in run for text in rows[n])
            yield run, {text: self._side(text, engine.host(vectors[text]), kept) for text in needed}

    def spans(self, text: str) -> Iterator[slice]:
        """For each of a text's words, its vectors among those of its side. A word that was not embedded has none."""
        end = len(self.texts[self.plain(text)].ids) - 1
        first = 0 if self._word_alone or self._siglip else 1  # CLIP has a start token
        for n, word in enumerate(text.split()):
            plain = self.plain(word)
            count = len(_words(plain)) if self._word_alone else self._token_count(f" {plain}" if n else plain)
            yield slice(first, first + count if self._word_alone else min(first + count, end))
            first += count

    def _side(self, text: str, vectors: Floats, kept: Store) -> Side:
        terms: list[Any] = self.texts[text].ids.tolist()
        if self._word_alone:
            terms = [*_words(text), _END]
            vectors = np.stack([*(kept.vectors([self._word_key(word)])[0] for word in terms[:-1]), vectors[-1]])
        if not self._idf:
            return Side(vectors, vectors[-1], np.ones(len(terms)), np.ones(len(terms)))
        weights = self._idf.weights(terms)  # the end token is in every document, so it has 0
        return Side(vectors, vectors[-1], weights, np.append(weights[:-1], self._idf.mean))

    @cached_property
    def _idf(self) -> Idf | None:
        if not self._corpus:
            return None
        documents = map(self.plain, self._corpus)
        if self._word_alone:
            return Idf([*_words(text), _END] for text in documents)
        return Idf(self.texts.tokenizer(text)["input_ids"] for text in documents)  # uncut

    def _count_tokens(self, word: str) -> int:
        return len(self.texts.tokenizer(word, add_special_tokens=False)["input_ids"])

    def _frame_key(self, frame: Frame) -> str:
        return store.key(self._model, "frame", frame.spec())

    def _word_key(self, word: str) -> str:
        return store.key(self._model, "word", word)

    def _start(self, tower: str) -> Engine:
        network = Network(tower, self._source, self._checkpoint, (tower, self._source.revision, self._tuning))
        loaded = {} if self._loaded is None else self._loaded
        if tower not in loaded:
            loaded[tower] = start(network, self._runtime, self._settings)
        return loaded[tower]


def _words(text: str) -> list[str]:
    return [found[0] for word in text.split() if (found := _WORD.search(word))]
