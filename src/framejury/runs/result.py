"""What the Python API returns, and `export`, which writes its tables as CSV or Parquet."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from framejury.data.readers.delimited import guarded
from framejury.files import OutputFiles
from framejury.runs.stored import Damaged, StoredRun
from framejury.schemas.errors import InputError, missing_extra, suggest

if TYPE_CHECKING:
    import pandas as pd

TABLES = ("scores", "votes", "summary")
_SCORE_COLUMNS = ["id", "system", "metric", "value", "status", "flags", "group", "rater"]
_VOTE_COLUMNS = ["id", "system", "step", "subject", "model", "sample", "value", "reason", "status", "call"]
_COUNTS = ("seeds", "ids", "test_set", "rotation", "entry")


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

    def __init__(self, document: dict[str, Any], path: Path | None, stored: StoredRun | None = None) -> None:
        super().__init__(document)
        self.path = path
        # Read now and parsed on demand, since the folder may be overwritten by then.
        self._files: dict[str, bytes] = {}
        self._damage: Damaged | None = None  # `replay` returns a damaged run too, but not its tables
        try:
            stored = stored or (StoredRun(path) if path else None)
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


def export(
    run: str | PathLike[str], out: str | PathLike[str], *, table: str = "scores", overwrite: bool = False
) -> int:
    """Write a run's `scores`, `votes` or `summary` to a .csv or .parquet file, and return the number of rows.

    It takes `overwrite` to replace a file that `export` did not write, or that was edited since.
    """
    from framejury.runs.signature import warn_of_corrections  # it loads every protocol
    from framejury.runs.summary import stored_results

    out, stored = Path(out).expanduser(), StoredRun(Path(run)).complete()
    if table not in TABLES:
        raise InputError(f"A run has no table '{table}'. {suggest(table, TABLES)}")
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{out}: the file's name must end in .csv or .parquet.")
    frame = getattr(Run({"results": stored_results(stored)}, stored.path), table)
    frame = frame.drop(columns=["counts", "missing", "bounds", "parts", "categories"], errors="ignore")
    frame = frame.astype({name: "Int64" for name in _COUNTS if name in frame})  # a gap would turn 3 into 3.0
    if table == "votes":  # true, 4 and "B" share a column
        frame["value"] = frame["value"].astype(object).map(_spelt)
    if table == "scores":
        frame["flags"] = frame["flags"].map(" ".join)
    with OutputFiles("export", [out], overwrite).drafts() as [draft]:
        if out.suffix.lower() == ".parquet":
            try:
                frame.to_parquet(draft, index=False)
            except ImportError:
                raise missing_extra("Parquet", "parquet") from None
        else:  # with a byte-order mark, or Excel would garble the accents
            frame = frame.map(lambda cell: guarded(cell) if isinstance(cell, str) else cell)
            frame.to_csv(draft, index=False, encoding="utf-8-sig")
    warn_of_corrections([stored])
    return len(frame)


def _spelt(value: Any) -> str | None:
    if value is None or value != value:
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
