"""Finding prompts by name or path, and auditing them: the lock that keeps a released version from changing."""

import difflib
import json
import logging
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from jinja2 import nodes

from framejury.files import read_text
from framejury.prompts.prompt import FILE_NAME, Prompt
from framejury.schemas.errors import InputError, suggest

# Finding a prompt by name, by name and version, or by path.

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


# Auditing prompts: the lock that keeps a released version from changing, a lint, and a diff.

LOCK = "prompts.lock"
LOCK_FORMAT = 1


def locked(folder: Path) -> dict[str, str]:
    """The hash of each locked file, by name."""
    path = folder / LOCK
    if not path.exists():
        return {}
    try:
        lock = json.loads(read_text(path))
        if lock["format"] != LOCK_FORMAT:
            raise InputError(f"{path} is from a newer framejury. Upgrade to read it.")
        return dict(lock["prompts"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a lock file. Restore it from version control.") from None


def broken_lock(prompt: Prompt, folder: Path) -> str | None:
    if locked(folder).get(prompt.file_name, prompt.sha256) == prompt.sha256:
        return None
    names = (FILE_NAME.fullmatch(path.name) for path in files(folder))
    newest = max(int(named["version"]) for named in names if named and named["name"] == prompt.name)
    return (
        f"{prompt.place} has changed since it was locked. Restore it, and save your edit as the next version, "
        f"{prompt.name}.v{newest + 1}.jinja."
    )


def find_checked(ref: str | Path) -> Prompt:
    """A prompt to run. It is refused if it was edited since it was locked, or hides a needed input from the judge."""
    prompt = find(ref)
    if is_path(ref):
        if problem := broken_lock(prompt, Path(ref).parent):
            raise InputError(problem)
        if hidden := [name for name in _unused(prompt) if name not in prompt.header.optional]:
            raise InputError(
                f"{prompt.place}: the judge would never see the input '{hidden[0]}'. Add {{{{ {hidden[0]} }}}} to the "
                f"text. To leave it out on purpose, add 'optional: [{hidden[0]}]' to the header."
            )
        for warning in lint(prompt):
            logging.getLogger("framejury").warning(warning)
    return prompt


def check(folder: Path) -> tuple[list[Prompt], list[str]]:
    """A folder's sound prompts, and the problems with the others."""
    paths = files(folder)
    gone = locked(folder).keys() - {path.name for path in paths}
    if not paths and not gone:
        raise InputError(f"{folder} holds no prompt files. They are named NAME.vN.jinja.")
    sound: list[Prompt] = []
    problems = [f"{folder / name} is locked, but missing. Restore it." for name in sorted(gone)]
    for path in paths:
        try:
            prompt = load(path)
        except InputError as error:
            problems.append(str(error))
            continue
        found = [*filter(None, [broken_lock(prompt, folder)]), *lint(prompt)]
        problems += found
        sound += [] if found else [prompt]
    return sound, problems


def lock(folder: Path, prompts: list[Prompt]) -> list[str]:
    """Add prompts to the folder's lock, and return the names that are new. An entry is never replaced."""
    before = locked(folder)
    after = {prompt.file_name: prompt.sha256 for prompt in prompts} | before
    if after != before:
        text = json.dumps({"format": LOCK_FORMAT, "prompts": after}, indent=2, sort_keys=True)
        try:
            (folder / LOCK).write_text(text + "\n", "utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {folder / LOCK} ({error.strerror}).") from None
    return sorted(after.keys() - before.keys())


def lint(prompt: Prompt) -> Iterator[str]:
    """Mistakes that still render, and so would give numbers for a question that was never asked."""
    for name in _unused(prompt):
        yield f"{prompt.place}: the input '{name}' is never used. Add {{{{ {name} }}}}, or remove it from 'inputs'."
    if (each := prompt.answer.each) in prompt.variables and not _numbers(prompt.tree, each):
        yield f"{prompt.place}: the answers go by number, but '{each}' has none. Write {{{{ {each} | numbered }}}}."
    for text in prompt.tree.find_all(nodes.TemplateData):
        for unfilled in re.finditer(r"\{\s*([A-Za-z_]\w*)\s*\}", text.data):
            line = prompt.body_line + text.lineno + text.data.count("\n", 0, unfilled.start())
            yield f"{prompt.place}, line {line}: {unfilled[0]} is sent as it stands. Write {{{{ {unfilled[1]} }}}}."


def _unused(prompt: Prompt) -> list[str]:
    used = {*prompt.variables, prompt.answer.count_from}
    return [name for name, kind in prompt.inputs.items() if kind != "images" and name not in used]


def _numbers(tree: nodes.Template, name: str) -> bool:
    """Whether the input goes through `numbered`, or through a loop that uses `loop.index`."""
    shown: list[nodes.Node] = [one for one in tree.find_all(nodes.Filter) if one.name == "numbered"]
    shown += [one for one in tree.find_all(nodes.For) if any(a.attr == "index" for a in one.find_all(nodes.Getattr))]
    return any(used.name == name for one in shown for used in one.find_all(nodes.Name))


def diff(one: Prompt, other: Prompt) -> str:
    before, after = one.source.splitlines(), other.source.splitlines()
    return "\n".join(difflib.unified_diff(before, after, one.place, other.place, lineterm=""))
