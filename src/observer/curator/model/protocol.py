"""What passes between the curator and its worker process, as lines of JSON."""

from typing import Any, Literal

from msgspec import Struct


class Request(Struct):
    model: str
    base_url: str
    system: str
    prompt: str
    schema: dict[str, Any]
    max_tokens: int


class Failure(Struct):
    cause: str
    remedy: str
    # window: this input would fail again. timeout: it may be either. service: any input would fail.
    fault: Literal["window", "timeout", "service"] = "service"
    retry_after_secs: float = 0


class Response(Struct):
    text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # where the backend states it
    failure: Failure | None = None


SPLIT_REMEDY = "If it keeps failing, the window is split and the part at fault is set aside."
CUT_OFF = Failure("the reply was cut off", SPLIT_REMEDY, "window")


def http_failure(status: int, message: str, sign_in: str, retry_after: str | None = None) -> Failure:
    cause = f"HTTP {status}: {message[:300]}"
    wait = float(retry_after) if retry_after and retry_after.isdigit() else 0
    if status in (401, 403):
        return Failure(f"authentication failed, {cause}", sign_in)
    if status == 402 or (
        status == 400 and any(word in message.lower() for word in ("credit", "billing", "usage limit"))
    ):
        return Failure(cause, "Check the account's credit and limits.")
    if status == 404:
        return Failure(cause, "Check curator.model and curator.base_url.")
    if status in (400, 413, 422):
        return Failure(
            cause, f"If the model's context is small, lower curator.window_chars. {SPLIT_REMEDY}", "window"
        )
    kind = "rate limited" if status == 429 else "server error"
    return Failure(
        f"{kind}, {cause}", "It is tried again later; `observer scan` tries at once.", retry_after_secs=wait
    )


def unreachable(address: object) -> Failure:
    return Failure(f"cannot connect to {address}", "Check the network, the server and curator.base_url.")
