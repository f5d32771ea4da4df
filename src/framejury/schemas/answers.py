"""The kinds of answer that a prompt can declare, the JSON schema sent for each, and how a classifier gives one."""

from collections.abc import Mapping, Sequence
from functools import cache
from string import Formatter, ascii_uppercase
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)

from framejury.schemas.errors import InputError

Value = bool | int | float | str | list[str] | dict[str, Any]

BRIEF = "At most 15 words."  # an entry's reason; the reasons are most of what a packed call costs
_FACTS_PER_SENTENCE = 3
_CLOSED = ConfigDict(extra="forbid")
_ONE_SCORE = {"dimensions": (), "each": None, "count": None}
_KEYS = {
    "choice": {"options", "options_from", "none_option", "synonyms"},
    "scale": {"min", "max", "dimensions"},
    "list": {"count_from"},
    "fields": {"fields"},
}


class Answer(BaseModel):
    """The `answer` of a prompt's header."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["bool", "choice", "scale", "list", "text", "fields"]
    options: tuple[str, ...] = ()
    options_from: str | None = None
    none_option: str | None = None  # listed after the options of `options_from`
    # Another word and its option. Like `fields`, a mapping in a header and pairs here, so that an answer can be hashed.
    synonyms: tuple[tuple[str, str], ...] = Field(default=(), exclude=True)  # no part of what a protocol reads
    min: StrictInt = 0
    max: StrictInt = 0
    dimensions: tuple[str, ...] = ()
    fields: tuple[tuple[str, "Answer"], ...] = ()
    count_from: str | None = None  # a list must have one entry for each of this input's
    each: str | None = None  # one answer for each entry of this input
    reason: bool = True
    count: int | None = None  # set for each row, never by a header
    texts: tuple[str, ...] = ()  # what each letter stands for; set by `lettered`, never by a header

    @field_validator("fields", "synonyms", mode="before")
    @classmethod
    def _as_pairs(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("write it as a mapping, {NAME: ...}")
        if any(isinstance(one, bool) for pair in given.items() for one in pair):
            raise ValueError("YAML reads unquoted yes, no, true and false as values. Write 'yes'")
        return [(str(name), value) for name, value in given.items()]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        shared = {"type", "reason"} if self.type == "list" else {"type", "reason", "each"}
        if stray := self.model_fields_set - shared - _KEYS.get(self.type, set()):
            raise ValueError(f"a {self.type} answer takes no '{min(stray)}'")
        if self.type == "choice" and (len(self.options) < 2) == (self.options_from is None):
            raise ValueError("a choice needs either two or more 'options', or 'options_from'")
        if self.none_option and not self.options_from:
            raise ValueError("'none_option' goes with 'options_from'")
        if self.type == "scale" and not ({"min", "max"} <= self.model_fields_set and self.min < self.max):
            raise ValueError("a scale needs 'min' and a greater 'max'")
        names = [name.strip().casefold() for name in self.options + self.dimensions]
        if len(set(names)) < len(names) or "" in names:
            raise ValueError("options and dimensions need distinct, non-empty names")
        return self

    @model_validator(mode="after")
    def _has_sound_synonyms(self) -> Self:
        taken = {"", *(option.strip().casefold() for option in self.options)}
        for word, option in self.synonyms:
            if option not in self.options:
                raise ValueError(f"the synonym '{word}' stands for '{option}', which is not among the 'options'")
            if word.strip().casefold() in taken:
                raise ValueError(f"the synonym '{word}' is empty, or repeats an option or a synonym")
            taken.add(word.strip().casefold())
        return self

    @model_validator(mode="after")
    def _has_sound_fields(self) -> Self:
        if self.type == "fields" and not self.fields:
            raise ValueError("it needs 'fields', such as {correct: {type: bool}, score: {type: scale, min: 0, max: 5}}")
        taken = {"", "answer", "reason"}
        for name, part in self.fields:
            if (key := name.strip().casefold().replace(" ", "_")) in taken:
                raise ValueError(f"'{name}' cannot name a field. Use distinct names, other than 'answer' and 'reason'")
            taken.add(key)
            if part.type not in ("bool", "choice", "scale"):
                raise ValueError(f"the field '{name}' is a {part.type}. Make it a bool, a choice or a scale")
            if stray := part.model_fields_set - {"type", "options", "synonyms", "min", "max"}:
                raise ValueError(f"the field '{name}' takes no '{min(stray)}'")
        return self

    @property
    def parts(self) -> dict[str, "Answer"]:
        """The answer of each field or dimension, which is voted on by itself. Empty for an answer with one value."""
        if self.dimensions:
            return dict.fromkeys(self.dimensions, self.model_copy(update=_ONE_SCORE))
        return dict(self.fields)

    @property
    def leaves(self) -> list["Answer"]:
        """Its parts, or else itself."""
        return list(self.parts.values()) or [self]

    @property
    def spellings(self) -> tuple[str, ...]:
        """A choice's options, and then their synonyms."""
        return (*self.options, *dict(self.synonyms))

    @property
    def closed(self) -> bool:
        """Whether a panel can vote on it."""
        return self.type not in ("list", "text")

    def lettered(self, texts: Sequence[str]) -> "Answer":
        """This `options_from` answer for one row: `options` become letters, and `texts` their meanings."""
        texts = (*texts, self.none_option) if self.none_option else tuple(texts)
        if not 2 <= len(texts) <= len(ascii_uppercase):
            raise InputError(f"'{self.options_from}' gives {len(texts)} options; a choice takes 2 to 26.")
        return self.model_copy(update={"options": tuple(ascii_uppercase[: len(texts)]), "texts": texts})

    def single(self) -> "Answer":
        """The answer for one entry of an `each` answer. Any other answer is its own."""
        return self.model_copy(update={"each": None, "count": None}) if self.each else self

    def spec(self) -> dict[str, Any]:
        """What enters the cache key. A field added later must stay out of it while unused."""
        spec: dict[str, Any] = {"type": self.type, "reason": self.reason}
        if self.type == "scale":
            spec |= {"min": self.min, "max": self.max}
        for name in ("options", "dimensions", "texts"):
            if values := getattr(self, name):
                spec[name] = list(values)
        spec |= {name: value for name in ("count", "each") if (value := getattr(self, name)) is not None}
        if self.none_option:
            spec["none_option"] = True
        # Lists, since the order shapes the schema and a key's hash ignores a mapping's order.
        if self.synonyms:
            spec["synonyms"] = [list(pair) for pair in self.synonyms]
        if self.fields:
            spec["fields"] = [[name, part.spec()] for name, part in self.fields]
        return spec

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Answer":
        """Enough of the answer to read a stored reply."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in spec.items()
        }
        fields["none_option"] = fields["texts"][-1] if "none_option" in spec else None
        fields["synonyms"] = tuple(map(tuple, spec.get("synonyms", ())))
        fields["fields"] = tuple((name, cls.from_spec(part)) for name, part in spec.get("fields", ()))
        return cls.model_construct(**fields)

    def response_model(self) -> Any:
        """The pydantic model of a well-formed reply, the reason first."""
        return _response_model(self.model_copy(update={"texts": ()}))


def stand_in(answer: Answer, subject: str) -> Any:
    """A value in place of a reply; for an `each` answer, a list with one for each entry."""
    if answer.each:
        return [stand_in(answer.single(), f"{n}: {subject}") for n in range(answer.count or 0)]
    if answer.type == "list":
        return [f"{n}: {subject[:80]}" for n in range(answer.count or _FACTS_PER_SENTENCE)]
    if parts := answer.parts:
        return {name: stand_in(part, subject) for name, part in parts.items()}
    if answer.type == "scale":
        return answer.min
    if answer.type == "choice":
        return answer.options[0]
    return False if answer.type == "bool" else subject  # "false" takes the longer branch of mfactsum


@cache
def _response_model(answer: Answer, brief: bool = False) -> type[BaseModel]:
    if answer.each:  # keyed by number, so that a skipped entry cannot shift the others
        numbers = [str(n + 1) for n in range(answer.count or 0)]
        entries = _object("Entries", dict.fromkeys(numbers, _inline(_response_model(answer.single(), brief=True))))
        return create_model("Judgment", __config__=_CLOSED, answer=(entries, ...))
    fields: dict[str, Any] = {"reason": (str, Field(description=BRIEF) if brief else ...)} if answer.reason else {}
    return create_model("Judgment", __config__=_CLOSED, **fields, answer=(_kind(answer), ...))


def _kind(answer: Answer) -> Any:
    if parts := answer.parts:
        return _object("Fields" if answer.fields else "Scores", {name: _kind(part) for name, part in parts.items()})
    if answer.type == "choice":  # with its synonyms, or a server would bar the very words that the prompt asks for
        return Literal[answer.spellings]
    point = Annotated[int, Field(ge=answer.min, le=answer.max)]
    kind: Any = {"bool": bool, "scale": point, "list": list[str], "text": str}[answer.type]
    return kind if answer.count is None else Annotated[kind, Field(min_length=answer.count, max_length=answer.count)]


def _object(title: str, kinds: Mapping[str, Any]) -> Any:
    # Aliases, since a key need not be an identifier.
    fields: dict[str, Any] = {f"d{n}": (kind, Field(alias=key)) for n, (key, kind) in enumerate(kinds.items())}
    return _inline(create_model(title, __config__=_CLOSED, **fields))


def _inline(model: type[BaseModel]) -> Any:
    """Not every server follows $ref."""
    return Annotated[model, WithJsonSchema(model.model_json_schema())]


# How a question is put to an entailment classifier, which reads a premise and a hypothesis and no prompt.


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
