"""Caption matching (Xue et al., CVPR 2025): can each frame be matched to its own caption?"""

from asyncio import gather
from collections.abc import Sequence
from typing import Any

from framejury import Item, Metric, Panel, Score, Verdict, protocol

_WRONG_OR_MOVED = ("other-video", "shuffled-order", "negation", "swapped-detail")
METRICS = [
    Metric("cap", probes=_WRONG_OR_MOVED),
    Metric("frame-accuracy", pooling="pooled", probes=_WRONG_OR_MOVED),
    Metric("none-rate", better="lower", pooling="pooled", probes=("other-video",)),
]


def row_problem(item: Item) -> str | None:
    captions, frames = len(item.captions), len(item.frames)
    if not captions:  # the system wrote nothing, and scores worst
        return None
    if not 2 <= captions <= 25:
        return f"caption matching takes 2 to 25 captions, and this row has {captions}. Split or remove it."
    if frames != captions:
        return f"there are {captions} captions and {frames} frames. Give one frame, or one time, for each caption."
    return labels_problem(item)


def labels_problem(item: Item) -> str | None:
    if item.captions and "progress" in item and (labels := len(item.progress)) != len(item.captions) - 1:
        return f"'progress' has {labels} labels for {len(item.captions)} captions. Give one for each neighbouring pair."
    return None


@protocol(
    name="caption-matching",
    candidate={"captions": "texts"},
    truth={"frames": "images", "progress": "labels"},
    optional=["progress"],
    frame_for_each="captions",
    check=row_problem,
    prompts=["frame-match.v1"],
    metrics=METRICS,
    warnings={
        "identical-captions": "have identical captions, which no judge can tell apart",
        "even-frames": "give no 'times', so the captions were matched to evenly spaced frames",
        "not-progressing": "were skipped for a progress label of 0, as in the paper",
    },
    keyless_judge=False,  # SigLIP too often scores another video's captions as high as the right ones
    description="caption matching (Xue et al., CVPR 2025), in which a judge picks each frame's own caption",
    cite={"(Xue et al., CVPR 2025)": "framejury:xue2025progress"},
    note="The wording is not the original authors', so scores need not equal theirs.",
    layout="frame-matches",
    shuffles=True,
    staged=False,
)
async def caption_matching(panel: Panel, item: Item) -> dict[str, Score]:
    """Cap is 1 when every frame is right. One wrong frame makes it 0, whatever else failed."""
    if 0 in item.get("progress", ()):
        return {metric.name: Score(None, "skipped", ("not-progressing",)) for metric in METRICS}
    if not item.get("frames"):  # an empty row may have no caption to take a frame for
        return {}
    picks = await match(panel, item.frames, item.captions)
    right = [pick.value == frame for frame, pick in enumerate(picks)]
    wrong = any(pick.status in ("ok", "tie") and not hit for pick, hit in zip(picks, right, strict=True))
    whole = Score(float(all(right))).explained("1 if every frame got its own caption, and 0 if any did not")
    scores = {
        "cap": whole if wrong or all(right) else Score.failed(picks),
        "frame-accuracy": Score.rate(list(zip(picks, right, strict=True))),
        "none-rate": Score.rate([(pick, pick.value == -1) for pick in picks]),
    }
    flags = {
        "identical-captions": len({" ".join(one.casefold().split()) for one in item.captions}) < len(item.captions),
        "even-frames": item.frames[0].time is not None and "times" not in item,
    }
    return {name: score.flagged(*filter(flags.get, flags)) for name, score in scores.items()}


async def match(panel: Panel, frames: Sequence[Any], captions: Sequence[str]) -> list[Verdict]:
    """For each frame, shown alone, the index of the caption that the panel gives it."""
    asked = (
        panel.with_tags(frame=n).choose("frame-match", f"frame {n + 1}", n, frames=[frame], captions=captions)
        for n, frame in enumerate(frames)
    )
    return await gather(*asked)
