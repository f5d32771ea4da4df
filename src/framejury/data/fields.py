"""Checking one cell against the kind of value that is needed."""

from pathlib import Path
from typing import Any

from framejury.schemas.errors import InputError
from framejury.schemas.item import Kind

# The kinds of the fields that framejury knows by name, for protocols that declare none.
KNOWN: dict[str, Kind] = {
    "candidate": "text",
    "captions": "texts",
    "claims": "texts",
    "references": "texts",
    "facts": "texts",
    "transcript": "text",
    "action": "text",
    "progress": "labels",
    "frames": "images",
}


def label(name: str, value: Any) -> str:
    """An id, system or group. 7, 7.0 and "7" are the same one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise InputError(f"'{name}' holds {value!r:.40}. Give a name or a number.")
    return text(name, value).strip()


def text(name: str, value: Any) -> str:
    if name == "transcript" and isinstance(value, list | tuple):
        return "\n".join(texts("transcript lines", value))
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"'{name}' holds {value!r:.40}. Give one piece of text.")
    try:
        str(value).encode()
    except UnicodeEncodeError:
        raise InputError(f"'{name}' holds half of a character, as when an emoji is cut. Remove it.") from None
    return str(value)


def texts(name: str, value: Any) -> list[str]:
    found = [text(name, one) for one in _listed(value)]
    # A blank caption keeps its place beside its frame. Elsewhere a blank is only padding.
    return [one for one in found if one.strip()] if name in ("references", "claims", "facts") else found


def labels(name: str, value: Any) -> list[int]:
    if not all(one in (0, 1, "0", "1") for one in _listed(value)):
        raise InputError(f"'{name}' holds {value!r:.40}. Give a list of 0s and 1s.")
    return [int(one) for one in _listed(value)]


def paths(name: str, value: Any, folder: Path) -> list[Path]:
    found = [str(one) if isinstance(one, Path) else text(name, one) for one in _listed(value)]
    if any("://" in one for one in found):
        raise InputError(f"'{name}' holds a URL, which is never fetched. Download the file and give its path.")
    return [folder / one for one in found]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
