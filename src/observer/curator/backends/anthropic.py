"""Anthropic's API, with structured output."""

import os

import anthropic

from observer.config.backends import ANTHROPIC
from observer.curator.backends.protocol import CUT_OFF, Failure, Request, Response


def ask(request: Request) -> Response:
    # Always passed, or the SDK could take an address from a profile of its own.
    address = ANTHROPIC.address(request.base_url, os.environ)
    # No retries: the SDK would sleep inside the call, and spend money that the budget has not seen.
    client = anthropic.Anthropic(base_url=address, max_retries=0, timeout=None)
    try:
        # Not `parse`: it raises on a cut-off reply, and the usage is lost with it.
        message = client.messages.create(
            model=request.model,
            max_tokens=request.max_tokens,
            system=request.system,
            messages=[{"role": "user", "content": request.prompt}],
            output_config={"format": {"type": "json_schema", "schema": request.schema}},
        )
    except anthropic.APIStatusError as error:
        detail = error.body.get("error") if isinstance(error.body, dict) else None
        said = str(detail.get("message")) if isinstance(detail, dict) else error.message
        retry_after = error.response.headers.get("retry-after")
        return Response(failure=Failure.of_http(error.status_code, said, ANTHROPIC.sign_in, retry_after))
    except anthropic.APIConnectionError:
        return Response(failure=Failure.of_connection(client.base_url))
    if not isinstance(message, anthropic.types.Message) or not message.usage:
        cause = "the reply is invalid: it is not from a Messages API"
        return Response.failed(cause, "Check curator.base_url.")
    usage = message.usage
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    text = "".join(block.text for block in message.content if block.type == "text")
    response = Response(text, usage.input_tokens + cached, usage.output_tokens, model=message.model or "")
    if message.stop_reason in ("max_tokens", "model_context_window_exceeded"):
        response.failure = CUT_OFF
    elif message.stop_reason not in ("end_turn", "stop_sequence"):
        response.failure = Failure.of_window(f"the model stopped with {message.stop_reason}")
    return response
