"""Reading a cache as a whole: moving its replies as JSON Lines, and finding the nearest one to a miss."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache, same_reply
from framejury.files import replacing
from framejury.schemas.call import Call, judge_name
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import canonical

_SEARCHED = 100_000  # requests, to explain a miss


@dataclass
class Merged:
    added: int = 0
    present: int = 0
    conflicts: list[str] = field(default_factory=list)  # keys for which the cache keeps its own, other reply
    rejected: list[str] = field(default_factory=list)


def merge(cache: Cache, lines: Iterable[str], servers: Mapping[str, str] | None = None) -> Merged:
    """Add calls to the cache. The first reply under a key wins, and a line that fails its checks is left out.

    `servers` says, by judge, where the replies came from. An export's lines say that themselves.
    """
    merged = Merged()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            call, record = Call.load(line), json.loads(line)
        except ValueError as error:
            merged.rejected.append(f"line {number}: {str(error).splitlines()[0]}")
            continue
        asked = record["request"]
        server = record.pop("server", None) or (servers and servers.get(judge_name(asked["model"], asked["label"])))
        kept = cache.add(call := call._replace(line=canonical(record)), str(server) if server else None)
        others = () if server else (cache.get(call.key, other) for other in cache.servers(call.key))
        if kept is call:
            merged.added += 1
        elif same_reply(kept, call) or any(other and same_reply(other, call) for other in others):
            merged.present += 1
        else:
            merged.conflicts.append(call.key)
    return merged


def file_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give an export, a run folder or its zip.") from None


def export(cache: Cache, path: Path) -> int:
    """Write every call, and return how many. An existing file is replaced only by a whole export."""
    count = 0
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
            for line, server in cache.entries():
                file.write((canonical(json.loads(line) | {"server": server}) if server else line) + "\n")
                count += 1
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another place.") from None
    return count


def statistics(cache: Cache) -> list[dict[str, Any]]:
    """For each model: its calls, their tokens, the cost of those that have one, and how many do not."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    parts = ("input_tokens", "output_tokens", "cost_usd")
    for line in cache.lines():
        record = json.loads(line)
        request, reply = record["request"], record["reply"]
        name = judge_name(request["model"], request["label"])
        totals[name].update({part: reply.get(part, 0) for part in parts}, calls=1, unpriced="cost_usd" not in reply)
    columns = ("calls", *parts, "unpriced")
    return [{"model": name, **{c: total[c] + 0 for c in columns}} for name, total in sorted(totals.items())]


def explain_miss(asked: dict[str, Any], lines: Iterable[str]) -> str:
    """How a request differs from the most similar one in the cache."""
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
