"""A protocol: an async function, and all that the engine must know about it."""

import dis
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import ValidationError

from framejury.judges.perturbations import PERTURBATIONS
from framejury.judges.scores import Scores, share
from framejury.schemas.entailment import Entailment
from framejury.schemas.errors import InputError, explain, suggest
from framejury.schemas.item import Item, Kind, Needs
from framejury.schemas.manifest import Declared
from framejury.schemas.score import BRADLEY_TERRY, Metric

__all__ = ["Protocol", "Scores", "protocol", "share"]

# Who writes lists and texts. "needed": --decomposer, or else the first judge. "optional": the same, but the protocol
# can take each sentence as one fact instead. "named": --decomposer alone.
Writer = Literal["needed", "optional", "named"]


@dataclass(frozen=True, eq=False)
class Protocol:
    """What `@protocol` makes; its arguments are explained there."""

    judge: Callable[..., Awaitable[Any]]
    needs: Needs
    steps: tuple[str, ...]  # its prompts: NAME.vN, or paths from `home`
    metrics: tuple[Metric, ...]
    version: str = "v1"
    staged: bool = False
    together: bool = False
    files: tuple[str, ...] = ()
    options: str = ""  # a pipeline's own settings, for the signature
    keyless_judge: str | Literal[False] | None = None
    judge_is_kept: bool = False  # `keyless_judge` is that of the run in the folder, and not the protocol's own
    keyless_prompts: Mapping[str, str] = field(default_factory=dict)
    packed_prompts: Mapping[str, str] = field(default_factory=dict)
    entailment: Mapping[str, Entailment] = field(default_factory=dict)  # by step
    writer: Writer = "needed"
    shuffles: bool = False
    pack: int | None = None
    warnings: Mapping[str, str] = field(default_factory=dict)
    declared: Declared = field(default_factory=Declared)
    home: Path = Path()
    asks: bool = True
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
    keyless_judge: str | Literal[False] | None = None,
    keyless_prompts: Mapping[str, str] | None = None,
    packed_prompts: Mapping[str, str] | None = None,
    entailment: Mapping[str, Mapping[str, Any]] | None = None,
    writer: Writer = "needed",
    shuffles: bool = False,
    pack: int | None = None,
    staged: bool = True,
    together: bool = False,
    files: Sequence[str] = (),
    **shown: Any,
) -> Callable[[Callable[..., Awaitable[Any]]], Protocol]:
    """Make a protocol of `async def name(panel, item)`, which returns a dict of scores by metric.

    `candidate` are the fields that a system wrote, and `truth` those that it is held against. Each has a kind: text,
    texts, images, labels, segments or number. All are required, but for those in `optional`, and at least `one_of`.
    `prompts` lists the prompts that it asks; a path is relative to the function's file. `version` is in the signature.
    `description`, `note`, `direct`, `overall` and `layout` are for reports. docs/own-protocol.md explains the rest.
    """
    truth = truth or {}
    for lone in (names for names in (prompts, optional, one_of, files) if isinstance(names, str)):
        raise InputError(f'@framejury.protocol: give a list, as in ["{lone}"].')
    if writer not in get_args(Writer) or (pack is not None and pack < 1):
        raise InputError(f"@framejury.protocol: 'writer' is one of {get_args(Writer)}, and 'pack' is 1 or more.")
    for problem in _problems(candidate, truth, [*optional, *one_of, *filter(None, [frame_for_each])], metrics):
        raise InputError(f"@framejury.protocol: {problem}")
    try:
        declared = Declared(candidate=tuple(candidate), **shown)
        pairs = {step: Entailment.model_validate(one) for step, one in (entailment or {}).items()}
    except ValidationError as error:
        known = [*inspect.signature(protocol).parameters, *Declared.model_fields, *Entailment.model_fields]
        raise InputError(f"@framejury.protocol: {explain(error, known)}") from None
    if (declared.opponents and not together) or (any(m.is_rating for m in metrics) and not declared.opponents):
        raise InputError("@framejury.protocol: to set systems against each other, give together=True, opponents=True.")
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
            function, needs, tuple(map(str, prompts)), tuple(metrics), str(version), staged, together, tuple(files),
            keyless_judge=keyless_judge, keyless_prompts=keyless_prompts or {}, writer=writer, shuffles=shuffles,
            pack=pack, warnings=warnings or {}, declared=declared, home=source.parent if in_file else Path(),
            asks=_uses_panel(function), packed_prompts=packed_prompts or {}, entailment=pairs,
        )  # fmt: skip
        for option, steps in (("packed_prompts", made.packed_prompts), ("entailment", pairs)):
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
            yield f"'{name}' has the kind {kind!r}. {suggest(str(kind), get_args(Kind))}"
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


def _uses_panel(function: Any) -> bool:
    """A function that never mentions its panel asks nothing, so its run needs no model."""
    code = function.__code__
    if not code.co_argcount:  # it passes *args on
        return True
    used = (op.argval if isinstance(op.argval, tuple) else (op.argval,) for op in dis.get_instructions(code))
    return any(code.co_varnames[0] in names for names in used)
