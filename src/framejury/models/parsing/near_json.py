"""JSON as models write it: Python dictionaries, single quotes, bare keys, trailing commas and comments.

JSON5 is a grammar and mends nothing, so a reply that was cut short never becomes an answer.
"""

import json
import re
from collections import Counter
from functools import cache
from typing import Any

from framejury.models.parsing.prose import Unreadable

_TOKEN = re.compile(
    r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|(?P<comment>(?://|#)[^\n]*+|/\*.*?\*/)"""
    r"""|(?P<unclosed>["']|/\*)|\w++|.""",
    re.DOTALL,
)
_SPELLINGS = {"True": "true", "False": "false", "None": "null"}
# json5 is pure Python, and slow. Strict JSON has neither limit.
_LONGEST, _DEEPEST = 50_000, 8


class Number(str):
    """A JSON number as it was written, so that a long one is neither rounded nor slow to convert."""


class NotJson(Exception):
    """Brackets that close at `end`, around something that is not JSON."""

    def __init__(self, end: int) -> None:
        self.end = end


def field(key: str) -> str:
    """A key, without the differences in spelling that carry no meaning."""
    return key.strip().casefold().replace(" ", "_")


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key gets None, which is no valid answer, so that it spoils only its own entry."""
    counts = Counter(field(key) for key, _ in pairs)
    return {field(key): value if counts[field(key)] == 1 else None for key, value in pairs}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {field(key): value for key, value in pairs}
    if len(fields) < len(pairs):
        raise Unreadable("the JSON repeats a key")
    return fields


@cache
def _decoding(keys_may_repeat: bool) -> tuple[json.JSONDecoder, dict[str, Any]]:
    # Not strict, since models put real line breaks in strings.
    options: dict[str, Any] = {"parse_float": Number, "strict": False}
    options["object_pairs_hook"] = without_repeats if keys_may_repeat else _unique
    return json.JSONDecoder(parse_int=Number, **options), options


def decode(text: str, start: int, keys_may_repeat: bool) -> tuple[Any, int]:
    """The object or array that opens at `start`, and where it ends."""
    decoder, options = _decoding(keys_may_repeat)
    try:
        if start == 0:  # elsewhere, each error would count the lines ahead of it
            return decoder.raw_decode(text)
    except (ValueError, RecursionError):
        pass
    source, end, depth = _bracketed(text, start)
    try:
        return json.loads(text[start:end], parse_int=Number, **options), end
    except (ValueError, RecursionError):
        if len(source) > _LONGEST or depth > _DEEPEST:
            raise Unreadable("the JSON is malformed") from None
    import json5

    try:
        return json5.loads(source, parse_int=lambda digits, **_: Number(digits), **options), end
    except ValueError:
        raise NotJson(end) from None


def _bracketed(text: str, start: int) -> tuple[str, int, int]:
    """Up to the matching bracket: the text with Python's spellings as JSON5's, its end, and its depth."""
    parts: list[str] = []
    depth = deepest = 0
    for token in _TOKEN.finditer(text, start):
        if token["unclosed"]:
            break
        if token["comment"] or token[0].isspace():
            parts.append(" ")
            continue
        if token[0] == ":" and parts[-1].isdigit():
            parts[-1] = f'"{parts[-1]}"'  # a number is a key only in Python
        parts.append(_SPELLINGS.get(token[0], token[0]))
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        deepest = max(deepest, depth)
        if not depth:
            return "".join(parts), token.end(), deepest
    raise Unreadable("the JSON is malformed")
