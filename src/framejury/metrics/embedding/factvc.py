"""FactVC and EMScore: a caption against its video (mode V), its references (T) or both (VT)."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from framejury.data.languages import require_english
from framejury.data.sentences import sentences
from framejury.metrics.catalog import ScoreBatch, Scored
from framejury.metrics.embedding import backends, dual, store
from framejury.metrics.embedding.backends import choose_runtime
from framejury.metrics.embedding.dual import DualEncoder, Parts, Side
from framejury.metrics.embedding.engine import Floats
from framejury.metrics.embedding.store import InMemory, Store
from framejury.metrics.embedding.texts import idf_corpus
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.score import Metric, Score
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.signature import Computing

DEFAULTS = {"factvc": "openai/clip-vit-base-patch16", "emscore": "openai/clip-vit-base-patch32"}


class FactVC:
    def __init__(self, names: Sequence[str], settings: ScoreSettings, items: Sequence[Item], cache: Path) -> None:
        if "alpha" in settings.model_fields_set and "factvc" not in names:
            raise InputError("--alpha does nothing for emscore, which weighs its two parts equally. Leave it out.")
        self._items, self._cache, self._settings = items, cache, settings
        self._mode = settings.mode or ("V" if any("frames" in item for item in items) else "T")
        if settings.encoder in (None, *DEFAULTS.values()):
            fields = ["candidate", "references"] if "T" in self._mode else ["candidate"]
            require_english(f"{names[0]}'s default encoder", items, fields, "Name another with --encoder.")
        self._runtime = choose_runtime(settings.precision)
        corpus = idf_corpus(items) if settings.idf else None
        self._encoders = {}
        for name in sorted(names):
            source = backends.find_encoder(name, settings.encoder or DEFAULTS[name], settings)
            self._encoders[name] = DualEncoder(source, self._runtime, corpus, settings)

    def signature(self) -> Computing:
        settings = self._settings
        shared = [self._mode, "idf" if settings.idf else "no-idf"]
        shared += ["by-sentence"] if settings.by_sentence else []
        shared += ["word-alone"] if settings.word_alone else []
        alpha = {"factvc": [f"alpha={settings.alpha:g}"], "emscore": []}
        details = {name: (str(one), *shared, *alpha[name], *self._runtime.key) for name, one in self._encoders.items()}
        return Computing(details=details)

    def score(self) -> Scored:
        scored, lines = Scored(), {}
        for name, encoder in self._encoders.items():
            # The key does not name the metric: on one encoder, the second finds its parts cached.
            method = store.key("factvc", encoder.method, self._mode, self._settings.by_sentence)
            keys = [store.key(method, *self._content(item)) for item in self._items]
            with store.opened(self._cache) as kept:
                lines[name] = kept.results(keys, partial(self.compute, name=name), self._settings.progress)
            column, cuts = [], []
            for result in map(json.loads, lines[name]):
                column.append(self._score(name, result))
                cuts.append(result.get("cut", (0, 0)))
            scored.scores[Metric(name=name, low=-1)] = column
            fix = f"It takes {encoder.context} tokens" + ("." if self._settings.by_sentence else ": try --by-sentence.")
            scored.warnings += [*backends.cuts(name, cuts, fix), *backends.advice(name, column, self._runtime)]
        if "factvc" in lines and not self._settings.checkpoint:
            scored.warnings.append("factvc ran on stock weights. The paper's figures are with its tuned --checkpoint.")
        scored.grounding = self._grounding(lines)
        return scored

    def batch_scorer(self) -> ScoreBatch:
        for encoder in self._encoders.values():
            encoder.stay_loaded()
            for item in self._items if "T" in self._mode else ():
                for text in item.get("references", ()):
                    self._pieces(encoder, text)
            encoder.texts.keep()

        def score_batch(items: Sequence[Item]) -> dict[Metric, list[Score]]:
            self._items, columns, kept = items, {}, InMemory()
            for name, encoder in self._encoders.items():
                encoder.texts.forget()
                results = store.uncached(partial(self._compute, encoder, kept), len(items))
                columns[Metric(name=name, low=-1)] = [self._score(name, result) for result in results]
            self._items = ()  # they hold images
            return columns

        return score_batch

    def _content(self, item: Item) -> tuple[Any, ...]:
        frames = [frame.spec() for frame in item.get("frames", ())] if "V" in self._mode else None
        return item.candidate, item.get("references") if "T" in self._mode else None, frames

    def compute(self, due: list[int], name: str) -> Iterator[list[tuple[int, Any]]]:
        with store.opened(self._cache) as kept:
            yield from self._compute(self._encoders[name], kept, due)

    def _compute(self, encoder: DualEncoder, kept: Store, due: list[int]) -> Iterator[list[tuple[int, Any]]]:
        jobs = {}
        for n in due:
            item = self._items[n]
            candidate = self._pieces(encoder, item.candidate)
            listed = item.get("references", ()) if "T" in self._mode else ()
            references = [pieces for text in listed if (pieces := self._pieces(encoder, text))]
            if "V" in self._mode and "frames" not in item:
                yield [(n, {"state": "no-video"})]
            elif "T" in self._mode and not references:
                yield [(n, {"state": "no-reference"})]
            elif not candidate:
                yield [(n, {"state": "empty"})]
            else:
                jobs[n] = [candidate, *references]
        if not jobs:
            return
        if "V" in self._mode:
            encoder.embed_frames((one for n in jobs for one in self._items[n].frames), kept)
        numbers = list(jobs)
        texts = [[encoder.plain(piece) for pieces in row for piece in pieces] for row in jobs.values()]
        for run, sides in encoder.sides(texts, kept):
            yield [
                (n, self._result(encoder, kept, self._items[n], jobs[n], sides)) for n in numbers[run.start : run.stop]
            ]

    def _pieces(self, encoder: DualEncoder, text: str) -> list[str]:
        """The text whole or its sentences, without any in which the model would see nothing."""
        pieces = (sentences(text) if self._settings.by_sentence else None) or [text]
        encoder.texts.add(map(encoder.plain, pieces))
        return [piece for piece in pieces if not encoder.texts[encoder.plain(piece)].empty]

    def _result(
        self, encoder: DualEncoder, kept: Store, item: Item, row: list[list[str]], sides: dict[str, Side]
    ) -> dict[str, Any]:
        plain = [[encoder.plain(piece) for piece in pieces] for pieces in row]
        own, *references = ([sides[piece] for piece in pieces] for pieces in plain)
        truths = [[dual.video(encoder.frame_vectors(item.frames, kept))]] if "V" in self._mode else []
        truths += [[dual.joined(pieces) for pieces in references]] if "T" in self._mode else []
        cut = [any(encoder.texts[piece].cut for piece in pieces) for pieces in plain]
        words = [
            [word, *self._ground(side.vectors[span], truths[0])]
            for piece, side in zip(row[0], own, strict=True)
            for word, span in zip(piece.split(), encoder.spans(piece), strict=True)
        ]
        found = dual.mean([dual.mean([dual.against(side, truth) for side in own]) for truth in truths])
        return {"parts": found, "cut": [int(cut[0]), sum(cut[1:])], "words": words}

    def _ground(self, tokens: Floats, truths: list[Side]) -> tuple[int | None, float | None]:
        """The frame with the highest mean cosine with a word's tokens, and that mean. In mode T there is no frame."""
        if not len(tokens):
            return None, None
        if "V" not in self._mode:
            return None, round(max(float((tokens @ truth.vectors.T).max(axis=1).mean()) for truth in truths), 4)
        cosines = truths[0].vectors @ tokens.mean(axis=0)
        return int(cosines.argmax()), round(float(cosines.max()), 4)

    def _score(self, name: str, result: dict[str, Any]) -> Score:
        if "state" in result:
            return backends.unscored(result["state"])
        found = Parts(*result["parts"])
        value = found.factvc(self._settings.alpha) if name == "factvc" else found.emscore()
        return backends.scored(value, any(result["cut"]))

    def _grounding(self, lines: dict[str, list[str]]) -> Iterator[dict[str, Any]]:
        """Unpacked only as it is written: as dictionaries, the words would take twenty times the memory."""
        for n, item in enumerate(self._items):
            for name, results in lines.items():
                if words := json.loads(results[n]).get("words"):
                    listed = [dict(zip(("word", "frame", "similarity"), word, strict=True)) for word in words]
                    yield {"id": item.id, "system": item.system, "metric": name, "words": listed}
