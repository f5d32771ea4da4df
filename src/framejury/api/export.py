"""A run's tables as CSV or Parquet."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from framejury.data.delimited import guarded
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, missing_extra, suggest
from framejury.schemas.files import OutputFiles

TABLES = ("scores", "votes", "summary")


def export(
    run: str | PathLike[str], out: str | PathLike[str], *, table: str = "scores", overwrite: bool = False
) -> int:
    """Write a run's `scores`, `votes` or `summary` to a .csv or .parquet file, and return the number of rows.

    It takes `overwrite` to replace a file that `export` did not write, or that was edited since.
    """
    out, stored = Path(out).expanduser(), StoredRun(Path(run)).complete()
    if table not in TABLES:
        raise InputError(f"A run has no table '{table}'. {suggest(table, TABLES)}")
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{out}: the file's name must end in .csv or .parquet.")
    frame = getattr(Run(stored.document("summary.json"), stored.path), table)
    frame = frame.drop(columns=["counts", "missing"], errors="ignore")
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
    return len(frame)


def _spelt(value: Any) -> str | None:
    if value is None or value != value:
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
