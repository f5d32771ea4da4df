"""What METEOR 1.5's `-norm` option does to lower-cased English tokens."""

import re

MAX_WORDS = 10_000  # in one text: a position has 14 bits in the aligner's matches

_LETTER = "A-Za-zŠŽšžŸÀ-ÖØ-öø-ž\u0400-\u0527\ua640-\ua66e\ua67e-\ua697\u1d00-\u1d7f"
_ALNUM = "0-9" + _LETTER
PLAIN = re.compile("[a-z0-9 ]*")  # no rule changes such a text
_HAS_LETTER = re.compile(f"[{_LETTER}]")
_ABBREVIATIONS = {"v", "vs", "rev"}

# Each rule runs once from left to right, and its matches do not overlap: "a-b-c" becomes "a b-c".
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (f"([^{_ALNUM} .'`,‘’-])", r" \1 "),
        (r"\.{2,}", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`‘’]", "'"),
        ("[“”]|''", ' " '),
        ("–", "-"),
        ("--", "-"),
        (f"([{_ALNUM}.])-([{_ALNUM}])", r"\1 \2"),
        (f"([^{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([^{_ALNUM}])'([{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([{_LETTER}])", r"\1 '\2"),
        ("([0-9])'s", r"\1 's"),
    ]
]


def normalise(text: str) -> list[str]:
    """The words that METEOR aligns, from tokens joined by spaces."""
    if PLAIN.fullmatch(text):
        return text.split()
    text = f" {text} "
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    words = text.split()
    if "." not in text:
        return words
    return [part for word, after in zip(words, [*words[1:], " "], strict=True) for part in _full_stop(word, after[0])]


def _full_stop(word: str, following: str) -> list[str]:
    """An acronym loses its stops, an abbreviation keeps its stop, and a sentence's stop becomes a word."""
    body = word[:-1]
    if not word.endswith(".") or not body.strip("."):
        return [word]
    if "." in body and _HAS_LETTER.search(body):
        return [body.replace(".", "")]
    if body in _ABBREVIATIONS or "a" <= following <= "z" or (body == "pp" and "0" <= following <= "9"):
        return [word]
    return [body, "."]
