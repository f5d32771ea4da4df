"""How far each rater is. The researcher is told of each page that is left unfinished."""

import logging
from functools import cache
from typing import Any

from framejury.rating.ratings_file import RatingsFile
from framejury.rating.study import Study

log = logging.getLogger("framejury")

_MAX_LISTED = 5


class Progress:
    """Counts the saved ratings, and remembers the pages that raters left while this server ran."""

    def __init__(self, study: Study, ratings_file: RatingsFile) -> None:
        self._study, self._ratings_file = study, ratings_file
        self._due = cache(lambda at: len(study.form.cells(study.pages[at].items)))
        self._left: dict[str, dict[int, int]] = {}  # by rater and page: how many ratings it had when it was left

    def of(self, rater: str) -> dict[str, Any]:
        """`unfinished` is the first such page. `skipped` are those that the rater began, left or went past."""
        counts = [len(self._ratings_file.saved(rater, page)) for page in self._study.pages]
        unfinished = [at for at, count in enumerate(counts) if not count or count < self._due(at)]
        reached = max([*(at for at, count in enumerate(counts) if count), *self._left.get(rater, ())], default=-1)
        return {
            "total": len(counts),
            "done": len(counts) - len(unfinished),
            "unfinished": next(iter(unfinished), None),
            "skipped": [at for at in unfinished if at <= reached],
        }

    def report_left(self, rater: str, at: int) -> None:
        """Warns that the rater left this page unfinished, unless nothing has changed since the last warning."""
        count, left = self._count(rater, at), self._left.setdefault(rater, {})
        if count < self._due(at) and left.get(at) != count:
            left[at] = count
            log.warning(f"{rater} left a page unfinished: {self._described(rater, at)}.")

    def report_all(self) -> None:
        """Warns of each rater who has not finished every page."""
        for rater in dict.fromkeys([*self._ratings_file.raters(), *self._left]):
            state = self.of(rater)
            if state["done"] == state["total"]:
                continue
            pages = [self._described(rater, at) for at in state["skipped"][:_MAX_LISTED]]
            if more := len(state["skipped"]) - len(pages):
                pages.append(f"and {more:,} more")
            listed = f" Left unfinished: {', '.join(pages)}." if pages else ""
            log.warning(
                f"{rater} has finished {state['done']:,} of {state['total']:,} pages, "
                f"and can go on under the same name.{listed}"
            )

    def _count(self, rater: str, at: int) -> int:
        return len(self._ratings_file.saved(rater, self._study.pages[at]))

    def _described(self, rater: str, at: int) -> str:
        name = self._study.pages[at].items[0].id
        return f"page {at + 1} (id {name!r}, {self._count(rater, at)} of {self._due(at)} ratings saved)"
