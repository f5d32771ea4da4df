"""Training rows in TRL's conversational vision format."""

from collections.abc import Sequence
from typing import Any

from framejury.schemas.call import Question


def supervised(question: Question, answer: str | Sequence[str]) -> dict[str, Any]:
    return {"messages": [_user(question), _assistant(answer)], "images": _images(question)}


def preference(question: Question, chosen: Sequence[str], rejected: Sequence[str]) -> dict[str, Any]:
    turns = {"prompt": [_user(question)], "chosen": [_assistant(chosen)], "rejected": [_assistant(rejected)]}
    return turns | {"images": _images(question)}


def _images(question: Question) -> list[Any]:
    return [frame for frame in question.frames if not frame.native]


def _user(question: Question) -> dict[str, Any]:
    images = [{"type": "image"} for _ in _images(question)]
    return {"role": "user", "content": [*images, {"type": "text", "text": question.text}]}


def _assistant(answer: str | Sequence[str]) -> dict[str, Any]:
    """A list is numbered, which is a form that the parser reads back."""
    if not isinstance(answer, str):
        answer = "\n".join(f"{n}. {' '.join(entry.split())}" for n, entry in enumerate(answer, 1))
    return {"role": "assistant", "content": [{"type": "text", "text": answer}]}
