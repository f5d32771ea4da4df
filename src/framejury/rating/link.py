"""What a study's link stands for: its port, its secret and its page numbers. All three outlast a restart."""

import logging
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Self

from platformdirs import user_state_path
from pydantic import BaseModel, Field, ValidationError

from framejury.files import replacing
from framejury.rating.study import Study
from framejury.schemas.hashing import digest

log = logging.getLogger("framejury")


class Link(BaseModel):
    """It is kept in the user's own state folder, because ratings, runs and caches are all passed on to others."""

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
