"""One self-contained page: the figures of some runs, and all the evidence behind them.

Python gathers the data, and the scripts in assets/ draw it. Users' text reaches the page only as compressed JSON, and
the scripts set it only as text nodes.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from framejury.analysis.differences import check_baseline
from framejury.data.bulk import uncollected
from framejury.reports.html import figures, page
from framejury.reports.html.privacy import Privacy
from framejury.reports.html.rows import Rows
from framejury.reports.html.thumbnails import Thumbnails
from framejury.runs.read_once import ReadOnce
from framejury.runs.stored import Damaged, StoredRun
from framejury.schemas.versions import VERSION

MAX_FRAMES = 500  # unless the user gives another limit
MAX_EVIDENCE = 100_000_000  # bytes of the page, for all its runs; rows past it go without prompts and raw replies


@uncollected()
def write(
    datasets: Mapping[str, Sequence[StoredRun]],
    out: Path,
    human: Any,
    baseline: str | None,
    cache: Path | None,
    frame_limit: int | Literal["all"] | None = None,
) -> None:
    """Write the page to `out`."""
    datasets = {name: [ReadOnce(run.path) for run in own] for name, own in datasets.items()}
    runs = [run for own in datasets.values() for run in own]
    tables, documents = [], []
    for run, name in zip(runs, figures.names(runs), strict=True):
        try:
            tables.append(Rows(run))
            documents.append({"name": name, **figures.about(run)})
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise Damaged(
                f"{run.path}: a record does not have the form of a run's ({type(error).__name__}: {error}). "
                "'framejury replay' finds the place."
            ) from None
    check_baseline(baseline, dict.fromkeys(system for document in documents for system in document["systems"]))
    for run, document, reliability in zip(runs, documents, figures.reliabilities(runs, human), strict=True):
        document["comparison"] = figures.between_systems(run, document["systems"], baseline)
        document["reliability"] = reliability
    privacy = Privacy(runs, [document["name"] for document in documents])
    limit = None if frame_limit == "all" else MAX_FRAMES if frame_limit is None else frame_limit
    frames = [table.frames_by_need(every=limit is None) for table in tables]
    thumbnails = Thumbnails(frames, cache, limit)
    blocks: list[str] = []
    for table, wanted, document in zip(tables, frames, documents, strict=True):
        own, bare = table.blocks(thumbnails, MAX_EVIDENCE // len(runs), privacy)
        document |= {"rows": table.index, "first_block": len(blocks), "calls": len(table.calls)}
        document["lists_in_step"] = table.lists_in_step()
        blocks += own
        document["left_out"] = [*thumbnails.left_out(wanted), *bare]
        for note in document["left_out"]:
            logging.getLogger("framejury").warning(f"{document['name']}: {note}")
    pairs = figures.between_runs(datasets, baseline)
    for pair in pairs:
        figures.add_changed_answers(pair, runs, tables, [document["name"] for document in documents])
    data = {"version": VERSION, "runs": documents, "pairs": pairs, "block": Rows.BLOCK}
    page.save(out, page.pack(privacy.figures(data), privacy), blocks, thumbnails.images)
