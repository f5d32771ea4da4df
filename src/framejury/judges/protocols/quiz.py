"""A quiz on a caption (Daily-Omni, WorldSense, VCapsBench): does it answer multiple-choice questions on its video?"""

import re
from asyncio import gather
from collections.abc import Sequence
from string import ascii_uppercase

from framejury import Item, Metric, Panel, Score, Verdict, per_category, protocol, share


def unlettered(choices: Sequence[str]) -> list[str]:
    """The choices without "A.", "B." and so on, if all have theirs. Those would give a shuffled order away."""
    found = [
        re.match(rf"\s*\(?{letter}[.):](.*)", one, re.I | re.S)
        for letter, one in zip(ascii_uppercase, choices, strict=False)
    ]
    return [match[1].strip() for match in found if match] if all(found) else [one.strip() for one in choices]


def named_by(answer: str, choices: Sequence[str]) -> set[str]:
    """The choices that a right answer could mean, as a letter or as a text."""
    texts, answer = unlettered(choices), answer.strip()
    by_letter = {
        text for letter, text in zip(ascii_uppercase, texts, strict=False) if answer.strip("().:").upper() == letter
    }
    if by_letter and texts != [one.strip() for one in choices]:
        return by_letter
    return by_letter | {text for text, given in zip(texts, choices, strict=True) if answer in (text, given.strip())}


def row_problem(item: Item) -> str | None:
    for name in ("choices", "answers", "categories"):
        if name in item and len(item[name]) != len(item.questions):
            return f"there are {len(item.questions)} questions, and '{name}' has {len(item[name])}. Give one for each."
    for n, (question, choices, answer) in enumerate(zip(item.questions, item.choices, item.answers, strict=True), 1):
        if not 2 <= len(choices) <= 25:
            return f"question {n} needs 2 to 25 choices, and has {len(choices)}. Give a list for each question."
        if not all([question.strip(), *unlettered(choices)]):
            return f"question {n}, or one of its choices, is blank. Fill it in, or remove it."
        if not (named := named_by(answer, choices)):
            return f"the answer to question {n}, {answer!r:.40}, is not among its choices. Give one's letter or text."
        if len(named) > 1:
            return f"the answer to question {n}, {answer!r}, names two choices. Begin each choice with its letter."
    return None


@protocol(
    candidate={"candidate": "text"},
    truth={"questions": "texts", "choices": "lists", "answers": "texts", "categories": "texts"},
    optional=["categories"],
    check=row_problem,
    prompts=["quiz-choice.v1"],
    keyless_judge=False,
    metrics=[
        Metric("quiz-accuracy", pooling="pooled"),
        Metric("unanswered-rate", better="lower", pooling="pooled", probes=("other-video",)),
    ],
    description="multiple-choice questions about each video, which a judge answers from the caption alone",
    note="Scores depend on the judge and the prompts, so they need not equal those of a benchmark's authors.",
    shuffles=True,
    staged=False,
)
async def quiz(panel: Panel, item: Item) -> dict[str, Score]:
    """Both figures are pooled over all questions. "The description does not tell" is wrong."""
    options = [unlettered(choices) for choices in item.choices]
    categories = item.get("categories") or [""] * len(options)
    keys = [named_by(answer, choices).pop() for answer, choices in zip(item.answers, item.choices, strict=True)]
    panels = [panel.with_tags(category=name, right=key) for name, key in zip(categories, keys, strict=True)]
    picks = await gather(
        *(
            panels[n].choose("quiz-choice", asked, n, candidate=item.candidate, question=asked, choices=options[n])
            for n, asked in enumerate(item.questions)
        )
    )
    right = [[n for n, text in enumerate(texts) if text == key] for texts, key in zip(options, keys, strict=True)]
    return per_category(figures, item.get("categories"), picks, right)


def figures(picks: Sequence[Verdict], right: Sequence[list[int]]) -> dict[str, Score]:
    """A question has several `right` choices only where they have the same text."""
    hits = sum(pick.weight(n) for pick, own in zip(picks, right, strict=True) for n in own)
    lost = [pick for pick in picks if not pick.answers]
    accuracy = Score.over(hits, len(picks) - len(lost), lost, "answers are right")
    return {"quiz-accuracy": accuracy, "unanswered-rate": share(picks, of=-1)}
