"""Holding a small model to a numbered list, as a JSON schema holds a hosted one."""

import re

from framejury.schemas.call import Question

_ENTRY = re.compile(r"^\d+\.(.*)\n", re.MULTILINE)


def opening(question: Question) -> str:
    """How the reply is begun. Any other list is left free, since it may have to be empty, or JSON."""
    asked = "numbered list" in question.text.rstrip().rpartition("\n")[2]
    return "1." if question.answer.type == "list" and (question.answer.count or asked) else ""


def complete(text: str, count: int | None) -> str | None:
    """The list, once it is whole: at entry `count` or, with no count, where the model starts to repeat itself.

    A list that is short is never padded.
    """
    seen = set()
    for entry in _ENTRY.finditer(text):
        if count is None and entry[1] in seen:
            return text[: entry.start()]
        if entry[0].startswith(f"{count}.") and entry[1].strip():
            return text[: entry.end()]
        seen.add(entry[1])
    return None
