"""A protocol: an async function, what it may return, and all that the engine must know about it."""

import inspect
import math
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt, ValidationError

from framejury.judges.perturbations import PERTURBATIONS
from framejury.schemas.answers import Entailment
from framejury.schemas.errors import InputError, explain, suggest
from framejury.schemas.item import CATEGORY, Item, Kind, Needs
from framejury.schemas.manifest import Declared
from framejury.schemas.score import BRADLEY_TERRY, EMPTY, NOT_FAILURES, UNDEFINED, Metric, Score, left_out
from framejury.schemas.verdict import Verdict, failure

# From verdicts, and from what a protocol returns, to a row's scores.

Scores = Mapping[str, Score | float | None]

_ROUNDING = 1e-9


def share(verdicts: Iterable[Verdict], of: Any = True) -> Score:
    """The share of verdicts that are true, or that equal `of`. A tie counts by its votes.

    An undecided one leaves the denominator, lowers the coverage, and widens the figure's bounds.
    """
    verdicts = list(verdicts)
    if of is True and (others := [one for v in verdicts for one in v.answers if not isinstance(one, bool)]):
        raise InputError(f"share() counts true verdicts, and one is {others[0]!r}. Name the answer to count with of=.")
    lost = [verdict for verdict in verdicts if not verdict.answers]
    score = Score.over(sum(verdict.weight(of) for verdict in verdicts), len(verdicts) - len(lost), lost)
    return score if score.value is None else score.explained(_shared(verdicts, of) + left_out(len(lost)))


def _shared(verdicts: Sequence[Verdict], of: Any) -> str:
    decided = [verdict for verdict in verdicts if verdict.answers]
    split = [verdict.weight(of) for verdict in decided if verdict.status == "tie"]
    answer = {True: "yes", False: "no"}[of] if isinstance(of, bool) else of
    if type(of) is int and any(isinstance(vote.value, str) for verdict in decided for vote in verdict.votes):
        answer = "none of the options" if of < 0 else f"option {of + 1}"  # from `panel.choose`, whose votes are letters
    said = f"{sum(verdict.weight(of) for verdict in decided):g} of {len(decided)} "
    said += f"{'verdict is' if len(decided) == 1 else 'verdicts are'} “{answer}”"
    if split:
        said += f"; {len(split)} with no majority {'adds' if len(split) == 1 else 'add'} {sum(split):g}, by the votes"
    if unasked := sum(not verdict.votes for verdict in decided):
        said += f"; {unasked} needed no judge"
    return said


def ratio(hits: float, total: float) -> Score:
    """`hits` out of `total`, undefined if that is 0. A metric with pooling="pooled" sums both over the rows."""
    hits, total = (int(count) if count == int(count) else float(count) for count in (hits, total))
    if not total:  # such as errors against an empty reference: they still belong in the sum
        return UNDEFINED._replace(counts=(hits, 0)) if hits else UNDEFINED
    return Score(hits / total, counts=(hits, total)).explained(f"{hits:g} out of {total:g}")


def per_category(
    figures: Callable[..., Scores], categories: Sequence[str] | None, *lists: Sequence[Any]
) -> dict[str, Any]:
    """The scores `figures(*lists)`, and for --breakdown the same from each category's questions alone.

    `categories` and each of the `lists`, such as the verdicts, have one entry for each question.
    """
    if not categories:
        return dict(figures(*lists))
    for own in (own for own in lists if len(own) != len(categories)):
        raise InputError(f"per_category() got {len(categories)} categories and a list of {len(own)}. Make them match.")
    places: dict[str, list[int]] = {}
    for n, name in enumerate(categories):
        places.setdefault(name.strip(), []).append(n)
    parts = {name: figures(*([own[n] for n in numbers] for own in lists)) for name, numbers in places.items()}
    return {**figures(*lists), CATEGORY: parts}


def checked(value: Any, metric: Metric, failures: Collection[str], questions: int) -> Score:
    """What a protocol returned for `metric`. A plain number or None gets its status from the row's `failures`."""
    given = value if isinstance(value, Score) else None
    number = given.value if given else value
    if given and given.status != "ok":
        score = given._replace(value=None, games=None, counts=given.counts if given.status == "undefined" else None)
    elif number is not None and (not hasattr(number, "__float__") or math.prod(getattr(number, "shape", ())) != 1):
        raise InputError(f"the value {number!r:.40}. Return a number, or None where there is no score.")
    elif number is None or math.isnan(number):
        score = Score(None, failure(failures)) if failures else UNDEFINED
    elif math.isinf(number):
        raise InputError(f"the value {float(number)}. Return a finite number, or None where there is no score.")
    elif (metric.low is not None and number < metric.low - _ROUNDING) or (
        metric.high is not None and number > metric.high + _ROUNDING
    ):
        raise InputError(
            f"the value {float(number):g}, outside its range (low={metric.low}, high={metric.high}). "
            f'Correct the value, or declare the range, as in Metric("{metric.name}", low=0, high=None).'
        )
    elif metric.pooling == "pooled" and not (given and given.counts):
        raise InputError("a plain number. A pooled metric needs framejury.ratio(hits, total), or framejury.share().")
    elif metric.is_rating and not (given and given.games):
        raise InputError("a plain number. A rating needs the row's games: Score.against({opponent: result}).")
    elif given:
        score = given if type(number) is float else given._replace(value=float(number))
    else:  # nothing says how the number rests on its questions, so those that failed could have made it anything
        lost = sum(status != "tie" for status in failures)
        flags, undecided = ("partial",) if failures else (), lost / max(questions, lost, 1)
        score = Score(float(number), flags=flags, undecided=undecided, bounds=_reach(0, 1, metric) if lost else None)
    if metric.pooling != "mean":
        return score._replace(bounds=None)
    if score.undecided and score.value is not None and not score.bounds:
        score = score._replace(bounds=_reach(score.value, score.undecided, metric))
    return score if score.counts is score.missing is None else score._replace(counts=None, missing=None)


def _reach(value: float, undecided: float, metric: Metric) -> tuple[float, ...] | None:
    """A mean, if its undecided share had scored least, and most."""
    if metric.low is None or metric.high is None:
        return None
    return tuple(value * (1 - undecided) + end * undecided for end in (metric.low, metric.high))


def of_empty(score: Score, metric: Metric, withheld: bool) -> Score:
    """An empty text's score: the protocol's own, if that rests on no `withheld` question, and else the worst."""
    if not metric.ranks or metric.is_rating:
        return UNDEFINED if score.status == EMPTY else score._replace(flags=(), undecided=0, bounds=None)
    no_part = metric.pooling == "pooled" and withheld and score.status == "undefined"  # as the truth has none
    if score.status == "skipped" or no_part or (score.counted and not withheld):
        return score
    if (worst := metric.low if metric.better == "higher" else metric.high) is None:
        return Score(None, EMPTY) if score.value is None else Score(score.value, counts=score.counts)
    counts = tuple(count for parts in score.missing or (1,) for count in (worst * parts, parts))
    return Score(float(worst), counts=counts if metric.pooling == "pooled" else None)


def harmonic(one: Score, other: Score) -> Score:
    """A row's part in the harmonic mean of two figures. It carries the counts of both, even where one has no score."""
    if not (one.counted or other.counted):
        return Score.failed([one, other])
    counts = tuple(n for part in (one, other) for n in part.counts or ((part.value, 1) if part.counted else (0, 0)))
    if len(counts) != 4:
        raise InputError("harmonic_of takes metrics that are a mean or one ratio, and not a balanced accuracy.")
    lost = tuple(part.missing[0] if part.missing else int(part.status not in NOT_FAILURES) for part in (one, other))
    if one.value is not None and other.value is not None:
        total = one.value + other.value
        score = Score(2 * one.value * other.value / total if total else 0.0)
    elif (score := Score.failed([one, other])).status == "undefined" and 0 in (one.value, other.value):
        score = Score(0.0)  # whatever the other part would have been
    flags = tuple(dict.fromkeys(one.flags + other.flags))
    bounds = (one.bounds or counts[:1] * 2) + (other.bounds or counts[2:3] * 2) if one.bounds or other.bounds else None
    undecided = max(one.undecided, other.undecided) if score.status == "ok" else 0
    missing = lost if any(lost) else None
    return Score(score.value, score.status, flags, counts, missing, None, undecided, bounds)  # type: ignore[arg-type]


# Declaring a protocol.

# Who writes lists and texts. "needed": --decomposer, or else the first judge. "optional": the same, but the protocol
# can take each sentence as one fact instead. "named": --decomposer alone.
Writer = Literal["needed", "optional", "named"]


_Refs = dict[str, Annotated[str, BeforeValidator(str)]]  # by step: NAME.vN, or a path


class Asking(BaseModel):
    """How a protocol asks: its default judge, and the other forms that its questions can take."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    keyless_judge: str | Literal[False] | None = None
    keyless_prompts: _Refs = {}
    packed_prompts: _Refs = {}
    pack: PositiveInt | None = None
    entailment: dict[str, Entailment] = {}  # by step
    shuffles: bool = False
    staged: bool = True  # some question depends on a reply


@dataclass(frozen=True, eq=False)
class Protocol:
    """What `@protocol` makes; its arguments are explained there."""

    judge: Callable[..., Awaitable[Any]]
    needs: Needs
    steps: tuple[str, ...]  # its prompts: NAME.vN, or paths from `home`
    metrics: tuple[Metric, ...]
    version: str = "v1"
    together: bool = False
    files: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # a pipeline's own settings, for the signature
    writer: Writer = "needed"
    asking: Asking = field(default_factory=Asking)
    warnings: Mapping[str, str] = field(default_factory=dict)
    declared: Declared = field(default_factory=Declared)
    home: Path = Path()
    asks: bool | None = True  # None for a function with no source, which has to be tried
    code: str = ""  # a hash of a user's function, for the signature

    @property
    def name(self) -> str:
        return self.needs.name

    @property
    def prompts(self) -> dict[str, str]:
        """By step, which is the prompt's name without its version."""
        return {step_name(ref): ref for ref in self.steps}

    def __call__(self, panel: Any, item: Any) -> Awaitable[Any]:
        return self.judge(panel, item)


def step_name(ref: str) -> str:
    """A prompt's name, without its folder and version."""
    return re.sub(r"\.v\d+(\.jinja)?$", "", Path(ref).name)


def protocol(
    *,
    candidate: Mapping[str, Kind],
    metrics: Sequence[Metric],
    truth: Mapping[str, Kind] | None = None,
    name: str | None = None,
    version: str = "v1",
    prompts: Sequence[str] = (),
    optional: Sequence[str] = (),
    one_of: Sequence[str] = (),
    frame_for_each: str | None = None,
    check: Callable[[Item], str | None] = lambda item: None,
    warn: Callable[[Item], str | None] = lambda item: None,
    warnings: Mapping[str, str] | None = None,
    writer: Writer = "needed",
    together: bool = False,
    files: Sequence[str] = (),
    **options: Any,
) -> Callable[[Callable[..., Awaitable[Any]]], Protocol]:
    """Make a protocol of `async def name(panel, item)`, which returns a dict of scores by metric.

    `candidate` are the fields that a system wrote, and `truth` those that it is held against. Each has a kind: text,
    texts, lists, images, labels, segments or number. All are required, but for the `optional`, and at least `one_of`.
    `prompts` lists the prompts that it asks; a path is relative to the function's file. `version` is in the signature.
    The other `options` say how it asks (`keyless_judge`, `pack`, `entailment`, ...) and what reports show
    (`description`, `layout`, ...). docs/own-protocol.md explains them all.
    """
    truth = truth or {}
    for lone in (names for names in (prompts, optional, one_of, files) if isinstance(names, str)):
        raise InputError(f'@framejury.protocol: give a list, as in ["{lone}"].')
    if writer not in get_args(Writer):
        raise InputError(f"@framejury.protocol: 'writer' is one of {get_args(Writer)}.")
    for problem in _problems(candidate, truth, [*optional, *one_of, *filter(None, [frame_for_each])], metrics):
        raise InputError(f"@framejury.protocol: {problem}")
    options = {name: value for name, value in options.items() if value is not None}
    try:
        asking = Asking(**{name: options.pop(name) for name in Asking.model_fields if name in options})
        declared = Declared(candidate=tuple(candidate), **options)
    except ValidationError as error:
        known = [
            *inspect.signature(protocol).parameters,
            *Asking.model_fields,
            *Declared.model_fields,
            *Entailment.model_fields,
        ]
        raise InputError(f"@framejury.protocol: {explain(error, known)}") from None
    if (declared.opponents and not together) or (any(m.is_rating for m in metrics) and not declared.opponents):
        raise InputError("@framejury.protocol: to set systems against each other, give together=True, opponents=True.")
    for words in declared.cite:
        if words not in declared.description or not words.endswith(")"):
            fix = "Give words of the description, such as '(Lei et al., 2020)'."
            raise InputError(f"@framejury.protocol: 'cite' has '{words}'. {fix}")
    fields = {**candidate, **truth}

    def decorate(function: Callable[..., Awaitable[Any]]) -> Protocol:
        if not inspect.iscoroutinefunction(function) or len(inspect.signature(function).parameters) < 2:
            raise InputError("A protocol is an async function of two arguments: async def name(panel, item).")
        needs = Needs(
            name or function.__name__, fields, tuple(optional), tuple(one_of), frame_for_each, check,
            candidate=frozenset(candidate), warn=warn, levels="level" not in fields, strict=True,
        )  # fmt: skip
        source = Path(inspect.unwrap(function).__code__.co_filename)
        in_file = source.is_file() and "ipykernel" not in source.parent.name
        made = Protocol(
            function, needs, tuple(map(str, prompts)), tuple(metrics), str(version), together, tuple(files),
            writer=writer, asking=asking, warnings=warnings or {}, declared=declared,
            home=source.parent if in_file else Path(),
        )  # fmt: skip
        for option, steps in (("packed_prompts", asking.packed_prompts), ("entailment", asking.entailment)):
            for step in steps.keys() - made.prompts.keys():
                fix = suggest(step, made.prompts) if prompts else "List its prompt in 'prompts'."
                raise InputError(f"@framejury.protocol: '{option}' names '{step}', which is not a step. {fix}")
        return made

    return decorate


def _problems(
    candidate: Mapping[str, Kind], truth: Mapping[str, Kind], named: list[str], metrics: Sequence[Metric]
) -> Iterator[str]:
    if not (isinstance(candidate, Mapping) and isinstance(truth, Mapping) and candidate):
        yield 'give each field its kind, as in candidate={"story": "text"}, truth={"events": "texts"}.'
    for name, kind in (fields := {**candidate, **truth}).items():
        if name in candidate and name in truth:
            yield f"'{name}' is in both 'candidate' and 'truth'. Give it one role."
        if name in ("id", "system", "group") or hasattr(Item, name):
            yield f"a field cannot be named '{name}'. Rename it, and read its column with --column FIELD={name}."
        if kind not in get_args(Kind):
            yield f"'{name}' has the kind {kind!r}. Choose from: {', '.join(get_args(Kind))}."
    yield from (f"'{name}' has no role. Add it to 'candidate' or 'truth'." for name in named if name not in fields)
    if not metrics or not all(isinstance(metric, Metric) for metric in metrics):
        yield 'list what it reports, as in metrics=[Metric("recall")].'
    parts = [metric.name for metric in metrics if not (metric.harmonic_of or metric.is_rating)]
    perturbations = [one.name for one in PERTURBATIONS]
    for metric in metrics:
        if sum(other.name == metric.name for other in metrics) > 1:
            yield f"two metrics are named '{metric.name}'. Rename one."
        if metric.pooling not in ("mean", "pooled", BRADLEY_TERRY) and not metric.harmonic_of:
            yield f"'{metric.name}' has the pooling '{metric.pooling}'. Choose from: mean, pooled, {BRADLEY_TERRY}."
        for part in set(metric.harmonic_of or ()) - set(parts):
            yield f"'{metric.name}' is the harmonic mean of '{part}', which is not declared. {suggest(part, parts)}"
        for probe in set(metric.probes or ()) - set(perturbations):
            yield f"'{metric.name}' names the probe '{probe}'. {suggest(probe, perturbations)}"
