"""PRISMA (Mahon and Lapata, 2024): the harmonic mean of fact precision and fact recall."""

from statistics import harmonic_mean

from framejury import Item, Metric, Panel, Score, protocol, share
from framejury.judges.protocols import facts

NAMES = ("prisma", "fact-precision", "fact-recall")


@protocol(
    version="v2",
    candidate={"candidate": "text"},
    truth={"references": "texts"},
    prompts=["decompose.v1", "support.v1"],
    packed_prompts={"support": "support-each.v1"},
    entailment={"support": facts.SUPPORT_AS_ENTAILMENT},
    keyless_judge=facts.CLAIM_JUDGE,
    keyless_prompts={"support": "support-short.v1"},
    writer="optional",
    metrics=[
        *map(Metric, NAMES),
        *(Metric(f"{name}-probability", probability_of=name) for name in NAMES),
        facts.COVERAGE,
    ],
    description="PRISMA (Mahon and Lapata, 2024), the harmonic mean of fact precision and fact recall",
    cite={"(Mahon and Lapata, 2024)": "framejury:mahon2024modular"},
    note="The wording is not the original authors', so scores need not equal theirs.",
    layout="claims",
)
async def prisma(panel: Panel, item: Item) -> dict[str, Score]:
    references = facts.joined(item.references)
    stated, wanted = await facts.decompose(panel, item.candidate), await facts.decompose(panel, references)
    precise, recalled = [stated], [wanted]  # a failed decomposition stands for its side's facts
    if stated.status == "ok":
        # Saying a thing again earns nothing. A fact that several references share is asked for once.
        unique = facts.distinct(stated.value)
        precise = await facts.supported(panel, unique, references, "precision")
        precise += [facts.UNSUPPORTED] * (len(stated.value) - len(unique))
    if wanted.status == "ok":
        recalled = await facts.supported(panel, facts.distinct(wanted.value), item.candidate, "recall")
    precision, recall = share(precise), share(recalled)
    listed = stated.status == wanted.status == "ok"
    scores = {
        "prisma": _harmonic(precision, recall),
        "fact-precision": precision,
        "fact-recall": recall,
        "fact-coverage": facts.coverage(precise + recalled) if listed else Score.failed([stated, wanted]),
    }
    if panel.gives_probabilities:
        precision, recall = facts.probability(precise), facts.probability(recalled)
        scores["prisma-probability"] = _harmonic(precision, recall)
        scores["fact-precision-probability"], scores["fact-recall-probability"] = precision, recall
    return scores


def _harmonic(precision: Score, recall: Score) -> Score:
    if precision.status == "undefined" and recall.value == 0:
        # So an empty candidate does not leave the mean.
        return recall.explained("Recall is 0, which gives 0 at any precision")
    return facts.mean_of_two(harmonic_mean, precision, recall, "The harmonic mean of precision and recall")
