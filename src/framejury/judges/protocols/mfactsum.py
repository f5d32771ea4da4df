"""MFACTSUM (Pennec et al., AACL 2025): recall of a reference's visual and textual facts, weighted equally."""

from statistics import fmean

from framejury import Item, Metric, Panel, Score, Verdict, protocol, share
from framejury.judges.protocols import facts

METRICS = [
    *(Metric(name) for name in ("mfactsum", "visual-recall", "textual-recall", "fact-recall")),
    facts.COVERAGE,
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
        "support": facts.SUPPORT_AS_ENTAILMENT,
    },
    keyless_judge=facts.CLAIM_JUDGE,
    keyless_prompts={"support": "support-short.v1"},
    writer="optional",
    metrics=METRICS,
    description="MFACTSUM (Pennec et al., AACL 2025), the mean recall of the reference's visual and textual facts",
    cite={"(Pennec et al., AACL 2025)": "framejury:pennec2025integrating"},
    note="The wording is not the original authors', so scores need not equal theirs.",
    layout="fact-kinds",
)
async def mfactsum(panel: Panel, item: Item) -> dict[str, Score]:
    length = {"length": Score(float(len(item.candidate.split()))).explained("The candidate's words")}
    listed = Verdict(item.facts, "ok", ()) if item.get("facts") else await facts.decompose(panel, item.references[0])
    if listed.status != "ok":
        return {metric.name: Score.failed([listed]) for metric in METRICS} | length
    kinds = await classify(panel, listed.value, item.transcript)
    found = await facts.supported(panel, listed.value, item.candidate)
    pairs = list(zip(kinds, found, strict=True))
    visual, textual = _recall(pairs, "visual"), _recall(pairs, "textual")
    return {
        "mfactsum": facts.mean_of_two(fmean, visual, textual, "The mean of visual and textual recall"),
        "visual-recall": visual,
        "textual-recall": textual,
        "fact-recall": share(found),
        "fact-coverage": facts.coverage([hit if kind.answers else kind for kind, hit in pairs]),
        **length,
    }


async def classify(panel: Panel, stated: list[str], transcript: str) -> list[Verdict]:
    """A fact that the transcript gives is textual. For the others, a second question decides."""
    heard = await panel.ask_each("transcript-check", transcript=transcript, fact=stated)
    unspoken = [fact for fact, check in zip(stated, heard, strict=True) if False in check.answers]
    kinds = dict(zip(unspoken, await panel.ask_each("classify", fact=unspoken), strict=True))
    return [_kind(check, kinds.get(fact, check)) for fact, check in zip(stated, heard, strict=True)]


def _kind(heard: Verdict, kind: Verdict) -> Verdict:
    if heard.value:
        return Verdict("textual", "ok", heard.votes)
    if heard.status == "tie" and kind.answers:
        split = tuple("textual" if spoken else answer for spoken in heard.answers for answer in kind.answers)
        return Verdict(None, "tie", heard.votes, split)
    return kind


def _recall(pairs: list[tuple[Verdict, Verdict]], wanted: str) -> Score:
    """A fact of tied kind is shared between the classes by its votes. One of unknown kind is undecided in both."""
    decided = [(kind.weight(wanted), hit.weight(True)) for kind, hit in pairs if hit.answers]
    lost = [kind for kind, _ in pairs if not kind.answers]
    lost += [hit for kind, hit in pairs if kind.weight(wanted) and not hit.answers]
    hits, total = sum(part * hit for part, hit in decided), sum(part for part, _ in decided)
    score = Score.over(hits, total, lost, f"{wanted} facts are supported")
    return score if total or lost else score.explained(f"No fact is {wanted}")
