"""How a question is put to an entailment classifier, which reads a premise and a hypothesis and no prompt."""

from collections.abc import Mapping
from string import Formatter
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from framejury.schemas.answers import Answer


class Pair(NamedTuple):
    """What a classifier is given for one question."""

    premise: str
    hypothesis: str
    options: tuple[str, ...]  # the answer for entailment, for neutral and for contradiction
    either_way: bool


class Entailment(BaseModel):
    """The `entailment` of a step or of a prompt's header. In its two texts, {NAME} stands for that input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    premise: str
    hypothesis: str
    answers: tuple[bool | str, bool | str, bool | str] = (True, False, False)
    either_way: bool = False  # it is enough that one of the two texts entails the other

    def problem(self, inputs: Mapping[str, str], answer: Answer) -> str | None:
        """Why it does not fit a prompt with these inputs and this answer."""
        texts = [name for name, kind in inputs.items() if kind == "text" or name == answer.each]
        try:
            slots = [part[1:] for text in (self.premise, self.hypothesis) for part in Formatter().parse(text)]
        except ValueError:
            return "its texts have an unmatched brace. Write an input as {NAME}, and a plain brace twice"
        named = [(name, spec or conversion) for name, spec, conversion in slots if name is not None]
        if not named or any(name not in texts or extra for name, extra in named):
            return f"its texts must name inputs in braces, from: {', '.join(f'{{{name}}}' for name in texts)}"
        allowed = (True, False) if answer.type == "bool" else answer.options if answer.type == "choice" else ()
        if not allowed:
            return "it needs a bool answer, or a choice with fixed options"
        if not set(self.answers) <= set(allowed):
            choices = ", ".join(str(one) for one in allowed)
            return f"give 'answers' for entailment, neutral and contradiction, in that order, from: {choices}"
        return None

    def pair(self, inputs: Mapping[str, Any]) -> Pair:
        """The texts for one question. An input's own braces stay as they are."""
        options = tuple(str(one).lower() if isinstance(one, bool) else one for one in self.answers)
        return Pair(self.premise.format_map(inputs), self.hypothesis.format_map(inputs), options, self.either_way)
