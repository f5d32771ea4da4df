"""The prompt behind each step of a protocol."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framejury.judges.protocol import Protocol
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import find_checked, is_path
from framejury.schemas.answers import Answer, Pair
from framejury.schemas.errors import InputError


class Steps:
    """A step has its declared prompt, the one that --prompt gives it, or else the one found on first use."""

    def __init__(self, protocol: Protocol, prompts: Mapping[str, Prompt]) -> None:
        self.prompts, self._protocol = dict(prompts), protocol
        self._steps: dict[str | Path, str] = {ref: step for step, ref in protocol.prompts.items()}
        self._steps |= {step: step for step in prompts}
        self._replaced = prompts.keys() - protocol.prompts.keys()

    def find(self, ref: str | Path) -> tuple[str, Prompt]:
        if ref not in self._steps:
            step = Path(ref).name.removesuffix(".jinja")
            if step not in self._replaced and (name := step.rpartition(".v")[0]) in self._replaced and is_path(ref):
                step = name
            self.add(step, ref)
            self._steps[ref] = step
        return self._steps[ref], self.prompts[self._steps[ref]]

    def is_packed(self, step: str) -> bool:
        """Whether --pack has put a prompt about many entries in the place of this step's prompt about one."""
        return step in self._protocol.asking.packed_prompts and bool(self.prompts[step].answer.each)

    def pair(self, step: str, inputs: Mapping[str, Any]) -> Pair | None:
        """What an entailment classifier reads for one question of a step, if its prompt or the protocol says."""
        prompt = self.prompts[step]
        if not (declared := prompt.header.entailment or self._protocol.asking.entailment.get(step)):
            return None
        if self.is_packed(step) and not prompt.header.entailment:  # it names the inputs of the prompt about one entry
            single = find_prompt(self._protocol, self._protocol.prompts[step])
            lists = [name for name in single.inputs if name not in prompt.inputs]
            inputs = {**inputs, **{n: inputs[f"{n}s" if len(lists) > 1 else prompt.answer.each or ""] for n in lists}}
            prompt = single
        if problem := declared.problem(prompt.inputs, prompt.answer):
            raise InputError(f"'{self._protocol.name}', the 'entailment' of the step '{step}': {problem}.")
        texts = {name: inputs.get(name) or "" for name in prompt.inputs}
        return declared.pair({name: text if isinstance(text, str) else text[0] for name, text in texts.items()})

    def add(self, step: str, ref: str | Path) -> None:
        prompt = find_prompt(self._protocol, ref)
        if step in self._replaced:
            if self._protocol.needs.strict:
                check_fits(self.prompts[step], prompt, step)
        elif any(p.file_name == prompt.file_name and p.source != prompt.source for p in self.prompts.values()):
            raise InputError(f"Two different prompts are named {prompt.file_name}. Rename one of them.")
        self.prompts.setdefault(step, prompt)


def find_prompt(protocol: Protocol, ref: str | Path) -> Prompt:
    return find_checked(protocol.home / ref if is_path(ref) else ref)


def check_fits(prompt: Prompt, default: Prompt, step: str) -> None:
    """A step's stand-in must take what the protocol passes, and answer what the protocol reads."""

    def shape(answer: Answer) -> tuple[Any, ...]:
        options = (set(answer.options), answer.options_from, answer.count_from, bool(answer.none_option))
        parts = {name: shape(part) for name, part in answer.parts.items()}
        return answer.type, answer.each, *options, answer.min, answer.max, parts

    fits = shape(prompt.answer) == shape(default.answer) and prompt.inputs == default.inputs
    if not fits or set(default.header.optional) - set(prompt.header.optional):
        shown = default.ref if default.place == default.file_name else default.place
        raise InputError(
            f"{prompt.place} cannot stand in for the step '{step}': its inputs or its answer differ. Copy the "
            f"header from 'framejury prompts show {shown}', or run the file as a protocol of its own."
        )
