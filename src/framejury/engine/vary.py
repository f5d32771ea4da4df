"""`prompts vary`: rewordings of a prompt.

The model gets one passage of prose at a time, and never the header or any Jinja, so even a small one cannot break them.
"""

import asyncio
import re
import shlex
from itertools import count, groupby
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache
from framejury.engine.loop import blocking, finishing_paid_calls
from framejury.engine.prompts import step_of
from framejury.files import OutputFiles
from framejury.judges.catalog import PROTOCOLS
from framejury.models.budget import one_budget
from framejury.models.client import Client
from framejury.models.judge_models import check_endpoints, judge_model_for
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.runs.result import Outcome
from framejury.runs.summary import CallTotals
from framejury.schemas.answers import Answer
from framejury.schemas.call import Question
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.settings import Settings
from framejury.schemas.verdict import Place, Vote

_SETTINGS = (
    "api_base", "api_key_env", "label", "temperature", "max_tokens", "timeout", "schema", "offline", "max_cost",
    "retry_failed", "cache",
)  # fmt: skip
# Jinja, tags such as <caption>, and whatever looks like one of the markers that stand for them.
_FIXED = re.compile(
    r"""\{%[-+]?\s*raw\b.*?endraw\s*[-+]?%\}|\{[{%](?:"[^"\n]*"|'[^'\n]*'|.)*?[}%]\}|\{#.*?#\}"""
    r"|</?[\w-]+>|\[\[\d+\]\]",
    re.DOTALL,
)
_ECHO = re.compile(r"(?m)^Paraphrase(?: \d+)?:")  # a small model repeats the passage before it
_MARKER = re.compile(r"\[\[(\d+)\]\]")
_LABEL = re.compile(r"[\w ]{1,30}:\s*(\[\[\d+\]\]\s*)*")  # such as "Caption: {{ candidate }}"
_BRACED = re.compile(r"\{\s*\w+\s*\}")
_OPPOSITES = {"true": "false", "false": "true", "yes": "no", "no": "yes"}
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def vary_prompt(prompt: str | Path, *, model: Any, out: str | Path, n: int = 3, **given: Any) -> Outcome:
    """Have `model` reword a prompt `n` times, and write the sound rewordings as prompt files in the folder `out`.

    No file is replaced. `ok` is False if a rewording was left out. The other settings are the command's options.
    """
    if unknown := [name for name in given if name not in _SETTINGS]:
        raise InputError(f"vary_prompt has no setting '{unknown[0]}'. {suggest(unknown[0], _SETTINGS)}")
    if not isinstance(n, int) or not 1 <= n <= 100:
        raise InputError(f"-n is {n!r}. Give a number of rewordings from 1 to 100.")
    original, folder = registry.find_checked(prompt), Path(out).expanduser()
    settings = Settings.parse(given | {"models": [model]})
    pieces, fixed = _split(original.body)
    passages = list(dict.fromkeys(piece for piece in pieces if _is_prose(piece)))
    if not passages:
        raise InputError(f"{original.place} has only placeholders and labels, so there is nothing to reword.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"-o: {folder} is a file. Give a folder.")

    reword, totals = registry.find("reword.v1"), CallTotals()
    questions = {
        (number, passage): reword.render(
            {"passage": passage, "keep": _to_keep(passage, original.answer), "number": str(number)}
        )
        for number in range(1, n + 1)
        for passage in passages
    }
    votes = dict(zip(questions, blocking(_ask(list(questions.values()), settings, totals)), strict=True))

    header, seen = original.source.removesuffix(original.body), {_words(original.body): "the original"}
    results: list[dict[str, Any]] = []
    for number in range(1, n + 1):
        try:
            new = {passage: _checked(passage, votes[number, passage], original.answer) for passage in passages}
            masked = "\n".join(new.get(piece, piece) for piece in pieces)
            body = _MARKER.sub(lambda marker: fixed[int(marker[1])], masked)
            if _words(body) in seen:
                raise InputError(f"it has the same words as {seen[_words(body)]}.")
            Prompt(original.file_name, header + body, "its template")  # it must compile
        except InputError as error:
            results.append({"variant": number, "path": None, "reason": str(error)})
            continue
        seen[_words(body)] = f"rewording {number}"
        results.append({"variant": number, "path": str(_save(header + body, original.name, folder)), "reason": None})
    paths = [result["path"] for result in results if result["path"]]
    document = {"results": results, "ok": len(paths) == n, "prompt": original.ref, "reworded_with": reword.ref}
    return Outcome(document | {"cost_usd": totals.spent, "commands": _commands(original, paths)})


def _split(body: str) -> tuple[list[str], list[str]]:
    """The template's runs of prose lines and of other lines, with [[N]] in the place of the Nth fixed part."""
    numbers = count()
    lines = _FIXED.sub(lambda _: f"[[{next(numbers)}]]", body).split("\n")
    return ["\n".join(run) for _, run in groupby(lines, _is_prose)], _FIXED.findall(body)


def _is_prose(text: str) -> bool:
    return any(any(map(str.isalpha, line)) and not _LABEL.fullmatch(line) for line in text.split("\n"))


def _to_keep(passage: str, answer: Answer) -> list[str]:
    """The markers, numbers, options and names of fields that a passage has."""
    names = [*answer.parts, *filter(None, [answer.none_option])]
    for part in answer.leaves:
        names += list(_OPPOSITES) if part.type == "bool" else part.spellings
    words = [rf"(?<![a-z]){re.escape(name)}(?![a-z])" for name in sorted(names, key=len, reverse=True)]
    pattern = "|".join([_MARKER.pattern, *words, _NUMBER.pattern])
    return list(dict.fromkeys(found[0].lower() for found in re.finditer(pattern, passage, re.IGNORECASE)))


async def _ask(questions: list[Question], settings: Settings, totals: CallTotals) -> list[Vote]:
    check_endpoints(settings.models, settings)
    writer = judge_model_for(settings.models[0], settings)
    if not writer.identity.reads_prompts:
        raise InputError(f"-m: {writer.identity.name} is a classifier. Name a model that writes.")
    with Cache(settings.cache) as cache, one_budget(settings.max_cost):
        client = Client({writer.identity.name: writer}, settings, cache, totals.add)
        places = [Place(str(n), "default", "reword", "") for n, _ in enumerate(questions, 1)]
        async with finishing_paid_calls():
            try:
                return await asyncio.gather(
                    *(client.vote(writer.identity, one, 0, place) for one, place in zip(questions, places, strict=True))
                )
            finally:
                await client.close()


def _checked(passage: str, vote: Vote, answer: Answer) -> str:
    """The rewording of a passage. Raises InputError, with the reason, if it cannot take the passage's place."""
    if vote.status != "ok":
        raise InputError(f"the model gave no usable reply ({vote.status}). {vote.reason or ''}".strip())
    text = str(vote.value) if _ECHO.search(passage) else _ECHO.split(str(vote.value))[-1]
    text = re.sub(r"</?(passage|paraphrase)>", "", text).strip()
    before, after = _to_keep(passage, answer), _to_keep(text, answer)
    if any(part.type == "bool" for part in answer.leaves):  # alone, "true" is a plain word: "is the claim correct?"
        before = [word for word in before if _OPPOSITES.get(word, word) in before + after]
    if re.search(r"\{([{%#]|\[\[)|</?[\w-]+>", text) or set(_BRACED.findall(text)) - set(_BRACED.findall(passage)):
        problem = "adds Jinja or a tag of its own"
    elif _MARKER.findall(text) != _MARKER.findall(passage):
        problem = "lost, added or moved a placeholder"
    elif lost := [word for word in before if word not in after]:
        problem = f"lost '{lost[0]}'"
    elif added := [word for word in after if word not in before and _NUMBER.fullmatch(word)]:
        problem = f"adds the number {added[0]}"
    elif not len(passage) / 2 <= len(text) <= 2 * len(passage) + 60:
        problem = "is much shorter or longer than the original"
    else:
        return text
    raise InputError(f"a passage {problem}. The model wrote: {text!r:.200}")


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _save(source: str, name: str, folder: Path) -> Path:
    """Under the first free name, unless an earlier command has written the same text."""
    for path in folder.glob(f"{name}-reworded-*.v1.jinja"):
        if path.is_file() and path.read_bytes() == source.encode():
            return path
    paths = (folder / f"{name}-reworded-{n}.v1.jinja" for n in count(1))
    path = next(path for path in paths if not path.exists())
    with OutputFiles("prompts vary", [path], overwrite=False).drafts() as [draft]:
        draft.write_bytes(source.encode())
    return path


def _commands(original: Prompt, paths: list[str]) -> list[str]:
    steps = {step_of(protocol, original) for protocol in PROTOCOLS.values()} - {original.name}
    step = min(steps, default=original.name)
    runs = {path: "runs/" + Path(path).name.removesuffix(".v1.jinja") for path in paths}
    commands = [["rejudge", "RUN", "--prompt", f"{step}={path}", "-o", run] for path, run in runs.items()]
    commands += [["robustness", "RUN", *runs.values()]] if runs else []
    return [shlex.join(["framejury", *words]) for words in commands]
