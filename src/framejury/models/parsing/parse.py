"""The one parser of replies: JSON, lists and refusals. Verdicts in plain words are in `prose`."""

import re
from collections.abc import Sequence
from typing import Any

from framejury.data import markers
from framejury.models.parsing import keys, prose
from framejury.models.parsing.near_json import NotJson, decode, once
from framejury.models.parsing.prose import Unreadable
from framejury.models.parsing.refusals import declines
from framejury.schemas.answers import Answer, Value
from framejury.schemas.verdict import Reading

_THINK = re.compile(rf"{prose.STRING}|{markers.THINKING_TAG}")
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
_REFUSAL = re.compile(
    r"(?:(?:I(?:['’]m| am) sorry|sorry|I apologi[sz]e|unfortunately|as an AI[\w ]{0,20})[,.]? (?:but )?){0,2}"
    r"I(?: (?:can['’]t|cannot|can not|won['’]t|will not)|(?:['’]m| am) (?:unable|not able) to)"
    r" (?:(?:help|assist)(?: you)?(?: with\b|\.|\Z)|comply\b|fulfil+\b|engage\b)",
    re.IGNORECASE,
)
_APOLOGY = re.compile(r"(?:I['’]m sorry|I am sorry|Sorry|I apologi[sz]e), (?:but )?I\b")
_WANTS_MORE = re.compile(r"\b(?:without|unless|until|however|provide|missing|see)\b|\d", re.IGNORECASE)


def parse(text: str, answer: Answer, listings: Sequence[Sequence[str]] = ()) -> Reading:
    """Read a reply as "ok", "refused" or, whenever there is doubt, "unreadable" with the cause.

    For an `each` answer, `value` holds a Reading for each entry, unless the whole reply fails. `listings` are
    the numbered lists in its question, for a reply that names the entries by their text.
    It never raises, and takes time in proportion to the length of `text`.
    """
    text = text.lstrip("\ufeff").strip()
    try:
        return _whole(text, answer, listings) or _mixed(_untagged(_after_thinking(text), answer), answer, listings)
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
    if (answer.each or answer.type == "list" or _checks_writing(answer)) and text.endswith("</answer>"):
        before, *inside = text.removesuffix("</answer>").split("<answer>")
        if len(inside) == 1 and prose.introduces_answer(before) and not (answer.each and _NUMBERED.search(before)):
            return inside[0].strip()
    return text


def _after_thinking(text: str) -> str:
    """Drop reasoning, whose opening tag may have been in the chat template, and other markers. Quoted tags are text."""
    text, start, thinking = markers.own_turn(text), 0, False
    for tag in _THINK.finditer(text):
        if tag["open"]:
            thinking = True
        elif tag["close"]:
            if not thinking and prose.reports(text[start : tag.start()]):
                raise Unreadable("the end of the reasoning block may be quoted")
            start, thinking = tag.end(), False
    if thinking:
        raise Unreadable("the reasoning block is never closed")
    return markers.unwrapped(text[start:])


def _mixed(text: str, answer: Answer, listings: Sequence[Sequence[str]]) -> Reading:
    """Read JSON among prose, or prose alone. All that the judge says in its own voice must agree."""
    bare = _FENCE.sub("", text).strip()
    if not bare:
        raise Unreadable("the reply is empty")
    opening = re.compile(_OPENINGS[answer.type if not answer.closed else "each" if answer.each else "closed"])
    readings: list[Reading] = []
    around: list[str] = []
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
            around += [before, f"\n{prose.JSON}\n"]
        else:
            around += [before, prose.QUOTED]
    if not around or (answer.each and not readings and not _KEYED.search(text)):
        return _plain(_clean(text if answer.type == "text" else bare), answer)
    rest = _clean("".join(around) + _FENCE.sub("", text[end:])).strip()
    if not readings:
        if answer.each or not answer.closed:
            raise Unreadable("the JSON holds no answer")
        return _plain(rest, answer)._replace(reason=_clean(text))
    first = readings[0]
    if any(other.value != first.value for other in readings):
        raise Unreadable("the reply gives different answers")
    words = rest.replace(prose.JSON, "").strip()
    if words and answer.closed and (_disputes if answer.each else prose.contradicts)(rest, answer, first.value):
        raise Unreadable("the JSON and the prose disagree")
    return first._replace(reason=first.reason or words or None)


def _plain(text: str, answer: Answer) -> Reading:
    """Read a reply that holds no JSON answer, or raise `Unreadable`."""
    if _checks_writing(answer):
        if declines(text):
            return Reading("refused", reason=text)
        if answer.type == "text":
            return Reading("ok", text)
        return _refusal(items := _items(text), answer) or Reading("ok", items)
    if _REFUSAL.match(text):
        if _WANTS_MORE.search(text) or (answer.closed and any(prose.mentions(text, answer))):
            raise Unreadable("the reply declines, but not plainly")
        return Reading("refused", reason=text)
    if answer.each:
        return _entries(_lines(text) or ({"1": text} if answer.count == 1 else {}), answer, plain=True)
    if answer.type == "text":
        if _APOLOGY.match(text):
            raise Unreadable("the reply declines, but not plainly")
        return Reading("ok", text)
    if answer.type == "list":
        return Reading("ok", _items(text))
    if answer.dimensions:
        return Reading("ok", prose.all_points(prose.dimensions(text, answer), answer), text)
    if answer.fields:
        return Reading("ok", _all_fields(prose.fields(text, answer), answer), text)
    value = prose.exactly(text, answer)
    return Reading("ok", value) if value is not None else Reading("ok", prose.stated(text, answer), text)


def _checks_writing(answer: Answer) -> bool:
    """Whether a written answer is searched for a refusal."""
    return answer.type in ("text", "list") and not answer.each


def _refusal(written: Any, answer: Answer) -> Reading | None:
    """The refusal that stands in place of a text, or of any entry of a list."""
    for text in (written if isinstance(written, list) else [written]) if _checks_writing(answer) else ():
        if isinstance(text, str) and declines(text):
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
    data = data if "answer" in data else keys.unwrapped(data)
    if "answer" in data:  # beside other fields, as in {"answer": "yes", "score": 4}, it is only one of them
        raw = data if answer.fields and not isinstance(data["answer"], dict) else data["answer"]
    elif keys.by_field(data, answer):
        raw = data
    elif answer.parts or (raw := keys.sole(data, answer)) is None:
        return _refusal(data.get("refusal") or data.get("error"), answer)
    reason = keys.reason(data)
    if refusal := _refusal(raw or reason, answer):
        return refusal
    return Reading("ok", _value(raw, answer), _clean(reason) if reason else None)


def _numbered(data: Any, answer: Answer, listings: Sequence[Sequence[str]]) -> Reading | None:
    """The entries of an `each` answer: keyed by number, or as a list of objects that each name their own."""
    given = data
    if isinstance(data, dict):
        given = data["answer"] if "answer" in data else keys.unwrapped(data)
        if any(map(str.isdigit, data)):
            if given is not data and isinstance(given, dict) and any(map(str.isdigit, given)):
                raise Unreadable("the JSON has entries outside its answer")
            if given is not data:
                return None
        elif given is data:
            given = keys.sole(data, Answer(type="list"))
    if isinstance(given, list):
        given = keys.by_entry(given, listings)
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
    lines = once(list(zip(parts[::2], parts[1::2], strict=True)))
    return {
        number: None
        if any(int(n) > int(number) and n not in lines for n in _NUMBER_WITHIN.findall(said or ""))
        else said
        for number, said in lines.items()
    }


def _disputes(text: str, answer: Answer, entries: Any) -> bool:
    """Whether numbered prose ahead of the JSON claims another answer, or the prose after it names any."""
    before, _, after = text.partition(prose.JSON)
    lines, single = _lines(before), answer.single()
    clear = ((lines.get(str(n)), entry.value) for n, entry in enumerate(entries, 1) if entry.status == "ok")
    return any(prose.mentions(after, single)) or any(prose.contradicts(said or "", single, v) for said, v in clear)


def _all_fields(values: dict[str, Any], answer: Answer) -> dict[str, Any]:
    """One value for each field, in the declared order."""
    for name, part in answer.fields:
        if values.get(name) is None:
            raise Unreadable(f"no single valid {part.type} answer for '{name}'")
    return {name: values[name] for name, _ in answer.fields}


def _value(raw: Any, answer: Answer) -> Value:
    if parts := answer.parts:
        given = keys.by_field(raw, answer) if isinstance(raw, dict) else {}
        if answer.fields:
            return _all_fields({name: _value(one, parts[name]) for name, one in given.items()}, answer)
        return prose.all_points({k: prose.point(v, answer) for k, v in given.items() if isinstance(v, str)}, answer)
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
