"""Putting a run's own questions to people: which step, which questions, and the form that asks them."""

import logging
from dataclasses import replace

from framejury.analysis.questions import Content, RunQuestion, closed_steps, run_questions
from framejury.prompts.prompt import Prompt
from framejury.rating.forms import Form, Items, Option, Question, letter, options_of
from framejury.runs.records import is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item

log = logging.getLogger("framejury")


class StepForm(Form):
    """One question of a run on each page. The page's one item has the question's `subject`, `content` and `frames`."""

    def __init__(self, run: str, step: str, prompt: Prompt) -> None:
        self.run, self.name, self.identity, self._answer = run, step, prompt.sha256, prompt.answer
        self.title = "Answer the question"

    def questions(self, items: Items) -> list[Question]:
        (item,) = items
        content: Content = item.content
        about = f" for entry {content.entry}" if content.entry else ""
        if parts := self._answer.parts:
            return [
                Question(name + about, options_of(part, item), None, (item.system, name))
                for name, part in parts.items()
            ]
        lettered = [Option(letter(at), letter(at), value) for at, (value, _) in enumerate(content.options)]
        options = lettered or options_of(self._answer, item)
        return [Question(f"Your answer{about}", options, None, (item.system, self.name))]


def step_form(run: StoredRun, step: str | None) -> StepForm | None:
    """With no `step`, the last closed one, whose verdicts usually make the score. None if there is no such step."""
    closed = closed_steps(run)
    blind = [name for name, prompt in closed.items() if "system" not in prompt.inputs]
    if step is None:
        if not blind:
            return None
        step = blind[-1]
        if others := blind[:-1]:
            log.warning(f"People will rate the step '{step}'. Choose another with --step: {', '.join(others)}.")
    elif step not in closed:
        fix = suggest(step, closed) if closed else "It has no such step, so leave out --step."
        raise InputError(f"--step: {run.path} has no votes on a step '{step}' with a closed answer. {fix}")
    elif step not in blind:
        raise InputError(f"--step: '{step}' has the input 'system', which would show the raters who wrote the text.")
    return StepForm(run.path.resolve().name, step, closed[step])


def drawn_questions(run: StoredRun, step: str, sample: int | None, seed: int) -> list[Item]:
    """Distinct questions, in a random order of which a smaller sample is the start."""
    asked = run_questions(run, step)
    distinct: dict[str, tuple[RunQuestion, Content]] = {}
    for question in asked:
        if question.content:
            distinct.setdefault(question.content.key, (question, question.content))
    if not distinct:
        raise InputError(f"{run.path}: no judge replied in the step '{step}'. Run its command again, or give --form.")
    if lost := sum(not question.content for question in asked):
        log.warning(f"{lost:,} questions got no reply from any judge, so the run has no text for them to be rated on.")
    keys = sorted(distinct, key=lambda key: digest([seed, key]))
    if run.manifest.declared.opponents:  # a rater would remember a pair, so each is shown in one of its two orders
        pairs: dict[tuple[object, ...], str] = {}
        for key in keys:
            question, content = distinct[key]
            texts = sorted(text for _, text in content.inputs)
            pairs.setdefault((question.id, *content.frames, *texts), key)
        keys = list(pairs.values())
    if sample and sample > len(keys):
        log.warning(f"--sample is {sample:,}, and there are {len(keys):,} questions. All are used.")
    rows = run.items()
    paths = {frame.sha256: frame.path for row in rows for one in row.values() if is_frames(one) for frame in one}
    items = []
    for question, content in map(distinct.__getitem__, keys[:sample]):
        if any(frame.sha256 not in paths for frame in content.frames):
            raise InputError(f"{run.path}, id '{question.id}': the run does not name the file of a frame. Give --form.")
        frames = [replace(frame, path=paths[frame.sha256]) for frame in content.frames]
        about = {name: getattr(question, name) for name in ("id", "system", "group", "subject")}
        items.append(Item(about | {"content": content, "frames": frames}))
    return items
