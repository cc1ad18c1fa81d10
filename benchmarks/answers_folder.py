"""Stands in for a model that has no API: it writes each prompt to a file, and waits for the answer's file."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class _Server(HTTPServer):
    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._folder, self.calls, self.sent_bytes = folder, 0, 0

    def answer(self, request: dict) -> str:
        self.calls += 1
        prompt, answer = (self._folder / f"{self.calls:03}.{end}" for end in ("prompt.txt", "answer.json"))
        schema = json.dumps(request["output_config"]["format"]["schema"])
        (self._folder / "system.txt").write_text(f"{request['system']}\nSchema: {schema}\n", "utf-8")
        window = request["messages"][0]["content"]
        self.sent_bytes += len(f"{request['system']}{schema}{window}".encode())
        prompt.write_text(window, "utf-8")
        print(f"Answer {prompt} in {answer.name}", flush=True)
        while True:
            try:
                return json.dumps(json.loads(answer.read_text("utf-8-sig")))
            except (FileNotFoundError, ValueError):  # not there, or half written
                time.sleep(0.2)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": self.server.answer(request)}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(message).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that make this folder the curator."""
    folder.mkdir(parents=True, exist_ok=True)
    with _Server(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "OBSERVER_CURATOR_BACKEND": "anthropic",
            "OBSERVER_CURATOR_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "OBSERVER_DAEMON_WATCHDOG_SECS": "1200",
            "ANTHROPIC_API_KEY": "not-a-key",
        }
        server.shutdown()
        print(f"{server.sent_bytes:,} bytes sent in {server.calls} calls, with system prompt and schema")
