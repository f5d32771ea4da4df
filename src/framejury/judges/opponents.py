"""For a protocol whose systems are scored against each other: who meets whom, and what the rows must allow."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from math import isclose
from typing import Any

from framejury.judges.panel import Panel
from framejury.judges.perturbations import PERTURBATIONS, system_name
from framejury.schemas.errors import InputError, counted, suggest
from framejury.schemas.item import Item, Needs
from framejury.schemas.manifest import Seeds, system_of
from framejury.schemas.score import NOT_FAILURES, UNDEFINED, Metric, RowScore, Score


def check_opponents(items: Sequence[Item], needs: Needs, baseline: str | None, seeds: Seeds) -> Iterator[str]:
    """Refuse rows that cannot be set against each other. Yields warnings."""
    of_seed = system_of(seeds)
    rows: defaultdict[str, dict[str, list[Item]]] = defaultdict(dict)  # by id and system: a row for each seed
    for item in items:
        rows[item.id].setdefault(of_seed.get(item.system, item.system), []).append(item)
    systems = dict.fromkeys(system for own in rows.values() for system in own)
    if len(systems) < 2:
        raise InputError(
            f"'{needs.name}' compares systems with each other, and the data has only '{min(systems)}'. "
            "Give two or more, as in: ours=ours.jsonl theirs=theirs.jsonl"
        )
    if baseline is not None and baseline not in systems:
        raise InputError(f"--baseline: there is no system '{baseline}'. {suggest(baseline, systems)}")
    played = [own for own in rows.values() if len(own) > 1 and (baseline is None or baseline in own)]
    if idle := systems.keys() - {system for own in played for system in own}:
        system = min(idle - {baseline})
        rival = "any other system" if baseline is None else f"the baseline '{baseline}'"
        example = next(one for one, own in rows.items() if system in own)
        raise InputError(
            f"System '{system}' shares no id with {rival}, so it has no opponent. One of its ids is '{example}'. "
            "Give the systems the same ids, or leave this one out."
        )
    for first, *others in (chain(*own.values()) for own in played):
        for name in sorted(needs.fields.keys() - needs.candidate):
            if other := next((one for one in others if _truth(one, name) != _truth(first, name)), None):
                raise InputError(
                    f"id '{first.id}': '{first.system}' and '{other.system}' differ in '{name}', and opponents must be "
                    "held to the same truth. Give it once for all systems, with --references FILE."
                )
    if short := [one for one, own in rows.items() if len(own) < len(systems)]:
        alone = sum(map(len, rows.values())) - sum(map(len, played))
        yield (
            f"{len(short):,} of {len(rows):,} ids lack a system, such as '{short[0]}'. That is neither a win nor a "
            "loss: there, the others are scored against the opponents that remain, who may be stronger or weaker."
            + (f" {counted(alone, 'rows have')} no opponent, and no score." if alone else "")
        )


def damaged_pairs(items: Sequence[Item]) -> tuple[tuple[str, str], ...]:
    """In a probe, a damaged copy meets only the text that it was made from."""
    systems = dict.fromkeys(item.system for item in items)
    pairs = ((system_name(one, d.name), system_name(one, d.base)) for one in systems for d in PERTURBATIONS)
    return tuple(pair for pair in pairs if pair[0] in systems and pair[1] in systems)


def with_forfeits(
    given: Mapping[str, Any], panels: Mapping[str, Panel], empty: Collection[str], metrics: Sequence[Metric]
) -> dict[str, Any]:
    """One id's scores by system, with the games that need no judge. An `empty` text loses, or ties with another."""
    if not all(isinstance(scores, Mapping) for scores in given.values()):
        return dict(given)  # the caller names that fault
    found = {system: dict(scores) for system, scores in given.items()}
    for metric in metrics:
        played = {system: own for system in found if isinstance(own := found[system].get(metric.name), Score)}
        if not (metric.is_rating or (metric.ranks and any(score.games is not None for score in played.values()))):
            continue
        for system, panel in panels.items():
            score = played.get(system, UNDEFINED)
            games: dict[str, Score | float] = dict(score.games or ())
            for other in filter(panel.meets, panels):
                if system in empty or other in empty:
                    games[other] = 0.5 if {system, other} <= set(empty) else float(other in empty)
                elif other not in games and (score.undecided or score.status not in NOT_FAILURES):
                    games[other] = Score(None, "no-quorum") if score.status == "ok" else score
            found[system][metric.name] = Score.against(games).flagged(*(one for one in score.flags if one != "partial"))
    return found


def one_sided(scores: Sequence[RowScore]) -> Iterator[str]:
    """The games whose two sides do not tell the same result."""
    results = {(r.id, r.rater, r.metric, r.system, other): won for r in scores for other, won in r.score.games or ()}
    for (one, rater, metric, system, other), won in results.items():
        theirs = results.get((one, rater, metric, other, system))
        if system == other or theirs is None or not isclose(won + theirs, 1):
            yield (
                f"id '{one}': on '{metric}', '{system}' has {won:g} against '{other}', and so another row, of system "
                f"'{other}', must have {1 - won:g} against '{system}'."
            )


def _truth(item: Item, name: str) -> object:
    value = item.get(name)
    return [one.spec() if hasattr(one, "spec") else one for one in value] if isinstance(value, list) else value
