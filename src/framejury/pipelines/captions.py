"""Progress-aware frame captions, and key frames (Xue et al., CVPR 2025)."""

from asyncio import gather
from itertools import pairwise

from framejury.judges.panel import Panel
from framejury.judges.protocol import Scores
from framejury.pipelines.writing import emit, frames_at, media, nothing, span, write
from framejury.schemas.call import Frame
from framejury.schemas.item import Item
from framejury.schemas.score import Score
from framejury.schemas.settings import GenerateSettings
from framejury.schemas.verdict import Verdict


async def frame_captions(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """One caption for each frame. By pair, a frame is described beside the one before it."""
    frames, whole = item.frames, options.by == "sequence" or len(item.frames) == 1
    parts = [frames] if whole else [list(pair) for pair in pairwise(frames)]
    verdicts = await gather(*(_caption(options, panel, item, part) for part in parts))
    if any(verdict.status != "ok" for verdict in verdicts):
        return nothing(Score.failed(verdicts).status)
    captions = verdicts[0].value + [verdict.value[-1] for verdict in verdicts[1:]]
    return emit(panel, item, " ".join(captions), captions=captions, **media(frames))


async def keyframes(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """The first frame, and each one at which the action has advanced since the frame before."""
    frames = item.frames
    if "duration" in item and "times" not in item:
        (start, end), rate = span(item), options.fps or 1
        frames = frames_at(item, [start + (n + 0.5) / rate for n in range(round((end - start) * rate - 1e-9))])
    if len(frames) < 2:
        return nothing("too-short")
    pairs = await gather(*(_caption(options, panel, item, list(pair)) for pair in pairwise(frames)))
    if any(pair.status != "ok" for pair in pairs):
        return nothing(Score.failed(pairs).status)
    action = item.get("action") or "the video's main action"
    verdicts = await gather(
        *(
            write(
                panel,
                item,
                "progression",
                f"frames {n}-{n + 1}",
                action=action,
                earlier=pair.value[0],
                later=pair.value[1],
            )
            for n, pair in enumerate(pairs, 1)
        )
    )
    if any(verdict.status not in ("ok", "tie") for verdict in verdicts):
        return nothing(Score.failed(verdicts).status)
    kept = [n for n, verdict in enumerate(verdicts, 1) if verdict.value == "progress"]
    captions = [pairs[0].value[0], *(pairs[n - 1].value[1] for n in kept)]
    shown = media([frames[n] for n in (0, *kept)])
    flags = [] if kept else ["no-progress"]
    return emit(
        panel, item, " ".join(captions), *flags, captions=captions, candidate=" ".join(captions), progress=None, **shown
    )


async def _caption(options: GenerateSettings, panel: Panel, item: Item, frames: list[Frame]) -> Verdict:
    """A list with one caption for each of `frames`."""
    action = item.get("action")

    def subject(shown: list[Frame]) -> str:
        return ", ".join(frame.sha256[:8] if frame.time is None else f"{frame.time:g} s" for frame in shown)

    if options.by != "frame":
        return await write(panel, item, "caption-frames", subject(frames), frames=frames, action=action)
    each = await gather(*(write(panel, item, "caption-frame", subject([f]), frames=[f], action=action) for f in frames))
    if any(verdict.status != "ok" for verdict in each):
        return Verdict(None, Score.failed(each).status, ())
    return Verdict([verdict.value for verdict in each], "ok", ())
