"""Finding a protocol and the prompts of its steps, also under --pack; and making a protocol of a prompt file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any, NamedTuple

from framejury.judges import user_code
from framejury.judges.panel import Panel
from framejury.judges.protocol import Asking, Protocol, Scores, share
from framejury.judges.protocols import NAMES
from framejury.judges.steps import check_fits, find_prompt
from framejury.prompts import registry
from framejury.prompts.prompt import Header, Prompt
from framejury.prompts.registry import find_checked
from framejury.schemas.answers import Answer
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import CANDIDATE_FIELDS, Item, Needs
from framejury.schemas.manifest import Declared, Origin
from framejury.schemas.score import Metric, Score
from framejury.schemas.verdict import Verdict

PROTOCOLS: dict[str, Protocol] = {
    module.replace("_", "-"): getattr(import_module(f"framejury.judges.protocols.{module}"), module)
    for module in (name.replace("-", "_") for name in NAMES)
}
VERSIONS = {f"{name}.{one.version}": one for name, one in PROTOCOLS.items()}

ProtocolRef = str | Path | Callable[..., Any]


class Resolved(NamedTuple):
    protocol: Protocol
    origin: Origin
    prompts: dict[str, Prompt]  # by step


def resolve(ref: ProtocolRef, pins: Mapping[str, str | Path]) -> Resolved:
    """A protocol's name, NAME.vN, FILE.py:NAME, a function or a prompt. `pins` replaces the prompts of some steps."""
    if callable(ref) or user_code.names_file(ref):
        return with_prompts(own_protocol(ref), "function", pins)
    if isinstance(ref, str) and (shipped := PROTOCOLS.get(ref) or VERSIONS.get(ref)):
        return with_prompts(shipped, "shipped", pins)
    if registry.is_path(ref) or is_shipped_prompt(ref):
        return as_prompt(ref, pins)
    known = VERSIONS if str(ref).rpartition(".")[0] in PROTOCOLS else PROTOCOLS
    raise InputError(f"'{ref}' is not a protocol, a prompt file or FILE.py:NAME. {suggest(str(ref), known)}")


def is_also_a_prompt(ref: ProtocolRef) -> bool:
    """Whether NAME.vN names both a protocol's version and a shipped prompt."""
    return ref in VERSIONS and is_shipped_prompt(ref)


def is_shipped_prompt(ref: object) -> bool:
    return any(path.name.startswith(f"{ref}.") for path in registry.files())


def as_prompt(ref: str | Path, pins: Mapping[str, str | Path]) -> Resolved:
    prompt = find_checked(ref)
    return with_prompts(from_prompt(prompt), "prompt", pins, {prompt.name: prompt})


def own_protocol(ref: ProtocolRef) -> Protocol:
    """A user's function, or FILE.py:NAME. A true copy of a shipped protocol shares its signature."""
    protocol = user_code.from_function(ref) if callable(ref) else user_code.from_file(str(ref))
    twin = VERSIONS.get(f"{protocol.name}.{protocol.version}")
    return replace(protocol, code="") if twin and user_code.code_hash(twin) == protocol.code else protocol


def with_prompts(
    protocol: Protocol, origin: Origin, pins: Mapping[str, str | Path], own: dict[str, Prompt] | None = None
) -> Resolved:
    prompts = dict(own or {})
    prompts |= {step: find_prompt(protocol, ref) for step, ref in protocol.prompts.items() if step not in prompts}
    for step, pin in pins.items():
        if protocol.steps and step not in prompts:
            raise InputError(f"--prompt: '{protocol.name}' has no step '{step}'. {suggest(step, prompts)}")
        prompt = find_checked(pin)
        if step in protocol.asking.packed_prompts and bool(prompt.answer.each) != bool(prompts[step].answer.each):
            fix = (
                "asks about many entries. Add --pack N, with N above 1, and a judge that is not local."
                if prompt.answer.each
                else f"asks about one entry. Give --pack 1, or start from 'framejury prompts show {prompts[step].ref}'."
            )
            raise InputError(f"--prompt: {prompt.place}, for the step '{step}', {fix}")
        check_fits(prompt, prompts.get(step, prompt), step)
        prompts[step] = prompt
    return Resolved(protocol, origin, prompts)


# --pack: giving steps the prompts that ask about many entries in one call.

USUAL_PACK = 25  # what a dry run and `prompts render` show, where no size is given


def packed(resolved: Resolved) -> Resolved:
    """With the protocol's `packed_prompts` in place of those about one entry."""
    protocol, prompts = resolved.protocol, dict(resolved.prompts)
    for step, ref in protocol.asking.packed_prompts.items():
        prompts[step] = find_prompt(protocol, ref)
        _check_packs(prompts[step], find_prompt(protocol, protocol.prompts[step]))
    return resolved._replace(prompts=prompts)


def pack_size(resolved: Resolved, given: int | None) -> int | None:
    """The most entries in a call. A run that keeps to prompts about one entry has none, and so keeps its signature."""
    answers = [prompt.answer for prompt in resolved.prompts.values()]
    chooses = given and resolved.protocol.asking.shuffles and any(answer.options_from for answer in answers)
    if (resolved.protocol.asking.packed_prompts or chooses) and not any(answer.each for answer in answers):
        return None
    return given or resolved.protocol.asking.pack


def _check_packs(many: Prompt, one: Prompt) -> None:
    entry = {name: kind for name, kind in one.inputs.items() if name not in many.inputs}
    lists = {f"{name}s" if len(entry) > 1 else str(many.answer.each): "texts" for name in entry}
    shared = {name: kind for name, kind in one.inputs.items() if name not in entry}
    answers = [prompt.answer.single().model_dump(exclude={"reason"}) for prompt in (many, one)]
    fits = (
        many.answer.each in lists
        and set(entry.values()) == {"text"}
        and many.inputs.items() == shared.items() | lists.items()
    )
    if not fits or answers[0] != answers[1]:
        raise InputError(
            f"packed_prompts: {many.place} cannot stand in for {one.place}. Give it the same inputs and answer, but "
            "with a list (texts) in place of one text input, and name that list in the answer's 'each'. "
            "If several inputs become lists, name each by adding an s."
        )


# A prompt file as a protocol: one question for each row.


def from_prompt(prompt: Prompt, step: str | None = None) -> Protocol:
    """A bool gives the share of true, a scale its score, a choice each option's share, a list or text its length.

    Each dimension or field gives its own metrics. With `each`, a row's score is the mean over its entries.
    The metrics are named after `step`, for a prompt that took another's place.
    """
    name, answer, header = step or prompt.name, prompt.answer, prompt.header

    parts = answer.parts or {name: answer}

    async def judge(panel: Panel, item: Item) -> Scores:
        inputs = {field: item.get(field) for field in prompt.inputs}
        verdicts = await panel.ask_each(name, **inputs) if answer.each else [await panel.ask(name, **inputs)]
        scores: dict[str, Score] = {}
        for field, part in parts.items():
            own = [verdict.field(field) for verdict in verdicts] if part is not answer else verdicts
            scores |= _scores(field, part, own, item)
        return scores

    def renders(item: Item) -> None:
        if not answer.each or item.get(answer.each):
            prompt.render(item)  # a template that fails on some row must do so before any call is paid for

    def roleless(_: Item) -> str | None:
        if candidate.isdisjoint(prompt.inputs):
            return f"count as ground truth alone. Say what a system wrote: add 'candidate: [INPUT]' to {prompt.place}"
        return None

    metrics = [metric for n, part in parts.items() for metric in _metrics(n, part, header)]
    candidate = frozenset(header.candidate or CANDIDATE_FIELDS)
    needs = Needs(
        name, prompt.inputs, header.optional, check=renders, candidate=candidate, warn=roleless,
        levels="level" not in prompt.inputs,
    )  # fmt: skip
    declared = Declared(candidate=tuple(sorted(candidate)), description=f"the prompt {name}", direct=not answer.each)
    return Protocol(
        judge,
        needs,
        (name,),
        tuple(metrics),
        version="prompt-v1",
        asking=Asking(keyless_judge=None if header.keyless_judge is True else header.keyless_judge, staged=False),
        declared=declared,
    )


def _scores(name: str, answer: Answer, verdicts: list[Verdict], item: Item) -> dict[str, Score]:
    if answer.type == "choice":
        options = answer.lettered(item[answer.options_from]).options if answer.options_from else answer.options
        return {f"{name}-{option}": share(verdicts, of=option) for option in options}
    measure: Any = {"list": len, "text": lambda text: len(text.split())}.get(answer.type, float)
    values = [fmean(list(map(measure, answers))) for verdict in verdicts if (answers := verdict.answers)]
    return {name: Score.over(sum(values), len(values), [verdict for verdict in verdicts if not verdict.answers])}


def _metrics(name: str, answer: Answer, header: Header) -> list[Metric]:
    if answer.type == "choice":
        return [Metric(f"{name}-{one}", better="neither") for one in answer.options or ascii_uppercase]
    if not answer.closed:
        return [Metric(name, better="neither", high=None)]
    low, high = (answer.min, answer.max) if answer.type == "scale" else (0, 1)
    return [Metric(name, better=header.better, low=low, high=high, probes=header.probes.get(name))]
