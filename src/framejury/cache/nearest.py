"""Explaining a miss: how a request differs from the most similar one in the cache."""

import json
from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice
from typing import Any

_SEARCHED = 100_000


def explain_miss(asked: dict[str, Any], lines: Iterable[str]) -> str:
    if asked["attempt"]:
        return "Its cached replies are cut off or unreadable, and they were never asked for again."
    wanted = _parts(asked)
    words = set(wanted["text"].split())

    def distance(parts: dict[str, Any]) -> tuple[int, int, int]:
        text = parts["text"]
        return len(_differing(wanted, parts)), len(words ^ set(text.split())), -_shared(wanted["text"], text)

    stored = (_parts(json.loads(line)["request"]) for line in islice(lines, _SEARCHED))
    nearest = min(stored, key=distance, default=None)
    if nearest is None:
        return "The cache is empty: check --cache, or fill it with 'framejury cache import'."
    changes = [_change(name, nearest.get(name), wanted.get(name)) for name in _differing(wanted, nearest)]
    return f"The nearest cached request differs in {'; '.join(changes)}."


def _parts(request: dict[str, Any]) -> dict[str, Any]:
    *images, text = request["messages"][0]["content"]
    return {
        **{name: request[name] for name in ("model", "label", "sample")},
        **request["settings"],
        **(request["local"] or {}),
        "text": text["text"],
        "answer type": {name: value for name, value in request["answer"].items() if name != "texts"},
        "frame files": [image["sha256"][:8] for image in images],
        "frame times": [image["time"] for image in images],
        "max_side": images[0]["max_side"] if images else None,
    }


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]


def _change(name: str, then: Any, now: Any) -> str:
    if name == "text":
        start = max(_shared(then, now) - 20, 0)
        name, then, now = "the prompt's text", then[start : start + 70], now[start : start + 70]
    return f"{name} (then {then!r}, now {now!r})"


def _shared(one: str, other: str) -> int:
    """The length of the start that two texts have in common."""
    return bisect_left(range(len(one)), True, key=lambda n: not other.startswith(one[: n + 1]))
