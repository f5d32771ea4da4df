"""Finding a prompt's inputs again in the text that it sent. A run keeps the text alone, and not the code behind it."""

import re
from collections.abc import Iterable

from jinja2 import nodes

from framejury.prompts.prompt import Prompt

Span = tuple[int, int]

WHOLE = ""  # stands for the inputs of a template that cannot be followed
_TAG = re.compile(r"</?[\w-]+>")
_MARK = re.compile(r"^(\d+\.|[A-Z]\.|-) ")


class InputFinder:
    """The template as a pattern: its own words must match, and whatever it prints is captured."""

    def __init__(self, prompt: Prompt) -> None:
        self._texts = [name for name, kind in prompt.inputs.items() if kind != "images"]
        self._known = set(prompt.inputs)
        self._names: list[str] = []  # of the input in each captured group
        self._pattern = re.compile(self._sequence(prompt.tree.body), re.DOTALL)
        printed = {name for names in self._names for name in names.split("+")}
        # An input that only picks a branch of the template shows in the wording alone.
        self._hidden = bool(prompt.variables.intersection(self._texts) - printed)

    def spans(self, text: str) -> dict[str, list[Span]]:
        """The places in `text` at which each input is printed."""
        if not (found := self._pattern.fullmatch(text)):
            return {WHOLE: [(0, len(text))]}
        spans: dict[str, list[Span]] = {WHOLE: [(0, len(text))]} if self._hidden else {}
        for number, name in enumerate(self._names):
            if found[f"g{number}"]:
                spans.setdefault(name, []).append(found.span(f"g{number}"))
        return spans

    def _sequence(self, body: Iterable[nodes.Node]) -> str:
        return "".join(map(self._node, body))

    def _node(self, node: nodes.Node) -> str:
        if isinstance(node, nodes.Output):
            return self._sequence(node.nodes)
        if isinstance(node, nodes.TemplateData):
            # The rendered text is stripped, so white space may be missing at either end.
            parts = node.data.partition(node.data.strip()) if node.data.strip() else [node.data]
            return "".join(rf"(?:{re.escape(p)}|\A|\Z)" if p.isspace() else re.escape(p) for p in parts)
        if isinstance(node, nodes.If):
            branches = [node.body, *(one.body for one in node.elif_), node.else_]
            return f"(?:{'|'.join(map(self._sequence, branches))})"
        if isinstance(node, nodes.Assign | nodes.AssignBlock | nodes.Macro):
            return ""
        if isinstance(node, nodes.Filter) and node.name in ("length", "count"):
            return r"\d+"
        if isinstance(node, nodes.Filter) and node.name == "tagged":
            tag = f"t{len(self._names)}"
            return rf"(?><(?P<{tag}>[^\n]*)>\n{self._capture(node, always=True)}\n</(?P={tag})>)"
        return self._capture(node)

    def _capture(self, node: nodes.Node, always: bool = False) -> str:
        source = node.iter if isinstance(node, nodes.For) else node
        used = {one.name for one in (source, *source.find_all(nodes.Name)) if isinstance(one, nodes.Name)}
        if used <= self._known and used.isdisjoint(self._texts) and not always and source is node:
            return ".*?"  # a constant, or a text about the frames
        self._names.append("+".join(sorted(used)))
        # Empty comes last, or an input at the start of the text would be taken for a part of the next one.
        return f"(?P<g{len(self._names) - 1}>{'.*?' if always else '.+?|'})"


def plain(printed: str, is_list: bool) -> str:
    """An input without the white space, and for a list the tags or numbers, that one wording has and another lacks."""
    lines = [line for line in printed.split("\n") if line.strip() and not (is_list and _TAG.fullmatch(line))]
    if is_list and all(map(_MARK.match, lines)):
        lines = [_MARK.sub("", line) for line in lines]
    return " ".join(" ".join(lines).split())
