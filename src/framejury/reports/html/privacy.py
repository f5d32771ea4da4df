"""What the page leaves out, so that it can go to a double-blind review."""

import json
import re
from collections.abc import Sequence
from typing import Any

from framejury.runs.records import Record
from framejury.runs.scrub import Scrubber, models_named_by_path, public_vote
from framejury.runs.stored import StoredRun


class Privacy:
    """`names` are what the page calls the runs."""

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
