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

__all__ = ["close_connections", "complete", "litellm"]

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


async def complete(**arguments: Any) -> Any:
    return await litellm.acompletion(**arguments)


async def close_connections() -> None:
    await litellm.close_litellm_async_clients()
