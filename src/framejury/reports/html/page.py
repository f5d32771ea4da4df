"""The file itself: the assets and the data in one document that may load nothing, and names nobody."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from pydantic_core import to_json

from framejury.runs.privacy import Scrubber, models_named_by_path, public_vote
from framejury.runs.records import Record
from framejury.runs.stored import StoredRun


class Privacy:
    """What the page leaves out, so that it can go to a double-blind review. `names` are what it calls the runs."""

    def __init__(self, runs: Sequence[StoredRun], names: Sequence[str]) -> None:
        systems = [result["system"] for run in runs for result in run.document("summary.json")["results"]]
        self.scrubber = Scrubber([run.manifest for run in runs], systems)
        self._runs = {str(run.path): name for run, name in zip(runs, names, strict=True) if len(run.path.parts) > 1}
        # No cache key rests on a page, so a model that is named by a path can go by its last part.
        self._models: dict[str, str] = {}
        for model in dict.fromkeys(model for run in runs for model in models_named_by_path(run.manifest)):
            short = ".../" + re.split(r"[/\\]", model.rstrip("/\\"))[-1]
            taken = short in self._models.values()
            self._models[model] = f"{short} ({len(self._models) + 1})" if taken else short

    def figures(self, value: Any) -> Any:
        """The page's data, with each warning and each failed vote in it cleaned. The rows' texts are not touched."""
        if isinstance(value, list):
            return [self.figures(one) for one in value]
        if not isinstance(value, dict):
            return value
        cleaned: Record = {name: one if name == "rows" else self.figures(one) for name, one in value.items()}
        if isinstance(value.get("warnings"), list):
            cleaned["warnings"] = [self.scrubber.message(_replaced(one, self._runs)) for one in value["warnings"]]
        return public_vote(cleaned) if {"model", "status", "reason"} <= value.keys() else cleaned

    def renamed(self, data: bytes) -> bytes:
        """JSON in UTF-8, with the models under their short names."""
        names = {_in_json(old): _in_json(new) for old, new in self._models.items()}
        return _replaced(data.decode(), names).encode() if names else data


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _replaced(text: str, names: dict[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(pattern, lambda found: names[found[0]], text) if names else text


_SCRIPTS = (
    "dom", "address", "charts", "overview", "reliability", "people", "votes", "steps", "evidence", "filters", "rows",
    "compare", "questions", "prompts", "table", "main",
)  # fmt: skip


def pack(value: Any, privacy: Privacy) -> str:
    """JSON, deflated, in base 64: small, and with no character that means anything in HTML."""
    try:
        data = to_json(value, inf_nan_mode="null")
    except ValueError:  # a reply ends in half of a surrogate pair, or a folder's name is not Unicode
        data = json.dumps(value, allow_nan=False, ensure_ascii=False).encode(errors="backslashreplace")
    return base64.b64encode(zlib.compress(privacy.renamed(data), level=3)).decode()


def save(out: Path, data: str, blocks: Sequence[str], images: Sequence[str]) -> None:
    """Each block and image has an element of its own, so that the page unpacks only what is looked at."""
    style = _asset("report.css") + _asset("views.css")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    parts = [("data", data), *((f"block-{n}", one) for n, one in enumerate(blocks))]
    parts += [(f"image-{n}", one) for n, one in enumerate(images)]
    text = Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data="\n".join(f'<script type="text/plain" id="{name}">{content}</script>' for name, content in parts),
    )
    out.write_bytes(text.encode())


def is_untouched(path: Path) -> bool:
    """Whether a file is a report that nobody has edited. A page holds the hashes of its style and its script."""
    parts = {name: f"(?P<{name}>.*?)" for name in ("style", "style_hash", "script", "script_hash")}
    parts["data"] = r'(?:<script type="text/plain" id="[\w-]+">[^<]*</script>\n?)+'
    pattern = Template(re.escape(_asset("page.html")).replace(r"\$", "$")).substitute(parts)
    found = re.fullmatch(pattern, path.read_text("utf-8", "replace"), re.DOTALL)
    return found is not None and all(_hash(found[name]) == found[f"{name}_hash"] for name in ("style", "script"))


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
