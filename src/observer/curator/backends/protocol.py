"""The interface of a backend, and the types that pass between it and the curator.

A backend is an entry in `config.backends.BACKENDS` and a module of the same name in this package, with:

- `ask(request) -> Response`, which makes one call. It runs in the worker process, with `Login.variables` as
  its environment. Only the worker imports an API's module, so no SDK enters the daemon.
- for a client, `login(curator, variables) -> Login`, which finds its login and recipient without a call.
"""

import importlib
import importlib.util
import re
import shutil
from types import ModuleType
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from observer.config import credentials
from observer.config.backends import Backend
from observer.config.settings import Curator, Home

# Set for a local recipient: a copy of NO_PROXY that a client's own settings cannot replace.
DIRECT_VARIABLE = "OBSERVER_NO_PROXY"
SCRATCH_VARIABLE = "OBSERVER_SCRATCH"  # in the worker: a private folder that ends with it
_SPLIT_REMEDY = "If it keeps failing, the window is split and the failing part is set aside."
_ABOUT_MONEY = re.compile(r"credit|billing|usage limit|insufficient.quota|current quota", re.I)
_ABOUT_SIZE = re.compile(r"too (long|large|many tokens)|context.(length|size|window|limit)", re.I)
# The parts of a request that are the same for every window.
_ABOUT_SETTINGS = re.compile(
    r"schema|grammar|output_config|response_format|max_(completion_)?tokens|temperature|header|api.key"
    r"|(unknown|unsupported|unrecognized|invalid) (model|parameter|request argument)"
    r"|model\b.*\b(not (found|supported|exist|support|available)|is invalid|required)",
    re.I,
)


class Request(Struct):
    model: str
    base_url: str
    system: str
    prompt: str
    schema: dict[str, Any]
    max_tokens: int
    added_tokens: int = 0  # what a client adds to the request


class Failure(Struct):
    """`cause` and `remedy` are only for people to read. Code decides by `fault`."""

    cause: str
    remedy: str
    # window: this input would fail again. service: any input would fail. timeout: it may be either.
    fault: Literal["window", "timeout", "service"] = "service"
    retry_after_secs: float = 0

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"

    @classmethod
    def of_window(cls, cause: str) -> Self:
        return cls(cause, _SPLIT_REMEDY, "window")

    @classmethod
    def of_connection(cls, address: object) -> Self:
        return cls(f"cannot connect to {address}", "Check the network, the server and curator.base_url.")

    @classmethod
    def of_http(cls, status: int, message: str, sign_in: str, retry_after: str | None = None) -> Self:
        cause = f"HTTP {status}: {message[:300]}"
        if status in (401, 403):
            return cls(f"authentication failed, {cause}", sign_in)
        if status == 402 or (status in (400, 429) and _ABOUT_MONEY.search(message)):
            return cls(cause, "Check the account's credit and limits.")
        if status == 413 or (status in (400, 422) and _ABOUT_SIZE.search(message)):
            remedy = f"If the model's context is small, lower curator.window_chars. {_SPLIT_REMEDY}"
            return cls(cause, remedy, "window")
        if status in (400, 422) and not _ABOUT_SETTINGS.search(message):
            return cls.of_window(cause)
        if status < 500 and status not in (408, 409, 429):
            return cls(cause, "Check curator.model and curator.base_url.")
        wait = float(retry_after) if retry_after and retry_after.isdigit() else 0
        kind = "rate limited" if status == 429 else "server error"
        remedy = "The daemon retries later; `observer scan` retries at once."
        return cls(f"{kind}, {cause}", remedy, retry_after_secs=wait)


CUT_OFF = Failure.of_window("the reply was cut off")
REFUSED = Failure.of_window("the model stopped with refusal")


class Response(Struct):
    text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # if the backend states it
    failure: Failure | None = None
    model: str = ""  # the one that answered, if the backend states it
    overage_until: float = 0  # the call was charged beyond the user's plan, whose limit resets then

    @classmethod
    def failed(cls, cause: str, remedy: str) -> Self:
        return cls(failure=Failure(cause, remedy))


class Recipient(Struct, frozen=True):
    address: str  # or the name of a cloud
    details: tuple[str, ...] = ()  # a cloud's gateway, region, project or profile
    organization: str = ""  # that of a client's login

    def __str__(self) -> str:
        more = ", ".join(filter(None, (*self.details, self.organization)))
        return f"{self.address} ({more})" if more else self.address

    def includes(self, other: "Recipient | None") -> bool:
        """Return whether consent for this one covers `other`. Without an organization, it covers any."""
        if other is None or (self.address, self.details) != (other.address, other.details):
            return False
        return self.organization in ("", other.organization)


class Login(NamedTuple):
    """How a backend would be called in some environment, and who would get the call."""

    variables: dict[str, str]  # the call's whole environment
    recipient: Recipient | None  # None: the client does not say
    secrets: tuple[str, ...]  # the variables that it may sign in with, as names or globs
    obstacle: Failure | None = None
    uses_plan: bool = False
    counts_calls: bool = False  # the plan may count requests, however small
    model: str = ""  # if the client's settings decide it, not ours


def load(backend: Backend) -> ModuleType:
    return importlib.import_module(f"{__package__}.{backend.module}")


def current_login(home: Home, curator: Curator) -> Login:
    """Return the login that a call from this process would use."""
    return find_login(curator, credentials.environment(home, curator.provider))


def find_login(curator: Curator, variables: dict[str, str]) -> Login:
    backend = curator.provider
    missing = _missing_requirement(curator, variables)
    if backend.client and not missing:
        try:
            login: Login = load(backend).login(curator, variables)
        except Exception as error:  # its output or its settings can have any form
            cause = f"{backend.title} does not say where it would send: {error}"
            login = Login(variables, None, (), Failure(cause, "Check its settings, or update it."))
    else:
        recipient = None if backend.client else Recipient(credentials.address(curator, variables))
        login = Login(variables, recipient, backend.secret_variables, missing)
    return login._replace(variables=login.variables | _proxy_exemption(login))


def _missing_requirement(curator: Curator, variables: dict[str, str]) -> Failure | None:
    backend, package = curator.provider, curator.provider.package
    if backend.client and not shutil.which(program := backend.client.program, path=variables.get("PATH")):
        return Failure(f"{program} is not on the PATH.", "Install it, then run `observer setup`.")
    if curator.base_url and not backend.address_variable:
        cause = f"curator.base_url is set, but {backend.title} takes its address from its own settings."
        return Failure(cause, "Run `observer config set curator.base_url ''`.")
    if package and not importlib.util.find_spec(package):
        return Failure(f"The {package} package is missing.", f"Install the [{package}] extra.")
    if not (backend.client or backend.serves_any_model or backend.has_key(variables)):
        return Failure(f"{backend.key_variables[0]} is not set.", "Set it, then run `observer setup`.")
    if lacks_server(curator, variables):
        remedy = "Set curator.base_url, such as http://localhost:11434/v1 for Ollama."
        return Failure("No server or key was found.", remedy)
    return None


def lacks_server(curator: Curator, variables: dict[str, str]) -> bool:
    """Return whether `openai` has neither a custom address nor a key for its default one."""
    backend = curator.provider
    is_vendors = credentials.address(curator, variables) == backend.default_address
    return backend.serves_any_model and is_vendors and not backend.has_key(variables)


def _proxy_exemption(login: Login) -> dict[str, str]:
    """SDKs and clients send even a call to localhost through a proxy, unless NO_PROXY names it."""
    addresses = (login.recipient.address, *login.recipient.details) if login.recipient else ()
    hosts = [credentials.host_of(address) for address in addresses if credentials.is_local(address)]
    if not hosts:
        return {}
    names = ("NO_PROXY", "no_proxy")
    exempt = [host.strip() for name in names for host in login.variables.get(name, "").split(",")] + hosts
    listed = "*" if "*" in exempt else ",".join(dict.fromkeys(filter(None, exempt)))
    return dict.fromkeys((*names, DIRECT_VARIABLE), listed)
