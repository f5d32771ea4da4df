import asyncio
from pathlib import Path

import pytest

import framejury
from framejury.models.local import LocalJudge
from framejury.schemas.answers import Answer
from framejury.schemas.settings import Model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
T5 = "google/flan-t5-small"
BOOL, TEXT, LIST = Answer(type="bool"), Answer(type="text"), Answer(type="list")
DEMO = Path(framejury.__file__).parent / "demo"


def judge_of(name):
    judge = LocalJudge(Model(name=f"local/{name}"))
    yield judge
    judge.close()


def ask(judge, *questions, temperature=0, max_tokens=None, seed=0):
    async def together():
        settings = {"temperature": temperature, "max_tokens": max_tokens, "seed": seed}
        return await asyncio.gather(*(judge.reply(question, **settings) for question in questions))

    return asyncio.run(together())
