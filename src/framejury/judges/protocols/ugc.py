"""UGC-VideoCap (Wu et al., 2025): how well a caption tells what is seen, what is heard, and the details of both."""

from framejury import Item, Metric, Panel, Score, protocol

ASPECTS = ("visual", "audio", "details")


@protocol(
    candidate={"candidate": "text"},
    truth={"references": "texts"},
    prompts=["ugc-rating.v1"],
    metrics=[
        Metric("ugc", low=0.2, label="UGC"),
        Metric("ugc-visual", low=0.2, label="UGC visual"),
        Metric("ugc-audio", low=0.2, label="UGC audio"),
        Metric("ugc-details", low=0.2, label="UGC details"),
    ],
    description="the three ratings of UGC-VideoCap (Wu et al., 2025), each from 1 to 5 and divided by 5",
    note="Scores depend on the judge and the prompts, so they need not equal the original authors'.",
    keyless_judge=False,
    staged=False,
)
async def ugc(panel: Panel, item: Item) -> dict[str, Score]:
    reference = "\n\n".join(item.references)
    verdict = await panel.ask("ugc-rating", reference=reference, candidate=item.candidate)
    if verdict.status != "ok":
        return dict.fromkeys(["ugc", *(f"ugc-{aspect}" for aspect in ASPECTS)], Score.failed([verdict]))
    given = {f"ugc-{aspect}": verdict.value[aspect] for aspect in ASPECTS}
    scores = {name: Score(rating / 5).explained(f"A rating of {rating:g} out of 5") for name, rating in given.items()}
    return {"ugc": Score(sum(given.values()) / 15).explained("The mean of the other three"), **scores}
