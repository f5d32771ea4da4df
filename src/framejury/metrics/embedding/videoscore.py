"""VideoScore (He et al., EMNLP 2024): the text-to-video alignment output of its regression model."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framejury.data.languages import require_english
from framejury.files import read_text
from framejury.media import sampling
from framejury.metrics.catalog import ScoreBatch, Scored
from framejury.metrics.embedding import backends, dual, store
from framejury.metrics.embedding.backends import Runtime, has_gpu
from framejury.metrics.embedding.engine import ahead
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError, counted
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.score import Metric, Score
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.signature import Computing

if TYPE_CHECKING:
    from framejury.metrics.embedding.networks import Regressor

DEFAULT = "TIGER-Lab/VideoScore-v1.1"
MAX_FRAMES = 48
_SLOT = "{text_prompt}"
_METRIC = Metric(name="videoscore", low=None, high=None)


class VideoScore:
    def __init__(self, names: Sequence[str], settings: ScoreSettings, items: Sequence[Item], cache: Path) -> None:
        self._items, self._cache, self._progress = items, cache, settings.progress
        if settings.encoder in (None, DEFAULT):
            require_english("videoscore's default model", items, ["candidate"], "Name another with --encoder.")
        if settings.videoscore_prompt is None:
            raise InputError(
                "videoscore needs the prompt that it was trained with. Save REGRESSION_QUERY_PROMPT from the model "
                f"card of {DEFAULT} as a file, and give it with --videoscore-prompt FILE."
            )
        self._prompt = read_text(settings.videoscore_prompt.expanduser()).replace("\r\n", "\n")
        if _SLOT not in self._prompt or "<image>" in self._prompt:
            raise InputError(
                f"--videoscore-prompt {settings.videoscore_prompt} must hold {_SLOT}, where the candidate goes, "
                "and no <image>. Copy it from the model card as it stands."
            )
        if settings.precision == "int8":
            raise InputError("videoscore has no int8 form. Leave out --precision.")
        self._source = backends.find_encoder("videoscore", settings.encoder or DEFAULT, settings)
        if (kind := self._source.model_type) != "idefics2":
            raise InputError(f"--encoder {self._source.name} is a '{kind}' model. videoscore needs one like {DEFAULT}.")
        backend, usual = ("torch-cuda", "bfloat16") if has_gpu() else ("torch-cpu", "float32")  # trained in bfloat16
        self._runtime = Runtime(backend, settings.precision or usual)
        self._model = lru_cache(self._load)

    def signature(self) -> Computing:
        return Computing(
            details={"videoscore": (str(self._source), f"prompt#{digest(self._prompt)[:8]}", *self._runtime.key)}
        )

    def score(self) -> Scored:
        method = store.key("videoscore", self._source.revision, self._runtime.key, self._prompt)
        keys = [store.key(method, item.candidate.strip(), [one.spec() for one in _shown(item)]) for item in self._items]
        with store.opened(self._cache) as kept:
            results = map(json.loads, kept.results(keys, self.compute, self._progress))
        self._model.cache_clear()  # the next metric may need its memory
        column = list(map(_score, results))
        warnings = list(backends.advice("videoscore", column, self._runtime))
        if thinned := sum(len(item.get("frames", ())) > MAX_FRAMES for item in self._items):
            warnings.append(
                f"videoscore: {counted(thinned, 'rows have')} over {MAX_FRAMES} frames, "
                "and only evenly spaced ones were used."
            )
        return Scored({_METRIC: column}, warnings=warnings)

    def batch_scorer(self) -> ScoreBatch:
        def score_batch(items: Sequence[Item]) -> dict[Metric, list[Score]]:
            self._items = items
            results = store.uncached(self.compute, len(items))
            self._items = ()  # they hold images
            return {_METRIC: [_score(result) for result in results]}

        return score_batch

    def _load(self) -> "Regressor":
        from framejury.metrics.embedding.networks import Regressor

        return Regressor(self._source, self._runtime.device, self._runtime.precision)

    def compute(self, due: list[int]) -> Iterator[list[tuple[int, Any]]]:
        videos: dict[tuple[Frame, ...], list[int]] = {}
        for n in due:
            if not (frames := _shown(self._items[n])):
                yield [(n, {"state": "no-video"})]
            elif not self._items[n].candidate.strip():
                yield [(n, {"state": "empty"})]
            else:
                videos.setdefault(frames, []).append(n)
        if not videos:
            return
        model = self._model()
        prepared = ahead(lambda frames: model.prepare(dual.load(frames)), videos, threads=1)
        for numbers, images in zip(videos.values(), prepared, strict=True):
            seen = model.watch(images)
            for n in numbers:
                prompt = self._prompt.replace(_SLOT, model.inert(self._items[n].candidate.strip()))
                value = model.alignment(prompt, seen)
                yield [(n, {"state": "too-long"} if value is None else {"value": value})]


def _score(result: dict[str, Any]) -> Score:
    return backends.unscored(result["state"]) if "state" in result else Score(result["value"])


def _shown(item: Item) -> tuple[Frame, ...]:
    return tuple(sampling.thinned(item.get("frames", ()), MAX_FRAMES))
