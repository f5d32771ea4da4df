"""Moving replies between caches as JSON Lines. The database itself is never shared."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache, same_reply
from framejury.schemas.call import Call, judge_name
from framejury.schemas.errors import InputError
from framejury.schemas.files import replacing
from framejury.schemas.hashing import canonical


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
