"""Support: the share of a candidate's claims that its references back."""

from framejury import Item, Metric, Panel, Score, protocol, sentences, share
from framejury.judges.protocols import facts


@protocol(
    candidate={"candidate": "text", "claims": "texts"},
    truth={"references": "texts"},
    one_of=["candidate", "claims"],
    prompts=["support.v1"],
    entailment={"support": facts.SUPPORT_AS_ENTAILMENT},
    keyless_judge=facts.CLAIM_JUDGE,
    keyless_prompts={"support": "support-short.v1"},
    packed_prompts={"support": "support-each.v1"},
    metrics=[Metric("support"), Metric("support-probability", probability_of="support"), facts.COVERAGE],
    description="the share of claims that the references support, by the support step of Pennec et al. (AACL 2025)",
    cite={"Pennec et al. (AACL 2025)": "framejury:pennec2025integrating"},
    note="The wording is not the original authors', so scores need not equal theirs.",
    layout="claims",
    staged=False,
)
async def support(panel: Panel, item: Item) -> dict[str, Score]:
    """A repeated claim counts once, and a text with no claim scores 0."""
    claims = facts.distinct(item.get("claims") or sentences(item.get("candidate", "")))
    verdicts = await facts.supported(panel, claims, facts.joined(item.references)) or [facts.UNSUPPORTED]
    scores = {"support": share(verdicts), "fact-coverage": facts.coverage(verdicts)}
    if panel.gives_probabilities:  # two modes are never mixed in one mean
        scores["support-probability"] = facts.probability(verdicts)
    return scores
