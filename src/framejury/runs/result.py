"""What the Python API returns."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from framejury.runs.stored import Damaged, StoredRun

if TYPE_CHECKING:
    import pandas as pd

_SCORE_COLUMNS = ["id", "system", "metric", "value", "status", "flags", "group", "rater"]
_VOTE_COLUMNS = ["id", "system", "step", "subject", "model", "sample", "value", "reason", "status", "call"]


class Outcome:
    """What any command found."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return self._document

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row for each figure, with its interval."""
        import pandas as pd

        return pd.DataFrame(self._document["results"])

    @property
    def ok(self) -> bool:
        """False where the command line would exit 1: coverage is under the floor, or a check failed."""
        return bool(self._document.get("ok", True))

    @property
    def warnings(self) -> list[str]:
        """What a reader of the figures has to know."""
        return list(self._document.get("warnings", ()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.summary}"


class Run(Outcome):
    """A finished run. `path` is its folder, or None after a dry run."""

    def __init__(self, document: dict[str, Any], path: Path | None) -> None:
        super().__init__(document)
        self.path = path
        # Read now and parsed on demand, since the folder may be overwritten by then.
        self._files: dict[str, bytes] = {}
        self._damage: Damaged | None = None  # `replay` returns a damaged run too, but not its tables
        try:
            stored = StoredRun(path) if path else None
            names = ("scores.jsonl", "votes.jsonl")
            self._files = {name: stored.content(name) for name in names if stored and stored.has(name)}
        except Damaged as error:
            self._damage = error

    @property
    def signature(self) -> str:
        """One line of all that changes the scores' meaning."""
        return str(self._document["signature"])

    @property
    def cost_usd(self) -> float | None:
        """What this run spent, cached replies being free. None if a price is unknown."""
        cost: float | None = self._document["cost_usd"]
        return cost

    @property
    def calls(self) -> dict[str, int]:
        """How many calls were `sent`, `cached` and `failed`."""
        return dict(self._document["calls"])

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """One row for each id, system and metric."""
        return self._table("scores.jsonl", _SCORE_COLUMNS)

    @cached_property
    def votes(self) -> "pd.DataFrame":
        """One row for each vote requested, failed ones included."""
        return self._table("votes.jsonl", _VOTE_COLUMNS)

    def __fspath__(self) -> str:
        return str(self.path)

    def _table(self, name: str, columns: list[str]) -> "pd.DataFrame":
        import pandas as pd

        if self._damage:
            raise self._damage
        rows = [from_json(line) for line in self._files.pop(name, b"").splitlines()]
        return pd.DataFrame(rows, columns=None if rows else columns)
