"""Several local models as one judge, named local/A+B. It has one vote, from the mean of their probabilities."""

import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from framejury.models.local import readout
from framejury.models.local.judge import LocalJudge
from framejury.models.local.pairs import windows
from framejury.schemas.call import Question, Reply
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model

# The classifier notices a wrong detail, Flan-T5 grades a claim that is partly right, and the encoder tells a related
# text from an unrelated one. A released name never changes its meaning.
NAMED = {
    "claim-checker.v1": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli+google/flan-t5-base:2"
    "+sentence-transformers/all-MiniLM-L6-v2"
}
_MEMBER = re.compile(r"(?:local/)?(?P<source>.*?)(?::(?P<weight>[-\d.]*))?")
_WINDOW = 500  # words


def local_judge(model: Model, *, offline: bool = False) -> "LocalJudge | Ensemble":
    """The judge that a local/ name stands for. A hub id has no + in it, but a folder's name may."""
    source = model.name.removeprefix("local/")
    if source in NAMED or ("+" in source and not Path(source).expanduser().is_dir()):
        return Ensemble(model, NAMED.get(source, source), offline)
    if (judge := LocalJudge(model, offline=offline)).only_compares:
        raise InputError(
            f"{model.name} is a sentence encoder, which writes no text and cannot see a negation. Use an "
            "instruction-tuned model or an entailment classifier, or join it to one with +."
        )
    return judge


class Ensemble:
    """It is used like a `LocalJudge`. Models that read no prompt take part only where a step declares `entailment`."""

    def __init__(self, model: Model, members: str, offline: bool) -> None:
        self._name, listed = model.name, [_MEMBER.fullmatch(part) for part in members.split("+")]
        revisions = model.revision.split("+") if model.revision else [None] * len(listed)
        if len(revisions) != len(listed):
            raise InputError(f"{model.name} is {len(listed)} models. Give a revision for each, joined by +.")
        self._weights: dict[LocalJudge, int] = {}
        for member, revision in zip(filter(None, listed), revisions, strict=True):
            weight = member["weight"]
            if member["source"] in ("", *NAMED) or not (weight is None or re.fullmatch(r"[1-9]\d?", weight)):
                raise InputError(
                    f"{model.name}: '{member[0]}' cannot be joined. Write local/A+B:2, where A and B are hub ids or "
                    "folders, and a weight is a whole number from 1 to 99."
                )
            own = model.model_copy(update={"name": f"local/{member['source']}", "revision": revision})
            self._weights[LocalJudge(own, offline=offline)] = int(weight or 1)
        if all(one.only_compares for one in self._weights):
            raise InputError(f"{model.name} has only sentence encoders. Add an entailment classifier with +.")
        self.fingerprint = {
            "models": members,
            "revision": "+".join(one.fingerprint["revision"] for one in self._weights),
            "precision": model.precision,
            "calibration": "+".join(one.fingerprint["calibration"] for one in self._weights),
        }
        if model.name == f"local/{members}":
            del self.fingerprint["models"]  # its name says it

    def check(self, question: Question) -> None:
        """Raise `InputError` if the models cannot take the question."""
        if not question.answer.closed:
            raise InputError(f"{self._name} averages probabilities, and cannot write. Name a model with --decomposer.")
        for one in self._asked(question):
            one.check(question)

    async def reply(self, question: Question, *, temperature: float, max_tokens: int | None, seed: int) -> Reply:
        """If one model cannot read the question the judge cannot, as a mean of the rest would be another measure."""
        self.check(question)
        asked = self._asked(question)
        replies = await asyncio.gather(*(_read(one, question) for one in asked))
        revisions = "+".join(one.fingerprint["revision"][:12] for one in self._weights)
        served = {"served_model": f"{self._name}@{revisions}"}
        if failed := [reply for reply in replies if not reply.probabilities]:
            return failed[0].model_copy(update=served)
        each, weights = [reply.probabilities or {} for reply in replies], [self._weights[one] for one in asked]
        chances = {
            field: {option: round(fmean([one[field][option] for one in each], weights), 6) for option in options}
            for field, options in each[0].items()
        }
        text = json.dumps({"answer": readout.choose(question.answer, chances, temperature, seed)})
        tokens = sum(reply.input_tokens or 0 for reply in replies)
        return replies[0].model_copy(update=served | {"text": text, "probabilities": chances, "input_tokens": tokens})

    def close(self) -> None:
        """Free the models."""
        for one in self._weights:
            one.close()

    def _asked(self, question: Question) -> list[LocalJudge]:
        return [one for one in self._weights if question.pair or not one.reads_pairs] or list(self._weights)


async def _read(judge: LocalJudge, question: Question) -> Reply:
    """A prompt that is too long is put again with each window of its premise, and the best support stands."""

    async def ask(one: Question) -> Reply:
        return await judge.reply(one, temperature=0, max_tokens=None, seed=0)

    reply, pair = await ask(question), question.pair
    if reply.finish != "too-long" or judge.reads_pairs or not pair or pair.premise not in question.text:
        return reply
    parts = windows(pair.premise, [word.start() for word in re.finditer(r"\S+", pair.premise)] or [0], _WINDOW)
    texts = (question.text.replace(pair.premise, part, 1) for part in parts)
    replies = await asyncio.gather(*(ask(replace(question, text=text)) for text in texts))
    read = [(one.probabilities["answer"][pair.options[0]], n) for n, one in enumerate(replies) if one.probabilities]
    return replies[max(read)[1]] if len(read) == len(replies) else reply
