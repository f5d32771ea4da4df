"""`run` and `arun`; and `curate` and `generate`, which run pipelines in the same way."""

import asyncio
import logging
from itertools import groupby
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache
from framejury.engine.config import read_config
from framejury.engine.estimate import estimate
from framejury.engine.finished import Finished
from framejury.engine.loop import blocking, finishing_paid_calls
from framejury.engine.plan import Expand, Plan, by_id, first_fit, plan_rows, protocol_choices, rehearse
from framejury.engine.runner import execute
from framejury.judges.catalog import ProtocolRef, with_prompts
from framejury.judges.protocol import Protocol
from framejury.judges.protocols.facts import CLASSIFIER
from framejury.models import local
from framejury.models.judge_models import judge_model_for
from framejury.pipelines import catalog
from framejury.pipelines.curate import PROTOCOL as CURATE
from framejury.runs.result import Run
from framejury.schemas.errors import InputError, counted
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.settings import GenerateSettings, Model, Settings

log = logging.getLogger("framejury")


def run(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Judge `data` by `protocol`, and write the run folder `out` (a temporary one if None).

    `protocol` is a name, a prompt file, a TOML file, a function of your own or FILE.py:NAME. `data` is a path,
    a DataFrame, a list of dicts, a list of those, or a dict from system to those. `settings` are the options of
    the command line, such as `models=[...]` and `max_cost=5`.

    Raises InputError for bad input, and RunStopped if the run ends early. Works inside a notebook.
    """
    return blocking(_unless_finished(*prepare(protocol, data, out, settings)))


async def arun(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """`run`, as a coroutine."""
    return await _unless_finished(*await asyncio.to_thread(prepare, protocol, data, out, settings))


def prepare(
    protocol: ProtocolRef, data: Any, out: Any, given: dict[str, Any], expand: Expand | None = None
) -> tuple[Plan, Cache, Any]:
    if not callable(protocol) and Path(protocol).suffix == ".toml":
        config = read_config(Path(protocol))
        protocol, its_data, its_out = config.pop("protocol"), config.pop("data", None), config.pop("out", None)
        data, out = its_data if data is None else data, out or its_out
        merged = ("prompts", "columns", "references_columns")
        given = config | given | {name: config.get(name, {}) | given.get(name, {}) for name in merged}
    settings = Settings.parse(given)
    choices = protocol_choices(protocol, settings)
    if data is None:
        raise InputError("No data is given. Name a file of rows after the protocol.")
    with Cache(settings.cache) as cache:
        fit = first_fit(choices, data, settings, cache, whole=not expand)  # a probe tests the judge, on any rows
        return plan_rows(*fit, settings, expand, out), cache, out


async def _unless_finished(planned: Plan, cache: Cache, out: str | Path | None) -> Run:
    """A user's function may read any file or state, so it always runs."""
    settings, resolved = planned.settings, planned.resolved
    if out is None or resolved.origin == "function" or settings.dry_run or settings.batch or settings.retry_failed:
        return await carry_out(planned, cache, out)
    sources = [
        [resolved.origin, resolved.protocol.name, resolved.protocol.options, planned.rules.model_dump(mode="json")],
        [list(planned.seeds.items()), planned.test_set],
        {step: [prompt.file_name, prompt.source] for step, prompt in resolved.prompts.items()},
        {
            name: [repr(one.model), one.server, one.any_server, one.has_address]
            for name, one in planned.judge_models.items()
        },
        planned.warnings,
    ]
    with cache:
        finished, shown = Finished(cache, out, planned.items, settings, digest(sources)), len(planned.warnings)
        if not (made := finished.find()):
            made = await carry_out(planned, cache, out)
            finished.keep(made, planned.manifest, made.warnings[shown:])
        return made


async def carry_out(planned: Plan, cache: Cache, out: str | Path | None) -> Run:
    with cache:
        await rehearse(planned)
        if planned.settings.dry_run:
            return await estimate(planned, cache)
        async with finishing_paid_calls():
            return await execute(planned, cache, out)


# `curate` and `generate`: pipelines, run on the same panel, cache and folder as a judge.

_OF_JUDGES = ("early_stop", "by_judge")


def curate(data: Any, *, out: str | Path | None = None, **given: Any) -> Run:
    """Filter the captions of several systems for the same frames. Takes the settings of `run`.

    The folder gains decisions.jsonl, sft.jsonl and dpo.jsonl, and the figures are each system's yield.
    """

    def same_frames(items: list[Item], *_: object) -> list[Item]:
        for id_, rivals in groupby(by_id(items), lambda item: item.id):
            if len({tuple(item.frames) for item in rivals}) > 1:
                raise InputError(
                    f"The systems of id '{id_}' have different frames. Candidates must caption the same ones."
                )
        return items

    settings, notices = Settings.parse(given), []
    if not settings.models:
        reader = settings.decomposer or Model(name=CLASSIFIER)
        settings = settings.model_copy(update={"models": [Model(name=local.MATCHING_DEFAULT)], "decomposer": reader})
        notices.append(
            f"The judges are the defaults: {local.MATCHING_DEFAULT} matches frames, and {reader.name} compares "
            "captions. They are small: for a paper, name larger ones with -m."
        )
    return _produce("curate", CURATE, data, out, settings, same_frames, notices)


def generate(pipeline: str, data: Any, *, out: str | Path | None = None, writer: Any = None, **given: Any) -> Run:
    """Write captions or summaries with each of `models`. The rows are in the folder's generated.jsonl.

    `writer` is a model for the steps that show no frames. The other settings are the options of the command line.
    """
    settings = GenerateSettings.parse(given | {"decomposer": writer})
    if settings.samples > 1:
        raise InputError("generate writes one text with each model. For more candidates, add models.")
    if settings.inputs and "audio" in settings.inputs and not settings.native:
        settings = settings.model_copy(update={"native": "audio"})
    if settings.native == "video" and settings.inputs and "audio" in settings.inputs and not settings.uses("video"):
        raise InputError("--inputs audio sends the sound alone, and --native video the whole file. Leave one out.")
    protocol, notices = catalog.build(pipeline, settings), []
    if not settings.models:
        settings = _with_default_models(pipeline, settings)
        protocol = catalog.build(pipeline, settings)
        notices.append(
            f"The model is the default, {settings.models[0].name}. It is small: for a paper, name a larger one with -m."
        )
    names = [judge_model_for(model, settings).identity.name for model in settings.models]

    def for_each_model(items: list[Item], *_: object) -> list[Item]:
        videos = {item.id: item for item in items}.values()  # the systems of a file of predictions share one
        blind = sum("frames" not in item or not catalog.looks(pipeline, settings) for item in videos)
        if blind and settings.decomposer and len(names) > 1:
            notices.append(
                f"{counted(blind, 'rows show')} no frames, so --writer wrote the same for every -m. Leave it out."
            )
        systems = {name: catalog.system_name(pipeline, name, len(names)) for name in names}
        return [Item({**item, "system": systems[name], "model": name}) for item in videos for name in names]

    return _produce("generate", protocol, data, out, settings, for_each_model, notices)


def _with_default_models(pipeline: str, settings: GenerateSettings) -> GenerateSettings:
    own, looks = catalog.PIPELINES[pipeline], catalog.looks(pipeline, settings)
    update: dict[str, Any] = {"models": [Model(name=local.VISION_DEFAULT if looks else local.WRITER_DEFAULT)]}
    if looks and own.needs_writer:
        update["decomposer"] = settings.decomposer or Model(name=local.WRITER_DEFAULT)
    if "by" in own.options and "by" not in settings.model_fields_set:
        update["by"] = "frame"  # the small default cannot keep several frames apart
    return settings.model_copy(update=update)


def _produce(
    kind: str, protocol: Protocol, data: Any, out: Any, settings: Settings, expand: Expand, notices: list[str]
) -> Run:
    if used := [name for name in _OF_JUDGES if getattr(settings, name)]:
        raise InputError(f"--{used[0].replace('_', '-')} is for judge runs; a pipeline uses every vote. Leave it out.")
    resolved = with_prompts(protocol, "pipeline", settings.prompts)
    with Cache(settings.cache) as cache:
        planned = plan_rows(*first_fit([resolved], data, settings, cache), settings, expand, out)
    for notice in notices:
        log.warning(notice)
        planned.warnings.append(notice)
    planned.manifest.kind = kind
    return blocking(carry_out(planned, cache, out))
