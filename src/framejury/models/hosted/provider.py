"""litellm, set up. Import it from here; that takes seconds."""

import os
import warnings
from typing import Any

# litellm reads these as it is imported: no downloads of its own, no stray .env file, and a log queue that
# does not keep every request alive.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
os.environ.setdefault("LOGGING_WORKER_CONCURRENCY", "2000")

import litellm
from litellm.litellm_core_utils.llm_response_utils import convert_dict_to_response

from framejury.schemas.errors import RunStopped
from framejury.schemas.settings import Model

__all__ = ["close_connections", "complete", "connection", "litellm"]

litellm.suppress_debug_info = True
warnings.filterwarnings("ignore", message=".*`ReadOnly` qualifier")  # pydantic, on litellm's own types
warnings.filterwarnings("ignore", message="(?s)Pydantic serializer.*field_name='content'")  # a list: see below


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text_of(part.get("text") if isinstance(part, dict) else part) for part in content)
    return content or ""


def _reasoning_and_content(message: dict[str, Any]) -> Any:
    """Some servers send the content as a list of parts. litellm would raise, and the paid reply would be lost."""
    if isinstance(parts := message.get("content"), list):
        thoughts = [part for part in parts if isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")]
        message = message | {"content": _text_of([part for part in parts if part not in thoughts])}
        if thoughts:
            message["reasoning_content"] = "".join(_text_of(one.get("thinking") or one.get("text")) for one in thoughts)
    return _litellms_reading(message)


_litellms_reading: Any = vars(convert_dict_to_response).get("extract_reasoning_content")
vars(convert_dict_to_response)["extract_reasoning_content"] = _reasoning_and_content


def connection(model: Model) -> dict[str, Any]:
    """The arguments that say where a call goes. Raises if it cannot go anywhere."""
    try:
        litellm.get_llm_provider(model.name, api_base=model.api_base)
    except Exception:  # its class varies, and each means the same
        raise RunStopped(
            f"The model '{model.name}' is unknown. Name it PROVIDER/MODEL, such as openai/gpt-5.4, "
            "hosted_vllm/NAME for your own server, or local/HUB_ID."
        ) from None
    arguments = {"model": model.name, "api_base": model.api_base}
    if model.api_key_env:
        arguments["api_key"] = os.environ.get(model.api_key_env, "").strip()
        if not arguments["api_key"]:
            raise RunStopped(f"{model.name}: the variable that api_key_env names is not set. Export the key in it.")
    # tenacity is the only retry layer: stacked ones multiply each failure.
    return {name: value for name, value in arguments.items() if value} | {"max_retries": 0, "num_retries": 0}


async def complete(**arguments: Any) -> Any:
    return await litellm.acompletion(**arguments)


async def close_connections() -> None:
    await litellm.close_litellm_async_clients()
