"""What an entailment classifier reads of a protocol, and warnings where that is not what the user may think."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from framejury.judges.protocol import Protocol
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import is_path
from framejury.schemas.entailment import Entailment
from framejury.schemas.errors import InputError
from framejury.schemas.manifest import Rules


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
