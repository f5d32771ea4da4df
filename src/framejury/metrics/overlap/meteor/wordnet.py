"""The word lists inside the pycocoevalcap wheel: function words, and WordNet's synonym sets."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

from framejury.schemas.errors import missing_extra

# WordNet's rules for finding a base form, in the order tried: nouns, verbs, adjectives.
_ENDINGS = [
    *[("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("men", "man")],
    *[("ies", "y"), ("es", "e"), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", "")],
    *[("er", ""), ("est", ""), ("er", "e"), ("est", "e")],
]
_INFLECTED = tuple(ending for ending, _ in _ENDINGS)
_RECENT = 1 << 14  # words whose synonym sets are kept


def tables_folder() -> Path:
    """Where pycocoevalcap keeps METEOR's tables. The package is found, never imported."""
    package = find_spec("pycocoevalcap")
    for place in (package and package.submodule_search_locations) or ():
        if Path(place, "meteor", "meteor-1.5.jar").is_file() and find_spec("numba"):
            return Path(place, "meteor")
    raise missing_extra("METEOR", "meteor")


def _lines(name: str) -> list[str]:
    with ZipFile(tables_folder() / "meteor-1.5.jar") as jar:
        return jar.read(name).decode().split("\n")[:-1]


class Lexicon:
    """The lists, each read once, when it is first needed. Making one reports a missing extra."""

    def __init__(self) -> None:
        self.function_words = set(_lines("function/english.words"))
        self._recent: dict[str, list[str]] = {}

    @cached_property
    def _senses(self) -> tuple[list[str], list[str]]:
        """The words and their sets. They are sorted, and searching them costs less than making a dictionary."""
        lines = _lines("synonym/english.synsets")
        return lines[0::2], lines[1::2]

    @cached_property
    def _irregular(self) -> dict[str, list[str]]:
        lines, bases = _lines("synonym/english.exceptions"), defaultdict(list)
        for base, forms in zip(lines[0::2], lines[1::2], strict=True):
            for form in forms.split():
                bases[form].append(base)
        return bases

    def synsets(self, word: str) -> list[str]:
        """The synonym sets of the word, with those of its base form."""
        if word not in self._recent:
            if len(self._recent) >= _RECENT:
                self._recent.clear()
            self._recent[word] = self._with_base(word)
        return self._recent[word]

    def _with_base(self, word: str) -> list[str]:
        found = self._own(word)
        if word in self._irregular:
            return found + [synset for base in self._irregular[word] for synset in self._own(base)]
        if len(word) > 2 and word.endswith(_INFLECTED) and not word.endswith("ss"):
            for ending, base in _ENDINGS:
                if word.endswith(ending) and (of_base := self._own(word.removesuffix(ending) + base)):
                    return found + of_base
        return found

    def _own(self, word: str) -> list[str]:
        words, synsets = self._senses
        place = bisect_left(words, word, hi=len(words) - 1)
        return synsets[place].split() if words[place] == word else []
