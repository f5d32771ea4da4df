"""The hash of a rating page for whole rows. Ratings files hold it as `shown`, so it must never change."""

from collections.abc import Sequence
from typing import Any

from framejury.analysis.declared import written
from framejury.prompts.prompt import Prompt
from framejury.runs.records import by_content
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item, Kind, texts_in

LIKERT, PICK = "likert.v1", "pick.v1"
SHOWN: dict[str, Kind] = {
    "candidate": "text",
    "captions": "texts",
    "frames": "images",
    "transcript": "text",
    "references": "texts",
    "action": "text",
}


def page_hash(form: str | Prompt, items: Sequence[Item]) -> str:
    """`form` is LIKERT or PICK, for the rows of one id; or a prompt, for one row."""
    if isinstance(form, Prompt):
        question = form.render(items[0])
        shown: Any = [items[0].system, question.text, by_content(list(question.frames))]
    else:
        shown = {item.system: [by_content(item.get(name)) for name in SHOWN] for item in items}
    # It starts with a letter, or a spreadsheet would take some hashes for numbers.
    return "s" + digest([form.sha256 if isinstance(form, Prompt) else form, items[0].id, shown])[:15]


def by_role(item: Item, candidate: Sequence[str]) -> Item:
    """The row under the names that a page shows: a system's texts as `candidate`, and the truth's as `references`."""
    if any(name in candidate and name in item for name in ("candidate", "captions")) or not set(candidate) & set(item):
        return item
    truth = [value for name, value in item.items() if name not in (*candidate, "id", "system", "group", "level")]
    return Item({"references": texts_in(truth), **item, "candidate": "\n".join(written(item, candidate))})
