"""Warnings: what a reader of the figures has to know."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from framejury.runs.summary import NOT_LINKED, CallTotals, Result, coverage, few_groups, overall
from framejury.schemas.errors import Notice, counted
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules
from framejury.schemas.score import RowScore
from framejury.schemas.verdict import Vote
from framejury.stats.intervals import NO_SPREAD

# When providers retire their models, by litellm's table. It is read as a file, since importing litellm is slow.

NOTICE_DAYS = 90
_OWN_MODELS = ("local/", "hosted_vllm/", "ollama")


def retirement_warnings(models: Iterable[str], today: date) -> Iterator[str]:
    for model in dict.fromkeys(models):
        if not model.startswith(_OWN_MODELS) and (day := _retires(model)) and (day - today).days <= NOTICE_DAYS:
            yield (
                f"{model} {'retires' if day > today else 'was retired'} on {day}, by litellm's table. Its cached "
                "replies stay usable, but no one can judge a new system with it after that day. Choose a newer model."
            )


def _retires(model: str) -> date | None:
    provider, _, name = model.partition("/")
    entry = _table().get(model) or _table().get(name, {})
    # A bare name's entry is one provider's, and another may keep the model longer.
    if model in _table() or str(entry.get("litellm_provider")).startswith(provider):
        with suppress(KeyError, ValueError):
            return date.fromisoformat(entry["deprecation_date"])
    return None


@cache
def _table() -> dict[str, Any]:
    spec = find_spec("litellm")
    path = Path(spec.origin if spec and spec.origin else "").parent / "model_prices_and_context_window_backup.json"
    table: dict[str, Any] = from_json(path.read_bytes()) if path.is_file() else {}
    return table


_FIXES = {
    "cut-off": "Raise --max-tokens. Only these calls will be sent again.",
    "unreadable": "--retry-failed buys further attempts.",
    "refused": "--retry-failed buys further attempts.",
    "too-long": "Use a model with a longer context, or give it less.",
    "no-probabilities": "--scoring weighted needs a provider that returns logprobs and follows the schema.",
    "error": "Run the same command again to retry only these calls.",
}
_REPEATS = "Another attempt would give the same reply. Change the text, the prompt or the model."
# What a status or a flag means. A protocol adds its own.
MEANINGS = {
    "partial": "are scored on only some of the facts, frames or pairs, because the others got no verdict",
    "empty-candidate": "have an empty candidate",
    "empty": "the text is empty, and a metric with no limit to its range has no worst value to give it",
    "cut": "have a text that was cut to fit the model",
    "no-weight": "have no score, as every token of a text is in every reference and --idf gives it no weight",
    "no-4-gram": "have no sentence of four words, so repetition-4 is 0, as in its authors' script",
    "counted-by-character": "have no spaces between words, so repetition and diversity count characters",
    "no-prediction": "have no prediction, for a score of 0",
    "unmatched-prediction": "have a prediction that overlaps no reference segment enough, and earns nothing",
    "too-many-predictions": "have over 1,000 predictions, of which only the first 1,000 are scored",
}


def before(rules: Rules, items: Sequence[Item]) -> Iterator[str]:
    """Settings that mislead."""
    yield from retirement_warnings((one.model for one in filter(None, [*rules.judges, rules.decomposer])), date.today())
    if rules.samples > 1 and any(not judge.settings["temperature"] or judge.local for judge in rules.judges):
        yield (
            "Several samples at temperature 0, or from a local judge, mostly repeat one answer. "
            "Raise --temperature, or add other models."
        )
    if 0 < (blind := sum("frames" not in item for item in items)) < len(items):
        text = f"There are no frames or video for {blind:,} of {len(items):,} rows. Those are judged without."
        yield Notice(text, "no-frames")


def about_calls(rules: Rules, totals: CallTotals, failed: Collection[Vote]) -> Iterator[str]:
    for judge, served in sorted(totals.served.items()):
        if len(served) > 1:
            yield f"{judge} was served by several models ({', '.join(sorted(served))}). Name a dated version."
    for judge, dropped in sorted(totals.dropped.items()):
        yield Notice(f"{judge} did not accept the default {' or '.join(sorted(dropped))}, so it was left out.")
    repeating = {one.name for one in [*rules.judges, rules.decomposer] if one and one.repeats_itself}
    example = {(vote.model, vote.status): vote.reason for vote in failed}
    for (judge, status), count in sorted(Counter((vote.model, vote.status) for vote in failed).items()):
        fix = _REPEATS if judge in repeating and status in ("refused", "unreadable") else _FIXES[status]
        text = f"{judge}: {counted(count, 'calls')} failed as '{status}' ({example[judge, status]}). {fix}"
        yield Notice(text, f"{judge} {status}")


def about_ties(rules: Rules | None) -> dict[str, str]:
    """What the status "tie" means for this panel, and what would help."""
    if rules is None:
        return {}
    votes = len(rules.judges) * rules.samples
    if rules.rotations:
        meaning = "no option won in more than half of the orders. The report's rows show what was chosen in each"
    elif votes == 1:
        meaning = "the protocol found no majority among its questions"
    elif votes % 2 == 0:
        meaning = f"no answer got more than half of the {votes} votes. An odd number of votes makes that rarer"
    else:
        meaning = (
            f"the {votes} votes were spread over three or more options, and none got more than half. "
            "Fewer options, or clearer ones, make that rarer"
        )
    return {"tie": meaning}


def about_figures(
    results: Sequence[Result], scores: Iterable[RowScore], floor: float, own: Mapping[str, str]
) -> Iterator[str]:
    meanings = {**MEANINGS, **own}
    flagged: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    unscored: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for row in scores:
        if row.score.status in meanings:
            unscored[row.score.status].add((row.id, row.system))
        for flag in row.score.flags if row.rater is None else ():
            flagged[flag].add((row.id, row.system))
    for flag, rows in sorted(flagged.items()):
        text = counted(len(rows), f"rows {meanings.get(flag, f'are flagged {flag!r}')}")
        # The failed calls behind a partial score have their own warning.
        yield Notice(f"{text}. One is id '{min(rows)[0]}'.", None if flag == "partial" else flag)
    panel = [result for result in results if result["rater"] is None]
    results = overall(panel)
    for status, rows in sorted(unscored.items()):
        text = f"{counted(len(rows), 'rows have')} the status '{status}': {meanings[status]}."
        yield Notice(f"{text} One is id '{min(rows)[0]}'.", status)
    if names := dict.fromkeys(r["metric"] for r in results if r["value"] is None and r["scored"] and "reason" not in r):
        yield f"These are undefined, because the scored rows have only one class of label: {', '.join(names)}."
    if any(result.get("reason") == NOT_LINKED for result in results):
        yield f"There is {NOT_LINKED}."
    for result in results:
        if result.get("coverage") and result["value"] is not None and result["value"] < floor:
            text = f"Only {result['value']:.1%} of the facts of '{result['system']}' got a verdict to score by."
            yield Notice(text, "few-verdicts")
    if few := few_groups((f"'{result['system']}'", result["groups"]) for result in results):
        yield Notice(f"Some intervals are unreliable, because they have too few groups (videos): {few}.", "few-groups")
    if names := dict.fromkeys(f"{r['metric']} of '{r['system']}'" for r in results if r.get("reason") == NO_SPREAD):
        yield f"No interval for {', '.join(names)}: all groups have the same score, and the metric has no fixed range."
    if (worst := min(results, key=coverage, default=None)) and coverage(worst) < floor:
        yield (
            f"Coverage is under --min-coverage {floor:g}: {worst['metric']} is scored on "
            f"{coverage(worst):.1%} of the rows of '{worst['system']}'."
        )
    yield from _about_categories([result for result in panel if result.get("category") is not None], floor)


def _about_categories(results: Sequence[Result], floor: float) -> Iterator[str]:
    if few := few_groups((f"'{result['category']}'", result["groups"]) for result in results):
        yield Notice(f"Some categories have too few groups to rely on their intervals: {few}.", "small-categories")
    if (worst := min(results, key=coverage, default=None)) and coverage(worst) < floor:
        yield (
            f"In the category '{worst['category']}', {worst['metric']} is scored on only "
            f"{coverage(worst):.1%} of the rows of '{worst['system']}'."
        )
