"""An arena, as in CapArena and Chatbot Arena: two systems' texts side by side, in both orders and without names."""

from asyncio import gather
from itertools import permutations
from math import isclose
from statistics import fmean

from framejury import Item, Metric, Panel, Score, Verdict, protocol, ratio

POINTS = {"first": 1.0, "tie": 0.5, "second": 0.0}  # for the text that is shown first
RATES = {
    "order-agreement": ("Both orders gave the same result", "judged games"),
    "longer-wins": ("The longer text won", "judged games with a winner and unequal lengths"),
}


@protocol(
    candidate={"candidate": "text"},
    truth={"references": "texts", "frames": "images", "transcript": "text"},
    one_of=["references", "frames", "transcript"],
    prompts=["pairwise.v1"],
    metrics=[
        Metric("win-rate"),
        Metric("rating", pooling="bradley-terry"),
        Metric("order-agreement", better="neither", pooling="pooled", auxiliary=True),
        Metric("longer-wins", better="neither", pooling="pooled", auxiliary=True),
    ],
    description="pairwise comparison, as in CapArena and Chatbot Arena",
    note="Each pair of texts was shown in both orders, without the systems' names. Each order gave 1 for a win and "
    "0.5 for a tie, and the mean of the two was one game. Identical texts tied, and a pair with a failed order had no "
    "result.",
    keyless_judge=False,
    together=True,
    opponents=True,
    staged=False,
)
async def pairwise(panels: list[Panel], items: list[Item]) -> list[dict[str, Score]]:
    pairs = [(a, b) for a, b in permutations(range(len(items)), 2) if panels[a].meets(items[b].system)]
    shown = dict(zip(pairs, await gather(*(_ask(panels[a], items[a], items[b]) for a, b in pairs)), strict=True))
    return [
        _scores(item, [(other, shown[a, b], shown[b, a]) for b, other in enumerate(items) if (a, b) in shown])
        for a, item in enumerate(items)
    ]


async def _ask(panel: Panel, first: Item, second: Item) -> Verdict:
    if first.candidate.strip() == second.candidate.strip():
        return Verdict("tie", "ok", ())
    truth = {name: first.get(name) for name in ("references", "frames", "transcript")}
    subject = f"{first.system} first, {second.system} second"
    panel = panel.with_tags(opponent=second.system)
    return await panel.ask("pairwise", subject, first=first.candidate, second=second.candidate, **truth)


def _points(verdict: Verdict) -> float:
    return fmean(POINTS[answer] for answer in verdict.answers)


def _scores(item: Item, met: list[tuple[Item, Verdict, Verdict]]) -> dict[str, Score]:
    """`met` has each opponent, with the verdicts when `item` was shown first and when it was shown second."""
    games: dict[str, Score | float] = {}
    agreed, longer_won = [], []
    for other, ahead, behind in met:
        if not (ahead.answers and behind.answers):
            games[other.system] = Score.failed(one for one in (ahead, behind) if not one.answers)
            continue
        one, two = _points(ahead), 1 - _points(behind)
        games[other.system] = result = (one + two) / 2
        if not ahead.votes:
            continue
        agreed.append(isclose(one, two))
        if not isclose(result, 0.5) and len(item.candidate) != len(other.candidate):
            longer_won.append((result > 0.5) == (len(item.candidate) > len(other.candidate)))
    won = Score.against(games)
    rates = {"order-agreement": agreed, "longer-wins": longer_won}
    counted = {name: _rate(hits, *RATES[name]) if won.games else won for name, hits in rates.items()}
    return {"win-rate": won, "rating": won, **counted}


def _rate(hits: list[bool], what: str, games: str) -> Score:
    said = f"{what} in {sum(hits)} of {len(hits)} {games}" if hits else f"There are no {games}"
    return ratio(sum(hits), len(hits)).explained(said)
