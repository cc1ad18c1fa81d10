"""Google's Gemini API, with a key and structured output."""

import os

import httpx2

from observer.config.backends import GEMINI
from observer.curator.backends.protocol import CUT_OFF, Failure, Request, Response


def ask(request: Request) -> Response:
    address = GEMINI.address(request.base_url, os.environ)
    body = {
        "systemInstruction": {"parts": [{"text": request.system}]},
        "contents": [{"role": "user", "parts": [{"text": request.prompt}]}],
        "generationConfig": {
            "responseMimeType": "application/json",
            "responseJsonSchema": request.schema,
            "maxOutputTokens": request.max_tokens,
        },
    }
    url = f"{address.rstrip('/')}/v1beta/models/{request.model}:generateContent"
    headers = {"x-goog-api-key": os.environ[GEMINI.key_variables[0]]}
    try:
        reply = httpx2.post(url, json=body, headers=headers, timeout=None)
    except httpx2.TransportError:
        return Response(failure=Failure.of_connection(address))
    if not reply.is_success:
        return Response(failure=_failure(reply))
    answer = reply.json()
    usage, candidate = answer["usageMetadata"], (answer.get("candidates") or [{}])[0]
    parts = candidate.get("content", {}).get("parts", [])
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    written = usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0)
    response = Response(text, usage.get("promptTokenCount", 0), written, model=answer.get("modelVersion", ""))
    reason = candidate.get("finishReason") or answer.get("promptFeedback", {}).get("blockReason")
    if reason != "STOP":
        stopped = Failure.of_window(f"the model stopped with {reason}")
        response.failure = CUT_OFF if reason == "MAX_TOKENS" else stopped
    return response


def _failure(reply: httpx2.Response) -> Failure:
    try:
        error = dict(reply.json()["error"])
    except (ValueError, LookupError, TypeError):  # a proxy's page
        error = {}
    said = error.get("message", reply.reason_phrase)
    # Both come as HTTP 400, which would otherwise be blamed on the window.
    if any(detail.get("reason") == "API_KEY_INVALID" for detail in error.get("details", ())):
        return Failure(f"authentication failed: {said}", GEMINI.sign_in)
    if error.get("status") == "FAILED_PRECONDITION":
        return Failure(said, "Check the key's billing in Google AI Studio.")
    return Failure.of_http(reply.status_code, said, GEMINI.sign_in, reply.headers.get("retry-after"))
