"""Everything that can be settled, and refused, before the first call."""

import logging
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from framejury.cache.store import Cache
from framejury.data.items import Loaded, load_items
from framejury.engine import advice, file_advice
from framejury.engine.loop import blocking
from framejury.judges.catalog import (
    ProtocolRef,
    Resolved,
    as_prompt,
    is_also_a_prompt,
    pack_size,
    packed,
    resolve,
    with_prompts,
)
from framejury.judges.classifiers import other_languages, unread_prompts
from framejury.judges.opponents import check_opponents, damaged_pairs
from framejury.judges.protocol import Protocol
from framejury.judges.rows import judge_rows
from framejury.judges.steps import Steps
from framejury.models import local
from framejury.models.judge_models import JudgeModel, check_endpoints, judge_model_for
from framejury.models.parsing.reading import PARSER_VERSION
from framejury.prompts.registry import is_path
from framejury.runs import signature
from framejury.runs.records import by_content, is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.answers import stand_in
from framejury.schemas.call import Identity, Question, now
from framejury.schemas.errors import InputError, log_warnings
from framejury.schemas.hashing import digest
from framejury.schemas.item import CATEGORY, Item, Needs
from framejury.schemas.manifest import Manifest, Rules, Seeds
from framejury.schemas.settings import CLAUSES, SENTENCES, DataSettings, FolderSettings, Model, Settings
from framejury.schemas.signature import Signature
from framejury.schemas.verdict import Place, Vote
from framejury.schemas.versions import NEWEST, VERSION

log = logging.getLogger("framejury")

# Running a protocol with stand-ins for the replies, to see what it asks before anything is paid for.

STAND_IN = Identity(model="preview")


class Heard(NamedTuple):
    judge: Identity
    question: Question
    place: Place


class Rehearsal:
    def __init__(self, resolved: Resolved) -> None:
        self.heard: list[Heard] = []
        self._protocol, self._steps = resolved.protocol, Steps(resolved.protocol, resolved.prompts)

    async def run(self, items: Sequence[Item], rules: Rules) -> None:
        ask = partial(judge_rows, self._protocol, items, rules, self._steps, self, lambda row: None, workers=1)
        await ask()
        first_pass = len(self.heard)
        await ask()  # a function that remembers replies would score real rows by the stand-ins
        if len(self.heard) < 2 * first_pass:
            raise InputError(
                f"'{self._protocol.name}' asks fewer questions the second time that it gets a row. Do not keep replies "
                "in a variable outside the function. Ask again instead: you pay for each question only once."
            )
        del self.heard[first_pass:]

    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote:
        self.heard.append(Heard(judge, question, place))
        answer, written = question.answer.single() if place.entries else question.answer, f"[the reply to {place.step}]"
        vote = Vote(judge.name, sample, "ok", stand_in(answer, written))
        if answer.type == "list":  # where a sentence may stand for its facts, it does
            entry = place.subject if self._protocol.writer == "optional" else written
            return replace(vote, value=[entry] * (answer.count or 1))
        if answer.type == "bool" and judge.local:
            vote = replace(vote, probability=0.0)
        return replace(vote, value=[vote] * len(place.entries)) if place.entries else vote


# What a command leaves unsaid: the judge and its prompts.


def _stored_names(out: str | Path | None, settings: Settings) -> list[str]:
    """The models of the run that is resumed. Before 0.2.0, a name that was a path was stored whole."""
    with suppress(InputError):  # no run is there yet
        if out is not None and not settings.overwrite:
            return [one["name"] for one in StoredRun(out, check=False).manifest.settings.get("models", ())]
    return []


def protocol_choices(ref: ProtocolRef, settings: Settings) -> list[Resolved]:
    """What `ref` may mean. NAME.vN is a protocol; or the prompt of that name, for rows that hold only its inputs."""
    resolved = resolve(ref, {})
    protocol, origin, prompts = packed(resolved) if _packs(resolved.protocol, settings) else resolved
    resolved = with_prompts(protocol, origin, settings.prompts, prompts)
    found = [resolved if settings.models else _for_default_judge(resolved, settings)]
    if is_also_a_prompt(ref) and not settings.prompts:
        found.append(as_prompt(str(ref), {}))
    return found


def default_judge(resolved: Resolved, images: bool, warnings: list[str]) -> Model:
    protocol = resolved.protocol
    # No small vision model that we measured tells a right caption from gibberish.
    if protocol.asking.keyless_judge is False or (images and not protocol.asking.keyless_judge):
        raise InputError(f"'{protocol.name}' has no keyless judge. Name a model with -m, such as -m openai/gpt-5.4.")
    writes = protocol.writer == "needed" and not all(p.answer.closed for p in resolved.prompts.values())
    name = protocol.asking.keyless_judge or (local.WRITER_DEFAULT if writes else local.TEXT_DEFAULT)
    prompts = "".join(f", asked with {resolved.prompts[step].ref}" for step in protocol.asking.keyless_prompts)
    warnings.append(f"The judge is the default, {name}{prompts}. It is small. For a paper, name larger judges with -m.")
    return Model(name=name)


def _packs(protocol: Protocol, settings: Settings) -> bool:
    """Local judges get one entry at a time, so with no other judge the prompts about one entry stay."""
    models = settings.models or [Model(name=name) for name in filter(None, [protocol.asking.keyless_judge])]
    return (settings.pack or protocol.asking.pack or 1) > 1 and not all(model.is_local for model in models)


def _for_default_judge(resolved: Resolved, settings: Settings) -> Resolved:
    """With the prompts that suit the default judge, but for those that the user chose."""
    protocol = resolved.protocol
    pins = {
        step: protocol.home / ref if is_path(ref) else ref
        for step, ref in protocol.asking.keyless_prompts.items()
        if step not in settings.prompts
        and not (step in protocol.asking.packed_prompts and resolved.prompts[step].answer.each)
    }
    return with_prompts(protocol, resolved.origin, pins, dict(resolved.prompts))


_PATHS = {"references", "media_root", "cache", "scheduler", "prompts", "progress", "strip_from_ids"}
_PRIVATE = {"api_base", "api_key_env"}

Expand = Callable[[list[Item], Needs, int], list[Item]]  # adds rows of its own, given the seed


@dataclass
class Plan:
    resolved: Resolved
    settings: Settings
    items: list[Item]
    judge_models: dict[str, JudgeModel]
    rules: Rules
    seeds: Seeds
    test_set: int | None
    warnings: list[str]

    @cached_property
    def manifest(self) -> Manifest:
        """It hashes each row, which a finished run that is only checked has no need of."""
        (protocol, origin, prompts), rules, judges = self.resolved, self.rules, self.judge_models
        facts = signature.of_protocol(protocol, rules, prompts, self.items, dropped=None)
        about = {"origin": origin, "rules": rules, "declared": protocol.declared, "test_set": self.test_set}
        manifest = new_manifest(protocol.name, facts, self.items, self.settings, self.seeds, **about)
        manifest.settings["models"] = [
            one.model.model_dump(exclude_defaults=True, exclude=_PRIVATE) | {"name": one.identity.model}
            for one in judges.values()
        ]
        manifest.settings["own_servers"] = [name for name, one in judges.items() if one.has_address]
        manifest.settings["decomposer"] = rules.decomposer and rules.decomposer.name
        manifest.versions["parser"] = PARSER_VERSION
        return manifest


def plan_rows(
    resolved: Resolved,
    loaded: Loaded,
    settings: Settings,
    expand: Expand | None = None,
    out: str | Path | None = None,
) -> Plan:
    """For rows that are already read and checked. `out` may hold a run to resume."""
    protocol, warnings = resolved.protocol, loaded.warnings
    _check_options(resolved, settings)
    items = by_id(expand(loaded.items, protocol.needs, settings.seed) if expand else loaded.items)
    seeds = {} if expand else loaded.seeds  # a probe or a pipeline takes each seed as a system
    if protocol.declared.opponents and not expand:
        warnings += check_opponents(items, protocol.needs, settings.baseline, seeds)
    if protocol.asks or (protocol.asks is None and _asks(resolved, items, settings)):
        images = (is_frames(value) for item in items for value in item.values())
        models = settings.models or [default_judge(resolved, any(images), warnings)]
        judges, rules = _judges(resolved, models, settings, _stored_names(out, settings))
    else:
        judges, rules = {}, Rules(judges=(), decomposer=None, seed=settings.seed, baseline=settings.baseline)
        warnings += [f"'{protocol.name}' asks no question, so -m is not used."] if settings.models else []
    if protocol.declared.opponents and expand:
        if settings.baseline is not None:
            raise InputError("A probe compares each damaged text with its original. Leave out --baseline.")
        rules = rules.model_copy(update={"pairs": damaged_pairs(items)})
    elif protocol.declared.opponents:
        rules = rules.model_copy(update={"seeds": seeds})
    if protocol.writer == "optional" and rules.decomposer is None:
        how = (
            "Texts are split into facts by rule, so many facts are whole sentences"
            if rules.clauses
            else "Each sentence is taken as one fact"
        )
        warnings.append(f"{how}. For single facts, give --decomposer a model that writes.")
    if (settings.pack or 1) > 1 and rules.judges and not rules.pack:
        alone = "a local judge is asked about one claim or fact at a time"
        why = alone if protocol.asking.packed_prompts else "each choice among options has a call of its own"
        warnings.append(f"--pack is not used, because {why}.")
    warnings += unread_prompts(protocol, resolved.prompts, settings.prompts, rules)
    warnings += other_languages(protocol, items, rules)
    warnings += advice.before(rules, items)
    log_warnings(warnings)
    return Plan(resolved, settings, items, judges, rules, seeds, loaded.test_set, warnings)


def _asks(resolved: Resolved, items: list[Item], settings: Settings) -> bool:
    """Try each id until the protocol asks a question."""
    rehearsal, rules = Rehearsal(resolved), Rules(judges=(STAND_IN,), decomposer=STAND_IN, baseline=settings.baseline)
    for _, rows in groupby(items, lambda item: item.id):
        with suppress(Exception):  # the real run shows the fault
            blocking(rehearsal.run(list(rows), rules))
        if rehearsal.heard:
            return True
    return False


def first_fit(
    choices: Sequence[Resolved],
    data: Any,
    settings: DataSettings,
    cache: Cache,
    only: str | None = None,
    whole: bool = False,
) -> tuple[Resolved, Loaded]:
    """The first protocol that can read the data. If none can, the first one's problems are the error."""
    problems = []
    for resolved in choices:
        try:
            loaded = load_items(data, resolved.protocol.needs, settings, cache.memo, only, whole).checked()
            return resolved, file_advice.for_skipped(loaded, data, resolved.protocol.needs, settings, cache.memo)
        except InputError as error:
            problems.append(error)
    with file_advice.added(data, choices[0].protocol.needs, settings, cache.memo):
        raise problems[0]


async def rehearse(plan: Plan) -> None:
    """Try a row or two on stand-in replies, so that a fault in the protocol, or a judge that cannot answer, is free."""
    protocol, rehearsal = plan.resolved.protocol, Rehearsal(plan.resolved)
    if protocol.needs.open or not plan.rules.judges:
        return
    shown = next((item for item in plan.items if any(is_frames(v) for _, v in item.items())), plan.items[0])
    ids = plan.items[0].id, shown.id
    rows = [item for item in plan.items if item["id"] in ids]
    try:
        await rehearsal.run(rows, plan.rules.model_copy(update={"samples": 1, "by_judge": False}))
    except Exception as error:
        # Any other fault may be the stand-ins' own. If it is not, real replies will show it, and are kept.
        cause, lifelike = error.__cause__ or error, all(heard.question.answer.closed for heard in rehearsal.heard)
        if isinstance(cause, InputError | NameError | ImportError) or (
            lifelike and isinstance(cause, AttributeError | TypeError)
        ):
            raise
    for judge, question, _ in rehearsal.heard:
        if local := plan.judge_models[judge.name].local:
            if plan.settings.native and question.frames:
                raise InputError(
                    f"{judge.name} cannot take --native {plan.settings.native}. Leave it out to send frames."
                )
            local.check(question)
    if not protocol.steps and (idle := plan.settings.prompts.keys() - {heard.place.step for heard in rehearsal.heard}):
        log.warning(warning := f"--prompt: the first row of '{protocol.name}' asks no step '{min(idle)}'.")
        plan.warnings.append(warning)


def new_manifest(
    name: str, facts: Signature, items: list[Item], settings: FolderSettings, seeds: Seeds, **rest: Any
) -> Manifest:
    """Two commands write the same run if their signatures and rows are. Mended code may finish a stopped one."""
    rows = [digest({name: by_content(value) for name, value in item.items() if name != CATEGORY}) for item in items]
    return Manifest(
        identity=digest([facts.model_copy(update={"code": ""}).parts(), sorted(rows), *sorted(seeds)]),
        seeds=seeds,
        protocol=name,
        signature=facts.line(),
        facts=facts,
        # Paths are left out: they say nothing to a reader, and may say too much about the author's machine.
        settings=settings.model_dump(mode="json", exclude=_PATHS | _PRIVATE),
        versions={"framejury": VERSION, "python": platform.python_version()},
        methods=NEWEST,
        started=now(),
        **rest,
    )


def by_id(items: list[Item]) -> list[Item]:
    """An id's systems side by side, so that what they share is in flight, or decoded, once."""
    first = {one: n for n, one in enumerate(dict.fromkeys(item["id"] for item in items))}
    return sorted(items, key=lambda item: first[item["id"]])


def _check_options(resolved: Resolved, settings: Settings) -> None:
    """Refuse an option that would do nothing, as the user expects it to do something."""
    protocol, answers = resolved.protocol, [prompt.answer for prompt in resolved.prompts.values()]
    name = protocol.name
    if (settings.shuffle or settings.rotations) and not protocol.asking.shuffles:
        raise InputError(f"--shuffle and --rotations reorder options, as in caption matching, and '{name}' does not.")
    if settings.baseline is not None and not protocol.declared.opponents:
        raise InputError(
            f"--baseline names an opponent, and '{name}' scores each system alone. Give it to 'compare' or 'report'."
        )
    if not protocol.steps:  # its prompts show only as it runs
        return
    if settings.scoring == "weighted" and not any(one.type == "scale" for answer in answers for one in answer.leaves):
        raise InputError(f"--scoring weighted is for scales, and '{name}' has none.")
    if settings.decomposer and all(answer.closed for answer in answers):
        raise InputError(f"'{name}' has no step for --decomposer. Leave it out.")
    chooses = protocol.asking.shuffles and any(answer.options_from for answer in answers)  # --pack then only warns
    if settings.pack and not (protocol.asking.packed_prompts or chooses or any(answer.each for answer in answers)):
        raise InputError(f"--pack is for prompts about many entries, and '{name}' has none. Leave it out.")


def _judges(
    resolved: Resolved, models: list[Model], settings: Settings, stored: list[str]
) -> tuple[dict[str, JudgeModel], Rules]:
    chosen = settings.decomposer.name if settings.decomposer else None
    named = None if chosen in (SENTENCES, CLAUSES) else settings.decomposer
    check_endpoints([*models, *filter(None, [named])], settings)
    panel = sorted(
        (judge_model_for(model, settings, stored=stored) for model in models), key=lambda one: one.identity.name
    )
    by_name = {one.identity.name: one for one in panel}
    if len(by_name) < len(panel):
        raise InputError("A model is on the panel twice. Use --samples for more votes, or give each a 'label'.")
    writer: JudgeModel | None = None
    first = min(panel, key=lambda one: one.identity.reads_pairs)  # a classifier cannot write
    if named:
        writer = judge_model_for(named, settings, votes=False, stored=stored)
        if writer.identity.name in by_name and named.model_fields_set - {"name", "label"}:
            raise InputError("The decomposer is on the panel too: give only its name, or a 'label' of its own.")
        writer = by_name.setdefault(writer.identity.name, writer)
    elif not chosen and _needs_writer(resolved, first):
        writer = first
    options = settings.model_dump(include=set(Rules.model_fields) - {"decomposer"})
    options["by_judge"] = settings.by_judge and len(panel) > 1  # a lone judge's figures are the panel's
    options["pack"] = pack_size(resolved, settings.pack)
    if resolved.protocol.writer == "optional" and not writer:
        options["clauses"] = chosen == CLAUSES if chosen else first.identity.reads_pairs
    judges = tuple(one.identity for one in panel)
    return by_name, Rules(judges=judges, decomposer=writer.identity if writer else None, **options)


def _needs_writer(resolved: Resolved, first: JudgeModel) -> bool:
    protocol = resolved.protocol
    if first.local and protocol.writer == "optional":
        small = first.model.name in (local.TEXT_DEFAULT, local.VISION_DEFAULT)
        return not (small or first.identity.reads_pairs or isinstance(first.local, local.Ensemble))  # none writes facts
    return protocol.writer != "named" and not (
        protocol.steps and all(p.answer.closed for p in resolved.prompts.values())
    )
