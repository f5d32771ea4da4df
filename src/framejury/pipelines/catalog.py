"""The generating pipelines as protocols: what each needs, asks and writes."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from framejury.judges.panel import Panel
from framejury.judges.protocol import Protocol, Scores
from framejury.pipelines import captions, plans, recursive, screenplay
from framejury.pipelines.writing import GENERATED
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.generate_settings import OWN, GenerateSettings
from framejury.schemas.item import Item, Kind, Needs
from framejury.schemas.score import Metric


class Pipeline(NamedTuple):
    work: Callable[[GenerateSettings, Panel, Item], Awaitable[Scores]]
    steps: tuple[str, ...]
    options: tuple[str, ...]  # those of its own that it takes
    inputs: tuple[str, ...] = ()  # the choices for --inputs
    files: tuple[str, ...] = ()


_MIX = ("video", "audio", "transcript")
PIPELINES = {
    "frame-captions": Pipeline(captions.frame_captions, ("caption-frames", "caption-frame"), ("by",)),
    "keyframes": Pipeline(captions.keyframes, ("caption-frames", "caption-frame", "progression"), ("by", "fps")),
    "plan-summary": Pipeline(plans.plan_summary, ("plan", "plan-answer"), ("inputs",), _MIX),
    "direct-summary": Pipeline(plans.direct_summary, ("summary",), ("inputs",), _MIX),
    "silver-plan": Pipeline(
        plans.silver_plan, ("silver-plan", "plan", "plan-answer"), ("inputs",), ("video", "transcript"), ("sft.jsonl",)
    ),
    "screenplay": Pipeline(
        screenplay.screenplay,
        ("silent-clip", "screenplay-summary"),
        ("inputs", "gap", "no_names", "no_visual_order", "frames"),
        ("video", "transcript"),
        ("screenplays.jsonl",),
    ),
    "recursive": Pipeline(
        recursive.recursive,
        ("describe-span",),
        ("inputs", "clip_seconds", "segment_seconds", "frames"),
        ("video", "text"),
        tuple(recursive.FILES.values()),
    ),
}


def build(name: str, options: GenerateSettings) -> Protocol:
    if name not in PIPELINES:
        raise InputError(f"There is no pipeline '{name}'. {suggest(name, PIPELINES)}")
    pipeline = PIPELINES[name]
    if stray := [
        o for o in OWN if o not in pipeline.options and getattr(options, o) != GenerateSettings.model_fields[o].default
    ]:
        raise InputError(f"--{stray[0].replace('_', '-')} does nothing for '{name}'. Leave it out.")
    if stray := [one for one in options.inputs or () if one not in pipeline.inputs]:
        raise InputError(f"--inputs: '{name}' cannot take '{stray[0]}'. {suggest(stray[0], pipeline.inputs)}")
    if options.native and "audio" not in pipeline.inputs:
        raise InputError(f"'{name}' works on frames, and cannot use --native. Leave it out.")
    chosen = {option: getattr(options, option) for option in pipeline.options}
    return Protocol(
        partial(pipeline.work, options),
        _needs(name, options),
        pipeline.steps,
        (Metric(name="length", better="neither", high=None),),
        staged=name not in ("frame-captions", "direct-summary", "silver-plan"),
        files=(GENERATED, *pipeline.files),
        options=",".join(f"{o}={'+'.join(v) if isinstance(v, list) else v}" for o, v in chosen.items() if v),
    )


def _needs(name: str, options: GenerateSettings) -> Needs:
    fields: dict[str, Kind] = {"frames": "images", "references": "texts"}
    if name in ("frame-captions", "keyframes"):
        return Needs(
            name, fields | {"action": "text", "progress": "labels"}, ("references", "action", "progress"), timed=True
        )
    if name == "screenplay":
        optional = ("references", "closed_captions") + ("frames",) * (not options.uses("video"))
        timed: dict[str, Kind] = {"transcript": "segments", "closed_captions": "segments"}
        return Needs(name, fields | timed, optional, check=_is_video, timed=True)
    if name == "recursive":
        either = () if options.uses("video") else ("frames", "clips")
        return Needs(name, fields | {"clips": "segments"}, ("references", "clips"), either, check=_is_video, timed=True)
    # What --inputs names must be there. Without it, a row may have either.
    named = {"transcript" if one == "transcript" else "frames" for one in options.inputs or ()}
    optional = (*({"frames", "transcript"} - named), *["references"] * (name != "silver-plan"))
    return Needs(name, fields | {"transcript": "text"}, optional, () if named else ("frames", "transcript"))


def _is_video(item: Item) -> str | None:
    if any(clip["start"] is None for clip in item.get("clips", ())):
        return "'clips' have no times. Give each a 'start', an 'end' and a 'text', or give a subtitle file."
    return (
        "this pipeline takes its own frames. Give a 'video', not images."
        if "frames" in item and "duration" not in item
        else None
    )
