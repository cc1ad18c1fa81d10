"""Servers that speak OpenAI's chat API: Ollama, llama.cpp and others."""

import os

import openai

from observer.curator.model.protocol import CUT_OFF, Failure, Request, Response, http_failure, unreachable

SIGN_IN = "Set a valid OPENAI_API_KEY, then run `observer setup` so that the service has it too."


def ask(request: Request) -> Response:
    base_url, key = request.base_url or os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
    if not base_url and not key:
        return Response(
            failure=Failure(
                "no server is set", "Set curator.base_url, such as http://localhost:11434/v1 for Ollama."
            )
        )
    client = openai.OpenAI(base_url=base_url, api_key=key or "local", max_retries=0, timeout=None)
    try:
        completion = client.chat.completions.create(
            model=request.model,
            max_tokens=request.max_tokens,
            temperature=0,
            messages=[
                {"role": "system", "content": request.system},
                {"role": "user", "content": request.prompt},
            ],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "lessons", "schema": request.schema},
            },
        )
    except openai.APIStatusError as error:
        said = str(error.body.get("message")) if isinstance(error.body, dict) else error.message
        return Response(
            failure=http_failure(error.status_code, said, SIGN_IN, error.response.headers.get("retry-after"))
        )
    except openai.APIConnectionError:
        return Response(failure=unreachable(client.base_url))
    if not getattr(completion, "choices", None):
        return Response(
            failure=Failure(
                "the reply is invalid: it is not from a chat API",
                "Check curator.base_url; it usually ends in /v1.",
            )
        )
    choice, usage = completion.choices[0], completion.usage
    return Response(
        choice.message.content or "",
        usage.prompt_tokens if usage else 0,
        usage.completion_tokens if usage else 0,
        failure=CUT_OFF if choice.finish_reason == "length" else None,
    )
