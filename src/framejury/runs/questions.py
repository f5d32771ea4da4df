"""questions.jsonl, with inputs.jsonl for its long inputs and votes.jsonl for each vote's details, both ways."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from string import ascii_uppercase
from typing import Any

from framejury.judges.vote import NONE, option_index
from framejury.prompts.prompt import Prompt
from framejury.runs.privacy import public_vote
from framejury.runs.records import Record, by_content, is_frames, read_frame
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame
from framejury.schemas.hashing import digest
from framejury.schemas.item import texts_in
from framejury.schemas.verdict import Asked, Vote

QUESTION_FILES = ("questions.jsonl", "inputs.jsonl", "votes.jsonl")
NO_OPTION = "none"  # stands for a choice's `none_option` where the other options have letters
_SHORT = 32  # characters; a shorter text takes less room than its place in the row
_LONG = 160  # characters; a longer input is stored once


class QuestionWriter:
    """A text that a question's row holds in items.jsonl is not stored again."""

    def __init__(self) -> None:
        self._hashes: dict[Any, str] = {}  # of the long inputs that are stored already

    def records(self, asked: Asked, row: Record, prompt: Prompt) -> Iterator[tuple[str, Record]]:
        """Each line that a question adds to the run, with its file."""
        inputs = dict(asked.inputs)
        for name, value in asked.inputs.items():
            length = sum(map(len, texts_in(value)))
            if length > _SHORT and (field := _field_with(value, row)):
                inputs[name] = field
                continue
            if length <= _LONG and not is_frames(value):
                continue
            if (held := tuple(value) if isinstance(value, list) else value) not in self._hashes:
                self._hashes[held] = digest(by_content(value))[:16]
                yield "inputs.jsonl", {"hash": self._hashes[held], "value": by_content(value)}
            inputs[name] = {"hash": self._hashes[held]}
        record: Record = {"id": asked.id, "system": asked.system, "step": asked.step, "prompt": asked.prompt}
        record |= {"inputs": inputs, "tags": asked.tags}
        record |= {"orders": asked.orders} if asked.orders else {}
        record |= {"each": asked.each} if asked.each else {}
        record |= {"rater": asked.rater} if asked.rater else {}
        record |= {"verdict": asked.verdict, "status": asked.status, "votes": list(map(_in_short, asked.votes))}
        # Rotations add their number to the subject in votes.jsonl, so only then is it needed here.
        record |= {"subject": asked.subject} if len(asked.orders) > 1 else {}
        yield "questions.jsonl", record
        for vote in asked.votes:
            yield "votes.jsonl", vote_record(asked, vote, prompt.answer)


def _field_with(value: Any, row: Record) -> Record | None:
    for name, field in row.items():
        if field == value:
            return {"field": name}
        if isinstance(field, list) and value in field:
            return {"field": name, "entry": field.index(value)}
        if isinstance(field, list) and isinstance(value, list) and all(one in field for one in value):
            return {"field": name, "entries": list(map(field.index, value))}
    return None


def vote_record(asked: Asked, vote: Vote, answer: Answer) -> Record:
    record = {
        "id": asked.id,
        "system": asked.system,
        "step": asked.step,
        "subject": asked.subject_in(vote.rotation),
        "model": vote.model,
        "sample": vote.sample,
        "value": vote.value,
        "reason": vote.reason,
        "status": vote.status,
        "call": vote.call,
        "attempt": vote.attempt,
    }
    if vote.probability is not None:
        record["probability"] = vote.probability
    if vote.entry is not None:
        record["entry"] = vote.entry
    if answer.options_from:
        record["choice"] = option_text(asked, answer, chosen(asked, vote, answer))
    return public_vote(record)


def read_questions(records: Callable[[str], Iterable[Record]]) -> Iterator[Asked]:
    """`records` reads a file of the run. Raises ValueError where questions.jsonl and votes.jsonl disagree."""
    rows = {(row["id"], row["system"]): row for row in records("items.jsonl")}
    long = {record["hash"]: _restored(record["value"]) for record in records("inputs.jsonl")}

    def given(value: Any, row: tuple[str, str]) -> Any:
        if not isinstance(value, dict):
            return value
        if "hash" in value:
            return long[value["hash"]]
        if row not in rows:
            raise ValueError(f"items.jsonl has no row with id '{row[0]}' and system '{row[1]}'")
        field = rows[row][value["field"]]
        if "entries" in value:
            return [field[number] for number in value["entries"]]
        return field[value["entry"]] if "entry" in value else field

    details = iter(records("votes.jsonl"))  # in the same order
    for number, record in enumerate(records("questions.jsonl"), 1):
        if len(lines := list(islice(details, len(record["votes"])))) < len(record["votes"]):
            raise ValueError(f"votes.jsonl ends before the votes on line {number} of questions.jsonl")
        inputs = {name: given(value, (record["id"], record["system"])) for name, value in record["inputs"].items()}
        asked = Asked(**{"subject": lines[0]["subject"], **record, "inputs": inputs, "votes": []})
        for short, line in zip(record["votes"], lines, strict=True):
            asked.votes.append(vote := read_vote(line, tuple(short["calls"]), short.get("rotation", 0)))
            place = asked.id, asked.system, asked.step, asked.subject_in(vote.rotation)
            if _in_short(vote) != short or place != (line["id"], line["system"], line["step"], line["subject"]):
                raise ValueError(f"a vote on line {number} of questions.jsonl is not the one in votes.jsonl")
        yield asked
    if next(details, None) is not None:
        raise ValueError("votes.jsonl has votes on no question of questions.jsonl")


def read_vote(line: Record, calls: tuple[str, ...], rotation: int) -> Vote:
    said = line["status"], line["value"], line["reason"], line.get("probability")
    return Vote(line["model"], line["sample"], *said, line["call"], line["attempt"], line.get("entry"), calls, rotation)


def chosen(asked: Asked, vote: Vote, answer: Answer) -> int | None:
    """In a choice among a row's texts, the index of the one that a vote's letter stands for, or NONE."""
    if vote.value is None:
        return None
    return option_index(vote.value, shown_order(asked, answer, vote.rotation))


def shown_order(asked: Asked, answer: Answer, rotation: int = 0) -> Sequence[int]:
    return asked.orders[rotation] if asked.orders else range(len(asked.inputs.get(answer.options_from or "", ())))


def option_text(asked: Asked, answer: Answer, index: int | None) -> str | None:
    if index is None:
        return None
    return answer.none_option if index == NONE else str(asked.inputs[answer.options_from or ""][index])


def option_letter(options: Sequence[str], index: int) -> str:
    """How ratings name an option. Options with the same text have one letter, since no one can tell them apart."""
    return NO_OPTION if index == NONE else ascii_uppercase[options.index(options[index])]


def question_key(
    row_id: str,
    texts: Iterable[tuple[str, str]],
    frames: Iterable[Frame],
    options: Sequence[str],
    answer: Answer,
    entry: int | None = None,
) -> str:
    """A hash of what was asked, which wording, packing and shuffling do not change.

    Ratings files hold it as `shown`, so it must never change. `texts` are each input's name and text.
    """
    # A packed prompt names its lists by adding an s.
    inputs = sorted({(name.removesuffix("s"), " ".join(text.split())) for name, text in texts if text.strip()})
    shown = [[frame.sha256, frame.time, frame.native, frame.end] for frame in frames]
    listed = sorted((option_letter(options, n), text) for n, text in enumerate(options))
    # It starts with a letter, or a spreadsheet would take some hashes for numbers.
    return "q" + digest([row_id, inputs, shown, listed, entry, _scale(answer)])[:15]


def _scale(answer: Answer) -> Any:
    parts = {name: _scale(part) for name, part in answer.parts.items()}
    return parts or [answer.type, sorted(answer.options), answer.min, answer.max, bool(answer.none_option)]


def _in_short(vote: Vote) -> Record:
    """Its sample, status and reason are left to votes.jsonl."""
    record = {"model": vote.model, "value": vote.value, "calls": list(vote.calls)}
    return record | ({"rotation": vote.rotation} if vote.rotation else {})


def _restored(value: Any) -> Any:
    return list(map(read_frame, value)) if isinstance(value, list) and isinstance(value[0], dict) else value
