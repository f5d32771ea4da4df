"""A prompt file as a protocol: one question for each row."""

from string import ascii_uppercase

from framejury.judges.panel import Panel
from framejury.judges.protocol import Protocol, Scores
from framejury.prompts.prompt import Prompt
from framejury.schemas.item import Item, Needs
from framejury.schemas.score import Metric


def from_prompt(prompt: Prompt) -> Protocol:
    """A bool gives the share of true, a scale its score, a choice each option's share, a list or text its length."""
    name, answer, better = prompt.name, prompt.answer, prompt.header.better

    def options(item: Item) -> list[str]:
        listed = item.get(answer.options_from or "", ())
        return list(answer.lettered(listed).options if answer.options_from else answer.options)

    async def judge(panel: Panel, item: Item) -> Scores:
        value = (await panel.ask(name, **{field: item.get(field) for field in prompt.inputs})).value
        if answer.type == "choice":
            return {f"{name}-{option}": None if value is None else value == option for option in options(item)}
        if answer.dimensions:
            return value or dict.fromkeys(answer.dimensions)
        if value is None or answer.closed:
            return {name: value}
        return {name: len(value if answer.type == "list" else value.split())}

    def renders(item: Item) -> None:
        prompt.render(item)  # a template that fails on some row must do so before any call is paid for

    if answer.type == "choice":
        metrics = [Metric(name=f"{name}-{one}", better="neither") for one in answer.options or ascii_uppercase]
    elif answer.type == "scale":
        metrics = [
            Metric(name=one, better=better, low=answer.min, high=answer.max) for one in answer.dimensions or [name]
        ]
    else:
        metrics = [
            Metric(name=name, better=better) if answer.closed else Metric(name=name, better="neither", high=None)
        ]
    needs = Needs(name, prompt.inputs, prompt.header.optional, check=renders)
    return Protocol(judge, needs, (name,), tuple(metrics), version="prompt-v1")
