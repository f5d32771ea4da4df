"""The progress bar, on standard error. It shows only in a terminal or a notebook."""

import sys
from typing import Self

from framejury.runs.ledger import Ledger
from framejury.schemas.settings import FolderSettings


class Progress:
    def __init__(self, rows: int, ledger: Ledger, settings: FolderSettings) -> None:
        self._ledger, self._bar = ledger, None
        if settings.progress and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            self._bar = tqdm(total=rows, unit="row", leave=False, miniters=0, dynamic_ncols=True, smoothing=0)

    def advance(self, rows: int) -> None:
        if self._bar is not None:
            ledger = self._ledger
            cost = "cost unknown" if ledger.spent is None else f"${ledger.spent:.2f}"
            self._bar.set_postfix_str(f"{ledger.sent:,} calls, {ledger.cached:,} cached, {cost}", refresh=False)
            self._bar.update(rows)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
