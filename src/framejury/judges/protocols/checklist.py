"""The checklist of CAPability (Liu et al., 2025): is each known element of a video right, wrong or missing?"""

from asyncio import gather
from typing import Any

from framejury import Item, Metric, Panel, Score, Verdict, per_category, protocol, share

# In these tasks, a text that names only other things of the kind is wrong. In the rest, it has left the element out.
KINDS = {"action": "action", "object_category": "object", "scene": "scene"}


def tasks_of(item: Item) -> list[str]:
    """Each element's task, which is blank if the row names none."""
    return list(item.get("categories") or [item.get("task") or ""] * len(item.elements))


def row_problem(item: Item) -> str | None:
    if (tasks := len(tasks_of(item))) != len(item.elements):
        return f"there are {len(item.elements)} elements and {tasks} 'categories'. Give one task for each element."
    return None


@protocol(
    version="v2",
    candidate={"candidate": "text"},
    truth={"elements": "texts", "task": "text", "categories": "texts"},
    optional=["task", "categories"],
    check=row_problem,
    prompts=["element.v1", "element-kind.v1"],
    packed_prompts={"element": "element-each.v1", "element-kind": "element-kind-each.v1"},
    metrics=[
        Metric("checklist", harmonic_of=("checklist-precision", "checklist-recall"), pooling="mean-of-categories"),
        Metric("checklist-precision", pooling="pooled"),
        Metric("checklist-recall", pooling="pooled"),
        Metric("hit-rate", pooling="pooled", probes=("other-video",)),
    ],
    description="the checklist of CAPability (Liu et al., 2025), where each known element is right, wrong or missing",
    cite={"(Liu et al., 2025)": "framejury:liu2025capability"},
    note="The F1 is the mean of the tasks' own. "
    "Scores depend on the judge and the prompts, so they need not equal the original authors'.",
    keyless_judge=False,  # the small default calls every element wrong
    staged=False,
)
async def checklist(panel: Panel, item: Item) -> dict[str, Any]:
    """Precision is over the elements that the candidate speaks of, and recall over all. Both are pooled."""
    by_task: dict[str, list[str]] = {}
    for task, element in zip(tasks_of(item), item.elements, strict=True):
        by_task.setdefault(task.strip(), []).append(element)
    parts = await gather(*(judged(panel, item.candidate, task, elements) for task, elements in by_task.items()))
    tasks = [task for task, elements in by_task.items() for _ in elements]
    return per_category(figures, tasks if any(tasks) else None, [verdict for part in parts for verdict in part])


async def judged(panel: Panel, candidate: str, task: str, elements: list[str]) -> list[Verdict]:
    if not candidate.strip():
        return [Verdict("missing", "ok", ())] * len(elements)
    panel = panel.with_tags(category=task) if task else panel
    if task in KINDS:
        return await panel.ask_each("element-kind", candidate=candidate, kind=KINDS[task], element=elements)
    return await panel.ask_each("element", candidate=candidate, element=elements)


def figures(verdicts: list[Verdict]) -> dict[str, Score]:
    lost = [verdict for verdict in verdicts if not verdict.answers]
    right = sum(verdict.weight("right") for verdict in verdicts)
    spoken_of = right + sum(verdict.weight("wrong") for verdict in verdicts)
    return {
        "checklist-precision": Score.over(right, spoken_of, lost, "elements that the text speaks of are right"),
        "checklist-recall": share(verdicts, of="right"),
        "hit-rate": Score.over(spoken_of, len(verdicts) - len(lost), lost, "elements are spoken of"),
    }
