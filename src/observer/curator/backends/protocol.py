"""What passes between the curator and its worker process, as lines of JSON."""

import re
from typing import Any, Literal

from msgspec import Struct

DIRECT_VARIABLE = (
    "OBSERVER_NO_PROXY"  # set for a local recipient: a NO_PROXY that no other setting may replace
)


class Recipient(Struct, frozen=True):
    address: str  # or the name of a cloud
    details: tuple[str, ...] = ()  # a cloud's gateway, region, project or profile
    organization: str = ""  # that of a client's login

    def __str__(self) -> str:
        more = ", ".join(filter(None, (*self.details, self.organization)))
        return f"{self.address} ({more})" if more else self.address

    def includes(self, other: "Recipient") -> bool:
        """An agreement made before logging in names no organization, and holds for any."""
        is_same_place = (self.address, self.details) == (other.address, other.details)
        return is_same_place and self.organization in ("", other.organization)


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
    model: str = ""  # the one that answered, where the backend states it
    overage_until: float = 0  # the call was charged beyond the user's plan, whose limit resets then


def failed(cause: str, remedy: str) -> Response:
    """The response for a failure that any input would meet."""
    return Response(failure=Failure(cause, remedy))


SPLIT_REMEDY = "If it keeps failing, the window is split and the part at fault is set aside."
CUT_OFF = Failure("the reply was cut off", SPLIT_REMEDY, "window")
LATER_REMEDY = "It is tried again later; `observer scan` tries at once."
_ABOUT_MONEY = re.compile(r"credit|billing|usage limit|insufficient.quota|current quota", re.I)
_ABOUT_SIZE = re.compile(r"too (long|large|many tokens)|context.(length|size|window|limit)", re.I)
# The parts of a request that are the same for every window.
_ABOUT_SETTINGS = re.compile(
    r"schema|grammar|output_config|response_format|max_(completion_)?tokens|temperature|header|api.key"
    r"|(unknown|unsupported|unrecognized|invalid) (model|parameter|request argument)"
    r"|model\b.*\b(not (found|supported|exist|support|available)|is invalid|required)",
    re.I,
)


def http_failure(status: int, message: str, sign_in: str, retry_after: str | None = None) -> Failure:
    cause = f"HTTP {status}: {message[:300]}"
    if status in (401, 403):
        return Failure(f"authentication failed, {cause}", sign_in)
    if status == 402 or (status in (400, 429) and _ABOUT_MONEY.search(message)):
        return Failure(cause, "Check the account's credit and limits.")
    if status == 413 or (status in (400, 422) and _ABOUT_SIZE.search(message)):
        remedy = f"If the model's context is small, lower curator.window_chars. {SPLIT_REMEDY}"
        return Failure(cause, remedy, "window")
    if status in (400, 422) and not _ABOUT_SETTINGS.search(message):
        return Failure(cause, SPLIT_REMEDY, "window")
    if status < 500 and status not in (408, 409, 429):
        return Failure(cause, "Check curator.model and curator.base_url.")
    wait = float(retry_after) if retry_after and retry_after.isdigit() else 0
    kind = "rate limited" if status == 429 else "server error"
    return Failure(f"{kind}, {cause}", LATER_REMEDY, retry_after_secs=wait)


def unreachable(address: object) -> Failure:
    return Failure(f"cannot connect to {address}", "Check the network, the server and curator.base_url.")
