"""The tokenizers, by the names that signatures use. All lower-case, and a released one never changes."""

import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import regex

from framejury.metrics.overlap.ptb import ptb

Tokenizer = Callable[[str], list[str]]

# Scripts that put no space between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_CHARACTER = rf"[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*"
_UNICODE = regex.compile(rf"(?V1){_CHARACTER}|(?:[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]\p{{M}}*)+|\p{{So}}")
_ROUGE = regex.compile(
    rf"(?V1)[a-z0-9]+|{_CHARACTER}|(?:[\p{{L}}--[\p{{Latin}}\p{{Common}}{_UNSPACED}]]\p{{M}}*)+",
)
_ASCII_WORDS = {code: " " for code in range(128) if not chr(code).isalnum()}


def whitespace(text: str) -> list[str]:
    return text.lower().split()


def unicode(text: str) -> list[str]:
    """Words in any script, single characters in the unspaced ones, and symbols such as emoji."""
    return _UNICODE.findall(unicodedata.normalize("NFKC", text).casefold())


def rouge(text: str) -> list[str]:
    """rouge-score's runs of a-z and 0-9, and also the words of the other scripts, which it drops."""
    return text.lower().translate(_ASCII_WORDS).split() if text.isascii() else _ROUGE.findall(text.lower())


TOKENIZERS: dict[str, Tokenizer] = {"ptb": ptb, "whitespace": whitespace, "unicode": unicode, "rouge": rouge}


@cache
def stemmed(tokenize: Tokenizer) -> Tokenizer:
    """With rouge-score's stemming. Its stemmer is NLTK's variant of Porter's, which Snowball's does not equal."""
    from nltk.stem.porter import PorterStemmer

    stem = lru_cache(1 << 16)(PorterStemmer().stem)
    return lambda text: [stem(token) if len(token) > 3 else token for token in tokenize(text)]
