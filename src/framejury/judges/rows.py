"""Applying a protocol to rows. A live run and a replay differ only in who votes."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from framejury.judges.opponents import one_sided, with_forfeits
from framejury.judges.panel import Panel, Pending, RowLog, Voter
from framejury.judges.protocol import Protocol, checked, harmonic, of_empty
from framejury.judges.steps import Steps
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import CATEGORY, DeclaredItem, Item
from framejury.schemas.manifest import Rules
from framejury.schemas.score import BY_CATEGORY, UNDEFINED, RowScore, Score, undeclared
from framejury.schemas.verdict import Asked


class Judged(NamedTuple):
    scores: list[RowScore]
    asked: list[Asked]
    outputs: list[tuple[str, dict[str, Any]]]  # a pipeline's files and rows
    items: list[Item]


async def judge_rows(
    protocol: Protocol,
    items: Sequence[Item],
    rules: Rules,
    steps: Steps,
    voter: Voter,
    done: Callable[[Judged], None],
    workers: int,
) -> None:
    """Judge `workers` rows at a time, and hand them to `done` in their own order."""
    units = [list(unit) for _, unit in groupby(items, itemgetter("id"))] if protocol.together else ([i] for i in items)
    todo = enumerate(units)
    finished: dict[int, Judged] = {}
    handed = 0

    async def work() -> None:
        nonlocal handed
        for index, unit in todo:
            finished[index] = await _judge(protocol, unit, rules, steps, voter)
            while handed in finished:
                done(finished.pop(handed))
                handed += 1
            await asyncio.sleep(0)  # a cached row never waits, and would shut out replies and Ctrl-C

    tasks = [asyncio.create_task(work()) for _ in range(min(workers, len(items)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _judge(protocol: Protocol, items: list[Item], rules: Rules, steps: Steps, voter: Voter) -> Judged:
    judged = Judged([], [], [], items)
    categories = {item.id: item[CATEGORY] for item in items if CATEGORY in item}
    if categories:  # a protocol may put a whole row in its prompt, and --breakdown must change no call
        items = [Item({name: value for name, value in item.items() if name != CATEGORY}) for item in items]
    alone = rules.judges if rules.by_judge else ()
    raters = {None: rules} | {judge.name: rules.model_copy(update={"judges": (judge,)}) for judge in alone}
    blank = {item["system"] for item in items if is_empty(item, protocol.needs.candidate)}
    empty = blank if blank and any(metric.ranks for metric in protocol.metrics) else set()
    for rater, own_rules in raters.items():
        logs = [RowLog(empty=item["system"] in empty, blank=item["system"] in blank) for item in items]
        panels = [Panel(own_rules, steps, voter, item, log) for item, log in zip(items, logs, strict=True)]
        # A row is judged again by the trial, --by-judge and --batch, so a protocol's changes to it must not last.
        rows = [Item({name: _copied(value) for name, value in item.items()}) for item in items]
        rows = [DeclaredItem(row, protocol.needs) for row in rows] if protocol.needs.strict else rows
        # Empty rows are judged apart from the others, whose questions would show them.
        given: dict[str, Any] = {}
        for silent in (False, True) if empty else (False,):
            own = [n for n, log in enumerate(logs) if log.empty == silent]
            try:
                returns = await _returns(protocol, [panels[n] for n in own], [rows[n] for n in own], silent)
                given |= {items[n]["system"]: returned for n, returned in zip(own, returns, strict=True)}
            except Exception:
                if not any(log.errors for log in logs):  # or else those are the cause, however they were wrapped
                    raise
        if errors := [error for log in logs for error in log.errors]:
            if fatal := [error for error in errors if not isinstance(error, Pending)]:
                raise fatal[0]
            continue
        if empty and protocol.declared.opponents:
            given = with_forfeits(
                given, dict(zip((item["system"] for item in items), panels, strict=True)), empty, protocol.metrics
            )
        for log, item in zip(logs, items, strict=True):
            returned = given[item["system"]]
            if rater and _only_written(log, rater, protocol, steps):
                continue
            judged.scores.extend(_row_scores(protocol, item, rater, categories.get(item["id"]), returned, log))
            # One judge's own pass mostly repeats the panel's questions. Only what is new is recorded.
            known = {(a.place, v.model, v.sample, v.call) for a in judged.asked for v in a.votes} if rater else ()
            for asked in log.asked:  # a question that the protocol cancelled has no votes
                if any(not known or (asked.place, v.model, v.sample, v.call) not in known for v in asked.votes):
                    judged.asked.append(replace(asked, rater=rater) if rater else asked)
            if log.outputs and (stray := {file for file, _ in log.outputs} - set(protocol.files)):
                raise InputError(f"'{protocol.name}' writes to {min(stray)}. Declare it in 'files'.")
            judged.outputs.extend(() if rater else log.outputs)
    for problem in one_sided(judged.scores):
        raise InputError(f"'{protocol.name}', {problem}")
    return judged


async def _returns(protocol: Protocol, panels: list[Panel], rows: Sequence[Item], empty: bool) -> Sequence[Any]:
    """What the protocol's function gives for each row."""
    if not rows:
        return []
    try:
        given = await protocol.judge(panels, rows) if protocol.together else [await protocol.judge(*panels, *rows)]
    except Exception as error:
        if not empty or isinstance(error, InputError):
            raise
        # A protocol need not be ready for an empty text.
        return [dict.fromkeys(m.name for m in protocol.metrics if not (m.harmonic_of or m.probability_of))] * len(rows)
    if not isinstance(given, list | tuple) or len(given) != len(rows):
        raise InputError(f"'{protocol.name}' has together=True, so it must return a list with a dict for each row.")
    return given


def is_empty(item: Item, candidate: Iterable[str]) -> bool:
    """Whether the system's fields hold only blank texts, or lists of no more than that."""
    found = False
    for name in candidate:
        if (value := item.get(name)) is not None:
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, str) or part.strip():
                    return False
            found = True
    return found


def _copied(value: Any) -> Any:
    if type(value) is list:
        return list(map(_copied, value))
    return {name: _copied(one) for name, one in value.items()} if type(value) is dict else value


def _only_written(log: RowLog, judge: str, protocol: Protocol, steps: Steps) -> bool:
    """Whether another model wrote all the answers, so that the scores are not this judge's."""
    votes_elsewhere = any(steps.prompts[step].answer.closed for step in protocol.prompts)
    models = {vote.model for asked in log.asked for vote in asked.votes}
    return bool(models) and judge not in models and not votes_elsewhere


def _row_scores(
    protocol: Protocol, item: Item, rater: str | None, category: str | list[str] | None, returned: Any, log: RowLog
) -> Iterator[RowScore]:
    """`category` is the row's value of --breakdown, or a list of its questions' values."""
    if not isinstance(returned, Mapping):
        raise InputError(f"'{protocol.name}' must return a dict of metric names to numbers or None.")
    whole = _scores(protocol, item, {name: value for name, value in returned.items() if name != CATEGORY}, log)
    parts = {name: _scores(protocol, item, own, log) for name, own in returned.get(CATEGORY, {}).items()}
    of_row, of_questions = (None, category) if isinstance(category, list) else (category, [])
    all_alike = bool(of_questions) and len({str(name).strip() for name in item["categories"]}) == 1
    if set(of_questions) - parts.keys() and not (all_alike or log.empty) and any(s.counted for s in whole.values()):
        raise InputError(
            f"--breakdown: '{protocol.name}' gave id '{item.id}' no scores for each of its 'categories'. "
            "Return framejury.per_category(figures, item.categories, verdicts)."
        )
    averaged = {metric.name for metric in protocol.metrics if metric.pooling == BY_CATEGORY}
    level = protocol.needs.level_of(item)
    for name, score in whole.items():
        shown: tuple[tuple[str, Score], ...] = ()
        if parts or of_questions or score.parts:
            own = {part: scores.get(name, UNDEFINED) for part, scores in parts.items()}
            shown = tuple((part, own.get(part, score)) for part in of_questions)
            score = score._replace(parts=tuple(own.items()) if name in averaged else ())
        metric = f"{name}@{level}" if level else name
        yield RowScore(item["id"], item["system"], item["group"], rater, metric, score, of_row, shown)


def _scores(protocol: Protocol, item: Item, returned: Mapping[str, Any], log: RowLog) -> dict[str, Score]:
    needs, metrics = protocol.needs, {metric.name: metric for metric in protocol.metrics if not metric.harmonic_of}
    # A metric that is left out is None, or else a row that failed would not be counted.
    left_out = [name for name in metrics if needs.strict and name not in returned and not metrics[name].probability_of]
    scores, empty = {}, log.blank
    for name, value in {**returned, **dict.fromkeys(left_out)}.items():
        try:
            if not (metric := metrics.get(name) or (needs.open and undeclared(str(name)))):
                computed = any(name == other.name for other in protocol.metrics)
                fix = (
                    "framejury computes it: leave it out." if computed else f"Declare it. {suggest(str(name), metrics)}"
                )
                raise InputError(f"a value, and it is not one of the protocol's own 'metrics'. {fix}")
            scores[metric.name] = score = checked(value, metric, log.failures, len(log.asked))
            if empty and not (protocol.declared.opponents and isinstance(value, Score) and value.games is not None):
                scores[metric.name] = of_empty(score, metric, withheld=log.empty and bool(log.failures))
        except InputError as error:
            raise InputError(f"id '{item.id}' of '{item.system}': '{protocol.name}' gave '{name}' {error}") from None
    for metric in protocol.metrics if scores else ():
        if metric.harmonic_of:
            scores[metric.name] = harmonic(*(scores.get(part, UNDEFINED) for part in metric.harmonic_of))
    for name, score in scores.items():  # the run does not keep what a protocol's own flags mean
        if score.value is None and (causes := [protocol.warnings[f] for f in score.flags if f in protocol.warnings]):
            scores[name] = score.explained(score.explanation or f"Rows like this one {', and '.join(causes)}")
    return {name: score.flagged("empty-candidate") for name, score in scores.items()} if empty else scores
