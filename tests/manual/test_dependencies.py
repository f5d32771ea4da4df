"""An install brings every library that the source imports."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import framejury

SOURCE = Path(framejury.__file__).parent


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
