"""The `prompts` commands. A prompt is NAME, NAME.vN or a path."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache
from framejury.engine.loop import blocking
from framejury.engine.plan import STAND_IN, Rehearsal, first_fit
from framejury.judges.catalog import PROTOCOLS, USUAL_PACK, Resolved, from_prompt, own_protocol, packed, with_prompts
from framejury.judges.classifiers import entailments
from framejury.judges.protocol import Protocol, step_name
from framejury.judges.user_code import names_file
from framejury.pipelines.catalog import PIPELINES, build
from framejury.pipelines.curate import PROTOCOL as CURATE
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import find
from framejury.runs.result import Outcome
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import Item
from framejury.schemas.manifest import Origin, Rules
from framejury.schemas.settings import DataSettings, GenerateSettings

# `prompts render`: the questions that one row gives rise to, without asking them.


def render_prompt(
    prompt: str | Path,
    data: Any = None,
    *,
    id: str | int | None = None,
    system: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    **data_settings: Any,
) -> Outcome:
    """All that is sent for one row of `data`, read as `protocol` would, or for the given `inputs`. Asks nothing."""
    found, settings = find(str(prompt)), DataSettings.parse(data_settings | {"limit": 1})
    if inputs and data is not None:
        raise InputError("Give either DATA or --set, not both.")
    rows = [_made_up_row(found, inputs or {})] if data is None else data
    with Cache(settings.cache) as cache:
        readers = _readers(found, str(prompt), protocol)
        resolved, loaded = first_fit(readers, rows, settings, cache, only=None if id is None else str(id))
    return Outcome(_preview(found, resolved, loaded.items, system))


def _made_up_row(prompt: Prompt, inputs: Mapping[str, Any]) -> dict[str, Any]:
    blanks = {
        name: [f"[{name} {n}]" for n in (1, 2)] if kind == "texts" else f"[{name}]"
        for name, kind in prompt.inputs.items()
        if kind != "images"
    }
    return {"id": "1"} | blanks | {name: _value(prompt, name, value) for name, value in inputs.items()}


def _preview(prompt: Prompt, resolved: Resolved, items: list[Item], system: str | None) -> dict[str, Any]:
    if (item := next((one for one in items if system in (None, one.system)), None)) is None:
        raise InputError("No row has that --id and --system. Leave them out to see the first row.")
    protocol, rehearsal = resolved.protocol, Rehearsal(resolved)
    items = items if protocol.together else [item]
    if protocol.files:  # each row names the model that writes it
        items = [Item({**one, "model": STAND_IN.name}) for one in items]
    packs = _is_packed(protocol, prompt) and (protocol.asking.pack or 1) == 1
    blocking(
        rehearsal.run(
            items, Rules(judges=(STAND_IN,), decomposer=STAND_IN, pack=USUAL_PACK if packs else protocol.asking.pack)
        )
    )
    calls = [
        {
            "subject": place.subject,
            "frames": [{**frame.spec(), "path": str(frame.path)} for frame in question.frames],
            "text": question.text,
            "schema": question.answer.response_model().model_json_schema(),
        }
        for _, question, place in rehearsal.heard
        if place.step == step_of(protocol, prompt) and place.system == item.system
    ]
    notes = [] if calls else [f"'{protocol.name}' does not ask this prompt about this row."]
    written = any(not heard.question.answer.closed for heard in rehearsal.heard)
    if protocol.writer == "optional" and written and prompt.answer.closed:
        notes.insert(0, "This preview shows sentences in place of the facts that the decomposer will write.")
    elif protocol.asking.staged and protocol.writer != "optional":
        notes.insert(
            0, f"As '{protocol.name}' asks it with its default settings, and with made-up replies to the earlier steps."
        )
    notes += [f"As with --pack {USUAL_PACK}."] if packs else []
    if pair := entailments(protocol, resolved.prompts).get(step_of(protocol, prompt)):
        notes.append(
            f"An entailment classifier reads only the premise {pair.premise!r} and the hypothesis {pair.hypothesis!r}."
        )
    return {"results": [], "prompt": prompt.ref, "id": item.id, "system": item.system, "calls": calls, "notes": notes}


def step_of(protocol: Protocol, prompt: Prompt) -> str:
    others = [*protocol.asking.keyless_prompts.items(), *protocol.asking.packed_prompts.items()]
    return next((step for step, ref in others if step_name(ref) == prompt.name), prompt.name)


def _is_packed(protocol: Protocol, prompt: Prompt) -> bool:
    return bool(prompt.answer.each) and step_of(protocol, prompt) in protocol.asking.packed_prompts


def _using(protocol: Protocol, origin: Origin, prompt: Prompt, ref: str) -> Resolved:
    resolved = with_prompts(protocol, origin, {})
    prompts = (packed(resolved) if _is_packed(protocol, prompt) else resolved).prompts
    return with_prompts(protocol, origin, {step_of(protocol, prompt): ref}, prompts)


def _readers(prompt: Prompt, ref: str, user: str | None) -> list[Resolved]:
    """The protocols that use the prompt, then the prompt on its own inputs, then the pipelines that use it."""
    if user and names_file(user):
        return [_using(own_protocol(user), "function", prompt, ref)]
    options = GenerateSettings(by="frame" if prompt.name == "caption-frame" else "pair")
    protocols = sorted(PROTOCOLS.values(), key=lambda protocol: protocol.name != step_of(protocol, prompt))
    pipelines = [*(build(name, options) for name, one in PIPELINES.items() if prompt.name in one.steps), CURATE]

    def using_it(some: list[Protocol], origin: Origin) -> Iterator[Resolved]:
        for one in some:
            with suppress(InputError):  # it has no such step, or the prompt does not fit it
                yield _using(one, origin, prompt, ref)

    alone = Resolved(from_prompt(prompt), "prompt", {prompt.name: prompt})
    readers = [*using_it(protocols, "shipped"), alone, *using_it(pipelines, "pipeline")]
    users = {one.protocol.name: one for one in reversed(readers)}
    if user is not None and user not in users:
        raise InputError(f"--for: '{user}' does not use {prompt.ref}. {suggest(user, users)}")
    return readers if user is None else [users[user]]


def _value(prompt: Prompt, name: str, value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value)
    if name not in [*prompt.inputs, "video"]:
        raise InputError(f"--set: {prompt.ref} has no input '{name}'. Its inputs are {', '.join(prompt.inputs)}.")
    if prompt.inputs.get(name, "text") == "text" or not text.startswith("["):
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise InputError(f'--set {name}: not a JSON array. Write it as \'["one", "two"]\'.') from None


# The other commands. A folder defaults to the shipped prompts.


def list_prompts(folder: str | Path | None = None) -> Outcome:
    """A folder's prompts, with their versions, hashes and headers."""
    listed = [
        {"name": p.name, "version": p.version, "sha256": p.sha256}
        | p.header.model_dump(mode="json", exclude_unset=True)
        for p in map(registry.load, registry.files(_folder(folder)))
    ]
    return Outcome({"results": [], "prompts": listed})


def show_prompt(prompt: str | Path) -> Outcome:
    """A prompt's file and its hash."""
    found = registry.find(prompt)
    return Outcome({"results": [], "prompt": found.ref, "sha256": found.sha256, "source": found.source})


def diff_prompts(first: str | Path, second: str | Path) -> Outcome:
    """How two prompts differ, as a unified diff."""
    return Outcome({"results": [], "diff": registry.diff(registry.find(first), registry.find(second))})


def check_prompts(folder: str | Path | None = None) -> Outcome:
    """Lint a folder's prompts, and check them against their lock. `ok` is False on any problem."""
    return _audit(_folder(folder), lock=False)


def lock_prompts(folder: str | Path | None = None) -> Outcome:
    """Record a folder's hashes in prompts.lock. Nothing is locked if `check_prompts` finds a problem."""
    return _audit(_folder(folder), lock=True)


def _audit(folder: Path, lock: bool) -> Outcome:
    sound, problems = registry.check(folder)
    added = registry.lock(folder, sound) if lock and not problems else []
    unlocked = sorted({prompt.file_name for prompt in sound} - registry.locked(folder).keys())
    document = {"results": [], "ok": not problems, "sound": len(sound), "problems": problems}
    return Outcome(document | {"locked": added, "unlocked": unlocked})


def _folder(folder: str | Path | None) -> Path:
    if not (path := Path(folder or registry.SHIPPED)).is_dir():
        raise InputError(f"{path} is not a folder. Give the folder that holds your NAME.vN.jinja files.")
    return path
