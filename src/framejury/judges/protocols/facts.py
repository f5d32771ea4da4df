"""The steps that the fact-based protocols share. Like them, it uses only public names."""

from asyncio import gather
from collections.abc import Callable, Sequence
from math import fsum
from statistics import fmean

from framejury import Metric, Panel, Score, Verdict, ratio, sentences

COVERAGE = Metric("fact-coverage", better="neither", pooling="pooled", auxiliary=True, coverage=True)
UNSUPPORTED = Verdict(False, "ok", ())  # needs no judge: an empty text supports nothing
CLASSIFIER = "local/MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
CLAIM_JUDGE = "local/claim-checker.v1"
SUPPORT_AS_ENTAILMENT = {"premise": "{evidence}", "hypothesis": "{claim}"}


async def decompose(panel: Panel, text: str) -> Verdict:
    """The text's facts. If any sentence fails there is no list, as no one knows how many facts are missing."""
    if panel.writer is None:
        return Verdict(panel.split(text), "ok", ())
    verdicts = await gather(*(panel.ask("decompose", part, sentence=part) for part in sentences(text)))
    if any(verdict.status != "ok" for verdict in verdicts):
        return Verdict(None, Score.failed(verdicts).status, ())
    return Verdict([fact for verdict in verdicts for fact in verdict.value], "ok", ())


async def supported(panel: Panel, claims: Sequence[str], evidence: str, side: str = "") -> list[Verdict]:
    """One verdict for each claim. `side` is "precision" or "recall", where a protocol has both."""
    if not evidence.strip():
        return [UNSUPPORTED] * len(claims)
    panel, prefix = (panel.with_tags(side=side), f"{side}: ") if side else (panel, "")
    return await panel.ask_each("support", prefix, evidence=evidence, claim=list(claims))


def distinct(facts: Sequence[str]) -> list[str]:
    """Each fact once, whatever its case, spacing or final stop."""
    first: dict[str, str] = {}
    for fact in facts:
        first.setdefault(" ".join(fact.casefold().split()).rstrip(".!"), fact)
    return list(first.values())


def mean_of_two(mean: Callable[[list[float]], float], one: Score, other: Score, named: str) -> Score:
    """A mean of two shares, with the least and the most that their undecided facts could have made it."""
    if one.value is None or other.value is None:
        return Score.failed([one, other])
    score = Score(float(mean([one.value, other.value])), flags=one.flags or other.flags)
    score = score.explained(f"{named}: {one.value:.3g} and {other.value:.3g}")
    if not (one.undecided or other.undecided):
        return score
    least = [one.value * (1 - one.undecided), other.value * (1 - other.undecided)]
    bounds = float(mean(least)), float(mean([least[0] + one.undecided, least[1] + other.undecided]))
    return score._replace(undecided=(one.undecided + other.undecided) / 2, bounds=bounds)


def joined(references: Sequence[str]) -> str:
    return "\n\n".join(references)


def coverage(verdicts: Sequence[Verdict]) -> Score:
    """The share of facts that got a verdict, or a tie."""
    decided = sum(bool(verdict.answers) for verdict in verdicts)
    score = ratio(decided, len(verdicts))
    return score.explained(f"{decided} of {len(verdicts)} facts were decided") if verdicts else score


def probability(verdicts: Sequence[Verdict]) -> Score:
    """The mean probability of "true", over judges and then over claims. A verdict that needed no judge is 0 or 1."""
    by_claim = [[vote.probability for vote in one.votes] if one.votes else [one.value] for one in verdicts]
    means = [fmean(p or 0 for p in given) for given in by_claim if None not in given]
    lost = [verdict for verdict, given in zip(verdicts, by_claim, strict=True) if None in given]
    if not means:
        return Score.failed(vote for verdict in verdicts for vote in verdict.votes or [verdict])
    said = f"The mean probability of “yes”, over {len(means)} of {len(verdicts)} claims"
    return Score.over(fsum(means), len(means), lost).explained(said)
