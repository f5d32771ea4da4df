"""From the models that a user names to the judges of a panel."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from framejury.schemas.call import Identity
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model, Settings

if TYPE_CHECKING:
    from framejury.models.local import Ensemble, LocalJudge

LOCAL_CAP = 512


@dataclass(frozen=True)
class JudgeModel:
    model: Model  # with the run's own settings filled in
    identity: Identity
    local: "LocalJudge | Ensemble | None"
    votes: bool  # False for a decomposer from outside the panel

    @property
    def cap(self) -> int | None:
        return self.model.max_tokens or (LOCAL_CAP if self.local else None)

    @property
    def sends_schema(self) -> bool:
        """False under --schema off."""
        return "response_format" not in self.identity.settings


def judge_model_for(model: Model, settings: Settings, votes: bool = True) -> JudgeModel:
    inherited = ("temperature", "max_tokens") if model.is_local else ("temperature", "max_tokens", "api_base")
    model = model.model_copy(update={n: getattr(settings, n) for n in inherited if getattr(model, n) is None})
    generation: dict[str, Any] = {"temperature": model.temperature or 0, **model.params}
    local = None
    if model.is_local:
        from framejury.models.local import local_judge

        local = local_judge(model, offline=settings.offline)
    elif settings.scoring == "weighted":
        generation |= {"logprobs": True, "top_logprobs": 20}
    if settings.reply_schema == "off" and not local:  # it changes what the model sees, so it is keyed and signed
        generation["response_format"] = "off"
    fingerprint = local.fingerprint if local else None
    identity = Identity(model=model.name, label=model.label, local=fingerprint, settings=generation)
    return JudgeModel(model, identity, local, votes)


def check_endpoints(models: list[Model], api_base: str | None) -> None:
    """One address for several providers would hand one provider's key to another's server."""
    sharing = [model.name for model in models if not model.is_local and not model.api_base]
    providers = sorted({name.partition("/")[0] if "/" in name else _guess(name) for name in sharing})
    if api_base and len(providers) != 1:
        raise InputError(
            f"--api-base is for the models of one provider, and here there are: {', '.join(providers) or 'none'}. "
            "Name one with -m, or give each model its own api_base in a TOML file."
        )
    for address in filter(None, [api_base, *(model.api_base for model in models)]):
        if not re.match(r"https?://([^/@]*@)?(\[[\w:.]+\]|[^\s/:\[\]]+)(:\d+)?([/?]|$)", address):
            raise InputError("An api_base is an http:// or https:// address, such as http://localhost:8000/v1.")


def _guess(name: str) -> str:
    """A bare name's family. Asking litellm would cost a warm run its import."""
    return "openai" if name.startswith(("gpt", "o1", "o3", "o4")) else name.partition("-")[0]
