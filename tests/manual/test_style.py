"""Rules of style that no linter holds."""

import ast
import inspect
import re
import sys
import tomllib
from functools import cached_property
from pathlib import Path

import pytest

import framejury

SOURCE = Path(framejury.__file__).parent
GIVE_BOOLS = {"bool", "any", "all", "isinstance", "issubclass", "hasattr", "callable", "startswith", "endswith"}
GIVE_BOOLS |= {"exists", "is_file", "is_dir", "isdisjoint", "issubset", "issuperset", "isdigit", "isalpha", "isascii"}


def is_sequence(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.JoinedStr | ast.List | ast.ListComp | ast.Tuple)


def is_bool(node):
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bool()):
            return True
        case ast.BoolOp(values=values):
            return any(map(is_bool, values))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in GIVE_BOOLS
    return False


def multiplied_by_a_bool(code):
    """The lines on which a string, list or tuple is multiplied by something that is plainly a bool."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        if any(is_sequence(a) and is_bool(b) for a, b in [(node.left, node.right), (node.right, node.left)])
    ]


def documented(thing):
    """Dataclasses and named tuples are given their signature as a docstring, which does not count."""
    text = (thing.__doc__ or "").strip()
    return bool(text) and not (inspect.isclass(thing) and text.startswith(f"{thing.__name__}("))


def undocumented(name, thing):
    if not documented(thing):
        yield name
    ours = [base for base in getattr(thing, "__mro__", ()) if base.__module__ == thing.__module__ or is_ours(base)]
    members = {key: value for base in reversed(ours) for key, value in vars(base).items() if not key.startswith("_")}
    for key, member in members.items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if (is_method or isinstance(member, property | cached_property)) and not documented(member):
            yield f"{name}.{key}"


def is_ours(kind):
    return kind.__module__.startswith("framejury.")


@pytest.mark.parametrize(
    "code", ['"s" * (n != 1)', '["partial"] * any(missing)', "(not ok) * (1,)", 'f"{x}" * (a and b > 1)']
)
def test_multiplying_by_a_bool_is_recognised(code):
    assert multiplied_by_a_bool(f'"-" * len(text) + [0] * (n or 1) + 2 * (n > 1)\n{code}') == [2]


def test_a_missing_docstring_is_recognised():
    class Base:
        def bare(self): ...

    class Sample(Base):
        @property
        def size(self): ...

        @classmethod
        def told(cls):
            """It has one."""

        def _private(self): ...

    assert list(undocumented("Sample", Sample)) == ["Sample", "Sample.bare", "Sample.size"]


def test_no_string_or_list_is_multiplied_by_a_bool():
    found = [
        f"{path.relative_to(SOURCE)}:{line}"
        for path in sorted(SOURCE.rglob("*.py"))
        for line in multiplied_by_a_bool(path.read_text("utf-8"))
    ]
    assert not found, f"Write 'x if condition else ...' at {', '.join(found)}"


def test_every_public_name_has_a_docstring():
    found = [lacking for name in framejury.__all__ for lacking in undocumented(name, getattr(framejury, name))]
    assert not found, f"Write a docstring for {', '.join(found)}"


def imported(code):
    """The top-level names that the code imports, inside functions too."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_is_declared():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name not in ("dev", "bench")]
    required = [line for lines in [project["dependencies"], *extras] for line in lines]
    declared = {re.match(r"[\w-]+", line)[0].lower().replace("-", "_") for line in required}
    packages = {"PIL": "pillow", "yaml": "pyyaml", "distributed": "dask", "cv2": "opencv_python_headless"}
    used = {packages.get(name, name) for path in SOURCE.rglob("*.py") for name in imported(path.read_text("utf-8"))}
    assert {"numpy", "torch"} <= used
    assert used - declared - sys.stdlib_module_names == set(), "Declare these in pyproject.toml"
