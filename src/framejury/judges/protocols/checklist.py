"""The checklist of CAPability (Liu et al., 2025): is each known element of a video right, wrong or missing?"""

from framejury import Item, Metric, Panel, Score, Verdict, protocol, share


@protocol(
    candidate={"candidate": "text"},
    truth={"elements": "texts"},
    prompts=["element.v1"],
    packed_prompts={"element": "element-each.v1"},
    metrics=[
        Metric("checklist", harmonic_of=("checklist-precision", "checklist-recall")),
        Metric("checklist-precision", pooling="pooled"),
        Metric("checklist-recall", pooling="pooled"),
        Metric("hit-rate", pooling="pooled", probes=("other-video",)),
    ],
    description="the checklist of CAPability (Liu et al., 2025), where each known element is right, wrong or missing",
    note="Scores depend on the judge and the prompts, so they need not equal the original authors'.",
    keyless_judge=False,  # the small default calls every element wrong
    staged=False,
)
async def checklist(panel: Panel, item: Item) -> dict[str, Score]:
    """Precision is over the elements that the candidate speaks of, and recall over all. Both are pooled."""
    if item.candidate.strip():
        verdicts = await panel.ask_each("element", candidate=item.candidate, element=item.elements)
    else:
        verdicts = [Verdict("missing", "ok", ())] * len(item.elements)
    lost = [verdict for verdict in verdicts if not verdict.answers]
    right = sum(verdict.weight("right") for verdict in verdicts)
    spoken_of = right + sum(verdict.weight("wrong") for verdict in verdicts)
    return {
        "checklist-precision": Score.over(right, spoken_of, lost),
        "checklist-recall": share(verdicts, of="right"),
        "hit-rate": Score.over(spoken_of, len(verdicts) - len(lost), lost),
    }
