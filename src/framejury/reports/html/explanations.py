"""How each of a row's scores follows from its verdicts, or why it has none, from what the run stores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from framejury.engine.advice import MEANINGS
from framejury.reports.html.questions import Question
from framejury.schemas.score import NOT_FAILURES, Metric, RowScore, Score, left_out, undeclared

_CAUSES = {
    "undefined": "there is nothing to measure on this row, which is not a failure",
    "skipped": "the protocol skips this row, which is not a failure",
    "empty": MEANINGS["empty"],
    "unreadable": "a reply could not be read as an answer",
    "refused": "a model refused to answer",
    "cut-off": "a reply was cut off at its limit of tokens",
    "too-long": "a prompt was too long for the model",
    "no-probabilities": "a judge gave no probabilities to weigh",
    "error": "a call failed",
    "no-quorum": "too many votes or questions failed to leave a result",
    "tie": "the votes had no majority",
    "no-reference": "the row has no reference",
}
_OF_ROWS = MEANINGS.keys() - {"partial", "empty-candidate", "empty"}  # the flags that need a sentence of their own


def scores_for_page(rows: Sequence[RowScore], declared: Sequence[Metric], asked: Sequence[Question]) -> list[Any]:
    """One row's scores, each as (metric, rater, value, status, flags, explanation, games).

    A rating belongs to a system. A row has only its share of wins, which is shown unless another metric gives it.
    """
    metrics = {metric.name: metric for metric in declared}
    by_name = {(row.metric, row.rater): row.score for row in rows}
    ratings = {row.metric for row in rows if row.metric in metrics and metrics[row.metric].is_rating}
    listed = []
    for row in rows:
        name, score, metric = row.metric, row.score, metrics.get(row.metric) or undeclared(row.metric)
        if metric.is_rating:
            if any((r.rater, r.score) == (row.rater, score) and r.metric not in ratings for r in rows):
                continue
            name = f"share of wins, for {name}"
        parts = {part: by_name[part, row.rater] for part in metric.harmonic_of or () if (part, row.rater) in by_name}
        said = " ".join(f"{one}." for one in _sentences(score, metric, parts, asked, row.rater is None))
        listed.append((name, row.rater, score.value, score.status, score.flags, said, score.games))
    return listed


def _sentences(
    score: Score, metric: Metric, parts: Mapping[str, Score], asked: Sequence[Question], of_panel: bool
) -> Iterator[str]:
    worst = metric.low if metric.better == "higher" else metric.high
    empty, own = "empty-candidate" in score.flags, score.explanation.rstrip(".")
    if score.value is None:
        yield f"No score: {_CAUSES.get(score.status, f'its status is {score.status}')}"
        if lacking := [name for name, part in parts.items() if part.value is None]:
            yield f"It needs {' and '.join(lacking)}"
        yield from filter(None, [own, score.counted and "What it does have still counts toward the system's figure"])
    elif score.games:
        yield _games(score)
    elif empty and metric.ranks and score.value == worst:
        yield "The text is empty, so it gets the worst score" + ("" if asked else ", with no call")
    elif parts:
        values = (f"{name} ({'none' if p.value is None else f'{p.value:.3g}'})" for name, p in parts.items())
        yield f"The harmonic mean of {' and '.join(values)}"
    elif of_panel and _is_verdict(score, metric, asked):
        yield "The verdict below"
    elif own:
        yield own
    elif metric.pooling == "pooled" and score.counts and len(score.counts) == 2:
        yield "{:g} out of {:g}".format(*score.counts) + left_out(sum(score.missing or ()))
    elif score.undecided:
        yield f"{score.undecided:.0%} of its questions got no verdict"
    elif asked:
        yield "The run does not record how this follows from the verdicts"
    yield from (f"Rows like this one {MEANINGS[flag]}" for flag in score.flags if flag in _OF_ROWS)


def _games(score: Score) -> str:
    games = score.games or ()
    listed = ", ".join(f"{won:.3g} against {other}" for other, won in games)
    said = f"The mean of {len(games)} games: {listed}" if len(games) > 1 else f"One game: {listed}"
    return f"{said}. A win is 1, and a loss is 0" + (". A game with no result is left out" if score.undecided else "")


def _is_verdict(score: Score, metric: Metric, asked: Sequence[Question]) -> bool:
    """Whether the row has one question, and the score is its point on a scale with the metric's own range."""
    own = [one for one in asked if not one.asked.rater]
    if len(own) != 1 or own[0].asked.status not in NOT_FAILURES:
        return False
    verdict, answer = own[0].asked.verdict, own[0].answer
    point = verdict.get(metric.name) if isinstance(verdict, dict) else verdict
    return answer.type == "scale" and (answer.min, answer.max) == (metric.low, metric.high) and point == score.value
