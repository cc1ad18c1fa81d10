"""Servers that speak OpenAI's chat API: Ollama, llama.cpp and others.

They take different parameters. A request adapts to what the server answers, never to a model's name.
"""

import os
import re
from typing import Any

import openai
from msgspec import Struct

from observer.config.backends import OPENAI
from observer.curator.backends.protocol import CUT_OFF, REFUSED, Failure, Request, Response

_THINKING_TOKENS = 8000
_OPTIONAL = ("max_tokens", "temperature", "reasoning_effort", "strict")
# Ollama keeps at least half of its context, which is 2,048 tokens or more.
_LEAST_KEPT_TOKENS = 1024


class _Dialect(Struct):
    """What this server's replies have shown about it. It lasts as long as the worker, which is one run."""

    refused: set[str] = set()
    thinks: bool = False


_dialect = _Dialect()


def ask(request: Request) -> Response:
    address = OPENAI.address(request.base_url, os.environ)
    key = os.environ.get(OPENAI.key_variables[0]) or "local"
    client = openai.OpenAI(base_url=address, api_key=key, max_retries=0, timeout=None)
    response = Response()
    try:
        while not _attempt(client, request, response):
            pass
    except openai.APIStatusError as error:
        retry_after = error.response.headers.get("retry-after")
        response.failure = Failure.of_http(error.status_code, _message(error), OPENAI.sign_in, retry_after)
    except openai.APIConnectionError:
        response.failure = Failure.of_connection(client.base_url)
    return response


def _parameters(request: Request) -> dict[str, Any]:
    refused = _dialect.refused
    # Ollama ignores the newer name, and would then have no limit.
    limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
    schema = {"name": "lessons", "schema": request.schema} | ({} if "strict" in refused else {"strict": True})
    parameters = {
        "model": request.model,
        "messages": [
            {"role": "system", "content": request.system},
            {"role": "user", "content": request.prompt},
        ],
        "response_format": {"type": "json_schema", "json_schema": schema},
        limit: request.max_tokens + (_THINKING_TOKENS if _dialect.thinks else 0),
        "temperature": 0,
        **({"reasoning_effort": "low"} if _dialect.thinks else {}),
    }
    return {name: value for name, value in parameters.items() if name not in refused}


def _message(error: openai.APIStatusError) -> str:
    return str(error.body.get("message") or error.body) if isinstance(error.body, dict) else error.message


def _refused_parameter(error: openai.APIStatusError) -> str | None:
    about = f"{error.param} {_message(error)}"
    if error.status_code not in (400, 422) or "context" in about:
        return None
    # A schema that strict mode cannot take, and a model that cannot be told how much to think.
    about = about.replace("response_format", "strict").replace("thinking", "reasoning_effort")
    return next((name for name in _OPTIONAL if name in about and name not in _dialect.refused), None)


def _attempt(client: openai.OpenAI, request: Request, response: Response) -> bool:
    """Make one call, and add its outcome to the response. Return False to retry with other parameters."""
    try:
        completion = client.chat.completions.create(**_parameters(request))
    except openai.APIStatusError as error:
        if not (name := _refused_parameter(error)):
            raise
        _dialect.refused.add(name)
        return False
    if not getattr(completion, "choices", None):
        remedy = "Check curator.base_url; it usually ends in /v1."
        response.failure = Failure("the reply is invalid: it is not from a chat API", remedy)
        return True
    choice, usage = completion.choices[0], completion.usage
    read = getattr(usage, "prompt_tokens", 0) or 0
    response.model = getattr(completion, "model", None) or ""
    response.input_tokens += read
    response.output_tokens += getattr(usage, "completion_tokens", 0) or 0
    thought, response.text = _thought_and_answer(choice.message, usage)
    if _was_truncated(request, read):
        response.failure = Failure(
            f"the server truncated the prompt to {read:,} tokens",
            "Raise the model's context (OLLAMA_CONTEXT_LENGTH for Ollama), or lower curator.window_chars.",
            "window",
        )
    elif choice.finish_reason == "length":
        if (thought or not response.text) and not _dialect.thinks:
            _dialect.thinks = True
            return False
        remedy = "Give it a larger context, or choose another curator.model."
        no_answer = Failure("the model used all its output tokens for thinking", remedy)
        response.failure = CUT_OFF if response.text else no_answer
    elif choice.finish_reason == "content_filter" or choice.message.refusal:
        response.failure = REFUSED
    return True


def _thought_and_answer(message: Any, usage: Any) -> tuple[bool, str]:
    """Servers report thinking as a count, in a field of its own, or between tags before the answer."""
    content = message.content or ""
    answer = re.sub(r"(?s)\A\s*<think>.*?(</think>|\Z)", "", content)
    counted = getattr(getattr(usage, "completion_tokens_details", None), "reasoning_tokens", 0)
    apart = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None)
    return bool(counted or apart or answer != content), answer.strip()


def _was_truncated(request: Request, read_tokens: int) -> bool:
    """Ollama drops the start of a prompt that overflows its context, and shows it only in the count.

    Whole text has about a token or more for each word or run of signs, and for every five characters.
    """
    text = request.system + request.prompt
    pieces = len(re.findall(r"\w+|[^\w\s]+", text))
    return _LEAST_KEPT_TOKENS <= read_tokens < min(0.8 * pieces, len(text) / 5)
