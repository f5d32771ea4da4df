"""One row of data, and what a protocol or metric needs of it."""

from collections.abc import Callable, ItemsView, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from framejury.schemas.errors import InputError

Kind = Literal["text", "texts", "lists", "images", "labels", "segments", "number"]

# What a system wrote, unless a protocol declares other fields.
CANDIDATE_FIELDS = frozenset({"candidate", "captions", "claims", "segments"})
CATEGORY = "@category"  # the field that holds a row's value of --breakdown


def _field(name: str) -> Any:
    """Quicker than `__getattr__`, which Python calls only after it has made an exception."""
    return property(lambda item: item._fields[name] if name in item._fields else item.__getattr__(name))


class Item(Mapping[str, Any]):
    """One (id, system) row. Fields read as attributes or by key: `item.candidate`, `item.get("claims")`."""

    __slots__ = ("_fields",)
    id, system, group = map(_field, ("id", "system", "group"))

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        if name == "_fields":  # unset while an item is being copied
            raise AttributeError(name)
        try:
            return self._fields[name]
        except KeyError:
            raise AttributeError(f"the row has no '{name}'; its fields are {', '.join(self)}") from None

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    # Mapping's own versions of these three are several times slower, and every row of a run goes through them.
    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def get(self, name: str, default: Any = None) -> Any:
        """The field, or `default` if the row lacks it."""
        return self._fields.get(name, default)

    def items(self) -> ItemsView[str, Any]:
        """Each field's name and value."""
        return self._fields.items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Item({self._fields!r})"


class NoTranscript(str):
    """Words for `warn` about a missing transcript. They are left out if framejury gives its own warning about that."""


@dataclass(frozen=True)
class Needs:
    """The fields that `name` reads. All are required but those in `optional` or `one_of`."""

    name: str
    fields: Mapping[str, Kind]
    optional: tuple[str, ...] = ()
    one_of: tuple[str, ...] = ()  # at least one of these
    frame_for_each: str | None = None  # the list that has one frame for each entry
    check: Callable[[Item], str | None] = lambda item: None  # gives the problem with a row, if any
    open: bool = False  # a user's own protocol may read any column
    timed: bool = False  # it takes its own frames, so a row with a video gets the video's `duration`
    judged: bool = True  # frames go to a judge, so they are limited in number and decoded before any call
    candidate: frozenset[str] = CANDIDATE_FIELDS  # what a system wrote; every other field is ground truth
    warn: Callable[[Item], str | None] = lambda item: None  # completes "N rows ...", for a row that may mislead
    levels: bool = False  # a row with a `level` counts toward METRIC@LEVEL alone
    strict: bool = False  # reading a field that is not declared is an error

    def level_of(self, item: Item) -> str:
        return str(item.get("level", "")).strip() if self.levels else ""


class DeclaredItem(Item):
    """A row as a protocol sees it. A field with no role is never loaded, and must not pass for an empty one."""

    __slots__ = ("_needs",)
    __contains__, get = Mapping.__contains__, Mapping.get  # type: ignore[assignment]  # these ask `__getitem__`

    def __init__(self, item: Item, needs: Needs) -> None:
        self._fields, self._needs = item._fields, needs

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") or name not in self else self[name]

    def __getitem__(self, name: str) -> Any:
        timing = name in ("times", "start", "end") and "images" in self._needs.fields.values()
        if not (name in self._fields or name in self._needs.fields or name == "level" or timing):
            raise InputError(
                f"'{self._needs.name}' reads the field '{name}', which has no role. Add it to 'candidate' or 'truth'."
            )
        return self._fields[name]


def texts_in(value: Any) -> list[str]:
    """Every text in a field, however deep."""
    if isinstance(value, str):
        return [value] if value else []
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for part in parts if part is not None for text in texts_in(part)]
