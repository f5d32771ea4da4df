"""The one interface through which the client gets replies, and the back end for local models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from framejury.models.attempts import Attempts
from framejury.models.judge_models import JudgeModel
from framejury.models.workers.cluster import Cluster
from framejury.schemas.call import Reply


class Backend(Protocol):
    """Hosted or local models, reached from this process or through workers."""

    @property
    def sending(self) -> int:
        """The paid calls to finish."""

    async def answer(self, judge_model: JudgeModel, attempts: Attempts, keep: Callable[[Reply], None]) -> None:
        """Request attempts until the vote is settled, handing each reply to `keep` as it arrives."""


@dataclass
class Local:
    """The back end of local models."""

    cluster: Cluster | None
    sending: int = 0

    async def answer(self, judge_model: JudgeModel, attempts: Attempts, keep: Callable[[Reply], None]) -> None:
        """As `Backend.answer`."""
        local, cap, temperature = judge_model.local, judge_model.cap, judge_model.identity.settings["temperature"]
        assert local
        ask = partial(self.cluster.reply, judge_model.model, local.fingerprint) if self.cluster else local.reply
        while attempts.wants_more(cap):
            keep(await ask(attempts.question, temperature=temperature, max_tokens=cap, seed=int(attempts.key[:8], 16)))
