"""ProgressCaptioner's two-stage filter (Xue et al., CVPR 2025) over the K candidates for one set of frames."""

from asyncio import gather
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from framejury.judges.panel import Panel
from framejury.judges.protocol import Asking, Protocol, Scores
from framejury.judges.protocols.caption_matching import match, row_problem
from framejury.judges.protocols.progression import NO_CHANGE
from framejury.pipelines.generate import preference, supervised
from framejury.schemas.answers import Entailment
from framejury.schemas.item import Item, Needs
from framejury.schemas.manifest import Declared
from framejury.schemas.score import Metric, Score
from framejury.schemas.verdict import Verdict, Vote

RATES = {"yield": "accepted", "rejection-rate": "rejected", "drop-rate": "dropped"}


class Decision(NamedTuple):
    outcome: str
    why: str
    status: str = "ok"  # anything else: it was dropped for want of a verdict, and not on its merits


async def curate(panels: Sequence[Panel], items: Sequence[Item]) -> list[Scores]:
    if len(items) < 2:
        return _record(panels, items, [], [Decision("dropped", "a consensus needs two candidates", "single-candidate")])
    changes = await gather(*map(_changes, panels, items))  # by candidate, then by pair of frames
    votes = [[vote for verdict in pair for vote in verdict.votes] for pair in zip(*changes, strict=True)]
    agreed = [_consensus(pair) for pair in votes]
    keys = [0, *(n for n, change in enumerate(agreed, 1) if change == "different")]
    if None in agreed:
        pair = agreed.index(None)
        decisions = [_dropped(f"no consensus on frames {pair + 1} and {pair + 2}", votes[pair])] * len(items)
    elif len(agreed) == 1:
        keys = [0, 1]
        decisions = await gather(
            *(_stage_one(p, i, own[0], agreed[0]) for p, i, own in zip(panels, items, changes, strict=True))
        )
    elif len(keys) < 2:
        decisions = [Decision("dropped", "fewer than two key frames")] * len(items)
    else:
        decisions = await gather(*(_matched(p, i, keys, len(keys) / 2) for p, i in zip(panels, items, strict=True)))
    return _record(panels, items, keys, decisions)


async def _changes(panel: Panel, item: Item) -> list[Verdict]:
    if panel.writer:  # the default judge matches frames, and cannot compare texts
        panel = panel.alone(panel.writer)
    pairs = enumerate(pairwise(item.captions), 1)
    return await gather(*(panel.ask("change", f"frames {n}-{n + 1}", earlier=a, later=b) for n, (a, b) in pairs))


def _consensus(votes: Sequence[Vote]) -> str | None:
    """Over half of the votes, once "uncertain" abstains. A failed vote still counts toward the whole."""
    cast = Counter(vote.value for vote in votes if vote.value != "uncertain")
    return next((value for value in ("same", "different") if cast[value] > cast.total() / 2), None)


async def _stage_one(panel: Panel, item: Item, change: Verdict, agreed: str | None) -> Decision:
    own = _consensus(change.votes)
    if own is None:
        return _dropped("the judges could not tell whether its captions differ", change.votes)
    if own != agreed:
        return Decision("rejected", f"its captions say '{own}', and the consensus is '{agreed}'")
    if agreed == "same":
        return Decision("accepted", "it agrees that nothing changes")
    return await _matched(panel, item, [0, 1], tolerated=0)


async def _matched(panel: Panel, item: Item, keys: list[int], tolerated: float) -> Decision:
    """No error is accepted, more than `tolerated` are rejected, and what lies between is dropped."""
    picks = await match(panel, [item.frames[n] for n in keys], [item.captions[n] for n in keys])
    lost = [pick for pick in picks if pick.status not in ("ok", "tie")]
    errors = sum(pick.value != n for n, pick in enumerate(picks)) - len(lost)
    why = f"{errors} of {len(keys)} frames were matched wrongly"
    if errors > tolerated:
        return Decision("rejected", why)
    if lost:
        return Decision("dropped", f"{why}, and {len(lost)} got no verdict", Score.failed(lost).status)
    return Decision("dropped" if errors else "accepted", why)


def _dropped(why: str, votes: Sequence[Vote]) -> Decision:
    lost = Score.failed(votes)
    return Decision("dropped", why, "ok" if lost.status == "undefined" else lost.status)


def _record(
    panels: Sequence[Panel], items: Sequence[Item], keys: list[int], decisions: Sequence[Decision]
) -> list[Scores]:
    panel, first = panels[0], items[0]
    kept: dict[str, list[tuple[str, list[str]]]] = {"accepted": [], "rejected": [], "dropped": []}
    for item, (outcome, why, status) in zip(items, decisions, strict=True):
        row = {"id": item.id, "system": item.system, "decision": outcome, "why": why, "status": status}
        panel.emit("decisions.jsonl", row | {"stage": 1 if len(item.frames) == 2 else 2, "key_frames": keys})
        kept[outcome].append((item.system, [item.captions[n] for n in keys]))
    if kept["accepted"]:
        question = panel.render("caption-frames", frames=[first.frames[n] for n in keys], action=first.get("action"))
        for system, captions in kept["accepted"]:
            panel.emit("sft.jsonl", {"id": first.id, "system": system, **supervised(question, captions)})
        for (winner, chosen), (loser, rejected) in product(kept["accepted"], kept["rejected"]):
            names = {"id": first.id, "chosen_system": winner, "rejected_system": loser}
            panel.emit("dpo.jsonl", names | preference(question, chosen, rejected))
    return [
        {
            name: Score(float(d.outcome == wanted)) if d.status == "ok" else Score(None, d.status)
            for name, wanted in RATES.items()
        }
        for d in decisions
    ]


_CHANGE = Entailment.model_validate(NO_CHANGE | {"answers": ["same", "different", "different"]})
PROTOCOL = Protocol(
    curate,
    Needs(
        "curate",
        {"captions": "texts", "frames": "images", "action": "text"},
        optional=("action",),
        frame_for_each="captions",
        check=row_problem,
    ),
    steps=("change.v1", "frame-match.v1", "caption-frames.v1"),
    metrics=(
        Metric("yield"),
        Metric("rejection-rate", better="lower"),
        Metric("drop-rate", better="neither"),
    ),
    asking=Asking(entailment={"change": _CHANGE}, shuffles=True),
    together=True,
    writer="named",
    warnings={"single-candidate": "curation needs two or more systems for each id"},
    declared=Declared(
        description="the two-stage caption filter of Xue et al. (CVPR 2025)",
        cite={"Xue et al. (CVPR 2025)": "framejury:xue2025progress"},
    ),
    files=("decisions.jsonl", "sft.jsonl", "dpo.jsonl"),
)
