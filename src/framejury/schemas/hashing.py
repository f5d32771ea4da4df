"""Canonical JSON, on which every key and fingerprint rests. Its output must never change."""

import hashlib
import json
from _json import encode_basestring, encode_basestring_ascii, make_encoder
from collections.abc import Callable
from typing import Any


def compact_json(*, sort_keys: bool, ensure_ascii: bool) -> Callable[[Any], str]:
    """`json.dumps` with no spaces and no NaN. That builds this encoder for each value, a third of a row's JSON time."""
    text = encode_basestring_ascii if ensure_ascii else encode_basestring
    encode = make_encoder(None, json.JSONEncoder().default, text, None, ":", ",", sort_keys, False, False)
    return lambda value: "".join(encode(value, 0))


canonical = compact_json(sort_keys=True, ensure_ascii=True)


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def normalise(value: Any) -> Any:
    """Spell whole floats as integers, so that 0 and 0.0 hash alike."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {name: normalise(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [normalise(inner) for inner in value]
    return value
