"""litellm, set up, and told where a call goes. Import it from here; that takes seconds."""

import logging
import os
import warnings
from typing import Any

from framejury.models import servers
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.settings import Model

# litellm reads these as it is imported: no downloads of its own, no stray .env file, and a log queue that
# does not keep every request alive.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
os.environ.setdefault("LOGGING_WORKER_CONCURRENCY", "2000")

import litellm
from litellm.litellm_core_utils.llm_response_utils import convert_dict_to_response

__all__ = ["close_connections", "connection", "litellm"]

litellm.suppress_debug_info = True
# Advice to a programmer about a future release. It would come with every run on Gemini 3, as we send a temperature.
logging.getLogger("LiteLLM").addFilter(lambda record: "continue to function for Gemini" not in str(record.msg))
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


async def close_connections() -> None:
    """Those of this event loop. litellm would close every loop's, and then give a reward's loop a closed one."""
    cached = litellm.in_memory_llm_clients_cache
    clients, ours = cached.cache_dict, cached.update_cache_key_with_event_loop("")
    others = {key: clients.pop(key) for key in list(clients) if not key.endswith(ours)}
    try:
        await litellm.close_litellm_async_clients()
    finally:
        clients.update(others)


# The arguments that tell litellm where a call goes. Left alone, it would send any server the keys that it finds.

NO_KEY = "no-key-was-given"  # litellm looks for a key of its own unless it gets one
# These sign in with an account's credentials, whatever key they are given.
_SIGNING_IN = ("vertex_ai", "bedrock", "sagemaker", "github_copilot", "chatgpt", "watsonx", "oci", "sap", "databricks")
# What the providers' own clients add to every request, if the variable is set.
_ACCOUNT_HEADERS = {
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_ORG_ID": "OpenAI-Organization",
    "OPENAI_PROJECT_ID": "OpenAI-Project",
}


def connection(model: Model) -> dict[str, Any]:
    """Raises if the call cannot go anywhere, or not without giving a key away."""
    address, route, own = servers.address(model), servers.route(model.name), servers.is_providers(model)
    variable = servers.key_variable(model)
    key = os.environ.get(variable or "", "").strip()
    if model.api_key_env and not key:
        raise RunStopped(f"{model.name}: the variable that api_key_env names is not set. Export the key in it.")
    if not own and route.startswith(_SIGNING_IN):
        raise _cannot_withhold(model)
    # For a provider itself, litellm finds the key: it knows more ways to sign in.
    chosen = model.api_key_env or not own or route in servers.SELF_HOSTED
    given = (key or NO_KEY) if chosen else None
    try:
        _, spoken, found, _ = litellm.get_llm_provider(model.name, api_base=address, api_key=given)
    except Exception:  # its class varies, and each means the same
        raise RunStopped(
            f"The model '{model.name}' is unknown. Name it PROVIDER/MODEL, such as openai/gpt-5.4, "
            "hosted_vllm/NAME for your own server, or local/HUB_ID."
        ) from None
    if not own and found not in (None, given):
        raise _cannot_withhold(model)
    if servers.lacks_address(model):  # litellm would call OpenAI
        raise RunStopped(f"{model.name} has no address. Give its server with --api-base URL.")
    if route != "openai" and "/" in model.name and spoken in ("openai", *litellm.openai_compatible_providers):
        given = given or found or key or NO_KEY  # or it would fall back on OpenAI's key
    arguments = {"model": model.name, "api_base": address, "api_key": given}
    headers = _withheld_headers(route if own else None, given)
    # tenacity is the only retry layer: stacked ones multiply each failure.
    retries = {"max_retries": 0, "num_retries": 0}
    return {name: value for name, value in {**arguments, "extra_headers": headers}.items() if value} | retries


def _withheld_headers(provider: str | None, key: str | None) -> dict[str, str]:
    """Blanks for the headers that are meant for other providers than this one."""
    names = [header for variable, header in _ACCOUNT_HEADERS.items() if os.getenv(variable) and provider != "openai"]
    for other in {"openai", "anthropic"} - {provider}:
        lines = os.environ.get(f"{other.upper()}_CUSTOM_HEADERS", "").splitlines()
        names += [line.partition(":")[0].strip() for line in lines if ":" in line]
    signing_in = {"authorization": key and f"Bearer {key}", "x-api-key": key}  # a blank would replace our own key
    return {name: value for name in names if (value := signing_in.get(name.lower(), "")) is not None}


def _cannot_withhold(model: Model) -> InputError:
    return InputError(
        f"{model.name} would send your account's credentials to {servers.host(model)}. For a server that speaks "
        "OpenAI's protocol, name the model hosted_vllm/NAME. To trust this one, put its address in the provider's "
        "own variable instead of --api-base."
    )
