"""Finding a prompt by name, by name and version, or by path."""

from functools import cache
from pathlib import Path

from framejury.prompts.prompt import FILE_NAME, Prompt
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.text import read_text

SHIPPED = Path(__file__).parent


def is_path(ref: str | Path) -> bool:
    return isinstance(ref, Path) or ref.endswith(".jinja") or Path(ref).name != ref


def find(ref: str | Path) -> Prompt:
    """`support` is the newest shipped version, `support.v1` that version, and a path that file."""
    return load(Path(ref)) if is_path(ref) else _shipped(str(ref))


def load(path: Path) -> Prompt:
    # Git on Windows rewrites line ends; that must not make another prompt of it.
    return Prompt(path.name, read_text(path).replace("\r\n", "\n").replace("\r", "\n"), str(path))


def files(folder: Path = SHIPPED) -> list[Path]:
    """A folder's prompt files, by name and then by version."""

    def order(path: Path) -> tuple[str, int]:
        named = FILE_NAME.fullmatch(path.name)
        return (named["name"], int(named["version"])) if named else (path.name, 0)

    return sorted(folder.glob("*.jinja"), key=order)


@cache
def _shipped(ref: str) -> Prompt:
    known = {name: path for path in files() for name in (path.stem.rpartition(".")[0], path.stem)}
    if ref not in known:
        raise InputError(f"No shipped prompt is named '{ref}'; give your own by path. {suggest(ref, known)}")
    return Prompt(known[ref].name, known[ref].read_text("utf-8"))
