"""The generating pipelines as protocols: what each needs, asks and writes."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from framejury.judges.panel import Panel
from framejury.judges.protocol import Asking, Protocol, Scores
from framejury.pipelines import generate
from framejury.pipelines.curate import PROTOCOL as CURATE
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import Item, Kind, Needs
from framejury.schemas.manifest import Declared
from framejury.schemas.score import Metric
from framejury.schemas.settings import OWN, GenerateSettings


class Pipeline(NamedTuple):
    work: Callable[[GenerateSettings, Panel, Item], Awaitable[Scores]]
    description: str
    steps: tuple[str, ...]
    options: tuple[str, ...]  # those of its own that it takes
    inputs: tuple[str, ...] = ()  # the choices for --inputs
    files: tuple[str, ...] = ()
    staged: bool = True
    needs_writer: bool = False  # it has steps that the default vision model cannot write


_CITED = {
    "Xue et al. (CVPR 2025)": "framejury:xue2025progress",
    "Liu et al. (ACL 2025)": "framejury:liu2025vista",
    "Pennec et al. (AACL 2025)": "framejury:pennec2025integrating",
    "Islam et al. (CVPR 2024)": "framejury:islam2024recap",
}
_MIX = ("video", "audio", "transcript")
PIPELINES = {
    "frame-captions": Pipeline(
        generate.frame_captions, "progress-aware frame captioning after Xue et al. (CVPR 2025)",
        ("caption-frames", "caption-frame"), ("by",), staged=False,
    ),
    "keyframes": Pipeline(
        generate.keyframes, "key-frame selection after Xue et al. (CVPR 2025)",
        ("caption-frames", "caption-frame", "progression"), ("by", "fps"), needs_writer=True,
    ),
    "plan-summary": Pipeline(
        generate.plan_summary, "plan-based summaries after Liu et al. (ACL 2025)",
        ("plan", "plan-answer"), ("inputs",), _MIX,
    ),
    "direct-summary": Pipeline(
        generate.direct_summary, "direct summaries, with no plan", ("summary",), ("inputs",), _MIX, staged=False
    ),
    "silver-plan": Pipeline(
        generate.silver_plan, "silver plans written from the references, after Liu et al. (ACL 2025)",
        ("silver-plan", "plan", "plan-answer"), ("inputs",), ("video", "transcript"), ("sft.jsonl",),
        staged=False, needs_writer=True,
    ),
    "screenplay": Pipeline(
        generate.screenplay, "screenplay summaries after Pennec et al. (AACL 2025)",
        ("silent-clip", "screenplay-summary"), ("inputs", "gap", "no_names", "no_visual_order", "frames"),
        ("video", "transcript"), ("screenplays.jsonl",), needs_writer=True,
    ),
    "recursive": Pipeline(
        generate.recursive, "recursive captioning after Islam et al. (CVPR 2024)",
        ("describe-span",), ("inputs", "clip_seconds", "segment_seconds", "frames"),
        ("video", "text"), tuple(generate.LEVEL_FILES.values()), needs_writer=True,
    ),
}  # fmt: skip
_WARNINGS = {
    "unaligned": "the transcript has no times, and 'closed_captions' are absent or do not match it or the video",
    "empty-plan": "the model planned no question",
    "too-short": "there are fewer than two frames to compare",
    "no-silent-clip": "have no pause longer than --gap, so only the dialogue was summarised",
    "no-progress": "show no progress, so only the first frame is kept",
    "incomplete": "were written with some texts of the level below missing",
}


def stored_pipeline(name: str, settings: Mapping[str, Any]) -> Protocol:
    """The pipeline, as a run's settings had it."""
    own = {option: settings[option] for option in (*OWN, "fps", "frames") if option in settings}
    return CURATE if name == CURATE.name else build(name, GenerateSettings.parse(own))


def looks(name: str, options: GenerateSettings) -> bool:
    """Whether any step is given a row's media."""
    return options.uses("video") or options.uses("audio") or name == "recursive"


def system_name(name: str, model: str, models: int) -> str:
    """Frame captions are rival candidates for `curate`, so they go by their model."""
    return model if name == "frame-captions" else f"{name}:{model}" if models > 1 else name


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
    cite = {words: key for words, key in _CITED.items() if words in pipeline.description}
    return Protocol(
        partial(pipeline.work, options),
        _needs(name, options),
        tuple(f"{step}.v1" for step in pipeline.steps),
        (Metric("length", better="neither", high=None),),
        asking=Asking(staged=pipeline.staged),
        writer="named",
        warnings=_WARNINGS,
        declared=Declared(description=pipeline.description, cite=cite),
        files=(generate.GENERATED, *pipeline.files),
        options=tuple(f"{o}={'+'.join(v) if isinstance(v, list) else v}" for o, v in chosen.items() if v),
    )


def _needs(name: str, options: GenerateSettings) -> Needs:
    fields: dict[str, Kind] = {"frames": "images", "references": "texts"}
    if name in ("frame-captions", "keyframes"):
        return Needs(
            name, fields | {"action": "text", "progress": "labels"}, ("references", "action", "progress"), timed=True
        )
    if name == "screenplay":
        optional = ("references", "closed_captions") + (() if options.uses("video") else ("frames",))
        timed: dict[str, Kind] = {"transcript": "segments", "closed_captions": "segments"}
        notice = "lose nothing by --inputs video, as screenplay always reads the transcript"
        warn = None if options.uses("transcript") else notice
        return Needs(name, fields | timed, optional, check=_is_video, timed=True, warn=lambda item: warn)
    if name == "recursive":
        either = () if options.uses("video") else ("frames", "clips")
        return Needs(name, fields | {"clips": "segments"}, ("references", "clips"), either, check=_is_video, timed=True)
    # What --inputs names must be there. Without it, a row may have either.
    named = {"transcript" if one == "transcript" else "frames" for one in options.inputs or ()}
    optional = (*({"frames", "transcript"} - named), *([] if name == "silver-plan" else ["references"]))
    return Needs(name, fields | {"transcript": "text"}, optional, () if named else ("frames", "transcript"))


def _is_video(item: Item) -> str | None:
    if any(clip["start"] is None for clip in item.get("clips", ())):
        return "'clips' have no times. Give each a 'start', an 'end' and a 'text', or give a subtitle file."
    return (
        "this pipeline takes its own frames. Give a 'video', not images."
        if "frames" in item and "duration" not in item
        else None
    )
