"""MFACTSUM (Pennec et al., AACL 2025): recall of a reference's visual and textual facts, weighted equally."""

from framejury import Item, Metric, Panel, Score, Verdict, protocol, share
from framejury.judges.protocols.facts import (
    CLAIM_JUDGE,
    COVERAGE,
    SUPPORT_AS_ENTAILMENT,
    coverage,
    decompose,
    supported,
)

METRICS = [
    *(Metric(name) for name in ("mfactsum", "visual-recall", "textual-recall", "fact-recall")),
    COVERAGE,
    Metric("length", better="neither", high=None, auxiliary=True),
]


@protocol(
    candidate={"candidate": "text"},
    truth={"references": "texts", "transcript": "text", "facts": "texts"},
    one_of=["references", "facts"],
    prompts=["decompose.v1", "transcript-check.v1", "classify.v1", "support.v1"],
    packed_prompts={step: f"{step}-each.v1" for step in ("transcript-check", "classify", "support")},
    entailment={
        "transcript-check": {"premise": "{transcript}", "hypothesis": "{fact}"},
        "classify": {
            "premise": "{fact}",
            "hypothesis": "Someone says something.",
            "answers": ["textual", "visual", "visual"],
        },
        "support": SUPPORT_AS_ENTAILMENT,
    },
    keyless_judge=CLAIM_JUDGE,
    keyless_prompts={"support": "support-short.v1"},
    writer="optional",
    metrics=METRICS,
    description="MFACTSUM (Pennec et al., AACL 2025), the mean recall of the reference's visual and textual facts",
    note="The wording is not the original authors', so scores need not equal theirs.",
    layout="fact-kinds",
)
async def mfactsum(panel: Panel, item: Item) -> dict[str, Score | float]:
    length = {"length": float(len(item.candidate.split()))}
    facts = Verdict(item.facts, "ok", ()) if item.get("facts") else await decompose(panel, item.references[0])
    if facts.status != "ok":
        return {metric.name: Score.failed([facts]) for metric in METRICS} | length
    kinds = await classify(panel, facts.value, item.transcript)
    found = await supported(panel, facts.value, item.candidate)
    pairs = list(zip(kinds, found, strict=True))
    # A fact of unknown kind could belong to either class, so it is an undecided fact of both.
    visual, textual = (
        share([hit if kind.status == "ok" else kind for kind, hit in pairs if kind.value in (wanted, None)])
        for wanted in ("visual", "textual")
    )
    return {
        "mfactsum": _balanced(visual, textual),
        "visual-recall": visual,
        "textual-recall": textual,
        "fact-recall": share(found),
        "fact-coverage": coverage([hit if kind.status == "ok" else kind for kind, hit in pairs]),
        **length,
    }


async def classify(panel: Panel, facts: list[str], transcript: str) -> list[Verdict]:
    """A fact that the transcript gives is textual. For the others, a second question decides."""
    heard = await panel.ask_each("transcript-check", transcript=transcript, fact=facts)
    unspoken = [fact for fact, check in zip(facts, heard, strict=True) if check.value is False]
    kinds = dict(zip(unspoken, await panel.ask_each("classify", fact=unspoken), strict=True))
    return [
        Verdict("textual", "ok", check.votes) if check.value else kinds.get(fact, check)
        for fact, check in zip(facts, heard, strict=True)
    ]


def _balanced(visual: Score, textual: Score) -> Score:
    if visual.value is None or textual.value is None:
        return Score.failed([visual, textual])
    return Score((visual.value + textual.value) / 2, flags=visual.flags or textual.flags)
