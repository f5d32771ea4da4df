"""The state of a study: its link, which pages each rater has, and how far the raters have come."""

import logging
import secrets
import threading
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any, Self

from platformdirs import user_state_path
from pydantic import BaseModel, Field, ValidationError

from framejury.files import replacing
from framejury.rating.forms import settled
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.study import Page, Study
from framejury.schemas.errors import counted
from framejury.schemas.hashing import digest

log = logging.getLogger("framejury")


class Link(BaseModel):
    """What the link stands for: its port, its secret and its page numbers. All three outlast a restart.

    It is kept in the user's own state folder, because ratings, runs and caches are all passed on to others.
    """

    path: Path | None = Field(None, exclude=True)
    port: int = 0
    secret: str = Field(default_factory=lambda: secrets.token_urlsafe(16))
    seed: int = 0
    shared: bool = False
    pages: list[str] = []  # each page's hash, in order
    dealt: dict[str, list[int]] = {}  # in a shared study, each rater's pages

    @classmethod
    def of(cls, ratings: Path, study: Study) -> Self:
        """The link that these ratings had. The study's pages get the numbers that they had, and new ones come last.

        An open tab sends its answers by number. So if a number would now mean something else, the secret is new.
        """
        path = user_state_path("framejury") / "links" / f"{digest(str(ratings))[:32]}.json"
        link = new = cls(seed=study.seed, shared=bool(study.per_item))
        with suppress(OSError, ValidationError):
            link = cls.model_validate_json(path.read_bytes())
        if (link.seed, link.shared) != (new.seed, new.shared) or set(link.pages) - {p.shown for p in study.pages}:
            log.warning("The study's pages have changed, so its earlier link no longer works. Send out the new one.")
            link = new
        numbers = {shown: at for at, shown in enumerate(link.pages)}
        study.pages.sort(key=lambda page: numbers.get(page.shown, len(numbers)))
        link.path, link.pages = path, [page.shown for page in study.pages]
        return link

    def save(self) -> None:
        if not self.path:
            return
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self.path) as draft:
                draft.touch(mode=0o600)
                draft.write_text(self.model_dump_json(), encoding="utf-8")
        except OSError as error:
            log.warning(f"Cannot write to {self.path.parent} ({error.strerror}), so a restart will change the link.")
            with suppress(OSError):  # what it holds is out of date
                self.path.unlink()
            self.path = None


_MAX_LISTED = 5
HELD_S = 300  # after this long with no answer, a shared page may go to another rater


class Progress:
    """Every rater has every page. It remembers the pages that raters left while this server ran.

    A page's number counts within one rater's pages.
    """

    def __init__(self, study: Study, ratings_file: RatingsFile, link: Link) -> None:
        self._study, self._ratings_file, self._link = study, ratings_file, link
        self._index = {page.shown: at for at, page in enumerate(study.pages)}
        self._due = cache(lambda shown: len(study.form.cells(study.pages[self._index[shown]].items)))
        self._left: dict[str, dict[int, int]] = {}  # by rater and page: how many ratings it had when it was left

    def pages(self, rater: str) -> list[Page]:
        return self._study.pages

    def turn(self, rater: str, at: int | None) -> int | None:
        """The page that the rater gets on asking for this one. None is the end."""
        return at

    def answered(self, rater: str, at: int) -> None:
        """Is told of each saved answer."""

    def of(self, rater: str) -> dict[str, Any]:
        """`unfinished` is the first such page. `skipped` are those that the rater began, left or went past."""
        pages = self.pages(rater)
        counts = [settled(self._ratings_file.saved(rater, page)) for page in pages]
        unfinished = [at for at, count in enumerate(counts) if not count or count < self._due(pages[at].shown)]
        reached = max([*(at for at, count in enumerate(counts) if count), *self._left.get(rater, ())], default=-1)
        return {
            "total": len(counts),
            "done": len(counts) - len(unfinished),
            "unfinished": next(iter(unfinished), None),
            "skipped": [at for at in unfinished if at <= reached],
        }

    def report_left(self, rater: str, at: int) -> None:
        """Warns that the rater left this page unfinished, unless nothing has changed since the last warning."""
        page, left = self.pages(rater)[at], self._left.setdefault(rater, {})
        count = settled(self._ratings_file.saved(rater, page))
        if count < self._due(page.shown) and left.get(at) != count:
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

    def _described(self, rater: str, at: int) -> str:
        page = self.pages(rater)[at]
        count = settled(self._ratings_file.saved(rater, page))
        return f"page {at + 1} (id {page.items[0].id!r}, {count} of {self._due(page.shown)} ratings saved)"


class SharedProgress(Progress):
    """Pages are dealt one at a time, until each is finished by `per_item` raters.

    Only a finished page, or the one that a rater is at, counts toward that. So a page that is left goes to another.
    """

    def __init__(self, study: Study, ratings_file: RatingsFile, link: Link) -> None:
        super().__init__(study, ratings_file, link)
        self._held: dict[str, tuple[int, float]] = {}  # by rater: the page's index in the study, and until when
        self._dealing, self._complete = threading.RLock(), False
        for rater, shown in ratings_file.counts():  # the ratings may come from another machine
            if self._index[shown] not in (own := link.dealt.setdefault(rater, [])):
                own.append(self._index[shown])

    def pages(self, rater: str) -> list[Page]:
        return [self._study.pages[index] for index in self._link.dealt.get(rater, ())]

    def turn(self, rater: str, at: int | None) -> int | None:
        with self._dealing:
            own = self._link.dealt.setdefault(rater, [])
            if at is None or at >= len(own):
                if not (free := self._open_to(rater) - set(own)):
                    self._held.pop(rater, None)
                    return None
                at = len(own)
                own.append(min(free))
                self._link.save()
            self._hold(rater, own[at])
            return at

    def answered(self, rater: str, at: int) -> None:
        with self._dealing:
            self._hold(rater, self._link.dealt[rater][at])
            if not self._complete and not self._lacking():
                self.report_all()

    def of(self, rater: str) -> dict[str, Any]:
        """A page that others have finished is asked of the rater no more. `total` includes those yet to be dealt."""
        with self._dealing:
            own, wanted = self._link.dealt.get(rater, []), self._open_to(rater)
            unfinished = [at for at, index in enumerate(own) if index in wanted]
            return {
                "total": len(wanted.union(own)),
                "done": len(own) - len(unfinished),
                "unfinished": next(iter(unfinished), None),
                "skipped": unfinished,
                "shared": True,
            }

    def report_left(self, rater: str, at: int) -> None:
        with self._dealing:
            if self._held.get(rater, [None])[0] == self._link.dealt.get(rater, [])[at]:
                del self._held[rater]

    def report_all(self) -> None:
        """Tells how many pages still lack raters."""
        lacking, each = self._lacking(), counted(self._study.per_item or 0, "raters")
        self._complete = not lacking
        if lacking:
            log.warning(
                f"Items that still lack their {each}: {len(lacking):,} of {len(self._study.pages):,}. "
                f"Pages left to rate: {lacking.total():,}."
            )
        else:
            log.warning(f"Every item has its {each}. The study is complete.")

    def _hold(self, rater: str, index: int) -> None:
        page = self._study.pages[index]
        if settled(self._ratings_file.saved(rater, page)) < self._due(page.shown):  # looking back gives up nothing
            self._held[rater] = index, monotonic() + HELD_S

    def _finished(self) -> set[tuple[str, int]]:
        counts = self._ratings_file.counts().items()
        return {(rater, self._index[shown]) for (rater, shown), count in counts if count >= self._due(shown)}

    def _lacking(self, *taken: tuple[str, int]) -> Counter[int]:
        """How many more raters each page needs, if these raters finish these pages too."""
        needed = Counter(dict.fromkeys(self._index.values(), self._study.per_item or 0))
        return needed - Counter(index for _, index in self._finished().union(taken))

    def _open_to(self, rater: str) -> set[int]:
        held = [(who, index) for who, (index, until) in self._held.items() if who != rater and until > monotonic()]
        return set(self._lacking(*held)) - {index for who, index in self._finished() if who == rater}


def progress_of(study: Study, ratings_file: RatingsFile, link: Link) -> Progress:
    return (SharedProgress if study.per_item else Progress)(study, ratings_file, link)
