"""What an entailment classifier reads of a protocol, and what it cannot read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from framejury.data.languages import is_foreign, require_english
from framejury.judges.protocol import Protocol
from framejury.judges.protocols.facts import CLAIM_JUDGE, CLASSIFIER
from framejury.models.local import MATCHING_DEFAULT
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import is_path
from framejury.schemas.answers import Entailment
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item, texts_in
from framejury.schemas.manifest import Rules


def entailments(protocol: Protocol, prompts: Mapping[str, Prompt]) -> dict[str, Entailment]:
    """By step. A prompt's own header comes before the protocol's."""
    declared = {
        step: prompt.header.entailment or protocol.asking.entailment.get(step) for step, prompt in prompts.items()
    }
    return {step: one for step, one in declared.items() if one}


def unread_prompts(
    protocol: Protocol, prompts: Mapping[str, Prompt], pins: Mapping[str, str | Path], rules: Rules
) -> Iterator[str]:
    """Prompts that a judge does not read, though the user chose them, and steps that a judge reads only in part."""
    declared = entailments(protocol, prompts)
    usual = [*protocol.steps, *protocol.asking.keyless_prompts.values(), *protocol.asking.packed_prompts.values()]
    usual = [Path(ref).name.removesuffix(".jinja") for ref in usual]
    for judge in {one.name: one for one in [*rules.judges, rules.decomposer] if one and one.reads_pairs}.values():
        for step, prompt in prompts.items():
            replaced = prompt.ref not in usual or is_path(pins.get(step, ""))
            if step in declared and replaced and not prompt.header.entailment:
                who = f"The classifier or encoder in {judge.name}" if judge.reads_prompts else judge.name
                unread = (
                    f"{who} does not read {prompt.ref}, but only the two texts of the step '{step}'. "
                    "To change those, add 'entailment' to the prompt's header."
                )
                if step in pins and not any(one.reads_prompts for one in [*rules.judges, rules.decomposer] if one):
                    raise InputError(f"--prompt would change nothing: {unread} Or name a chat model with -m.")
                yield unread
            elif step not in declared and prompt.answer.closed and judge.reads_prompts and judge in rules.judges:
                yield (
                    f"The step '{step}' declares no 'entailment', so the classifier or encoder in {judge.name} "
                    "takes no part in it."
                )


# Text that a default judge answers on, but cannot understand.

# Without "local/", as a model may be joined to another by +.
_ENGLISH_ONLY = [name.removeprefix("local/") for name in (CLASSIFIER, CLAIM_JUDGE, MATCHING_DEFAULT)]


def other_languages(protocol: Protocol, items: Sequence[Item], rules: Rules) -> Iterator[str]:
    """Refuse a data set in another language. A few stray texts in an English one get a warning."""
    fields = [name for name, kind in protocol.needs.fields.items() if kind in ("text", "texts")]
    for judge in (one for one in rules.judges if any(name in one.model for name in _ENGLISH_ONLY)):
        require_english(judge.name, items, fields, "Name a judge that knows the language with -m.")
        foreign = cache(is_foreign)  # systems share their references
        if rows := [item for item in items if any(map(foreign, texts_in([item.get(name) for name in fields])))]:
            yield (
                f"{judge.name} was trained on English, and {len(rows):,} of {len(items):,} rows have a text in another "
                "script or language. Its answers on those mean little. Name another judge with -m. "
                f"One is id '{rows[0].id}'."
            )
