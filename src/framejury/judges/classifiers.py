"""What an entailment classifier reads of a protocol, and warnings where that is not what the user may think."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from framejury.judges.facts import CLAIM_JUDGE, CLASSIFIER
from framejury.judges.protocol import Protocol
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import is_path
from framejury.schemas.entailment import Entailment
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules

_NOT_LATIN = re.compile(r"[^\W\d_\u0000-\u02ff\u1e00-\u1eff]")


def entailments(protocol: Protocol, prompts: Mapping[str, Prompt]) -> dict[str, Entailment]:
    """By step. A prompt's own header comes before the protocol's."""
    declared = {step: prompt.header.entailment or protocol.entailment.get(step) for step, prompt in prompts.items()}
    return {step: one for step, one in declared.items() if one}


def unread_prompts(
    protocol: Protocol, prompts: Mapping[str, Prompt], pins: Mapping[str, str | Path], rules: Rules
) -> Iterator[str]:
    """Prompts that a judge does not read, though the user chose them, and steps that a judge reads only in part."""
    declared = entailments(protocol, prompts)
    usual = [*protocol.steps, *protocol.keyless_prompts.values(), *protocol.packed_prompts.values()]
    usual = [Path(ref).name.removesuffix(".jinja") for ref in usual]
    for judge in {one.name: one for one in [*rules.judges, rules.decomposer] if one and one.reads_pairs}.values():
        for step, prompt in prompts.items():
            replaced = prompt.ref not in usual or is_path(pins.get(step, ""))
            if step in declared and replaced and not prompt.header.entailment:
                who = f"The classifier or encoder in {judge.name}" if judge.reads_prompts else judge.name
                yield (
                    f"{who} does not read {prompt.ref}, but only the two texts of the step '{step}'. "
                    "To change those, add 'entailment' to the prompt's header."
                )
            elif step not in declared and prompt.answer.closed and judge.reads_prompts and judge in rules.judges:
                yield (
                    f"The step '{step}' declares no 'entailment', so the classifier or encoder in {judge.name} "
                    "takes no part in it."
                )


def other_scripts(protocol: Protocol, items: Sequence[Item], rules: Rules) -> Iterator[str]:
    """The default classifier's vocabulary holds many scripts, so it answers on text that it cannot understand."""
    for judge in (one for one in rules.judges if one.model in (CLASSIFIER, CLAIM_JUDGE)):
        if rows := [item for item in items if any(_in_other_script(item.get(n)) for n in protocol.needs.fields)]:
            yield (
                f"{judge.name} was trained on English, and {len(rows):,} of {len(items):,} rows have a text in another "
                f"script. Its answers on those mean little. Name another judge with -m. One is id '{rows[0].id}'."
            )


def _in_other_script(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_in_other_script, value))
    if not isinstance(value, str) or value.isascii():
        return False
    return 2 * len(_NOT_LATIN.findall(value)) > sum(map(str.isalpha, value))
