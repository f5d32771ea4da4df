"""Plan-based summaries of VISTA (Liu et al., ACL 2025), their no-plan baseline, and silver plans for training."""

from typing import Any

from framejury.data.sentences import sentences
from framejury.judges.panel import Panel
from framejury.judges.protocol import Scores
from framejury.pipelines.writing import emit, media, nothing, supervised, write
from framejury.schemas.item import Item
from framejury.schemas.settings import GenerateSettings


async def plan_summary(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """Predict a plan from the video, and then answer it. Neither step sees the reference."""
    source = _source(options, item)
    plan = await write(panel, item, "plan", **source)
    if not plan.value:
        return nothing("empty-plan" if plan.status == "ok" else plan.status)
    summary = await write(panel, item, "plan-answer", questions=plan.value, **source)
    if summary.status != "ok":
        return nothing(summary.status)
    return emit(panel, item, summary.value, candidate=summary.value, plan=plan.value, **_context(item))


async def direct_summary(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    summary = await write(panel, item, "summary", **_source(options, item))
    if summary.status != "ok":
        return nothing(summary.status)
    return emit(panel, item, summary.value, candidate=summary.value, **_context(item))


async def silver_plan(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """One question for each sentence of the reference. It gives the reference away, so it is for training only."""
    summary, source = item.references[0], _source(options, item)
    if not (parts := sentences(summary)):
        return nothing("undefined")
    plan = await write(panel, item, "silver-plan", sentences=parts)
    if plan.status != "ok":
        return nothing(plan.status)
    for step, inputs, answer in (("plan", {}, plan.value), ("plan-answer", {"questions": plan.value}, summary)):
        row = supervised(panel.render(step, **source, **inputs), answer)
        panel.emit("sft.jsonl", {"id": item.id, "step": step, **row})
    return emit(panel, item, " ".join(plan.value), plan=plan.value, summary=summary, **_context(item))


def _source(options: GenerateSettings, item: Item) -> dict[str, Any]:
    """The mix of video, audio and transcript that the model is given."""
    frames = [f for f in item.get("frames", ()) if options.uses("audio" if f.native == "audio" else "video")]
    return {"frames": frames, "transcript": item.get("transcript") if options.uses("transcript") else None}


def _context(item: Item) -> dict[str, Any]:
    """All that a judge may use, whatever the writer was given."""
    shown = media(item.get("frames", []))
    if "times" not in item:  # the judge samples the span in its own way
        shown.pop("times", None)
    return shown | {name: item.get(name) for name in ("start", "end", "transcript")}
