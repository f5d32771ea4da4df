"""One prompt file: its header, its template, and rendering it into a question."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from string import ascii_uppercase
from typing import Any, Literal, Self

import jinja2
import yaml
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from framejury.schemas.answers import Answer, Entailment
from framejury.schemas.call import Frame, Question
from framejury.schemas.errors import InputError, explain

FILE_NAME = re.compile(r"(?P<name>\w[\w.-]*)\.v(?P<version>[1-9]\d*)\.jinja")
_PARTS = re.compile(r"\s*---[ \t]*\n(?P<header>.*?\n)---[ \t]*(?:\n|\Z)(?P<body>.*)", re.DOTALL)


class Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    description: str = ""
    inputs: dict[str, Literal["text", "texts", "images"]]
    optional: tuple[str, ...] = ()
    answer: Answer
    better: Literal["higher", "lower", "neither"] = "higher"  # as a protocol, for a bool or a scale
    candidate: tuple[str, ...] | None = None  # the inputs that a system wrote
    # As a protocol, whether it may run with no -m, or the model to ask then.
    keyless_judge: bool | str = Field(True, union_mode="left_to_right")
    entailment: Entailment | None = None  # how an entailment classifier answers it
    probes: dict[str, tuple[str, ...]] = {}  # for each metric, the perturbations that should make it worse

    @model_validator(mode="after")
    def _names_its_inputs(self) -> Self:
        for key in ("optional", "candidate"):
            if unknown := set(getattr(self, key) or ()) - set(self.inputs):
                raise ValueError(f"'{key}' names '{min(unknown)}', which is not among the inputs")
        for key in ("options_from", "each"):
            if (name := getattr(self.answer, key)) is not None and self.inputs.get(name) != "texts":
                raise ValueError(f"'{key}' must name an input of type texts, and '{name}' is not one")
        if self.answer.each and self.answer.each == self.answer.options_from:
            raise ValueError("'each' and 'options_from' must name different inputs")
        if self.answer.count_from and self.inputs.get(self.answer.count_from, "text") == "text":
            raise ValueError("'count_from' must name an input of type texts or images")
        if isinstance(self.keyless_judge, str) and not self.keyless_judge.startswith("local/"):
            raise ValueError("'keyless_judge' must be false, or a model whose name starts with local/")
        if self.entailment and (problem := self.entailment.problem(self.inputs, self.answer)):
            raise ValueError(f"'entailment': {problem}")
        return self


class Prompt:
    """An immutable, versioned prompt. `place` is where it came from, for messages."""

    def __init__(self, file_name: str, source: str, place: str | None = None) -> None:
        self.file_name, self.source, self.place = file_name, source, place or file_name
        named = FILE_NAME.fullmatch(file_name)
        if not named:
            raise InputError(f"{self.place}: a prompt file is named NAME.vN.jinja, such as order.v1.jinja.")
        self.name, self.version = named["name"], int(named["version"])
        self.ref = f"{self.name}.v{self.version}"
        self.sha256 = hashlib.sha256(source.encode()).hexdigest()
        parts = _PARTS.fullmatch(source)
        if not parts:
            raise InputError(f"{self.place}: no header. Begin with 'inputs' and 'answer' between two --- lines.")
        self._header_line = source.count("\n", 0, parts.start("header"))
        self.body, self.body_line = parts["body"], source.count("\n", 0, parts.start("body"))
        self.header = self._read_header(parts["header"])
        self.inputs, self.answer = self.header.inputs, self.header.answer
        self._template, self.variables = self._compile()

    @cached_property
    def tree(self) -> jinja2.nodes.Template:
        return _JINJA.parse(self.body)

    def render(self, inputs: Mapping[str, Any]) -> Question:
        """Fill the template. Inputs are values, never templates; images are attached, never printed."""
        values = {name: self._checked(name, inputs.get(name)) for name in self.inputs}
        answer = self.answer
        if answer.options_from:
            answer = answer.lettered(values[answer.options_from])
            values[answer.options_from or ""] = list(answer.texts)
        if counted := answer.count_from or answer.each:
            answer = answer.model_copy(update={"count": len(values[counted])})
        frames: list[Frame] = []
        for name, kind in self.inputs.items():
            if kind == "images":
                frames += values[name]
                values[name] = [_Attached()] * len(values[name])
        try:
            text = self._template.render(values).strip()
        except Exception as error:  # a template can raise whatever its expressions raise
            raise InputError(f"{self.place}: the template failed: {error}.") from None
        return Question(text, tuple(frames), answer)

    def _checked(self, name: str, value: Any) -> Any:
        kind = self.inputs[name]
        if value is None and name in self.header.optional:
            return "" if kind == "text" else []
        if kind == "text" and isinstance(value, str):
            return value
        if kind != "text" and isinstance(value, list | tuple):
            filled = kind == "texts" or value or name in self.header.optional
            if filled and all(isinstance(one, str if kind == "texts" else Frame) for one in value):
                return list(value)
        wanted = {"text": "a string", "texts": "a list of strings", "images": "frames, such as item.frames"}
        raise InputError(f"{self.place}: the input '{name}' must be {wanted[kind]}, not {value!r:.60}.")

    def _read_header(self, text: str) -> Header:
        try:
            raw = yaml.safe_load(text)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = self._header_line + 1 + (mark.line if mark else 0)
            cause = getattr(error, "problem", error)
            raise InputError(
                f"{self.place}, line {line}: the header is not valid YAML ({cause}). Quote text that holds ':'."
            ) from None
        try:
            return Header.model_validate(raw)
        except ValidationError as error:
            if any("options" in e["loc"] and e["type"] == "string_type" for e in error.errors()):
                cause = "YAML reads unquoted yes, no, true, false and numbers as values. Write ['yes', 'no']"
            else:
                known = [*Header.model_fields, *Answer.model_fields, *Entailment.model_fields]
                cause = explain(error, known).rstrip(".")
            raise InputError(f"{self.place}, header: {cause}.") from None

    def _compile(self) -> tuple[jinja2.Template, frozenset[str]]:
        try:
            template, variables = _compiled(self.body)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{self.place}, line {self.body_line + error.lineno}: {error.message}") from None
        if unknown := variables - set(self.inputs):
            raise InputError(
                f"{self.place}: the template uses '{min(unknown)}', which is not declared. "
                "Add it to 'inputs' in the header."
            )
        if not self.body.strip():
            raise InputError(f"{self.place}: the template is empty. Write the question under the header.")
        return template, variables


@lru_cache(maxsize=256)  # every run folder has its own copy of its prompts
def _compiled(body: str) -> tuple[jinja2.Template, frozenset[str]]:
    template = _JINJA.from_string(body)
    template.globals = dict(template.globals)  # each rendering copies them, and Jinja's ChainMap is slow to copy
    return template, frozenset(meta.find_undeclared_variables(_JINJA.parse(body)))


class _Attached:
    """Stands for an image in a template, which may count it but not print it."""

    def __repr__(self) -> str:
        raise ValueError("images are attached to the message, and cannot be printed")


def _printable(value: Any) -> Any:
    """Keep None, NaN and objects (whose text holds a memory address) out of a prompt."""
    if isinstance(value, list) and all(isinstance(one, str) for one in value):
        return "\n".join(value)
    if isinstance(value, str | int | jinja2.Undefined) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(f"{value!r:.40} is not text")


# What these filters print is part of every released prompt that uses them, so it must never change.
def _tagged(text: str | list[str], tag: str) -> str:
    """Wrap text, unchanged, in tags that it cannot close."""
    text = str(_printable(text))
    if f"</{tag}".casefold() in text.casefold():
        tag = f"{tag}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return f"<{tag}>\n{text}\n</{tag}>"


def _lettered(options: Sequence[str]) -> str:
    """One `A. text` line for each option; a line break inside one cannot forge another."""
    return "\n".join(f"{ascii_uppercase[n]}. {' '.join(text.split())}" for n, text in enumerate(options))


def _numbered(entries: Sequence[str]) -> str:
    """One `1. text` line for each entry; a line break inside one cannot forge another."""
    if isinstance(entries, str):
        raise ValueError("'numbered' takes an input of type texts")
    return "\n".join(f"{n}. {' '.join(text.split())}" for n, text in enumerate(entries, 1))


_JINJA = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined, finalize=_printable, trim_blocks=True, lstrip_blocks=True
)
_JINJA.filters |= {"tagged": _tagged, "lettered": _lettered, "numbered": _numbered}
del _JINJA.filters["random"], _JINJA.globals["lipsum"]  # they would change the key on every run
