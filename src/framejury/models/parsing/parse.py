"""The one parser of replies: JSON and lists. Verdicts and refusals in plain words are in `prose`."""

import re
from collections.abc import Sequence
from typing import Any

from framejury.data import markers
from framejury.models.parsing import prose
from framejury.models.parsing.near_json import NotJson, Number, decode, field, without_repeats
from framejury.models.parsing.prose import Unreadable, declines
from framejury.schemas.answers import Answer, Value
from framejury.schemas.verdict import Reading

_THINK = re.compile(rf'(?<![\\\w])"(?:[^"\\\n]|\\.)*+"|{markers.THINKING_TAG}')  # a tag in a string is text
_FENCE = re.compile(r"```(?:json5?|python)?", re.IGNORECASE)
_OBJECT = r"""\{\s*+(?:["']|(?P<bare>//|/\*|#\s|BARE_KEY\s*+:))"""
_OPENINGS = {
    "text": _OBJECT.replace("BARE_KEY", "(?:answer|reason)"),  # other braces may be part of the text
    "list": _OBJECT.replace("BARE_KEY", r"\w++") + r"""|\[\s*+["'\]]""",
    "each": _OBJECT.replace("BARE_KEY", r"\w++") + r"|\[\s*+\{",
    "closed": _OBJECT.replace("BARE_KEY", r"\w++"),
}
_SENTENCE_GOES_ON = re.compile(r"""[ \t]*+[a-z,;"'”’\]}]|\s*+[,\]}]""")
_ITEM = re.compile(r"\s*+(?:[-*•+]|\d{1,4}[.)])\s++(?=.*\w)(.*)")
_NUMBERED = re.compile(r"^[ \t*#]*+(?:(?:claim|entry|item) )?(\d{1,9})\**+[.):]\**+(?!\S)", re.I | re.MULTILINE)
_KEYED = re.compile(r"""["']\d++["']\s*+:""")
_NUMBER_WITHIN = re.compile(r"[^:] (\d{1,9})[.):] \S")
_WANTS_MORE = re.compile(r"\b(?:without|unless|until|however|provide|missing)\b", re.IGNORECASE)

# The keys of an object that has no "answer". For a bool or a scale no other key is trusted, since
# {"unsupported": true} may answer the opposite of the question, and {"mistakes": 2} is no score.
_SCORE_KEY = re.compile(r"(?:final_|overall_)?(?:score|rating|grade)")
_VERDICT_KEY = re.compile(r"(?:final_)?(?:answer|pred(?:iction)?|verdict|judge?ment|decision|label|choice)")
_REASON_KEY = re.compile(r"reason(?:ing)?|explanation|rationale|justification|analysis|feedback|comment")
_ASIDE_KEY = re.compile(r"confidence|(?:quote|evidence|example|note|error|refusal|warning)s?|status")
_ENTRY_KEY = re.compile(r"(?:(?:entry|item|claim|fact|event|question|sentence)_?)?(?:id|index|number|)")


def parse(text: str, answer: Answer, listings: Sequence[Sequence[str]] = ()) -> Reading:
    """Read a reply as "ok", "refused" or, whenever there is doubt, "unreadable" with the cause.

    For an `each` answer, `value` holds a Reading for each entry, unless the whole reply fails. `listings` are
    the numbered lists in its question, for a reply that names the entries by their text.
    It never raises, and takes time in proportion to the length of `text`.
    """
    text = text.lstrip("\ufeff").strip()
    try:
        whole = _whole(text, answer, listings)
        return whole or _mixed(_untagged(_without_thinking(text, answer), answer), answer, listings)
    except Unreadable as cause:
        return Reading("unreadable", reason=str(cause))


def _whole(text: str, answer: Answer, listings: Sequence[Sequence[str]]) -> Reading | None:
    """The fast path: a reply that is one JSON object and nothing else."""
    if not text.startswith("{"):
        return None
    try:
        data, end = decode(text, 0, bool(answer.each))
    except (NotJson, Unreadable):
        return None
    return _reading(data, answer, listings) if end == len(text) else None


def _untagged(text: str, answer: Answer) -> str:
    """A list, a text or numbered lines, without the answer tags around them. `prose` reads those around one value."""
    if (answer.each or not answer.closed) and text.endswith("</answer>"):
        before, *inside = text.removesuffix("</answer>").split("<answer>")
        if len(inside) == 1 and prose.introduces_answer(before) and not (answer.each and _NUMBERED.search(before)):
            return inside[0].strip()
    return text


def _without_thinking(text: str, answer: Answer) -> str:
    """Drop reasoning, whose opening tag may have been in the chat template, and other markers. Quoted tags are text."""
    text, start, thinking = markers.own_turn(text), 0, False
    earlier = ""  # a verdict may come before its <reasoning>
    for tag in _THINK.finditer(text):
        if not (tag["open"] or tag["close"]):
            continue
        if not thinking and prose.reports(text[start : tag.start()]):
            raise Unreadable("the reasoning block may be quoted")
        if tag["close"]:
            start = tag.end()
        elif answer.closed and not thinking:
            earlier += f"{text[start : tag.start()]}\n"
        thinking = bool(tag["open"])
    if thinking:
        raise Unreadable("the reasoning block is never closed")
    if markers.ends_in_doubt(text := (earlier + text[start:]).strip()):
        raise Unreadable("the reply goes on after a token that would end it")
    return markers.unwrapped(text)


def _mixed(text: str, answer: Answer, listings: Sequence[Sequence[str]]) -> Reading:
    """Read JSON among prose, or prose alone. All that the judge says in its own voice must agree."""
    bare = _FENCE.sub("", text).strip()
    if not bare:
        raise Unreadable("the reply is empty")
    opening = re.compile(_OPENINGS[answer.type if not answer.closed else "each" if answer.each else "closed"])
    readings: list[Reading] = []
    around = [""]  # the prose before the first answer, and after each one
    end = searched = tried = 0
    while found := opening.search(text, searched):
        try:
            data, searched = decode(text, found.start(), bool(answer.each))
        except NotJson as braces:
            if not found["bare"]:
                raise Unreadable("the JSON is malformed") from None
            searched = braces.end
            continue
        if found["bare"] and not answer.closed and not prose.introduces_answer(text[tried : found.start()]):
            tried = found.start()
            continue  # braces within a written line, as in "- He types {x: 1}"
        tried = searched
        before, end = _FENCE.sub("", text[end : found.start()]), searched
        own = prose.introduces_answer(before) and not _SENTENCE_GOES_ON.match(text, end)
        if own and (reading := _reading(data, answer, listings)):
            readings.append(reading)
            around[-1] += before
            around.append("")
        else:
            around[-1] += before + prose.QUOTED
    if not end or (answer.each and not readings and not _KEYED.search(text)):
        return _plain(_clean(text if answer.type == "text" else bare), answer)
    around[-1] += _FENCE.sub("", text[end:])
    before, after = _clean(around[0]), _clean("\n".join(around[1:]))
    if not readings:
        if answer.each or not answer.closed:
            raise Unreadable("the JSON holds no answer")
        return _plain(before.strip(), answer)._replace(reason=_clean(text))
    first = readings[0]
    if any(other.value != first.value for other in readings):
        raise Unreadable("the reply gives different answers")
    words = f"{before}\n\n{after}".strip()
    if (
        words
        and answer.closed
        and (_disputes if answer.each else prose.contradicts)(before, after, answer, first.value)
    ):
        raise Unreadable("the JSON and the prose disagree")
    return first._replace(reason=first.reason or words or None)


def _plain(text: str, answer: Answer) -> Reading:
    """Read a reply that holds no JSON answer, or raise `Unreadable`."""
    if declines(text, answer.type == "text"):
        if answer.closed and (_WANTS_MORE.search(text) or prose.names_a_value(text, answer)):
            raise Unreadable("the reply declines, but not plainly")
        return Reading("refused", reason=text)
    if answer.each:
        return _entries(_lines(text) or ({"1": text} if answer.count == 1 else {}), answer, plain=True)
    if answer.type == "text":
        return Reading("ok", text)
    if answer.type == "list":
        return _refusal(items := _items(text), answer) or Reading("ok", items)
    value = None if answer.parts else prose.exactly(text, answer)
    return Reading("ok", value) if value is not None else Reading("ok", prose.stated(text, answer), text)


def _refusal(written: Any, answer: Answer) -> Reading | None:
    """The refusal that stands in place of a text, or of any entry of a list."""
    for text in written if isinstance(written, list) else [written]:
        if not answer.closed and isinstance(text, str) and declines(text, answer.type == "text"):
            return Reading("refused", reason=_clean(text))
    return None


def _items(text: str) -> list[str]:
    """One run of bulleted or numbered lines. A line that wraps or splits the run leaves it in doubt."""
    lines = text.splitlines()
    items = [_ITEM.fullmatch(line) for line in lines]
    shape = "".join("i" if item else "p" if line.strip() else " " for item, line in zip(items, lines, strict=True))
    if not re.fullmatch(r"[p ]*+i[i ]*+(?:(?<= )[p ]++)?", shape):
        raise Unreadable("the reply is not one list")
    return [item[1].strip() for item in items if item]


def _reading(data: Any, answer: Answer, listings: Sequence[Sequence[str]] = ()) -> Reading | None:
    """What a JSON value answers, or None if it is about something else."""
    if answer.each:
        return _numbered(data, answer, listings)
    if isinstance(data, list):
        return _refusal(data, answer) or Reading("ok", _value(data, answer))
    if "answer" in data:  # beside other fields, as in {"answer": "yes", "score": 4}, it is only one of them
        raw = data if answer.fields and not isinstance(data["answer"], dict) else data["answer"]
    elif _by_part(data, answer):
        raw = data
    elif answer.parts or (raw := _sole_value(data, answer)) is None:
        return _refusal(data.get("refusal") or data.get("error"), answer)
    reason = next((text for key, text in data.items() if _REASON_KEY.fullmatch(key) and type(text) is str), None)
    if refusal := _refusal(raw or reason, answer):
        return refusal
    return Reading("ok", _value(raw, answer), _clean(reason) if reason else None)


def _answering(data: dict[str, Any]) -> dict[str, Any]:
    """The part of an object that may hold an answer."""
    return {key: value for key, value in data.items() if not (_REASON_KEY.fullmatch(key) or _ASIDE_KEY.fullmatch(key))}


def _sole_value(data: dict[str, Any], answer: Answer) -> Any:
    """The one value that can be the answer, in an object with no "answer". None if there is none, or a rival."""
    if data.get("error") or data.get("refusal"):
        return None
    usual = _SCORE_KEY if answer.type == "scale" else _VERDICT_KEY
    keys = [key for key, value in _answering(data).items() if usual.fullmatch(key) or _is_of_the_kind(value, answer)]
    if len(keys) != 1 or (answer.type in ("bool", "scale") and not usual.fullmatch(keys[0])):
        return None
    return None if answer.type == "choice" and keys[0].isdigit() else data[keys[0]]


def _is_of_the_kind(value: Any, answer: Answer) -> bool:
    """A number off the scale counts too: it shows that the object holds several scores, or uses another scale."""
    if not answer.closed:
        return answer.type == "text" or isinstance(value, list)
    if not isinstance(value, str):
        return isinstance(value, dict) or (isinstance(value, bool) and answer.type == "bool")
    takes_numbers = answer.type == "scale" or any(word.lstrip("-").isdigit() for word in answer.spellings)
    if takes_numbers and (isinstance(value, Number) or re.match(r"-?\d", value)):
        return True
    return prose.exactly(value, answer) is not None


def _by_part(data: dict[str, Any], answer: Answer) -> dict[str, Any]:
    """What an object gives each field or dimension. A field under another key is found by its type."""
    keys = {name: key for name in answer.parts for key in (f"{field(name)}_score", field(name)) if key in data}
    given = {name: data[key] for name, key in keys.items()}
    rest = {key: value for key, value in data.items() if key not in keys.values()}
    for name, part in answer.parts.items():
        if isinstance(given.get(name), dict):  # as in {"score": 4, "reason": ...}
            given[name] = _sole_value(given[name], part)
    for name, part in answer.fields:
        if name not in keys:
            value = _sole_value(rest, part)
            if not any(_is_of_the_kind(value, other) for n, other in answer.fields if n != name):
                given[name] = value
        elif part.type == "scale" and any(_is_of_the_kind(value, part) for value in _answering(rest).values()):
            given[name] = None
    return {name: value for name, value in given.items() if value is not None}


def _by_entry(objects: list[Any], listings: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Objects by the entry whose number or text each repeats, less those fields. Position counts for nothing."""

    def plain(text: str) -> str:
        return " ".join(text.casefold().split()).rstrip(".")

    def texts(one: dict[str, Any]) -> dict[str, str]:
        own = _answering(one).items()
        return {key: plain(text) for key, text in own if type(text) is str and not _VERDICT_KEY.fullmatch(key)}

    objects = [one for one in objects if isinstance(one, dict)]
    said = {text for one in objects for text in texts(one).values()}
    repeated = [listing for listing in listings if not said.isdisjoint(map(plain, listing))]
    numbers: dict[str, set[str]] = {}
    for n, text in enumerate(repeated[0] if len(repeated) == 1 else (), 1):
        numbers.setdefault(plain(text), set()).add(str(n))
    pairs: list[tuple[str, Any]] = []
    for one in objects:
        names = {key: numbers[text] for key, text in texts(one).items() if text in numbers}
        names |= {key: {str(n)} for key, n in one.items() if _ENTRY_KEY.fullmatch(key) and str(n).isdigit()}
        agreed = set.intersection(*names.values()) if names else set()
        if len(agreed) == 1:
            pairs.append((min(agreed), {key: value for key, value in one.items() if key not in names}))
        elif not agreed:  # its number is one entry's and its text another's
            pairs += [(min(named), None) for named in names.values()]
    return without_repeats(pairs)


def _numbered(data: Any, answer: Answer, listings: Sequence[Sequence[str]]) -> Reading | None:
    """The entries of an `each` answer: keyed by number, or as a list of objects that each name their own."""
    given = data
    if isinstance(data, dict):
        given = data.get("answer", data)
        if any(map(str.isdigit, data)):
            if given is not data and isinstance(given, dict) and any(map(str.isdigit, given)):
                raise Unreadable("the JSON has entries outside its answer")
            if given is not data:
                return None
        elif given is data:
            given = _sole_value(data, Answer(type="list"))
    if isinstance(given, list):
        given = _by_entry(given, listings)
    if not isinstance(given, dict) or not any(map(str.isdigit, given)):
        return None
    return _entries({key: raw for key, raw in given.items() if key != "reason"}, answer, plain=False)


def _entries(given: dict[str, Any], answer: Answer, plain: bool) -> Reading:
    """One Reading for each entry, found by its number and never by its position."""
    numbers, single = [str(n + 1) for n in range(answer.count or 0)], answer.single()
    if not given or given.keys() - set(numbers):
        raise Unreadable(f"the reply does not number its answers from 1 to {answer.count}")
    entries: Any = [_entry(given.get(number), single, plain) for number in numbers]
    return Reading("ok" if all(entry.status == "ok" for entry in entries) else "unreadable", entries)


def _entry(raw: Any, answer: Answer, plain: bool) -> Reading:
    try:
        if raw is None:
            raise Unreadable("the reply gives no single answer for this entry")
        if not plain:
            found = _reading(raw, answer) if isinstance(raw, dict) else _refusal(raw, answer)
            return found or Reading("ok", _value(raw, answer))
        reading = parse(raw, answer)
        # A later paragraph may sum up all the entries, so it can cast doubt on an answer but not give one.
        if reading.value != parse(re.split(r"\n\r?\n(?=\S)", raw.strip())[0], answer).value:
            raise Unreadable("it is not clear where this entry's answer ends")
        return reading
    except Unreadable as cause:
        return Reading("unreadable", reason=str(cause))


def _lines(text: str) -> dict[str, str | None]:
    """What follows each number that opens a line. None if it comes twice, or a later entry may run on in its line."""
    lead, *parts = _NUMBERED.split(text)
    if parts and prose.reports(re.sub(r"(?i)\b(?:the|these|all|\d) claims", "", lead.rstrip())):
        raise Unreadable("the numbered lines may be quoted")
    lines = without_repeats(list(zip(parts[::2], parts[1::2], strict=True)))
    return {
        number: None
        if any(int(n) > int(number) and n not in lines for n in _NUMBER_WITHIN.findall(said or ""))
        else said
        for number, said in lines.items()
    }


def _disputes(before: str, after: str, answer: Answer, entries: Any) -> bool:
    """Whether numbered prose ahead of the JSON gives another verdict, or the prose after it names any value."""
    lines, single = _lines(before), answer.single()
    return prose.names_a_value(after, single) or any(
        prose.contradicts(lines.get(str(n)) or "", "", single, entry.value)
        for n, entry in enumerate(entries, 1)
        if entry.status == "ok"
    )


def _value(raw: Any, answer: Answer) -> Value:
    if parts := answer.parts:
        given = _by_part(raw, answer) if isinstance(raw, dict) else {}
        if missing := [name for name in parts if name not in given]:
            raise Unreadable(f"no single valid answer for '{missing[0]}'")
        return {name: _value(given[name], part) for name, part in parts.items()}
    if answer.type == "list":
        if isinstance(raw, list) and all(type(item) is str for item in raw):
            return [_clean(item) for item in raw if item.strip()]
    elif answer.type == "text":
        if isinstance(raw, str) and raw.strip():
            return _clean(str(raw))
    elif isinstance(raw, bool):
        if answer.type == "bool":
            return raw
    elif isinstance(raw, str):
        value = prose.exactly(raw, answer)
        return prose.stated(raw, answer) if value is None else value
    raise Unreadable(f"the JSON's answer is not a valid {answer.type}")


def _clean(text: str) -> str:
    """Replace half of a surrogate pair, which JSON can spell but no UTF-8 file can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
