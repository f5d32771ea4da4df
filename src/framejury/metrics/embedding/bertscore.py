"""BERTScore (Zhang et al., ICLR 2020), as bert-score 0.3.13 computes it."""

import csv
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from framejury.data.languages import require_english
from framejury.files import read_text
from framejury.metrics.catalog import ScoreBatch, Scored
from framejury.metrics.embedding import backends, store
from framejury.metrics.embedding.backends import choose_runtime, start
from framejury.metrics.embedding.engine import Engine, Floats, Network
from framejury.metrics.embedding.texts import Idf, Texts, best, harmonic, idf_corpus, weighted
from framejury.models.local.checkpoint import Checkpoint
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.score import Metric, Score
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.signature import Computing

DEFAULT = "FacebookAI/roberta-large"
# The layers that BERTScore's authors chose on WMT16.
_LAYERS = {
    DEFAULT: 17,
    "FacebookAI/roberta-base": 10,
    "FacebookAI/roberta-large-mnli": 19,
    "FacebookAI/xlm-roberta-base": 9,
    "FacebookAI/xlm-roberta-large": 17,
    "distilbert/distilbert-base-uncased": 5,
    "distilbert/distilroberta-base": 5,
    "google-bert/bert-base-chinese": 8,
    "google-bert/bert-base-multilingual-cased": 9,
    "google-bert/bert-base-uncased": 9,
    "google-bert/bert-large-uncased": 18,
    "microsoft/deberta-large-mnli": 18,
    "microsoft/deberta-xlarge-mnli": 40,
}
_SHORT_NAMES = {name.partition("/")[2]: name for name in _LAYERS}
_DEPTHS = ("num_hidden_layers", "n_layers", "encoder_layers", "num_layers", "n_layer")
_REPORTED = {"bertscore": "F", "bertscore-precision": "P", "bertscore-recall": "R"}


class BertScore:
    def __init__(self, names: Sequence[str], settings: ScoreSettings, items: Sequence[Item], cache: Path) -> None:
        self._items, self._cache, self._settings = items, cache, settings
        name = settings.encoder or DEFAULT
        name = name if Path(name).is_dir() else _SHORT_NAMES.get(name, name)
        if name == _SHORT_NAMES.get(DEFAULT, DEFAULT):
            fix = "Name a model that knows the language, as in --encoder bert-base-multilingual-cased."
            require_english("bertscore's default encoder", items, ["candidate", "references"], fix)
        self._source = backends.find_encoder("bertscore", name, settings)
        self._layer = _layer(self._source, settings.layer)
        self._runtime = choose_runtime(settings.precision)
        self._corpus = idf_corpus(items) if settings.idf else None
        self._baseline = _baseline(settings.rescale, self._layer) if settings.rescale else None

    def signature(self) -> Computing:
        details = [str(self._source), f"L{self._layer}", "idf" if self._corpus else "no-idf"]
        details += [f"rescaled#{digest(self._baseline)[:8]}"] if self._baseline else []
        return Computing(details={"bertscore": (*details, *self._runtime.key)})

    def score(self) -> Scored:
        method = store.key("bertscore", self._source.revision, self._layer, self._runtime.key, self._corpus)
        keys = [store.key(method, self._row(n)) for n in range(len(self._items))]
        with store.opened(self._cache) as kept:
            results = [json.loads(line) for line in kept.results(keys, self.compute, self._settings.progress)]
        columns = self._columns(results)
        cuts = [result["cut"] for result in results if "cut" in result]
        warnings = backends.cuts("bertscore", cuts, "bert-score cuts them too.")
        warnings += backends.advice("bertscore", next(iter(columns.values())), self._runtime)
        return Scored(columns, warnings=warnings)

    def batch_scorer(self) -> ScoreBatch:
        self.texts.add(text for n in range(len(self._items)) for text in self._row(n))
        self.texts.keep()

        def score_batch(items: Sequence[Item]) -> dict[Metric, list[Score]]:
            self._items = items
            self.texts.forget()
            return self._columns(store.uncached(self.compute, len(items)))

        return score_batch

    def _columns(self, results: Sequence[Any]) -> dict[Metric, list[Score]]:
        low = None if self._baseline else 0
        return {
            Metric(name=name, low=low): [self._score(result, part) for result in results]
            for name, part in _REPORTED.items()
        }

    @cached_property
    def engine(self) -> Engine:
        network = Network("Tokens", self._source, self._layer, ("tokens", self._source.revision, self._layer))
        return start(network, self._runtime, self._settings)

    @cached_property
    def texts(self) -> Texts:
        from framejury.models.local import loading

        tokenizer, config = loading.tokenizer(self._source), self._source.config
        limit = tokenizer.model_max_length
        if limit > 1e6:  # the tokenizer names no limit. RoBERTa and its kin keep two positions for padding.
            limit = config.get("max_position_embeddings", 512) - 2 * (config.get("pad_token_id") == 1)
        return Texts(tokenizer, limit)

    def _row(self, n: int) -> list[str]:
        """The candidate, then its references."""
        return [text.strip() for text in (self._items[n].candidate, *self._items[n].get("references", ()))]

    def compute(self, due: list[int]) -> Iterator[list[tuple[int, Any]]]:
        texts, jobs = self.texts, {}
        texts.add(text for n in due for text in self._row(n))
        for n in due:
            candidate, *references = self._row(n)
            if not (references := [text for text in references if not texts[text].empty]):
                yield [(n, {"state": "no-reference"})]
            elif texts[candidate].empty:
                yield [(n, {"state": "empty"})]
            else:
                jobs[n] = [candidate, *references]
        if not jobs:
            return
        numbers, listed = list(jobs), list(jobs.values())
        for run, vectors in texts.encoded(listed, self.engine):
            pairs = [(listed[k][0], reference) for k in run for reference in listed[k][1:]]
            matches = iter(self.engine.match([(vectors[left], vectors[right]) for left, right in pairs]))
            yield [(numbers[k], self._result(listed[k], matches)) for k in run]

    def _result(self, row: list[str], matches: Iterator[tuple[Floats, Floats]]) -> dict[str, Any]:
        """Each of P, R and F takes its own best reference."""
        own, found = self._weights(row[0]), []
        for reference in row[1:]:
            left, right = next(matches)
            precision, recall = weighted(left, own), weighted(right, self._weights(reference))
            found.append((precision, recall, harmonic(precision, recall)))
        cut = [int(self.texts[row[0]].cut), sum(self.texts[text].cut for text in row[1:])]
        return {"cut": cut, **{part: best(one[n] for one in found) for n, part in enumerate("PRF")}}

    def _weights(self, text: str) -> Floats:
        ids = self.texts[text].ids
        if self._idf:
            return self._idf.weights(ids.tolist())
        tokenizer = self.texts.tokenizer
        weights: Floats = ((ids != tokenizer.cls_token_id) & (ids != tokenizer.sep_token_id)).astype(float)
        return weights

    @cached_property
    def _idf(self) -> Idf | None:
        self.texts.add(self._corpus or ())
        return Idf(self.texts[text].ids.tolist() for text in self._corpus) if self._corpus else None

    def _score(self, result: dict[str, Any], part: str) -> Score:
        if "state" in result:
            return backends.unscored(result["state"])
        value = result[part]
        if self._baseline and value is not None:
            value = (value - self._baseline[part]) / (1 - self._baseline[part])
        return backends.scored(value, any(result["cut"]))


def _layer(source: Checkpoint, asked: int | None) -> int:
    depth = next((source.config[name] for name in _DEPTHS if name in source.config), None)
    if depth is None or source.sees_images:
        raise InputError(f"--encoder {source.name} is not a text encoder. For bertscore use one such as {DEFAULT}.")
    layer = _LAYERS.get(source.source) if asked is None else asked
    if layer is None:
        raise InputError(f"No usual layer is known for {source.name}. Give --layer, from 0 to {depth}.")
    if layer > depth:
        raise InputError(f"--layer {layer}: {source.name} has {depth} layers. Give 0 to {depth}.")
    return layer


def _baseline(path: Path, layer: int) -> dict[str, float]:
    """The layer's line of one of bert-score's baseline files, which hold commas although they are named .tsv."""
    lines = read_text(path.expanduser()).replace("\t", ",").splitlines()
    try:
        [line] = [line for line in csv.DictReader(lines) if int(line["LAYER"]) == layer]
        baseline = {part: float(line[part]) for part in "PRF"}
    except (KeyError, ValueError, TypeError, csv.Error):
        baseline = {}
    if not baseline or not all(-1 <= value < 1 for value in baseline.values()):
        raise InputError(
            f"--rescale {path} needs the columns LAYER,P,R,F and one line for layer {layer}, with values under 1. "
            "Use the encoder's file from bert-score's rescale_baseline folder."
        )
    return baseline
