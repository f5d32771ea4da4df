"""VidCapBench (Chen et al., 2025): are a caption's answers to questions on its video right, and how many has it?"""

from collections.abc import Sequence

from framejury import Item, Metric, Panel, Score, Verdict, per_category, protocol, share


def row_problem(item: Item) -> str | None:
    for name in ("answers", "categories"):
        if name in item and len(item[name]) != len(item.questions):
            return f"there are {len(item.questions)} questions, and '{name}' has {len(item[name])}. Give one for each."
    for n, (question, answer) in enumerate(zip(item.questions, item.answers, strict=True), 1):
        if not (question.strip() and answer.strip()):
            return f"question {n}, or its answer, is blank. Fill it in, or remove the pair."
    return None


@protocol(
    candidate={"candidate": "text"},
    truth={"questions": "texts", "answers": "texts", "categories": "texts"},
    optional=["categories"],
    check=row_problem,
    prompts=["caption-answer.v1", "answer-grade.v1"],
    packed_prompts={"caption-answer": "caption-answer-each.v1", "answer-grade": "answer-grade-each.v1"},
    keyless_judge=False,
    metrics=[
        Metric("vidcap-accuracy", pooling="pooled"),
        Metric("vidcap-precision", pooling="pooled"),
        Metric("vidcap-coverage", pooling="pooled", probes=("other-video",)),
    ],
    description="VidCapBench (Chen et al., 2025), in which questions are answered from the caption alone, and graded",
    cite={"(Chen et al., 2025)": "framejury:chen2025vidcapbench"},
    note="Scores depend on the judge and the prompts, so they need not equal the original authors'.",
)
async def vidcapbench(panel: Panel, item: Item) -> dict[str, Score]:
    """All figures are pooled. A question for which the answering model fails is undecided, and not absent."""
    categories = item.get("categories") or [""] * len(item.questions)
    asking = panel.with_tags(category=categories)
    given = await asking.ask_each("caption-answer", candidate=item.candidate, question=item.questions)
    answered = [n for n, answer in enumerate(given) if answer.status == "ok"]
    grades = await panel.with_tags(category=[categories[n] for n in answered]).ask_each(
        "answer-grade",
        question=[item.questions[n] for n in answered],
        reference=[item.answers[n] for n in answered],
        candidate=[given[n].value for n in answered],
    )
    graded = dict(zip(answered, grades, strict=True))
    return per_category(figures, item.get("categories"), [graded.get(n, answer) for n, answer in enumerate(given)])


def figures(grades: Sequence[Verdict]) -> dict[str, Score]:
    lost = [grade for grade in grades if not grade.answers]
    sound = sum(grade.weight("right") + grade.weight("partial") for grade in grades)
    covered = sound + sum(grade.weight("contradicted") for grade in grades)
    return {
        "vidcap-accuracy": share(grades, of="right"),
        "vidcap-precision": Score.over(sound, covered, lost, "covered questions are right or partly right"),
        "vidcap-coverage": Score.over(covered, len(grades) - len(lost), lost, "questions are covered, rightly or not"),
    }
