"""Porter's second English stemmer, as it stood when METEOR 1.5 was released.

Snowball 3 changed its rules ("adding" now gives "add", where METEOR has "ad"), so with a library's stemmer
the scores would depend on the version installed.
"""

import re


def _table(text: str) -> dict[str, str]:
    return dict(entry.split(":") for entry in text.split())


_IRREGULAR = _table(
    "skis:ski skies:sky dying:die lying:lie tying:tie idly:idl gently:gentl ugly:ugli early:earli only:onli "
    "singly:singl sky:sky news:news howe:howe atlas:atlas cosmos:cosmos bias:bias andes:andes"
)
_UNINFLECTED = {"inning", "outing", "canning", "herring", "earring", "proceed", "exceed", "succeed"}
_STEP_2 = _table(
    "tional:tion enci:ence anci:ance abli:able entli:ent izer:ize ization:ize ational:ate ation:ate ator:ate "
    "alism:al aliti:al alli:al fulness:ful ousli:ous ousness:ous iveness:ive iviti:ive biliti:ble bli:ble ogi:og "
    "fulli:ful lessli:less li:"
)
_STEP_3 = _table("tional:tion ational:ate alize:al icate:ic iciti:ic ical:ic ful: ness: ative:")
_STEP_4 = _table("al: ance: ence: er: ic: able: ible: ant: ement: ment: ent: ism: ate: iti: ous: ive: ize: ion:")
_ONLY_AFTER = {"ogi": ("l",), "li": tuple("cdeghkmnrt"), "ion": ("s", "t")}
_STEPS = [(step, tuple(sorted(step, key=len, reverse=True))) for step in (_STEP_2, _STEP_3, _STEP_4)]

_VOWEL = re.compile("[aeiouy]")
_CONSONANT_Y = re.compile("(^|[aeiouy])y")
_REGIONS = re.compile("(gener|commun|arsen|.*?[aeiouy][^aeiouy]|.*)(.*?[aeiouy][^aeiouy]|.*)")
_SHORT_SYLLABLE = re.compile("(?:[^aeiouy][aeiouy][^aeiouywxY]|^[aeiouy][^aeiouy])$")
_VERB_ENDING = re.compile("(?:(eed)|ed|ing)(?:ly)?$")


def stem(word: str) -> str:
    """The stem of a lower-cased word."""
    if word in _IRREGULAR or len(word) < 3:
        return _IRREGULAR.get(word, word)
    word = word.removeprefix("'")
    if "y" in word:
        word = _CONSONANT_Y.sub(r"\1Y", word)
    regions = _REGIONS.match(word)
    assert regions
    first, second = regions.end(1), regions.end(2)
    word = _singular(word)
    if word in _UNINFLECTED:
        return word
    word = _without_verb_ending(word, first)
    if len(word) > 2 and word[-1] in "yY" and word[-2] not in "aeiouy":
        word = word[:-1] + "i"
    for step, suffixes in _STEPS:
        if word.endswith(suffixes):
            suffix = next(filter(word.endswith, suffixes))
            body = word.removesuffix(suffix)
            region = second if step is _STEP_4 or suffix == "ative" else first
            if len(body) >= region and body.endswith(_ONLY_AFTER.get(suffix, "")):
                word = body + step[suffix]
    body = word[:-1]
    silent_e = word.endswith("e") and len(body) >= first and not _SHORT_SYLLABLE.search(body)
    if silent_e or (word.endswith(("e", "ll")) and len(body) >= second):
        word = body
    return word.replace("Y", "y")


def _singular(word: str) -> str:
    word = word.removesuffix("'").removesuffix("'s")
    if word.endswith("sses"):
        return word[:-2]
    if word.endswith(("ied", "ies")):
        return word[:-2] if len(word) > 4 else word[:-1]
    if word.endswith("s") and not word.endswith(("us", "ss")) and _VOWEL.search(word[:-2]):
        return word[:-1]
    return word


def _without_verb_ending(word: str, first_region: int) -> str:
    ending = _VERB_ENDING.search(word)
    if not ending:
        return word
    body = word[: ending.start()]
    if ending[1]:
        return body + "ee" if len(body) >= first_region else word
    if not _VOWEL.search(body):
        return word
    if body.endswith(("bb", "dd", "ff", "gg", "mm", "nn", "pp", "rr", "tt")):
        return body[:-1]
    if body.endswith(("at", "bl", "iz")) or (len(body) == first_region and _SHORT_SYLLABLE.search(body)):
        return body + "e"
    return body
