"""A model server on loopback that speaks the OpenAI, Anthropic, Gemini and Ollama formats."""

import asyncio
import inspect
import json
import re
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Seen:
    """One request, whatever its format."""

    model: str
    text: str  # of the first turn
    images: list
    schema: dict | None
    turns: int
    body: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)

    def tagged(self, tag):
        found = re.search(rf"<{tag}>\n(.*?)\n</{tag}>", self.text, re.DOTALL)
        return found and found[1]

    @property
    def options(self):
        return dict(re.findall(r"^([A-Z])\. (.*)$", self.text, re.MULTILINE))


@dataclass
class Raw:
    """A reply given word for word. `choice` and `top` override parts of an OpenAI body."""

    text: str | None
    finish: str = "stop"
    choice: dict = field(default_factory=dict)
    top: dict = field(default_factory=dict)


@dataclass
class Fail:
    status: int
    message: str = "it went wrong"
    headers: dict = field(default_factory=dict)
    body: dict | None = None  # in a provider's own shape


HANG, DROP, EMPTY = object(), object(), object()


class Server:
    """`judge(seen)` gives the answer, or a Raw, a Fail, HANG, DROP or EMPTY."""

    def __init__(self):
        self.judge, self.delay = lambda seen: True, 0
        self.requests, self.in_flight, self.most_in_flight = [], 0, 0
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=1 << 28)
        self.add_routes(app.router)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start())
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def add_routes(self, router):
        """For a server that speaks more than chat."""

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request):
        if request.path.endswith("/api/show"):  # litellm asks Ollama about its model
            return web.json_response({})
        body = await request.json()
        form = "gemini" if "contents" in body else "anthropic" if request.path.endswith("/messages") else "openai"
        form = "ollama" if request.path.endswith("/api/chat") else form
        seen = read_request(form, body, request.path, request.headers)
        self.requests.append(seen)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.judge(seen)
            answer = await answer if inspect.isawaitable(answer) else answer
            await asyncio.sleep(60 if answer is HANG else self.delay)
        finally:
            self.in_flight -= 1
        if answer is DROP:
            request.transport.abort()
        if answer in (DROP, EMPTY, HANG):
            return web.Response(body=b"", content_type="application/json")
        if isinstance(answer, Fail):
            error = {"error": {"message": answer.message, "type": "error", "code": answer.status}}
            return web.json_response(answer.body or error, status=answer.status, headers=answer.headers)
        return web.json_response(write_reply(form, seen, answer))


def read_request(form, body, path="", headers=()):
    if form == "gemini":
        parts, config = body["contents"][0]["parts"], body.get("generationConfig", {})
        model, turns = re.search(r"models/(.*):", path)[1], len(body["contents"])
        images = [part["inline_data"]["data"] for part in parts if "inline_data" in part]
        schema = config.get("response_json_schema") or config.get("response_schema")
    else:
        parts, model, turns = body["messages"][0]["content"], body["model"], len(body["messages"])
        parts = [{"text": parts}] if isinstance(parts, str) else parts
        images = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
        images += [part["source"]["data"] for part in parts if "source" in part]
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        schema = schema or (body.get("output_format") or body.get("output_config", {}).get("format", {})).get("schema")
        schema = schema or next((tool["input_schema"] for tool in body.get("tools", ())), None)
    text = "".join(part.get("text", "") for part in parts)
    return Seen(model, text, images, schema, turns, body, dict(headers))


def write_reply(form, seen, answer):
    raw = answer if isinstance(answer, Raw) else Raw(json.dumps({"reason": "Because.", "answer": answer}))
    if form == "gemini":
        finish = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}[raw.finish]
        candidate = {"content": {"role": "model", "parts": [{"text": raw.text}]}, "finishReason": finish, "index": 0}
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": seen.model}
    if form == "ollama":
        message = {"role": "assistant", "content": raw.text}
        return {"message": message, "done_reason": raw.finish, "prompt_eval_count": 100, "eval_count": 10} | raw.top
    if form == "anthropic":
        finish = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[raw.finish]
        part = {"type": "text", "text": raw.text}
        if seen.body.get("tools") and raw.text.startswith("{"):
            part = {"type": "tool_use", "id": "t", "name": seen.body["tools"][0]["name"], "input": json.loads(raw.text)}
        usage = {"input_tokens": 100, "output_tokens": 10}
        message = {"id": "m", "type": "message", "role": "assistant", "model": seen.model}
        return message | {"content": [part], "stop_reason": finish, "usage": usage}
    choice = {"index": 0, "message": {"role": "assistant", "content": raw.text}, "finish_reason": raw.finish}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    completion = {"id": "c", "object": "chat.completion", "created": 1, "model": seen.model, "usage": usage}
    return completion | {"choices": [choice | raw.choice]} | raw.top
