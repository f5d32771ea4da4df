"""The same questions through Inspect AI, with its cache on and its display off. Prints the mean answer.

python inspect_eval.py QUESTIONS URL IN_FLIGHT
"""

import json
import os
import sys
from pathlib import Path

os.environ.pop("INSPECT_TELEMETRY", None)  # it has none unless this names a hook

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate


@scorer(metrics=[mean()])
def answer():
    async def score(state, target):
        return Score(value=float(json.loads(state.output.completion)["answer"]))

    return score


questions = json.loads(Path(sys.argv[1]).read_text())
[log] = inspect_ai.eval(
    inspect_ai.Task([Sample(question) for question in questions], solver=generate(cache=True), scorer=answer()),
    model="openai-api/loopback/judge",
    model_base_url=sys.argv[2],
    model_args={"api_key": "none"},
    max_connections=int(sys.argv[3]),
    temperature=0,
    display="none",
)
if log.status != "success" or log.results.completed_samples != len(questions):
    sys.exit(f"Inspect did not finish: {log.error}")
print(log.results.scores[0].metrics["mean"].value)
