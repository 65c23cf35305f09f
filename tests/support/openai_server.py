"""A scripted stand-in for an OpenAI-compatible server, for testing with real clients on loopback.

    with OpenAIServer(["Hello", {"tasks": []}, Reply(tool_calls=[Call("add", {"a": 1})])]) as server:
        model = ChatOpenAI(model="scripted", base_url=server.url, api_key="made-up", max_retries=0)

No model is behind it. The profiles imitate quirks reported of real servers, in wording of their own.
"""

import json
import re
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as text are sent as they are, so they may be broken JSON."""

    name: str
    args: Any = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    """A completion. Content that is not text is sent as JSON. In a script, bare content will do."""

    content: Any = None
    tool_calls: Sequence[Call] = ()
    finish_reason: str | None = None
    reasoning: str | None = None
    usage: tuple[int, int] | None = None  # Prompt and completion tokens; counted from the text if not given.


@dataclass(frozen=True)
class HttpError:
    """An HTTP error. A text body is put in OpenAI's error object, with `{key}` as the caller's key.

    Bytes are sent as they are, and anything else as JSON.
    """

    status: int
    body: Any = "The server had an error."
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stall:
    """No answer until the server closes. `server.stalled` is set when the wait begins."""


@dataclass(frozen=True)
class Cut:
    """Half of a reply, and then the connection drops.

    With `clean`, the HTTP body ends properly, as behind a proxy: a stream then only lacks its finish reason.
    """

    reply: Any
    clean: bool = False


def unauthorized():
    return HttpError(401, "Incorrect API key provided: {key}.")


def rate_limited(retry_after=0.01):
    return HttpError(429, "Rate limit reached.", {"Retry-After": str(retry_after)})


@dataclass(frozen=True)
class Quirks:
    refuses_json_schema: bool = False
    refuses_forced_tool_while_thinking: bool = False
    strict_empties_free_objects: bool = False
    refuses_late_system_message: bool = False
    checks_tool_names: bool = False
    omits_endings: bool = False  # No finish reason and no usage.
    window: int | None = None  # In tokens of four characters. The oldest text past it is dropped silently.


PROFILES = {
    "plain": Quirks(),
    "openai": Quirks(strict_empties_free_objects=True, checks_tool_names=True),
    "deepseek": Quirks(refuses_json_schema=True, refuses_forced_tool_while_thinking=True),
    "qwen": Quirks(refuses_forced_tool_while_thinking=True, refuses_late_system_message=True),
    "ollama": Quirks(window=4096),
    "terse": Quirks(omits_endings=True),
}


class OpenAIServer:
    """Serve `/v1/chat/completions` from a script: a list of replies, or a function of the request body.

    `profile` names one of `PROFILES`, and keywords switch single `Quirks`. A request that a quirk refuses
    uses up no reply. `requests` holds the bodies as sent and `headers` their headers; `seen` holds the
    bodies that reached the script, cut to the window. What a script function raises is raised on exit.
    """

    def __init__(self, script, profile="plain", **quirks):
        self.quirks = replace(PROFILES[profile], **quirks)
        self.requests = []
        self.headers = []
        self.seen = []
        self.stalled = threading.Event()
        self._script = script if callable(script) else list(script)
        self._errors = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._http = _HttpServer(self)
        self.url = f"http://127.0.0.1:{self._http.server_address[1]}/v1"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._http.close()
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    def serves(self, path):
        return path.partition("?")[0] == "/v1/chat/completions"

    def encode(self, reply, body, path, number, cut):
        """A reply's content type and pieces. A subclass can speak another provider's format."""
        completion = _completion(reply, body, number, self.quirks)
        if body.get("stream"):
            return "text/event-stream", _events(completion, body, cut)
        data = json.dumps(completion).encode()
        return "application/json", [data[: len(data) // 2] if cut else data]

    def _answer(self, body, headers):
        """Give the script's next step, the body that it saw, and the request's number."""
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            number = len(self.requests)
            if refusal := _refusal(body, self.quirks):
                return HttpError(400, refusal), body, number
            body = _within_window(body, self.quirks.window)
            self.seen.append(body)
            turn = len(self.seen)
        if callable(self._script):
            # Outside the lock, so that a script can make parallel requests wait for each other.
            return self._script(body), body, number
        if turn > len(self._script):
            cause = f"The script is exhausted: it has {len(self._script)} replies, and this is call {turn}."
            return HttpError(400, cause), body, number
        return self._script[turn - 1], body, number


class _HttpServer(ThreadingHTTPServer):
    daemon_threads = False  # So that closing joins them.
    request_queue_size = 256

    def __init__(self, owner):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.owner = owner
        self.closing = threading.Event()
        self._connections = []

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def close(self):
        self.shutdown()
        self.closing.set()
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):  # Clients that time out or are cancelled hang up.
            super().handle()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.owner.serves(self.path):
            return self._send_error(HttpError(404, f"Nothing is served at {self.path}."))
        try:
            body = json.loads(raw)
        except ValueError:
            return self._send_error(HttpError(400, "The body is not JSON."))
        try:
            return self._serve(body)
        except ConnectionError:
            raise
        except BaseException as error:  # pytest's own failures are no Exceptions.
            self.server.owner._errors.append(error)
            return self._send_error(HttpError(400, f"The script raised {error!r}."))

    def _serve(self, body):
        owner = self.server.owner
        step, body, number = owner._answer(body, {k.lower(): v for k, v in self.headers.items()})
        if isinstance(step, HttpError):
            self._send_error(step)
        elif isinstance(step, Stall):
            owner.stalled.set()
            self.server.closing.wait()
            self.close_connection = True
        else:
            cut = step if isinstance(step, Cut) else None
            self._send(200, *owner.encode(cut.reply if cut else step, body, self.path, number, cut), cut=cut)

    def _send_error(self, error):
        body = error.body
        if isinstance(body, str):
            key = self.headers.get("Authorization", "").removeprefix("Bearer ")
            kind = "server_error" if error.status >= 500 else "invalid_request_error"
            body = {"error": {"message": body.replace("{key}", key), "type": kind, "code": None}}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._send(error.status, "application/json", [data], error.headers)

    def _send(self, status, content_type, pieces, headers=None, cut=None):
        self.send_response(status)
        # With no connection kept alive, a client that is never closed holds no socket to warn about.
        usual = {"Content-Type": content_type, "Transfer-Encoding": "chunked", "Connection": "close"}
        for name, value in {**usual, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if cut is None or cut.clean:
            self.wfile.write(b"0\r\n\r\n")


def _refusal(body, quirks):
    if quirks.refuses_json_schema and (body.get("response_format") or {}).get("type") == "json_schema":
        return "The response_format type json_schema is not available."
    forced = body.get("tool_choice") not in (None, "auto", "none")
    thinking = body.get("enable_thinking") is not False and body.get("thinking") != {"type": "disabled"}
    if quirks.refuses_forced_tool_while_thinking and forced and thinking:
        return "A forced tool_choice is not supported in thinking mode."
    if quirks.refuses_late_system_message and any(m["role"] == "system" for m in body["messages"][1:]):
        return "A system message must be the first message."
    if quirks.checks_tool_names:
        calls = [call for message in body["messages"] for call in message.get("tool_calls") or ()]
        for tool in [*(body.get("tools") or ()), *calls]:
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name := tool["function"]["name"]):
                return f"Invalid tool name {name!r}: it must match ^[a-zA-Z0-9_-]{{1,64}}$."
    return None


def _text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


def _tokens(text):
    return (len(text) + 3) // 4


def _within_window(body, window):
    if window is None:
        return body
    room, kept = window * 4, []
    for message in reversed(body["messages"]):
        text = _text_of(message)
        if len(text) > room:
            if room:
                kept.append({**message, "content": text[-room:]})
            break
        kept.append(message)
        room -= len(text)
    return {**body, "messages": kept[::-1]}


def _as_strict(value, schema, root):
    """Keep what strict decoding could produce: an object has no keys but those that its schema lists."""
    if not isinstance(schema, dict):
        return value
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _as_strict(value, target, root)
    kind = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else None
    if kind is None:
        return value
    for option in schema.get("anyOf", ()):
        if "$ref" in option or option.get("type") == kind:
            return _as_strict(value, option, root)
    if kind == "array":
        return [_as_strict(item, schema.get("items"), root) for item in value]
    known = schema.get("properties", {})
    return {key: _as_strict(item, known[key], root) for key, item in value.items() if key in known}


def _render(value, declared, schema_key, quirks):
    """Write content or arguments as text, under the format or function that the request declared."""
    if value is None or isinstance(value, str):
        return value
    if quirks.strict_empties_free_objects and declared.get("strict"):
        value = _as_strict(value, declared.get(schema_key), declared.get(schema_key))
    return json.dumps(value, ensure_ascii=False)


def _completion(reply, body, number, quirks):
    if not isinstance(reply, Reply):
        reply = Reply(tool_calls=[reply]) if isinstance(reply, Call) else Reply(reply)
    functions = {tool["function"]["name"]: tool["function"] for tool in body.get("tools") or ()}
    calls = [
        {
            "id": call.id or f"call_{number}_{index}",
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": _render(call.args, functions.get(call.name, {}), "parameters", quirks),
            },
        }
        for index, call in enumerate(reply.tool_calls)
    ]
    declared = (body.get("response_format") or {}).get("json_schema", {})
    message = {"role": "assistant", "content": _render(reply.content, declared, "schema", quirks)}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if calls:
        message["tool_calls"] = calls
    written = _text_of(message) + (reply.reasoning or "") + "".join(c["function"]["arguments"] for c in calls)
    prompt, output = reply.usage or (_tokens("".join(map(_text_of, body["messages"]))), _tokens(written))
    finish_reason = reply.finish_reason or ("tool_calls" if calls else "stop")
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    if quirks.omits_endings:
        finish_reason = usage = None
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 0,
        "model": body.get("model", "scripted"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage,
    }


def _deltas(message):
    def pieces(text):
        return re.findall(r".{1,8}", text or "", re.DOTALL)

    yield {"role": "assistant", "content": ""}
    for key in ("reasoning_content", "content"):
        yield from ({key: piece} for piece in pieces(message.get(key)))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _events(completion, body, cut):
    (choice,) = completion["choices"]
    base = {**completion, "object": "chat.completion.chunk", "choices": [], "usage": None}

    def chunk(delta, finish_reason=None):
        return json.dumps({**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    events = [chunk(delta) for delta in _deltas(choice["message"])]
    if cut:
        del events[(len(events) + 1) // 2 :]
    else:
        events.append(chunk({}, choice["finish_reason"]))
        if (body.get("stream_options") or {}).get("include_usage"):
            events.append(json.dumps({**base, "usage": completion["usage"]}))
        events.append("[DONE]")
    return [f"data: {event}\n\n".encode() for event in events]
