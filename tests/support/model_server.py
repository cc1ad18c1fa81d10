"""A model's API on loopback, in four dialects. Only the model's answers are scripted."""

import contextlib
import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard


@dataclass
class Reply:
    text: str = '{"proposals": []}'
    status: int = 200
    stop_reason: str = "end_turn"
    call: tuple | None = None  # a tool's name and input
    trickle: bool = False
    input_tokens: int = 1000
    headers: dict = field(default_factory=dict)
    error: dict = field(default_factory=dict)  # more fields of an error's body, such as `param`


def proposing(*proposals):
    return Reply(json.dumps({"proposals": list(proposals)}))


def proposal(text, *quotes, kind="rule", relation="new", **fields):
    return {
        "kind": kind,
        "text": text,
        "quotes": list(quotes),
        "relation": relation,
        "lesson_id": None,
        **fields,
    }


def _events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _tool_input(call, request):
    """Claude Code checks structured output against the schema, so a proposal gets its missing fields."""
    name, given = call
    if name != "StructuredOutput":
        return given
    (schema,) = (tool["input_schema"] for tool in request["tools"] if tool["name"] == name)
    fields = schema["properties"]["proposals"]["items"]["properties"]
    blank = {key: {"array": [], "boolean": False}.get(field["type"], "") for key, field in fields.items()}
    stated = ({key: value for key, value in one.items() if value is not None} for one in given["proposals"])
    return {"proposals": [blank | one for one in stated]}


def _anthropic(reply, request):
    block = {"type": "text", "text": reply.text}
    usage = {"input_tokens": reply.input_tokens, "output_tokens": 100}
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "usage": usage,
    }
    if not request.get("stream"):
        return json.dumps(
            message
            | {
                "content": [{"type": "thinking", "thinking": "", "signature": ""}, block],
                "stop_reason": reply.stop_reason,
            }
        )
    start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    if reply.call:
        start = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": reply.call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(_tool_input(reply.call, request))}
    return _events(
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if reply.call else reply.stop_reason},
            "usage": usage,
        },
        {"type": "message_stop"},
    )


def _anthropic_on_a_cloud(reply, request):
    """The model is named in the path there. Bedrock's own stream is binary, so it gets a whole message."""
    request = request | {"model": "claude-haiku-5-5"}
    if request.get("stream") or not reply.call or "tools" not in request:
        return _anthropic(reply, request)
    call = {
        "type": "tool_use",
        "id": "toolu_1",
        "name": reply.call[0],
        "input": _tool_input(reply.call, request),
    }
    return json.dumps(json.loads(_anthropic(reply, request)) | {"content": [call], "stop_reason": "tool_use"})


def _chat(reply, request):
    finish = {"max_tokens": "length", "refusal": "content_filter"}.get(reply.stop_reason, "stop")
    message = {"role": "assistant", "content": reply.text}
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": 100}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return json.dumps({"choices": [choice], "usage": usage})
    if reply.call:
        function = {"name": reply.call[0], "arguments": json.dumps(reply.call[1])}
        call = {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    head = {
        "id": uuid.uuid4().hex,
        "object": "chat.completion.chunk",
        "created": 1,
        "model": request["model"],
    }
    chunks = [
        head | {"choices": [{"index": 0, "delta": message}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
    ]
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))


def _responses(reply, request):
    item = {
        "type": "message",
        "role": "assistant",
        "id": f"msg_{uuid.uuid4().hex}",
        "content": [{"type": "output_text", "text": reply.text}],
    }
    if reply.call:
        item = {
            "type": "custom_tool_call",
            "name": reply.call[0],
            "call_id": f"call_{uuid.uuid4().hex}",
            "input": reply.call[1],
        }
    if reply.call and isinstance(reply.call[1], dict):
        namespace, _, name = reply.call[0].rpartition(".")
        item = {
            "type": "function_call",
            "namespace": namespace,
            "name": name,
            "call_id": item["call_id"],
            "arguments": json.dumps(reply.call[1]),
        }
    usage = {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}
    return _events(
        {"type": "response.created", "response": {"id": "resp"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp", "usage": usage}},
    )


def _gemini(reply, request):
    part = (
        {"functionCall": {"name": reply.call[0], "args": reply.call[1]}}
        if reply.call
        else {"text": reply.text}
    )
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': {'totalTokenCount': 20}})}\n\n"


def _gemini_at_once(reply, request):
    finish = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.stop_reason, "STOP")
    parts = [{"text": "Let me see.", "thought": True}, {"text": reply.text}]
    usage = {"promptTokenCount": reply.input_tokens, "candidatesTokenCount": 60, "thoughtsTokenCount": 40}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return json.dumps({"candidates": [candidate], "usageMetadata": usage})


_DIALECTS = {
    "/v1/messages": _anthropic,
    "/invoke": _anthropic_on_a_cloud,
    ":streamRawPredict": _anthropic_on_a_cloud,
    "/v1/chat/completions": _chat,
    "/v1/responses": _responses,
    ":streamGenerateContent": _gemini,
    ":generateContent": _gemini_at_once,
}


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        """As a proxy it forwards nothing."""
        self.server.tunnels.append(self.path)
        self.send_error(403)

    def do_GET(self):
        if not (self.path.endswith("/v1/models") and self.server.models):
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": name} for name in self.server.models]}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "zstd":  # Codex, with a ChatGPT login
            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        body = body.decode()
        dialect = next(
            (one for end, one in _DIALECTS.items() if self.path.partition("?")[0].endswith(end)), None
        )
        if dialect is None:
            self.send_error(404)
            return
        server = self.server
        server.request_headers.append(self.headers)
        server.requests.append(body)
        reply = (
            server.script.pop(0)
            if server.script
            else server.answer(body)
            if callable(server.answer)
            else server.answer
        )
        error = json.dumps(
            {"type": "error", "error": {"type": "api_error", "message": reply.text} | reply.error}
        )
        text = dialect(reply, json.loads(body)) if reply.status == 200 else error
        with contextlib.suppress(ConnectionError):
            self.send_response(reply.status)
            self.send_header(
                "Content-Type", "application/json" if text.startswith("{") else "text/event-stream"
            )
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            while reply.trickle and not server.closing.wait(0.1):
                self.wfile.write(b" ")
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """Answers from `script` while it lasts, then with `answer`: a reply, or a function of the body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.script, self.answer = [], [], Reply()
        self.request_headers, self.tunnels, self.models = [], [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a killed client leaves half a request

    @property
    def windows(self):
        return [json.loads(body)["messages"][-1]["content"] for body in self.requests]
