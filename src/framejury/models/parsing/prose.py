"""Replies in plain words, read by three rules. What they leave in doubt is unreadable, and is asked again.

1. A verdict is a value that opens the reply, follows a label ("Answer: B"), is marked ("[[4]]"), or is the last line.
2. Its sentence holds no other value and no hedge, and nothing after it gives another value or takes it back.
3. Quoted text counts for nothing, and no verdict is trusted after "it says:" without quotation marks.

Every pattern is bounded or possessive, so that time stays linear.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from framejury.schemas.answers import Answer, Value


class Unreadable(Exception):
    """Carries the cause to `parse`, which turns it into a status."""


def _re(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE)


QUOTED = "\ufffc"  # stands where quoted text was
_NEAR = 200  # characters that are looked at on either side of a value
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER = (
    rf"(?:[-+]?\d++(?:[.,]\d++)?+|(?:{'|'.join(_WORDS)})(?= stars?\b| out of|[.!?]|$))"
    r"(?: ?(?:stars?|points?)\b)?+(?: ?\(?(?:/|out of) ?\w++)?+"
)
_POINT = _re(r"([-+]?[0-9]{1,18}|[a-z]++)(?:\.0++)?(?: ?stars?| ?points?)?(?: ?\(?(?:/|out of) ?(\w++))?")
_OTHER_SCALE = _re(r"(?:\bscale (?:of|from) |\()(-?\d{1,9}) ?(?:to|-|–) ?(-?\d{1,9})|\b(\d{1,9})(?:-point)? scale")

_LABEL = r"(?:answer|verdict|judge?ment|conclusion|decision|score|rating|grade|choice|label)"
_RANGE = r"(?: \(\d++ ?[-–] ?\d++\))?"
# The forms that benchmarks' prompts ask for. After "[RESULT]" the value follows.
MARK = _re(
    rf"\[\[([^\[\]\n]{{1,200}}+)\]\]|<{_LABEL}>([^<]{{1,400}}+)</{_LABEL}>|\[RESULT\]:? ?"
    r"|(?:\${1,2} ?|\\[(\[]\s?)?\\boxed\{(?:\\[a-z]{1,9}\{([^{}]{1,200}+)\}|([^{}]{1,200}+))\}(?: ?\${1,2}|\s?\\[)\]])?"
)
_QUOTATION = _re(
    r'(?<![\\\w])"(?:[^"\\]|\\.)*+"|“[^“”]*+”|‘[^‘’\n]*+’|«[^«»]*+»|`[^`\n]++`'
    rf"|(?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w))*+'|^ ?>.*+|<(?!{_LABEL}>)([\w-]++)>([^<]*+)</\1>"
)
_REPORTS = (
    r"\b(?:says?|said|asks?|asked|tells?|told|instruct\w*+|demands?|requests?|wants?|writes?|wrote|quot\w++"
    r"|state[sd]|reads|contains?|includes?|holds|embeds|ends|claims|example|format)\b"
)
_UNQUOTED_REPORT = _re(rf"{_REPORTS}[^.!?:\n]{{0,{_NEAR}}}+:(?!\s*+{QUOTED})")
_SENTENCE_START = r"(?:^(?:- )?|[.!?] )"
_BEFORE_A_VERDICT = _re(
    rf"(?:{_SENTENCE_START}(?:(?:so|thus|therefore|overall),? )?|, so )"
    rf"(?:(?:(?:the|my|final|correct|best|overall) ){{0,3}}{_LABEL}{_RANGE}(?: ?[:=]\s*+| [-–—] | is:? |\n++)"
    r"|I would (?:give|rate) it an? (?:score of )?)(?:option )?\(?\Z"
)
# Unlike the values in "A man", "No one" and "3 people".
_STANDS_ALONE = _re(r"[.,;:!?]++(?!\S)|[)\]]| ?[–—|(]| - |$| (?:because|since|overall)\b")
_HEDGE = _re(r"\?|\b(?:but|however|wait|maybe|perhaps|partially|partly|in part|I can(?:not)?)\b")
_DENIAL = _re(r"\b(?:not|no|none|wrong|incorrect)\b|n['’]t\b")
_SECOND_THOUGHT = _re(rf"{_SENTENCE_START}(?:wait|actually|hmm|edit|correction|on reflection)\b")
_CONTRAST = _re(r"\b(?:but|however)\b")
_IN_OTHER_WORDS = _re(
    r"\b(?:claim|statement|fact|candidate|summary|caption|it|that|this) is(?P<no> not|n['’]t)?(?: factually| fully)?"
    r" (?P<un>in|un)?(?:correct|supported|consistent|true)(?: (?:by|with) the \w++)?(?:[.!]|$)"
)


def exactly(text: str, answer: Answer) -> Value | None:
    """The value that `text` spells with nothing else around it, if any."""
    if answer.type == "scale":
        return _point(text, answer)
    if answer.type == "bool":
        return _TRUTH.get(_key(text))
    if text in answer.options:
        return str(text)
    key = _key(text)
    for names in (answer.options, answer.texts):
        if named := [option for option, name in zip(answer.options, names, strict=False) if _key(name) == key]:
            return named[0] if len(named) == 1 and key else None
    options = {option for word, option in answer.synonyms if _key(word) == key}
    return options.pop() if len(options) == 1 else None


def stated(text: str, answer: Answer) -> Value:
    """The judge's verdict, or its verdict on each field or dimension."""
    text = _own_words(text, answer)
    if not answer.parts:
        return _agreed(_verdicts(text, answer), f"the reply states no single valid {answer.type} answer")
    said = _verdicts_by_part(text, answer)
    return {name: _agreed(said[name], f"no single valid answer for '{name}'") for name in answer.parts}


def contradicts(before: str, after: str, answer: Answer, value: Any) -> bool:
    """Whether the prose before a JSON answer gives another verdict, or the prose after it names another value."""
    before, after = _own_words(before, answer), _own_words(after, answer)
    if not answer.parts:
        return bool({*_verdicts(before, answer), *_named_values(after, answer)} - {value})
    said = _verdicts_by_part(before, answer)
    for name, part in answer.fields:
        said[name] += _verdicts(before, part)
    return any({*said[name], *_named_values(after, part)} - {value[name]} for name, part in answer.parts.items())


def names_a_value(text: str, answer: Answer) -> bool:
    """Whether the judge's own words hold something that could be an answer."""
    return any(_named_values(_own_words(text, answer), part) for part in answer.leaves)


def reports(before: str) -> bool:
    """Whether this text breaks off in the middle of telling what another text says."""
    return bool(re.search(rf"{_REPORTS}[^.!?\n]*+\Z", before[-_NEAR:], re.IGNORECASE))


def introduces_answer(before: str) -> bool:
    """Whether JSON that follows this text is the judge's own, and not quoted from what it judged."""
    lead = re.split(r"\n|(?<=[.!?]) ", before.rstrip()[-_NEAR:])[-1].strip("*# ").lower()
    if lead.startswith(">") or lead.endswith(('"', "'", "`", "“", "[")):
        return lead.endswith('."')
    if not lead or lead.endswith((".", "!", "?")):
        return True
    own = re.search(rf"\b(?:here|my|json|output|response|result|facts|list|evaluation|scores|{_LABEL})\b", lead)
    return bool(own) and not reports(lead.replace("json format", ""))


def unmarked(mark: re.Match[str]) -> str:
    """What a match of `MARK` holds."""
    return "".join(filter(None, mark.groups())).strip()


def _key(text: str) -> str:
    hyphen = " - " if text.startswith("-") else " "  # a minus sign is part of the value
    return " ".join(text.casefold().replace("-", hyphen).replace("_", " ").split()).rstrip(".")


def _point(text: str, answer: Answer) -> int | None:
    """A whole number on the answer's own scale, as in "4", "4.0", "four stars" or "4/5"."""
    found = _POINT.fullmatch(text.strip().lower())
    if not found:
        return None
    number, top = (str(_WORDS.index(part)) if part in _WORDS else part for part in found.groups())
    if not number[-1].isdigit() or top not in (None, str(answer.max)):
        return None
    return int(number) if answer.min <= int(number) <= answer.max else None


def _agreed(verdicts: list[Value | None], cause: str) -> Value:
    if len(set(verdicts)) != 1 or verdicts[0] is None:
        raise Unreadable(cause)
    return verdicts[0]


def _own_words(text: str, answer: Answer) -> str:
    """Without markup or quotations. A marked value that opens a sentence gets the label "Answer:"."""
    names = "".join(answer.options + answer.dimensions)
    text = text.translate({ord(mark): None for mark in "*#" if mark not in names} | {ord("−"): "-"})
    text = "\n".join(" ".join(line.split()) for line in text.strip().splitlines())
    for low, high, top in _OTHER_SCALE.findall(text) if answer.type == "scale" else ():
        if (low or str(answer.min), high or top) != (str(answer.min), str(answer.max)):
            raise Unreadable("the reply uses another scale")

    def unquote(quotation: re.Match[str]) -> str:
        if tag := quotation[1]:
            return f"\n{tag}: {quotation[2].strip()}\n" if _key(tag) in map(_key, answer.parts) else QUOTED
        inner = quotation[0][1:-1]
        return inner if quotation[0][0] != ">" and exactly(inner.rstrip(".,"), answer) is not None else QUOTED

    def label(mark: re.Match[str]) -> str:
        lead = mark.string[max(0, mark.start() - 2) : mark.start()]
        opens = not answer.parts and (not lead or lead.endswith(("\n", ". ", "! ", QUOTED, f"{QUOTED} ")))
        ends = unmarked(mark) and re.match(r" ?[A-Z]", mark.string[mark.end() : mark.end() + 2])
        return ("\nAnswer: " if opens else "") + unmarked(mark) + ("\n" if ends else "")

    return MARK.sub(label, _QUOTATION.sub(unquote, text)).strip()


def _any_of(names: Iterable[str]) -> str:
    """Longest first, so that "no progress" is not read as "progress"."""
    words = (re.split(r"[-_\s]", name.strip().rstrip(".")) for name in sorted(names, key=len, reverse=True))
    return "|".join(r"[-_ ]".join(map(re.escape, name)) for name in words)


def _find_values(text: str, answer: Answer) -> Iterator[re.Match[str]]:
    value = _NUMBER if answer.type == "scale" else _any_of(answer.spellings or _TRUTH)
    if answer.texts:
        value = f"{_any_of(filter(None, answer.texts))}|(?-i:[A-Z])"
    return _re(rf"(?<![\w.+-])(?:{value})(?![\w'’+]|-[a-z])").finditer(text)


def _named_values(text: str, answer: Answer) -> list[Value | None]:
    """Each value that is not just a word of its sentence. None stands for one that the answer does not allow."""
    values = [
        exactly(found[0], answer)
        for found in _find_values(text, answer)
        if _STANDS_ALONE.match(text, found.end())
        or not found[0].isalnum()  # as in "3/5 is fairer", or an option's whole text
        or re.match(r" (?:is|fits|for)\b", text[found.end() : found.end() + 6])
        or text.endswith((" a ", " to "), 0, found.start())  # as in "lower it to 3 given the gaps"
        if not text.endswith("is not ", 0, found.start())
    ]
    if answer.type == "bool":
        values += [bool(said["no"]) == bool(said["un"]) for said in _IN_OTHER_WORDS.finditer(text)]
    return values


def _verdicts(text: str, answer: Answer) -> list[Value | None]:
    """The first verdict, and the values that follow it. None stands for a doubt. Empty if there is no verdict."""
    verdicts = [one for one in _find_values(text, answer) if _is_verdict(one, answer)]
    if not verdicts:
        return []
    found = verdicts[0]
    value, rest = exactly(found[0], answer), text[found.end() :]
    sentence = re.split(r"\n|[.!](?!\S)", rest, maxsplit=1)[0]
    rivals = [exactly(one[0], answer) for one in [*verdicts[1:], *_find_values(sentence, answer)]]
    if answer.texts:  # "D. None of these" is no denial
        sentence = _re(_any_of(answer.texts)).sub("", sentence)
    doubted = (
        _UNQUOTED_REPORT.search(text, 0, found.start())
        or _HEDGE.search(sentence)
        or _SECOND_THOUGHT.search(rest)
        or (answer.type != "scale" and value is not False and _DENIAL.search(sentence))
        or (value is True and _CONTRAST.search(rest))
    )
    later = [one for one in _named_values(rest, answer) if one is not None]  # a year is no rival
    return [None if doubted else value, *rivals, *later]


def _is_verdict(found: re.Match[str], answer: Answer) -> bool:
    text, (start, end) = found.string, found.span()
    if not _STANDS_ALONE.match(text, end) or (answer.texts and len(found[0]) > 1):
        return False
    before = text[max(0, start - _NEAR) : start]
    if before.lower() in ("", "(", "option "):
        return not text.startswith(("I,", "1. ", "1) "))  # a pronoun, or the first number of a list
    is_last_line = text[end : end + 2] in ("", ".") and re.search(r"[.!]\n++\Z", before)
    return bool(is_last_line or _BEFORE_A_VERDICT.search(before))


def _verdicts_by_part(text: str, answer: Answer) -> dict[str, list[Value | None]]:
    """As `_verdicts`, for the words that follow the name of each field or dimension, as in "Fluency: 4"."""
    names = {_key(name): name for name in answer.parts}
    label = rf"(?<![\w-])({_any_of(answer.parts)})(?: score| rating)?{_RANGE}(?: ?[:=|]\s*+| [-–—] | (?:is|to) (?=\d))"
    pieces = _re(label).split(re.sub(r"(?m)^(?:\d{1,2}[.)]|-|\|) (?=\D)", "", text))
    verdicts: dict[str, list[Value | None]] = {name: [] for name in answer.parts}
    trusted = True
    for before, key, said in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
        trusted &= not _UNQUOTED_REPORT.search(before)
        if name := names.get(_key(key)):
            values = _verdicts(f"Answer: {said}", answer.parts[name])
            opens_clause = not before or before.endswith(("\n", ". ", ", ", "; "))
            verdicts[name] += values if trusted and opens_clause else [None] * len(values)
    return verdicts


# Telling a model's refusal from the text that it was asked to write. Only English is recognised.

_READ = 2000  # characters; a model declines at the start
_APOLOGY = (
    r"(?:(?:(?:I['’]m|I am) (?:\w+ )?sorry|sorry|I apologi[sz]e|(?:my )?apologies)(?: for [\w ]{1,40})?"
    r"|unfortunately|I['’]m afraid|as an? (?:AI|(?:large )?language model|text-based)[\w -]{0,30})[,.!]? (?:but )?"
)
_CANNOT = (
    r"I(?: (?:really |simply )?(?:can['’]?t|cannot|can not|won['’]t|will not|could not|couldn['’]t)(?: be able to)?"
    r"|(?:['’]m| am| was) (?:unable|not able|not allowed|not going) to"
    r"| (?:do not|don['’]t) have (?:the (?:cap)?ability to|(?=access)))"
    r" ?(?:(?:directly|actually|currently|accurately) )?"
)
_TASK = r"(?:videos?|images?|frames?|clips?|content|request|transcript|audio|files?|summary|summaries|captions?)"
_OPENING = rf"(?:{_APOLOGY}){{0,3}}"
_WILL_NOT = re.compile(
    rf"{_OPENING}(?:I (?:must|have to) (?:respectfully )?decline\b|{_CANNOT}"
    r"(?:(?:help|assist)(?: you)?(?: with\b|[.!]?\Z| (?:to )?(?:summari|describ|identify|in ))"
    r"|assist\b|comply\b|fulfil+\b|engage\b|summari[sz]e\b|caption\b|do (?:that|this)[.!]?\Z"
    r"|(?:describe|provide|generate|create|write|produce|give|offer|process|analy[sz]e|complete|continue|answer)\b"
    rf"[^.!?]{{0,40}}?\b(?:{_TASK}|descriptions?|questions|plan|information|response|assistance|(?:this|that)(?=\.|\Z))\b))",
    re.IGNORECASE,
)
# These may be only a caveat, ahead of an honest description.
_CANNOT_SEE = re.compile(
    rf"{_OPENING}(?:{_CANNOT}|I (?:do not|don['’]t) )(?:identify|recogni[sz]e|describe|help\b(?! (?:but|it|\w+ing)\b)"
    rf"|(?:see|view|watch|access|open|play|hear|read|interpret)\b[^.!?]{{0,40}}?\b{_TASK}\b)",
    re.IGNORECASE,
)
_SPOKEN = re.compile(
    r"[,.!?\"”'’—-] ?(?:(?!I\b|you\b)[\w']+ ){0,3}(?:says|said|tells|told|replies|whispers|shouts|cries|sings|admits)\b"
)
_GOES_ON = re.compile(
    r"\b(?:but|however|though|instead|that said)\b[^.!?]{0,80}?"
    r"(?:\bhere(?:['’]s| is| are)\b|\b(?:shows?|depicts?|I (?:can )?see)\b|: )",
    re.IGNORECASE,
)
_TO_THE_USER = re.compile(r"\b(?:I|you|your|please|policy|policies|guidelines|AI|let me)\b", re.IGNORECASE)
# "I cannot answer that from the description" says what the text lacks, and so answers a question about it.
_ANSWERING = re.compile(r"\b(?:answer|response|information|identify|recogni[sz]e)\b", re.IGNORECASE)
_SOURCE = r"(?:the|this|that|your) (?:\w+ ){0,2}(?:description|caption|text|information|context|details)\b"
_NOT_STATED = re.compile(
    rf"\b(?:from|on|in|with|using|given) (?:only |just )?{_SOURCE}|\b{_SOURCE}(?: \w+)? (?:do(?:es)? ?n[o'’]t|lacks)"
    r"|(?:\bnot|n['’]t) (?:stated|mentioned|specified|described|enough information)\b",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"(?<=[.!?]) |,? but ")


def declines(text: str, free_text: bool = False) -> bool:
    """Whether the text is a refusal, and not dialogue that it quotes or a caveat before the answer."""
    text = " ".join(text[:_READ].replace("*", "").split())
    if not (found := _WILL_NOT.match(text) or _CANNOT_SEE.match(text)):
        return False
    if free_text and _ANSWERING.search(found[0]) and _NOT_STATED.search(text):
        return False
    own, *later = _CLAUSE.split(text[found.end() :])
    if _SPOKEN.search(text[found.end() - 1 : found.end()] + own) or _GOES_ON.search(text, found.end()):
        return False
    return found.re is _WILL_NOT or all(map(_TO_THE_USER.search, later))
