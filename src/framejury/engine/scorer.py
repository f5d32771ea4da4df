"""`Scorer`: the metrics of `score` or a protocol, for one batch after another, with no run folder."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from framejury.cache.store import default_folder
from framejury.data import fields
from framejury.data.markers import Thinking
from framejury.engine.judging import Judging, check_settings
from framejury.engine.score import prepare
from framejury.judges.catalog import PROTOCOLS
from framejury.metrics.catalog import ALIASES, FAMILIES, ScoreBatch
from framejury.runs.summary import figure_of
from framejury.schemas.errors import InputError, counted, suggest
from framejury.schemas.item import Item
from framejury.schemas.score import NOT_FAILURES, UNDEFINED, Metric, RowScore, Score, undeclared
from framejury.schemas.settings import Settings

METRICS = {*ALIASES, *(name for entry in FAMILIES for name in entry.names)}
_SETTINGS = sorted({"cache", "max_side", *(name for entry in FAMILIES for name in entry.options)} - {"dense", "tiou"})


class Scorer:
    """Scores batches of candidates inside a training loop, with the values that `score` gives each row.

    `references` maps each id to its texts. They are tokenized once, and any idf is counted over all of them.
    The other settings are the metrics' own options of `score`, such as `tokenizer` or `encoder`.

    One of `metrics` may be a protocol or a prompt file, with the settings and the values of `run`. For that, an id
    may map to a dictionary of columns, such as `questions` and `answers`.
    """

    def __init__(self, metrics: Any, references: Mapping[Any, Any] | None = None, **given: Any) -> None:
        asked = list(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
        if len(judged := [one for one in asked if _is_protocol(one)]) > 1:
            raise InputError("A Scorer takes one protocol. Make one for each.")
        names = [one for one in asked if not _is_protocol(one)]
        known = {*_SETTINGS, *(("schema", *Settings.model_fields) if judged else ())}
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"Scorer has no setting '{unknown[0]}'. {suggest(unknown[0], sorted(known))}")
        self._judging: Judging | None = None
        for one in judged:
            own = {n: v for n, v in given.items() if not names or n not in _SETTINGS or n in Settings.model_fields}
            self._judging = one if isinstance(one, Judging) else Judging(one, own)  # a copy's keeps its budget
        given = {name: value for name, value in given.items() if name in _SETTINGS}
        self._references = None if references is None else read_references(references, columns=not names)
        self._recipe = [*names, *filter(None, [self._judging])], given
        self._families: list[ScoreBatch] = []
        self._reads_frames: list[str] = []
        # An embedding metric holds the batch while it works. By process, since a fork may inherit a held lock.
        self._locks: dict[int, threading.Lock] = {}
        if names or not judged:
            self._prepare(names, given)

    def _prepare(self, names: list[str], given: dict[str, Any]) -> None:
        # The caller chooses the frames. Naming a number keeps each metric from asking for its own sampling.
        settings, chosen, needs = prepare(names, {**given, "progress": False, "frames": 1})
        check_settings(given, needs, settings)
        # `score` picks the mode by whether any row has frames. Here that would let it change between batches.
        settings = settings.model_copy(update={"mode": settings.mode or "V"})
        modes = {
            own[0]: settings.mode or "" if "mode" in entry.options else "V" if entry.visual else "T"
            for entry, own in chosen.items()
            if entry.references
        }
        self._reads_frames = [name for name, mode in modes.items() if "V" in mode]
        if self._references is None and (needing := [name for name, mode in modes.items() if "T" in mode]):
            raise InputError(f"{needing[0]} needs references. Give Scorer a dictionary from each id to its texts.")
        self._max_side = settings.max_side
        items = [
            Item({"id": one, "system": "references", "candidate": "", "references": texts})
            for one, texts in (self._references or {}).items()
        ]
        cache = (settings.cache or default_folder()).expanduser()
        self._families = [entry.load()(own, settings, items, cache).batch_scorer() for entry, own in chosen.items()]

    def __call__(self, ids: Iterable[Any], candidates: Iterable[str], frames: Any = None) -> pd.DataFrame:
        """A row for each candidate, in their order, and a column for each metric. An id may repeat.

        If `ids` or `candidates` is a Series, the result has its index. If `ids` is a table's index, it has that.
        `frames` has a list of PIL images for each candidate, for the metrics that look at the video.
        """
        index, columns = _index(ids, candidates), self._scores(ids, candidates, frames)
        values = np.array([[score.value for score in scores] for scores in columns.values()], np.float64)
        return pd.DataFrame(values.T, index, [metric.name for metric in columns])

    def corpus(self, ids: Iterable[Any], candidates: Iterable[str], frames: Any = None) -> "pd.Series[float]":
        """Each metric's figure for these candidates together, as `score` gives it. For BLEU, it is not their mean.

        A figure is NaN if a candidate could not be scored, so that it never leaves one out unseen.
        """
        _index(ids, candidates)  # refuses two tables' columns
        figures = {}
        for metric, scores in self._scores(ids, candidates, frames).items():
            rows = [RowScore("", "", "", None, metric.name, score) for score in scores]
            whole = all(score.status in NOT_FAILURES for score in scores)
            figures[metric.name] = figure_of(rows, metric) if whole else None
        return pd.Series(figures, dtype=float)

    def _scores(self, ids: Iterable[Any], candidates: Iterable[str], frames: Any) -> dict[Metric, list[Score]]:
        labels, texts = as_list("ids", ids), as_list("candidates", candidates)
        if len(labels) != len(texts):
            raise InputError(
                f"Got {counted(len(labels), 'ids')} and {counted(len(texts), 'candidates')}. Give one id for each."
            )
        if not texts:
            raise InputError("The batch is empty. Give at least one id and its candidate.")
        rows, thinking = [], Thinking(["candidate"])
        for n, (label, text) in enumerate(zip(labels, texts, strict=True)):
            if not isinstance(text, str):
                raise InputError(
                    f"candidates[{n}] is {text!r:.40}, and not text. Decode it, or give '' for no caption."
                )
            row: dict[str, Any] = {"id": (one := as_id(label)), "candidate": fields.text(f"candidates[{n}]", text)}
            if self._references is not None:
                if one not in self._references:
                    raise InputError(
                        f"ids[{n}] is '{one}', which is not among the {len(self._references):,} ids of the references. "
                        f"Those look like '{next(iter(self._references))}'."
                    )
                truth = self._references[one]
                row = (truth if isinstance(truth, dict) else {"references": truth}) | row
            thinking.drop(row, "")
            rows.append(row)
        self._add_frames(rows, frames)
        items = list(map(Item, rows))
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            columns = {metric: scores for family in self._families for metric, scores in family(items).items()}
        if self._judging:
            judged = [scores for _, scores in self._judging(list(texts), rows)]
            declared = {metric.name: metric for metric in self._judging.protocol.metrics}
            given = dict.fromkeys(name for scores in judged for name in scores)
            for name in [name for name in declared | given if name in given]:
                columns[declared.get(name) or undeclared(name)] = [scores.get(name, UNDEFINED) for scores in judged]
        return columns

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is made from the arguments again, as a loaded model cannot be pickled."""
        names, given = self._recipe
        return partial(type(self), **given), (names, self._references)

    def _add_frames(self, rows: list[dict[str, Any]], frames: Any) -> None:
        if frames is None:
            if self._reads_frames:
                other = (
                    "" if self._reads_frames[0] == "videoscore" else " To use only references, give Scorer mode='T'."
                )
                raise InputError(
                    f"{self._reads_frames[0]} looks at the video. Pass frames=, with a list of PIL images for each "
                    f"candidate.{other}"
                )
            return
        if not self._reads_frames:
            raise InputError("None of this Scorer's metrics looks at frames. Leave out frames=.")
        from PIL.Image import Image

        from framejury.metrics.embedding.dual import held

        videos = [as_list(f"frames[{n}]", video) for n, video in enumerate(as_list("frames", frames))]
        if len(videos) != len(rows):
            raise InputError(
                f"Got {counted(len(videos), 'lists of frames')} and {counted(len(rows), 'candidates')}. "
                "Give one list for each."
            )
        for n, video in enumerate(videos):
            if not video or not all(isinstance(image, Image) for image in video):
                raise InputError(
                    f"frames[{n}] must hold one or more PIL images. Image.fromarray makes one of an array."
                )
            animated = [id(image) for image in video if getattr(image, "is_animated", False)]
            if len(set(animated)) < len(animated):
                raise InputError(
                    f"frames[{n}] holds one animated image several times, so all would show its last frame. "
                    "Use PIL's ImageSequence.all_frames, which copies each frame."
                )
        # The samples of one video usually share their images.
        images = {id(image): image for video in videos for image in video}
        made = {key: held(image, self._max_side) for key, image in images.items()}
        for row, video in zip(rows, videos, strict=True):
            row["frames"] = [made[id(image)] for image in video]


def _is_protocol(ref: Any) -> bool:
    """No metric's name has a dot, as a file's and a version's do."""
    return callable(ref) or isinstance(ref, Path) or (isinstance(ref, str) and (ref in PROTOCOLS or "." in ref))


def read_references(references: Any, columns: bool = False) -> dict[str, Any]:
    """Each id's texts or, where `columns` allows it, its dictionary of columns."""
    if not isinstance(references, Mapping | pd.Series) or not len(references):
        raise InputError("'references' must be a dictionary from each id to its texts, as in {'v1': ['A dog runs.']}.")
    found: dict[str, Any] = {}
    for label, texts in references.items():
        if (one := as_id(label)) in found:
            raise InputError(f"The references have the id '{one}' twice. Give each id one list of texts.")
        if columns and isinstance(texts, Mapping):
            found[one] = dict(texts)
            continue
        try:
            given = fields.listed("references", plain(texts))
            found[one] = fields.texts("references", given)
        except InputError as error:
            raise InputError(f"id '{one}': {error}") from None
        # Token ids would be read as texts, and every candidate would score 0. NaN is only pandas' padding.
        if numbers := [text for text in given if isinstance(text, int | float) and text == text]:
            raise InputError(f"id '{one}' has the reference {numbers[0]}, which is not text. Decode token ids first.")
        if not found[one]:
            raise InputError(f"id '{one}' has no reference with any text. Give it one, or leave the id out.")
    return found


def as_list(name: str, values: Any) -> Sequence[Any]:
    """A set has no order, and a dictionary would give its keys."""
    unordered = isinstance(values, Mapping | set | frozenset | pd.DataFrame)
    if (
        isinstance(values, str | bytes)
        or unordered
        or not isinstance(values, Iterable)
        or getattr(values, "ndim", 1) == 0
    ):
        raise InputError(f"{name} must be a list, and is {type(values).__name__}: {values!r:.40}. Put it in a list.")
    return list(values)


def _index(ids: Any, candidates: Any) -> "pd.Index[Any] | None":
    """pandas assigns a column by its index, so a new index would put a shuffled table's scores on the wrong rows."""
    indexes = [values.index for values in (ids, candidates) if isinstance(values, pd.Series)]
    if isinstance(ids, pd.Index) and indexes and set(ids) == set(indexes[0]):  # one table's, perhaps in two orders
        indexes.append(ids)
    if indexes and not indexes[0].equals(indexes[-1]):
        raise InputError(
            "ids and candidates have different indexes. Take both from one table, "
            "or give lists to pair them by position."
        )
    return indexes[0] if indexes else ids if isinstance(ids, pd.Index) else None


def as_id(label: Any) -> str:
    return fields.label("id", plain(label))


def plain(value: Any) -> Any:
    """Python's own value for one of NumPy's, pandas' or PyTorch's."""
    return value.tolist() if hasattr(value, "tolist") else value
