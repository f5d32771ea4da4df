"""CLIP or SigLIP: texts and frames as vectors in one space."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from framejury.metrics.embedding import frames, store
from framejury.metrics.embedding.backends import Runtime, start
from framejury.metrics.embedding.engine import Engine, Floats, Network
from framejury.metrics.embedding.parts import Side
from framejury.metrics.embedding.store import Kept
from framejury.metrics.embedding.texts import Idf, Texts, inert
from framejury.models.local.checkpoint import Checkpoint, weights_sha256
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError
from framejury.schemas.progress import Display
from framejury.schemas.score_settings import ScoreSettings

_CONTEXTS = {"clip": 77, "siglip": 64}  # where the config leaves them out
_WORD = re.compile(r"[^\W_](?:.*[^\W_])?")  # without the punctuation around it
_END = ""  # stands for the end token among words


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

    def embed_frames(self, wanted: Iterable[Frame], kept: Kept) -> None:
        """See that the store holds the vector of each."""
        new = [frame for frame in dict.fromkeys(wanted) if kept.get(self._frame_key(frame)) is None]
        if not new:
            return
        vision = self._source.config.get("vision_config", {})
        tokens = (vision.get("image_size", 224) // vision.get("patch_size", 32)) ** 2
        processor, engine = self._image_processor, self._start("ImageTower")
        with Display(len(new), "frame", self._settings.progress) as shown:
            for part, vectors in frames.embedded(new, processor, engine, tokens):
                kept.add_vectors([self._frame_key(frame) for frame in part], vectors)
                shown.update(len(part))

    def frame_vectors(self, wanted: Sequence[Frame], kept: Kept) -> Floats:
        return kept.vectors([self._frame_key(frame) for frame in wanted])

    def sides(self, rows: Sequence[Sequence[str]], kept: Kept) -> Iterator[tuple[range, dict[str, Side]]]:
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

    def _side(self, text: str, vectors: Floats, kept: Kept) -> Side:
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
