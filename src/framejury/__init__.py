"""Evaluate video captions and summaries with LLM judges, in runs that anyone can reproduce.

Only the names here are public. They are imported on first use, so that the command line starts quickly.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from framejury.schemas.versions import VERSION

if TYPE_CHECKING:
    from framejury.api.check import check as check
    from framejury.api.compare import compare as compare
    from framejury.api.export import export as export
    from framejury.api.paper import paper as paper
    from framejury.api.probe import probe as probe
    from framejury.api.produce import curate as curate
    from framejury.api.produce import generate as generate
    from framejury.api.prompts import check_prompts as check_prompts
    from framejury.api.prompts import diff_prompts as diff_prompts
    from framejury.api.prompts import list_prompts as list_prompts
    from framejury.api.prompts import lock_prompts as lock_prompts
    from framejury.api.prompts import render_prompt as render_prompt
    from framejury.api.prompts import show_prompt as show_prompt
    from framejury.api.rejudge import rejudge as rejudge
    from framejury.api.reliability import reliability as reliability
    from framejury.api.replay import replay as replay
    from framejury.api.report import report as report
    from framejury.api.run import arun as arun
    from framejury.api.run import run as run
    from framejury.api.score import score as score
    from framejury.api.scorer import Scorer as Scorer
    from framejury.api.transcribe import transcribe as transcribe
    from framejury.data.sentences import sentences as sentences
    from framejury.judges.panel import Panel as Panel
    from framejury.judges.protocol import protocol as protocol
    from framejury.judges.scores import ratio as ratio
    from framejury.judges.scores import share as share
    from framejury.runs.result import Outcome as Outcome
    from framejury.runs.result import Run as Run
    from framejury.schemas.errors import FramejuryError as FramejuryError
    from framejury.schemas.errors import InputError as InputError
    from framejury.schemas.errors import RunStopped as RunStopped
    from framejury.schemas.item import Item as Item
    from framejury.schemas.score import Metric as Metric
    from framejury.schemas.score import Score as Score
    from framejury.schemas.verdict import Verdict as Verdict
    from framejury.schemas.verdict import Vote as Vote

__version__ = VERSION

# Libraries read these as they load. Without them, ONNX Runtime and the hub's client report on their use, and
# transformers asks an outside service to convert any model that has only .bin weights.
for _name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION"):
    os.environ.setdefault(_name, "1")

_HOMES = {
    "run": "api.run",
    "arun": "api.run",
    "score": "api.score",
    "Scorer": "api.scorer",
    "paper": "api.paper",
    "check": "api.check",
    "export": "api.export",
    "curate": "api.produce",
    "generate": "api.produce",
    "transcribe": "api.transcribe",
    "replay": "api.replay",
    "rejudge": "api.rejudge",
    "compare": "api.compare",
    "reliability": "api.reliability",
    "probe": "api.probe",
    "report": "api.report",
    "protocol": "judges.protocol",
    "Metric": "schemas.score",
    "Score": "schemas.score",
    "share": "judges.scores",
    "ratio": "judges.scores",
    "sentences": "data.sentences",
    "list_prompts": "api.prompts",
    "show_prompt": "api.prompts",
    "render_prompt": "api.prompts",
    "diff_prompts": "api.prompts",
    "check_prompts": "api.prompts",
    "lock_prompts": "api.prompts",
    "Outcome": "runs.result",
    "Run": "runs.result",
    "Panel": "judges.panel",
    "Item": "schemas.item",
    "Verdict": "schemas.verdict",
    "Vote": "schemas.verdict",
    "FramejuryError": "schemas.errors",
    "InputError": "schemas.errors",
    "RunStopped": "schemas.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'framejury' has no attribute '{name}'")
    return getattr(import_module(f"framejury.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
