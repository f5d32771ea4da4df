"""A paper's tables as the page gets them: printed as in its LaTeX, with the rows that each figure rests on."""

from collections.abc import Mapping, Sequence
from typing import Any

from framejury.reports.paper import Paper
from framejury.reports.paper.tables import MARK, UNLIKE, Cell, Origin, Row
from framejury.runs.stored import StoredRun


def printed(papers: Mapping[str, Paper], runs: Sequence[StoredRun]) -> list[dict[str, Any]]:
    """`papers` go by the names of their files. A run is given by its place in `runs`."""

    def origin(one: Origin) -> dict[str, Any]:
        metric, category = one.column.metric.name, one.column.category
        run, system = one.column.runs.homes[metric, category, one.system]
        place = {"run": runs.index(run), "system": system, "metric": metric, "category": category}
        return place | {"title": one.column.full_title, "value": one.value}

    def cell(one: Cell) -> dict[str, Any]:
        rival = one.marked and len(one.origins) == 1
        return {
            **{name: getattr(one, name) for name in ("value", "below", "best", "second", "is_text")},
            "mark": MARK if one.marked else UNLIKE if one.unlike else "",
            "origins": [origin(own) for own in one.origins],
            "rival": origin(one.origins[0]._replace(system=one.against)) if rival else None,
        }

    def row(one: Row) -> dict[str, Any]:
        """A citation's key is shown only as a quoted row's source. That of another row may name the authors."""
        source = f"{one.source} [{one.cite}]" if one.source and one.cite else one.source
        return {"system": one.system, "source": source, "group": one.group, "cells": list(map(cell, one.cells))}

    return [
        {"name": name, "corner": table.corner, "heads": table.stacked, "caption": table.caption, "note": table.note}
        | {"rows": list(map(row, table.rows)), "quoted": list(map(row, table.quoted))}
        for name, paper in papers.items()
        for table in paper.tables
    ]
