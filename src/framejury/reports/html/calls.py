"""A run's calls, as much of each as the page needs."""

from typing import NamedTuple

from framejury.runs.records import Record
from framejury.runs.stored import StoredRun
from framejury.schemas.call import Identity, earlier_key, judge_name

FrameId = tuple[str, float | None]  # the start of its file's hash, and its time


class Sent(NamedTuple):
    """A prompt, and the frames that went with it."""

    lines: tuple[str, ...]
    frames: tuple[FrameId, ...]


class Call(NamedTuple):
    """One request and its reply."""

    prompt: Sent
    voter: tuple[str, int]  # the judge and the sample
    answer_type: str
    reply: Record
    earlier: str | None  # the key of the attempt before
    read: tuple[str, ...] = ()  # in place of the prompt's lines, if a classifier was asked


def read_calls(run: StoredRun) -> dict[str, Call]:
    """By key. A line that many prompts repeat is held once."""
    calls: dict[str, Call] = {}
    lines: dict[str, str] = {}
    for record in run.records("calls.jsonl") if run.has("calls.jsonl") else ():
        asked = record["request"]
        parts = [part for message in asked["messages"] for part in message["content"]]
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        calls[record["key"]] = Call(
            Sent(
                tuple([lines.setdefault(line, line) for line in text.split("\n")]),
                tuple([(part["sha256"][:12], part["time"]) for part in parts if part["type"] != "text"]),
            ),
            (judge_name(asked["model"], asked["label"]), asked["sample"]),
            asked["answer"]["type"],
            record["reply"],
            earlier_key(asked),
            tuple([lines.setdefault(line, line) for line in _as_read(asked, text)]) if "pair" in asked else (),
        )
    return calls


def _as_read(asked: Record, prompt: str) -> list[str]:
    pair, joined = asked["pair"], Identity(model=asked["model"], local=asked["local"]).reads_prompts
    ways = ", and then the same with the two swapped" if pair["either_way"] else ""
    read = f"[The classifier reads no prompt. It reads this premise and this hypothesis{ways}.]"
    parts = [*([prompt] if joined else []), read, f"Premise:\n{pair['premise']}", f"Hypothesis:\n{pair['hypothesis']}"]
    return "\n\n".join(parts).split("\n")
