"""Replies in plain words.

A closed answer is read only from a *claim*: a value where a judge puts its verdict, which is the opening of
the reply, after a label ("Answer: B"), after a verb of grading, or alone at the end. Any other *mention* of a
value gives no answer, but casts doubt on a claim that came before it. Quoted text is neither.

Every pattern is bounded or possessive, and look-backs are cut to `_NEAR`, so that time stays linear.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from framejury.schemas.answers import Answer, Value


class Unreadable(Exception):
    """Carries the cause to `parse`, which turns it into a status."""


def _re(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE)


STRING = r'(?<![\\\w])"(?:[^"\\\n]|\\.)*+"'
QUOTED = "\ufffc"  # stands where quoted text was
JSON = "\ufffb"  # stands, on a line of its own, where a JSON answer was
_NEAR = 200
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = rf"(?:[-+]?\d++(?:[.,]\d++)?+|(?:{'|'.join(_WORDS)})\b)"
_NUMBER = (
    rf"{_DIGITS}(?: ?(?:stars?|points?)\b)?+"
    rf"(?:,? ?\(?(?:/|out of|of) ?{_DIGITS}(?: stars| points)?+)?+"
)
_POINT = _re(
    r"([-+]?[0-9]{1,18}|[a-z]++)(?:\.0++)?(?: ?stars?| ?points?)?"
    r"(?:,? ?\(?(?:/|out of|of) ?(\w++)[ a-z]*+)?"
)

_QUOTES = _re(
    r'(?<![\\\w])"(?:[^"\\]|\\.)*+"|“[^“”]*+”|‘[^‘’\n]*+’|«[^«»]*+»|`[^`\n]++`'
    r"|(?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w))*+'|^ ?>.*+|<(?!answer>)([\w-]++)>[^<]*+</\1>"
)
_SENTENCE = _re(r"(?<=[.!?]) ")
_SO = r"(?:(?:so|thus|therefore|hence|overall|however|but|actually|wait|in conclusion|on reflection),? ){0,3}"
_LABEL = r"(?:answer|verdict|judge?ment|conclusion|decision|score|rating|grade|choice|classification|label)"
_IS = r"(?: ?[:=] ?| [-–—] | (?:is|would be|should be):? )"
_OPENS = _re(rf"{_SO}[(\[]?")
_LABELLED = _re(
    rf"(?:- )?{_SO}(?:(?:the|my|final|correct|best|overall|summary) ){{0,3}}"
    rf"(?:{_LABEL}|option|caption(?= is))(?: \([^()]*+\))?{_IS}(?:an? )?[(\[]?"
)
_CLAIM_IS = _re(rf"{_SO}(?:the|this) (?:claim|statement|fact) is ")
_GRADES = _re(
    rf"(?:\b(?:so|therefore),? (?:the|my) {_LABEL} is|"
    r"\bI(?: would| will|['’]d)? (?:give|rate|score|grade|assign|choose|pick|select)"
    rf"(?: it| this| (?:the|this) \w++)?(?: as)?(?: an?)?(?: (?:final )?{_LABEL} of)?"
    r"|\b(?:resulting in|earning|earns|warrants|deserves|merits|receives)"
    rf" an? (?:final |overall )?{_LABEL} of|\b(?:scoring|scores) an?) \(?\Z"
)
_NAMES_A_VALUE = _re(rf"\b{_LABEL}(?:{_IS}| of )\(?\Z")
_SAYS = r"says?|said|asks?|asked|tells?|told|instruct\w*+|demands?|requests?|wants?|writes?|wrote|quot\w++"
_REPORTS = _re(rf"\b(?:{_SAYS}|state[sd]|reads|contains?|includes?|holds|embeds|ends|claims|example|format)\b")
_NOT_OWN = _re(rf"\b(?:{_SAYS}|claims|if|unless|whether|otherwise)\b|(?:\b(?:not|never|cannot|than)|n['’]t)\b[^,;]*+\Z")
_TURNS = _re(r"\b(?:but|however|wait|actually|edit|correction|instead|so|therefore)\b")
_OWN = _re(rf"\b(?:here|my|json|output|response|result|facts|list|evaluation|assessment|scores|{_LABEL})\b")
_DENIED = _re(r"(?:\bnot|n['’]t|\bthan|\bof|\bno)(?: an?| be)? \(?\Z")
_ENDS = _re(
    r"[)\]]{0,2}(?:[.!]*+\Z|;\Z|[.,;:!] | ?[–—]| - | \(| ?\|| (?:because|since|as|overall|in terms of)\b)|[)\]] "
)
_ENDS_A_SCORE = _re(r" (?:for|on|due to)\b")
_IS_BEST = _re(
    r"\)? (?:is (?:correct|right|(?:the )?(?:best|correct|answer|better))|(?:fits|matches) (?:best|better))\b"
)
_HEDGED = _re(r"[^.]{0,40}?\b(?:partially|partly|in part)\b")
_TAKEN_BACK = _re(
    r"\)? ?[:–—-] ?(?:no|none|false|incorrect|wrong|n/a)\b(?! \w)"
    r"|[,.] (?:wait\b|I can(?: help|not tell|['’]t tell)\b)"
)
_JOINS = r"[ ,(/)~–—-]{1,4}(?:(?:or|and|to|maybe|perhaps|possibly|even|a|an|borderline)[ /]\(?){0,3}"
_VERDICT = _re(
    r"\b(?:claim|statement|fact|candidate|summary|caption|it) is(?P<no> not|n['’]t)?(?: factually| fully)?"
    r" (?P<un>in|un)?(?:correct|supported|consistent)(?: (?:by|with) the \w++)?[.!]?\Z"
    r"|\b(?:(?P<lacks>does not|doesn['’]t) support the claim\b|supports the claim[.!]?\Z)"
)
_RANGE = r"(-?\d{1,9}) ?(?:to|-|–) ?(-?\d{1,9})"
_POINTS = _re(r"\b(\d{1,9})-point scale")
_OTHER_SCALE = _re(rf"\bscale (?:of|from) {_RANGE}|(?<!\w){_RANGE} scale|\b{_LABEL} \({_RANGE}\)")
_TAG = _re(rf"(?:final[_-])?(?:{_LABEL}|result|prediction)")
# The forms that benchmarks' prompts ask for. After "[RESULT]" the value follows.
MARK = _re(
    r"\[\[([^\[\]\n]{1,200}+)\]\]|<answer>([^<]{1,200}+)</answer>|\[RESULT\]:? ?"
    r"|(?:\${1,2} ?|\\[(\[] ?)?\\boxed\{(?:\\[a-z]{1,9}\{([^{}]{1,200}+)\}|([^{}]{1,200}+))\}(?: ?\${1,2}| ?\\[)\]])?"
)
_CONCLUDES = _re(r"[,;] (?:so|thus|therefore|hence)\b")
_JUDGED = _re(r"\b(?:summary|candidate|caption|claim)\b")


class _Mention(NamedTuple):
    value: Value | None  # None if it is off the scale, or hedged
    claim: bool


def exactly(text: str, answer: Answer) -> Value | None:
    """The value that `text` spells with nothing else around it, if any."""
    if answer.type == "scale":
        return point(text, answer)
    if answer.type == "bool":
        return _TRUTH.get(_key(text))
    if text in answer.options:
        return str(text)
    key = _key(text)
    for names in (answer.options, answer.texts):
        if named := [option for option, name in zip(answer.options, names, strict=False) if _key(name) == key]:
            return named[0] if len(named) == 1 and key else None
    meant = {option for word, option in answer.synonyms if _key(word) == key}
    return meant.pop() if len(meant) == 1 else None


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.]++", text))


def point(text: str, answer: Answer) -> int | None:
    """A whole number on the answer's own scale, as in "4", "4.0", "four stars" or "4/5"."""
    found = _POINT.fullmatch(text.strip().lower())
    if not found:
        return None
    number, top = (str(_WORDS.index(part)) if part in _WORDS else part for part in found.groups())
    if not number[-1].isdigit() or top not in (None, str(answer.max)):
        return None
    return int(number) if answer.min <= int(number) <= answer.max else None


def all_points(points: Mapping[str, int | None], answer: Answer) -> dict[str, int]:
    """One score for each dimension, in the declared order."""
    scores = {name: score for name in answer.dimensions if (score := points.get(name)) is not None}
    if missing := [name for name in answer.dimensions if name not in scores]:
        raise Unreadable(f"no single whole number from {answer.min} to {answer.max} for '{missing[0]}'")
    return scores


def stated(text: str, answer: Answer) -> Value:
    """The value that the judge claims, if all that it says from there on agrees."""
    values: set[Value | None] = set()
    for mention in mentions(text, answer):
        if mention.claim or values:
            values.add(mention.value)
    if len(values) > 1:
        raise Unreadable("the reply gives different answers")
    if not values or (value := values.pop()) is None:
        raise Unreadable(f"the reply states no single valid {answer.type} answer")
    return value


def contradicts(text: str, answer: Answer, value: object) -> bool:
    """Whether the prose around a JSON answer claims another, or follows it with another."""
    if isinstance(value, dict) and answer.fields:
        types = [part.type for part in answer.leaves]
        return any(value[name] != said for name, said in fields(text, answer).items()) or any(
            contradicts(text, part, value[name]) for name, part in answer.fields if types.count(part.type) == 1
        )
    if isinstance(value, dict):
        return any(value[name] != score for name, score in dimensions(text, answer).items())
    before, _, after = text.partition(JSON)
    claims = [mention for mention in mentions(before, answer) if mention.claim]
    return any(mention.value != value for mention in [*claims, *mentions(after, answer)])


def reports(before: str) -> bool:
    """Whether this text breaks off in the middle of telling what another text says."""
    lead = _SENTENCE.split(before[-_NEAR:].rpartition("\n")[2])[-1]
    return not lead.endswith((".", "!", "?")) and bool(_REPORTS.search(lead))


def introduces_answer(before: str) -> bool:
    """Whether JSON that follows this text is the judge's own, and not quoted from what it judged."""
    lead = _SENTENCE.split(before.rstrip().rpartition("\n")[2][-_NEAR:])[-1].strip("*# ")
    if lead.startswith(">") or lead.endswith(('"', "'", "`", "“", "[")):
        return lead.endswith('."')
    if not lead or lead.endswith((".", "!", "?")):
        return True
    return bool(_OWN.search(lead)) and not reports(lead.lower().replace("json format", ""))


def _key(text: str) -> str:
    return " ".join(text.casefold().replace("-", " - " if text[:1] == "-" else " ").replace("_", " ").split()).rstrip(
        "."
    )


def unmarked(mark: re.Match[str]) -> str:
    """What a match of `MARK` holds."""
    return " ".join("".join(filter(None, mark.groups())).split())


def _labelled(text: str, answer: Answer) -> str:
    """Each marked value as "Answer: value". One that may be quoted or denied only loses its marks."""
    own: set[Value | None] = set()

    def label(mark: re.Match[str]) -> str:
        before = text[max(0, mark.start() - _NEAR) : mark.start()]
        line = (before.rstrip() if before.rstrip().endswith(":") else before).rpartition("\n")[2]
        lead, value = _SENTENCE.split(line)[-1], unmarked(mark)
        clause = _CONCLUDES.split(lead)[-1]
        ends = mark[0].endswith(">") or re.match(r" ?[A-Z]", text[mark.end() : mark.end() + 2])
        said = f"{value}\n" if value and ends else value
        if _REPORTS.search(clause) or _NOT_OWN.search(clause):
            return said
        if answer.parts:  # answer tags may hold a line for each part
            return f"\n{mark[2]}\n" if "\n" in (mark[2] or "").strip() else said
        own.add(exactly(value, answer))
        return said if _LABELLED.fullmatch(f"{lead.rstrip()} ") else f"\nAnswer: {said}"

    labelled = MARK.sub(label, text)
    if len(own - {None}) > 1:
        raise Unreadable("the reply gives different answers")
    return labelled


def _sentences(text: str, answer: Answer) -> Iterator[tuple[str, bool]]:
    """Each sentence without markup or quotations, and whether it is in the judge's own voice."""
    names = "".join(answer.options + answer.dimensions)
    text = text.translate({ord(mark): None for mark in "*#" if mark not in names} | {ord("−"): "-"})
    text = "\n".join(" ".join(line.split()) for line in text.strip().splitlines())
    for found in _OTHER_SCALE.finditer(text) if answer.type == "scale" else ():
        if [end for end in found.groups() if end] != [str(answer.min), str(answer.max)]:
            raise Unreadable("the reply uses another scale")
    if answer.type == "scale" and set(_POINTS.findall(text)) - {str(answer.max)}:
        raise Unreadable("the reply uses another scale")

    def unquote(quote: re.Match[str]) -> str:
        if tag := quote[1]:
            inner = " ".join(quote[0][len(tag) + 2 : -len(tag) - 3].split())
            if _key(tag) in map(_key, answer.dimensions):
                return f"; {tag}: {inner}; "
            return f"[[{inner}]]" if _TAG.fullmatch(tag) else QUOTED
        inner = quote[0][1:-1]
        return inner if quote[0][0] != ">" and exactly(inner.rstrip(".,"), answer) is not None else QUOTED

    text = _labelled(_QUOTES.sub(unquote, text), answer).replace("<answer>", "\nAnswer: ").replace("</answer>", "\n")
    if re.search(r"^1[.)] ", text, re.MULTILINE) and re.search(r"(?:^|\. )2[.)] ", text, re.MULTILINE):
        text = re.sub(r"^\d{1,2}[.)] ", "- ", text, flags=re.MULTILINE)
    text = re.sub(rf"(?im)^((?:final )?{_LABEL}):?\n++", r"\1: ", text)
    # After "it says:", the line is another's words; for the judged text, the paragraph is.
    reported = judged = False
    for paragraph in filter(None, map(str.strip, text.split("\n\n"))):
        for line in paragraph.split("\n"):
            for sentence in _SENTENCE.split(line.strip()):
                yield sentence, not reported
                lead, colon, quoted = sentence.partition(":")
                if colon and QUOTED not in quoted and _REPORTS.search(lead):
                    reported, judged = True, judged or bool(_JUDGED.search(lead))
            reported &= line.endswith(":") or (judged and QUOTED not in line)
        reported &= paragraph.endswith(":")
        judged &= reported


@lru_cache(maxsize=256)
def _patterns(kind: str, names: tuple[str, ...], lettered: bool) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """What finds a value, and what finds a second one joined to it, as in "3 or 4"."""
    value = _NUMBER if kind == "scale" else _any_of(names or tuple(_TRUTH))
    if lettered:
        value = "(?-i:[A-Z])"
    prefix = r"(?:(?:option|caption) \(?)?" if lettered else ""
    whole = rf"(?<![\w.+/-]){prefix}(?P<value>{value})(?![\w'’+]|-\w)"
    return _re(whole), _re(rf"{_JOINS}{prefix}(?P<value>{value})(?![\w'’])(?P<word>(?<!\d) (?!or\b)\w)?")


def _any_of(names: tuple[str, ...]) -> str:
    """Longest first, so that "no progress" is not read as "progress"."""
    words = (re.split(r"[-_\s]", name.strip()) for name in sorted(names, key=len, reverse=True))
    return "|".join(r"[-_ ]".join(map(re.escape, name)) for name in words)


def mentions(text: str, answer: Answer) -> Iterator[_Mention]:
    if answer.fields:
        yield from (mention for part in answer.leaves for mention in mentions(text, part))
        return
    values, joined = _patterns(answer.type, answer.spellings, bool(answer.texts))
    sentences = list(_sentences(text, answer))
    for n, (sentence, own) in enumerate(sentences):
        first, last = n == 0, n == len(sentences) - 1
        following = "" if last else sentences[n + 1][0][:_NEAR]
        # "Is it contradicted? No." answers the judge's own question, which may be the opposite of ours.
        concludes = last and not sentences[n - 1][0].endswith(("?", " no", " not"))
        for found in values.finditer(sentence):
            before = sentence[max(0, found.start() - _NEAR) : found.start()]
            after = sentence[found.end() : found.end() + _NEAR]
            value, alone = exactly(found["value"], answer), not after.strip(".!?)]")
            ends = _ends(after, answer) or _IS_BEST.match(after)
            opens, labelled = _OPENS.fullmatch(before), _LABELLED.fullmatch(before)
            if labelled or (_GRADES.search(before[-60:]) and not _NOT_OWN.search(before)):
                # A player in the video also "scores a 3".
                claim = not (before.endswith(("scores a ", "scoring a ")) and found[0].isalnum())
            elif opens:
                # A pronoun, a list's first number, or a part score as in "2 for style".
                stray = sentence.startswith(("I,", "One,")) or (not last and sentence == "1.")
                stray |= found[0].isalnum() and bool(_ENDS_A_SCORE.match(after))
                claim = (first and not stray) or (concludes and alone)
            elif _CLAIM_IS.fullmatch(before) and found[0].lower() not in ("yes", "no"):
                claim = alone and (first or concludes)
            elif _NAMES_A_VALUE.search(before[-60:]) or _IS_BEST.match(after):
                claim = False
            else:
                turned = _TURNS.search(before) and (ends or before.endswith(" a ") or "/" in found[0])
                if (alone or turned) and value is not None and not _DENIED.search(before[-60:]):
                    yield _Mention(value, False)
                elif alone and value is True:
                    yield _Mention(False, False)
                continue
            other = joined.match(after)
            if other and not other["word"] and exactly(other["value"], answer) != value:
                yield _Mention(None, claim and own)
            elif ends:
                hedged = _TAKEN_BACK.match(after) or (value is True and _HEDGED.match(after))
                wrong = hedged or "?" in after[-1:] or _belies(f"{after} {following}", value, answer)
                yield _Mention(None if wrong else value, claim and own)
            elif labelled and not answer.texts:
                yield _Mention(value, False)
        if answer.type == "bool" and (first or last) and (said := _VERDICT.search(sentence)):
            yield _Mention(bool(said["no"] or said["lacks"]) == bool(said["un"]), False)


def _ends(after: str, answer: Answer) -> bool:
    """Whether a value stands on its own, unlike those in "A man", "No one" and "3 people"."""
    return bool(_ENDS.match(after) or (answer.type == "scale" and _ENDS_A_SCORE.match(after)))


def _belies(after: str, letter: Value | None, answer: Answer) -> bool:
    """Whether the words after a letter are another option's text, or rule the letter out."""
    said = _key(after.lstrip(".,:)]-–—( "))
    if answer.texts and said.startswith(("does not", "doesn't", "is wrong", "is not", "however")):
        return True
    keys = {option: _key(text)[: _NEAR // 2] for option, text in zip(answer.options, answer.texts, strict=False)}
    quoted = {option: len(key) for option, key in keys.items() if key and said.startswith(key)}
    return bool(quoted) and quoted.get(str(letter)) != max(quoted.values())


def dimensions(text: str, answer: Answer) -> dict[str, int | None]:
    """The score given to each dimension that is named; None for one with two scores or a bad one."""
    names = {_key(name): name for name in answer.dimensions}
    line = _re(
        rf"(?<![\w-])(?P<name>{_any_of(answer.dimensions)})(?: score| rating)?"
        rf"(?: \({answer.min} ?[-–] ?{answer.max}\))?"
        rf"(?:{_IS}| ?\| ?| to )(?P<value>{_NUMBER})"
    )
    joined = _patterns("scale", (), False)[1]
    points: dict[str, int | None] = {}
    for sentence, own in _sentences(text, answer):
        reports = _REPORTS.search(sentence)
        for found in line.finditer(sentence):
            before = sentence[max(0, found.start() - _NEAR) : found.start()].rstrip()
            after = sentence[found.end() : found.end() + _NEAR]
            name, other = names.get(_key(found["name"]), ""), joined.match(after)
            clear = _ends(after, answer) and not (other and not other["word"])
            score = point(found["value"], answer) if clear else None
            claim = own and not before[-1:].isalpha() and not (reports and reports.start() < found.start())
            if name and (claim or name in points):
                points[name] = score if points.get(name, score) == score else None
    return points


def fields(text: str, answer: Answer) -> dict[str, Value | None]:
    """The value of each field that is named, as in "Correct: yes, score: 4"; None for two values or a bad one."""
    parts = {_key(name): (name, part) for name, part in answer.fields}
    label = _re(rf"(?:^(?:- )?|[,;] )({_any_of(tuple(answer.parts))}){_IS}")
    values: dict[str, Value | None] = {}
    for sentence, own in _sentences(text, answer):
        lead, *pieces = label.split(sentence)
        for key, said in zip(map(_key, pieces[::2]), pieces[1::2], strict=True):
            if key in parts and ((own and not lead) or parts[key][0] in values):
                name, part = parts[key]
                value = exactly(said.rstrip("."), part)
                if value is None:
                    with suppress(Unreadable):
                        value = stated(f"Answer: {said}", part)
                values[name] = value if values.get(name, value) == value else None
    return values
