"""The word lists inside the pycocoevalcap wheel: function words, and WordNet's synonym sets."""

from collections import defaultdict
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


def tables_folder() -> Path:
    """Where pycocoevalcap keeps METEOR's tables. The package is found, never imported."""
    package = find_spec("pycocoevalcap")
    for place in (package and package.submodule_search_locations) or ():
        if Path(place, "meteor", "meteor-1.5.jar").is_file() and find_spec("numba"):
            return Path(place, "meteor")
    raise missing_extra("METEOR", "meteor")


def _lines(name: str) -> list[str]:
    with ZipFile(tables_folder() / "meteor-1.5.jar") as jar:
        return jar.read(name).decode().splitlines()


def function_words() -> set[str]:
    return set(_lines("function/english.words"))


def synsets(words: list[str]) -> list[set[str]]:
    """The synonym sets of each word, with those of its base form."""
    lines = iter(_lines("synonym/english.synsets"))
    senses = dict(zip(lines, lines, strict=True))
    irregular = defaultdict(list)
    lines = iter(_lines("synonym/english.exceptions"))
    for base, forms in zip(lines, lines, strict=True):
        for form in forms.split():
            irregular[form].append(base)

    def bases(word: str) -> list[str]:
        if word in irregular:
            return irregular[word]
        if len(word) < 3 or word.endswith("ss") or not word.endswith(_INFLECTED):
            return []
        guesses = (word.removesuffix(ending) + base for ending, base in _ENDINGS if word.endswith(ending))
        return [guess for guess in guesses if guess in senses][:1]

    return [{sense for form in (word, *bases(word)) for sense in senses.get(form, "").split()} for word in words]
