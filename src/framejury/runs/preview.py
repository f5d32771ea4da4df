"""`prompts render`: the questions that one row gives rise to, without asking them."""

import json
from collections.abc import Sequence
from typing import Any

from framejury.cache.store import Cache
from framejury.data.items import load_items
from framejury.judges.catalog import PROTOCOLS, Resolved, resolve
from framejury.judges.lone_prompt import from_prompt
from framejury.judges.panel import Panel, Steps
from framejury.models.dry_run import stand_in
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import find
from framejury.runs.api import blocking
from framejury.schemas.call import Identity, Question
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules
from framejury.schemas.settings import DataSettings
from framejury.schemas.verdict import Place, Vote


class _Listener:
    def __init__(self) -> None:
        self.asked: list[tuple[Place, Question]] = []

    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote:
        self.asked.append((place, question))
        return Vote(
            judge.name,
            sample,
            "ok",
            [place.subject] if question.answer.type == "list" else stand_in(question.answer, ""),
        )


def preview(
    ref: str, data: Sequence[str], row: str | None, system: str | None, values: dict[str, str], given: dict[str, Any]
) -> dict[str, Any]:
    prompt, settings = find(ref), DataSettings.parse(given | {"limit": 1})
    rows: Any = data
    if values or not data:
        if data:
            raise InputError("Give either DATA or --set, not both.")
        filled = {name: _value(prompt, name, text) for name, text in values.items()}
        blanks = {
            name: [f"[{name} {n}]" for n in (1, 2)] if kind == "texts" else f"[{name}]"
            for name, kind in prompt.inputs.items()
            if kind != "images"
        }
        rows = [{"id": "1"} | blanks | filled]
    resolved, item = _first_fit(prompt, ref, rows, row, system, settings)
    listener, judge = _Listener(), Identity(model="preview")

    async def walk() -> None:
        rules = Rules(judges=(judge,), decomposer=judge)
        await resolved.protocol.judge(Panel(rules, Steps(resolved.prompts), listener, item), item)

    blocking(walk())
    calls = [
        {
            "subject": place.subject,
            "frames": [{**frame.spec(), "path": str(frame.path)} for frame in question.frames],
            "text": question.text,
            "schema": question.answer.response_model().model_json_schema(),
        }
        for place, question in listener.asked
        if place.step == prompt.name
    ]
    guessed = resolved.protocol.staged and prompt.name != "decompose" and "facts" not in item
    notes = ["Sentences stand in here for the facts that the decomposer will write."] * guessed
    return {"results": [], "prompt": prompt.ref, "id": item.id, "system": item.system, "calls": calls, "notes": notes}


def _first_fit(
    prompt: Prompt, ref: str, rows: Any, row: str | None, system: str | None, settings: DataSettings
) -> tuple[Resolved, Item]:
    """The row as a protocol that uses the prompt would read it, or else as the prompt's own inputs."""
    problems = []
    users = [name for name, protocol in PROTOCOLS.items() if prompt.name in protocol.steps]
    with Cache(settings.cache) as cache:
        for name in [*sorted(users, key=lambda name: name != prompt.name), None]:
            try:
                own = Resolved(from_prompt(prompt), "prompt", {prompt.name: prompt})
                resolved = resolve(name, {prompt.name: ref}) if name else own
                items = load_items(rows, resolved.protocol.needs, settings, cache.memo, only=row).checked().items
            except InputError as error:
                problems.append(error)
                continue
            for item in items:
                if system in (None, item.system):
                    return resolved, item
            raise InputError("No row has that --id and --system. Leave them out to see the first row.")
    raise problems[0]


def _value(prompt: Prompt, name: str, text: str) -> Any:
    if name not in [*prompt.inputs, "video"]:
        raise InputError(f"--set: {prompt.ref} has no input '{name}'. Its inputs are {', '.join(prompt.inputs)}.")
    if prompt.inputs.get(name, "text") == "text" or not text.startswith("["):
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise InputError(f'--set {name}: not a JSON array. Write it as \'["one", "two"]\'.') from None
