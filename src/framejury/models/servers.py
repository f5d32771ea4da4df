"""Where a model's calls go, and which key that server may get. A cached run needs this, so litellm is not asked."""

import hashlib
import os
import re
from fnmatch import fnmatch
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from framejury.models.secrets import KEY_PARAMETER
from framejury.schemas.settings import Model

_WITHOUT_DEFAULT = ("hosted_vllm", "lm_studio", "litellm_proxy", "openai_like")
# Their key variable is for whichever server the user names.
SELF_HOSTED = (*_WITHOUT_DEFAULT, "ollama", "ollama_chat", "llamafile", "lemonade", "docker_model_runner", "xinference")
_PROVIDER_HOSTS = {
    "openai": ("api.openai.com", "*.api.openai.com"),
    "anthropic": ("api.anthropic.com",),
    "gemini": ("generativelanguage.googleapis.com",),
    "azure": ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.api.cognitive.microsoft.com", "*.ai.azure.com"),
    "azure_ai": ("*.ai.azure.com", "*.cognitiveservices.azure.com"),
    "vertex_ai": ("*aiplatform.googleapis.com",),
    "bedrock": ("bedrock-runtime.??-*-?.amazonaws.com",),
    "dashscope": ("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"),
    "deepseek": ("api.deepseek.com",),
    "groq": ("api.groq.com",),
    "mistral": ("api.mistral.ai",),
    "openrouter": ("openrouter.ai",),
    "together_ai": ("api.together.xyz", "api.together.ai"),
    "xai": ("api.x.ai",),
}
# In litellm's order. Other routes have ROUTE_API_BASE and ROUTE_API_KEY.
_ADDRESS_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    "ollama_chat": ("OLLAMA_API_BASE",),
    "vertex_ai": ("VERTEXAI_API_BASE", "VERTEX_API_BASE"),
    "bedrock": ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    "fireworks_ai": ("FIREWORKS_API_BASE",),
    "huggingface": ("HF_API_BASE", "HUGGINGFACE_API_BASE"),
    "mistral": ("MISTRAL_AZURE_API_BASE", "MISTRAL_API_BASE"),
}
_KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "ollama_chat": ("OLLAMA_API_KEY",),
    "vertex_ai": ("GOOGLE_APPLICATION_CREDENTIALS",),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"),
}
_OPENAI_NAMES = re.compile(r"(gpt|chatgpt|o\d|ft:)[^/]*$|(custom_|aiohttp_|text-completion-)openai/")


def route(name: str) -> str:
    """The provider that a model's name stands for."""
    if _OPENAI_NAMES.match(name):
        return "openai"
    if "/" in name:
        return name.partition("/")[0]
    family = name.partition("-")[0]
    return {"claude": "anthropic", "gemini": "vertex_ai"}.get(family, family)


def address(model: Model) -> str | None:
    """The server that the user names, directly or in the route's variable."""
    return model.api_base or _address_in_variable(route(model.name))


def own_address(model: Model) -> str | None:
    """As `address`, but None if that only spells out the provider's usual one."""
    url, usual = address(model), _PROVIDER_HOSTS.get(route(model.name), ("",))[0]
    return None if url and _origin(url) == f"https://{usual}:443" else url


def host(model: Model) -> str:
    """For people to read."""
    if url := address(model):
        return urlsplit(url).netloc.rpartition("@")[2]
    if lacks_address(model):
        return "no address"
    usual = _PROVIDER_HOSTS.get(name := route(model.name), ("*",))[0]
    return f"{name}'s usual address" if "*" in usual else usual


def is_providers(model: Model) -> bool:
    """Whether calls go to the provider, or to the address in the provider's own variable."""
    if not model.api_base:
        return True
    own = _address_in_variable(name := route(model.name))
    url = urlsplit(model.api_base)
    known = url.scheme == "https" and any(fnmatch(url.hostname or "", one) for one in _PROVIDER_HOSTS.get(name, ()))
    return known or (own is not None and _origin(own) == _origin(model.api_base))


def key_variable(model: Model) -> str | None:
    """The variable whose value the model's server gets, or None if it gets no key."""
    name = route(model.name)
    if model.api_key_env or not (name in SELF_HOSTED or is_providers(model)):
        return model.api_key_env
    usual = _variable(name, "API_KEY")
    listed = _KEY_VARIABLES.get(name, (usual,))
    return next(filter(os.getenv, listed), usual if usual in listed else listed[0])


def lacks_address(model: Model) -> bool:
    """Whether its route has no usual server, and the user names none."""
    return route(model.name) in _WITHOUT_DEFAULT and not address(model)


def server_tag(model: Model, has_path: bool) -> str | None:
    """What the cache knows the server by. None if any will do, as the label says which model it is.

    `has_path` says that the cache key has only the last part of the model's name, which two checkpoints may share.
    """
    if model.is_local:
        return None
    checkpoint, url = f"-{_slow_hash(model.name)}" if has_path else "", own_address(model)
    if model.label:
        return checkpoint or None
    if not url:
        return f"provider{checkpoint}"
    parts = urlsplit(url)
    query = sorted(pair for pair in parse_qsl(parts.query) if not KEY_PARAMETER.search(pair[0]))  # keys get renewed
    return _slow_hash(f"{_origin(url)}{parts.path.rstrip('/')} {query}") + checkpoint


def same_checkpoint(tag: str, other: str) -> bool:
    return tag.partition("-")[2] == other.partition("-")[2]


@cache
def _slow_hash(text: str) -> str:
    """An export of the cache holds it, so a guess at the address should cost something."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"framejury server", 100_000).hex()[:12]


def _address_in_variable(name: str) -> str | None:
    return next(filter(None, map(os.getenv, _ADDRESS_VARIABLES.get(name, (_variable(name, "API_BASE"),)))), None)


def _variable(name: str, ending: str) -> str:
    return re.sub(r"\W", "_", f"{name.upper()}_{ending}")


def _origin(url: str) -> str:
    parts = urlsplit(url)
    place = parts.netloc.rpartition("@")[2].lower()
    port = "" if re.search(r":\d+$", place) else ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{place}{port}"
