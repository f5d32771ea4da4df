"""pycocoevalcap's classes, with its arguments, return shapes and values, and with no Java and no SPICE."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from framejury.cache.store import default_folder
from framejury.metrics.overlap.cider import ORDERS, SIGMA, cider
from framejury.metrics.overlap.corpus import Corpus, Rows, ptb
from framejury.metrics.overlap.measures import bleu_stats
from framejury.metrics.overlap.meteor.words import Lexicon, normalise
from framejury.metrics.overlap.rouge import BETA, rouge_l_coco
from framejury.schemas.errors import InputError
from framejury.stats.pooling import Floats, coco_bleu, meteor_pool

if TYPE_CHECKING:
    from framejury.metrics.overlap.meteor.scores import Table

__all__ = ["Bleu", "COCOEvalCap", "Cider", "Meteor", "PTBTokenizer", "Rouge"]

Captions = Mapping[Any, Sequence[str]]  # by image id

_FRACTION = re.compile(r"(?<![\w.,/-])\d{1,4} \d{1,4}/\d{1,4}")
_log = logging.getLogger("framejury")


class PTBTokenizer:
    def tokenize(self, captions_for_image: Mapping[Any, Sequence[Mapping[str, Any]]]) -> dict[Any, list[str]]:
        """From `{id: [{"caption": text}]}` to `{id: [tokens joined by spaces]}`. An id with no caption is left out."""
        captions = [(image, one) for image, own in captions_for_image.items() for one in own]
        for image, one in captions:
            if not isinstance(one, Mapping) or not isinstance(one.get("caption"), str):
                raise InputError(f"Image {image!r} has {one!r}. Give each image a list of {{'caption': text}}.")
        texts = [one["caption"] for _, one in captions]
        tokenized: dict[Any, list[str]] = {}
        for (image, _), (text, following) in zip(captions, pairwise([*texts, "end"]), strict=True):
            tokenized.setdefault(image, []).append(_stanford(text, following))
        return tokenized


class Bleu:
    def __init__(self, n: int = 4) -> None:
        if n < 1:
            raise InputError(f"Bleu's n is {n!r}. Give the longest n-gram to count, such as 4.")
        self._n = n

    def compute_score(self, gts: Captions, res: Captions, verbose: int = 1) -> tuple[list[float], list[list[float]]]:
        """The pooled BLEU-1 to BLEU-n, and for each of them the images' scores, in the order of `gts`."""
        n, stats = self._n, bleu_stats(Corpus(_rows(gts, res), str.split), self._n)
        stats = np.vstack([stats, stats.sum(axis=0)])  # the last row is the corpus
        if verbose > 0:
            for ours, theirs, *counts in stats[0 if verbose > 1 else -1 :].tolist():
                print({"testlen": ours, "reflen": theirs, "guess": counts[n:], "correct": counts[:n]})
            print("ratio:", (ours + 1e-15) / (theirs + 1e-9))
        orders = [np.hstack([stats[:, : 2 + k], stats[:, 2 + n : 2 + n + k]]) for k in range(1, n + 1)]
        scores = np.array([coco_bleu(counts.astype(np.float64)) for counts in orders])
        return scores[:, -1].tolist(), scores[:, :-1].tolist()

    def method(self) -> str:
        return "Bleu"


class Meteor:
    def compute_score(self, gts: Captions, res: Captions) -> tuple[float, list[float]]:
        """The pooled METEOR 1.5, and the images' scores, in the order of `gts`."""
        rows = _rows(gts, res)
        candidates = [text.replace("|||", "") for text in rows.candidates]  # as the original does
        corpus = Corpus(rows._replace(candidates=candidates), _meteor_words)
        lexicon, table = _meteor_tables(default_folder())  # first, as it reports that Numba is missing
        from framejury.metrics.overlap.meteor.scores import meteor_stats

        stats = meteor_stats(corpus, lexicon, table, normalised=False)
        return float(meteor_pool(stats.sum(axis=0))), meteor_pool(stats).tolist()

    def method(self) -> str:
        return "METEOR"


class Rouge:
    def __init__(self) -> None:
        self.beta = BETA

    def calc_score(self, candidate: Sequence[str], refs: Sequence[str]) -> float:
        """One image's ROUGE-L. `candidate` is a list of one text."""
        return float(self.compute_score({0: refs}, {0: candidate})[0])

    def compute_score(self, gts: Captions, res: Captions) -> tuple[np.float64, Floats]:
        """The mean ROUGE-L, and the images' scores, in the order of `gts`."""
        # Unlike the other scorers, the original splits at each single space, so an empty text is one empty word.
        scores = rouge_l_coco(Corpus(_rows(gts, res), lambda text: text.split(" ")), self.beta)
        return scores.mean(), scores

    def method(self) -> str:
        return "Rouge"


class Cider:
    def __init__(self, test: object = None, refs: object = None, n: int = ORDERS, sigma: float = SIGMA) -> None:
        """`test` and `refs` are ignored, as in pycocoevalcap."""
        if n != ORDERS:
            raise InputError(
                f"Cider's n is {n!r}, but pycocoevalcap counts n-grams up to 4 whatever n is. Leave n out."
            )
        self._sigma = sigma

    def compute_score(self, gts: Captions, res: Captions) -> tuple[np.float64, Floats]:
        """The mean CIDEr-D, and the images' scores, in the order of `gts`. The idf comes from `gts`."""
        rows = _rows(gts, res)
        if all(set(own) == set(rows.references[0]) for own in rows.references):
            _log.warning("CIDEr is 0 for one image, or if all have the same references. Score all images in one call.")
        scores = cider(Corpus(rows, str.split), clipped=True, sigma=self._sigma)
        return scores.mean(), scores

    def method(self) -> str:
        return "CIDEr"


class COCOEvalCap:
    """Takes pycocotools' `COCO` of the references, and the one that its `loadRes` returns."""

    def __init__(self, coco: Any, cocoRes: Any) -> None:
        self.coco, self.cocoRes = coco, cocoRes
        self.params = {"image_id": coco.getImgIds()}
        self.eval: dict[str, float] = {}
        self.imgToEval: dict[Any, dict[str, Any]] = {}
        self.evalImgs: list[dict[str, Any]] = []

    def evaluate(self) -> None:
        """Score the images in `params["image_id"]`, print the figures, and fill `eval`, `imgToEval` and `evalImgs`."""
        gts, res = (
            PTBTokenizer().tokenize({image: side.imgToAnns[image] for image in self.params["image_id"]})
            for side in (self.coco, self.cocoRes)
        )
        if missing := [image for image in gts if image not in res]:
            raise InputError(
                f"The results lack {len(missing):,} of the images, such as {missing[0]!r}. "
                "To score only the others, set params['image_id'] = cocoRes.getImgIds()."
            )
        found: dict[str, tuple[Any, Any]] = {
            f"Bleu_{n}": pair for n, pair in enumerate(zip(*Bleu().compute_score(gts, res), strict=True), 1)
        }
        for method, scorer in (("METEOR", Meteor()), ("ROUGE_L", Rouge()), ("CIDEr", Cider())):
            found[method] = scorer.compute_score(gts, res)
        for method, (score, scores) in found.items():
            self.setEval(score, method)
            self.setImgToEvalImgs(scores, list(gts), method)
            print(f"{method}: {score:.3f}")
        self.setEvalImgs()
        print("SPICE is not included, because it needs Java.")

    def setEval(self, score: float, method: str) -> None:
        self.eval[method] = score

    def setImgToEvalImgs(self, scores: Sequence[Any], imgIds: Sequence[Any], method: str) -> None:
        for image, score in zip(imgIds, scores, strict=True):
            self.imgToEval.setdefault(image, {"image_id": image})[method] = score

    def setEvalImgs(self) -> None:
        self.evalImgs = list(self.imgToEval.values())


def _rows(gts: Captions, res: Captions) -> Rows:
    for name, other, images in (("gts", "res", gts.keys() - res.keys()), ("res", "gts", res.keys() - gts.keys())):
        if images:
            raise InputError(
                f"{other} lacks {len(images):,} of the ids in {name}, such as {min(images, key=repr)!r}. "
                "Give both the same ids, of the same type."
            )
    if not gts:
        raise InputError("gts and res are empty. Give at least one image.")
    for image, references in gts.items():
        if not _are_texts(references):
            raise InputError(f"gts[{image!r}] is {references!r}. Give a list of one or more tokenized strings.")
        if not _are_texts(res[image]) or len(res[image]) > 1:
            raise InputError(f"res[{image!r}] is {res[image]!r}. Give a list of exactly one tokenized string.")
    return Rows([res[image][0] for image in gts], list(gts.values()), [0] * len(gts))


def _are_texts(texts: object) -> bool:
    return isinstance(texts, (list, tuple)) and len(texts) > 0 and all(isinstance(text, str) for text in texts)


def _stanford(text: str, following: str) -> str:
    """`ptb`, with two habits of Stanford's tokenizer that change scores."""
    tokens = ptb(text)
    if tokens and len(tokens[-1]) == 1:  # the stop of "plan B." depends on the next caption's first word
        tokens = ptb(f"{text} {following}")[: len(tokens)]
    joined = " ".join(tokens)
    for number in _FRACTION.findall(text):  # "7 1/2" is one token
        joined = joined.replace(number, number.replace(" ", "\xa0"))
    return joined


def _meteor_words(text: str) -> list[str]:
    """METEOR lower-cases last, because a capital tells it that the stop before it ends a sentence."""
    words = normalise(text)
    return words if text.islower() else [word.lower() for word in words]


@cache
def _meteor_tables(folder: Path) -> tuple[Lexicon, "Table"]:
    """Loaded once, as scripts make a new `Meteor` for each evaluation."""
    lexicon = Lexicon()
    from framejury.metrics.overlap.meteor.scores import Table

    table = Table(folder)
    table.stay_mapped()
    return lexicon, table
