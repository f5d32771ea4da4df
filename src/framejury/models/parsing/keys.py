"""Finding the answer in an object that has no `answer` key, and the entry that an object is about."""

import re
from collections.abc import Sequence
from typing import Any

from framejury.models.parsing import prose
from framejury.models.parsing.near_json import Number, field, once
from framejury.schemas.answers import Answer


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])")


_REASON = _words(
    r"reason(?:s|ing)?|explanations?|rationale|justification|analysis|thoughts?|thinking|feedback|comments?"
)
_ASIDE = _words(
    r"confiden(?:ce|t)|certain(?:ty)?|probability|id|index|idx|number|num|count|total_\w+|length|min(?:imum)?|scale"
    r"|quot\w*|evidence|example|notes?|errors?|refus\w*|warnings?|status|code"
)
_TOP = _words(r"max(?:imum)?|out_of")
# `{"unsupported": true}` may answer the opposite of the question, and `{"mistakes": 2}` is no score.
_OPPOSITE = _words(
    r"not?|non\w*|un\w+(?:ed|ful|ue)|in(?:correct|consisten\w+|accura\w+|valid|complete)|irrelevant|false|wrong"
    r"|contradict\w*|hallucinat\w*|missing|omi[st]\w+|mistakes?|issues?"
)
_SCORE = _words(r"score|rating|grade")
_VERDICT = _words(r"answer|pred(?:iction)?|verdict|judge?ment|decision|label|choice")
_WRAPPER = re.compile(r"(?:final_)?(?:results?|evaluation|assessment|output|response|scores|ratings|answers|verdicts)")
_ENTRY_NUMBER = re.compile(
    r"(?:(?:entry|item|claim|fact|event|question|statement|sentence)_?)?(?:id|index|idx|number|num|)|n"
)


def reason(data: dict[str, Any]) -> str | None:
    """The judge's explanation, under any of its usual keys."""
    said = [data.get("reason"), *(value for key, value in data.items() if _REASON.search(key))]
    return next((text for text in said if type(text) is str and text), None)


def unwrapped(data: dict[str, Any]) -> dict[str, Any]:
    """The object inside `{"evaluation": {...}}`, or else `data`."""
    own = _own(data)
    if len(own) == 1 and _WRAPPER.fullmatch(key := min(own)) and isinstance(own[key], dict):
        return {name: value for name, value in data.items() if name != key} | dict(own[key])
    return data


def sole(data: dict[str, Any], answer: Answer) -> Any:
    """The one value that can be the answer. None if there is none, or a rival."""
    own = _own(data)
    if answer.type == "list":
        lists = [value for value in own.values() if isinstance(value, list)]
        return lists[0] if len(lists) == 1 and not (data.get("error") or data.get("refusal")) else None
    if answer.type == "text":
        return next(iter(own.values())) if len(own) == 1 else None
    if _on_another_scale(data, answer):
        return None
    label = _SCORE if answer.type == "scale" else _VERDICT
    rivals = {key: value for key, value in own.items() if label.search(key) or _is_of_the_kind(value, answer)}
    if not rivals:
        return None
    key, value = next(iter(rivals.items()))
    if all(map(label.search, rivals)):
        agree = all(other == value for other in rivals.values())
        plain = len(rivals) == 1 or all(label.fullmatch(name.removeprefix("final_")) for name in rivals)
    else:
        agree, plain = len(rivals) == 1, not any(isinstance(other, dict) for other in own.values())
    opposite = answer.type != "choice" and _OPPOSITE.search(key) and not _SCORE.search(key)
    return value if agree and plain and not opposite and not key.isdigit() else None


def by_field(data: dict[str, Any], answer: Answer) -> dict[str, Any]:
    """What an object gives each field or dimension. One that it does not give is left out.

    A field under another key is found by its type, provided that no other field could be meant.
    """
    parts = answer.parts
    named = {name: key for name in parts for key in (f"{field(name)}_score", field(name)) if key in data}
    given = {name: _inner(data[key]) for name, key in named.items()}
    rest = {key: value for key, value in data.items() if key not in named.values()}
    for name, part in answer.fields:
        if _on_another_scale(rest, part):
            given[name] = None
        elif name not in named:
            value = sole(rest, part)
            if not any(_is_of_the_kind(value, other) for n, other in answer.fields if n != name):
                given[name] = value
    return {name: value for name, value in given.items() if value is not None}


def _inner(given: Any) -> Any:
    """A value, or the one that an object such as `{"score": 4, "reason": ...}` holds."""
    if isinstance(given, dict):
        named = [given[key] for key in ("answer", "score", "rating") if key in given]
        return named[0] if len(named) == 1 else None
    return given


def _on_another_scale(data: dict[str, Any], answer: Answer) -> bool:
    tops = [value for key, value in data.items() if _TOP.search(key) or key == "scale"]
    return answer.type == "scale" and any(top not in (str(answer.max), f"{answer.min}-{answer.max}") for top in tops)


def _own(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if not any(p.search(key) for p in (_REASON, _ASIDE, _TOP))}


def _is_of_the_kind(value: Any, answer: Answer) -> bool:
    """A number off the scale is a rival too: it shows that the object holds several scores."""
    if isinstance(value, bool):
        return answer.type == "bool"
    if not isinstance(value, str):
        return False
    if answer.type == "scale" and (isinstance(value, Number) or re.fullmatch(r"[-\d./ ]++", value)):
        return True
    if isinstance(value, Number) and any(map(prose.is_number, dict(answer.synonyms))):
        return True
    return prose.exactly(value, answer) is not None


def by_entry(objects: list[Any], listings: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Objects by the entry whose number or text each repeats, less those fields. Position counts for nothing.

    `listings` are the numbered lists of the question, one of which holds the entries.
    """
    objects = [one for one in objects if isinstance(one, dict)]
    said = {_plain(value) for one in objects for value in _repeated(one).values()}
    repeated = [listing for listing in listings if not said.isdisjoint(map(_plain, listing))]
    numbers: dict[str, set[str]] = {}
    for n, text in enumerate(repeated[0] if len(repeated) == 1 else (), 1):
        numbers.setdefault(_plain(text), set()).add(str(n))
    pairs: list[tuple[str, Any]] = []
    for one in objects:
        names = {key: numbers[_plain(text)] for key, text in _repeated(one).items() if _plain(text) in numbers}
        for key, value in one.items():
            if _ENTRY_NUMBER.fullmatch(key) and isinstance(value, str) and value.isdigit():
                names[key] = {str(value)}
        if not names:
            continue
        agreed = set.intersection(*names.values())
        if len(agreed) == 1:
            pairs.append((min(agreed), {key: value for key, value in one.items() if key not in names}))
        elif not agreed:  # its number is one entry's and its text another's
            pairs += [(min(named), None) for named in names.values()]
    return once(pairs)


def _repeated(data: dict[str, Any]) -> dict[str, str]:
    return {key: value for key, value in _own(data).items() if type(value) is str and not _VERDICT.search(key)}


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")
