"""The script and the language of texts, for the tools that know only English."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import regex

from framejury.schemas.errors import InputError
from framejury.schemas.item import Item, texts_in

T = TypeVar("T")

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # no space between words
CHARACTER = rf"[[{UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*"
_WORD = regex.compile(rf"(?V1){CHARACTER}|(?:[\p{{L}}--[{UNSPACED}]]\p{{M}}*)+")
_GAP = regex.compile(rf"(?V1){CHARACTER}( *)(?={CHARACTER})")
_ACCENT = regex.compile(r"(?V1)[\p{L}--\p{ASCII}]")
_SURELY_ENGLISH = re.compile(r"\b(?:the|and|with|his|someone)\b", re.IGNORECASE)
_OPENS_IN_LATIN = re.compile(r"\W*(?:[A-Za-z]+\W+){3}", re.ASCII)  # such a text may go on to quote a sign
_SYMBOL = regex.compile(r"\b\p{Greek}\b")
_SMALL_WORDS = frozenset(
    """el la los las un una uno une le les des du dans en de der das ein eine einen und auf het een il di um uma och
    ett og yang dan seorang sedang na bir ve ang ng mga wa""".split()  # noqa: SIM905
)

_STRAY = 0.05  # an English data set may have this share of its texts in another script
_SEGMENTED = 1 / 6  # of the gaps between characters. Spaces between phrases come more rarely than this.
_FEWEST_WORDS, _MOST_CHARACTERS = 3, 500  # a name or a cry has no language, and a long text shows its own early
_SAMPLE = 200  # texts
_FEWEST_IN_SET = 6  # words in Latin letters; fewer may be a title or the name of a dish
_SURE = 0.8  # probability of a language
_FEW_SHARED = 1 / 3  # of a candidate's words; related languages share articles and names
_LEAST_ENGLISH = 0.003  # probability; short English sentences that are mostly names get about 0.005


def scripts(text: str) -> Counter[str]:
    """The number of words in each script. Where there are no spaces, each character counts as a word."""
    words = _WORD.findall(_SYMBOL.sub("", unicodedata.normalize("NFKC", text[:_MOST_CHARACTERS])))
    names = (unicodedata.name(word[0], "unknown").split()[0].title() for word in words)
    return Counter("Han or kana" if name.startswith(("Cjk", "Hiragana", "Katakana")) else name for name in names)


def not_latin(text: str) -> bool:
    if text.isascii() or _OPENS_IN_LATIN.match(text):
        return False
    return 2 * (found := scripts(text))["Latin"] < found.total()


def other_script(candidate: str, references: Sequence[str]) -> bool:
    """Whether a candidate is mostly in a script that none of its references uses."""
    if not not_latin(candidate) and not all(map(not_latin, references)):
        return False
    ours, theirs = scripts(candidate), sum(map(scripts, references), Counter[str]())
    return min(ours.total(), theirs.total()) >= _FEWEST_WORDS and max(ours, key=ours.__getitem__) not in theirs


def other_language(rows: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Whether candidates, as a set, are in another language than their references. Nonsense is in none."""
    sample = _sampled(sorted(rows))
    words = [(_words(ours), set[str]().union(*map(_words, theirs))) for ours, theirs in sample]
    if sum(len(ours & theirs) for ours, theirs in words) >= _FEW_SHARED * sum(len(ours) for ours, _ in words):
        return False
    sides = [ours for ours, _ in sample], [text for _, theirs in sample for text in theirs]
    foreign = [side for side in sides if foreign_example(side)]
    if len(foreign) == 1:
        return any(_guess(side)[0] == "en" for side in sides if side not in foreign)
    return bool(foreign) and len({_language(side) for side in sides} - {None}) == 2


def has_spaces(texts: Iterable[str]) -> bool | None:
    """Whether texts in Chinese, Japanese, Thai and the like are split into words. None if there are no such texts."""
    gaps = [bool(gap) for text in texts if not text.isascii() for gap in _GAP.findall(text[:_MOST_CHARACTERS])]
    return sum(gaps) > _SEGMENTED * len(gaps) if gaps else None


def is_foreign(text: str) -> bool:
    """Whether one text seems not to be English. On a short text in Latin letters, this is only a guess."""
    if not_latin(text):
        return True
    return bool((start := _in_doubt(text)) and dict(_identifier().rank(start))["en"] < _LEAST_ENGLISH)


def _in_doubt(text: str) -> str:
    """The start of the text in Latin letters, or nothing if that is plainly English or too short to tell."""
    start = regex.sub(r"(?V1)[\p{L}--\p{Latin}]", "", text[:_MOST_CHARACTERS])
    known = _SURELY_ENGLISH.search(start) or len(set(regex.findall(r"\p{L}{2,}", start))) < _FEWEST_WORDS
    return "" if known else start


def foreign_example(texts: Iterable[str]) -> str | None:
    """One of the texts, if as a set they are not English. The answer does not depend on their order."""
    distinct = sorted(set(texts))
    if len(found := list(filter(not_latin, distinct))) > _STRAY * len(distinct):
        return found[0]
    sample = _sampled(distinct)
    if 2 * sum(not_latin(text) or bool(_in_doubt(text)) for text in sample) <= len(sample):
        return None  # without the identifier, which takes half a second and 100 MB to load
    found = list(filter(is_foreign, sample))
    if 2 * len(found) <= len(sample) or len(" ".join(found).split()) < _FEWEST_IN_SET:
        return None
    # A broken system's nonsense is not English either. But it has no other language's accents or small words,
    # and its texts do not all read as one language.
    sure = [text for text in found if _ACCENT.search(text) or not _SMALL_WORDS.isdisjoint(text.lower().split())]
    if 4 * len(sure) > len(found):
        return sure[0]
    [(language, count)] = Counter(_language([text]) for text in found).most_common(1)
    return found[0] if language and count > max(1, len(found) / 2) else None


def require_english(tool: str, items: Sequence[Item], fields: Iterable[str], fix: str) -> None:
    for name in fields:
        by_system: dict[str, list[str]] = {}
        for item in items:
            by_system.setdefault(item.system, []).extend(texts_in([item.get(name)]))
        for system, texts in by_system.items():
            if example := foreign_example(texts):
                raise InputError(
                    f"{tool} knows only English, and '{name}' of system '{system}' is in another language or script, "
                    f"as in {example[:60]!r}. {fix}"
                )


def _sampled(listed: list[T]) -> list[T]:
    return listed[:: len(listed) // _SAMPLE + 1]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text[:_MOST_CHARACTERS].lower()))


def _guess(texts: Sequence[str]) -> tuple[str, float]:
    language, probability = _identifier().classify(" ".join(text[:_MOST_CHARACTERS] for text in texts[:_SAMPLE]))
    return language, probability


def _language(texts: Sequence[str]) -> str | None:
    """None if it is in doubt. The code zxx stands for no language."""
    language, probability = _guess(texts)
    return language if probability > _SURE and language != "zxx" else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
