"""The progress of a run: its rows, with its calls and their cost."""

from functools import partial

from framejury.runs.call_totals import CallTotals
from framejury.schemas.progress import Display
from framejury.schemas.settings import FolderSettings


class Progress(Display):
    def __init__(self, rows: int, totals: CallTotals, settings: FolderSettings) -> None:
        super().__init__(rows, "row", settings.progress, partial(_calls, totals))


def _calls(totals: CallTotals) -> str:
    cost = "cost unknown" if totals.spent is None else f"${totals.spent:.2f}"
    return f"{totals.sent:,} calls, {totals.cached:,} cached, {cost}"
